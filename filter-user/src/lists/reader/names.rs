//! What the name of a column, a JSON field or a set says about its addresses.

use crate::lists::List;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Named as the address and nothing else: `ip`, `ipv6Prefix`, but not `reporter_ip`.
    Address,
    First,
    /// The start of a range, or the sender of a packet.
    From,
    Last,
    /// A prefix length or a netmask.
    Length,
    Count,
    /// Never an entry or its size, though it may look like one.
    Unrelated,
    Unknown,
}

/// The words that names are made of. Where one starts with another, the longer comes first.
const VOCABULARY: [(Role, &[&str]); 6] = [
    (Role::Length, &["netmask", "mask", "length", "len", "bits"]),
    (
        Role::Address,
        &[
            "ipv4", "ipv6", "ip", "v4", "v6", "4", "6", "address", "addr", "cidr", "prefix",
            "network", "netblock", "net", "subnet", "range",
        ],
    ),
    (Role::First, &["start", "first", "begin", "low", "min"]),
    (Role::From, &["from"]),
    (Role::Last, &["end", "last", "stop", "high", "max", "to"]),
    (Role::Count, &["count", "size"]),
];
/// Longer text is a sentence, not a name.
const LONGEST_NAME: usize = 64;

impl Role {
    /// Letter case, punctuation and plurals make no difference.
    pub fn of(name: &str) -> Self {
        let letters = letters(name);
        if letters.contains("version") || letters.contains("score") {
            return Self::Unrelated;
        }
        let (mut role, mut rest) = (Self::Unknown, letters.as_str());
        while !rest.is_empty() {
            let Some((meaning, after)) = first_word(rest) else { return Self::Unknown };
            if matches!(role, Self::Unknown | Self::Address) {
                role = meaning;
            }
            let plural = || after.strip_prefix("es").or_else(|| after.strip_prefix('s'));
            rest = if first_word(after).is_some() { after } else { plural().unwrap_or(after) };
        }
        role
    }

    /// Whether the name promises an address.
    pub fn is_address(self) -> bool {
        matches!(self, Self::Address | Self::First | Self::Last)
    }
}

fn first_word(letters: &str) -> Option<(Role, &str)> {
    VOCABULARY.iter().find_map(|&(role, words)| {
        words.iter().find_map(|word| Some((role, letters.strip_prefix(word)?)))
    })
}

pub fn letters(name: &str) -> String {
    let letters = name.chars().filter(|c| c.is_alphanumeric()).take(LONGEST_NAME);
    letters.map(|c| c.to_ascii_lowercase()).collect()
}

pub fn is_one_of(word: &str, words: &[&str]) -> bool {
    words.iter().any(|it| word.eq_ignore_ascii_case(it))
}

/// The list that a word such as `deny` puts an entry on.
pub fn verb(word: &str) -> Option<List> {
    if is_one_of(word, &["allow", "permit", "accept", "allowlist", "whitelist"]) {
        return Some(List::Allow);
    }
    is_one_of(word, &["deny", "block", "reject"]).then_some(List::Block)
}

/// The list that a group of entries is named for. A `block` may be a network, so only allows count.
pub fn group(name: &str) -> Option<List> {
    let letters = letters(name);
    let starts = ["allow", "whitelist", "trusted"].iter().any(|word| letters.starts_with(word));
    (starts || letters.contains("whitelist") || letters.contains("allowlist"))
        .then_some(List::Allow)
}

/// Whether a word takes addresses out of a list.
pub fn excludes(word: &str) -> bool {
    let starts = |stem: &&str| word.get(..stem.len()).is_some_and(|it| is_one_of(it, &[stem]));
    is_one_of(word, &["!", "not", "del", "nomatch"])
        || [
            "exclud",
            "exclusion",
            "except",
            "ignore",
            "remove",
            "delete",
            "delist",
            "unblock",
            "unban",
        ]
        .iter()
        .any(starts)
}
