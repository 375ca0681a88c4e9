//! Step 6, first half: which rule applies.

use filter_common::{
    branchless::at,
    generation::{NO_RULE, ROWS},
    protocol::{TCP, UDP},
};

use super::{Arrival, lists, out_of_line};

/// The slot of the first rule that matches.
#[inline(always)]
pub fn first_match(arrival: &Arrival, from_row: u16) -> u16 {
    let (matcher, packet) = (&arrival.generation.matcher, &arrival.packet);
    let choice = match packet.protocol {
        TCP => *at(&matcher.by_port[0], packet.destination_port.into()),
        UDP => *at(&matcher.by_port[1], packet.destination_port.into()),
        other => *at(&matcher.by_protocol, other.into()),
    };
    if choice.candidates == 0 {
        return choice.rule;
    }
    match narrow_match(arrival, u64::from(choice.candidates) << 32 | u64::from(from_row)) as u16 {
        NO_RULE => choice.rule,
        slot => slot,
    }
}

out_of_line! {
    fn narrow_match(arrival, rows) -> u32 {
        first_narrow_match(arrival, (rows >> 32) as u16, rows as u16).into()
    }
}

#[inline(always)]
fn first_narrow_match(arrival: &Arrival, candidates: u16, from_row: u16) -> u16 {
    let (matcher, packet) = (&arrival.generation.matcher, &arrival.packet);
    let to_row = match matcher.uses_destination {
        0 => 0,
        _ => lists::look_up(arrival, packet.destination).map_or(0, |class| class.to_row),
    };
    let source_port_row = *at(&matcher.source_port_row, packet.source_port.into());

    let candidates = &matcher.candidate_rows[candidates as usize % ROWS];
    let source_port = &matcher.source_port_rows[source_port_row as usize % ROWS];
    let from = &matcher.from_rows[from_row as usize % ROWS];
    let to = &matcher.to_rows[to_row as usize % ROWS];
    for word in 0..candidates.len() {
        if word >= matcher.row_words as usize {
            break;
        }
        let matching = candidates[word] & source_port[word] & from[word] & to[word];
        if matching != 0 {
            // `trailing_zeros` would bring a table of its own into the object.
            let bit = (!matching & (matching - 1)).count_ones() as usize;
            return *at(&matcher.narrow_rules, word * 64 + bit);
        }
    }
    NO_RULE
}
