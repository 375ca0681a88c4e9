//! Fills the tables that find a packet's first matching rule.

use std::{collections::HashMap, iter};

use anyhow::{Result, ensure};
use filter_common::{
    address::Family,
    generation::{Choice, FIRST_RULE, Field, Matcher, NARROW_RULES, NO_RULE, ROWS, Row},
    lists::Class,
    payload::Group,
    protocol::{TCP, UDP},
};

use super::{
    flatten::{Steps, memberships, spans},
    payload,
};
use crate::{
    policy::{Action, Addresses, Policy, PortRange, Rule, or_all},
    range::Union,
};

/// Returns each address's `from` and `to` rows and whether it is a proxy, by family.
pub fn fill(matcher: &mut Matcher, policy: &Policy) -> Result<[Steps<Class>; 2]> {
    let rules = &policy.rules;
    let slotted = || rules.iter().zip(FIRST_RULE..);
    let bits = slotted().flat_map(|it| iter::repeat_n(it, it.0.narrow_bits()));
    let (narrow, slots): (Vec<_>, Vec<_>) = bits.unzip();
    ensure!(slots.len() <= NARROW_RULES, "more than {NARROW_RULES} rules are narrow; merge some");
    matcher.narrow_rules[..slots.len()].copy_from_slice(&slots);
    matcher.row_words = narrow.len().div_ceil(64) as u32;
    matcher.uses_destination = narrow.iter().any(|rule| !rule.to.is_empty()).into();
    matcher.inspects = narrow.iter().any(|rule| rule.inspects()).into();
    matcher.drops_invalid = (policy.invalid == Action::Drop).into();

    matcher.uses_interfaces = policy.names_interfaces_in_rules().into();
    let for_outside = row_of(narrow.iter().map(|rule| !rule.is_only_inside));
    matcher.unknown_interface = [for_outside, Row::default()];

    // A narrow rule is a candidate only where it comes before the rule that would apply anyway. No
    // rule applies anyway on an inside interface.
    let on_interfaces = row_of(narrow.iter().map(|rule| !rule.interfaces.is_empty()));
    let mut candidates = Rows::new(&mut matcher.candidate_rows, Row::default(), "ports");
    let mut choose = |rule: u16, row: Row| -> Result<Choice> {
        let earlier = row_of(slots.iter().map(|&slot| rule == NO_RULE || slot < rule));
        let is_for_outside = and(&and(&row, &earlier), &for_outside) != Row::default();
        let index = candidates.index(&and(&row, &or(&earlier, &on_interfaces)))?;
        Ok(Choice { rule, candidates: index | (Choice::FOR_OUTSIDE * u16::from(is_for_outside)) })
    };
    let broad = |protocol| {
        slotted().filter(move |(rule, _)| !rule.is_narrow() && rule.matches_protocol(protocol))
    };

    for protocol in (0..=u8::MAX).filter(|it| !matches!(*it, TCP | UDP)) {
        let rule = broad(protocol).next().map_or(NO_RULE, |(_, slot)| slot);
        let row = row_of(narrow.iter().map(|rule| rule.matches_protocol(protocol)));
        matcher.by_protocol[usize::from(protocol)] = choose(rule, row)?;
    }
    for (protocol, choices) in [TCP, UDP].into_iter().zip(&mut matcher.by_port) {
        for (rule, slot) in broad(protocol).collect::<Vec<_>>().into_iter().rev() {
            for ports in union(or_all(&rule.ports)).spans() {
                choices[ports.first as usize..=ports.last as usize]
                    .fill(Choice { rule: slot, candidates: 0 });
            }
        }
        let ports = |rule: &&Rule| {
            union(if rule.matches_protocol(protocol) { or_all(&rule.ports) } else { &[] })
        };
        let sets: Vec<_> = narrow.iter().map(ports).collect();
        for (ports, row) in by_port(&sets) {
            for run in choices[ports].chunk_by_mut(|a, b| a.rule == b.rule) {
                run.fill(choose(run[0].rule, row)?);
            }
        }
    }

    for field in Field::ALL {
        fill_field(matcher, field, &narrow)?;
    }
    let payloads = rules.iter().flat_map(|it| (0..it.narrow_bits()).map(|nth| it.payload.get(nth)));
    let payloads: Vec<_> = payloads.collect();
    for (group, tests) in payloads.chunks(Group::BITS).zip(&mut matcher.payload_tests) {
        payload::fill(tests, group);
    }
    address_rows(matcher, &narrow, policy)
}

