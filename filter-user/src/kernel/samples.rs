//! Reads the rings of samples. See [`filter_common::sample`].

use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::Array;
use bytemuck::Pod;
use filter_common::{
    address::Family,
    hello::{NAME_SAMPLES, NameSample},
    sample::{SAMPLES, Sample, TALLIES, Tally},
};

use super::{Filter, memory::Mapped};
use crate::{
    policy::canonical,
    samples::{Batch, SampledHello, SampledPacket},
};

/// How many samples of a ring have been read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor(u64);

impl Filter {
    /// The time on the clock that samples, buckets and list entries go by.
    pub fn time(&self) -> Result<Duration> {
        Ok(Duration::from_nanos(self.probe()?.now_ns))
    }

    /// The packets sampled since the cursor, as far as they are still there.
    pub fn sampled_packets(&self, cursor: &mut Cursor) -> Result<Batch<SampledPacket>> {
        self.read_ring("SAMPLES", SAMPLES, Tally::Samples, cursor, |number, sample: Sample| {
            let family = family(sample.family);
            Some(SampledPacket {
                time: Duration::from_nanos(sample.time_ns),
                weight: sample.weight,
                cause: self.counters.cause(sample.counter).filter(|_| sample.number == number)?,
                source: (sample.source.to_ip(family), sample.source_port).into(),
                destination: (sample.destination.to_ip(family), sample.destination_port).into(),
                protocol: sample.protocol,
                length: sample.length,
            })
        })
    }

    pub fn sampled_hellos(&self, cursor: &mut Cursor) -> Result<Batch<SampledHello>> {
        self.read_ring("NAMES", NAME_SAMPLES, Tally::Names, cursor, |number, sample: NameSample| {
            let name = &bytemuck::bytes_of(&sample.name)[..sample.length.into()];
            Some(SampledHello {
                time: Duration::from_nanos(sample.time_ns),
                weight: sample.weight,
                cause: self.counters.cause(sample.counter).filter(|_| sample.number == number)?,
                source: sample.source.to_ip(family(sample.family)),
                name: canonical(&name.escape_ascii().to_string()),
            })
        })
    }

    pub(super) fn tallies(&self) -> Result<[u64; TALLIES]> {
        let map = self.ebpf.map(".data.tallies").context("the kernel object has no tallies")?;
        Ok(Array::<_, [u64; TALLIES]>::try_from(map)?.get(&0, 0)?)
    }

    /// `read` gets each sample with the number that it has unless the kernel is overwriting it.
    fn read_ring<Raw: Pod, T>(
        &self,
        map: &str,
        length: usize,
        written: Tally,
        cursor: &mut Cursor,
        read: impl Fn(u64, Raw) -> Option<T>,
    ) -> Result<Batch<T>> {
        let end = self.tallies()?[written as usize];
        let first = cursor.0.max(end.saturating_sub(length as u64));
        let is_cut = first > std::mem::replace(&mut cursor.0, end);
        if first == end {
            return Ok(Batch { samples: Vec::new(), is_cut });
        }
        let ring = Mapped::<Raw>::new(self.array(map)?)?;
        let samples = (first..end).filter_map(|n| read(n + 1, ring[n as usize % length]));
        Ok(Batch { samples: samples.collect(), is_cut })
    }
}

fn family(number: u8) -> Family {
    if number == Family::V4 as u8 { Family::V4 } else { Family::V6 }
}
