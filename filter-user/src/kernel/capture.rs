//! Orders and reads the copies of frames. See [`filter_common::capture`].

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use filter_common::{
    BPF_F_INNER_MAP,
    address::{Address, Family},
    capture::{CAPTURED_FRAMES, ELEMENT_WORDS, FrameHeader, HEADER_WORDS, SNAP_LENGTH, Selection},
    hello::{Finding, Reader},
    sample::Sampling,
    table::Table,
    verdict::Reason,
};
use filter_engine::{
    platform::{Word, write_words},
    tables::samples,
};

use super::{Cursor, Filter, memory::create_array, samples::shown_name, tables::MappedTables};
use crate::{
    range::{AddressRange, Span},
    samples::{Batch, Cause, SampledHello},
};

/// The kernel stops copying this long after the agent last asked for it.
const LEASE: Duration = Duration::from_secs(3);

pub(crate) struct CopiedFrame {
    pub header: FrameHeader,
    pub bytes: Vec<u8>,
}

impl CopiedFrame {
    fn new(element: &[u64; ELEMENT_WORDS]) -> Self {
        let (header, frame) = element[1..].split_at(HEADER_WORDS);
        let header: FrameHeader = bytemuck::pod_read_unaligned(bytemuck::cast_slice(header));
        let length = SNAP_LENGTH.min(header.length as usize);
        Self { header, bytes: bytemuck::cast_slice(frame)[..length].to_vec() }
    }

    /// The server name, if the frame begins a hello and holds that much of it.
    fn server_name(&self) -> Option<String> {
        let data = self.bytes.get(self.header.payload_offset.into()..)?;
        let (mut reader, mut name) = (Reader::zeroed(), [0; 512]);
        let load = |at: u32, to: &mut [u8]| {
            data.get(at as usize..at as usize + to.len()).map(|it| to.copy_from_slice(it)).is_some()
        };
        loop {
            match reader.step(data.len() as u32, &mut name, load) {
                Finding::MORE => {}
                Finding::NAMED => return Some(shown_name(&name[..reader.name_length() as usize])),
                _ => return None,
            }
        }
    }
}

/// It is read without the filter.
pub(crate) struct CaptureRing {
    mapped: MappedTables,
    next: u64,
}

impl CaptureRing {
    fn written(&self) -> u64 {
        samples::CAPTURED_FRAMES.written(self.mapped.tables()).map_or(0, Word::load)
    }

    /// The next frames, and how many were overwritten before they could be read.
    pub fn read(&mut self, most: usize) -> (Vec<CopiedFrame>, u64) {
        let (mut frames, mut lost) = (Vec::new(), 0);
        while frames.len() < most && self.next < self.written() {
            match samples::CAPTURED_FRAMES.read(self.mapped.tables(), self.next) {
                Some(element) => frames.push(CopiedFrame::new(&element)),
                // A packet is still writing it.
                None if self.written() - self.next < CAPTURED_FRAMES as u64 => break,
                None => {
                    // Just behind the writers, every frame would be overwritten as it is read.
                    let resumed = self.written() - CAPTURED_FRAMES as u64 / 2;
                    lost += resumed - std::mem::replace(&mut self.next, resumed);
                    continue;
                }
            }
            self.next += 1;
        }
        (frames, lost)
    }
}

