//! A rule's ladder of bans.

use std::{fmt, str::FromStr, time::Duration};

use serde::Serialize;

use super::values::spelled;
use crate::{lists::Lifetime, text::quoted};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Ladder {
    /// The refusals, `within` a time, that make an offence.
    pub after: u32,
    pub within: Period,
    /// For the first offence, the second, and so on. The last repeats.
    #[serde(rename = "for")]
    pub lengths: Vec<Period>,
    /// From the end of a source's last ban.
    pub forgive_after: Period,
    pub spoofable: bool,
    /// Whether its bans become blocks across the fleet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub share: bool,
}

/// A length of time, as a policy spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

impl Period {
    pub fn as_nanos(self) -> u64 {
        self.0.as_nanos() as u64
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lifetime = text.trim().parse::<Lifetime>();
        lifetime.map(|it| Self(it.get())).map_err(|why| format!("{}: {why}", quoted(text)))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

spelled!(Period, "a time in quotes, like \"10s\", \"5m\" or \"1h\"");
