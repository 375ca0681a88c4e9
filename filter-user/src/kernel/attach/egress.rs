//! The tc hook: a TCX link from Linux 6.6 on, and a classic filter before that.

use std::{fs, io, mem};

use anyhow::{Result, bail};
use aya::programs::{
    LinkOrder, SchedClassifier, TcAttachType,
    links::{FdLink, PinnedLink},
    tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions, TcError, TcHandle},
};

use crate::{
    host::{self, Framing, Interface, KernelVersion},
    kernel::{Filter, Pins, pins::Hook, programs::egress_name},
};

/// The classic filter's fixed place, by which the next agent finds it. It goes first, because a
/// filter that returns a verdict hides the packet from those after it.
pub(super) const PRIORITY: u16 = 1;
pub(super) const HANDLE: TcHandle = TcHandle::new(0, 0xf10d);

impl Filter {
    pub(super) fn attach_egress(&mut self, interface: &Interface, framing: Framing) -> Result<()> {
        if !KernelVersion::current()?.has_tcx() {
            let trouble = super::egress_trouble(interface, false).ok().flatten();
            if let Some(trouble) = trouble.filter(|it| it.is_fatal) {
                // An earlier release may have put the program on an `ingress` qdisc.
                detach_classic(interface)?;
                bail!("{}; {}", trouble.cause, trouble.remedy);
            }
            // This fails if the qdisc is there already. If it fails otherwise, so does attaching.
            if tc::qdisc_add_clsact(&interface.name).is_ok()
                && let Some(pins) = &self.pins
            {
                fs::create_dir_all(pins.link(interface.index, Hook::Clsact))?;
            }
            return attach_classic(self.classifier(egress_name(framing))?, &interface.name);
        }
        let pinned = self
            .pins
            .as_ref()
            .and_then(|it| PinnedLink::from_pin(it.link(interface.index, Hook::Tcx)).ok());
        let program = self.classifier(egress_name(framing))?;
        // Updating fails if the link's interface has been deleted since.
        if let Some(pinned) = pinned
            && let Ok(id) = program.attach_to_link(FdLink::from(pinned).try_into()?)
        {
            program.take_link(id)?;
            return Ok(());
        }
        let first = TcAttachOptions::TcxOrder(LinkOrder::first());
        let id = program.attach_with_options(&interface.name, TcAttachType::Egress, first)?;
        let link = program.take_link(id)?.try_into()?;
        self.keep(interface.index, Hook::Tcx, link)
    }
}

fn attach_classic(program: &mut SchedClassifier, interface: &str) -> Result<()> {
    let options = NlOptions { priority: PRIORITY, handle: HANDLE, classid: None };
    let created = program.attach_with_options(
        interface,
        TcAttachType::Egress,
        TcAttachOptions::Netlink(options),
    );
    let id = match created {
        Ok(id) => id,
        Err(_) => program.attach_to_link(SchedClassifierLink::attached(
            interface,
            TcAttachType::Egress,
            PRIORITY,
            HANDLE,
            None,
        )?)?,
    };
    // Dropping the link would remove the filter, which has to outlive the agent.
    mem::forget(program.take_link(id)?);
    Ok(())
}

pub(super) fn detach_classic(interface: &Interface) -> Result<()> {
    let Some(framing) = interface.framing else { return Ok(()) };
    if KernelVersion::current()?.has_tcx() {
        return Ok(());
    }
    match tc::qdisc_detach_program(&interface.name, TcAttachType::Egress, egress_name(framing)) {
        Err(TcError::IoError(error)) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => Ok(result?),
    }
}

/// Removes the qdisc if floodwall added it and nothing else has come to use it.
pub(super) fn remove_own_qdisc(index: u32, pins: &Pins) {
    if fs::remove_dir(pins.link(index, Hook::Clsact)).is_ok() {
        // It may be gone with its interface, and one that stays does no harm.
        let _ = host::remove_clsact_if_empty(index);
    }
}
