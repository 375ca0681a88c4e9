//! Undoes offload. A capture shows TCP segments after they were merged, and XDP sees them before.

use std::{net::IpAddr, ops::Range};

use etherparse::{Ipv6Header, TcpHeader, TcpOptionElement, TcpOptionsIterator};
use filter_common::protocol::{TCP, UDP};

use super::{
    headers::{FIN, FLAGS_AT, Headers, SYN},
    recent::Recent,
};

/// Assumed for a connection whose handshake is not in the capture.
const USUAL_MTU: usize = 1500;
/// Keeps a forged handshake from making thousands of segments out of a frame.
const LEAST_SEGMENT: usize = 500;

/// The largest segment that each end of a connection has announced.
pub struct SegmentSizes(Recent<u16>);

impl SegmentSizes {
    pub fn new() -> Self {
        Self(Recent::new())
    }

    /// Learns from a handshake. For a merged frame, returns the payload of each of its segments.
    pub fn observe(&mut self, frame: &[u8], headers: &Headers) -> Option<usize> {
        let ports = headers.ports.filter(|_| headers.protocol == TCP)?;
        let ends: [(IpAddr, u16); 2] =
            [(headers.source, ports[0]), (headers.destination, ports[1])];
        let options = &frame[headers.transport_at + TcpHeader::MIN_LEN..headers.payload_at];
        if headers.flags & SYN != 0 {
            for option in TcpOptionsIterator::from_slice(options).map_while(Result::ok) {
                if let TcpOptionElement::MaximumSegmentSize(size) = option {
                    self.0.insert(ends, size);
                }
            }
            return None;
        }
        if headers.fragment.is_some() || headers.end - headers.ip_at <= USUAL_MTU {
            return None;
        }
        let announced = [ends, [ends[1], ends[0]]].into_iter().filter_map(|it| self.0.get(it));
        let size = match announced.min() {
            Some(size) => usize::from(size).saturating_sub(options.len()),
            None => USUAL_MTU.saturating_sub(headers.payload_at - headers.ip_at),
        };
        Some(size.max(LEAST_SEGMENT)).filter(|&size| headers.end - headers.payload_at > size)
    }
}

/// The part of the frame that each segment carries.
pub fn payloads(headers: &Headers, size: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let end = headers.end;
    (headers.payload_at..end).step_by(size).map(move |start| start..end.min(start + size))
}

/// Writes the segment that carries one of a merged frame's [`payloads`].
pub fn segment(frame: &[u8], headers: &Headers, payload: Range<usize>, out: &mut Vec<u8>) {
    let (skipped, is_last) = (payload.start - headers.payload_at, payload.end == headers.end);
    with_payload(frame, headers, payload, out);
    let tcp = &mut out[headers.transport_at..];
    let sequence = u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]);
    tcp[4..8].copy_from_slice(&sequence.wrapping_add(skipped as u32).to_be_bytes());
    if !is_last {
        tcp[FLAGS_AT] &= !FIN;
    }
}

/// Writes the frame with only this part of its payload, and lengths to match. The filter reads
/// no checksums.
pub fn with_payload(frame: &[u8], headers: &Headers, payload: Range<usize>, out: &mut Vec<u8>) {
    out.clear();
    out.extend_from_slice(&frame[..headers.payload_at]);
    out.extend_from_slice(&frame[payload]);
    let mut set_length = |at: usize, from: usize| {
        let length = (out.len() - from) as u16;
        out[at..at + 2].copy_from_slice(&length.to_be_bytes());
    };
    match headers.source {
        IpAddr::V4(_) => set_length(headers.ip_at + 2, headers.ip_at),
        IpAddr::V6(_) => set_length(headers.ip_at + 4, headers.ip_at + Ipv6Header::LEN),
    }
    if headers.protocol == UDP && headers.ports.is_some() {
        set_length(headers.transport_at + 4, headers.transport_at);
    }
}
