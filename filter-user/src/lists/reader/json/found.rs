//! The entries found so far, which the objects around them may still rule out.
//!
//! A field can follow the array that it describes, so an object judges its entries as it closes.

use anyhow::Result;

use super::{
    super::{Reading, tally::Tally},
    select::{Fields, Held, Selector},
};
use crate::{lists::List, range::AddressRange};

#[derive(Clone, Copy)]
pub struct Mark {
    /// Whether the entry's field is named as an address.
    pub named: bool,
    meant_for: Option<List>,
    /// The selected fields that no object around the entry has had yet.
    undecided: Fields,
}

pub struct Found<'a> {
    pub tally: Tally,
    pub selector: Selector<'a>,
    /// One for each of the tally's ranges.
    marks: Vec<Mark>,
    /// How many were ever found, those that were ruled out included.
    pub total: usize,
}

impl<'a> Found<'a> {
    pub fn new(selector: Selector<'a>) -> Self {
        Self { tally: Tally::default(), selector, marks: Vec::new(), total: 0 }
    }

    pub fn count(&self) -> usize {
        self.marks.len()
    }

    pub fn push(&mut self, range: AddressRange, named: bool) {
        self.total += 1;
        self.tally.ranges.push(range);
        self.marks.push(Mark { named, meant_for: None, undecided: self.selector.all() });
    }

    pub fn truncate(&mut self, count: usize) {
        self.tally.ranges.truncate(count);
        self.marks.truncate(count);
    }

    /// Filters the entries from `start` on, and returns how many went.
    pub fn retain(
        &mut self,
        start: usize,
        mut keep: impl FnMut(AddressRange, &mut Mark) -> bool,
    ) -> usize {
        let (before, mut kept) = (self.count(), start);
        for at in start..before {
            if keep(self.tally.ranges[at], &mut self.marks[at]) {
                self.tally.ranges[kept] = self.tally.ranges[at];
                self.marks[kept] = self.marks[at];
                kept += 1;
            }
        }
        self.truncate(kept);
        before - kept
    }

    /// Marks the entries from `start` on, unless something nearer to them has.
    pub fn mean_for(&mut self, start: usize, list: Option<List>) {
        if list.is_some() {
            self.marks[start..].iter_mut().for_each(|it| it.meant_for = it.meant_for.or(list));
        }
    }

    /// Judges the entries from `start` on by an object's fields. The nearest object decides.
    pub fn select(&mut self, start: usize, held: &Held) {
        if held.present == 0 || start == self.count() {
            return;
        }
        self.selector.note_applied(held.present);
        self.retain(start, |_, mark| {
            let failed = mark.undecided & held.present & !held.matching;
            mark.undecided &= !held.present;
            failed == 0
        });
    }

    pub fn finish(mut self, text: &str) -> Result<Reading> {
        self.retain(0, |_, mark| mark.undecided == 0);
        self.selector.check(self.count())?;
        self.marks.iter().for_each(|mark| self.tally.mark(mark.meant_for));
        self.tally.finish(text)
    }
}
