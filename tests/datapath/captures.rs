//! Real traffic and real lists.

use std::fs;

use floodwall::{
    lists::{List, Listed, reader},
    range::{AddressSet, Union},
};
use rig::{
    Family, Offline,
    captures::{frames, manifest},
    real_data,
};

#[test]
#[cfg_attr(not(real_data), ignore = "needs shared/data beside the checkout")]
fn the_built_in_policy_drops_nothing_of_real_captures() {
    let ethernet: Vec<_> = manifest().into_iter().filter(|it| it["link_type"] == 1).collect();
    assert!(ethernet.len() >= 10);
    for capture in ethernet {
        // The clock stands still, so each capture arrives as one burst.
        let filter = Offline::new("builtin-rules = true");
        let name = capture["file"].as_str().unwrap();
        for (number, frame) in (1..).zip(frames(name)) {
            let verdict = filter.verdict(&frame);
            assert!(verdict.starts_with("passed"), "{name}, frame {number}: {verdict}");
        }
        assert_eq!(filter.stats().all.total.passed.packets, capture["packets"], "{name}");
    }
}

#[test]
#[cfg_attr(not(real_data), ignore = "needs shared/data beside the checkout")]
fn real_upkeep_passes_with_everything_blocked() {
    let filter = Offline::new("block = [\"0.0.0.0/0\", \"::/0\"]");
    let verdicts =
        |name| frames(name).iter().map(|frame| filter.verdict(frame)).collect::<Vec<_>>();
    assert!(verdicts("captures/icmp6-nd-options.pcap").iter().all(|it| it == "passed: upkeep"));
    // The capture holds both sides, and only the server's replies are upkeep.
    assert_eq!(
        verdicts("captures/dhcp-rfc3004.pcap"),
        ["dropped: block-list", "passed: upkeep"].repeat(2)
    );
}

#[test]
#[cfg_attr(not(real_data), ignore = "needs shared/data beside the checkout")]
fn real_lists_load_whole_and_block_exactly_their_addresses() {
    let manifest = manifest();
    let mut blocked = Vec::new();
    for name in [
        "firehol_level1.netset",
        "blocklist_de_bruteforce.ipset",
        "spamhaus_drop.txt",
        "spamhaus_dropv6.txt",
        "nz_ipv4-aggregated.txt",
        "nz_ipv6-aggregated.txt",
        "cloudflare_ips-v4",
        "cloudflare_ips-v6",
    ] {
        let file = format!("lists/{name}");
        let reading = reader::read(
            &fs::read_to_string(real_data(&file)).unwrap(),
            &reader::Select::default(),
        )
        .unwrap();
        let expected = manifest.iter().find(|it| it["file"] == file).unwrap();
        let count = |union: &Union| {
            union.spans().iter().map(|it| (it.last - it.first) / (1 << 96) + 1).sum::<u128>()
        };
        assert_eq!(
            (reading.skipped, &reading.ranges.len().into()),
            (0, &expected["entries"]),
            "{name}"
        );
        assert_eq!(
            count(AddressSet::new(&reading.ranges).family(Family::V4)) as u64,
            expected["ipv4_addresses"],
            "{name}"
        );
        blocked.extend(reading.ranges);
    }

    let mut filter = Offline::new("");
    filter.entries = blocked
        .iter()
        .map(|&range| Listed { list: List::Block, range, expires_at: None })
        .collect();
    filter.reload("");
    crate::lists::check_edges(&filter, &blocked, &blocked);
}
