//! Limits as users write them: `600/min burst 100`, `200Mbit/s burst 10MB`.

use std::{fmt, time::Duration};

use filter_common::limit::{MAX_REFILL_NS, Rate};
use serde::{Serialize, Serializer};

use crate::text::quoted;

const SECOND_NS: u64 = 1_000_000_000;
/// The first spelling of each is the one that is printed.
const PERIODS: [(&[&str], u64); 3] = [
    (&["s", "sec", "second"], SECOND_NS),
    (&["min", "m", "minute"], 60 * SECOND_NS),
    (&["h", "hr", "hour"], 3600 * SECOND_NS),
];
const PREFIXES: [(&str, u64); 5] =
    [("T", 1_000_000_000_000), ("G", 1_000_000_000), ("M", 1_000_000), ("K", 1000), ("", 1)];
/// Offload can hand the filter this much as one packet.
const MIN_BURST_BYTES: u64 = 64_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Packets,
    Bytes,
}

impl Unit {
    /// Past these, rounding in the kernel's arithmetic could reach a percent.
    pub fn most_per_second(self) -> u64 {
        match self {
            Self::Packets => 100_000_000,
            Self::Bytes => 50_000_000_000,
        }
    }

    fn example(self) -> &'static str {
        match self {
            Self::Packets => "\"100/s\" or \"600/min burst 100\"",
            Self::Bytes => "\"200Mbit/s\" or \"25MB/s burst 10MB\"",
        }
    }

    /// Parses an amount: `1.5k` packets, or `200Mbit` as bytes.
    pub(super) fn parse(self, text: &str) -> Result<f64, String> {
        let digits = text.find(|c: char| !matches!(c, '0'..='9' | '.' | '_')).unwrap_or(text.len());
        let (number, suffix) = (&text[..digits], text[digits..].trim());
        let unknown =
            || format!("{} is not an amount; write it like {}", quoted(text), self.example());
        // In much of the world `1.000` is a thousand.
        let grouped =
            number.split_once('.').is_some_and(|(whole, part)| part.len() == 3 && whole != "0");
        if suffix.starts_with(',') || grouped {
            return Err(format!(
                "{} is ambiguous; write the number without grouping its digits",
                quoted(text)
            ));
        }
        let number: f64 = number.replace('_', "").parse().map_err(|_| unknown())?;

        let lower = suffix.to_lowercase();
        let (prefix, per_unit) = match self {
            Self::Packets => (lower.as_str(), 1.0),
            Self::Bytes if suffix.ends_with('b') => {
                return Err(format!("{} could be bits or bytes; write Mbit or MB", quoted(text)));
            }
            Self::Bytes => {
                [("bits", 0.125), ("bit", 0.125), ("bytes", 1.0), ("byte", 1.0), ("b", 1.0)]
                    .iter()
                    .find_map(|&(name, bytes)| Some((lower.strip_suffix(name)?, bytes)))
                    .ok_or_else(|| {
                        format!("{} needs a unit, as in {}", quoted(text), self.example())
                    })?
            }
        };
        let &(_, factor) = PREFIXES
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(prefix))
            .ok_or_else(unknown)?;
        Ok(number * factor as f64 * per_unit)
    }

    fn show(self, amount: u64) -> String {
        let largest = PREFIXES.iter().find(|&&(_, factor)| amount.is_multiple_of(factor));
        match (self, largest) {
            (Self::Bytes, Some((prefix, factor))) => format!("{}{prefix}B", amount / factor),
            _ => amount.to_string(),
        }
    }
}

/// A token bucket that the kernel can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    unit: Unit,
    amount: u64,
    period_ns: u64,
    burst: u64,
}

impl Limit {
    /// Also returns a warning if the burst had to be raised.
    pub fn parse(text: &str, unit: Unit, tick: Duration) -> Result<(Self, Option<String>), String> {
        let (rate, burst) = match text.to_ascii_lowercase().find("burst") {
            Some(at) => (&text[..at], Some(text[at + "burst".len()..].trim())),
            None => (text, None),
        };
        let (amount, period) = rate.split_once('/').ok_or_else(|| {
            format!("{} is not a rate; write it like {}", quoted(text), unit.example())
        })?;
        let period = period.trim().trim_end_matches(',').to_lowercase();
        let &(_, period_ns) = PERIODS
            .iter()
            .find(|(names, _)| names.contains(&period.as_str()))
            .ok_or_else(|| format!("{} is not a period; use s, min or h", quoted(&period)))?;

        let amount = whole(unit.parse(amount.trim())?).ok_or_else(|| {
            format!(
                "{} needs a whole amount above 0; use a longer period for a slow rate, or \
                 action = \"drop\" to refuse everything",
                quoted(text)
            )
        })?;
        if amount / (period_ns / SECOND_NS) > unit.most_per_second() {
            return Err(format!(
                "{} is too fast; the most is {}/s",
                quoted(text),
                unit.show(unit.most_per_second())
            ));
        }
        let asked = match burst {
            Some(burst) => whole(unit.parse(burst)?).ok_or_else(|| {
                format!("the burst {} must be a whole amount above 0", quoted(burst))
            })?,
            None if period_ns == SECOND_NS => amount,
            None => {
                return Err(format!(
                    "a rate per minute or hour must say how much may come at once; write \"{} burst {}\"",
                    text.trim(),
                    unit.show(amount.div_ceil(10))
                ));
            }
        };

        let (least, why) = least_burst(unit, amount, period_ns, tick);
        let limit = Self { unit, amount, period_ns, burst: asked.max(least) };
        if u128::from(limit.burst) * u128::from(period_ns) / u128::from(amount)
            > MAX_REFILL_NS.into()
        {
            return Err(format!(
                "{} takes over 30 days to refill; lower the burst or raise the rate",
                quoted(text)
            ));
        }
        let warning =
            (asked < least).then(|| format!("the burst is raised to {}, {why}", unit.show(least)));
        Ok((limit, warning))
    }

