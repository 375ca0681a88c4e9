//! The files that users supply.

use std::time::Duration;

use floodwall::{
    feeds::Names,
    lists::reader::{self, Select},
    policy::{Policy, Source},
    replay, text,
};

fn parse(text: String) -> Option<Policy> {
    let source = Source { name: "/policy".to_owned(), text };
    Policy::parse(&source, Duration::from_millis(4)).ok().map(|it| it.policy)
}

/// What `check --print` shows is stored as the last good policy, so it must mean the same.
pub fn policy(input: &[u8]) {
    if let Some(policy) = parse(text::decode(input)) {
        let printed = policy.to_toml().expect("a policy can be printed");
        assert_eq!(parse(printed.clone()), Some(policy), "{printed}");
    }
}

pub fn list(input: &[u8]) {
    let ranges = reader::read(&text::decode(input), &Select::default()).map(|it| it.ranges);
    for range in ranges.unwrap_or_default() {
        assert_eq!(range.to_string().parse(), Ok(range));
    }
}

/// The patterns are stored as text too.
pub fn names(input: &[u8]) {
    for pattern in Names::parse(&text::decode(input)).iter().flat_map(|it| &*it.patterns) {
        assert_eq!(pattern.to_string().parse().as_ref(), Ok(pattern));
    }
}

/// Suggesting reads a capture as replaying does, and needs no kernel.
pub fn capture(input: &[u8]) {
    if let Ok(suggestion) = replay::suggest(input, &[]) {
        assert!(parse(suggestion.policy.clone()).is_some(), "{}", suggestion.policy);
    }
}
