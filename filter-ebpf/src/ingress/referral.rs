//! Step 6, for a packet whose rule has a defence or reads hellos.

use filter_common::verdict::Decision;

use super::{Arrival, defence, hello};

#[derive(Clone, Copy)]
pub struct Referral {
    pub slot: u16,
    pub is_proxy: bool,
    /// A later fragment of an admitted datagram.
    pub is_follower: bool,
}

impl Referral {
    /// It may rewrite the frame, so the packet must be in memory.
    #[inline(always)]
    pub fn decide(self, arrival: &Arrival) -> Decision {
        let rule = arrival.generation.rule(self.slot);
        let decision = match rule.defended {
            0 => rule.decision,
            _ => defence::decide(arrival, self.slot, self.is_proxy, self.is_follower),
        };
        if rule.reads_hellos != 0 && decision == rule.decision {
            return hello::decide(arrival, decision);
        }
        decision
    }
}
