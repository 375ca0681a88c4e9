//! Questions to the kernel's generic netlink families.

use std::io;

use netlink_sys::protocols::NETLINK_GENERIC;
use nix::libc::{CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME, CTRL_CMD_GETFAMILY, GENL_ID_CTRL};

use super::raw_message::{RawMessage, attributes, encode};

/// The command, the version, and two reserved bytes.
const HEADER: usize = 4;
const VERSION: u8 = 1;

/// The attributes of an answer, as the kernel sent them.
pub struct Answer(pub Vec<u8>);

impl Answer {
    /// The first attribute of this type, if it has the size of a number.
    pub fn number(&self, kind: u16) -> Option<u64> {
        match *self.nested(&[kind]).first()? {
            &[a, b] => Some(u16::from_ne_bytes([a, b]).into()),
            &[a, b, c, d] => Some(u32::from_ne_bytes([a, b, c, d]).into()),
            bytes => bytes.try_into().ok().map(u64::from_ne_bytes),
        }
    }

    /// Every value that is reached through attributes of these types, from the outermost in.
    pub fn nested(&self, path: &[u16]) -> Vec<&[u8]> {
        path.iter().fold(vec![&self.0[..]], |outer, &kind| {
            outer
                .into_iter()
                .flat_map(attributes)
                .filter(|it| it.0 == kind)
                .map(|it| it.1)
                .collect()
        })
    }
}

/// Fails if the kernel has no such family, or the device does not support the command.
pub fn ask(family: &str, command: u8, argument: &[u8], flags: u16) -> io::Result<Answer> {
    let name = encode(CTRL_ATTR_FAMILY_NAME as u16, format!("{family}\0").as_bytes());
    let found = exchange(GENL_ID_CTRL as u16, CTRL_CMD_GETFAMILY as u8, &name, 0)?;
    let id = found.number(CTRL_ATTR_FAMILY_ID as u16).ok_or(io::ErrorKind::NotFound)?;
    exchange(id as u16, command, argument, flags)
}

fn exchange(family: u16, command: u8, argument: &[u8], flags: u16) -> io::Result<Answer> {
    let payload = [&[command, VERSION, 0, 0], argument].concat();
    RawMessage { kind: family, payload }.ask(NETLINK_GENERIC, flags, HEADER).map(Answer)
}
