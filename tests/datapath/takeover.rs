//! One filter takes over another's pins, as the next agent does.

use std::{fs, path::PathBuf};

use aya::maps::{Array, IterableMap, Map, MapData};
use floodwall::{
    home::Home,
    kernel::{Pins, detach_all},
};
use rig::{Caller, Family, Offline, Packet, address, rule};

use crate::web_rule;

struct Pinned {
    pins: Pins,
    root: PathBuf,
    _dir: tempfile::TempDir,
}

impl Pinned {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::new(Some(dir.path())).unwrap();
        Self { pins: Pins::new(&home), root: home.pins, _dir: dir }
    }

    fn open(&self, policy: &str) -> Offline {
        Offline::pinned(policy, Some(self.pins.clone()))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        detach_all(&self.pins).unwrap();
    }
}

#[test]
fn a_table_of_another_version_starts_anew_and_the_others_stay() {
    let policy = web_rule("total.connections = \"1/h burst 10\"")
        + &rule("rest", "per-source.packets = \"1/h burst 1\"");
    let (pinned, peer) = (Pinned::new(), address(Family::V4, 2));
    let (query, reply) = (Packet::udp(peer, 1, 9), Packet::udp(peer, 53, 6000));
    let first = pinned.open(&policy);
    assert!(Caller::new(peer, 1000).connect(&first) && Caller::new(peer, 999).connect(&first));
    let mut strangers = (10..30).map(|n| Caller::new(address(Family::V4, n), 1000));
    assert!(strangers.any(|it| !first.passes(&it.syn())));
    first.send(&reply.clone().reversed().frame());
    assert_eq!(first.admitted(&query.frame(), 2), 1);
    drop(first);

    let buckets = pinned.root.join("maps/BUCKETS-v1-65536");
    let aged = buckets.with_file_name("BUCKETS-v0-65536");
    fs::rename(buckets, &aged).unwrap();
    let second = pinned.open(&policy);
    assert_eq!(second.admitted(&query.frame(), 2), 1, "the bucket is new");
    assert_eq!(second.verdict(&reply.frame()), "passed: reply");
    assert!(!second.passes(&strangers.next().unwrap().syn()), "the total is still short");
    assert!(second.passes(&Caller::new(peer, 1001).syn()), "the proof has stayed");
    pinned.pins.remove_outdated(second.policy.tables).unwrap();
    assert!(!aged.exists());
}

#[test]
fn the_tables_in_release_1s_shared_array_are_used_where_they_lie() {
    // With every size at 64, it had its bans in these lines, of 16,514.
    const BANS: std::ops::Range<u32> = 16_410..16_426;
    let sizes = ["accepted-flows", "proven-sources", "challenges", "bans", "hellos"];
    let policy = format!(
        "tables = {{ {} }}\n{}",
        sizes.map(|key| format!("{key} = 64")).join(", "),
        rule(
            "udp",
            "protocol = \"udp\"\nper-source.packets = \"1/h burst 1\"
             ban = { after = 1, within = \"1m\", for = \"1h\", spoofable = true }"
        )
    );
    let pinned = Pinned::new();
    drop(pinned.open(""));
    let old = pinned.root.join("maps-v4");
    fs::create_dir(&old).unwrap();
    fs::rename(pinned.root.join("maps/SECRET-v1"), old.join("SECRET")).unwrap();
    fs::remove_dir_all(pinned.root.join("maps")).unwrap();
    let flags = filter_common::BPF_F_MMAPABLE | filter_common::BPF_F_INNER_MAP;
    let lines = Array::<_, [u64; 8]>::create(16_514, flags as u32).unwrap();
    let pin = old.join("LEDGER_LINES-64-64-64-64-64");
    lines.map().pin(&pin).unwrap();

    let frame = Packet::udp(address(Family::V6, 2), 1, 9).frame();
    let first = pinned.open(&policy);
    assert_eq!(first.admitted(&frame, 2), 1);
    let lines: Array<_, [u64; 8]> = Map::Array(MapData::from_pin(pin).unwrap()).try_into().unwrap();
    assert_eq!(BANS.filter(|line| lines.get(line, 0).unwrap() != [0; 8]).count(), 1);
    pinned.pins.remove_outdated(first.policy.tables).unwrap();
    assert!(!old.exists());

    let second = pinned.open(&policy);
    assert_eq!(second.verdict(&frame), "dropped: banned of udp");
    assert_eq!(second.filter.bans(&second.policy).unwrap().len(), 1);
}

mod every_kernel {
    use super::*;

    #[test]
    fn a_packet_whose_stage_is_not_loaded_passes_and_is_counted() {
        let pinned = Pinned::new();
        let earlier = pinned.open(&web_rule("per-source.connections = \"1/h burst 1\""));
        let later =
            pinned.open(&web_rule("total.connections = \"1/h burst 1\"\nchallenge = false"));
        let syn = Caller::new(address(Family::V4, 2), 1000).syn();
        assert_eq!(later.admitted(&syn, 3), 1);
        assert_eq!(earlier.verdict(&syn), "passed: stage-missing");
    }
}