fn fill_field(matcher: &mut Matcher, field: Field, narrow: &[&Rule]) -> Result<()> {
    let conditions: Vec<_> = narrow.iter().map(|rule| rule.condition(field)).collect();
    let Some(key) = conditions.first().map(|it| it.key) else { return Ok(()) };
    let sets: Vec<_> = conditions.iter().map(|it| union(or_all(&it.accepted))).collect();
    if let Some(compiled) = matcher.wide_fields.get_mut(field as usize) {
        let mut rows = Rows::new(&mut compiled.rows, Row::default(), key);
        for (values, row) in by_port(&sets) {
            compiled.by_value[values].fill(rows.index(&row)?);
        }
    } else {
        let rows = by_port(&sets).into_iter().flat_map(|(values, row)| values.map(move |_| row));
        let compiled = &mut matcher.byte_fields[field as usize - Field::WIDE];
        compiled.iter_mut().zip(rows).for_each(|(own, row)| *own = row);
    }
    Ok(())
}

/// Row 0 serves addresses that no rule lists, so they need no place in the lists' trees.
fn address_rows(
    matcher: &mut Matcher,
    narrow: &[&Rule],
    policy: &Policy,
) -> Result<[Steps<Class>; 2]> {
    let any_from = row_of(narrow.iter().map(|rule| rule.from.is_empty()));
    let any_to = row_of(narrow.iter().map(|rule| rule.to.is_empty()));
    let mut from_rows = Rows::new(&mut matcher.from_rows, any_from, "from");
    let mut to_rows = Rows::new(&mut matcher.to_rows, any_to, "to");
    let without = |a: Row, b: &Row| std::array::from_fn(|word| a[word] & !b[word]);

    let [v4, v6] = Family::ALL.map(|family| {
        let sets = |addresses: fn(&Rule) -> &Addresses| -> Vec<Union> {
            narrow.iter().map(|rule| addresses(rule).union(family, &policy.feeds)).collect()
        };
        let peers = policy.tunnel_peers().filter(|it| it.family() == family).map(|it| it.span());
        let roles = [policy.proxies.union(family, &policy.feeds), peers.collect()];
        memberships(
            [
                &sets(|rule| &rule.from),
                &sets(|rule| &rule.not_from),
                &sets(|rule| &rule.to),
                &roles,
            ],
            |[from, not_from, to, roles]| {
                anyhow::Ok(Class {
                    from_row: from_rows.index(&without(or(from, &any_from), not_from))?,
                    to_row: to_rows.index(&or(to, &any_to))?,
                    is_proxy: roles[0] as u16 & 1,
                    is_tunnel_peer: roles[0] as u16 >> 1,
                    ..Class::default()
                })
            },
        )
    });
    Ok([v4?, v6?])
}

fn and(one: &Row, other: &Row) -> Row {
    std::array::from_fn(|word| one[word] & other[word])
}

fn or(one: &Row, other: &Row) -> Row {
    std::array::from_fn(|word| one[word] | other[word])
}

fn union(ports: &[PortRange]) -> Union {
    ports.iter().map(|ports| ports.span()).collect()
}

/// Runs of ports, each with the row of the sets that hold it.
fn by_port(sets: &[Union]) -> Vec<(std::ops::RangeInclusive<usize>, Row)> {
    let Ok::<_, std::convert::Infallible>(steps) = memberships([sets], |[row]| Ok(*row));
    let ports = PortRange::ALL.span();
    spans(super::flatten::within(&steps, ports), ports.last)
        .map(|(span, row)| (span.first as usize..=span.last as usize, row))
        .collect()
}

pub(super) fn row_of(bits: impl Iterator<Item = bool>) -> Row {
    let mut row = Row::default();
    for (bit, set) in bits.enumerate() {
        row[bit / 64] |= u64::from(set) << (bit % 64);
    }
    row
}

/// Stores each distinct row once.
struct Rows<'a> {
    table: &'a mut [Row; ROWS],
    indexes: HashMap<Row, u16>,
    key: &'static str,
}

impl<'a> Rows<'a> {
    fn new(table: &'a mut [Row; ROWS], first: Row, key: &'static str) -> Self {
        table[0] = first;
        Self { table, indexes: HashMap::from([(first, 0)]), key }
    }

    fn index(&mut self, row: &Row) -> Result<u16> {
        let next = self.indexes.len();
        let index = *self.indexes.entry(*row).or_insert(next as u16);
        ensure!(
            usize::from(index) < ROWS,
            "the rules' `{}` overlap in more than {ROWS} different ways; merge some rules",
            self.key
        );
        self.table[usize::from(index)] = *row;
        Ok(index)
    }
}
