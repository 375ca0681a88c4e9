//! The tables of handshakes, accepted flows and proven sources, which both directions use. See
//! [`filter_common::proof`].

use filter_common::{
    address::{Address, Family},
    flow::{Flow, TCP_IDLE, TCP_TRANSIENT},
    generation::Generation,
    ledger::Table,
    proof::{
        self, ACCEPTED_FINGERPRINT_BITS, HANDSHAKE_IDLE, PROOF_IDLE, handshake_hash, marked,
        source_hash,
    },
    sample::Forgetful,
};

use crate::{
    flows::{Found, Place},
    ledger,
    settings::SECRET,
};

/// A TCP flow that a peer began.
#[derive(Clone, Copy)]
pub struct Connection {
    hash: u64,
    now: u32,
}

impl Connection {
    #[inline(always)]
    pub fn new(flow: &Flow, now: u32) -> Self {
        Self { hash: flow.hash(SECRET.load()), now }
    }

    #[inline(always)]
    pub fn hash(self) -> u64 {
        self.hash
    }

    #[inline(always)]
    pub fn await_handshake(self, acknowledgement: u32) {
        if let Some(place) = self.handshake(acknowledgement)
            && place.find(self.now).is_none()
        {
            place.insert(false, self.now + HANDSHAKE_IDLE);
        }
    }

    /// True once for the acknowledgement that ends the handshake.
    #[inline(always)]
    pub fn finishes_handshake(self, acknowledgement: u32) -> bool {
        let found = self.handshake(acknowledgement).and_then(|place| place.find(self.now));
        found.is_some_and(|found| found.remove())
    }

    #[inline(always)]
    fn handshake(self, acknowledgement: u32) -> Option<Place> {
        Place::in_ledger(Table::Handshakes, handshake_hash(self.hash, acknowledgement))
    }

    /// Starts loading the cache line of its note.
    #[inline(always)]
    pub fn touch(self) {
        ledger::line(Table::Accepted, self.hash).map(|line| line[0].load());
    }

    /// Its note, if it is accepted.
    #[inline(always)]
    pub fn find(self) -> Option<Found> {
        Place::in_ledger(Table::Accepted, self.hash)?.find_by(ACCEPTED_FINGERPRINT_BITS, self.now)
    }

    /// Its note, if it is accepted and this host has sent what is acknowledged.
    #[inline(always)]
    pub fn find_fitting(self, acknowledgement: u32) -> Option<Found> {
        self.find().filter(|found| proof::fits_mark(found.note.0, acknowledgement))
    }

    #[inline(always)]
    pub fn accept(self, sequence: u32) {
        if let Some(place) = Place::in_ledger(Table::Accepted, marked(self.hash, sequence)) {
            place.insert(false, self.now + TCP_IDLE).tally(Forgetful::AcceptedFlows, self.now);
        }
    }

    /// Moves a note's mark and expiry on.
    #[inline(always)]
    pub fn renew(self, found: &Found, sequence: u32, closed: bool) {
        let idle = if closed { TCP_TRANSIENT } else { TCP_IDLE };
        found.rewrite(marked(self.hash, sequence), closed, self.now + idle);
    }
}

/// Returns whether the proof is the source's first.
#[inline(always)]
pub fn prove(generation: &Generation, family: Family, peer: Address, now: u32) -> bool {
    let Some(place) = place(generation, family, peer) else { return false };
    if let Some(found) = place.find(now) {
        found.renew(false, now + PROOF_IDLE);
        return false;
    }
    place.insert(false, now + PROOF_IDLE).tally(Forgetful::ProvenSources, now);
    true
}

/// Where a source's proof is, or would be.
#[inline(always)]
pub fn place(generation: &Generation, family: Family, peer: Address) -> Option<Place> {
    let source = peer.masked(family, &generation.proof_mask);
    Place::in_ledger(Table::Proven, source_hash(SECRET.load(), family, source))
}
