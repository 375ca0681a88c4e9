//! The hosts that share list changes, and what this one takes from them.

use std::path::PathBuf;

use serde::Serialize;
use url::Url;

use super::{Period, PrefixLengths};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Fleet {
    /// `nats://` or `tls://`, with no user or password.
    pub servers: Vec<Url>,
    /// Safe as one token of a NATS subject.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<PathBuf>,
    /// There is a `key` if and only if there is a `certificate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<PathBuf>,
    /// For buckets that this host creates. Without it, 3 in a cluster and else 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u8>,
    pub join_timeout: Period,
    pub accept_allows: bool,
    pub widest_prefix: PrefixLengths,
}

impl Fleet {
    /// One sign of TLS makes it a must for every server, so that none can be used to go without.
    pub fn requires_tls(&self) -> bool {
        self.ca.is_some()
            || self.certificate.is_some()
            || self.servers.iter().any(|server| server.scheme() == "tls")
    }
}
