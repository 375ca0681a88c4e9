//! Steps 2 and 4: one lookup answers for the allow list, the block list and the rules' addresses.

use filter_common::{
    address::{Address, Family},
    generation::NO_RULE,
    lists::Class,
    verdict::{Decision, Reason},
};

use super::{Arrival, out_of_line};
use crate::maps;

/// What the lists say of an address, or `None` if it is on none.
#[inline(always)]
pub fn look_up<'a>(arrival: &Arrival<'a>, address: Address) -> Option<&'a Class> {
    let [v4, v6] = &arrival.generation.lists;
    let directory = if arrival.packet.family == Family::V4 { v4 } else { v6 };
    if !directory.may_hold(arrival.packet.family, address) {
        return None;
    }
    directory.search(arrival.packet.family, address, |cell| maps::cell(arrival.generation, cell))
}

out_of_line! {
    /// What to count a passed packet under. A feed in observe mode takes it only now, so that its
    /// addresses still meet the rules.
    pub fn observed(arrival, decision) -> u32 {
        let decision = Decision(decision as u32);
        let is_exempt = decision.is(Reason::AllowList) || decision.is(Reason::Upkeep) || decision.resets();
        match look_up(arrival, arrival.packet.source) {
            Some(class) if class.observing_feed != NO_RULE && class.is_proxy == 0 && !is_exempt => {
                Decision::new(class.observing_feed, Reason::BlockList).0
            }
            _ => decision.0,
        }
    }
}
