//! Where the agent reports to.

use std::net::SocketAddr;

use serde::Serialize;
use url::Url;

use super::Period;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Metrics {
    pub listen: SocketAddr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Alerts {
    /// Its path is a secret.
    pub webhook: Option<Url>,
    /// The refused packets a second that make an attack.
    pub attack_threshold: u32,
    /// How long an attack must have been over to count as ended.
    pub quiet_after: Period,
}
