//! Times as every command shows them: in the units that `--for` takes.

use std::time::SystemTime;

use crate::text::timestamp;

/// "45s", "9m 58s", "2d 3h": the two largest units.
pub fn span(seconds: u64) -> String {
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    let parts = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds % 60, "s")];
    let largest = parts.iter().skip_while(|it| it.0 == 0).take(2).filter(|it| it.0 > 0);
    let shown: Vec<_> = largest.map(|(count, unit)| format!("{count}{unit}")).collect();
    if shown.is_empty() { "0s".to_owned() } else { shown.join(" ") }
}

/// An RFC 3339 time with the wait until then, since few people think in UTC.
pub fn deadline(time: &str) -> String {
    let Ok(end) = humantime::parse_rfc3339(time) else {
        return time.to_owned();
    };
    let Ok(left) = end.duration_since(SystemTime::now()) else {
        return format!("{} (ended)", timestamp(end));
    };
    let seconds = left.as_secs() + u64::from(left.subsec_nanos() > 0);
    format!("{} (in {})", timestamp(end), span(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_keeps_its_two_largest_units() {
        let all = [0, 45, 598, 3600, 3601, 183_845].map(span);
        assert_eq!(all, ["0s", "45s", "9m 58s", "1h", "1h", "2d 3h"]);
    }

    #[test]
    fn a_deadline_that_has_passed_says_so() {
        assert_eq!(deadline("2020-01-01T00:00:00.250Z"), "2020-01-01T00:00:00Z (ended)");
    }
}
