//! The tables of handshakes, accepted flows and proven sources, which both directions use. See
//! [`filter_common::proof`].

use filter_common::{
    address::{Address, Family},
    flow::{TCP_IDLE, TCP_TRANSIENT},
    proof::{
        self, ACCEPTED_FINGERPRINT_BITS, HANDSHAKE_IDLE, handshake_hash, local_source_hash, marked,
        source_hash,
    },
    table::Table,
};

use super::{
    flows::{FlowSet, Found},
    summaries,
};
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

    /// Whether it is not accepted, which the summary mostly settles.
    pub fn is_unknown(self) -> bool {
        let place = (Table::AcceptedFlows, self.flow_hash);
        summaries::lacks(self.tables, place, self.now, || self.find())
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

type Host = (Family, Address);

/// From now on, a handshake that the ingress programs see may be a guest's doing.
pub fn note_guests(tables: Tables) {
    tables.word(Table::HasGuests, 0).inspect(|it| it.update(1));
}

pub(crate) fn has_guests(tables: Tables) -> bool {
    tables.word(Table::HasGuests, 0).is_some_and(|it| it.load() != 0)
}

/// `masks` say what makes a source. The proof holds `only_at` one local address, or else at all.
pub(crate) fn proof_hash(
    tables: Tables,
    masks: &[Address; 2],
    (family, peer): Host,
    only_at: Option<Host>,
) -> u64 {
    let hash = source_hash(tables.secret(), family, peer.masked(family, masks));
    only_at.map_or(hash, |local| local_source_hash(hash, local))
}

/// Where a proof is, or would be.
pub(crate) fn proof_set(tables: Tables<'_>, hash: u64) -> Option<FlowSet<'_>> {
    FlowSet::by_hash(tables, Table::ProvenSources, hash)
}

/// Whether there is no such proof, which the summary mostly settles.
pub(crate) fn lacks_proof(tables: Tables, hash: u64, now: u32) -> bool {
    let search = || proof_set(tables, hash)?.find_proof(now);
    summaries::lacks(tables, (Table::ProvenSources, hash), now, search)
}

/// Puts back an old proof that has this long `left`, unless the source has one.
pub fn restore(
    tables: Tables,
    masks: &[Address; 2],
    (peer, only_at): (Host, Option<Host>),
    now: u32,
    left: u32,
) {
    if let Some(set) = proof_set(tables, proof_hash(tables, masks, peer, only_at))
        .filter(|it| it.find_proof(now).is_none())
    {
        set.insert_proof(true, now + left, now);
    }
    if only_at.is_some() {
        note_guests(tables);
    }
}

/// Returns whether the proof is the source's first.
pub fn prove(
    tables: Tables,
    masks: &[Address; 2],
    peer: Host,
    only_at: Option<Host>,
    now: u32,
) -> bool {
    proof_set(tables, proof_hash(tables, masks, peer, only_at)).is_some_and(|set| set.prove(now))
}
