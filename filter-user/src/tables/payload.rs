//! Fills the tables that test payloads. See [`filter_common::payload`].

use std::array;

use filter_common::payload::{ByteTest, Group, TESTED_BYTES};

use super::matcher::row_of;
use crate::policy::Payload;

/// `payloads` has one item for each bit of a group.
pub fn fill(tests: &mut [ByteTest; TESTED_BYTES], payloads: &[Option<&Payload>]) {
    // For each offset, what each rule wants there.
    let mut wanted = vec![vec![None; payloads.len()]; TESTED_BYTES];
    let mut earliest = [None::<usize>; TESTED_BYTES];
    for (bit, payload) in payloads.iter().enumerate() {
        let Some(payload) = payload else { continue };
        // The last byte counts even if it is masked, since the payload must be that long.
        let bytes = payload.bytes().filter(|&(at, _, mask)| mask != 0 || at + 1 == payload.end());
        for (nth, (offset, value, mask)) in bytes.enumerate() {
            wanted[offset][bit] = Some((value, mask));
            earliest[offset] = Some(earliest[offset].map_or(nth, |it| it.min(nth)));
        }
    }
    // Most packets fail each rule at its first byte, so those come first.
    let mut offsets: Vec<_> = (0..TESTED_BYTES).filter(|&it| earliest[it].is_some()).collect();
    offsets.sort_by_key(|&it| earliest[it]);

    let mut waiting = vec![false; payloads.len()];
    for (test, &offset) in tests.iter_mut().zip(&offsets).rev() {
        let wanted = &wanted[offset];
        waiting.iter_mut().zip(wanted).for_each(|(waits, it)| *waits |= it.is_some());
        let accepting = |shift: u8, nibble: u8| {
            let accepts = |(value, mask): (u8, u8)| nibble & mask >> shift == value >> shift & 0xf;
            group_of(wanted.iter().map(|it| it.is_none_or(accepts)))
        };
        *test = ByteTest {
            waiting: group_of(waiting.iter().copied()),
            offset: offset as u64,
            if_absent: group_of(wanted.iter().map(Option::is_none)),
            by_nibble: [4, 0].map(|shift| array::from_fn(|nibble| accepting(shift, nibble as u8))),
        };
    }
}

fn group_of(bits: impl Iterator<Item = bool>) -> Group {
    let row = row_of(bits);
    Group(array::from_fn(|word| row[word]))
}
