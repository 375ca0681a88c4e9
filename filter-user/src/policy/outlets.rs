//! Where the agent reports to, and what it keeps.

use std::{net::SocketAddr, time::Duration};

use serde::Serialize;
use url::Url;

use super::{Period, rule::is_default, values::keywords};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Metrics {
    pub listen: SocketAddr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Alerts {
    /// Its path is a secret.
    pub webhook: Option<Url>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) format: AlertFormat,
    /// A program by its absolute path, and its arguments.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) command: Vec<String>,
    /// The refused packets a second that make an attack.
    pub attack_threshold: u32,
    /// How long an attack must have been over to count as ended.
    pub quiet_after: Period,
}

keywords! {
    #[derive(Default)]
    AlertFormat, "\"slack\", \"discord\", \"google-chat\" or \"teams\"" {
        #[default]
        Slack = "slack",
        Discord = "discord",
        GoogleChat = "google-chat",
        Teams = "teams",
    }
}

/// The bounds on the history of incidents and ended bans. With an age or a size of 0, none is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Incidents {
    pub keep_for: Period,
    /// In bytes.
    pub max_size: u64,
    /// For each incident.
    pub packets: u32,
    pub payload_bytes: u32,
}

impl Default for Incidents {
    fn default() -> Self {
        let keep_for = Period(Duration::from_hours(30 * 24));
        Self { keep_for, max_size: 64_000_000, packets: 500, payload_bytes: 0 }
    }
}

impl Incidents {
    pub fn keeps_any(&self) -> bool {
        !self.keep_for.0.is_zero() && self.max_size > 0
    }
}
