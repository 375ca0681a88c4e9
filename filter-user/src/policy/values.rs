//! The small values of a policy, each with its spelling.

use std::{fmt, str::FromStr};

use filter_common::protocol::{ICMP, ICMPV6, TCP, UDP};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, IntoDeserializer, SeqAccess, Visitor},
};

use crate::{range::Span, text::quoted};

/// Reads and writes a type through its `FromStr` and `Display`. A number is read as its digits.
macro_rules! spelled {
    ($type:ty, $expected:literal) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::text::spelling(from, $expected)
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                $crate::policy::values::write_spelling(&self.to_string(), to)
            }
        }
    };
}

/// An enum whose variants are words, in any letter case.
macro_rules! keywords {
    ($(#[$meta:meta])* $type:ident, $expected:literal { $($(#[$inner:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type { $($(#[$inner])* $variant,)* }

        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.trim().to_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(format!("{} is unknown; use {}", $crate::text::quoted(text), $expected)),
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)* })
            }
        }

        $crate::policy::values::spelled!($type, $expected);
    };
}

pub(super) use {keywords, spelled};

pub(super) fn write_spelling<S: Serializer>(text: &str, to: S) -> Result<S::Ok, S::Error> {
    match text.parse::<u16>() {
        Ok(number) if number.to_string() == text => number.serialize(to),
        _ => text.serialize(to),
    }
}

/// A list, or a single value without the brackets.
#[derive(Debug)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default()).map(Self)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list in square brackets")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(text.into_deserializer())?])
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Vec<T>, A::Error> {
        Ok(vec![T::deserialize(de::value::MapAccessDeserializer::new(table))?])
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(value.into_deserializer())?])
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(number.into_deserializer())?])
    }
}

keywords! {
    #[derive(Default)]
    Mode, "\"enforce\" or \"observe\"" {
        #[default]
        Enforce = "enforce",
        /// Count what would be dropped, and drop nothing.
        Observe = "observe",
    }
}

keywords! {
    #[derive(Default)]
    Attach, "\"auto\", \"native\" or \"generic\"" {
        /// Native where the driver can, else generic.
        #[default]
        Auto = "auto",
        Native = "native",
        Generic = "generic",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// ICMP of both families.
    Icmp,
    Number(u8),
}

impl Protocol {
    pub fn matches(self, number: u8) -> bool {
        match self {
            Self::Icmp => matches!(number, ICMP | ICMPV6),
            Self::Number(own) => own == number,
        }
    }
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "tcp" => Ok(Self::Number(TCP)),
            "udp" => Ok(Self::Number(UDP)),
            "icmp" => Ok(Self::Icmp),
            other => other.parse().map(Self::Number).map_err(|_| {
                format!(
                    "{} is unknown; use \"tcp\", \"udp\", \"icmp\" or a number up to 255",
                    quoted(text)
                )
            }),
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Number(TCP) => f.write_str("tcp"),
            Self::Number(UDP) => f.write_str("udp"),
            Self::Icmp => f.write_str("icmp"),
            Self::Number(number) => number.fmt(f),
        }
    }
}

spelled!(Protocol, "one protocol: \"tcp\", \"udp\", \"icmp\" or a number");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl PortRange {
    pub const ALL: Self = Self { first: 0, last: u16::MAX };

    pub(crate) fn only(number: u16) -> Self {
        Self { first: number, last: number }
    }

    pub fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }

    pub fn span(self) -> Span {
        Span { first: self.first.into(), last: self.last.into() }
    }
}

impl FromStr for PortRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last => Ok(Self { first, last }),
            _ => Err(format!(
                "{} is not a port; use a number up to 65535, or a rising range like \"8000-8099\"",
                quoted(text)
            )),
        }
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            self.first.fmt(f)
        } else {
            write!(f, "{}-{}", self.first, self.last)
        }
    }
}

spelled!(PortRange, "a port, or a range like \"8000-8099\"");

/// Numbers that are written as ports are.
macro_rules! numbers {
    ($($type:ident: $what:literal, $most:literal, $example:literal;)*) => {$(
        #[derive(Clone, Copy, Debug)]
        pub struct $type(PortRange);

        impl From<$type> for PortRange {
            fn from(range: $type) -> Self {
                range.0
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let range = text.parse().ok().filter(|it: &PortRange| u32::from(it.last) <= $most);
                range.map(Self).ok_or_else(|| {
                    format!(
                        "{} is not {}; use a number up to {}, or a rising range like {:?}",
                        quoted(text), $what, $most, $example
                    )
                })
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                crate::text::spelling(from, concat!($what, ", or a range like \"", $example, "\""))
            }
        }
    )*};
}

numbers! {
    TtlRange: "a TTL", 255, "0-30";
    LengthRange: "a length in bytes", 65535, "0-40";
    IcmpTypeRange: "an ICMP type", 255, "13-18";
}
