//! Empties the egress program's sample of connections. See [`filter_common::caller`].

use anyhow::Result;
use filter_common::{address::Family, caller::Caller, protocol::TCP};

use super::{Filter, memory::Mapped};
use crate::policy::Inbound;

impl Filter {
    /// Some of the TCP connections that the host has answered on since the last call.
    pub fn take_callers(&mut self) -> Result<Vec<Inbound>> {
        let mut places = Mapped::<Caller>::new(self.array("CALLERS")?)?;
        let taken = places.iter_mut().filter(|place| place.ports != 0).map(|place| {
            let Caller { ports, peer, local } = *place;
            place.ports = 0;
            let family = if ports >> 32 == 4 { Family::V4 } else { Family::V6 };
            Inbound {
                protocol: TCP,
                source: (peer.to_ip(family), (ports >> 16) as u16).into(),
                destination: (local.to_ip(family), ports as u16).into(),
            }
        });
        Ok(taken.collect())
    }
}