    pub fn burst(self) -> u64 {
        self.burst
    }

    pub fn rate(self) -> Rate {
        match self.unit {
            Unit::Packets => Rate::packets(self.amount, self.period_ns, self.burst),
            Unit::Bytes => Rate::bytes(self.amount, self.period_ns, self.burst),
        }
    }
}

/// Tokens arrive once a tick, so a bucket that held less than that would lose some.
fn least_burst(unit: Unit, amount: u64, period_ns: u64, tick: Duration) -> (u64, &'static str) {
    let two_ticks = (u128::from(amount) * 2 * tick.as_nanos()).div_ceil(period_ns.into()) as u64;
    if unit == Unit::Bytes && two_ticks < MIN_BURST_BYTES {
        (MIN_BURST_BYTES, "the size of the largest packet")
    } else {
        (two_ticks, "two ticks of the kernel's clock at this rate")
    }
}

#[expect(clippy::cast_sign_loss, reason = "the number was just checked to be positive")]
fn whole(number: f64) -> Option<u64> {
    let rounded = number.round();
    // A fraction matters only in a small amount: 100bit is 12.5 bytes, and 1001bit may be 125.
    (rounded >= 1.0 && (number - rounded).abs() < rounded / 500.0).then_some(rounded as u64)
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = PERIODS.iter().find(|it| it.1 == self.period_ns).map_or("s", |it| it.0[0]);
        write!(f, "{}/{period} burst {}", self.unit.show(self.amount), self.unit.show(self.burst))
    }
}

impl Serialize for Limit {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::{Unit::*, *};

    fn parse(text: &str, unit: Unit) -> Result<(Limit, Option<String>), String> {
        Limit::parse(text, unit, Duration::from_millis(4))
    }

    #[test]
    fn spellings_read_as_meant() {
        for (text, unit, meant) in [
            ("100/s", Packets, "100/s burst 100"),
            (" 1.5k / Second ", Packets, "1500/s burst 1500"),
            ("600/min, BURST 100", Packets, "600/min burst 100"),
            ("1/h burst 1", Packets, "1/h burst 1"),
            ("200Mbit/s burst 10MB", Bytes, "25MB/s burst 10MB"),
            ("100 gbit/s", Bytes, "12500MB/s burst 12500MB"),
        ] {
            let (limit, warning) = parse(text, unit).unwrap();
            assert_eq!((limit.to_string().as_str(), warning), (meant, None));
        }
    }

    #[test]
    fn a_small_burst_is_raised_with_a_warning() {
        for (text, unit, raised) in [
            ("1000000/s burst 1", Packets, "8000"),
            ("1KB/s", Bytes, "64KB"),
            ("1GB/s burst 1MB", Bytes, "8MB"),
        ] {
            let (limit, warning) = parse(text, unit).unwrap();
            assert!(limit.to_string().ends_with(raised), "{limit}");
            assert!(warning.unwrap().contains(raised));
        }
    }

    #[test]
    fn errors_give_the_remedy() {
        for (text, unit, remedy) in [
            ("100", Packets, "write it like"),
            ("100/day", Packets, "s, min or h"),
            ("600/min", Packets, "\"600/min burst 60\""),
            ("0/s", Packets, "action = \"drop\""),
            ("0.5/s", Packets, "longer period"),
            ("1,000/s", Packets, "ambiguous"),
            ("1.000/s", Packets, "ambiguous"),
            ("10MB/s", Packets, "write it like"),
            ("99999999999999999999999/s", Packets, "too fast"),
            ("1/h burst 99999999999999999999999", Packets, "30 days"),
            ("5/s burst 0", Packets, "above 0"),
            ("10Mb/s", Bytes, "bits or bytes"),
            ("1000/s", Bytes, "needs a unit"),
            ("1MiB/s", Bytes, "write it like"),
        ] {
            let error = parse(text, unit).unwrap_err();
            assert!(error.contains(remedy), "{text}: {error}");
        }
    }
}
