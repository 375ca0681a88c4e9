//! The files that users supply.

use floodwall::{
    feeds::Names,
    fleet::Credentials,
    lists::{
        Contents,
        reader::{self, Select},
    },
    policy::{Policy, Source},
    replay, text,
};

use crate::values::{self, TICK};

fn parse(text: String) -> Option<Policy> {
    let source = Source { name: "/policy".to_owned(), text };
    Policy::parse(&source, TICK).ok().map(|it| it.policy)
}

/// What `check --print` shows is stored as the last good policy, so it must mean the same.
pub fn policy(input: &[u8]) {
    let text = text::decode(input);
    text.lines().for_each(values::parse);
    if let Some(policy) = parse(text) {
        let printed = policy.to_toml().expect("a policy can be printed");
        assert_eq!(parse(printed.clone()), Some(policy), "{printed}");
    }
}

pub fn list(input: &[u8]) {
    let text = text::decode(input);
    let ranges = reader::read(&text, &Select::default()).map(|it| it.ranges).unwrap_or_default();
    for &range in &ranges {
        assert_eq!(range.to_string().parse(), Ok(range));
    }
    // A feed's copy in the database comes back whole, and a damaged one is refused or sound.
    let (v4, v6) = input.split_at(input.len().min(16));
    for contents in Contents::from_bytes(v4, v6).into_iter().chain([Contents::new(&ranges)]) {
        let [v4, v6] = contents.to_bytes();
        assert_eq!(
            contents.is_empty(),
            contents.ipv4_addresses() == 0 && contents.ipv6_addresses() == "0"
        );
        assert_eq!(Contents::from_bytes(&v4, &v6).ok(), Some(contents));
    }
    let select = Select([("a".to_owned(), vec!["b".to_owned()])].into());
    if let Ok(selected) = reader::read(&text, &select) {
        assert!(!selected.ranges.is_empty(), "a `select` that matches nothing must be an error");
    }
}

/// The patterns are stored as text too.
pub fn names(input: &[u8]) {
    for pattern in Names::parse(&text::decode(input)).iter().flat_map(|it| &*it.patterns) {
        assert_eq!(pattern.to_string().parse().as_ref(), Ok(pattern));
    }
}

/// What is sent to the server is one line of the file, without the spaces around it.
pub fn credentials(input: &[u8]) {
    let text = text::decode(input);
    let line = match Credentials::parse(&text) {
        Ok(Credentials::Password(user, password)) => format!("{user}:{password}"),
        Ok(Credentials::Seed(line) | Credentials::Token(line)) => line.to_owned(),
        Ok(Credentials::Jwt(_)) | Err(_) => return,
    };
    assert!(!line.is_empty() && text.split(['\r', '\n']).any(|it| it.trim() == line), "{line:?}");
}

/// Suggesting reads a capture as replaying does, and needs no kernel.
pub fn capture(input: &[u8]) {
    if let Ok(suggestion) = replay::suggest(input, &[]) {
        assert!(parse(suggestion.policy.clone()).is_some(), "{}", suggestion.policy);
    }
}
