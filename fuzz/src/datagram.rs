//! What the kernel programs read of DNS, QUIC and WireGuard.

use filter_common::{
    application::{Application, IdField},
    dns::{MOST_READ, Truncated},
};
use filter_engine::parse::{Packet, Payload};

pub fn read(input: &[u8]) {
    // What follows a payload in its frame is padding, and must change nothing.
    let [before_zeros, before_ones] = [0, 0xff].map(|after| {
        let frame = &[&[0; 8], input, &[after; 64]].concat()[..];
        let packet = Packet { length: 8 + input.len() as u32, ..Packet::EMPTY };
        let payload = Payload::of(&frame, &packet);
        let head = payload.head();
        let ids = [Application::QUIC, Application::WIREGUARD].map(|it| {
            let IdField { offset, length } = head.echoed_id(it, 8);
            let id = payload.id(IdField { offset, length })?;
            assert!(
                bytemuck::bytes_of(&id).starts_with(&input[offset as usize..][..length as usize])
            );
            Some(id)
        });
        let mut query = [after; 512];
        let length = input.len().min(MOST_READ);
        query[..length].copy_from_slice(&input[..length]);
        let answer = head.is_dns_query().then(|| Truncated::plan(&query, length as u32)).flatten();
        (head.recognise(), head.opens_connection(Application::UNKNOWN), ids, answer)
    });
    assert_eq!(before_zeros, before_ones, "it read past the payload");

    let Some(answer) = before_zeros.3 else { return };
    assert!(answer.length as usize <= input.len());
    let (mut message, kept) = ([0; 512], answer.kept as usize);
    message[..kept].copy_from_slice(&input[..kept]);
    answer.write(&mut message);
    assert_eq!((message[2] & 0xfe, &message[12..kept]), (0x82, &input[12..kept]));
    assert!(message[answer.length as usize..].iter().all(|&it| it == 0));
}
