//! Limits on the connections that are held at once.

use rig::{Caller, Family, Offline, Packet, address};

use crate::{seconds, web, web_rule};

fn from_server(caller: Caller, flags: u8) -> Vec<u8> {
    caller.packet(flags).reversed().numbered(Caller::SERVER_START + 1, caller.start + 1).frame()
}

fn connected(filter: &Offline, source: std::net::IpAddr, ports: std::ops::Range<u16>) -> usize {
    ports.filter(|&port| Caller::new(source, port).connect(filter)).count()
}

mod every_kernel {
    use super::*;

    #[test]
    fn a_connection_counts_until_the_host_closes_it_or_either_end_resets_it() {
        let filter = web("per-source.open = 3");
        for source in Family::ALL.map(|family| address(family, 2)) {
            let caller = |port| Caller::new(source, port);
            assert_eq!(connected(&filter, source, 0..9), 3);
            assert_eq!(filter.verdict(&caller(9).syn()), "dropped: per-source-open of web");
            assert!(filter.passes(&caller(0).packet(Packet::FIN | Packet::ACK).frame()));
            assert_eq!(connected(&filter, source, 10..19), 0);
            for _ in 0..2 {
                filter.send(&from_server(caller(0), Packet::FIN | Packet::ACK));
                filter.send(&from_server(caller(1), Packet::RST));
            }
            assert_eq!(connected(&filter, source, 20..29), 2);
            filter.passes(&caller(2).packet(Packet::RST).frame());
            assert_eq!(connected(&filter, source, 30..39), 1);
        }
    }
}

#[test]
fn each_scope_has_its_count_and_a_proxy_meets_only_the_total() {
    let limits = "per-source.open = 4\nper-subnet.open = 6\ntotal.open = 20";
    let proxy = address(Family::V4, 9);
    let filter = Offline::new(&format!("proxies = \"{proxy}\"\n{}", web_rule(limits)));
    for family in Family::ALL {
        assert_eq!([2, 3].map(|n| connected(&filter, address(family, n), 0..9)), [4, 2]);
        let syn = Caller::new(address(family, 4), 1).syn();
        assert_eq!(filter.verdict(&syn), "dropped: per-subnet-open of web");
    }
    assert_eq!(connected(&filter, proxy, 0..99), 8);
    assert_eq!(filter.verdict(&Caller::new(proxy, 99).syn()), "dropped: total-open of web");
}

#[test]
fn syns_that_come_together_wait_at_their_last_ack_and_forged_ones_count_nothing() {
    let filter = web("per-source.open = 2");
    let callers: Vec<_> = (0..50).map(|port| Caller::new(address(Family::V6, 2), port)).collect();
    assert!(callers.iter().all(|it| filter.passes(&it.syn())));
    assert_eq!(callers.iter().filter(|it| it.finish(&filter)).count(), 2);
    assert_eq!(filter.admitted(&callers[2].ack().frame(), 5), 0);
    assert_eq!(filter.admitted(&callers[1].ack().frame(), 5), 5);
    filter.send(&from_server(callers[0], Packet::FIN | Packet::ACK));
    assert!(filter.passes(&callers[2].ack().frame()));
}

#[test]
fn a_count_that_no_agent_renews_lapses() {
    let (mut filter, source) = (web("total.open = 2"), address(Family::V4, 2));
    assert_eq!(connected(&filter, source, 0..9), 2);
    filter.advance(seconds(280));
    assert_eq!(connected(&filter, source, 10..19), 0);
    filter.advance(seconds(30));
    assert_eq!(connected(&filter, source, 20..29), 2);
}

#[test]
fn the_counts_agree_with_a_list_of_connections() {
    let (filter, mut random) =
        (web("per-source.open = 5\ntotal.open = 40"), fastrand::Rng::with_seed(1));
    let mut open: Vec<Caller> = Vec::new();
    for port in 0..5000 {
        if random.u8(..5) < 2 && !open.is_empty() {
            let flags = [Packet::RST, Packet::FIN | Packet::ACK][random.usize(..2)];
            filter.send(&from_server(open.swap_remove(random.usize(..open.len())), flags));
            continue;
        }
        let caller = Caller::new(address(Family::ALL[random.usize(..2)], random.u32(2..8)), port);
        let fits =
            open.len() < 40 && open.iter().filter(|it| it.source == caller.source).count() < 5;
        assert_eq!(caller.connect(&filter), fits, "port {port}");
        open.extend(fits.then_some(caller));
    }
}
