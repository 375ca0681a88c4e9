//! One lookup answers for the allow list, the block list, the feeds and the rules' addresses.

use filter_common::{
    address::{Address, Family},
    generation::{Generation, NO_RULE},
    lists::{self, Class, Link},
    verdict::{Decision, Reason},
};

use super::context::{Context, Side};
use crate::{
    parse::Packet,
    platform::{Tables, Xdp, subprogram},
};

/// What the lists say of an address, or `None` if it is on none.
pub fn look_up<'a>(cx: &Context<'a>, address: (Family, Address)) -> Option<&'a Class> {
    class_of(cx.tables(), cx.generation, address)
}

pub fn class_of<'a>(
    tables: Tables<'a>,
    generation: &'a Generation,
    (family, address): (Family, Address),
) -> Option<&'a Class> {
    let [v4, v6] = &generation.lists;
    let directory = if family == Family::V4 { v4 } else { v6 };
    if !directory.may_hold(family, address) {
        return None;
    }
    let mut link = directory.root(family, address);
    if link.is_node() {
        link = descend(tables, generation, family, &{ address }, link);
    }
    lists::class(link, family, address, |index| tables.cell(generation, index))
}

subprogram!(
    /// Most trees are a single leaf, and the loop is much of the verifier's work.
    fn descend(
        tables: Tables,
        generation: &Generation,
        family: Family,
        address: &Address,
        node: Link,
    ) -> Link {
        lists::descend(node, family, *address, |index| tables.cell(generation, index))
    }
);

subprogram!(
    /// Has an IPv6 packet from a NAT64 count as from its IPv4 address, unless an entry or the
    /// proxies name its IPv6 address. An allow of the IPv4 one beats that, as it beats any block.
    pub fn find_nat64_source(xdp: Xdp, generation: &Generation, packet: &mut Packet) {
        let Some(embedded) = generation.nat64.embedded(packet.source) else { return };
        (packet.nat64_source, packet.is_nat64) = (embedded, true);
        let (cx, now) = (&Context { xdp, generation, packet, is_in_memory: true }, packet.time_ns);
        let is_named = look_up(cx, (Family::V6, packet.source))
            .is_some_and(|it| it.allowed_until.max(it.blocked_until) > now || it.is_proxy != 0);
        packet.is_nat64 =
            !is_named || look_up(cx, packet.sender()).is_some_and(|it| it.allowed_until > now);
    }
);

/// What the block list and the feeds say of an address. It is one number because every packet carries
/// it past two steps, and three fields would cost each a trip through the stack.
#[derive(Clone, Copy)]
pub struct Block(u32);

impl Block {
    pub const NONE: Self = Self(0);
    const COVERS_REPLIES: u32 = 1 << 30;

    pub fn applies(self) -> bool {
        self.0 != 0
    }

    pub fn covers_replies(self) -> bool {
        self.0 >= Self::COVERS_REPLIES
    }

    pub fn decision(self) -> Decision {
        Decision(self.0 % Self::COVERS_REPLIES)
    }
}

/// A feed that lists a guest must not cut it off, so feeds apply only outside.
pub fn block(cx: &Context, class: &Class, side: Side) -> Block {
    let is_on_list = class.blocked_until > cx.now_ns();
    let feed = if is_on_list || side == Side::Inside { NO_RULE } else { class.blocking_feed };
    if class.is_proxy != 0 || (!is_on_list && feed == NO_RULE) {
        return Block::NONE;
    }
    let replies = if is_on_list || class.blocks_replies != 0 { Block::COVERS_REPLIES } else { 0 };
    Block(Decision::new(feed, Reason::BlockList).0 | replies)
}

subprogram!(
    /// What to count a passed packet under. A feed in observe mode takes it only now, so that its
    /// addresses still meet the rules.
    pub fn observe_feeds(cx: &Context, decision: Decision) -> Decision {
        let is_exempt = decision.is(Reason::AllowList)
            || decision.is(Reason::Upkeep)
            || decision.resets()
            || cx.packet.is_from_inside();
        let observes = |class: &&Class| {
            class.observing_feed != NO_RULE
                && class.is_proxy == 0
                && (class.observes_replies != 0 || !decision.is(Reason::Reply))
        };
        match look_up(cx, cx.packet.sender()).filter(observes) {
            Some(class) if !is_exempt => Decision::new(class.observing_feed, Reason::BlockList),
            _ => decision,
        }
    }
);
