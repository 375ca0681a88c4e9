//! Steps 2 and 4.

use std::time::SystemTime;

use floodwall::{
    lists::{List, Listed},
    range::AddressRange,
};
use rig::{Offline, Packet, rule};

use crate::seconds;

fn verdict(filter: &Offline, source: &str) -> String {
    filter.verdict(&Packet::udp(source.parse().unwrap(), 1, 2).frame())
}

fn entry(list: List, range: &str, lifetime: Option<u64>) -> Listed {
    Listed {
        list,
        range: range.parse().unwrap(),
        expires_at: lifetime.map(|it| SystemTime::now() + seconds(it)),
    }
}

mod every_kernel {
    use super::*;

    #[test]
    fn entries_end_in_the_kernel_and_uncover_what_is_beneath() {
        for (wide, narrow) in [("198.18.0.0/20", "198.18.1.1"), ("2001:db8::/36", "2001:db8::1:1")]
        {
            let mut filter = Offline::new("");
            filter.add(entry(List::Block, wide, Some(3000)));
            filter.add(entry(List::Block, narrow, Some(2000)));
            filter.add(entry(List::Allow, narrow, Some(1000)));
            for (wait, expected) in [
                (900, "passed: allow-list"),
                (200, "dropped: block-list"),
                (1800, "dropped: block-list"),
                (200, "passed: no-rule"),
            ] {
                filter.advance(seconds(wait));
                assert_eq!(verdict(&filter, narrow), expected);
            }
        }
    }
}

#[test]
fn an_allow_beats_a_longer_block_and_every_rule() {
    let lists = "allow = [\"198.18.0.0/15\", \"2001:db8::/32\"]\nblock = [\"198.18.0.2\", \"2001:db8::2\"]\n";
    let filter = Offline::new(&(lists.to_owned() + &rule("all", "action = \"drop\"")));
    for source in ["198.18.0.2", "2001:db8::2"] {
        assert_eq!(verdict(&filter, source), "passed: allow-list");
    }
}

#[test]
fn the_families_are_kept_apart() {
    let filter = Offline::new("block = [\"0.0.0.0/0\"]");
    assert_eq!(verdict(&filter, "255.255.255.255"), "dropped: block-list");
    assert_eq!(verdict(&filter, "c612:2::"), "passed: no-rule");
}

/// Checks the ends of each range, and the addresses just outside them, against a linear scan.
pub fn check_edges(filter: &Offline, probed: &[AddressRange], blocked: &[AddressRange]) {
    for range in probed {
        let span = range.span();
        for number in [span.first.wrapping_sub(1), span.first, span.last, span.last.wrapping_add(1)]
        {
            let source = AddressRange::from_span(
                range.family(),
                floodwall::range::Span::prefix(number, 128),
            )
            .first();
            let listed = blocked.iter().any(|range| range.contains(source));
            assert_eq!(filter.passes(&Packet::udp(source, 1, 2).frame()), !listed, "{source}");
        }
    }
}

#[test]
fn thousands_of_changes_in_place_match_a_linear_scan() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut range = || -> AddressRange {
        let text = match rig::Family::ALL[random.usize(..2)] {
            rig::Family::V4 => {
                format!("198.18.{}.{}/{}", random.u8(..), random.u8(..), random.u8(28..=32))
            }
            rig::Family::V6 => format!(
                "2001:db8:{:x}::{:x}/{}",
                random.u16(..512),
                random.u16(..),
                [48, 64, 120, 128, 128, 128][random.usize(..6)]
            ),
        };
        text.parse().unwrap()
    };
    let mut filter = Offline::new("");
    let mut blocked = Vec::new();
    for step in 0..3000 {
        let changed = if step % 4 == 3 {
            let removed = blocked.swap_remove(step % blocked.len());
            filter.entries.swap_remove(step % filter.entries.len());
            filter.filter.update(&filter.policy, &filter.entries, &[removed]).unwrap();
            removed
        } else {
            let range = range();
            blocked.push(range);
            filter.add(Listed { list: List::Block, range, expires_at: None });
            range
        };
        check_edges(&filter, &[changed], &blocked);
    }
    check_edges(&filter, &blocked, &blocked);
}
