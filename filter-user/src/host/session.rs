//! A connection that an operator's login depends on.

use std::net::IpAddr;

use super::Connection;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session {
    pub connection: Connection,
    pub kind: SessionKind,
    /// Whether this host is known to have begun it.
    pub is_outgoing: bool,
}

impl Session {
    pub fn peer(&self) -> IpAddr {
        self.connection.peer.ip()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionKind {
    Ssh,
    Mosh,
    Tunnel,
}

impl SessionKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ssh => "the live SSH session",
            Self::Mosh => "the live mosh session",
            Self::Tunnel => "the tunnel that carries a live SSH or mosh session",
        }
    }

    /// What its peer is to this host.
    pub fn role(self) -> &'static str {
        match self {
            Self::Ssh => "the peer of a live SSH session",
            Self::Mosh => "the peer of a live mosh session",
            Self::Tunnel => "the far end of a tunnel that carries a live SSH or mosh session",
        }
    }
}
