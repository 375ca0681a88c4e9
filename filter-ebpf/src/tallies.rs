//! Words that all CPUs add to. They are global data, which takes no call to reach.

use filter_common::sample::{Forgetful, TALLIES, Tally};

use crate::word::Word;

#[repr(transparent)]
struct Shared([Word; TALLIES]);

// SAFETY: every access to a `Word` is atomic.
unsafe impl Sync for Shared {}

#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.tallies")]
static TALLY_WORDS: Shared = Shared([const { Word::zero() }; TALLIES]);

#[inline(always)]
pub fn word(tally: Tally) -> &'static Word {
    &TALLY_WORDS.0[tally as usize]
}

#[inline(always)]
pub fn note_evictions(table: Forgetful, count: u64) {
    TALLY_WORDS.0[table as usize].add(count);
}

/// For a table in which every packet of a flood evicts. Only one hash in 64 writes the shared count.
#[inline(always)]
pub fn estimate_eviction(table: Forgetful, hash: u64, evicts: impl Fn() -> bool) {
    if hash >> 58 == 0 && evicts() {
        core::hint::cold_path();
        note_evictions(table, 64);
    }
}
