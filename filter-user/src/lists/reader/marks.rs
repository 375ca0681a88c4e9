//! The words with which a file reverses or narrows an entry.

use super::names::{self, is_one_of};
use crate::{lists::List, text::quoted};

/// What a file says of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    For(List),
    /// It is excepted, removed or switched off.
    Off,
}

const ALLOW: Mark = Mark::For(List::Allow);
const BLOCK: Mark = Mark::For(List::Block);

/// These also occur in sentences and names, so they count only where they stand alone.
const ALLOWED: [&str; 14] = [
    "allowed",
    "permitted",
    "accepted",
    "whitelisted",
    "allowlisted",
    "trusted",
    "trust",
    "pass",
    "bypass",
    "exempt",
    "safe",
    "good",
    "benign",
    "dunno",
];
/// The names of fields that say what to do.
const ACTIONS: [&str; 7] = ["action", "verdict", "decision", "effect", "access", "type", "result"];

impl Mark {
    /// For a word such as `allow` or `deny:`, wherever it stands.
    pub fn of_verb(word: &str) -> Option<Self> {
        names::verb(word.trim_matches([':', '=', ';'])).map(Self::For)
    }

    /// For a word that is a whole cell or value.
    pub fn of_value(text: &str) -> Option<Self> {
        if is_one_of(text, &ALLOWED) {
            return Some(ALLOW);
        }
        let is_word = || text.bytes().all(|it| it.is_ascii_alphabetic());
        Self::of_verb(text).or_else(|| (names::excludes(text) && is_word()).then_some(Self::Off))
    }

    /// For the name of a group of entries: a heading, a label, a key or a set.
    pub fn of_group(name: &str) -> Option<Self> {
        if names::excludes(name) {
            return Some(Self::Off);
        }
        let is_allow = names::group(name).is_some() || Self::of_verb(name) == Some(ALLOW);
        is_allow.then_some(ALLOW)
    }

    /// For a field of an entry's record.
    pub fn of_field(name: &str, value: &str) -> Option<Self> {
        let prefix = name.split_at_checked(2).filter(|it| is_one_of(it.0, &["is"]));
        let stem = prefix.map_or(name, |it| it.1.trim_start_matches(['_', '-']));
        let is_named = |words: &[&str]| is_one_of(stem, words);
        match truth(value) {
            Some(true) if Self::of_group(stem).is_some() => Self::of_group(stem),
            Some(true) => is_named(&["disabled"]).then_some(Self::Off),
            Some(false) => is_named(&[
                "enabled",
                "block",
                "blocked",
                "deny",
                "denied",
                "ban",
                "banned",
                "blacklisted",
                "blocklisted",
                "listed",
                "malicious",
                "allow",
                "allowed",
            ])
            .then_some(Self::Off),
            None if is_named(&ACTIONS) && is_one_of(value, &["ok"]) => Some(ALLOW),
            None if is_named(&ACTIONS) || is_named(&["status", "state"]) => Self::of_value(value),
            None if is_named(&["name", "list", "set"]) && !value.contains(' ') => {
                names::group(value).map(Self::For).or_else(|| Self::of_verb(value))
            }
            None => Self::of_verb(value),
        }
    }

    /// Of several, the one that is most against blocking.
    pub fn strongest(marks: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        marks.into_iter().flatten().max_by_key(|&it| (it == Self::Off, it != BLOCK))
    }
}

pub fn is_action(name: &str) -> bool {
    is_one_of(name, &ACTIONS)
}

pub fn truth(value: &str) -> Option<bool> {
    if is_one_of(value, &["1", "true", "yes", "on"]) {
        return Some(true);
    }
    is_one_of(value, &["0", "false", "no", "off"]).then_some(false)
}

/// Whether a word is found in the rules of firewalls, and in no list.
pub fn is_of_a_rule(word: &str) -> bool {
    const WORDS: [&str; 14] = [
        "-j",
        "-s",
        "-d",
        "--jump",
        "--source",
        "--destination",
        "--dport",
        "--sport",
        "saddr",
        "daddr",
        "dport",
        "sport",
        "iptables",
        "ip6tables",
    ];
    is_one_of(word, &WORDS)
}

/// Whether a word confines an `allow` or a `deny` to some of an address's traffic.
pub fn narrows(word: &str) -> bool {
    const WORDS: [&str; 11] =
        ["port", "ports", "dport", "sport", "proto", "eq", "tcp", "udp", "icmp", "out", "daddr"];
    word.split(['/', '=']).any(|part| is_one_of(part, &WORDS))
}

pub fn firewall_rule(text: &str) -> String {
    format!(
        "{} is a firewall's rule, which may allow its address or apply to one port; list the \
         addresses alone, or write a rule in the policy",
        quoted(text)
    )
}

pub fn switched_off(text: &str) -> String {
    format!(
        "{} is an exception or is switched off, which a list cannot hold; remove it, or put it on \
         the opposite list if it matters",
        quoted(text)
    )
}
