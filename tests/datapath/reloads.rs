//! What a new generation keeps.

use rig::{Family, Offline, Packet, address, rule};

fn limited(name: &str, port: u16, limit: &str) -> String {
    rule(name, &format!("ports = {port}\nper-source.packets = \"{limit}\""))
}

fn frame(port: u16) -> Vec<u8> {
    Packet::udp(address(Family::V4, 2), 1, port).frame()
}

#[test]
fn unchanged_rules_keep_their_buckets_and_counters_in_any_order() {
    let (a, b) = (limited("a", 1, "1/h burst 3"), limited("b", 2, "1/h burst 5"));
    let mut filter = Offline::new(&format!("{a}{b}"));
    assert_eq!((filter.admitted(&frame(1), 10), filter.admitted(&frame(2), 2)), (3, 2));

    filter.reload(&format!("{}{b}{a}", limited("new", 3, "1/s")));
    assert_eq!((filter.admitted(&frame(1), 10), filter.admitted(&frame(2), 10)), (0, 3));
    let counts = filter
        .stats()
        .rules
        .into_iter()
        .map(|it| (it.name, it.tally.total.passed.packets, it.tally.total.dropped.packets));
    assert_eq!(
        counts.collect::<Vec<_>>(),
        [("new".into(), 0, 0), ("b".into(), 5, 7), ("a".into(), 3, 17)]
    );
}

#[test]
fn a_loosened_limit_leaves_no_old_debt() {
    let mut filter = Offline::new(&limited("a", 1, "1/h burst 3"));
    assert_eq!(filter.admitted(&frame(1), 10), 3);
    filter.reload(&limited("a", 1, "100/s"));
    assert_eq!(filter.admitted(&frame(1), 200), 100);
}

#[test]
fn removed_rules_stay_in_the_totals_and_free_their_counters() {
    let mut filter = Offline::new("");
    // Together these need more counters than there are.
    for round in 0..18 {
        filter.reload(
            &(0..2000)
                .map(|port| limited(&format!("{round}-{port}"), port, "1/s"))
                .collect::<String>(),
        );
        assert_eq!(filter.admitted(&frame(5), 3), 1);
        let stats = filter.stats();
        assert_eq!(stats.rules.iter().map(|it| it.tally.total.dropped.packets).sum::<u64>(), 2);
        assert_eq!(stats.all.reasons["per-source-packets"].dropped.packets, 2 * (round + 1));
    }
}

#[test]
fn two_thousand_rules_with_every_limit_load_and_reload() {
    let limits = "{ packets = \"2/s\", bytes = \"9MB/s\", connections = \"9/s\", open = 9 }";
    let scopes = ["per-source", "per-subnet", "per-destination", "total"];
    let keys = scopes.map(|scope| format!("{scope} = {limits}\n")).concat()
        + "ban = { after = 99, within = \"1s\", for = \"1m\" }";
    let mut filter = Offline::new("");
    for round in 0..2 {
        let rules = (1..=2000)
            .map(|port| rule(&port.to_string(), &format!("ports = {}\n{keys}", port + round)));
        filter.reload(&rules.collect::<String>());
        filter.advance(crate::seconds(5));
        for port in [1, 1000, 2000] {
            assert_eq!(filter.admitted(&frame(port + round), 2), 2);
            let verdict = format!("dropped: per-source-packets of {port}");
            assert_eq!(filter.verdict(&frame(port + round)), verdict);
        }
    }
}
