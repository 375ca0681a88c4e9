//! Turns counters and samples into rates, rankings and episodes. No I/O.

mod connections;
mod drops;
mod episode;
mod heaviest;
mod history;
mod names;

use serde::{Deserialize, Serialize};

pub(crate) use self::{connections::OpenConnections, episode::ONSET_SECONDS};
pub use self::{
    connections::{ConnectionCount, Connections, Holder},
    drops::RecentDrops,
    episode::{Attack, Episodes, Turn},
    heaviest::{Heavy, Rankings, service},
    history::{CauseRate, History, Interval, Rate, Rates},
    names::Names,
};

/// What `floodwall top` shows. The rates of the verdicts and causes are exact.
#[derive(Debug, Serialize, Deserialize)]
pub struct Top {
    #[serde(flatten)]
    pub rates: Rates,
    /// Packets a second that passed and that were refused, for each of the last seconds.
    pub history: Vec<[u64; 2]>,
    /// Why packets are being refused, the commonest first.
    pub drops: Vec<CauseRate>,
    #[serde(flatten)]
    pub heaviest: Rankings,
    #[serde(default)]
    pub connections: Connections,
    /// Those that are not calm, the worst first.
    #[serde(default)]
    pub(crate) services: Vec<crate::autopilot::ServiceReport>,
}
