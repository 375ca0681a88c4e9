//! Puts the programs on interfaces, in place of an earlier agent's where there are any.

mod egress;
mod ingress;
mod tc_neighbours;

use std::{
    collections::BTreeMap,
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use aya::programs::{
    links::{FdLink, PinnedLink},
    loaded_programs,
};

pub use self::ingress::XdpMode;
pub(crate) use self::tc_neighbours::{egress_trouble, has_egress_program};
use super::{
    Filter, Pins,
    pins::{self, Hook},
    programs::{ingress_name, inside_name},
};
use crate::{
    host::{self, Framing, Interface, Xdp},
    policy::Attach,
    text::quoted,
};

/// The kernel frees an unpinned link a moment after its last reference goes.
const RELEASE_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Attachment {
    pub mode: XdpMode,
    /// Why the mode is generic though `auto` was asked for, and the remedy.
    pub fallback: Option<String>,
    /// False if an earlier agent's filter was on the interface.
    pub is_first: bool,
}

/// Keeps links alive that have no pin.
pub(super) type Attachments = BTreeMap<(u32, Hook), FdLink>;

impl Filter {
    /// Attaches the egress program, calls `catch_up` unless the flow tables already know the
    /// interface's connections, and only then starts to filter.
    pub fn attach(
        &mut self,
        interface: &Interface,
        wanted: Attach,
        catch_up: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Attachment> {
        let framing = check_vacant(interface, self.pins.as_ref())?;
        self.load(framing)?;
        let has_missed_flows = !has_egress_program(interface.index).unwrap_or(false);
        self.attach_after(interface, (framing, ingress_name(framing)), wanted, |it, is_first| {
            it.attach_egress(interface, framing)?;
            if is_first || has_missed_flows || it.flows_are_new { catch_up(it) } else { Ok(()) }
        })
    }

    /// For an interface that faces guests. It has no egress program, since what leaves there has
    /// come from outside.
    pub(crate) fn attach_inside(
        &mut self,
        interface: &Interface,
        wanted: Attach,
    ) -> Result<Attachment> {
        let framing = check_vacant(interface, self.pins.as_ref())?;
        self.attach_after(interface, (framing, inside_name(framing)), wanted, |it, is_first| {
            it.attachments.remove(&(interface.index, Hook::Tcx));
            if is_first {
                Ok(())
            } else {
                detach_egress(interface.index, Some(interface), it.pins.as_ref())
            }
        })
    }

    /// `prepare` is told whether the interface has no filter yet.
    fn attach_after(
        &mut self,
        interface: &Interface,
        program: (Framing, &str),
        wanted: Attach,
        prepare: impl FnOnce(&mut Self, bool) -> Result<()>,
    ) -> Result<Attachment> {
        let is_first = own_link(interface, self.pins.as_ref()).is_none();
        let attached = prepare(self, is_first).and_then(|()| {
            self.pinning_stages(interface.index, |it| it.attach_ingress(interface, program, wanted))
        });
        if attached.is_err() && is_first {
            self.detach(interface.index)?;
        }
        let (mode, fallback) =
            attached.with_context(|| format!("cannot attach to {}", interface.name))?;
        Ok(Attachment { mode, fallback, is_first })
    }

    pub fn detach(&mut self, interface: u32) -> Result<()> {
        self.attachments.retain(|&(index, _), _| index != interface);
        detach(interface, self.pins.as_ref())
    }

    fn keep(&mut self, interface: u32, hook: Hook, link: FdLink) -> Result<()> {
        match self.pins.as_ref().map(|pins| pins.link(interface, hook)) {
            Some(pin) => {
                if pin.exists() {
                    fs::remove_file(&pin)?;
                }
                link.pin(pin)?;
            }
            None => drop(self.attachments.insert((interface, hook), link)),
        }
        Ok(())
    }
}

/// Takes the filter off every interface and frees its maps. Returns whether there was any.
pub fn detach_all(pins: &Pins) -> Result<bool> {
    for interface in pins.linked_interfaces()? {
        detach(interface, Some(pins))?;
    }
    pins.remove_all()
}

fn detach(index: u32, pins: Option<&Pins>) -> Result<()> {
    let interface = host::interface(index)?;
    if let Some(pins) = pins {
        unpin_xdp(index, interface.as_ref(), pins)?;
        pins::remove_dir(&pins.stages(index))?;
    }
    detach_egress(index, interface.as_ref(), pins)
}

fn detach_egress(index: u32, interface: Option<&Interface>, pins: Option<&Pins>) -> Result<()> {
    if let Some(link) = pins.and_then(|it| PinnedLink::from_pin(it.link(index, Hook::Tcx)).ok()) {
        link.unpin()?;
    }
    interface.map_or(Ok(()), egress::detach_classic)?;
    if let Some(pins) = pins {
        egress::remove_own_qdisc(index, pins);
    }
    Ok(())
}

/// Returns once the program is off the interface.
fn unpin_xdp(index: u32, interface: Option<&Interface>, pins: &Pins) -> Result<()> {
    let was_attached = interface.is_some_and(|it| own_link(it, Some(pins)).is_some());
    if let Ok(link) = PinnedLink::from_pin(pins.link(index, Hook::Xdp)) {
        link.unpin()?;
    }
    if was_attached && !becomes_vacant(index)? {
        bail!("another process holds the filter's link open; end that process");
    }
    Ok(())
}

fn becomes_vacant(index: u32) -> Result<bool> {
    let deadline = Instant::now() + RELEASE_TIME;
    while host::interface(index)?.is_some_and(|it| it.xdp.is_some()) {
        if Instant::now() > deadline {
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok(true)
}

/// The pinned link, if it is what runs on the interface now.
fn own_link(interface: &Interface, pins: Option<&Pins>) -> Option<FdLink> {
    let link = FdLink::from(PinnedLink::from_pin(pins?.link(interface.index, Hook::Xdp)).ok()?);
    (link.info().ok()?.program_id() == interface.xdp?.program).then_some(link)
}

impl Pins {
    /// Whether the interface runs the filter that is pinned here.
    pub fn filters(&self, interface: &Interface) -> bool {
        own_link(interface, Some(self)).is_some()
    }
}

impl Xdp {
    /// This needs `CAP_SYS_ADMIN`, which the service goes without.
    pub fn program_name(self) -> Option<String> {
        let program = loaded_programs().flatten().find(|it| it.id() == self.program)?;
        program.name_as_str().map(str::to_owned)
    }
}

/// Fails if the filter cannot read the interface's frames, or would displace another program.
pub fn check_vacant(interface: &Interface, pins: Option<&Pins>) -> Result<Framing> {
    let name = &interface.name;
    let framing = interface.framing.with_context(|| {
        format!("{name} carries neither Ethernet nor bare IP; filter the interface beneath it")
    })?;
    let Some(xdp) = interface.xdp.filter(|_| own_link(interface, pins).is_none()) else {
        return Ok(framing);
    };
    let Some(occupant) = xdp.program_name() else {
        ensure!(
            becomes_vacant(interface.index)?,
            "{name} already runs an XDP program (id {}), which floodwall will not replace; \
             `sudo floodwall doctor` names it",
            xdp.program
        );
        return Ok(framing);
    };
    if !occupant.starts_with("floodwall") {
        bail!(
            "{name} already runs the XDP program {} (id {}), which floodwall will not replace; \
             remove it with the tool that attached it",
            quoted(&occupant),
            xdp.program
        );
    }
    if !becomes_vacant(interface.index)? {
        bail!(
            "another floodwall is already on {name} (XDP program {}, id {}); run `floodwall detach` with its --home",
            quoted(&occupant),
            xdp.program
        );
    }
    Ok(framing)
}
