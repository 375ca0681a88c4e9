//! GRE (RFC 2784, RFC 2890), IP in IP (RFC 2003) and IPv6 in IP (RFC 4213, RFC 2473).

use filter_common::protocol::{GRE, IPIP, IPV6};

use super::{Fragment, Frame, LinkFlags, Packet};

impl Packet {
    /// Whether its IP header says that another may follow.
    pub fn may_be_tunnel(&self) -> bool {
        matches!(self.protocol, GRE | IPIP | IPV6)
    }

    /// Where the inner IP header starts in the frame, if there is one.
    pub fn inner_offset(&self, frame: &impl Frame) -> Option<u32> {
        if self.fault.is_some() || self.fragment == Fragment::Later {
            return None;
        }
        let (header_length, version) = match self.protocol {
            IPIP => (0, 4),
            IPV6 => (0, 6),
            GRE => self.gre(frame)?,
            _ => return None,
        };
        (self.transport_byte(frame, header_length)? >> 4 == version)
            .then_some(u32::from(self.transport_offset) + header_length)
    }

    /// The length of the header, and the version of the IP that it carries.
    fn gre(&self, frame: &impl Frame) -> Option<(u32, u8)> {
        /// Linux refuses a packet with any of these.
        const ROUTING_AND_VERSION: u32 = 0x4007 << 16;

        let mut first = [0; 4];
        frame.load(self.transport_offset.into(), &mut first).then_some(())?;
        let first = u32::from_be_bytes(first);
        let version = match first & (ROUTING_AND_VERSION | 0xffff) {
            0x0800 => 4,
            0x86dd => 6,
            _ => return None,
        };
        // A checksum, a key and a sequence number take a word each.
        Some((4 * (1 + (first >> 31) + (first >> 29 & 1) + (first >> 28 & 1)), version))
    }

    /// Forgets the outer headers, so that the inner ones can be parsed.
    pub fn enter_tunnel(&mut self) {
        let mut link = LinkFlags::BARE_IP.with(LinkFlags::TUNNELLED);
        if self.fragment == Fragment::First {
            link = link.with(LinkFlags::PARTIAL);
        }
        *self = Self { time_ns: self.time_ns, link, ..Self::EMPTY };
    }
}
