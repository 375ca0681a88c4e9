//! UDP flows that have lasted keep their place at a total.

use std::net::IpAddr;

use fastrand::Rng;
use rig::{Family, Offline, Packet, rule};

use crate::{millis, seconds};

pub const PORT: u16 = 4000;

pub fn service(keys: &str) -> Offline {
    Offline::new(&rule("udp", &format!("protocol = \"udp\"\nports = {PORT}\n{keys}")))
}

#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr, pub u16);

impl Peer {
    /// Each is in a subnet of its own.
    pub fn new(family: Family, n: u32) -> Self {
        let source = match family {
            Family::V4 => IpAddr::from((0x0b00_0001 + (n << 8)).to_be_bytes()),
            Family::V6 => IpAddr::from([0x3fff, (n >> 16) as u16, n as u16, 0, 0, 0, 0, 1]),
        };
        Self(source, 5000)
    }

    pub fn packet(self, payload: Vec<u8>) -> Packet {
        Packet::udp(self.0, self.1, PORT).carrying(payload)
    }

    pub fn sends(self, filter: &Offline, payload: Vec<u8>) -> bool {
        filter.passes(&self.packet(payload).frame())
    }

    pub fn gets(self, filter: &Offline, payload: Vec<u8>) {
        filter.send(&self.packet(payload).reversed().frame());
    }

    /// The server answers whatever it is handed.
    pub fn exchange(self, filter: &Offline) -> bool {
        let passes = self.sends(filter, vec![1; 20]);
        passes.then(|| self.gets(filter, vec![2; 20])).is_some()
    }
}

/// Has strangers take all that they may of a total of 100 a second.
pub fn press(filter: &mut Offline, payload: &[u8]) {
    for _ in 0..3 {
        filter.advance(millis(400));
        while Peer::new(Family::V6, fastrand::u32(1 << 20..1 << 28)).sends(filter, payload.to_vec())
        {
        }
    }
}

fn play(filter: &mut Offline, players: &[Peer], count: u32) {
    for _ in 0..count {
        assert!(players.iter().all(|it| it.exchange(filter)));
        filter.advance(millis(1100));
    }
}

/// The share of the players' packets that pass in four seconds, while others send ten times the total
/// of 1,000 a second and are answered too.
fn share_under_flood(
    filter: &mut Offline,
    players: &[Peer],
    forged: impl Fn(&mut Rng) -> Peer,
) -> f64 {
    let (mut random, mut passed, mut sent) = (Rng::with_seed(1), 0, 0);
    for _ in 0..1000 {
        filter.advance(millis(4));
        for _ in 0..42 {
            if random.u8(..21) == 0 {
                passed += u32::from(players[random.usize(..players.len())].exchange(filter));
                sent += 1;
            } else {
                forged(&mut random).exchange(filter);
            }
        }
    }
    f64::from(passed) / f64::from(sent)
}

mod every_kernel {
    use super::*;

    #[test]
    fn a_lasting_exchange_in_both_directions_outranks_strangers() {
        for family in Family::ALL {
            let mut filter = service("total.packets = \"100/s\"");
            let [player, unanswered, silent] = [1, 2, 3].map(|n| Peer::new(family, n));
            assert!(silent.sends(&filter, vec![1]));
            for _ in 0..5 {
                unanswered.sends(&filter, vec![1]);
                silent.gets(&filter, vec![2]);
                play(&mut filter, &[player], 1);
            }
            filter.advance(seconds(100));
            press(&mut filter, &[1]);
            let others = [unanswered, silent, Peer(player.0, 1)];
            assert!(!others.iter().any(|it| it.sends(&filter, vec![1])));
            assert_eq!(filter.admitted(&player.packet(vec![1]).frame(), 20), 20);
            filter.advance(seconds(100));
            press(&mut filter, &[1]);
            assert!(!player.sends(&filter, vec![1]), "an idle session was not forgotten");
        }
    }
}

#[test]
fn players_lose_nothing_to_a_flood_even_if_it_repeats_its_addresses_or_fills_the_table() {
    for (family, sources, table) in
        [(Family::V4, 1 << 20, 256), (Family::V6, 500, 4096), (Family::V4, 100, 4096)]
    {
        let mut filter =
            service(&format!("total.packets = \"1000/s\"\n[tables]\nsessions = {table}"));
        let players: Vec<_> = (0..20).map(|n| Peer::new(family, n)).collect();
        play(&mut filter, &players, 5);
        let forged = |random: &mut Rng| Peer::new(family, 100 + random.u32(..sources));
        let share = share_under_flood(&mut filter, &players, forged);
        assert!(share >= 1.0, "{share} beside {sources} sources");
    }
}

#[test]
fn older_sessions_go_before_those_that_a_flood_made_in_calm() {
    let mut filter = service("total.packets = \"1000/s\"");
    let [players, forged] =
        [0..20, 100..300].map(|it| it.map(|n| Peer::new(Family::V4, n)).collect::<Vec<_>>());
    play(&mut filter, &players, 120);
    play(&mut filter, &[&players[..], &forged].concat(), 6);
    let share = share_under_flood(&mut filter, &players, |random| forged[random.usize(..200)]);
    assert!(share > 0.98, "{share}");
}

#[test]
fn a_session_that_floods_goes_after_those_of_its_age() {
    let mut filter = service("total.packets = \"1000/s\"");
    let players: Vec<_> = (0..21).map(|n| Peer::new(Family::V4, n)).collect();
    play(&mut filter, &players, 9);
    let share = share_under_flood(&mut filter, &players[1..], |_| players[0]);
    assert!(share > 0.9, "{share}");
}

#[test]
fn a_flow_that_gets_in_during_a_flood_stays_in() {
    let mut filter = service("total.packets = \"1000/s\"");
    let (mut random, mut is_in) = (Rng::with_seed(1), [false; 5]);
    for tick in 0..1000 {
        filter.advance(millis(4));
        for _ in 0..40 {
            Peer::new(Family::V6, 100 + random.u32(..1 << 20)).exchange(&filter);
            if tick > 250 && random.u8(..40) == 0 {
                let n = random.usize(..is_in.len());
                let passes = Peer::new(Family::V6, n as u32).exchange(&filter);
                assert!(passes || !is_in[n], "tick {tick}");
                is_in[n] = passes;
            }
        }
    }
    assert_eq!(is_in, [true; 5]);
}
