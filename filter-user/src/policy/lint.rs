//! Finds rules that can never match, or that have a way round them.

use filter_common::{
    address::Family,
    generation::Field,
    protocol::{ICMP, ICMPV6, TCP, UDP},
};

use super::{Addresses, InterfaceName, Payload, PortRange, Rule, any_matches, or_all};
use crate::{
    range::{AddressRange, AddressSet, Union},
    text::quoted,
};

/// The index of each rule that no packet can reach and match, with the cause. `listed` holds the
/// addresses that the policy allows or blocks.
pub fn unreachable_rules(
    rules: &[Rule],
    listed: &AddressSet,
    inside: &[InterfaceName],
) -> Vec<(usize, String)> {
    let reaches: Vec<_> = rules.iter().map(|it| Reach::of(it, inside)).collect();
    let cause = |index: usize| {
        let own = &reaches[index];
        let has = |set: &AddressSet, family| !set.family(family).spans().is_empty();
        if !Family::ALL.iter().any(|&family| has(&own.from, family) && has(&own.to, family)) {
            return Some("`from` and `to` are in different families".to_owned());
        }
        if !own.rule.from.is_empty() && covers(listed, &own.from) {
            return Some("`allow` or `block` decides first for all of its `from`".to_owned());
        }
        if covers(&AddressSet::new(&own.rule.not_from.ranges), &own.from) {
            return Some("`not-from` holds all of its sources".to_owned());
        }
        if !own.has_room() {
            return Some(
                "`length` leaves no room for its headers and payload; it counts from the IP header"
                    .to_owned(),
            );
        }
        let first = own.shadowed_by(&reaches[..index])?;
        Some(format!(
            "earlier rules, from {} on, take all its packets; move it up",
            quoted(&first.name)
        ))
    };
    (0..rules.len()).filter_map(|index| Some((index, cause(index)?))).collect()
}

/// A UDP port on which QUIC could go round a rule's hostnames.
pub fn open_quic_port(rule: &Rule, all: &[Rule]) -> Option<u16> {
    let port = rule.tls_port()?;
    let takes_all = |it: &&Rule| {
        it.matches_protocol(UDP)
            && !it.is_narrow()
            && or_all(&it.ports).iter().any(|it| it.contains(port))
    };
    (!all.iter().find(takes_all).is_some_and(Rule::drops_all)).then_some(port)
}

/// Everything that a rule matches.
struct Reach<'a> {
    rule: &'a Rule,
    may_be_inside: bool,
    protocols: Vec<u8>,
    ports: Union,
    fields: [Union; Field::ALL.len()],
    /// A feed or a location may come to hold any address, or none.
    from: AddressSet,
    to: AddressSet,
    surely_from: AddressSet,
    surely_to: AddressSet,
}

impl<'a> Reach<'a> {
    fn of(rule: &'a Rule, inside: &[InterfaceName]) -> Self {
        let ports = |ports: &[PortRange]| or_all(ports).iter().map(|it| it.span()).collect();
        let everyone = AddressRange::EVERYWHERE;
        let at_least = |it: &Addresses| {
            AddressSet::new(if it.is_empty() { &everyone[..] } else { &it.ranges })
        };
        let at_most = |it: &Addresses| {
            if it.are_all_written() { at_least(it) } else { AddressSet::new(&everyone) }
        };
        Self {
            rule,
            may_be_inside: rule
                .interfaces
                .iter()
                .any(|it| inside.iter().any(|other| other.overlaps(it))),
            protocols: (0..=u8::MAX).filter(|&number| rule.matches_protocol(number)).collect(),
            ports: ports(&rule.ports),
            fields: Field::ALL.map(|field| ports(&rule.condition(field).accepted)),
            from: at_most(&rule.from),
            to: at_most(&rule.to),
            surely_from: at_least(&rule.from),
            surely_to: at_least(&rule.to),
        }
    }

    fn has_room(&self) -> bool {
        const IP_HEADER: usize = 20;
        let transport = |protocol: &u8| match *protocol {
            TCP => 20,
            UDP | ICMP | ICMPV6 => 8,
            _ => 0,
        };
        let shortest = IP_HEADER
            + self.protocols.iter().map(transport).min().unwrap_or(0)
            + self.rule.payload.iter().map(Payload::end).min().unwrap_or(0);
        or_all(&self.rule.length).iter().any(|it| usize::from(it.last) >= shortest)
    }

    /// The first of the earlier rules that between them take every port of this one.
    fn shadowed_by<'b>(&self, earlier: &[Reach<'b>]) -> Option<&'b Rule> {
        let wider: Vec<_> = earlier.iter().filter(|other| other.is_wider_somewhere(self)).collect();
        let shadowed = self.protocols.iter().all(|&protocol| {
            let others = wider.iter().filter(|other| other.rule.matches_protocol(protocol));
            let taken: Union = others.flat_map(|other| other.ports.spans()).copied().collect();
            union_covers(&taken, &self.ports)
        });
        wider.first().filter(|_| shadowed).map(|first| first.rule)
    }

    /// Whether this takes all of `other`'s packets on at least one protocol and port.
    fn is_wider_somewhere(&self, other: &Reach) -> bool {
        let (own, theirs) = (&self.rule.payload, &other.rule.payload);
        let takes_payloads =
            || own.is_empty() || (!theirs.is_empty() && theirs.iter().all(|it| own.contains(it)));
        let (own, theirs) = (&self.rule.interfaces, &other.rule.interfaces);
        let takes_interfaces = if own.is_empty() {
            !other.may_be_inside
        } else {
            !theirs.is_empty() && theirs.iter().all(|it| any_matches(own, it.as_str()))
        };
        takes_interfaces
            && other.ports.spans().iter().any(|&span| self.ports.overlaps(span))
            && other.protocols.iter().any(|&protocol| self.rule.matches_protocol(protocol))
            && self.fields.iter().zip(&other.fields).all(|(own, other)| union_covers(own, other))
            && (self.rule.from == other.rule.from || covers(&self.surely_from, &other.from))
            && (self.rule.not_from.is_empty() || self.rule.not_from == other.rule.not_from)
            && takes_payloads()
            && (self.rule.to == other.rule.to || covers(&self.surely_to, &other.to))
    }
}

fn union_covers(outer: &Union, inner: &Union) -> bool {
    inner.spans().iter().all(|&span| outer.covers(span))
}

fn covers(outer: &AddressSet, inner: &AddressSet) -> bool {
    Family::ALL.iter().all(|&family| union_covers(outer.family(family), inner.family(family)))
}
