//! Tells the kernel programs what they cannot see for themselves.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::Result;
use aya::maps::HashMap;
use filter_common::{
    address::{Address, Family},
    flow::{self, Flow, Note, Port, SERVING_IDLE, TCP_IDLE, UDP_IDLE, flow_time},
    ledger::Table,
    proof::{PROOF_IDLE, source_hash},
    protocol::TCP,
};

use super::{Filter, memory::Mapped};
use crate::{host::Connection, policy::Policy, tables};

impl Filter {
    /// Notes connections that the host opened before the egress program could see it.
    pub fn note_opened(&mut self, connections: &[Connection]) -> Result<()> {
        let now = flow_time(self.probe()?.now_ns);
        let mut sets = Mapped::<flow::Set>::new(self.array("OPENED")?)?;
        let mut ports = Mapped::<Port>::new(self.array("PORTS")?)?;
        for connection @ &Connection { protocol, local, .. } in connections {
            let hash = flow_of(connection).hash(self.secret);
            let index = hash as usize % sets.len();
            write_note(
                &mut sets[index],
                hash,
                now + if protocol == TCP { TCP_IDLE } else { UDP_IDLE },
            );
            ports[usize::from(local.port())].opened = 1;
        }
        Ok(())
    }

    /// Notes peers that finished a handshake before the filter kept proofs. `policy` is the one in
    /// force.
    pub fn note_proven(&mut self, policy: &Policy, peers: &[IpAddr]) -> Result<()> {
        let expiry = flow_time(self.probe()?.now_ns) + PROOF_IDLE;
        let Some(mut lines) = self.ledger.map()? else { return Ok(()) };
        let masks = tables::proof_masks(policy);
        for &peer in peers {
            let family = Family::of(peer);
            let hash = source_hash(self.secret, family, Address::from(peer).masked(family, &masks));
            let line = &mut lines[self.ledger.index(Table::Proven, hash)];
            write_note(bytemuck::must_cast_mut(line), hash, expiry);
        }
        Ok(())
    }

    /// Notes TCP connections from before the filter read hellos, so that none of their data is taken
    /// for one.
    pub fn note_greeted(&mut self, connections: &[Connection]) -> Result<()> {
        let expiry = flow_time(self.probe()?.now_ns) + TCP_IDLE;
        let Some(mut lines) = self.ledger.map()? else { return Ok(()) };
        for connection in connections {
            let hash = flow_of(connection).hash(self.secret);
            let line = &mut lines[self.ledger.index(Table::Greeted, hash)];
            write_note(bytemuck::must_cast_mut(line), hash, expiry);
        }
        Ok(())
    }

    /// Notes UDP ports on which peers may have begun flows before the filter could see it.
    pub fn note_serving(&mut self, udp_ports: &[u16]) -> Result<()> {
        let until = flow_time(self.probe()?.now_ns) + SERVING_IDLE;
        let mut ports = Mapped::<Port>::new(self.array("PORTS")?)?;
        for &port in udp_ports {
            ports[usize::from(port)].serving_until = until;
        }
        Ok(())
    }

    /// Names the interfaces whose packets are strangers', also when they are forwarded.
    pub fn set_filtered(&mut self, interfaces: &BTreeSet<u32>) -> Result<()> {
        let mut map = HashMap::<_, u32, u8>::try_from(self.map_mut("FILTERED")?)?;
        let known: BTreeSet<_> = map.keys().collect::<Result<_, _>>()?;
        known.difference(interfaces).try_for_each(|index| map.remove(index))?;
        Ok(interfaces.difference(&known).try_for_each(|index| map.insert(index, 1, 0))?)
    }
}

fn flow_of(&Connection { protocol, local, peer }: &Connection) -> Flow {
    Flow {
        family: Family::of(local.ip()),
        protocol,
        local: local.ip().into(),
        local_port: local.port(),
        peer: peer.ip().into(),
        peer_port: peer.port(),
    }
}

fn write_note(set: &mut flow::Set, hash: u64, expiry: u32) {
    let known = set.iter().position(|note| note.is_for(hash));
    let way = known.unwrap_or_else(|| flow::oldest(hash, |way| set[way].expiry().into()));
    set[way] = Note::new(hash, false, expiry);
}
