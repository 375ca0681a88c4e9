//! The kernel's parser of frames, compiled for this machine.

#[path = "../../filter-ebpf/src/parse/mod.rs"]
#[expect(
    unsafe_code,
    dead_code,
    clippy::inline_always,
    reason = "it is written for the kernel programs"
)]
mod parse;

use filter_common::{
    address::Family,
    flow::Flow,
    protocol::{TCP, UDP},
    verdict::Reason,
};

use self::parse::{Fragment, Frame, Framing, Packet, Segment};

struct Bytes<'a>(&'a [u8]);

impl Frame for Bytes<'_> {
    fn start(&self) -> usize {
        self.0.as_ptr_range().start.expose_provenance()
    }

    fn end(&self) -> usize {
        self.0.as_ptr_range().end.expose_provenance()
    }

    fn whole_length(&self) -> Option<u32> {
        Some(self.0.len() as u32)
    }
}

pub fn parse(input: &[u8]) {
    for framing in [Framing::Ethernet, Framing::Ip] {
        let [before_zeros, before_ones] = [0, 0xff].map(|after| {
            let padded = [input, &[after; 64]].concat();
            read(&Bytes(&padded[..input.len()]), framing)
        });
        assert_eq!(before_zeros, before_ones, "it read past the frame");
    }
}

fn read(frame: &Bytes, framing: Framing) -> Result<(Flow, [u32; 6]), Reason> {
    let mut packet = Packet::EMPTY;
    packet.parse(frame, framing)?;
    assert!(packet.length as usize <= frame.0.len());
    if packet.protocol == TCP && packet.fault.is_none() && packet.fragment != Fragment::Later {
        let segment = Segment::read(frame, &packet).expect("the parser has seen this header");
        let end = u32::from(packet.transport_offset)
            + segment.header_length
            + segment.data_length(&packet);
        assert!(end as usize <= frame.0.len());
    }
    let kinds = Family::ALL.into_iter().flat_map(|family| [(family, TCP), (family, UDP)]);
    for usual in kinds.filter_map(|(family, protocol)| parse::usual(frame, family, protocol)) {
        assert!(
            framing == Framing::Ip || fields(&usual) == fields(&packet),
            "the short cut differs"
        );
    }
    Ok(fields(&packet))
}

fn fields(packet: &Packet) -> (Flow, [u32; 6]) {
    let (role, fragment, fault) =
        (packet.role as u32, packet.fragment as u32, packet.fault.is_some().into());
    let [offset, headers] = [packet.transport_offset, packet.network_length].map(u32::from);
    (packet.inbound_flow(), [packet.length, offset, headers, role, fragment, fault])
}
