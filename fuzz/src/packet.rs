//! The kernel's parser of frames, compiled for this machine.

use filter_common::{
    address::Family,
    flow::Flow,
    protocol::{TCP, UDP},
    verdict::Reason,
};
use filter_engine::parse::{self, Fragment, Framing, Packet, Segment};

pub fn parse(input: &[u8]) {
    for framing in [Framing::Ethernet, Framing::Ip] {
        let [before_zeros, before_ones] = [0, 0xff].map(|after| {
            let padded = [input, &[after; 64]].concat();
            read(&padded[..input.len()], framing)
        });
        assert_eq!(before_zeros, before_ones, "it read past the frame");
    }
}

fn read(frame: &[u8], framing: Framing) -> Result<(Flow, [u32; 6]), Reason> {
    let mut packet = Packet::EMPTY;
    packet.parse(&frame, framing)?;
    assert!(packet.length as usize <= frame.len());
    if packet.protocol == TCP && packet.fault.is_none() && packet.fragment != Fragment::Later {
        let segment = Segment::read(&frame, &packet).expect("the parser has seen this header");
        let end = u32::from(packet.transport_offset)
            + segment.header_length
            + segment.data_length(&packet);
        assert!(end as usize <= frame.len());
    }
    let kinds = Family::ALL.into_iter().flat_map(|family| [(family, TCP), (family, UDP)]);
    for usual in kinds.filter_map(|(family, protocol)| parse::usual(&frame, family, protocol)) {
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
