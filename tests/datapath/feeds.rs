//! Feeds in the kernel's tables, beside a model that scans them.

use std::{net::IpAddr, sync::Arc};

use floodwall::{
    lists::{Contents, List, Listed},
    range::AddressRange,
};
use rig::{Family, Offline, Packet, address, rule};

fn feed(name: &str, keys: &str) -> String {
    format!("[[feed]]\nname = \"{name}\"\nfile = \"unread\"\n{keys}\n")
}

fn fill(filter: &mut Offline, lists: &[Vec<AddressRange>]) {
    for (feed, ranges) in filter.policy.feeds.iter_mut().zip(lists) {
        feed.contents = Arc::new(Contents::new(ranges));
    }
    filter.filter.publish(&filter.policy, &filter.entries).unwrap();
}

fn query(source: IpAddr) -> Vec<u8> {
    Packet::udp(source, 1, 53).frame()
}

mod every_kernel {
    use super::*;

    #[test]
    fn overlapping_feeds_and_entries_decide_as_a_scan_of_them_would() {
        let feeds = [
            feed("watched", "action = \"block\"\nmode = \"observe\""),
            feed("first", "action = \"block\""),
            feed("second", "action = \"block\""),
            feed("friends", "action = \"allow\""),
            feed("named", "action = \"match\""),
            feed("cdn", "action = \"match\""),
        ];
        let named = rule("named", "from = \"@named\"\naction = \"drop\"");
        let mut filter = Offline::new(&format!("proxies = \"@cdn\"\n{named}{}", feeds.concat()));
        let mut random = fastrand::Rng::with_seed(1);
        let mut ranges = |count| -> Vec<_> {
            let mut range = |family| {
                let first = random.u32(2..300);
                AddressRange::new(address(family, first), address(family, first + random.u32(..8)))
                    .unwrap()
            };
            (0..count).flat_map(|_| Family::ALL.map(&mut range)).collect()
        };
        let (lists, manual) = ([30, 20, 20, 8, 20, 8].map(&mut ranges), ranges(6));
        fill(&mut filter, &lists);
        for &range in &manual {
            filter.add(Listed { list: List::Block, range, expires_at: None });
        }

        for source in (0..310).flat_map(|n| Family::ALL.map(|family| address(family, n))) {
            let is_in = |ranges: &Vec<AddressRange>| ranges.iter().any(|it| it.contains(source));
            let [watched, first, second, friend, named, proxy] = lists.each_ref().map(is_in);
            let expected = [
                (friend, "passed: allow-list"),
                (!proxy && is_in(&manual), "dropped: block-list"),
                (!proxy && first, "dropped: block-list of first"),
                (!proxy && second, "dropped: block-list of second"),
                (named, "dropped: rule-drop of named"),
                (!proxy && watched, "would drop: block-list of watched"),
            ];
            let expected = expected.iter().find(|it| it.0).map_or("passed: no-rule", |it| it.1);
            assert_eq!(filter.verdict(&query(source)), expected, "{source}");
        }
    }
}

#[test]
fn private_and_spared_addresses_are_left_out_of_a_blocking_feed() {
    let private =
        ["10.1.2.3", "127.0.0.1", "100.64.0.1", "169.254.0.1", "224.0.0.5", "fd00::1", "fe80::1"];
    let everything = Family::ALL.map(AddressRange::all).to_vec();
    for include_private in [false, true] {
        let mut filter = Offline::new(&feed(
            "all",
            &format!("action = \"block\"\ninclude-private = {include_private}"),
        ));
        filter.policy.spared = vec![address(Family::V4, 7).into(), address(Family::V6, 7).into()];
        fill(&mut filter, std::slice::from_ref(&everything));
        for source in private {
            assert_eq!(
                filter.passes(&query(source.parse().unwrap())),
                !include_private,
                "{source}"
            );
        }
        for family in Family::ALL {
            assert_eq!(
                [6, 7, 8].map(|n| filter.passes(&query(address(family, n)))),
                [false, true, false]
            );
        }
    }
}

#[test]
fn replies_pass_a_blocking_feed_unless_it_says_otherwise() {
    for family in Family::ALL {
        let [plain, strict, manual, watched] = [2, 3, 4, 5].map(|n| address(family, n));
        let feeds = [
            feed("plain", "action = \"block\""),
            feed("strict", "action = \"block\"\nreplies = \"drop\""),
            feed("watched", "action = \"block\"\nmode = \"observe\""),
        ];
        let mut filter = Offline::new(&format!("block = \"{manual}\"\n{}", feeds.concat()));
        fill(
            &mut filter,
            &[vec![plain.into(), manual.into()], vec![strict.into()], vec![watched.into()]],
        );
        for (peer, reply, unasked) in [
            (plain, "passed: reply", "dropped: block-list of plain"),
            (strict, "dropped: block-list of strict", "dropped: block-list of strict"),
            (manual, "dropped: block-list", "dropped: block-list"),
            (watched, "passed: reply", "would drop: block-list of watched"),
        ] {
            let answer = Packet::udp(peer, 53, 6000).sized(3000);
            filter.send(&Packet::udp(peer, 53, 6000).reversed().frame());
            filter.send(&Packet::tcp(peer, 443, 5000, Packet::SYN).reversed().frame());
            let syn_ack = Packet::tcp(peer, 443, 5000, Packet::SYN | Packet::ACK).frame();
            for frame in answer.fragments(1, 1000).iter().chain([&answer.frame(), &syn_ack]) {
                assert_eq!(filter.verdict(frame), reply, "{peer}");
            }
            for frame in Packet::udp(peer, 54, 6000).sized(3000).fragments(2, 1000) {
                assert_eq!(filter.verdict(&frame), unasked, "{peer}");
            }
        }
    }
}
