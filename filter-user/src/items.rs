//! What commands add to the policy: rules, proxies and blocked hostnames.

use std::{fmt, time::SystemTime};

use serde::{Deserialize, Serialize};

use crate::{
    lists::{Comment, Label, Tag},
    policy::Pattern,
    range::AddressRange,
    text::quoted,
};

/// Of all kinds together.
pub const MAX_ITEMS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Rule,
    Proxy,
    Hostname,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rule => "rule",
            Self::Proxy => "proxy",
            Self::Hostname => "hostname",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Subject {
    /// `text` is one `[[rule]]`, and `position` its place among those that were added with it.
    Rule {
        name: Label<64>,
        text: String,
        position: u16,
    },
    Proxy {
        address: AddressRange,
    },
    Hostname {
        name: Pattern,
    },
}

/// The same subject under two tags is two items.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    #[serde(flatten)]
    pub subject: Subject,
    pub tag: Tag,
}

impl Item {
    pub fn kind(&self) -> Kind {
        match self.subject {
            Subject::Rule { .. } => Kind::Rule,
            Subject::Proxy { .. } => Kind::Proxy,
            Subject::Hostname { .. } => Kind::Hostname,
        }
    }

    pub fn name(&self) -> String {
        match &self.subject {
            Subject::Rule { name, .. } => name.as_str().to_owned(),
            Subject::Proxy { address } => address.to_string(),
            Subject::Hostname { name } => name.to_string(),
        }
    }

    /// An item replaces the one with the same key.
    pub fn key(&self) -> String {
        serde_json::json!([self.kind(), self.name(), self.tag]).to_string()
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind().name(), quoted(&self.name()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredItem {
    pub item: Item,
    pub comment: Option<Comment>,
    pub expires_at: Option<SystemTime>,
    /// The host that shared it with the fleet; `None` for this host's own.
    pub origin: Option<String>,
}
