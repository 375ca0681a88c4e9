//! How much of a total someone has had lately, on a logarithmic scale.
//!
//! A count that halves every four seconds is kept as the time until it has faded, so an ordinary
//! [entry](crate::flow::Entry) with an expiry holds it, and a full set forgets the lightest user.
//! A usage of 20 is one packet, and every further 4 doubles that. Heavy users are written to rarely.

/// The usage after one more packet. `random` is asked only from about six packets on.
pub fn raised(usage: u32, random: impl FnOnce() -> u32) -> u32 {
    match usage {
        0..20 => 20 + usage.saturating_sub(8) / 3,
        20..24 => usage + 4,
        24..30 => usage + 2,
        _ => usage + u32::from(u64::from(random()) << ((usage - 28) / 4 % 32) < 1 << 32),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::mix;

    #[test]
    fn it_follows_the_logarithm_of_a_count() {
        for count in [1_u64, 2, 5, 30, 1000, 100_000] {
            for seed in 1..10 {
                let usage = (0..count).fold(0, |it, n| raised(it, || mix(seed << 32 | n) as u32));
                let exact = 20.0 + 4.0 * (count as f64).log2();
                assert!((f64::from(usage) - exact).abs() < 5.0, "{count} packets gave {usage}");
            }
        }
    }
}
