//! Nothing that was acknowledged is lost.

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use rig::{
    Family, Home, Network, Packet, address, eventually,
    traffic::{Echo, Wire},
};

use crate::{ECHO, assert_reaches};

#[test]
fn every_acknowledged_change_survives_kills_and_reboots() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let mut random = fastrand::Rng::with_seed(1);
    let source = |n: u32| address(Family::ALL[n as usize % 2], 10 + n);
    let (mut blocked, mut in_doubt, mut acknowledged) = (BTreeSet::new(), None, 0);

    for round in 0..=12 {
        let agent = home.start();
        let listed = home.listed("block");
        let listed: BTreeSet<_> =
            (0..40).filter(|&n| listed.contains(&source(n).to_string())).collect();
        assert!(
            listed.symmetric_difference(&blocked).all(|&n| Some(n) == in_doubt),
            "round {round}: {listed:?}, not {blocked:?}"
        );
        blocked = listed;
        let wire = Wire::new(&network.clients);
        (0..40).for_each(|n| wire.send(&Packet::udp(source(n), 1, 2).frame()));
        eventually("all are counted", || {
            home.packets("dropped") + home.packets("rules/1/passed") == 40
        });
        assert_eq!(home.packets("dropped"), blocked.len() as u64);

        let lifetime = Duration::from_millis(random.u64(100..500));
        thread::scope(|scope| {
            let (acknowledge, acknowledgements) = mpsc::channel();
            scope.spawn(move || {
                // However slow the machine, each agent gets some changes to lose.
                acknowledgements.iter().take(3).for_each(drop);
                thread::sleep(lifetime);
                drop(agent);
            });
            loop {
                let (n, add) = (random.u32(..40), random.bool());
                if home
                    .try_cli(&format!("block {} {}", if add { "add" } else { "remove" }, source(n)))
                    .code
                    != Some(0)
                {
                    break in_doubt = Some(n);
                }
                acknowledged += 1;
                // Nobody listens once the agent has been killed.
                let _ = acknowledge.send(());
                if add {
                    blocked.insert(n)
                } else {
                    blocked.remove(&n)
                };
            }
        });
        home.cli("detach");
    }
    assert!(acknowledged > 30);
}

#[test]
fn a_timed_entry_returns_with_its_remaining_time() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    home.cli("block add 198.18.0.2 --for 1h");
    let hour = home.json("block list");
    home.cli("block add 198.18.0.3 --for 6s");
    let added = Instant::now();
    agent.stop(Signal::SIGINT);

    thread::sleep(Duration::from_secs(2));
    let _agent = home.start();
    thread::sleep(Duration::from_millis(6050).saturating_sub(added.elapsed()));
    assert_reaches(&network, address(Family::V4, 3), true);
    assert_reaches(&network, address(Family::V4, 2), false);
    assert_eq!(home.json("block list"), hour);
}

/// A small file system over a home, which a test can fill or make read-only.
struct Disk<'a>(&'a Network, &'a Path);

impl<'a> Disk<'a> {
    fn under(network: &'a Network, home: &'a Home) -> Self {
        let disk = Self(network, home.path());
        disk.sh("mount -t tmpfs -o size=1m disk $PWD; touch $PWD/policy.toml");
        disk
    }

    fn sh(&self, script: &str) {
        self.0.server.sh(&format!("cd {}; {script}", self.1.display()));
    }
}

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        self.0.server.try_sh(&format!("umount --lazy {}", self.1.display()));
    }
}

#[test]
fn a_full_disk_refuses_changes_and_loses_none() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let disk = Disk::under(&network, &home);
    let (agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    home.cli("block add 198.18.0.2");
    disk.sh("head -c 2000000 /dev/zero > filler 2>/dev/null || true");

    home.try_cli("block add 198.18.0.3").fails_with("its disk is full; free some space");
    home.try_cli("block remove 198.18.0.2").fails_with("its disk is full");
    agent.stop(Signal::SIGINT);
    let _agent = home.start();
    assert_reaches(&network, address(Family::V4, 2), false);
    assert_reaches(&network, address(Family::V4, 3), true);

    disk.sh("rm filler");
    home.cli("block add 198.18.0.3");
    assert_eq!(home.listed("block"), ["198.18.0.2", "198.18.0.3"]);
}

#[test]
fn a_read_only_database_still_applies() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let disk = Disk::under(&network, &home);
    let (agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    home.cli("block add 198.18.0.2");
    agent.stop(Signal::SIGINT);

    disk.sh("mount --bind floodwall.db floodwall.db; mount -o remount,bind,ro floodwall.db");
    let _agent = home.start();
    home.try_cli("block add 198.18.0.3").fails_with("read-only");
    assert_reaches(&network, address(Family::V4, 2), false);
    assert_reaches(&network, address(Family::V4, 3), true);
}

#[test]
fn a_damaged_or_newer_database_is_never_overwritten() {
    type Damage = fn(&mut Vec<u8>);
    let damages: [(Damage, &str); 4] = [
        (|bytes| bytes[..100].fill(b'x'), "it is corrupt"),
        (|bytes| bytes[4096..8192].fill(0xff), "it is corrupt"),
        (|bytes| bytes.truncate(5000), "it is corrupt"),
        // The header's user version.
        (|bytes| bytes[63] = 99, "version 99, from a newer floodwall"),
    ];
    let network = Network::default();
    let _echo = Echo::new(&network.server, ECHO);
    for (damage, message) in damages {
        let home = Home::new(&network.server, "block = \"198.18.0.4\"");
        let agent = home.start();
        home.cli("block add 198.18.0.2");
        drop(agent);
        let path = home.path().join("floodwall.db");
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, &bytes).unwrap();

        // What the kernel holds stays.
        let agent = home.start();
        for command in ["status", "block add 198.18.0.3", "reload"] {
            home.try_cli(command).fails_with(message);
        }
        assert_reaches(&network, address(Family::V4, 2), false);
        drop(agent);

        // After a reboot, the policy at least applies.
        home.cli("detach");
        let _agent = home.start();
        assert_reaches(&network, address(Family::V4, 4), false);
        assert!(fs::read(&path).unwrap() == bytes);
    }
}

#[test]
fn an_upgrade_waits_for_a_database_that_it_can_read() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    home.cli("block add 198.18.0.2");
    drop(agent);
    crate::restarts::age_the_layout(&home);
    home.write("floodwall.db", "this is not a database, and is long enough to show it");

    home.try_cli("run eth0 --policy policy.toml").fails_with("it is corrupt");
    assert_reaches(&network, address(Family::V4, 2), false);
}
