//! Steps 2 and 4: one lookup answers for the allow list, the block list and the rules' addresses.

use filter_common::{
    address::{Address, Family},
    branchless::at,
    lists::{Class, PAGE_CELLS, Page},
};

use super::Arrival;
use crate::maps;

/// What the lists say of an address, or `None` if it is on none.
#[inline(always)]
pub fn look_up(arrival: &Arrival, address: Address) -> Option<&'static Class> {
    let [v4, v6] = &arrival.generation.lists;
    let directory = if arrival.packet.family == Family::V4 { v4 } else { v6 };
    if !directory.may_hold(arrival.packet.family, address) {
        return None;
    }
    let pages = maps::CELLS.get(arrival.generation.cells_slot as u32)?;
    // Both halves are always set, because the verifier refuses to move an unset register.
    let (mut known, mut page) = (u32::MAX, None::<&Page>);
    directory.search(arrival.packet.family, address, |cell| {
        let number = cell / PAGE_CELLS as u32;
        if number != known {
            (known, page) = (number, pages.get(number));
        }
        Some(at(&page?.cells, cell as usize))
    })
}
