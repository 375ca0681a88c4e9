//! The keys of a `[[rule]]` that say which packets it matches.

use std::ops::Range;

use anyhow::Result;
use filter_common::protocol::{ICMP, ICMPV6, TCP, UDP};
use toml::Spanned;

use super::{
    Reader,
    keys::{Key, RuleKeys},
    sorted,
};
use crate::policy::{
    Flags, PortRange, Protocol, Rule,
    tcp_flags::{TcpFlags, TcpFlagsTable},
    values::OneOrMany,
};

impl Reader<'_> {
    pub(super) fn rule(
        &mut self,
        name: &str,
        mut keys: RuleKeys,
        place: &Range<usize>,
    ) -> Result<Rule> {
        keys.protocol = self.protocol(&keys)?;
        let treatment = self.treatment(name, &keys, place)?;
        Ok(Rule {
            name: name.to_owned(),
            interfaces: sorted(items(self.condition("rule.interfaces", keys.interfaces)?)),
            is_only_inside: false,
            protocol: keys.protocol,
            ports: self.numbers("rule.ports", keys.ports)?,
            source_ports: self.numbers("rule.source-ports", keys.source_ports)?,
            ttl: self.numbers("rule.ttl", keys.ttl)?,
            length: self.numbers("rule.length", keys.length)?,
            tcp_flags: keys.tcp_flags.map(|it| self.tcp_flags(&it)).transpose()?,
            icmp_types: self.numbers("rule.icmp-types", keys.icmp_types)?,
            fragment: keys.fragment,
            payload: sorted(items(self.condition("rule.payload", keys.payload)?)),
            from: self.addresses("rule.from", self.condition("rule.from", keys.from)?)?,
            not_from: self.addresses("rule.not-from", keys.not_from)?,
            to: self.addresses("rule.to", self.condition("rule.to", keys.to)?)?,
            mode: keys.mode.map(Spanned::into_inner).unwrap_or_default(),
            treatment,
        })
    }

    /// The one that is given, or else the one that the other keys imply.
    fn protocol(&self, keys: &RuleKeys) -> Result<Option<Protocol>> {
        let protocol = keys
            .protocol
            .or(keys.tcp_flags.as_ref().map(|_| Protocol::Number(TCP)))
            .or(keys.icmp_types.as_ref().map(|_| Protocol::Icmp));
        let Some(protocol) = protocol else { return Ok(None) };
        let ports = ("ports", "tcp or udp", &[TCP, UDP][..]);
        for (key, place, (what, remedy, carriers)) in [
            ("rule.ports", keys.ports.as_ref().map(Spanned::span), ports),
            ("rule.source-ports", keys.source_ports.as_ref().map(Spanned::span), ports),
            (
                "rule.tcp-flags",
                keys.tcp_flags.as_ref().map(Spanned::span),
                ("flags", "tcp", &[TCP]),
            ),
            (
                "rule.icmp-types",
                keys.icmp_types.as_ref().map(Spanned::span),
                ("types", "icmp", &[ICMP, ICMPV6]),
            ),
        ] {
            if let Some(place) = place.filter(|_| !carriers.iter().any(|&it| protocol.matches(it)))
            {
                let message =
                    format!("protocol {protocol} has no {what}; remove this key, or use {remedy}");
                return Err(self.error(&place, key, message));
            }
        }
        Ok(Some(protocol))
    }

    fn tcp_flags(&self, keys: &Spanned<TcpFlagsTable>) -> Result<TcpFlags> {
        let message = match keys.get_ref().0 {
            TcpFlags { set: Flags(0), clear: Flags(0) } => {
                "it names no flag; write it like { set = [\"syn\"], clear = [\"ack\"] }".to_owned()
            }
            TcpFlags { set, clear } if set.0 & clear.0 != 0 => {
                format!(
                    "{} cannot be both set and clear; remove it from one",
                    Flags(set.0 & clear.0)
                )
            }
            flags => return Ok(flags),
        };
        Err(self.error(&keys.span(), "rule.tcp-flags", message))
    }

    fn numbers(
        &self,
        key: &str,
        list: Key<OneOrMany<impl Into<PortRange>>>,
    ) -> Result<Vec<PortRange>> {
        Ok(sorted(items(self.condition(key, list)?).into_iter().map(Into::into).collect()))
    }

    fn condition<T>(&self, key: &str, list: Key<OneOrMany<T>>) -> Result<Key<OneOrMany<T>>> {
        match list {
            Some(list) if list.get_ref().0.is_empty() => {
                let message = "an empty list would match nothing; remove the key to match anything";
                Err(self.error(&list.span(), key, message))
            }
            list => Ok(list),
        }
    }
}

fn items<T>(list: Key<OneOrMany<T>>) -> Vec<T> {
    list.map(|it| it.into_inner().0).unwrap_or_default()
}
