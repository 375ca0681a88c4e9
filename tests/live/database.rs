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

use crate::{ECHO, assert_reaches, both, feeds::assert_heard};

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
fn a_full_disk_loses_history_and_no_block() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let disk = Disk::under(&network, &home);
    let _agent = home.start();
    disk.sh("mkdir incidents; head -c 300000 /dev/zero > incidents/1.packets.json
             head -c 2000000 /dev/zero > filler 2>/dev/null || true");
    home.cli("block add 198.18.0.2");
    assert!(!home.path().join("incidents/1.packets.json").exists());

    disk.sh("head -c 2000000 /dev/zero >> filler 2>/dev/null || true");
    let frame = |_| rig::Packet::udp(address(Family::V4, 2), 1, 9).frame();
    let _flood = rig::traffic::Wire::new(&network.clients).flood(frame);
    rig::eventually("status warns", || {
        home.cli("status").stdout.contains("is not stored") || crate::fleet::pause()
    });
    assert_eq!(home.json("incident list")["incidents"][0]["sources"][0]["address"], "198.18.0.2");
    assert_eq!(home.listed("block"), ["198.18.0.2"]);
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

    disk.sh("mount -o remount,bind,rw floodwall.db");
    home.cli("block add 198.18.0.3");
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

#[test]
fn an_emptied_database_lifts_no_block_and_a_restored_one_applies() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    home.cli(&format!("block add {}", both(3)));
    let path = home.path().join("floodwall.db");
    let backup = fs::read(&path).unwrap();
    home.cli(&format!("block add {}", both(2)));

    home.write("floodwall.db", "");
    home.try_cli("block add 192.0.2.1").fails_with("it has been emptied");
    drop(agent);
    let agent = home.start();
    home.try_cli("status").fails_with("it has been emptied");
    assert_heard(&network, [false, false, true]);

    fs::write(&path, backup).unwrap();
    eventually("it is taken up", || agent.log().contains("can be used again"));
    home.cli("reload");
    assert_heard(&network, [true, false, true]);

    // Where there is nothing left to keep, the loss is reported.
    drop(agent);
    fs::remove_file(&path).unwrap();
    let agent = home.start();
    home.cli("status").says("was missing, so any blocks and allows");
    agent.stop(Signal::SIGUSR1);
    home.write("floodwall.db", "");
    let _agent = home.start();
    home.cli("status").says("was empty, so any blocks and allows");
}

#[test]
fn a_database_that_is_deleted_under_the_agent_is_put_back_and_a_replaced_one_is_followed() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    let (path, backup) = (home.path().join("floodwall.db"), home.path().join("backup"));
    home.cli(&format!("block add {}", both(2)));
    fs::copy(&path, &backup).unwrap();

    fs::remove_file(&path).unwrap();
    eventually("it is back", || path.exists());
    home.cli(&format!("block add {}", both(3)));
    home.cli("status").says("was deleted, and the agent has put it back");
    assert!(agent.stop(Signal::SIGINT).1.contains("was deleted"));
    let _agent = home.start();
    assert_heard(&network, [false, false, true]);

    fs::rename(&backup, &path).unwrap();
    eventually("it is noticed", || home.try_cli("status").stdout.contains("or replaced"));
    assert_heard(&network, [false, true, true]);
}

#[test]
fn a_database_that_was_locked_at_the_start_applies_once_it_is_free() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (mut agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    home.cli(&format!("block add {}", both(2)));
    home.write_policy(&format!(
        "block = [\"{}\", \"{}\"]",
        address(Family::V4, 3),
        address(Family::V6, 3)
    ));
    home.cli("reload --revert-after 1h");

    // The filter stays on for the first, and is off for the second, as after a reboot.
    for signal in [Signal::SIGKILL, Signal::SIGUSR1] {
        agent.stop(signal);
        let lock = rusqlite::Connection::open(home.path().join("floodwall.db")).unwrap();
        lock.execute_batch("BEGIN EXCLUSIVE").unwrap();
        agent = home.start();
        home.try_cli("status").fails_with("another program has locked it");
        drop(lock);
        eventually("it is taken up", || home.try_cli("status").code == Some(0));
        home.cli("status").says("never confirmed");
        assert_heard(&network, [false, true, true]);
    }
}

#[test]
fn a_disk_that_was_full_at_the_start_needs_no_restart_and_a_failed_import_frees_its_space() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let disk = Disk::under(&network, &home);
    // The log needs a page of its own.
    disk.sh("head -c 2000000 /dev/zero > filler 2>/dev/null || true; truncate -s -4096 filler");
    let (_agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    home.try_cli("status").fails_with("its disk is full");
    disk.sh("rm filler");
    home.cli(&format!("block add {}", both(2)));
    home.cli("status");

    let size = || fs::metadata(home.path().join("floodwall.db")).unwrap().len();
    let (before, list) = (size(), tempfile::NamedTempFile::new().unwrap());
    let lines: Vec<_> =
        (100..80_000).map(|n| address(Family::ALL[n as usize % 2], n).to_string()).collect();
    fs::write(&list, lines.join("\n")).unwrap();
    home.try_cli(&format!("block import {}", list.path().display())).fails_with("its disk is full");
    assert_eq!(size(), before);
    disk.sh("head -c 500000 /dev/zero > filler");
    assert_heard(&network, [false, true, true]);
}

#[test]
fn detach_works_in_a_read_only_home() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let disk = Disk::under(&network, &home);
    drop(home.start());
    disk.sh("mount -o remount,ro $PWD");
    home.cli("detach").says("took the filter off");
    assert_eq!(network.server.xdp_program("eth0"), None);
}
