//! What a rule does with TLS hellos, by their server names.

use std::{fmt, path::PathBuf, str::FromStr, sync::Arc};

use serde::Serialize;

use super::{Action, Limit, values::spelled};
use crate::text::quoted;

/// `example.com`, `*.example.com` or `*`, in lower case and as it is sent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pattern(Box<str>);

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What a name must be or end with. `None` for `*`.
    pub fn ending(&self) -> Option<&str> {
        Some(self.0.trim_start_matches('*')).filter(|it| !it.is_empty())
    }

    /// `name` must be [`canonical`]. A hello with no name has an empty one.
    pub fn matches(&self, name: &str) -> bool {
        self.0.strip_prefix('*').map_or(*self.0 == *name, |suffix| name.ends_with(suffix))
    }

    /// Whether it matches all that the other does.
    pub fn covers(&self, other: &Self) -> bool {
        self.matches(&other.0)
    }
}

/// A name as patterns see it.
pub fn canonical(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = |why: &str| Err(format!("{} {why}", quoted(text)));
        let whole = canonical(text.trim());
        if whole == "*" {
            return Ok(Self(whole.into()));
        }
        let (star, name) = whole.strip_prefix("*.").map_or(("", &*whole), |name| ("*.", name));
        // Clients send an international name in its ASCII form.
        let ascii = (!name.is_ascii()).then(|| url::Host::parse(name).ok()).flatten();
        let name = ascii.map_or_else(|| name.to_owned(), |host| host.to_string());
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|it| it.is_ascii_alphanumeric() || matches!(it, b'-' | b'_'))
        };
        if name.contains('*') || name.starts_with('.') {
            return refuse("is no pattern; write a wildcard like \"*.example.com\"");
        }
        if name.len() > 253 || !name.split('.').all(is_label) {
            return refuse("is not a hostname; write it like \"example.com\" or \"*.example.com\"");
        }
        if name.rsplit('.').next().is_some_and(|last| last.bytes().all(|it| it.is_ascii_digit())) {
            return refuse("is not a hostname; a client that asks for an address matches \"*\"");
        }
        Ok(Self(format!("{star}{name}").into()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

spelled!(Pattern, "a name in quotes, like \"example.com\" or \"*.example.com\"");

/// A `[[rule.hostname]]` section. It has an action or limits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Hostname {
    /// Its first pattern or its file's name, which its counters and buckets follow.
    #[serde(skip)]
    pub label: String,
    #[serde(rename = "match", skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<Pattern>,
    /// An absolute path.
    pub match_file: Option<PathBuf>,
    /// The file's patterns; empty until it is loaded.
    #[serde(skip)]
    pub listed: Arc<[Pattern]>,
    pub action: Option<Action>,
    pub per_source: Option<Handshakes>,
    pub each: Option<Handshakes>,
    pub total: Option<Handshakes>,
}

impl Hostname {
    pub fn all_patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.patterns.iter().chain(&*self.listed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Handshakes {
    pub handshakes: Limit,
}

/// What becomes of hellos whose name cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unfollowed {
    Drop,
    #[serde(untagged)]
    Budget(Limit),
}
