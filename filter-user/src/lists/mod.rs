//! The allow list and the block list.

mod contents;
pub(crate) mod coverage;
pub(crate) mod gzip;
pub mod private;
pub mod reader;

use std::{
    fmt,
    str::FromStr,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

pub use self::contents::Contents;
use crate::range::AddressRange;

/// The most entries in one import, and in the database.
pub const MAX_ENTRIES: usize = 5_000_000;
/// The tag of an entry that was given none.
pub const DEFAULT_TAG: &str = "manual";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum List {
    Allow,
    Block,
}

impl List {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Block => "block",
        }
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Text of 1 to `MAX` characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Label<const MAX: usize>(String);

/// Says who or what made an entry. The same range under two tags is two entries.
pub type Tag = Label<64>;
pub type Comment = Label<1000>;

impl<const MAX: usize> Label<MAX> {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<const MAX: usize> TryFrom<String> for Label<MAX> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.chars().count() {
            length if (1..=MAX).contains(&length) => Ok(Self(text)),
            length => Err(format!("it has {length} characters; use 1 to {MAX}")),
        }
    }
}

impl<const MAX: usize> FromStr for Label<MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

/// A time to live, or to wait: more than nothing, and at most 100 years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Duration")]
pub struct Lifetime(Duration);

impl Lifetime {
    pub(crate) const LONGEST: Duration = Duration::from_hours(100 * 8766);

    pub fn get(self) -> Duration {
        self.0
    }
}

impl TryFrom<Duration> for Lifetime {
    type Error = String;

    fn try_from(duration: Duration) -> Result<Self, String> {
        if duration.is_zero() || duration > Self::LONGEST {
            return Err("it must be more than 0 and at most 100 years".to_owned());
        }
        Ok(Self(duration))
    }
}

impl FromStr for Lifetime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The parser would read `10M` as ten months.
        if text.ends_with('M') {
            return Err("`M` could be minutes or months; write `m` or `months`".to_owned());
        }
        humantime::parse_duration(&text.to_lowercase())
            .map_err(|_| "write a number and a unit, like 30s, 10m, 2h or 7d".to_owned())?
            .try_into()
    }
}

impl fmt::Display for Lifetime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// What the kernel needs of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub list: List,
    pub range: AddressRange,
    pub expires_at: Option<SystemTime>,
}

/// An entry that a command made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub listed: Listed,
    pub tag: String,
    pub comment: Option<String>,
    /// The host that shared it with the fleet; `None` for this host's own.
    pub origin: Option<String>,
}