impl Filter {
    /// Nothing is copied until [`Self::renew_capture`].
    pub(crate) fn start_capture(
        &mut self,
        [from, to]: [Option<AddressRange>; 2],
    ) -> Result<CaptureRing> {
        ensure!(
            self.on_demand(Table::CapturedFrames).is_err(),
            "another capture is running; end that one first"
        );
        let suits = |family: &Family| [from, to].iter().flatten().all(|it| it.family() == *family);
        let bounds = |range: Option<AddressRange>| {
            let Span { first, last } = range.map_or(Span::ALL, AddressRange::span);
            [first, last].map(Address::from_bits)
        };
        let families = Family::ALL.into_iter().filter(suits).map(Selection::bit).sum();
        ensure!(families != 0, "--from and --to are in different families, so no packet has both");
        let mapped = self.map_tables(&[Table::CaptureSelection])?;
        let words = mapped.tables().words::<{ Selection::WORDS }>(Table::CaptureSelection, 0);
        write_words(
            words.context("the table is not there")?,
            Selection { families, from: bounds(from), to: bounds(to) },
        );

        let array = create_array::<[u64; ELEMENT_WORDS]>(CAPTURED_FRAMES, BPF_F_INNER_MAP)?;
        self.set_inner([(Table::CapturedFrames.name(), 0, &array)])?;
        self.tables.on_demand.push((Table::CapturedFrames, array));
        let mapped = self.map_tables(&[Table::Sampling, Table::CapturedFrames]);
        let mut ring = CaptureRing {
            mapped: mapped.or_else(|error| self.stop_capture().and(Err(error)))?,
            next: 0,
        };
        ring.next = ring.written();
        Ok(ring)
    }

    /// Has the wanted counters' frames copied for a while longer. Returns what each counter counts.
    pub(crate) fn renew_capture(
        &self,
        is_wanted: impl Fn(&Cause) -> bool,
    ) -> Result<HashMap<u16, Arc<Cause>>> {
        let (causes, table) = (self.counters.all_causes(), Table::CapturedCounters);
        let mut bits = vec![0; self.tables.length(table)];
        for counter in causes.iter().filter(|it| is_wanted(it.1)).map(|it| usize::from(*it.0)) {
            bits[counter / 64] |= 1 << (counter % 64);
        }
        let mapped = self.map_tables(&[table])?;
        for (index, bits) in (0..).zip(bits) {
            mapped.tables().word(table, index).inspect(|it| it.store(bits));
        }
        self.set_lease(Sampling::CaptureUntil, self.time()? + LEASE)?;
        Ok(causes.clone())
    }

    pub(crate) fn stop_capture(&mut self) -> Result<()> {
        self.tables.on_demand.retain(|it| it.0 != Table::CapturedFrames);
        self.set_lease(Sampling::CaptureUntil, Duration::ZERO)?;
        // This frees the ring.
        let stand_in = create_array::<[u64; ELEMENT_WORDS]>(1, BPF_F_INNER_MAP)?;
        self.set_inner([(Table::CapturedFrames.name(), 0, &stand_in)])
    }

    fn set_lease(&self, of: Sampling, until: Duration) -> Result<()> {
        let mapped = self.map_tables(&[Table::Sampling])?;
        mapped
            .tables()
            .word(Table::Sampling, of as u64)
            .inspect(|it| it.store(until.as_nanos() as u64));
        Ok(())
    }

    /// The latest frames of samples. They are copied only while this keeps being called.
    pub(crate) fn evidence(&self, cursor: &mut Cursor) -> Result<Vec<(CopiedFrame, Arc<Cause>)>> {
        let now = self.time()?;
        self.set_lease(Sampling::EvidenceUntil, now + LEASE)?;
        let read = |element| {
            let frame = CopiedFrame::new(&element);
            let cause = self.counters.cause(frame.header.counter)?;
            (Duration::from_nanos(frame.header.time_ns) + LEASE > now).then_some((frame, cause))
        };
        Ok(self.read_ring(samples::EVIDENCE_FRAMES, cursor, read)?.samples)
    }

    /// The sampled hellos that the kernel program has passed without reading them.
    pub(crate) fn unread_hellos(&self) -> Result<Batch<SampledHello>> {
        self.read_ring(samples::HELLO_FRAMES, &mut Cursor::default(), |element| {
            let frame = CopiedFrame::new(&element);
            let cause = self.counters.cause(frame.header.counter)?;
            let reasons =
                [Reason::NoRule, Reason::RulePass, Reason::WithinLimits, Reason::AllowList];
            reasons.contains(&cause.reason).then_some(SampledHello {
                time: Duration::from_nanos(frame.header.time_ns),
                weight: frame.header.weight,
                name: frame.server_name()?,
                source: std::net::Ipv6Addr::UNSPECIFIED.into(),
                cause,
            })
        })
    }
}
