//! What `floodwall why` says.

use std::net::IpAddr;

use filter_common::verdict::{Reason, Verdict};
use serde::{Deserialize, Serialize};

use crate::{
    geo::Whereabouts, insight::ConnectionCount, lists::List, range::AddressRange, samples::Cause,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub address: Option<IpAddr>,
    pub hostname: Option<String>,
    #[serde(flatten)]
    pub ruling: Ruling,
    pub proxy: bool,
    #[serde(flatten)]
    pub(crate) whereabouts: Whereabouts,
    /// Every list entry and feed that holds the address.
    pub listings: Vec<Listing>,
    /// The rules that its packets could meet, in order, if no list decides first.
    pub cases: Vec<RuleVerdict>,
    /// Those of the address's source.
    #[serde(default)]
    pub connections: Option<ConnectionCount>,
    /// The protected services that the question may be about.
    #[serde(default)]
    pub(crate) services: Vec<crate::autopilot::ServiceReport>,
    /// The latest come first.
    pub sampled_drops: Vec<SampledDrop>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ruling {
    /// A verdict's name, or "depends".
    pub verdict: String,
    pub reason: Option<String>,
    /// As in `stats`.
    pub rule: Option<String>,
    /// In words.
    pub because: String,
    /// The commands that reverse it.
    pub undo: Vec<String>,
}

impl Ruling {
    pub(super) fn new(verdict: Verdict, reason: Reason, because: String) -> Self {
        let (verdict, reason) = (verdict.name().to_owned(), Some(reason.name().to_owned()));
        Self { verdict, reason, rule: None, because, undo: Vec::new() }
    }

    pub(super) fn of(cause: &Cause, because: String) -> Self {
        Self { rule: cause.by.name(), ..Self::new(cause.verdict, cause.reason, because) }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub list: List,
    /// `None` for a feed.
    pub address: Option<AddressRange>,
    pub feed: Option<String>,
    /// `None` for a feed, and in the policy file.
    pub tag: Option<String>,
    /// The host that shared it with the fleet.
    pub origin: Option<String>,
    pub expires_at: Option<String>,
    pub comment: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RuleVerdict {
    /// Which packets meet the rule, in words.
    pub packets: String,
    #[serde(flatten)]
    pub ruling: Ruling,
    pub buckets: Vec<Bucket>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Bucket {
    /// The reason that it refuses for.
    pub name: String,
    pub limit: String,
    /// In packets, connections, handshakes or bytes.
    pub tokens: f64,
    pub full_in_seconds: f64,
    pub refuses: bool,
}

/// Samples that agree in all but their time.
#[derive(Debug, Serialize, Deserialize)]
pub struct SampledDrop {
    pub seconds_ago: u64,
    pub verdict: String,
    pub reason: String,
    pub rule: Option<String>,
    /// Like "tcp/443".
    pub service: String,
    pub samples: u32,
}
