//! Finds the copies in a capture of several interfaces. `tcpdump -i any` records a packet on a
//! bridge's port, on the bridge, and again where it is forwarded, but the filter meets it once.

use std::time::Duration;

use filter_common::protocol::TCP;

use super::{headers::Headers, recent::Recent};

/// A packet crosses a host in microseconds, unless it waits for a neighbour's address.
const CROSSING: Duration = Duration::from_millis(20);
/// Enough to tell one packet from the next, and within the usual snap length.
const COMPARED_BYTES: usize = 16;

/// Where a capture of several interfaces recorded a packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// Counts the file headers so far, since each may number its interfaces anew.
    pub file: u64,
    /// `None` in the first version of cooked captures, which does not say.
    pub interface: Option<u32>,
    pub is_outgoing: bool,
}

pub struct Copies {
    first_seen: Recent<(Place, Duration)>,
    pub left_out: u64,
    /// Packets that are either copies or real repeats, with no interface to tell which.
    pub doubtful: u64,
}

impl Copies {
    pub fn new() -> Self {
        Self { first_seen: Recent::new(), left_out: 0, doubtful: 0 }
    }

    /// Whether the same packet has just been recorded elsewhere. A repeat in the same place is real.
    pub fn is_copy(&mut self, frame: &[u8], place: Place, stamp: Duration) -> bool {
        let part = |at: usize, length: usize| {
            let rest = frame.get(at..).unwrap_or_default();
            &rest[..rest.len().min(length)]
        };
        // Forwarding may change the link's header, the hop limit, the destination and checksums.
        let identity = match Headers::parse(frame) {
            Some(it) => {
                let id =
                    if it.source.is_ipv4() { part(it.ip_at + 4, 4) } else { part(it.ip_at + 1, 3) };
                let numbers = if it.protocol == TCP { part(it.transport_at + 4, 10) } else { &[] };
                let body_at = if it.ports.is_some() { it.payload_at } else { it.transport_at };
                let body = part(body_at, COMPARED_BYTES.min(it.end.saturating_sub(body_at)));
                let sender = (it.source, it.protocol, it.ports.map(|ports| ports[0]));
                (Some((sender, it.end - it.ip_at)), [id, numbers, body])
            }
            None => (None, [part(12, 4 * COMPARED_BYTES), &[], &[]]),
        };
        let key = (place.file, identity);
        match self.first_seen.get(key).filter(|(_, then)| then.abs_diff(stamp) <= CROSSING) {
            Some((first, _)) if first != place => {
                self.left_out += 1;
                return true;
            }
            Some(_) if place.interface.is_none() => self.doubtful += 1,
            _ => {}
        }
        self.first_seen.insert(key, (place, stamp));
        false
    }
}
