//! Feeds from files.

use std::fs;

use nix::sys::signal::Signal;
use rig::{
    Family, Home, Network, Packet, address, eventually, rule,
    traffic::{Echo, Wire},
};
use serde_json::{Value, json};

use crate::{ECHO, assert_reaches};

pub fn feed(name: &str, keys: &str) -> String {
    format!("[[feed]]\nname = \"{name}\"\n{keys}\n")
}

fn blocking(name: &str) -> String {
    feed(name, &format!("action = \"block\"\nfile = \"{name}.txt\""))
}

/// Clients by their numbers, in both families.
pub fn list(numbers: impl IntoIterator<Item = u32>) -> String {
    let lines =
        numbers.into_iter().flat_map(|n| Family::ALL.map(|family| address(family, n).to_string()));
    lines.collect::<Vec<_>>().join("\n")
}

pub fn first_feed(home: &Home) -> Value {
    home.json("feed list")["feeds"][0].clone()
}

/// Checks which of the clients 2, 3 and 4 are heard.
#[track_caller]
pub fn assert_heard(network: &Network, expected: [bool; 3]) {
    for (n, expected) in (2..).zip(expected) {
        Family::ALL
            .into_iter()
            .for_each(|family| assert_reaches(network, address(family, n), expected));
    }
}

fn replace(home: &Home, name: &str, text: &str) {
    home.write("new", text);
    fs::rename(home.path().join("new"), home.path().join(name)).unwrap();
}

#[test]
fn a_replaced_file_applies_and_disturbs_neither_another_feed_nor_a_manual_block() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    let home = Home::new(&network.server, &(blocking("one") + &blocking("two")));
    home.write("one.txt", &list([2, 3, 4]));
    home.write("two.txt", &list([3]));
    let _agent = home.start();
    home.cli(&format!("block add {}", crate::both(4)));
    assert_heard(&network, [false; 3]);

    replace(&home, "one.txt", &list([9]));
    eventually("the new file applies", || first_feed(&home)["entries"] == 2);
    assert_heard(&network, [true, false, false]);
    let feeds = home.json("feed list")["feeds"].clone();
    assert_eq!([0, 1].map(|it| feeds[it]["dropped"]["packets"].clone()), [4, 2]);
    home.cli("stats").says("@two");
    home.cli("block remove 198.18.0.3").says("still listed in feed `two`");

    home.write("one.txt", &list([2, 9]));
    eventually("a file that is written in place applies", || first_feed(&home)["entries"] == 4);
}

#[test]
fn a_bad_version_leaves_the_last_good_one_in_force_through_a_reboot() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    let home = Home::new(&network.server, &blocking("one"));
    home.write("one.txt", &list([2]));
    let agent = home.start();
    for (text, error) in [
        ("<!DOCTYPE html><html>198.18.0.3</html>", "HTML"),
        ("# nothing today\n", "turned empty"),
        ("198.18.0.3\nService\nunavailable\n", "not taken for a list"),
        ("allow 198.18.0.3;\n", "says to allow"),
        ("198.18.0.3\n128.0.0.0/1\n", "max-coverage"),
        ("198.18.0.3\n2000::/4\n", "max-coverage"),
        ("198.18.0.3\n32.0.0.0/6\n", "would leap"),
    ] {
        replace(&home, "one.txt", text);
        home.try_cli("feed refresh").fails_with(error);
        home.cli("feed list").says(error);
        home.cli("status").says("keeps its last good copy");
    }
    assert_heard(&network, [false, true, true]);

    drop(agent);
    home.cli("detach");
    let _agent = home.start();
    assert_heard(&network, [false, true, true]);
    assert_eq!(home.json("feed refresh one --force")["changed"], true);
    assert_eq!(first_feed(&home)["error"], Value::Null);
    assert_eq!(home.json("feed refresh")["changed"], false);
    home.try_cli("feed refresh other").fails_with("no feed called `other`");
}

#[test]
fn a_missing_file_refuses_a_reload_and_keeps_a_starting_agent_unready_until_it_comes() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let agent = home.start();
    home.write_policy(&blocking("one"));
    home.cli("check policy.toml").says("cannot read");
    home.try_cli("reload").fails_with("one.txt");
    drop(agent);

    let _agent = home.start();
    home.try_cli("status").fails_with("feed `one` is not in force");
    home.write("one.txt", "");
    eventually("the agent is ready", || home.try_cli("status").code == Some(0));
    home.write("one.txt", "32.0.0.0/6");
    home.cli("feed refresh");
}

