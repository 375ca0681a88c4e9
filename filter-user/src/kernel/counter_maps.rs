//! Where counters and their labels lie: the first in a per-CPU array, and the extra ones of a very
//! large policy in a table that is created for it.

use anyhow::{Context, Result};
use aya::{
    maps::{Map, MapData, PerCpuArray},
    util::nr_cpus,
};
use bytemuck::{Pod, Zeroable};
use filter_common::{
    sample::{Counter, EXTRA_LINES, extra_counter},
    verdict::{COUNTERS, Count, EXTRA_COUNTERS},
};
use filter_engine::platform::{Word, read_words, write_words};

use super::{
    memory::{Plain, open_array},
    pins::{self, MapPins},
    words::Words,
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Label {
    /// A digest of the rule's or feed's name; 0 if the counter is free or shared.
    pub rule: u64,
    /// The shared counter for the same reason and verdict.
    pub shared: u64,
    /// For a shared counter, what rules had counted when they were removed.
    pub inherited: Count,
}

const LABEL_WORDS: usize = size_of::<Label>() / 8;

pub struct CounterMaps {
    counts: PerCpuArray<MapData, Plain<Counter>>,
    labels: MapData,
    /// The labels and the counts of the extra counters.
    extra: Option<[MapData; 2]>,
    cpus: usize,
}

impl CounterMaps {
    pub fn open(counts: Map, pins: Option<&MapPins>) -> Result<Self> {
        Ok(Self {
            counts: counts.try_into()?,
            labels: open_array::<Label>(pins.map(|pins| pins.path(pins::LABELS)), COUNTERS, 0)?,
            extra: None,
            cpus: nr_cpus().map_err(|(_, error)| error)?,
        })
    }

    pub fn has_extra(&self) -> bool {
        self.extra.is_some()
    }

    pub fn add_extra(&mut self, counts: MapData, pins: Option<&MapPins>) -> Result<()> {
        let pin = pins.map(|pins| pins.path(pins::EXTRA_LABELS));
        self.extra = Some([open_array::<Label>(pin, EXTRA_COUNTERS, 0)?, counts]);
        Ok(())
    }

    /// Its pages count as resident, so keep it only briefly.
    pub fn map(&self) -> Result<Mapped> {
        let extra = |[labels, counts]: &[MapData; 2]| {
            let labels = Words::new(labels, 0, EXTRA_COUNTERS * LABEL_WORDS)?;
            anyhow::Ok([labels, Words::new(counts, 0, self.cpus * EXTRA_LINES * 8)?])
        };
        Ok(Mapped {
            labels: Words::new(&self.labels, 0, COUNTERS * LABEL_WORDS)?,
            extra: self.extra.as_ref().map(extra).transpose()?,
        })
    }

    pub fn count(&self, mapped: &Mapped, index: u16) -> Result<Count> {
        if usize::from(index) < COUNTERS {
            return Ok(sum(self.counts.get(&index.into(), 0)?.iter().map(|it| it.0.count)));
        }
        Ok(sum(mapped.extra_counts(index, self.cpus).map(read_words)))
    }

    pub fn clear(&mut self, mapped: &Mapped, index: u16) -> Result<()> {
        if usize::from(index) < COUNTERS {
            let zeros = vec![Plain(Counter::default()); self.cpus].try_into()?;
            return Ok(self.counts.set(index.into(), zeros, 0)?);
        }
        mapped.extra_counts(index, self.cpus).for_each(|it| write_words(it, Count::default()));
        Ok(())
    }
}

pub struct Mapped {
    labels: Words,
    extra: Option<[Words; 2]>,
}

impl Mapped {
    fn label_words(&self, index: u16) -> Result<&[Word; LABEL_WORDS]> {
        let extra = self.extra.as_ref().map_or(&[][..], |it| &it[0]);
        let mut all = self.labels.as_chunks().0.iter().chain(extra.as_chunks().0);
        all.nth(index.into()).context("there is no such counter")
    }

    pub fn label(&self, index: u16) -> Result<Label> {
        self.label_words(index).map(read_words)
    }

    pub fn set_label(&self, index: u16, label: Label) -> Result<()> {
        self.label_words(index).map(|words| write_words(words, label))
    }

    fn extra_counts(&self, index: u16, cpus: usize) -> impl Iterator<Item = &[Word; 2]> {
        (0..cpus as u32).filter_map(move |cpu| {
            let (line, half) = extra_counter(index, cpu);
            self.extra.as_ref()?[1].get(line as usize * 8 + half * 4..)?.first_chunk()
        })
    }
}

pub fn sum(counts: impl IntoIterator<Item = Count>) -> Count {
    counts.into_iter().fold(Count::default(), |total, count| Count {
        packets: total.packets + count.packets,
        bytes: total.bytes + count.bytes,
    })
}
