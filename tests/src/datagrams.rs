//! The payloads of DNS, QUIC and WireGuard, as far as the filter reads them.

pub const QUIC_V1: u32 = 1;
pub const QUIC_V2: u32 = 0x6b33_43cf;

/// For `name` in wire format. It has an OPT record with a cookie, if `edns`.
pub fn dns_query(name: &[u8], edns: bool) -> Vec<u8> {
    let opt: &[u8] =
        if edns { b"\0\0\x29\x04\xd0\0\0\x80\0\0\x0c\0\x0a\0\x08abcdefgh" } else { b"" };
    [b"\x12\x34\x01\x20\0\x01\0\0\0\0\0", &[u8::from(edns)][..], name, b"\0\x01\0\x01", opt]
        .concat()
}

pub fn dns_answer() -> Vec<u8> {
    b"\x12\x34\x84\0\0\x01\0\0\0\0\0\0\x01a\0\0\x01\0\x01".to_vec()
}

pub fn quic_initial(version: u32, destination: &[u8], source: &[u8]) -> Vec<u8> {
    let first = if version == QUIC_V2 { 0xd3 } else { 0xc3 };
    let [to, from] = [destination, source].map(|id| [&[id.len() as u8], id].concat());
    let mut packet = [&[first][..], &version.to_be_bytes(), &to, &from].concat();
    packet.resize(1200, 0);
    packet
}

pub fn quic_short(destination: &[u8]) -> Vec<u8> {
    [&[0x41], destination, &[0xaa; 30]].concat()
}

pub fn wireguard_initiation(sender: u32) -> Vec<u8> {
    wireguard(1, [sender, 0], 148)
}

pub fn wireguard_response(sender: u32, receiver: u32) -> Vec<u8> {
    wireguard(2, [sender, receiver], 92)
}

pub fn wireguard_data(receiver: u32) -> Vec<u8> {
    wireguard(4, [receiver, 0], 96)
}

fn wireguard(kind: u32, [first, second]: [u32; 2], length: usize) -> Vec<u8> {
    let mut message = [kind, first, second].map(u32::to_le_bytes).concat();
    message.resize(length, 0);
    message
}
