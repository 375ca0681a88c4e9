//! Finds the section for a name, and charges its buckets and the rule's.

use filter_common::{
    address::{Address, Family},
    branchless::opaque,
    hello::{self, Finding, STEPS, Search, Step},
    lists::Cell,
    verdict::Decision,
};

use super::{Arrival, Desk, as_buffer, out_of_line, reading::UNTIMELY};
use crate::{buckets::Buckets, hellos::Pending, ingress::lists, maps};

// Every bucket is looked at before any is charged, so that a refusal spends nothing.
const LOOK: u8 = 0;
const TAKE: u8 = 1;
const REFUND: u8 = 2;

out_of_line! {
    /// Returns 1 if there is a hello to judge.
    pub fn begin_search(arrival, _) -> u32 {
        let Some(desk) = Desk::own() else { return 0 };
        if desk.finding == Finding::MORE {
            desk.finding = Finding::LOST;
        }
        let length = match desk.finding {
            Finding::NAMED => name_length(desk).unwrap_or(0),
            Finding::NAMELESS | Finding::LOST | UNTIMELY => 0,
            _ => return 0,
        };
        desk.search = Search::new(arrival.generation.gate(desk.rule), as_buffer(&mut desk.name), length);
        1
    }
}

#[inline(always)]
pub fn name_length(desk: &Desk) -> Option<u32> {
    Some(Pending::by_hash(desk.flow_hash)?.find()?.progress()?.reader.name_length())
}

out_of_line! {
    /// Returns 1 while there is more.
    pub fn search_name(arrival, _) -> u32 {
        let Some(desk) = Desk::own() else { return 0 };
        let look_up = |hash| {
            let own = cell(arrival, hash)?;
            match hello::find(own, hash) {
                None if hello::is_full(own) => hello::find(cell(arrival, hash.wrapping_add(1))?, hash),
                found => found,
            }
        };
        desk.search.step(as_buffer(&mut desk.name), look_up).into()
    }
}

#[inline(always)]
fn cell<'a>(arrival: &Arrival<'a>, hash: u64) -> Option<&'a Cell> {
    maps::cell(arrival.generation, arrival.generation.names.line(hash))
}

out_of_line! {
    /// Returns 1 if the hello goes on to the gate's limits.
    pub fn choose_gate(arrival, _) -> u32 {
        let Some(desk) = Desk::own() else { return 0 };
        let is_followed = matches!(desk.finding, Finding::NAMED | Finding::NAMELESS);
        let has_section = is_followed && desk.search.slot != Search::NONE;
        desk.gate = if has_section { desk.search.slot } else { desk.rule };
        let gate = arrival.generation.gate(desk.gate);
        desk.decision = if is_followed { gate.decision } else { gate.unfollowed };
        (desk.pass, desk.step) = (LOOK, first_step(desk));
        let class = lists::look_up(arrival, arrival.packet.source);
        desk.is_proxy = class.is_some_and(|class| class.is_proxy != 0).into();
        (!desk.decision.resets()).into()
    }
}

#[inline(always)]
fn first_step(desk: &Desk) -> u8 {
    let is_followed = matches!(desk.finding, Finding::NAMED | Finding::NAMELESS);
    (if is_followed { Step::Source } else { Step::Unfollowed }) as u8
}

out_of_line! {
    /// Meets one limit in one pass. Returns 1 while there is more.
    pub fn meet_handshakes(arrival, _) -> u32 {
        let Some(desk) = Desk::own() else { return 0 };
        if let Some(refusal) = refusal(arrival, desk) {
            desk.decision = refusal;
            if desk.pass == LOOK {
                return 0;
            }
            // Another CPU has taken the last token since the look.
            desk.pass = REFUND;
        }
        if desk.pass == REFUND {
            desk.step = desk.step.wrapping_sub(1);
            return (desk.step.wrapping_add(1) > first_step(desk)).into();
        }
        desk.step += 1;
        if usize::from(desk.step) == STEPS && desk.pass == LOOK {
            (desk.pass, desk.step) = (TAKE, first_step(desk));
        }
        (usize::from(desk.step) < STEPS).into()
    }
}

#[inline(always)]
fn refusal(arrival: &Arrival, desk: &Desk) -> Option<Decision> {
    let limits = &arrival.generation.gate(desk.gate).limits;
    let limit = limits.get(opaque(desk.step.into()) as usize).filter(|it| it.refusal.0 != 0)?;
    // Hellos that may be forged have buckets of their own, so they take nothing from real clients.
    let salt = if desk.is_proven == 0 { !limit.salt } else { limit.salt };
    let buckets = if desk.step == Step::Source as u8 {
        (desk.is_proxy == 0).then_some(())?;
        arrival.buckets(salt, &arrival.generation.rule(desk.rule).source_mask)
    } else {
        let high = if desk.step == Step::Each as u8 { desk.search.hash } else { 0 };
        Buckets::new(salt, Family::V4, Address { high, low: 0 }, arrival.now_ns)
    };
    let bucket = buckets.nth(0, 0, limit.scale)?;
    let way =
        if desk.pass == TAKE { bucket.find_or_claim(arrival.now_ns)? } else { bucket.find()? };
    let charge = arrival.charge(&limit.rate, 0);
    let is_admitted = match desk.pass {
        LOOK => way.meter.admits(charge),
        TAKE => way.meter.take(charge),
        _ => {
            way.meter.refund(charge);
            true
        }
    };
    (!way.note(is_admitted)).then_some(limit.refusal)
}
