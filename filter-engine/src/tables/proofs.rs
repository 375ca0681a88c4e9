//! The tables of handshakes, accepted flows and proven sources, which both directions use. See
//! [`filter_common::proof`].

use filter_common::{
    address::{Address, Family},
    flow::{TCP_IDLE, TCP_TRANSIENT},
    proof::{self, ACCEPTED_FINGERPRINT_BITS, HANDSHAKE_IDLE, handshake_hash, marked, source_hash},
    table::Table,
};

use super::flows::{FlowSet, Found};
use crate::platform::Tables;

/// A TCP flow that a peer began.
#[derive(Clone, Copy)]
pub(crate) struct Connection<'a> {
    pub tables: Tables<'a>,
    pub flow_hash: u64,
    pub now: u32,
}

impl<'a> Connection<'a> {
    pub fn await_handshake(self, acknowledgement: u32) {
        if let Some(set) = self.handshake(acknowledgement)
            && set.find(self.now).is_none()
        {
            set.insert(false, self.now + HANDSHAKE_IDLE);
        }
    }

    pub fn awaits(self, acknowledgement: u32) -> bool {
        self.handshake(acknowledgement).is_some_and(|set| set.find(self.now).is_some())
    }

    /// True once for the acknowledgement that ends the handshake.
    pub fn finishes_handshake(self, acknowledgement: u32) -> bool {
        let found = self.handshake(acknowledgement).and_then(|set| set.find(self.now));
        found.is_some_and(|found| found.remove())
    }

    fn handshake(self, acknowledgement: u32) -> Option<FlowSet<'a>> {
        let hash = handshake_hash(self.flow_hash, acknowledgement);
        FlowSet::by_hash(self.tables, Table::Handshakes, hash)
    }

    pub fn set(self) -> Option<FlowSet<'a>> {
        FlowSet::by_hash(self.tables, Table::AcceptedFlows, self.flow_hash)
    }

    /// Its entry, if it is accepted.
    pub fn find(self) -> Option<Found<'a>> {
        self.set()?.find_by(ACCEPTED_FINGERPRINT_BITS, self.now)
    }

    /// Its entry, if it is accepted and this host has sent what is acknowledged.
    pub fn find_fitting(self, acknowledgement: u32) -> Option<Found<'a>> {
        self.find().filter(|found| proof::fits_mark(found.entry.0, acknowledgement))
    }

    pub fn accept(self, sequence: u32) {
        if let Some(set) = (Self { flow_hash: marked(self.flow_hash, sequence), ..self }).set() {
            set.insert_counting(false, self.now + TCP_IDLE, self.now);
        }
    }

    /// Moves an entry's mark and expiry on.
    pub fn renew(self, found: &Found, sequence: u32, closed: bool) {
        let idle = if closed { TCP_TRANSIENT } else { TCP_IDLE };
        found.rewrite(marked(self.flow_hash, sequence), closed, self.now + idle);
    }
}

/// Where a source's proof is, or would be. `masks` say what makes a source.
pub(crate) fn proof_set<'a>(
    tables: Tables<'a>,
    masks: &[Address; 2],
    family: Family,
    peer: Address,
) -> Option<FlowSet<'a>> {
    let hash = source_hash(tables.secret(), family, peer.masked(family, masks));
    FlowSet::by_hash(tables, Table::ProvenSources, hash)
}

/// Puts back an old proof that has this long `left`, unless the source has one.
pub fn restore(
    tables: Tables,
    masks: &[Address; 2],
    (family, peer): (Family, Address),
    now: u32,
    left: u32,
) {
    if let Some(set) = proof_set(tables, masks, family, peer).filter(|it| it.find(now).is_none()) {
        set.insert(true, now + left);
    }
}

/// Returns whether the proof is the source's first.
pub fn prove(
    tables: Tables,
    masks: &[Address; 2],
    family: Family,
    peer: Address,
    now: u32,
) -> bool {
    proof_set(tables, masks, family, peer).is_some_and(|set| set.prove(now))
}
