//! At a total, those who were there first go first, and then those who have had least.
//!
//! Usage is counted by chance and under a secret hash, so the shares differ from run to run by a
//! percent or two. With no order, each would be about 0.2.

use fastrand::Rng;
use rig::{Caller, Family, Offline, address, hello};

use crate::{millis, seconds, sessions::Peer, web};

/// A client whose first SYN is refused without a challenge is not served.
fn visits(filter: &Offline, family: Family, n: u32, random: &mut Rng) -> bool {
    Caller { start: random.u32(..1 << 31), ..Caller::new(Peer::new(family, n).0, random.u16(..)) }
        .connect(filter)
}

/// Draws each tick's `events` at random from groups with these weights, and returns each group's
/// share that was served after the first two seconds.
fn shares<const N: usize>(
    filter: &mut Offline,
    (events, weights): (u32, [u32; N]),
    mut serve: impl FnMut(&Offline, usize, &mut Rng) -> bool,
) -> [f64; N] {
    let (mut random, mut tallies) = (Rng::with_seed(1), [[0_u32; 2]; N]);
    let groups: Vec<_> = (0..N).flat_map(|it| vec![it; weights[it] as usize]).collect();
    for tick in 0..2000 {
        filter.advance(millis(4));
        for _ in 0..events {
            let group = groups[random.usize(..groups.len())];
            let is_served = serve(filter, group, &mut random);
            if tick >= 500 {
                tallies[group] = [tallies[group][0] + u32::from(is_served), tallies[group][1] + 1];
            }
        }
    }
    tallies.map(|[served, all]| f64::from(served) / f64::from(all))
}

#[test]
fn known_and_first_time_clients_go_before_bots_that_finish_their_handshakes() {
    for family in Family::ALL {
        let (mut filter, mut newcomer) = (web("total.connections = \"300/s\""), 10_000);
        assert!((0..100).all(|n| visits(&filter, family, n, &mut Rng::with_seed(n.into()))));
        filter.advance(seconds(5));
        let [known, new, bots] = shares(&mut filter, (7, [1, 1, 15]), |filter, group, random| {
            newcomer += 1;
            visits(
                filter,
                family,
                [random.u32(..100), newcomer, random.u32(1000..1300)][group],
                random,
            )
        });
        assert!(known > 0.99 && new > 0.97 && bots < 0.12, "{known}, {new} and {bots}");
    }
}

#[test]
fn a_light_source_goes_before_a_heavy_one_and_a_light_subnet_before_a_heavy_one() {
    let mut filter = Offline::new(&rig::rule("udp", "total.packets = \"1000/s\""));
    let [light, heavy] = shares(&mut filter, (20, [1, 9]), |filter, group, random| {
        Peer::new(Family::V4, [random.u32(10..200), random.u32(..3)][group]).sends(filter, vec![])
    });
    assert!(light > 0.85 && heavy < 0.2, "{light} and {heavy}");

    filter.advance(seconds(100));
    let [scattered, in_one_subnet] = shares(&mut filter, (20, [1, 19]), |filter, group, random| {
        let n = random.u32(10..60_000);
        [Peer::new(Family::V6, n), Peer(address(Family::V6, n), 1)][group].sends(filter, vec![])
    });
    assert!(scattered > 0.85 && in_one_subnet < 0.2, "{scattered} and {in_one_subnet}");
}

#[test]
fn a_pause_in_a_flood_makes_its_sources_no_seniors() {
    let mut filter = web("total.connections = \"100/s\"");
    let random = &mut Rng::with_seed(1);
    assert!(visits(&filter, Family::V4, 1, random));
    for _ in 0..3 {
        filter.advance(seconds(30));
        assert!(visits(&filter, Family::V4, 1, random));
        while visits(&filter, Family::V4, 2, random) {}
        assert!((0..3).all(|_| visits(&filter, Family::V4, 1, random)));
    }
}

#[test]
fn names_that_were_in_use_go_before_invented_ones() {
    let mut filter = web(
        "total.handshakes = \"100/s\"\nhostname = [{ match = \"*.example\", each.handshakes = \"25/s\" }]",
    );
    let mut port = 0_u16;
    let mut greets = |filter: &Offline, name: u32| {
        port += 1;
        let caller = Caller::new(address(Family::V4, 2), port);
        let hello = hello::short(&format!("n{name}.example"));
        caller.connect(filter) && filter.passes(&caller.ack().carrying(hello).frame())
    };
    assert!((0..20).all(|name| greets(&filter, name)));
    filter.advance(seconds(5));
    let [real, invented] = shares(&mut filter, (4, [1, 24]), |filter, group, random| {
        greets(filter, [random.u32(..20), random.u32(100..)][group])
    });
    assert!(real > 0.97 && invented < 0.12, "{real} and {invented}");
}
