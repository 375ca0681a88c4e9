//! Names of interfaces, and whom each faces.

use std::{fmt, str::FromStr};

pub(crate) use filter_engine::dry_run::Side;
use wildmatch::WildMatchPattern;

use super::{Policy, Rule, values::spelled};
use crate::text::quoted;

/// Linux allows `?` in a name, and never `/`.
type Wildcard = WildMatchPattern<'*', '/'>;

/// A name that Linux would accept for an interface, or a pattern in which `*` stands for any text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InterfaceName(String);

impl InterfaceName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn is_pattern(&self) -> bool {
        self.0.contains('*')
    }

    /// Given a pattern, whether this matches all that that does.
    pub(crate) fn matches(&self, name: &str) -> bool {
        if self.is_pattern() { Wildcard::new(&self.0).matches(name) } else { self.0 == name }
    }

    /// Whether some name matches both.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        fn ends(pattern: &InterfaceName) -> Option<(&str, &str)> {
            Some((pattern.0.split_once('*')?.0, pattern.0.rsplit_once('*')?.1))
        }
        match ends(self).zip(ends(other)) {
            Some(((start, end), (their_start, their_end))) => {
                (start.starts_with(their_start) || their_start.starts_with(start))
                    && (end.ends_with(their_end) || their_end.ends_with(end))
            }
            None => self.matches(&other.0) || other.matches(&self.0),
        }
    }
}

pub(crate) fn any_matches(names: &[InterfaceName], name: &str) -> bool {
    names.iter().any(|it| it.matches(name))
}

impl FromStr for InterfaceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let forbidden = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '/' | ':');
        if text.is_empty() || text.len() > 15 || text.contains(forbidden) {
            return Err(format!("{} is not an interface name; `ip link` lists them", quoted(text)));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for InterfaceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

spelled!(InterfaceName, "an interface name");

/// The interface that a packet comes in on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ingress<'a> {
    pub name: &'a str,
    pub side: Side,
}

impl<'a> Ingress<'a> {
    pub fn new(name: &'a str, inside: &[InterfaceName]) -> Self {
        Self { name, side: if any_matches(inside, name) { Side::Inside } else { Side::Outside } }
    }

    /// Whether it meets a rule with these `interfaces`.
    pub fn meets(self, interfaces: &[InterfaceName]) -> bool {
        (interfaces.is_empty() && self.side == Side::Outside) || any_matches(interfaces, self.name)
    }
}

impl Policy {
    pub(crate) fn ingress<'a>(&self, name: &'a str) -> Ingress<'a> {
        Ingress::new(name, &self.inside)
    }

    pub(crate) fn names_interfaces_in_rules(&self) -> bool {
        self.rules.iter().any(|rule| !rule.interfaces.is_empty())
    }
}

impl Rule {
    pub(super) fn note_inside(&mut self, inside: &[InterfaceName]) {
        self.is_only_inside = !self.interfaces.is_empty()
            && self.interfaces.iter().all(|it| any_matches(inside, it.as_str()));
    }
}
