//! Packets between this host and the peers of its tunnels stand for the packets inside them.

use filter_common::{address::Address, generation::Generation, verdict::Reason};

use super::{fragments, lists};
use crate::{
    parse::{Fragment, Packet},
    platform::{Tables, Tc, Xdp, subprogram},
};

fn is_peer(tables: Tables, generation: &Generation, packet: &Packet, address: Address) -> bool {
    let class = lists::class_of(tables, generation, (packet.family, address));
    class.is_some_and(|it| it.is_tunnel_peer != 0)
}

subprogram!(
    /// For a packet from a peer, clears it and returns the offset to parse from. Otherwise 0.
    pub fn enter_arriving(xdp: Xdp, generation: &Generation, packet: &mut Packet) -> u32 {
        let Some(offset) = packet.inner_offset(&xdp.frame()) else { return 0 };
        if !is_peer(xdp.tables(), generation, packet, packet.source) {
            return 0;
        }
        if packet.fragment == Fragment::First {
            // They are of no use without this one, which the inner packet decides on.
            fragments::let_followers(xdp.tables(), packet, Reason::NoRule.into());
        }
        packet.enter_tunnel();
        offset
    }
);

subprogram!(
    /// The same for a packet to a peer.
    pub fn enter_leaving(tc: Tc, packet: &mut Packet) -> u32 {
        let Some(generation) = tc.tables().generation().filter(|it| it.has_tunnels != 0) else {
            return 0;
        };
        let Some(offset) = packet.inner_offset(&tc.frame()) else { return 0 };
        if !is_peer(tc.tables(), generation, packet, packet.destination) {
            return 0;
        }
        packet.enter_tunnel();
        offset
    }
);
