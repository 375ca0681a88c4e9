//! What the first bytes of a datagram say in DNS (RFC 1035, 4.1.1), QUIC (RFC 9000, 17; RFC 9369)
//! and WireGuard (its paper, 5.4).

use bytemuck::{Pod, Zeroable};

/// What a UDP service speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Application(pub u8);

impl Application {
    /// Neither set nor recognised.
    pub const UNKNOWN: Self = Self(0);
    pub const NONE: Self = Self(1);
    pub const DNS: Self = Self(2);
    pub const QUIC: Self = Self(3);
    pub const WIREGUARD: Self = Self(4);
    pub const MASK: u8 = 7;

    pub fn may_be(self, other: Self) -> bool {
        self == other || self == Self::UNKNOWN
    }
}

/// What a policy says of a UDP port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct UdpPort(pub u8);

impl UdpPort {
    /// A rule names it as a service.
    pub const NAMED: u8 = 1 << 3;
    /// A rule with a total may match it, so its sessions are tracked.
    pub const TRACKED: u8 = 1 << 4;

    pub const fn has(self, flag: u8) -> bool {
        self.0 & flag != 0
    }

    pub const fn application(self) -> Application {
        Application(self.0 & Application::MASK)
    }

    pub fn application_or(self, recognised: Application) -> Application {
        if self.application() == Application::UNKNOWN { recognised } else { self.application() }
    }
}

/// Where an identifier lies in a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdField {
    pub offset: u32,
    pub length: u32,
}

impl IdField {
    /// A shorter one could be guessed.
    pub const SHORTEST: u32 = 4;
    pub const LONGEST: u32 = 20;
}

/// The first 12 bytes of a payload as big-endian words, and the payload's length. A shorter payload
/// has all words 0, which means nothing in any of the applications.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    pub words: [u32; 3],
    pub length: u32,
}

const QUIC_V1: u32 = 1;
const QUIC_V2: u32 = 0x6b33_43cf;

const WIREGUARD_INITIATION: u32 = 0x0100_0000;
const WIREGUARD_RESPONSE: u32 = 0x0200_0000;
const WIREGUARD_COOKIE: u32 = 0x0300_0000;
const WIREGUARD_DATA: u32 = 0x0400_0000;

impl Head {
    /// An ordinary query with one question.
    pub const fn is_dns_query(&self) -> bool {
        self.words[0] & 0xf800 == 0 && self.words[1] == 1 << 16
    }

    /// False if no DNS server would send it as an answer, even to garbage.
    pub const fn may_be_dns_answer(&self) -> bool {
        self.words[0] & 0x8000 != 0 && self.words[1] >> 16 <= 1
    }

    /// The answer to an ordinary query, with under 256 records in each section.
    const fn is_dns_answer(&self) -> bool {
        let [flags, questions, others] = self.words;
        flags & 0xf840 == 0x8000 && questions >> 8 == 0x100 && others & 0xff00_ff00 == 0
    }

    const fn quic_version(&self) -> u32 {
        self.words[0] << 8 | self.words[1] >> 24
    }

    /// The fixed bit is not tested, since it may be greased (RFC 9287).
    pub const fn has_long_quic_header(&self) -> bool {
        self.words[0] >> 31 == 1 && matches!(self.quic_version(), QUIC_V1 | QUIC_V2)
    }

    pub const fn is_quic_initial(&self) -> bool {
        let initial = (self.quic_version() == QUIC_V2) as u32;
        self.has_long_quic_header() && self.words[0] >> 28 & 3 == initial
    }

    /// In a long header.
    pub const fn quic_destination_id(&self) -> IdField {
        IdField { offset: 6, length: self.words[1] >> 16 & 0xff }
    }

    const fn is_wireguard_initiation(&self) -> bool {
        self.words[0] == WIREGUARD_INITIATION && self.length == 148
    }

    /// A server's index follows the type in both messages of a handshake.
    pub const fn is_wireguard_handshake(&self) -> bool {
        self.is_wireguard_initiation() || (self.words[0] == WIREGUARD_RESPONSE && self.length == 92)
    }

    /// The only answer that WireGuard gives to a sender without a key.
    pub const fn is_wireguard_cookie(&self) -> bool {
        self.words[0] == WIREGUARD_COOKIE
    }

    /// Whether it counts as a connection, at a service that is set to `application`.
    pub fn opens_connection(&self, application: Application) -> bool {
        (application.may_be(Application::QUIC) && self.is_quic_initial())
            || (application.may_be(Application::WIREGUARD) && self.is_wireguard_initiation())
    }

    /// What the server that sent it speaks. A client's packets would show what a forger wants.
    pub const fn recognise(&self) -> Application {
        if self.has_long_quic_header() {
            Application::QUIC
        } else if self.is_wireguard_handshake() {
            Application::WIREGUARD
        } else if self.is_dns_answer() {
            Application::DNS
        } else {
            Application::UNKNOWN
        }
    }

    /// Where a client repeats the identifier that the server chose. A short QUIC header does not
    /// say how long that is. The length is 0 if there is none.
    pub const fn echoed_id(&self, application: Application, id_length: u32) -> IdField {
        match (application, self.words[0]) {
            (Application::QUIC, _) if self.has_long_quic_header() => self.quic_destination_id(),
            (Application::QUIC, 0..0x8000_0000) => IdField { offset: 1, length: id_length },
            (Application::WIREGUARD, WIREGUARD_DATA) => IdField { offset: 4, length: 4 },
            (Application::WIREGUARD, WIREGUARD_RESPONSE) => IdField { offset: 8, length: 4 },
            _ => IdField { offset: 0, length: 0 },
        }
    }
}
