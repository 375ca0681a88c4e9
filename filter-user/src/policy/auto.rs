//! What a policy says of the autopilot, and the names of services.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use filter_common::protocol::{TCP, UDP};
use serde::Serialize;

use super::{
    Protocol,
    values::{keywords, spelled},
};
use crate::text::quoted;

keywords! {
    #[derive(Default)]
    AutoMode, "\"enforce\", \"observe\" or \"off\"" {
        Enforce = "enforce",
        Observe = "observe",
        #[default]
        Off = "off",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Auto {
    pub mode: AutoMode,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<ServiceName>,
}

impl Auto {
    pub fn is_on(&self) -> bool {
        self.mode != AutoMode::Off
    }

    pub fn excepts(&self, service: ServiceName) -> bool {
        self.except.iter().any(|it| it.covers(service))
    }
}

/// Like `tcp/443`, or with an address, `192.0.2.1:udp/53`. Those of one port sort together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ServiceName {
    pub protocol: u8,
    pub port: u16,
    pub address: Option<IpAddr>,
}

impl ServiceName {
    /// Stands for all that belongs to no service.
    pub const HOST: Self = Self { protocol: 0, port: 0, address: None };

    pub fn at(protocol: u8, local: SocketAddr) -> Self {
        let address = Some(local.ip()).filter(|it| !it.is_unspecified());
        Self { protocol, port: local.port(), address }
    }

    pub fn at_any_address(self) -> Self {
        Self { address: None, ..self }
    }

    pub fn covers(self, other: Self) -> bool {
        self == other || self == other.at_any_address()
    }
}

impl FromStr for ServiceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |text: &str| {
            if text.eq_ignore_ascii_case("host") {
                return Some(Self::HOST);
            }
            let (address, rest) =
                text.rsplit_once(':').map_or((None, text), |it| (Some(it.0), it.1));
            let (protocol, port) = rest.split_once('/')?;
            let Protocol::Number(protocol @ (TCP | UDP)) = protocol.parse().ok()? else {
                return None;
            };
            let address = address.map(|it| it.trim().trim_matches(['[', ']']).parse::<IpAddr>());
            let (address, port) =
                (address.transpose().ok()?, port.trim().parse().ok().filter(|&it| it != 0)?);
            Some(Self {
                protocol,
                port,
                address: address.map(|it| it.to_canonical()).filter(|it| !it.is_unspecified()),
            })
        };
        read(text.trim()).ok_or_else(|| {
            format!(
                "{} is not a service; write it like \"tcp/443\" or \"192.0.2.1:udp/53\"",
                quoted(text)
            )
        })
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            None if *self == Self::HOST => return f.write_str("host"),
            None => {}
            Some(IpAddr::V4(address)) => write!(f, "{address}:")?,
            Some(IpAddr::V6(address)) => write!(f, "[{address}]:")?,
        }
        write!(f, "{}/{}", Protocol::Number(self.protocol), self.port)
    }
}

spelled!(ServiceName, "a service in quotes, like \"udp/5060\"");
