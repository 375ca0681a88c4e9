//! Reads the samples of packets, hellos and connections. See [`filter_common::sample`].

use std::time::Duration;

use anyhow::Result;
use bytemuck::must_cast;
use filter_common::{
    address::Family,
    hello::NAME_WORDS,
    protocol::{ICMP, ICMPV6, TCP},
    sample::{HelloSample, PacketSample},
    table::Table,
};
use filter_engine::{
    platform::Word,
    tables::samples::{self, Ring},
};

use super::Filter;
use crate::{
    policy::{Inbound, canonical},
    samples::{Batch, SampledHello, SampledPacket},
};

/// How many samples of a ring have been read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor(u64);

pub(super) fn shown_name(name: &[u8]) -> String {
    canonical(&name.escape_ascii().to_string())
}

impl Filter {
    /// The time on the clock that samples, buckets and list entries go by.
    pub fn time(&self) -> Result<Duration> {
        Ok(Duration::from_nanos(self.probe()?.now_ns))
    }

    /// The packets sampled since the cursor, as far as they are still there.
    pub fn sampled_packets(&self, cursor: &mut Cursor) -> Result<Batch<SampledPacket>> {
        self.read_ring(samples::PACKETS, cursor, |[_, sample @ ..]| {
            let sample: PacketSample = must_cast(sample);
            let family = Family::from_number(sample.flags & 1);
            let is_later_fragment = sample.flags & PacketSample::LATER_FRAGMENT != 0;
            let kind = |protocols: &[u8]| {
                (protocols.contains(&sample.protocol) && !is_later_fragment).then_some(sample.kind)
            };
            Some(SampledPacket {
                time: Duration::from_nanos(sample.time_ns),
                weight: sample.weight,
                cause: self.counters.cause(sample.counter)?,
                source: (self.client(family, sample.source), sample.source_port).into(),
                destination: (sample.destination.to_ip(family), sample.destination_port).into(),
                protocol: sample.protocol,
                length: sample.length.into(),
                ttl: sample.ttl,
                tcp_flags: kind(&[TCP]),
                icmp_type: kind(&[ICMP, ICMPV6]),
                is_later_fragment,
                opens_connection: sample.flags & PacketSample::OPENS != 0,
            })
        })
    }

    pub fn sampled_hellos(&self, cursor: &mut Cursor) -> Result<Batch<SampledHello>> {
        self.read_ring(samples::HELLOS, cursor, |[_, rest @ ..]| {
            let (sample, name) = rest.split_last_chunk::<NAME_WORDS>()?;
            let sample: &HelloSample = bytemuck::from_bytes(bytemuck::cast_slice(sample));
            let name = &bytemuck::bytes_of(name)[..sample.length.into()];
            Some(SampledHello {
                time: Duration::from_nanos(sample.time_ns),
                weight: sample.weight,
                cause: self.counters.cause(sample.counter)?,
                source: self.client(Family::from_number(sample.family), sample.source),
                name: shown_name(name),
            })
        })
    }

    /// Some of the TCP connections that the host has answered on since the last call.
    pub fn take_callers(&mut self) -> Result<Vec<Inbound>> {
        let mapped = self.map_tables(&[Table::ConnectionSamples])?;
        let all = 0..self.tables.length(Table::ConnectionSamples) as u64;
        let taken = all.filter_map(|index| samples::take_connection(mapped.tables(), index));
        let inbound = taken.map(|flow| Inbound {
            protocol: flow.protocol,
            source: (self.client(flow.family, flow.peer), flow.peer_port).into(),
            destination: (flow.local.to_ip(flow.family), flow.local_port).into(),
        });
        Ok(inbound.collect())
    }

    pub(super) fn read_ring<const N: usize, T>(
        &self,
        ring: Ring<N>,
        cursor: &mut Cursor,
        read: impl Fn([u64; N]) -> Option<T>,
    ) -> Result<Batch<T>> {
        let end = ring.written(self.map_tables(&[Table::Sampling])?.tables()).map_or(0, Word::load);
        let first = cursor.0.max(end.saturating_sub(self.tables.length(ring.table) as u64));
        let is_cut = first > std::mem::replace(&mut cursor.0, end);
        if first == end {
            return Ok(Batch { samples: Vec::new(), is_cut });
        }
        let mapped = self.map_tables(&[ring.table])?;
        let samples = (first..end).filter_map(|index| read(ring.read(mapped.tables(), index)?));
        Ok(Batch { samples: samples.collect(), is_cut })
    }
}
