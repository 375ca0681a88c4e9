//! Finds the rule that applies. See [`filter_common::generation::Matcher`].

use filter_common::{
    branchless::at,
    generation::{Field, NO_RULE},
    protocol::{TCP, UDP},
};

use super::{context::Context, lists};
use crate::platform::subprogram;

/// The slot of the first rule that matches.
pub fn first_match(cx: &Context, from_row: u16) -> u16 {
    let (matcher, packet) = (&cx.generation.matcher, cx.packet);
    let choice = match packet.protocol {
        TCP => *at(&matcher.by_port[0], packet.destination_port.into()),
        UDP => *at(&matcher.by_port[1], packet.destination_port.into()),
        other => *at(&matcher.by_protocol, other.into()),
    };
    if choice.candidates == 0 {
        return choice.rule;
    }
    match first_narrow_match(cx, choice.candidates, from_row) {
        NO_RULE => choice.rule,
        slot => slot,
    }
}

subprogram!(
    fn first_narrow_match(cx: &Context, candidates: u16, from_row: u16) -> u16 {
        let matcher = &cx.generation.matcher;
        let to_row = match matcher.uses_destination {
            0 => 0,
            _ => lists::look_up(cx, (cx.packet.family, cx.packet.destination))
                .map_or(0, |class| class.to_row),
        };
        let candidates = at(&matcher.candidate_rows, candidates.into());
        let from = at(&matcher.from_rows, from_row.into());
        let to = at(&matcher.to_rows, to_row.into());
        let fields = Field::ALL.map(|field| {
            let own = &matcher.fields[field as usize];
            at(&own.rows, (*at(&own.by_value, cx.packet.field(field).into())).into())
        });
        for word in 0..candidates.len() {
            if word >= matcher.row_words as usize {
                break;
            }
            let by_address = candidates[word] & from[word] & to[word];
            let matching = fields.iter().fold(by_address, |matching, row| matching & row[word]);
            if matching != 0 {
                // `trailing_zeros` would bring a table of its own into the object.
                let bit = (!matching & (matching - 1)).count_ones() as usize;
                return *at(&matcher.narrow_rules, word * 64 + bit);
            }
        }
        NO_RULE
    }
);
