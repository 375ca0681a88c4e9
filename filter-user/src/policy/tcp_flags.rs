//! TCP's flags by name, and a rule's test of them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{PortRange, values::OneOrMany};
use crate::text::quoted;

/// From the lowest bit up.
const NAMES: [&str; 8] = ["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"];

/// Spelled like "syn,ack", or "none". In a policy it is a list of names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flags(pub u8);

impl Flags {
    fn names(self) -> impl Iterator<Item = &'static str> {
        (0..).zip(NAMES).filter(move |(bit, _)| self.0 >> bit & 1 != 0).map(|it| it.1)
    }
}

impl FromStr for Flags {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self(0));
        }
        text.split(',').map(str::trim).try_fold(Self(0), |Self(all), name| {
            let bit = NAMES.iter().position(|it| it.eq_ignore_ascii_case(name));
            let unknown = || format!("{} is no TCP flag; use {}", quoted(name), NAMES.join(", "));
            Ok(Self(all | 1 << bit.ok_or_else(unknown)?))
        })
    }
}

impl fmt::Display for Flags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.names().collect::<Vec<_>>().join(",");
        f.write_str(if names.is_empty() { "none" } else { &names })
    }
}

impl Serialize for Flags {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.names())
    }
}

impl<'de> Deserialize<'de> for Flags {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let names = OneOrMany::<String>::deserialize(from)?.0;
        let add = |Self(all), name: &String| name.parse().map(|Self(own)| Self(all | own));
        names.iter().try_fold(Self(0), add).map_err(de::Error::custom)
    }
}

/// Flags that are in neither set may be anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TcpFlags {
    pub(crate) set: Flags,
    pub(crate) clear: Flags,
}

/// Takes only a table. A derived reader would take `["syn", "fin"]` for SYN set and FIN clear.
#[derive(Clone, Copy, Default)]
pub struct TcpFlagsTable(pub TcpFlags);

impl<'de> Deserialize<'de> for TcpFlagsTable {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for TcpFlagsTable {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table like { set = [\"syn\"], clear = [\"ack\"] }")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Self, A::Error> {
        TcpFlags::deserialize(de::value::MapAccessDeserializer::new(table)).map(Self)
    }
}

impl TcpFlags {
    /// The values of the header's byte that match.
    pub(crate) fn accepted(self) -> Vec<PortRange> {
        let values =
            (0..=u8::MAX).filter(|it| it & self.set.0 == self.set.0 && it & self.clear.0 == 0);
        values.map(|it| PortRange::only(it.into())).collect()
    }
}

impl fmt::Display for TcpFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("with", self.set), ("without", self.clear)].into_iter();
        let parts = parts.filter(|it| it.1.0 != 0).map(|(word, flags)| format!("{word} {flags}"));
        f.write_str(&parts.collect::<Vec<_>>().join(" "))
    }
}
