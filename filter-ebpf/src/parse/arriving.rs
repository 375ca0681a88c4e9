//! Parses an arriving frame: the usual kind in line, and any other by a call.
//!
//! Both ways run the same parser. In line, what was just checked lets the compiler drop its loops.

use aya_ebpf::{bindings::xdp_md, programs::XdpContext};
use filter_common::{
    address::Family,
    protocol::{TCP, UDP},
    verdict::{Decision, Reason},
};
use network_types::{
    eth::EthHdr,
    ip::{Ipv4Hdr, Ipv6Hdr},
};

use super::{
    Cursor, Fragment, Frame, Framing, Packet,
    link::{IPV4, IPV6},
};

/// No decision has this number.
const PARSED: u32 = u32::MAX;

/// Fails with the decision for a frame that has no source address.
#[inline(always)]
pub fn ingress(ctx: &XdpContext, framing: Framing, packet: &mut Packet) -> Result<(), Decision> {
    if let Framing::Ethernet = framing
        && let Some(usual) = usual(ctx)
    {
        *packet = usual;
        return Ok(());
    }
    *packet = Packet::EMPTY;
    // SAFETY: the context is this program's, and the packet comes from a reference.
    match unsafe { parse_any(ctx.ctx, framing as u32, packet) } {
        PARSED => Ok(()),
        decision => Err(Decision(decision)),
    }
}

/// A sound, whole packet in one buffer, with no tags, options or extension headers.
#[inline(always)]
fn usual(frame: &impl Frame) -> Option<Packet> {
    let frame = &FirstBuffer(frame.start(), frame.end());
    let (mut cursor, mut packet) = (Cursor::new(frame), Packet::EMPTY);
    let &[.., first, second] = cursor.peek::<[u8; EthHdr::LEN]>()?;
    cursor.skip(EthHdr::LEN as u32);
    let parsed = match u16::from_ne_bytes([first, second]) {
        IPV4 if cursor.peek::<Ipv4Hdr>()?.vihl == 0x45 => packet.parse_ip(frame, cursor, Family::V4),
        IPV6 if matches!(cursor.peek::<Ipv6Hdr>()?.next_hdr, TCP | UDP) => packet.parse_ip(frame, cursor, Family::V6),
        _ => return None,
    };
    (parsed.is_ok() && packet.fault.is_none() && packet.fragment == Fragment::Whole).then_some(packet)
}

/// A frame as if it ended with its first buffer.
struct FirstBuffer(usize, usize);

impl Frame for FirstBuffer {
    #[inline(always)]
    fn start(&self) -> usize {
        self.0
    }

    #[inline(always)]
    fn end(&self) -> usize {
        self.1
    }

    #[inline(always)]
    fn whole_length(&self) -> Option<u32> {
        None
    }
}

/// A global function, so that the verifier checks the filter once, and not again for each way
/// through the parser.
///
/// # Safety
/// `ctx` must be the program's context, and `packet` valid or null.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn parse_any(ctx: *mut xdp_md, framing: u32, packet: *mut Packet) -> u32 {
    let framing = if framing == Framing::Ip as u32 { Framing::Ip } else { Framing::Ethernet };
    // SAFETY: the caller vouches for the pointer.
    let packet = unsafe { packet.as_mut() }.ok_or(Reason::Malformed);
    match packet.and_then(|packet| packet.parse(&XdpContext::new(ctx), framing)) {
        Ok(()) => PARSED,
        Err(reason) => Decision::from(reason).0,
    }
}