#[test]
fn a_feed_that_leaves_the_policy_for_good_leaves_no_old_copy_to_come_back() {
    let network = Network::default();
    for commands in [&["reload"][..], &["reload --revert-after 1h", "confirm"]] {
        let home = Home::new(&network.server, &blocking("one"));
        home.write("one.txt", &list([2]));
        let agent = home.start();
        home.write_policy("");
        for command in commands {
            home.cli(command);
        }
        agent.stop(Signal::SIGINT);

        fs::remove_file(home.path().join("one.txt")).unwrap();
        home.write_policy(&blocking("one"));
        let agent = home.start();
        home.try_cli("status").fails_with("feed `one` is not in force");
        agent.stop(Signal::SIGINT);
    }
}

#[test]
fn feeds_allow_and_name_addresses_for_rules() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    let rules =
        rule("cdn", "from = \"@cdn\"\naction = \"pass\"") + &rule("rest", "action = \"drop\"");
    let feeds = feed("cdn", "action = \"match\"\nfile = \"cdn.json\"\nselect = { use = \"edge\" }")
        + &feed("friends", "action = \"allow\"\nfile = \"friends.txt\"");
    let home = Home::new(&network.server, &(rules + &feeds));
    let records = |edge| {
        let record = |n, family| json!({ "ip": address(family, n), "use": if n == edge { "edge" } else { "other" } });
        json!([2, 4].map(|n| Family::ALL.map(|family| record(n, family)))).to_string()
    };
    home.write("cdn.json", &records(2));
    home.write("friends.txt", &list([3]));
    let _agent = home.start();
    home.cli("block add 198.18.0.3").says("stay allowed");
    assert_heard(&network, [true, true, false]);
    home.write("cdn.json", &records(4));
    home.cli("feed refresh cdn");
    assert_heard(&network, [false, true, true]);
}

#[test]
fn a_feed_never_blocks_the_gateway() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    let [v4, v6] = Family::ALL.map(|family| address(family, 2));
    network.server.sh(&format!("ip route add default via {v4}; ip route add default via {v6}"));
    let home = Home::new(&network.server, &blocking("one"));
    home.write("one.txt", &list([2, 3]));
    let agent = home.start();
    assert_heard(&network, [true, false, true]);
    assert!(agent.log().contains(&format!("is left out: {v4}, {v6}")), "{}", agent.log());
}

#[test]
fn replacing_a_feed_in_a_flood_lets_nothing_through_from_an_address_in_both_versions() {
    let network = Network::default();
    let server = Echo::new(&network.server, ECHO);
    let home = Home::new(&network.server, &blocking("one"));
    let version = |nth: u32| list((0..5000).map(|n| 100 + 2 * n + nth % 2).chain([2]));
    home.write("one.txt", &version(0));
    let _agent = home.start();
    let frames = Family::ALL.map(|family| Packet::udp(address(family, 2), 1, ECHO).frame());
    let flood = Wire::new(&network.clients).flood(move |n| frames[n as usize % 2].clone());
    for nth in 1..=12 {
        replace(&home, "one.txt", &version(nth));
        home.cli("feed refresh");
    }
    let sent = flood.finish();
    eventually("every packet is counted", || first_feed(&home)["dropped"]["packets"] == sent);
    assert!(sent > 1000, "{sent}");
    assert_eq!(Family::ALL.map(|family| server.received(address(family, 2))), [0, 0]);
}

#[test]
#[cfg_attr(not(real_data), ignore = "needs ../shared/data")]
fn firehol_level_1_spares_a_private_network_and_the_aws_selection_is_exact() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    network.server.sh("ip addr add 10.0.0.5/24 dev eth0; ip route add default via 10.0.0.1");
    network.clients.sh("ip addr add 10.0.0.1/24 dev eth0; ip addr add 10.0.0.9/24 dev eth0");
    let [firehol, aws] =
        ["firehol_level1.netset", "aws_ip-ranges.json"].map(|it| rig::real_data("lists").join(it));
    let policy = feed("firehol", &format!("action = \"block\"\nfile = '{}'", firehol.display()))
        + &feed(
            "cdn",
            &format!(
                "action = \"allow\"\nfile = '{}'\nselect.service = \"CLOUDFRONT_ORIGIN_FACING\"",
                aws.display()
            ),
        );
    let home = Home::new(&network.server, &policy);
    let agent = home.start();
    home.cli("status");
    assert!(agent.log().contains("private addresses are left out"), "{}", agent.log());
    for neighbour in ["10.0.0.1", "10.0.0.9"] {
        assert_reaches(&network, neighbour.parse().unwrap(), true);
    }
    // The tests' own range is a bogon, and is not private.
    assert_reaches(&network, address(Family::V4, 2), false);
    assert_eq!(home.json("feed list")["feeds"][1]["ipv4_addresses"], 343_616);
}
