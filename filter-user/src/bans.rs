//! An automatic ban, as the agent and the database know it.

use std::time::SystemTime;

use crate::range::AddressRange;

/// It is kept after its end until it is forgiven, so that the next one is longer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ban {
    pub rule: String,
    pub source: AddressRange,
    pub until: SystemTime,
    /// This ban and those before it.
    pub offences: u8,
    pub syns_only: bool,
}
