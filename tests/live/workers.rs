//! Slow work and slow clients hold up nothing else.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    thread,
};

use rig::{Family, Home, Network, address, eventually, traffic::Echo};
use serde_json::json;

use crate::{ECHO, assert_reaches};

/// 10.0.0.0 and every second address after it, with a /30 in place of each 64th.
fn long_list(count: u32) -> Vec<String> {
    let entry = |n: u32| {
        let address = std::net::Ipv4Addr::from_bits((10 << 24) + 2 * n);
        if n.is_multiple_of(64) { format!("{address}/30") } else { address.to_string() }
    };
    (0..count).map(entry).collect()
}

#[test]
fn a_revert_and_status_do_not_wait_for_a_writer_that_is_stuck() {
    let network = Network::default();
    let home = Home::new(&network.server, "block = \"198.18.0.2\"");
    let (_agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    let reaches = |expected: [bool; 3]| {
        (2..)
            .zip(expected)
            .for_each(|(n, it)| assert_reaches(&network, address(Family::V4, n), it));
    };
    // The allow hides the block of 3 from the lists that are in force during the trial.
    home.write_policy("allow = \"198.18.0.3\"");
    home.write("list", &(long_list(2000).join("\n") + "\n198.18.0.3"));
    home.cli("reload --revert-after 5s");
    home.cli("block import list");
    home.cli("block add 198.18.0.4");

    // Reading a pipe keeps the next reload on the writer's thread for as long as the test likes.
    let path = home.path().join("policy.toml");
    network.server.sh(&format!("rm {0}; mkfifo {0}", path.display()));
    thread::scope(|scope| {
        scope.spawn(|| home.cli("reload"));
        let pipe = fs::File::options().write(true).open(&path).unwrap();
        eventually("it is undone", || home.json("status")["policy"]["reverts_at"].is_null());
        reaches([false, false, false]);
        assert_eq!(home.json("status")["lists"]["block"], 2003);
        home.cli("stats");
        drop(pipe);
    });
    reaches([true, false, false]);
}

#[test]
fn reverts_that_overtake_imports_lose_no_entry() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (_agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    home.write_policy("allow = \"198.18.0.0/24\"");
    for round in 0..8 {
        let (blocked, free) = (2 + round % 2, 3 - round % 2);
        let own = address(Family::V4, blocked);
        home.write("list", &format!("{}\n{own}", long_list(20_000).join("\n")));
        home.cli(&format!("reload --revert-after {}ms", 1 + 40 * round));
        home.cli("block import list --replace");
        eventually("it is undone", || home.json("status")["policy"]["reverts_at"].is_null());
        assert_reaches(&network, own, false);
        assert_reaches(&network, address(Family::V4, free), true);
    }
}

#[test]
fn a_long_list_comes_whole_in_order_and_by_tag() {
    let network = Network::default();
    let home = Home::new(&network.server, "block = [\"9.0.0.1\", \"10.0.0.2\", \"2001:db8:9::1\"]");
    let _agent = home.start();
    let mut expected = long_list(5000);
    home.write("list", &expected.join("\n"));
    home.cli("block import list --tag long");
    home.cli("block add 10.0.0.2 2001:db8:8::/48 --comment why");
    home.cli("allow add 10.0.0.3");

    let tagged = home.json("block list --tag long")["entries"].as_array().unwrap().clone();
    assert!(tagged.iter().map(|it| it["address"].as_str().unwrap()).eq(&expected));
    expected.splice(1..1, ["10.0.0.2"; 2].map(str::to_owned));
    expected.insert(0, "9.0.0.1".to_owned());
    expected.extend(["2001:db8:8::/48", "2001:db8:9::1"].map(str::to_owned));
    assert_eq!(home.listed("block"), expected);
    assert_eq!(home.json("block list --tag nothing"), json!({ "entries": [] }));
    assert_eq!(
        home.cli("block list --tag manual").stdout,
        "ADDRESS          EXPIRES  TAG     COMMENT\n\
         10.0.0.2         never    manual  why\n\
         2001:db8:8::/48  never    manual  why\n"
    );

    home.cli("block remove 10.0.0.2");
    home.cli("block add 192.0.2.1 --for 1ms");
    let sizes = json!({ "allow": 1, "block": 5004, "feed_entries": 0 });
    eventually("the sizes follow", || home.json("status")["lists"] == sizes);
}

#[test]
fn a_client_that_stops_reading_a_list_or_goes_away_holds_up_nobody() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let agent = home.start();
    home.write("list", &long_list(50_000).join("\n"));
    home.cli("block import list");

    let mut stream = UnixStream::connect(home.path().join("control.sock")).unwrap();
    stream.write_all(b"{\"entry-pages\":{\"list\":\"block\",\"tag\":null}}\n").unwrap();
    let mut pages = BufReader::new(stream).lines();
    assert!(pages.next().unwrap().unwrap().starts_with("{\"Ok\":[{\"address\":\"10.0.0.0/30\""));
    home.cli("block add 192.0.2.1");

    let sockets = || {
        let files = fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().flatten();
        let targets = files.flat_map(|file| fs::read_link(file.path()));
        targets.filter(|it| it.to_string_lossy().starts_with("socket:")).count()
    };
    let open = sockets();
    drop(pages);
    eventually("the agent lets go", || sockets() < open);
    assert_eq!(home.listed("block").len(), 50_001);
}
