//! The XDP hook.

use anyhow::{Result, anyhow};
use aya::programs::{self, ProgramError, links::FdLink, xdp::XdpLink};
use nix::errno::Errno;

use super::{own_link, unpin_xdp};
pub use crate::host::XdpMode;
use crate::{
    host::{Framing, Interface, SINGLE_BUFFER_MTU},
    kernel::{Filter, pins::Hook},
    policy::Attach,
};

impl Filter {
    /// `name` is the program's. Returns the mode, and why it is generic if that was not asked for.
    pub(super) fn attach_ingress(
        &mut self,
        interface: &Interface,
        (framing, name): (Framing, &str),
        wanted: Attach,
    ) -> Result<(XdpMode, Option<String>)> {
        let own = own_link(interface, self.pins.as_ref());
        let was_bare = own.is_none();
        if let (Some(link), Some(xdp), Some(pins)) = (own, interface.xdp, self.pins.clone()) {
            if wanted == Attach::Auto || (wanted == Attach::Native) == (xdp.mode == XdpMode::Native)
            {
                let program = self.xdp(name)?;
                let id = program.attach_to_link(XdpLink::try_from(link)?)?;
                // The pin keeps the link.
                program.take_link(id)?;
                let fell_back = wanted == Attach::Auto && xdp.mode == XdpMode::Generic;
                return Ok((xdp.mode, fell_back.then(|| inherited_fallback(interface, framing))));
            }
            // A link cannot change its mode, and an interface cannot have both at once.
            drop(link);
            unpin_xdp(interface.index, Some(interface), &pins)?;
        }

        let refusal = match wanted {
            Attach::Generic => None,
            Attach::Auto | Attach::Native => {
                match self.link(interface, (framing, name), programs::XdpMode::Driver) {
                    Ok(()) => return Ok((XdpMode::Native, None)),
                    Err(error) => Some(explain(interface, framing, &error)),
                }
            }
        };
        match refusal {
            // A reload that asks for native mode must not leave a filtered interface bare.
            Some(why) if wanted == Attach::Native && was_bare => {
                Err(anyhow!("{why}; or set attach = \"auto\""))
            }
            fallback => {
                self.link(interface, (framing, name), programs::XdpMode::Skb)?;
                Ok((XdpMode::Generic, fallback))
            }
        }
    }

    fn link(
        &mut self,
        interface: &Interface,
        (framing, name): (Framing, &str),
        mode: programs::XdpMode,
    ) -> Result<()> {
        let program = self.xdp(name)?;
        // A tun device has a native hook, but runs it only for Ethernet frames.
        if framing == Framing::Ip && mode == programs::XdpMode::Driver {
            return Err(Errno::EOPNOTSUPP.into());
        }
        let id = program.attach_to_if_index(interface.index, mode)?;
        let link = FdLink::try_from(program.take_link(id)?)?;
        self.keep(interface.index, Hook::Xdp, link)
    }
}

const NO_ETHERNET: &str =
    "devices without an Ethernet header have no native XDP, so generic is the right mode";

fn explain(interface: &Interface, framing: Framing, error: &anyhow::Error) -> String {
    let errno = match error.downcast_ref() {
        Some(ProgramError::SyscallError(call)) => call.io_error.raw_os_error().map(Errno::from_raw),
        _ => None,
    };
    let cause = error.root_cause();
    if framing == Framing::Ip {
        NO_ETHERNET.to_owned()
    } else if errno == Some(Errno::EOPNOTSUPP) {
        "the driver offers no native XDP; for more speed, filter a physical device whose driver does. If this is one, `floodwall doctor` shows any setting that is in the way".to_owned()
    } else if interface.mtu > SINGLE_BUFFER_MTU {
        format!(
            "the driver refused native XDP ({cause}); lower the MTU from {} to {SINGLE_BUFFER_MTU}",
            interface.mtu
        )
    } else {
        format!(
            "the driver refused native XDP ({cause}); see `dmesg`, and try half the channels with `ethtool -L`"
        )
    }
}

fn inherited_fallback(interface: &Interface, framing: Framing) -> String {
    match framing {
        Framing::Ip => NO_ETHERNET.to_owned(),
        Framing::Ethernet => format!(
            "{} was in generic mode already, and changing that leaves a gap; to try native XDP, \
             reload with attach = \"native\"",
            interface.name
        ),
    }
}
