//! The entries found so far, which the objects around them may still rule out.
//!
//! A field can follow the array that it describes, so an object judges its entries as it closes.

use anyhow::Result;

use super::super::{
    Reading,
    marks::{self, Mark},
    select::{Fields, Held, Selector},
    tally::Tally,
};
use crate::range::AddressRange;

/// What is known of an entry beside its range.
#[derive(Clone, Copy)]
pub struct Setting {
    /// Whether the entry's field is named as an address.
    pub named: bool,
    /// Whether it is, or lies within, an item of an array or a key.
    pub listed: bool,
    mark: Option<Mark>,
    /// The selected fields that no object around the entry has had yet.
    undecided: Fields,
}

pub struct Found<'a> {
    pub tally: Tally,
    pub selector: Selector<'a>,
    /// One for each of the tally's ranges.
    settings: Vec<Setting>,
    /// How many were ever found, those that were ruled out included.
    pub total: usize,
}

impl<'a> Found<'a> {
    pub fn new(selector: Selector<'a>) -> Self {
        Self { tally: Tally::default(), selector, settings: Vec::new(), total: 0 }
    }

    pub fn count(&self) -> usize {
        self.settings.len()
    }

    pub fn push(&mut self, range: AddressRange, named: bool) {
        self.total += 1;
        self.tally.ranges.push(range);
        let undecided = self.selector.all();
        self.settings.push(Setting { named, listed: false, mark: None, undecided });
    }

    pub fn truncate(&mut self, count: usize) {
        self.tally.ranges.truncate(count);
        self.settings.truncate(count);
    }

    /// Filters the entries from `start` on, and returns how many went.
    pub fn retain(
        &mut self,
        start: usize,
        mut keep: impl FnMut(AddressRange, &mut Setting) -> bool,
    ) -> usize {
        let (before, mut kept) = (self.count(), start);
        for at in start..before {
            if keep(self.tally.ranges[at], &mut self.settings[at]) {
                self.tally.ranges[kept] = self.tally.ranges[at];
                self.settings[kept] = self.settings[at];
                kept += 1;
            }
        }
        self.truncate(kept);
        before - kept
    }

    pub fn note_listed(&mut self, start: usize) {
        self.settings[start..].iter_mut().for_each(|it| it.listed = true);
    }

    /// The first entry from `start` on that is one address, and the value of a field.
    pub fn lone_address(&self, start: usize) -> Option<AddressRange> {
        let mut entries = self.tally.ranges[start..].iter().zip(&self.settings[start..]);
        entries.find(|(range, it)| !it.listed && range.is_single()).map(|it| *it.0)
    }

    /// Marks the entries from `start` on, unless something nearer to them has.
    pub fn mark(&mut self, start: usize, mark: Option<Mark>) {
        if mark.is_some() {
            self.settings[start..].iter_mut().for_each(|it| it.mark = it.mark.or(mark));
        }
    }

    /// Judges the entries from `start` on by an object's fields. The nearest object decides.
    pub fn select(&mut self, start: usize, held: &Held) {
        if held.present == 0 || start == self.count() {
            return;
        }
        self.selector.note_applied(held.present);
        self.retain(start, |_, setting| {
            let failed = setting.undecided & held.present & !held.matching;
            setting.undecided &= !held.present;
            failed == 0
        });
    }

    pub fn finish(mut self, text: &str) -> Result<Reading> {
        self.retain(0, |_, setting| setting.undecided == 0);
        self.selector.check(self.count())?;
        let mut first_off = None;
        let off = self.retain(0, |range, setting| {
            let is_off = setting.mark == Some(Mark::Off);
            first_off = first_off.or(is_off.then_some(range));
            !is_off
        });
        if let Some(first) = first_off {
            self.tally.skip(0, marks::switched_off(&first.to_string()));
            self.tally.skip_unreported(off - 1);
        }
        for setting in &self.settings {
            self.tally.mark(if let Some(Mark::For(list)) = setting.mark {
                Some(list)
            } else {
                None
            });
        }
        self.tally.finish(text)
    }
}
