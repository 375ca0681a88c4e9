//! Which of the local addresses and UDP ports serve peers. One guest's traffic says nothing of the
//! same port at another's address.

use filter_common::{
    address::{Address, Family},
    flow::{CROWD, Flow, Newcomers},
    hash::{absorb, mix},
    table::Table,
};

use super::flows::FlowSet;
use crate::platform::Tables;

/// A local address and port.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub hash: u64,
}

impl Endpoint {
    pub fn new(tables: Tables, (family, address): (Family, Address), port: u16) -> Self {
        // The port goes where the address cannot make up for it.
        let hash = match family {
            Family::V4 => absorb(tables.secret() ^ u64::from(port), family, address),
            Family::V6 => absorb(mix(tables.secret() ^ u64::from(port)), family, address),
        };
        Self { hash: mix(hash) }
    }

    pub fn of(tables: Tables, flow: &Flow) -> Self {
        Self::new(tables, (flow.family, flow.local), flow.local_port)
    }

    /// In flow time, here and below.
    pub(crate) fn is_serving(self, tables: Tables, now: u32) -> bool {
        expiry(tables, self.hash, now) != 0
    }

    pub fn serve_until(self, tables: Tables, until: u32, now: u32) {
        extend(tables, self.hash, until, now);
    }

    pub(crate) fn crowded_until(self, tables: Tables, now: u32) -> u32 {
        expiry(tables, !self.hash, now)
    }

    pub(crate) fn crowd_until(self, tables: Tables, until: u32, now: u32) {
        extend(tables, !self.hash, until, now);
    }

    /// The flows that peers have begun here in this second.
    pub(crate) fn newcomers(self, tables: Tables, now: u32) -> u32 {
        let word = tables.word(Table::Newcomers, self.hash);
        word.map_or(CROWD, |it| Newcomers(it.load()).count(self.hash, now))
    }

    pub(crate) fn set_newcomers(self, tables: Tables, count: u32, now: u32) {
        let word = tables.word(Table::Newcomers, self.hash);
        word.inspect(|it| it.store(Newcomers::new(self.hash, now, count).0));
    }
}

/// 0 without an entry.
fn expiry(tables: Tables, hash: u64, now: u32) -> u32 {
    let found = FlowSet::by_hash(tables, Table::UdpEndpoints, hash).and_then(|set| set.find(now));
    found.map_or(0, |it| it.entry.expiry())
}

fn extend(tables: Tables, hash: u64, until: u32, now: u32) {
    let Some(set) = FlowSet::by_hash(tables, Table::UdpEndpoints, hash) else { return };
    match set.find(now) {
        Some(found) => found.renew(false, until.max(found.entry.expiry())),
        None => drop(set.insert(false, until)),
    }
}
