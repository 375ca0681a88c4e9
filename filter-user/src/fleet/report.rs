//! What each host tells the others about itself.

use serde::{Deserialize, Serialize};

use crate::lists::Label;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub id: Label<32>,
    pub name: Label<64>,
    pub agent_version: Label<32>,
    pub policy_digest: Label<32>,
    /// Packets, since the report before.
    pub passed_per_second: u64,
    pub dropped_per_second: u64,
    pub unshared_changes: u64,
    pub skipped_records: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReportedHost {
    #[serde(flatten)]
    pub report: Report,
    pub last_contact_seconds: u64,
}
