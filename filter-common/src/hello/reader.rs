//! Finds the server name in a `ClientHello` (RFC 8446, 4.1.2; RFC 6066, 3) that arrives in pieces.
//!
//! It reads one field at a time and skips the rest, so it keeps a few numbers between segments.

use bytemuck::{Pod, Zeroable};

use crate::branchless::opaque;

/// The first byte of a handshake record.
pub const HANDSHAKE: u8 = 0x16;
const CLIENT_HELLO: u32 = 1;
const SERVER_NAME: u32 = 0;

/// Twice the longest name, so that the verifier sees any part of one fit at any offset.
pub type Buffer = [u8; 512];

/// Whether data begins as only a hello does: a handshake record, a `ClientHello` under 64 KB, and
/// the versions of both. Random bytes do so once in 2^46. `start` is the data's first `length` bytes.
pub fn begins_like_hello(start: &[u8; 16], length: u32) -> bool {
    [(0, HANDSHAKE), (1, 3), (5, CLIENT_HELLO as u8), (6, 0), (9, 3)]
        .iter()
        .all(|&(at, byte)| at as u32 >= length || start[at] == byte)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Finding(pub u32);

impl Finding {
    /// There is more to read in this segment.
    pub const MORE: Self = Self(1);
    /// The next field is in a later one.
    pub const WAITING: Self = Self(2);
    pub const NAMED: Self = Self(3);
    pub const NAMELESS: Self = Self(4);
    /// The connection does not begin with TLS.
    pub const PLAIN: Self = Self(5);
    /// It is TLS, but not one sound hello in one record.
    pub const LOST: Self = Self(6);
    /// No reader finds the rest. This segment comes before its turn, or in fragments, so it cannot
    /// be followed and no reset could take its place.
    pub const UNTIMELY: Self = Self(7);
    /// Its connection has been refused.
    pub const REFUSED: Self = Self(8);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
struct Field(u32);

impl Field {
    const RECORD_TYPE: Self = Self(0);
    /// Its version and length.
    const RECORD: Self = Self(1);
    /// Its type and length.
    const MESSAGE: Self = Self(2);
    /// These four are lengths.
    const SESSION: Self = Self(3);
    const CIPHERS: Self = Self(4);
    const COMPRESSION: Self = Self(5);
    const EXTENSIONS: Self = Self(6);
    /// Its type and length.
    const EXTENSION: Self = Self(7);
    /// The list's length, and its first name's type.
    const NAMES: Self = Self(8);
    const NAME_LENGTH: Self = Self(9);
    const NAME: Self = Self(10);
}

/// A zeroed one stands at the start of a connection.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Reader {
    field: Field,
    /// The position of its next byte.
    at: u32,
    /// Its bytes so far, as a number.
    value: u32,
    record_end: u32,
    hello_end: u32,
    /// How many of its bytes have been read, and how many it has after the first.
    got: u16,
    more: u16,
}

impl Reader {
    /// How much of the name is in the buffer. After [`Finding::NAMED`], that is all of it.
    pub fn name_length(&self) -> u32 {
        if self.field == Field::NAME { self.got.into() } else { 0 }
    }

    /// Reads what a segment holds of the next field. The segment ends at position `end`, and `load`
    /// copies from a position within it.
    pub fn step(
        &mut self,
        end: u32,
        buffer: &mut Buffer,
        load: impl FnOnce(u32, &mut [u8]) -> bool,
    ) -> Finding {
        if self.at >= end {
            return Finding::WAITING;
        }
        let wanted = u32::from(self.more.wrapping_sub(self.got)).min(end - self.at - 1);
        let length = opaque(wanted.into()) as usize % 256 + 1;
        let offset = opaque(self.name_length().into()) as usize % 256;
        if !load(self.at, &mut buffer[offset..][..length]) {
            return Finding::LOST;
        }
        self.at += length as u32;
        self.got += length as u16;
        if self.field != Field::NAME {
            let first = u32::from_be_bytes([buffer[0], buffer[1], buffer[2], buffer[3]]);
            let joined = u64::from(self.value) << 32 | u64::from(first);
            self.value = (joined >> (32_usize.wrapping_sub(8 * length) % 64)) as u32;
        }
        if self.got > self.more { self.follow() } else { Finding::WAITING }
    }

    /// Moves on from a field that is complete.
    fn follow(&mut self) -> Finding {
        /// The version and the random number.
        const FIXED: u32 = 34;

        let (value, length) = (self.value, self.value & 0xffff);
        // Which field comes next, how far on, and how wide it is.
        let (field, skip, width) = match self.field {
            Field::RECORD_TYPE if value == HANDSHAKE.into() => {
                (self.record_end, self.hello_end) = (u32::MAX, u32::MAX);
                (Field::RECORD, 0, 4)
            }
            // Some servers look past other records, and take a hello in the format of SSL 2.
            Field::RECORD_TYPE if matches!(value, 0x14..=0x17 | 0x80..) => return Finding::LOST,
            Field::RECORD_TYPE => return Finding::PLAIN,
            Field::RECORD => {
                self.record_end = self.at + length;
                (Field::MESSAGE, 0, 4)
            }
            Field::MESSAGE if value >> 16 == CLIENT_HELLO << 8 => {
                self.hello_end = self.at + length;
                (Field::SESSION, FIXED, 1)
            }
            Field::SESSION => (Field::CIPHERS, length, 2),
            Field::CIPHERS => (Field::COMPRESSION, length, 1),
            Field::EXTENSION if value >> 16 == SERVER_NAME => (Field::NAMES, 0, 3),
            Field::COMPRESSION | Field::EXTENSIONS | Field::EXTENSION
                if self.at + length == self.hello_end
                    && (self.field != Field::EXTENSIONS || length == 0) =>
            {
                return Finding::NAMELESS;
            }
            Field::COMPRESSION => (Field::EXTENSIONS, length, 2),
            Field::EXTENSIONS if self.at + length == self.hello_end => (Field::EXTENSION, 0, 4),
            Field::EXTENSION => (Field::EXTENSION, length, 4),
            Field::NAMES if value as u8 == 0 => (Field::NAME_LENGTH, 0, 2),
            Field::NAME_LENGTH if (1..=255).contains(&length) => (Field::NAME, 0, length),
            Field::NAME => return Finding::NAMED,
            _ => return Finding::LOST,
        };
        self.at += skip;
        (self.field, self.value, self.got, self.more) = (field, 0, 0, width as u16 - 1);
        // Waiting for a field that never comes would let the server have the whole hello.
        if self.at + width > self.record_end.min(self.hello_end) {
            return Finding::LOST;
        }
        Finding::MORE
    }
}
