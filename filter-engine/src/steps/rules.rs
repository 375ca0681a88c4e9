//! Finds the rule that applies. See [`filter_common::generation::Matcher`].

use filter_common::{
    branchless::{at, min},
    generation::{Choice, Field, GROUPS, NO_RULE, Row},
    payload::{ByteTest, Group, TESTED_BYTES},
    protocol::{TCP, UDP},
    verdict::{Decision, Reason},
};

use super::{
    context::{Context, Side},
    lists,
};
use crate::{parse::FirstBuffer, platform::subprogram};

/// `slot` is that of the packet's rule.
pub fn drops_as_invalid(cx: &Context, slot: u16) -> bool {
    let has_action = |it: Decision| it.is(Reason::RulePass) || it.is(Reason::RuleDrop);
    cx.generation.matcher.drops_invalid != 0
        && is_invalid(cx)
        && !has_action(cx.generation.rule(slot).decision)
}

fn is_invalid(cx: &Context) -> bool {
    let frame = &cx.xdp.frame();
    if cx.is_in_memory {
        cx.packet.is_invalid(frame)
    } else {
        // A usual frame has its headers in its first buffer.
        cx.whole_packet().is_some_and(|it| it.is_invalid(&FirstBuffer::of(frame)))
    }
}

/// The slot of the first rule that matches.
pub fn first_match(cx: &Context, from_row: u16, side: Side) -> u16 {
    let (matcher, packet) = (&cx.generation.matcher, cx.packet);
    let choice = match packet.protocol {
        TCP => *at(&matcher.by_port[0], packet.destination_port.into()),
        UDP => *at(&matcher.by_port[1], packet.destination_port.into()),
        other => *at(&matcher.by_protocol, other.into()),
    };
    let (rule, needed) = match side {
        Side::Outside => (choice.rule, Choice::FOR_OUTSIDE),
        Side::Inside if matcher.uses_interfaces == 0 => return NO_RULE,
        Side::Inside => (NO_RULE, !0),
    };
    if choice.candidates & needed == 0 {
        return rule;
    }
    let narrow = cx.in_memory(|cx| match cx.generation.matcher.inspects {
        0 => first_narrow_match(cx, choice.candidates, from_row),
        _ => first_inspected_match(cx, choice.candidates, from_row),
    });
    // The earlier of the two. Less one, `NO_RULE` comes last.
    (min(narrow.wrapping_sub(1).into(), rule.wrapping_sub(1).into()) as u16).wrapping_add(1)
}

/// The indexes of the rows that a packet's port and addresses lead to.
struct Rows {
    candidates: u16,
    from: u16,
    to: u16,
}

impl Rows {
    fn all<'a>(&self, cx: &Context<'a>) -> [&'a Row; 3] {
        let matcher = &cx.generation.matcher;
        [
            at(&matcher.candidate_rows, self.candidates.into()),
            at(&matcher.from_rows, self.from.into()),
            at(&matcher.to_rows, self.to.into()),
        ]
    }
}

fn row<'a>(cx: &Context<'a>, field: Field) -> &'a Row {
    cx.generation.matcher.row(field, cx.packet.field(&cx.xdp.frame(), field))
}

fn to_row(cx: &Context) -> u16 {
    if cx.generation.matcher.uses_destination == 0 {
        return 0;
    }
    lists::look_up(cx, (cx.packet.family, cx.packet.destination)).map_or(0, |class| class.to_row)
}

/// The rule of the lowest bit in one word of a row.
fn first_rule(cx: &Context, word: usize, bits: u64) -> Option<u16> {
    // `trailing_zeros` would bring a table of its own into the object.
    let bit = || (!bits & (bits - 1)).count_ones() as usize;
    (bits != 0).then(|| *at(&cx.generation.matcher.narrow_rules, word * 64 + bit()))
}

subprogram!(
    fn first_narrow_match(cx: &Context, candidates: u16, from: u16) -> u16 {
        let [candidates, from, to] = Rows { candidates, from, to: to_row(cx) }.all(cx);
        let rows = [candidates, from, to, row(cx, Field::SourcePort), row(cx, Field::Ttl)];
        for word in 0..rows[0].len() {
            if word >= cx.generation.matcher.row_words as usize {
                break;
            }
            if let Some(slot) = first_rule(cx, word, rows.iter().fold(!0, |all, it| all & it[word]))
            {
                return slot;
            }
        }
        NO_RULE
    }
);

