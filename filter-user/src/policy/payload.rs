//! A rule's test of the bytes that follow the transport header.

use std::{fmt, str::FromStr};

use filter_common::payload::TESTED_BYTES;
use serde::{Deserialize, Serialize, de::Error};

use super::Fit;
use crate::text::quoted;

/// At least one byte.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hex(pub Vec<u8>);

impl FromStr for Hex {
    type Err = String;

    /// Takes bytes as tcpdump, Wireshark and source code show them.
    fn from_str(text: &str) -> Result<Self, String> {
        let words = text.to_lowercase().replace("0x", " ").replace("\\x", " ");
        let words = words.split(|c: char| c.is_whitespace() || matches!(c, ':' | ','));
        let refuse = |cause| {
            format!(
                "{} has {cause}; write each byte as two hex digits, like \"ff0a\"",
                quoted(text)
            )
        };
        match words.map(hex::decode).collect::<Result<Vec<_>, _>>().map(|it| it.concat()) {
            Ok(bytes) if bytes.is_empty() => Err(refuse("no bytes")),
            Ok(bytes) => Ok(Self(bytes)),
            Err(hex::FromHexError::OddLength) => Err(refuse("an odd number of digits")),
            Err(_) => Err(refuse("a character that is no hex digit")),
        }
    }
}

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // A bare number is refused, since TOML reads 0x10 as 16.
        let text = String::deserialize(from)
            .map_err(|_| D::Error::custom("write the hex digits in quotes, like \"ff0a\""))?;
        text.parse().map_err(D::Error::custom)
    }
}

impl Serialize for Hex {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { offset = 0, hex = \"ffffffff54\" }")]
struct Keys {
    #[serde(default)]
    offset: u32,
    hex: Hex,
    mask: Option<Hex>,
}

/// It ends within [`TESTED_BYTES`], and a mask is as long as the bytes and hides none of their bits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Keys")]
pub struct Payload {
    offset: usize,
    hex: Hex,
    #[serde(skip_serializing_if = "Option::is_none")]
    mask: Option<Hex>,
}

impl TryFrom<Keys> for Payload {
    type Error = String;

    fn try_from(Keys { offset, hex, mask }: Keys) -> Result<Self, String> {
        let own = Self { offset: offset as usize, hex, mask };
        if own.end() > TESTED_BYTES {
            return Err(format!(
                "it reaches to byte {}, and only the first {TESTED_BYTES} of a payload can be tested; \
                 lower `offset`, or shorten `hex`",
                own.end()
            ));
        }
        if own.mask.as_ref().is_some_and(|it| it.0.len() != own.hex.0.len()) {
            return Err("`mask` and `hex` differ in length; give both as many bytes".to_owned());
        }
        if let Some((offset, ..)) = own.bytes().find(|(_, value, mask)| value & !mask != 0) {
            return Err(format!(
                "at offset {offset}, `hex` has bits that `mask` hides; clear them, or widen the mask"
            ));
        }
        Ok(own)
    }
}

impl Payload {
    /// The shortest payload that can match.
    pub(crate) fn end(&self) -> usize {
        self.offset + self.hex.0.len()
    }

    /// Each offset, with the value and the mask for it.
    pub(crate) fn bytes(&self) -> impl Iterator<Item = (usize, u8, u8)> {
        let mask = |index: usize| self.mask.as_ref().map_or(u8::MAX, |it| it.0[index]);
        self.hex
            .0
            .iter()
            .enumerate()
            .map(move |(index, &it)| (self.offset + index, it, mask(index)))
    }

    /// For a payload that starts like this, and may go on unless it `is_whole`.
    pub(crate) fn fit(&self, start: &[u8], is_whole: bool) -> Fit {
        let fit = |(offset, value, mask): (usize, u8, u8)| match start.get(offset) {
            Some(byte) if byte & mask == value => Fit::Always,
            None if !is_whole => Fit::Maybe,
            _ => Fit::Never,
        };
        self.bytes().map(fit).min().unwrap_or(Fit::Always)
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mask = self.mask.as_ref().map(|it| format!("/{it}")).unwrap_or_default();
        write!(f, "{}{mask} at {}", self.hex, self.offset)
    }
}
