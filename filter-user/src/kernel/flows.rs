//! Tells the kernel programs what they cannot see for themselves.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use filter_common::{
    address::Family,
    flow::{Flow, SCTP_IDLE, SERVING_IDLE, TCP_IDLE, UDP_IDLE, flow_time},
    protocol::{SCTP, TCP},
    table::Table,
};
use filter_engine::{
    platform::Tables,
    tables::{
        endpoints::Endpoint,
        flows::{FlowSet, Port},
        proofs,
    },
};

use super::Filter;
use crate::{host::Connection, policy::Policy, tables};

impl Filter {
    /// Notes connections that the host opened before the egress program could see it.
    pub fn note_opened(&mut self, connections: &[Connection]) -> Result<()> {
        self.record(&[Table::OpenedFlows, Table::Ports], connections, |tables, it, now| {
            let idle = match it.protocol {
                TCP => TCP_IDLE,
                SCTP => SCTP_IDLE,
                _ => UDP_IDLE,
            };
            FlowSet::of(tables, Table::OpenedFlows, &flow_of(it))?.renew_or_insert(idle, now);
            Port::new(tables, it.local.port()).map(|port| port.set_opened(false))
        })
    }

    /// Notes peers that finished a handshake before the filter kept proofs. `policy` is the one in
    /// force.
    pub fn note_proven(&mut self, policy: &Policy, peers: &[IpAddr]) -> Result<()> {
        let (masks, nat64) = (tables::proof_masks(policy), policy.nat64());
        self.record(&[Table::ProvenSources], peers, |tables, &peer, now| {
            Some(proofs::prove(
                tables,
                &masks,
                nat64.client(Family::of(peer), peer.into()),
                None,
                now,
            ))
        })
    }

    /// Notes TCP connections from before the filter read hellos, so that none of their data is taken
    /// for one.
    pub fn note_greeted(&mut self, connections: &[Connection]) -> Result<()> {
        self.record(&[Table::PastHellos], connections, |tables, it, now| {
            Some(
                FlowSet::of(tables, Table::PastHellos, &flow_of(it))?
                    .renew_or_insert(TCP_IDLE, now),
            )
        })
    }

    /// Like [`Self::note_serving`], for sockets that may each have an address of their own.
    pub(crate) fn note_serving_at(&mut self, sockets: &[SocketAddr]) -> Result<()> {
        let (anywhere, bound): (Vec<&SocketAddr>, Vec<_>) =
            sockets.iter().partition(|it| it.ip().is_unspecified());
        self.record(&[Table::UdpEndpoints], &bound, |tables, it, now| {
            let address = (Family::of(it.ip()), it.ip().into());
            Endpoint::new(tables, address, it.port()).serve_until(tables, now + SERVING_IDLE, now);
            Some(())
        })?;
        self.note_serving(&anywhere.iter().map(|it| it.port()).collect::<Vec<_>>())
    }

    /// Notes the host's own UDP ports on which peers may have begun flows before the filter could see it.
    pub fn note_serving(&mut self, udp_ports: &[u16]) -> Result<()> {
        self.record(&[Table::Ports], udp_ports, |tables, &port, now| {
            Port::new(tables, port).map(|port| port.serving_until.update(now + SERVING_IDLE))
        })
    }

    /// `write` gets the flow time, and does nothing if a table has not been created.
    fn record<T, Ignored>(
        &self,
        tables: &[Table],
        items: &[T],
        write: impl Fn(Tables, &T, u32) -> Option<Ignored>,
    ) -> Result<()> {
        let (mapped, now) = (self.map_tables(tables)?, flow_time(self.probe()?.now_ns));
        items.iter().for_each(|item| drop(write(mapped.tables(), item, now)));
        Ok(())
    }
}

pub(super) fn flow_of(&Connection { protocol, local, peer }: &Connection) -> Flow {
    Flow {
        family: Family::of(local.ip()),
        protocol,
        local: local.ip().into(),
        local_port: local.port(),
        peer: peer.ip().into(),
        peer_port: peer.port(),
    }
}
