//! Keeps most packets of a rule with hostnames out of the TLS stage.

use filter_common::{hello::HANDSHAKE, protocol::TCP};

use super::context::Context;
use crate::{
    parse::{FirstBuffer, Fragment, Role, Segment},
    tables::hellos::Hello,
};

/// False for nearly every packet that neither opens a connection nor holds a piece of a hello.
pub fn may_be_part_of_hello(cx: &Context) -> bool {
    match cx.packet.role {
        _ if cx.packet.protocol != TCP => return false,
        Role::Other | Role::SynAck => return false,
        Role::Syn => return true,
        _ => {}
    }
    let frame = cx.xdp.frame();
    let frame = &FirstBuffer::of(&frame);
    let Some(packet) = &cx.whole_packet() else { return true };
    let Some(segment) = Segment::read(frame, packet) else { return true };
    // Most data is ruled out with one look at a table that stays in the cache.
    packet.fragment != Fragment::Whole
        || (segment.data_length(packet) != 0
            && (segment.first_byte(frame, packet).is_none_or(|byte| byte == HANDSHAKE)
                || Hello::of(cx.tables(), &packet.inbound_flow()).is_pending()))
}
