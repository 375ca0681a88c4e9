//! What the host's UDP services speak. Only its own answers write here.

use filter_common::{application::Application, flow::seconds, table::Table};

use super::{endpoints::Endpoint, flows::FlowSet};
use crate::platform::Tables;

const IDLE: u32 = seconds(24 * 3600);
/// How long a refused TCP connection is remembered, unless another is accepted.
const CLOSED_IDLE: u32 = seconds(600);
/// An entry gives the last byte of its fingerprint to what is [`Recognised`].
const FINGERPRINT_BITS: u32 = 24;

/// An application, and above it the length of QUIC's connection IDs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Recognised(u8);

impl Recognised {
    pub fn new(application: Application, id_length: u32) -> Self {
        Self(application.0 | (id_length as u8) << 3)
    }

    pub fn application(self) -> Application {
        Application(self.0 & Application::MASK)
    }

    pub fn id_length(self) -> u32 {
        (self.0 >> 3).into()
    }
}

impl Endpoint {
    pub(crate) fn recognised(self, tables: Tables, now: u32) -> Recognised {
        let set = FlowSet::by_hash(tables, Table::Applications, self.hash);
        let found = set.and_then(|set| set.find_by(FINGERPRINT_BITS, now));
        Recognised(found.map_or(0, |it| (it.entry.0 >> 32) as u8))
    }

    pub(crate) fn record(self, tables: Tables, recognised: Recognised, now: u32) {
        let marked = self.hash & !(0xff << 32) | u64::from(recognised.0) << 32;
        let Some(set) = FlowSet::by_hash(tables, Table::Applications, marked) else { return };
        match set.find_by(FINGERPRINT_BITS, now) {
            Some(found) => found.rewrite(marked, false, now + IDLE),
            None => drop(set.insert(false, now + IDLE)),
        }
    }

    /// Whether the same port has refused a TCP connection.
    pub(crate) fn is_closed_to_tcp(self, tables: Tables, now: u32) -> bool {
        self.closed(tables).is_some_and(|set| set.find(now).is_some())
    }

    pub(crate) fn set_closed_to_tcp(self, tables: Tables, is_closed: bool, now: u32) {
        let Some(set) = self.closed(tables) else { return };
        match set.find(now) {
            Some(found) => found.renew(false, if is_closed { now + CLOSED_IDLE } else { 0 }),
            None if is_closed => drop(set.insert(false, now + CLOSED_IDLE)),
            None => {}
        }
    }

    fn closed(self, tables: Tables<'_>) -> Option<FlowSet<'_>> {
        FlowSet::by_hash(tables, Table::Applications, !self.hash)
    }
}