/// One group of rules on its way through a packet's tests. Each test is a subprogram of its own, since
/// together they would need too much stack.
#[repr(C)]
struct Search {
    left: Group,
    group: u16,
    rows: Rows,
}

impl Search {
    fn keep(&mut self, accepting: &Group) {
        for (word, accepted) in self.left.0.iter_mut().zip(&accepting.0) {
            *word &= accepted;
        }
    }

    fn has_any_of(&self, rules: &Group) -> bool {
        self.left.0.iter().zip(&rules.0).fold(0, |all, (word, bits)| all | word & bits) != 0
    }

    fn test<'a>(&self, cx: &Context<'a>, nth: u16) -> &'a ByteTest {
        at(at(&cx.generation.matcher.payload_tests, self.group.into()), nth.into())
    }

    fn keep_row(&mut self, row: &Row) {
        self.keep(at(bytemuck::must_cast_ref::<_, [Group; GROUPS]>(row), self.group.into()));
    }
}

subprogram!(
    /// The same for a policy that inspects. It takes 256 rules at a time, so that it seldom reads a
    /// payload twice.
    fn first_inspected_match(cx: &Context, candidates: u16, from: u16) -> u16 {
        let rows = Rows { candidates, from, to: 0 };
        let search = &mut Search { left: Group::default(), group: 0, rows };
        if cx.generation.matcher.uses_destination != 0 {
            search.rows.to = find_to_row(cx);
        }
        for group in 0..GROUPS as u16 {
            if u32::from(group) * Group::WORDS as u32 >= cx.generation.matcher.row_words {
                break;
            }
            search.group = group;
            test_headers(cx, search);
            for first in (0..TESTED_BYTES as u16).step_by(TESTS_PER_CALL.into()) {
                if !search.has_any_of(&search.test(cx, first).waiting) {
                    break;
                }
                test_payload(cx, search, first);
            }
            if let Some(word) = search.left.0.iter().position(|&bits| bits != 0) {
                let in_row = usize::from(group) * Group::WORDS + word;
                return first_rule(cx, in_row, *at(&search.left.0, word)).unwrap_or(NO_RULE);
            }
        }
        NO_RULE
    }
);

subprogram!(
    fn find_to_row(cx: &Context) -> u16 {
        to_row(cx)
    }
);

subprogram!(
    fn test_headers(cx: &Context, search: &mut Search) {
        search.left = Group([!0; Group::WORDS]);
        for row in search.rows.all(cx) {
            search.keep_row(row);
        }
        let matcher = &cx.generation.matcher;
        if matcher.uses_interfaces != 0 {
            let unknown = || at(&matcher.unknown_interface, cx.packet.is_from_inside().into());
            search.keep_row(cx.xdp.interface_row(cx.generation).unwrap_or_else(unknown));
        }
        // A loop would not be unrolled, and its stack would not fit.
        let [source_port, length, ttl, tcp_flags, icmp_type, fragment] = Field::ALL;
        let mut test = |field| search.keep_row(row(cx, field));
        test(source_port);
        test(length);
        test(ttl);
        test(fragment);
        test(tcp_flags);
        test(icmp_type);
    }
);

/// Linux 6.1 takes 900 steps to verify each round of the loop below.
const TESTS_PER_CALL: u16 = 8;

subprogram!(
    fn test_payload(cx: &Context, search: &mut Search, first: u16) {
        let frame = &cx.xdp.frame();
        let start = cx.packet.transport_header_length(frame);
        for nth in 0..TESTS_PER_CALL {
            let test = search.test(cx, first + nth);
            if !search.has_any_of(&test.waiting) {
                break;
            }
            let [high, low] = &test.by_nibble;
            let (one, other) = match cx.packet.transport_byte(frame, start + test.offset as u32) {
                Some(byte) => (at(high, (byte >> 4).into()), at(low, byte.into())),
                None => (&test.if_absent, &test.if_absent),
            };
            search.keep(one);
            search.keep(other);
        }
    }
);
