//! Packets that no real stack sends.

use crate::{
    address::{Address, Family},
    protocol::tcp_flags::{ACK, FIN, RST, SYN},
};

/// A bit for each set of the low five flags. Null and Xmas segments have none of SYN, RST and ACK.
const INVALID_FLAGS: u32 = {
    let (mut all, mut flags) = (0, 0);
    while flags < 32 {
        let opens_and_closes = flags & SYN != 0 && flags & (FIN | RST) != 0;
        all |= ((opens_and_closes || flags & (SYN | RST | ACK) == 0) as u32) << flags;
        flags += 1;
    }
    all
};

pub fn are_invalid_flags(flags: u8) -> bool {
    INVALID_FLAGS >> (flags % 32) & 1 != 0
}

/// For a packet that has crossed a link.
pub fn is_invalid_source(family: Family, source: Address, destination: Address) -> bool {
    match family {
        Family::V4 => source.high >> 56 == 127 || source.high == destination.high,
        Family::V6 => source == Address::from_bits(1) || source == destination,
    }
}
