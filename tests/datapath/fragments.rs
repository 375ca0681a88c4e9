//! Later fragments follow their first.

use rig::{Family, Offline, Packet, address, rule};

use crate::{millis, seconds};

fn datagram(family: Family, n: u32, port: u16, id: u16) -> Vec<Vec<u8>> {
    Packet::udp(address(family, n), 1, port).carrying(vec![0; 3992]).fragments(id, 1000)
}

fn filter(more: &str) -> Offline {
    let open = rule("open", "ports = 53\nper-source.packets = \"10/s\"");
    Offline::new(&format!("{more}\n{open}{}", rule("rest", "action = \"drop\"")))
}

mod every_kernel {
    use super::*;

    #[test]
    fn all_fragments_share_the_verdict_and_the_rule() {
        let filter =
            filter(&format!("block = {:?}", Family::ALL.map(|it| address(it, 4).to_string())));
        for family in Family::ALL {
            for (n, port, verdict) in [
                (2, 53, "passed: within-limits of open"),
                (2, 54, "dropped: rule-drop of rest"),
                (4, 53, "dropped: block-list"),
            ] {
                for frame in datagram(family, n, port, port) {
                    assert_eq!(filter.verdict(&frame), verdict);
                }
            }
            assert_eq!(filter.verdict(&datagram(family, 4, 53, 9)[2]), "dropped: block-list");
        }
    }
}

#[test]
fn they_are_charged_to_the_rule_and_no_datagram_is_cut() {
    let mut filter = filter("");
    for family in Family::ALL {
        let mut passed = 0;
        for id in 0..1000 {
            let verdicts: Vec<_> =
                datagram(family, 2, 53, id).iter().map(|frame| filter.passes(frame)).collect();
            assert!(verdicts.iter().all(|&it| it == verdicts[0]), "datagram {id}: {verdicts:?}");
            passed += 4 * usize::from(verdicts[0]);
            filter.advance(seconds(1) / 10);
        }
        assert!((1008..=1012).contains(&passed), "{passed} packets in 100 s at 10/s");
    }
}

#[test]
fn one_first_fragment_vouches_for_only_so_many_and_so_long() {
    let mut filter = filter("budgets.orphan-fragments = \"1/h burst 1\"");
    let frames = datagram(Family::V4, 2, 53, 1);
    assert!(filter.passes(&frames[0]));
    assert_eq!(filter.admitted(&frames[1], 1000), 127 + 1);

    filter.advance(seconds(60));
    assert!(filter.passes(&frames[0]));
    filter.advance(seconds(4));
    assert_eq!(filter.verdict(&frames[1]), "dropped: orphan-fragment-budget");
}

#[test]
fn orphans_have_a_budget_for_each_source_and_one_for_all() {
    for family in Family::ALL {
        let filter = filter("");
        assert_eq!(filter.verdict(&datagram(family, 2, 53, 1)[1]), "passed: orphan-fragment");
        assert_eq!(filter.admitted(&datagram(family, 2, 53, 1)[1], 1000), 59);
        assert_eq!(
            (3..1000).filter(|&n| filter.passes(&datagram(family, n, 53, 1)[1])).count(),
            140
        );
        assert!(datagram(family, 2, 53, 2).iter().all(|frame| filter.passes(frame)));
    }
}

#[test]
fn a_fragmented_reply_passes_whole() {
    let filter = filter("");
    for family in Family::ALL {
        filter.send(&Packet::udp(address(family, 2), 1, 5000).reversed().frame());
        for frame in datagram(family, 2, 5000, 1) {
            assert_eq!(filter.verdict(&frame), "passed: reply");
        }
    }
}

#[test]
fn forged_fragments_put_no_shared_bucket_in_debt() {
    for (family, scope) in
        Family::ALL.into_iter().flat_map(|it| [(it, "total"), (it, "per-subnet")])
    {
        let (proxy, client) = (address(family, 2), address(family, 3));
        let limit = rule("dns", &format!("ports = 53\n{scope}.packets = \"200/s\""));
        let mut filter = Offline::new(&format!("proxies = \"{proxy}\"\n{limit}"));
        let forged: Vec<_> = (10..110).map(|n| datagram(family, n, 53, n as u16)).collect();
        let firsts = forged.iter().filter(|it| filter.passes(&it[0])).count();
        let laters: usize = forged.iter().map(|it| filter.admitted(&it[1], 127)).sum();
        // Two datagrams may share a place in the table, and then become orphans.
        let orphans =
            filter.stats().all.reasons.get("orphan-fragment").map_or(0, |it| it.passed.packets);
        assert!(firsts > 0 && firsts + laters <= 200 + orphans as usize, "{scope}: {laters}");

        filter.advance(millis(5));
        assert!(filter.passes(&Packet::udp(proxy, 1, 53).frame()));
        filter.advance(seconds(1));
        assert_eq!(filter.admitted(&Packet::udp(client, 1, 53).frame(), 100), 100, "{scope}");
    }
}

#[test]
fn a_source_goes_into_debt_by_one_datagram_at_most() {
    for family in Family::ALL {
        let mut filter = filter("");
        let all: Vec<_> = (0..10).map(|id| datagram(family, 2, 53, id)).collect();
        assert!(all.iter().all(|it| filter.passes(&it[0])));
        assert_eq!(all.iter().map(|it| filter.admitted(&it[1], 127)).sum::<usize>(), 127);
        filter.advance(seconds(13));
        assert!(filter.passes(&Packet::udp(address(family, 2), 1, 53).frame()));
    }
}

#[test]
fn an_overloaded_total_refuses_whole_datagrams() {
    for family in Family::ALL {
        let mut filter =
            Offline::new(&rule("udp", "protocol = \"udp\"\ntotal.packets = \"200/s\""));
        let (mut whole, mut cut) = (0, 0);
        for id in 0..3000 {
            filter.advance(millis(2));
            match datagram(family, 10 + u32::from(id), 53, id)
                .iter()
                .filter(|it| filter.passes(it))
                .count()
            {
                0 => {}
                4 => whole += 1,
                _ => cut += 1,
            }
        }
        assert!(whole >= 300 && cut <= whole / 20, "{whole} whole, and {cut} cut");
    }
}

#[test]
fn datagrams_in_reverse_order_all_arrive_and_are_charged_to_their_rule() {
    for family in Family::ALL {
        let limited =
            |rate| Offline::new(&rule("nfs", &format!("per-source.packets = \"{rate}\"")));
        let arrivals = |mut filter: Offline, size| {
            let arrives = |id: &u16| {
                filter.advance(millis(5));
                let datagram = Packet::udp(address(family, 2), 1, 2049).carrying(vec![0; size]);
                datagram.fragments(*id, 1232).iter().rev().filter(|it| !filter.passes(it)).count()
                    == 0
            };
            (0..300).filter(arrives).count()
        };
        assert_eq!(arrivals(limited("20000/s"), 4000), 300);
        assert_eq!(arrivals(limited("20000/s"), 65_000), 300);
        assert_eq!(arrivals(limited("1/h burst 40"), 4000), 10);
    }
}
