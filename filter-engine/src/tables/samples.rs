//! The tables through which packets tell the agent of themselves. See [`filter_common::sample`].

use filter_common::{
    address::{Address, Family},
    capture::ELEMENT_WORDS,
    flow::Flow,
    protocol::TCP,
    sample::Sampling,
    service::ServiceSample,
    table::Table,
};

use crate::platform::{Tables, Word, read_words, write_words};

/// A ring that nobody waits for. Each of its elements of `N` words starts with a sequence number,
/// which counts from 1, and is 0 while the rest is being written.
#[derive(Clone, Copy)]
pub struct Ring<const N: usize> {
    pub table: Table,
    written: Sampling,
}

pub const PACKETS: Ring<{ Table::PacketSamples.words() }> =
    Ring { table: Table::PacketSamples, written: Sampling::Packets };
pub const HELLOS: Ring<{ Table::HelloSamples.words() }> =
    Ring { table: Table::HelloSamples, written: Sampling::Hellos };
pub const SERVICES: Ring<{ Table::ServiceSamples.words() }> =
    Ring { table: Table::ServiceSamples, written: Sampling::Services };
pub const DROP_LOG: Ring<{ Table::DropLog.words() }> =
    Ring { table: Table::DropLog, written: Sampling::LoggedDrops };
pub const CAPTURED_FRAMES: Ring<ELEMENT_WORDS> =
    Ring { table: Table::CapturedFrames, written: Sampling::CapturedFrames };
pub const EVIDENCE_FRAMES: Ring<ELEMENT_WORDS> =
    Ring { table: Table::EvidenceFrames, written: Sampling::EvidenceFrames };
pub const HELLO_FRAMES: Ring<ELEMENT_WORDS> =
    Ring { table: Table::HelloFrames, written: Sampling::HelloFrames };

impl<const N: usize> Ring<N> {
    pub fn written(self, tables: Tables<'_>) -> Option<&Word> {
        tables.word(Table::Sampling, self.written as u64)
    }

    /// `fill` writes all but the element's first word.
    pub(crate) fn write(self, tables: Tables, fill: impl FnOnce(&[Word; N])) -> Option<()> {
        let index = self.written(tables)?.fetch_add(1);
        let element = tables.words::<N>(self.table, index)?;
        element[0].store_in_order(0);
        fill(element);
        element[0].store_in_order(index + 1);
        Some(())
    }

    /// The element with this index, unless a packet has begun to overwrite it or is not yet done.
    pub fn read(self, tables: Tables, index: u64) -> Option<[u64; N]> {
        let element = tables.words::<N>(self.table, index)?;
        let copy = element.each_ref().map(Word::load);
        (copy[0] == index + 1 && element[0].load() == index + 1).then_some(copy)
    }
}

pub(crate) fn of_flow(flow: &Flow, slot: u16) -> ServiceSample {
    let &Flow { family, protocol, local, local_port, peer, peer_port } = flow;
    let blank = ServiceSample { slot, family: family as u8, ..bytemuck::Zeroable::zeroed() };
    ServiceSample { peer, local, peer_port, local_port, protocol, ..blank }
}

pub(crate) fn write_service_sample(tables: Tables, sample: ServiceSample) {
    SERVICES.write(tables, |[_, rest @ ..]| write_words(rest, sample));
}

/// Samples a TCP connection that this host is answering. An element keeps its first connection
/// until the agent takes it.
pub(crate) fn offer_connection(tables: Tables, flow: &Flow, hash: u64) {
    if let Some([ports, addresses @ ..]) = tables.words::<5>(Table::ConnectionSamples, hash)
        && ports.load() == 0
    {
        write_words(addresses, [flow.peer, flow.local]);
        let version: u64 = if flow.family == Family::V4 { 4 } else { 6 };
        ports.store(version << 32 | u64::from(flow.peer_port) << 16 | u64::from(flow.local_port));
    }
}

pub fn take_connection(tables: Tables, index: u64) -> Option<Flow> {
    let [word, addresses @ ..] = tables.words::<5>(Table::ConnectionSamples, index)?;
    let ports = Some(word.load()).filter(|&ports| ports != 0)?;
    let [peer, local]: [Address; 2] = read_words(addresses);
    word.store(0);
    let family = if ports >> 32 == 4 { Family::V4 } else { Family::V6 };
    let (peer_port, local_port) = ((ports >> 16) as u16, ports as u16);
    Some(Flow { family, protocol: TCP, local, local_port, peer, peer_port })
}
