//! The proof of an arriving packet's source. See [`filter_common::proof`].

use super::context::Context;
use crate::{
    platform::subprogram,
    tables::{flows::FlowSet, proofs},
};

fn hash(cx: &Context, is_local: bool) -> u64 {
    let only_at = is_local.then_some((cx.packet.family, cx.packet.destination));
    proofs::proof_hash(cx.tables(), &cx.generation.proof_mask, cx.packet.sender(), only_at)
}

/// Where its proof for all of the host's addresses is, or would be.
pub fn set<'a>(cx: &Context<'a>) -> Option<FlowSet<'a>> {
    proofs::proof_set(cx.tables(), hash(cx, false))
}

/// Whether it has neither kind of proof.
pub fn is_unproven(cx: &Context) -> bool {
    let lacks = |is_local| proofs::lacks_proof(cx.tables(), hash(cx, is_local), cx.flow_time());
    lacks(false) && (!proofs::has_guests(cx.tables()) || lacks(true))
}

/// Since when it is proven at the packet's destination alone, or `u32::MAX`.
pub fn proven_here_since(cx: &Context) -> u32 {
    if proofs::has_guests(cx.tables()) { find_local_proof(cx) } else { u32::MAX }
}

/// The same by either kind of proof.
pub fn proven_since(cx: &Context) -> u32 {
    let here = proven_here_since(cx);
    set(cx).map_or(here, |it| it.proven_since(cx.flow_time()).min(here))
}

subprogram!(
    fn find_local_proof(cx: &Context) -> u32 {
        let set = proofs::proof_set(cx.tables(), hash(cx, true));
        set.map_or(u32::MAX, |it| it.proven_since(cx.flow_time()))
    }
);

/// Returns whether the proof is the source's first.
pub fn prove(cx: &Context) -> bool {
    let (packet, masks) = (cx.packet, &cx.generation.proof_mask);
    let only_at = proofs::has_guests(cx.tables()).then_some((packet.family, packet.destination));
    proofs::prove(cx.tables(), masks, packet.sender(), only_at, cx.flow_time())
}
