//! Steps 2 and 4: one lookup answers for the allow list, the block list and the rules' addresses.

use filter_common::{
    address::{Address, Family},
    generation::Generation,
    lists::Class,
};

use super::Arrival;
use crate::maps;

#[inline(always)]
pub fn look_up(arrival: &Arrival, address: Address) -> Class {
    let family = arrival.family;
    let [v4, v6] = &arrival.generation.lists;
    if !if family == Family::V4 { v4 } else { v6 }.may_hold(address) {
        return Class::default();
    }
    let mut found = Class::default();
    // SAFETY: both pointers come from references.
    unsafe { search(arrival.generation, family as u32, address.high, address.low, &raw mut found) };
    found
}

/// A global function, like those of [`out_of_line`](super::out_of_line).
///
/// # Safety
/// The pointers must be valid or null.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn search(
    generation: *const Generation,
    family: u32,
    high: u64,
    low: u64,
    found: *mut Class,
) -> u32 {
    // SAFETY: the caller vouches for the pointers.
    let (generation, found) = unsafe { (generation.as_ref(), found.as_mut()) };
    let Some(generation) = generation else { return 0 };
    let Some(cells) = maps::CELLS.get(generation.cells_slot as u32) else { return 0 };
    let ([v4, v6], address) = (&generation.lists, Address { high, low });
    let class = if family == Family::V4 as u32 {
        v4.search(Family::V4, address, |cell| cells.get(cell))
    } else {
        v6.search(Family::V6, address, |cell| cells.get(cell))
    };
    let Some(class) = class else { return 0 };
    let Some(found) = found else { return 0 };
    *found = *class;
    1
}
