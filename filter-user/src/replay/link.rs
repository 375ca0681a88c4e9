//! Turns every link type into Ethernet, so that one pair of programs serves any capture.

use anyhow::{Result, bail};
use etherparse::EtherType;

/// An ether type that IEEE reserves, for whatever is not IP.
const NOT_IP: EtherType = EtherType(0xffff);

#[derive(Clone, Copy)]
pub enum Link {
    Ethernet,
    Cooked,
    CookedV2,
    Loopback,
    Ip,
}

impl Link {
    /// `number` is from tcpdump.org's registry of link types.
    pub fn numbered(number: u16) -> Result<Self> {
        let name = match number {
            1 => return Ok(Self::Ethernet),
            113 => return Ok(Self::Cooked),
            276 => return Ok(Self::CookedV2),
            0 | 108 => return Ok(Self::Loopback),
            12 | 14 | 101 | 228 | 229 => return Ok(Self::Ip),
            9 | 50 | 51 => "PPP",
            10 => "FDDI",
            104 => "Cisco HDLC",
            105 => "IEEE 802.11",
            117 => "pflog",
            127 => "IEEE 802.11 with radiotap",
            147..=162 => "private use",
            187 | 201 => "Bluetooth",
            189 | 220 | 249 => "USB",
            239 => "NFLOG",
            253 => "netlink",
            _ => "unknown",
        };
        bail!(
            "it has link type {number} ({name}); record on an Ethernet, loopback or raw IP \
             interface, or with `tcpdump -i any`"
        )
    }

    /// Replaces what `frame` holds. It is left empty if `data` ends inside the link's header.
    pub fn to_ethernet(self, data: &[u8], frame: &mut Vec<u8>) {
        frame.clear();
        if let Self::Ethernet = self {
            frame.extend_from_slice(data);
        } else if let Some((ether_type, payload)) = self.split(data) {
            frame.extend_from_slice(&[0; 12]);
            frame.extend_from_slice(&ether_type.0.to_be_bytes());
            frame.extend_from_slice(payload);
        }
    }

    /// For a cooked header: the interface if it names one, and whether the packet was going out.
    pub fn crossing(self, data: &[u8]) -> Option<(Option<u32>, bool)> {
        const PACKET_OUTGOING: u8 = 4;
        match (self, data) {
            (Self::Cooked, &[_, kind, ..]) => Some((None, kind == PACKET_OUTGOING)),
            (Self::CookedV2, &[_, _, _, _, a, b, c, d, _, _, kind, ..]) => {
                Some((Some(u32::from_be_bytes([a, b, c, d])), kind == PACKET_OUTGOING))
            }
            _ => None,
        }
    }

    fn split(self, data: &[u8]) -> Option<(EtherType, &[u8])> {
        let typed = |header: usize, at: usize| {
            let payload = data.get(header..)?;
            Some((EtherType(u16::from_be_bytes([data[at], data[at + 1]])), payload))
        };
        match self {
            Self::Ethernet => typed(14, 12),
            Self::Cooked => typed(16, 14),
            Self::CookedV2 => typed(20, 0),
            Self::Loopback => {
                // An address family, in the recording system's byte order and numbering.
                let (family, payload) = data.split_first_chunk::<4>()?;
                let ether_type = match family[0] | family[3] {
                    2 => EtherType::IPV4,
                    10 | 23 | 24 | 28 | 30 => EtherType::IPV6,
                    _ => NOT_IP,
                };
                Some((ether_type, payload))
            }
            Self::Ip => match data.first()? >> 4 {
                4 => Some((EtherType::IPV4, data)),
                6 => Some((EtherType::IPV6, data)),
                _ => Some((NOT_IP, data)),
            },
        }
    }
}
