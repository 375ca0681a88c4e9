//! A signature as Flowspec routes (RFC 8955, RFC 8956), in the words of GoBGP and of BIRD 2.

use filter_common::address::Family;

use super::{Signature, TESTED_FLAGS};
use crate::{
    policy::{Flags, PortRange},
    range::AddressRange,
};

/// A route takes one prefix for each end.
struct Route<'a> {
    to: AddressRange,
    from: Option<AddressRange>,
    /// `None` for the route that takes the later fragments.
    conditions: Option<&'a Signature>,
}

fn prefix(range: AddressRange) -> String {
    format!("{}/{}", range.first(), (range.span().first ^ range.span().last).leading_zeros())
}

impl Signature {
    /// Flowspec cannot test the TTL.
    pub fn suits_flowspec(&self) -> bool {
        self.ttl.is_empty()
    }

    fn routes(&self, family: Family) -> Vec<Route<'_>> {
        let sources: Vec<_> = if self.from.is_empty() {
            vec![None]
        } else {
            self.from.iter().copied().filter(|it| it.family() == family).map(Some).collect()
        };
        let kinds = [Some(self)].into_iter().chain(self.has_fragments.then_some(None));
        let mut routes = Vec::new();
        for &to in self.to.iter().filter(|it| it.family() == family) {
            for &from in &sources {
                routes.extend(kinds.clone().map(|conditions| Route { to, from, conditions }));
            }
        }
        routes
    }

    /// Each with its name for GoBGP and for BIRD.
    fn numbers(&self) -> impl Iterator<Item = ([&'static str; 2], &[PortRange])> {
        let all = [
            (["destination-port", "dport"], &self.ports),
            (["source-port", "sport"], &self.source_ports),
            (["icmp-type", "icmp type"], &self.icmp_types),
            (["packet-length", "length"], &self.length),
        ];
        all.into_iter().filter(|it| !it.1.is_empty()).map(|(names, ranges)| (names, &ranges[..]))
    }

    /// A command for each route.
    pub fn gobgp(&self) -> Vec<String> {
        let command = |Route { to, from, conditions }: Route| {
            let version = if to.family() == Family::V4 { 4 } else { 6 };
            let mut words = vec![format!(
                "gobgp global rib -a ipv{version}-flowspec add match destination {}",
                prefix(to)
            )];
            words.extend(from.map(|it| format!("source {}", prefix(it))));
            words.push(format!("protocol '=={}'", self.protocol));
            for ([name, _], ranges) in conditions.iter().flat_map(|it| it.numbers()) {
                let tests = ranges.iter().map(|&PortRange { first, last }| {
                    if first == last { format!("=={first}") } else { format!(">={first}&<={last}") }
                });
                words.push(format!("{name} '{}'", tests.collect::<Vec<_>>().join(" ")));
            }
            if let Some(Flags(set)) = conditions.and_then(|it| it.tcp_flags) {
                let letters = |bits: u8| {
                    (0..)
                        .zip("FSRPA".chars())
                        .filter(|it| bits >> it.0 & 1 != 0)
                        .map(|it| it.1)
                        .collect::<String>()
                };
                let tests = [("=", letters(set)), ("!", letters(TESTED_FLAGS & !set))]
                    .into_iter()
                    .filter(|it| !it.1.is_empty());
                words.push(format!(
                    "tcp-flags '{}'",
                    tests
                        .map(|(test, flags)| test.to_owned() + &flags)
                        .collect::<Vec<_>>()
                        .join("&")
                ));
            }
            words.extend(conditions.is_none().then(|| "fragment is-fragment".to_owned()));
            words.join(" ") + " then discard"
        };
        Family::ALL.into_iter().flat_map(|it| self.routes(it)).map(command).collect()
    }

    /// A table and a static protocol for each family. A rate of 0 means "discard".
    pub fn bird(&self) -> String {
        let block = |(family, version, protocol): (Family, u8, &str)| {
            let route = |Route { to, from, conditions }: Route| {
                let mut parts = vec![format!("dst {}", prefix(to))];
                parts.extend(from.map(|it| format!("src {}", prefix(it))));
                parts.push(format!("{protocol} {}", self.protocol));
                for ([_, name], ranges) in conditions.iter().flat_map(|it| it.numbers()) {
                    let items = ranges.iter().map(|it| it.to_string().replace('-', ".."));
                    parts.push(format!("{name} {}", items.collect::<Vec<_>>().join(", ")));
                }
                let flags = conditions.and_then(|it| it.tcp_flags);
                parts.extend(
                    flags.map(|Flags(set)| format!("tcp flags {set:#04x}/{TESTED_FLAGS:#04x}")),
                );
                parts.extend(conditions.is_none().then(|| "fragment is_fragment".to_owned()));
                format!(
                    "    route flow{version} {{ {}; }} {{\n        bgp_ext_community.add((generic, 0x80060000, 0x0));\n    }};\n",
                    parts.join("; ")
                )
            };
            let routes: String = self.routes(family).into_iter().map(route).collect();
            (!routes.is_empty()).then(|| {
                format!(
                    "flow{version} table floodwall{version};\nprotocol static {{\n    flow{version} {{ table floodwall{version}; }};\n{routes}}}\n"
                )
            })
        };
        [(Family::V4, 4, "proto"), (Family::V6, 6, "next header")]
            .into_iter()
            .filter_map(block)
            .collect()
    }
}
