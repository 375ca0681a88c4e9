//! A fleet on three NATS servers, with TLS and the documented permissions.

use std::time::{Duration, SystemTime};

use rig::{
    Agent, Cluster, Family, Home, address, eventually, rule,
    traffic::{self, Echo, PATIENCE, SILENCE},
};
use serde_json::{Value, json};

use crate::ECHO;

pub const ALL_NODES: &[usize] = &[0, 1, 2];

pub fn figures(home: &Home) -> Value {
    home.try_cli("--json status").json()["fleet"].clone()
}

#[track_caller]
pub fn await_contact(home: &Home) {
    eventually("the host is in step", || {
        let figures = figures(home);
        figures["connected"] == true && figures["unshared_changes"] == 0 || pause()
    });
}

/// Asking without a pause would starve the servers. It is false, to end a condition with.
pub fn pause() -> bool {
    std::thread::sleep(Duration::from_millis(100));
    false
}

#[track_caller]
pub fn await_list(home: &Home, list: &str, expected: &[&str]) {
    eventually(&format!("the {list} list is {expected:?}"), || {
        home.listed(list) == expected || pause()
    });
}

pub fn start_all<const N: usize>(homes: &[Home; N]) -> [Agent; N] {
    let agents = homes.each_ref().map(Home::start);
    homes.iter().for_each(await_contact);
    agents
}

#[track_caller]
pub fn assert_heard(cluster: &Cluster, client: u32, member: usize, expected: bool) {
    let socket = traffic::udp_socket(&cluster.clients, address(Family::V4, client), 0);
    let server = (Cluster::member_address(member), ECHO).into();
    let wait = if expected { PATIENCE } else { SILENCE };
    assert_eq!(traffic::echoes(&socket, server, 8, wait), expected, "client {client}");
}

#[test]
fn changes_reach_every_host_bad_records_stop_nothing_and_expired_ones_leave() {
    let cluster = Cluster::new(2);
    cluster.start();
    let _echo = Echo::new(&cluster.members[1], ECHO);
    let homes = [0, 1].map(|n| cluster.home(n, &cluster.section(ALL_NODES)));
    let (agents, [a, b]) = (start_all(&homes), &homes);

    let added =
        a.json("block add 198.18.0.2 2001:db8::/48 --fleet --for 1h --tag *.> --comment ';--\"é");
    assert_eq!((&added["changed"], &added["shared"]), (&json!(true), &json!(true)));
    await_list(b, "block", &["198.18.0.2", "2001:db8::/48"]);
    assert_heard(&cluster, 2, 1, false);
    assert_heard(&cluster, 3, 1, true);
    b.cli("why 198.18.0.2").says("shared by").says("remove 198.18.0.2 --tag='*.>' --fleet");
    let entry = &b.json("block list")["entries"][0];
    eventually("both hosts have reported", || {
        b.json("fleet status")["hosts"][1].is_object() || pause()
    });
    let fleet = b.json("fleet status");
    assert_eq!([&entry["tag"], &entry["comment"]], ["*.>", "';--\"é"]);
    assert_eq!(entry["origin"], fleet["hosts"][0]["name"]);
    let listing = &b.json("why 198.18.0.2")["listings"][0];
    for key in ["address", "tag", "comment", "origin"] {
        assert_eq!(listing[key], entry[key], "`why` and `block list` differ in {key}");
    }
    let end = humantime::parse_rfc3339(entry["expires_at"].as_str().unwrap()).unwrap();
    assert!((3500..=3600).contains(&end.duration_since(SystemTime::now()).unwrap().as_secs()));

    assert_eq!(fleet["hosts"].as_array().unwrap().len(), 2);
    let own = fleet["hosts"].as_array().unwrap().iter().find(|it| it["id"] == fleet["id"]).unwrap();
    assert_eq!(own["policy_digest"], b.json("status")["policy"]["digest"]);
    a.cli("fleet status").says("(this host)").says(env!("CARGO_PKG_VERSION"));
    let socket = traffic::udp_socket(&cluster.clients, address(Family::V4, 2), 0);
    eventually("the drops are reported", || {
        socket.send_to(b"x", (Cluster::member_address(1), ECHO)).unwrap();
        let hosts = a.json("fleet status")["hosts"].as_array().unwrap().clone();
        hosts.iter().any(|it| it["id"] == fleet["id"] && it["dropped_per_second"] != 0) || pause()
    });

    let bad = [
        ("$KV.floodwall-edge.a", "\u{1b}[2J"),
        ("$KV.floodwall-edge.b", r#"{"version":1,"list":"block","address":"\u001b[2J"}"#),
        ("$KV.floodwall-edge.c", r#"{"version":2}"#),
        ("$KV.hosts-floodwall-edge.host.d", "[]"),
        ("$KV.hosts-floodwall-edge.sweeper", "{"),
    ];
    cluster.request(&bad).unwrap();
    b.cli("allow add 198.18.0.2 --fleet");
    await_list(a, "allow", &["198.18.0.2"]);
    assert_heard(&cluster, 2, 1, true);
    assert_eq!(figures(a)["skipped_records"], 3);
    a.cli("status").says("version 2, from a newer floodwall");
    assert_eq!(a.json("fleet status")["hosts"].as_array().unwrap().len(), 2);
    assert!(!agents[0].log().contains('\u{1b}'));

    a.write("list", "203.0.113.1\n203.0.113.2\n");
    a.cli("block import list --fleet --tag list");
    b.cli("block add 203.0.113.1 --tag list");
    a.write("list", "203.0.113.2\n203.0.113.3\n");
    a.cli("block import list --fleet --tag list --replace");
    assert_eq!(a.json("block import list --fleet --tag list --replace")["changed"], false);
    b.cli("block remove 198.18.0.2 --tag *.>").says("remove it with --fleet");
    b.cli("block remove 198.18.0.2 2001:db8::/48 --tag *.> --fleet");
    b.cli("allow add 198.18.0.2 --fleet --for 1s");
    await_list(a, "block", &["203.0.113.2", "203.0.113.3"]);
    await_list(b, "block", &["203.0.113.1", "203.0.113.2", "203.0.113.3"]);
    // Two entries, three removals, and the three that nobody understands.
    eventually("the rest has left the bucket", || cluster.bucket().1 == 8 || pause());
    await_list(a, "allow", &[]);

    for subject in ["$JS.API.STREAM.PURGE.KV_floodwall-edge", "$KV.floodwall-other.a"] {
        assert_eq!(cluster.request(&[(subject, "")]), None);
    }
}

#[test]
fn a_host_keeps_the_last_word_and_a_reload_joins_or_leaves() {
    let cluster = Cluster::new(2);
    cluster.start();
    let _echo = Echo::new(&cluster.members[1], ECHO);
    cluster.members[1].sh("ip route add default via 198.18.0.4");
    let section = cluster.section(ALL_NODES);
    let (a, b) = (cluster.home(0, &section), cluster.home(1, ""));
    let _agents = [a.start(), b.start()];
    let reload = |policy: &str| {
        b.write_policy(policy);
        b.cli("reload")
    };
    b.try_cli("block add 192.0.2.1 --fleet").fails_with("add [fleet] to its policy");
    b.cli("allow add 198.18.0.3");

    a.try_cli("block add 64.0.0.0/2 --fleet").fails_with("`widest-prefix` of /8");
    await_contact(&a);
    a.try_cli("block add 198.18.0.201 --fleet").fails_with("a NATS server of the fleet");
    a.cli("block add 198.18.0.201 --fleet --force").says("does not apply on this host");
    a.cli("block add 198.18.0.2 198.18.0.3 198.18.0.4 100.64.0.0/10 --fleet");
    a.cli("allow add 192.0.2.1 --fleet");
    a.cli("allow remove 198.18.0.3 --fleet");
    await_contact(&a);

    reload(&format!("{section}accept-allows = false\nwidest-prefix = {{ ipv4 = 16 }}"));
    await_contact(&b);
    await_list(&b, "block", &["198.18.0.2", "198.18.0.3"]);
    assert_eq!(b.listed("allow"), ["198.18.0.3"]);
    for (client, is_heard) in [(2, false), (3, true), (4, true)] {
        assert_heard(&cluster, client, 1, is_heard);
    }
    b.cli("status")
        .says("the default gateway")
        .says("accept-allows")
        .says("of /16")
        .says("NATS server");

    reload("").says("the fleet's entries no longer apply");
    assert_eq!((figures(&b), b.listed("block").len()), (Value::Null, 0));
    assert_heard(&cluster, 2, 1, true);
    reload(&format!("block = \"198.18.0.4\"\n{section}"));
    assert_eq!(b.listed("block"), ["100.64.0.0/10", "198.18.0.2", "198.18.0.3", "198.18.0.4"]);

    // Its gateway now depends on an allow that is the fleet's.
    a.cli("allow add 198.18.0.4 --fleet");
    await_list(&b, "allow", &["192.0.2.1", "198.18.0.3", "198.18.0.4"]);
    a.cli("allow remove 198.18.0.4 192.0.2.1 --fleet");
    await_list(&b, "allow", &["198.18.0.3", "198.18.0.4"]);
    eventually("it keeps that allow", || {
        b.cli("status").stdout.contains("keeping the removed allow of 198.18.0.4") || pause()
    });
    reload(&section);
    assert_eq!(b.listed("allow"), ["198.18.0.3"]);

    reload(&section.replace("\"edge\"", "\"other\""));
    assert_heard(&cluster, 2, 1, true);
    eventually("it is refused", || {
        b.try_cli("status").stdout.contains("Permissions Violation") || pause()
    });
}

#[test]
fn a_shared_ban_blocks_everywhere_and_can_be_lifted_anywhere() {
    let cluster = Cluster::new(2);
    cluster.start();
    let _servers =
        (traffic::file_server(&cluster.members[0], 80), Echo::new(&cluster.members[1], ECHO));
    let _unshared = traffic::file_server(&cluster.members[0], 81);
    let banning = |name, port, share| {
        let ban = format!("ban = {{ after = 10, within = \"1m\", for = \"1h\", share = {share} }}");
        rule(name, &format!("ports = {port}\nper-source.connections = \"5/s\"\n{ban}"))
    };
    let section = cluster.section(ALL_NODES);
    let rules = banning("web", 80, true) + &banning("mail", 81, false);
    let homes = [cluster.home(0, &(rules + &section)), cluster.home(1, &section)];
    let (_agents, [a, b]) = (start_all(&homes), &homes);

    for (client, port) in [(3, 81), (2, 80)] {
        let (from, to) = (address(Family::V4, client), (Cluster::member_address(0), port).into());
        eventually("the client is banned", || {
            (0..30).for_each(|_| {
                drop(traffic::connect(&cluster.clients, from, to, Duration::from_millis(5)));
            });
            a.listed("ban").contains(&from.to_string())
        });
    }
    await_list(b, "block", &["198.18.0.2"]);
    b.cli("block list").says("banned by rule web");
    assert_heard(&cluster, 2, 1, false);

    b.cli("ban remove 198.18.0.2").says("other hosts too");
    await_list(a, "ban", &["198.18.0.3"]);
    await_list(a, "block", &[]);
    assert_heard(&cluster, 2, 1, true);
}

/// The fleet's servers are never started, so its changes only queue.
#[test]
fn a_ban_that_could_not_be_shared_is_tried_again_even_after_a_restart() {
    let cluster = Cluster::new(1);
    let _server = traffic::file_server(&cluster.members[0], 80);
    let ban = "ban = { after = 10, within = \"1m\", for = \"1h\", share = true }";
    let web = rule("web", &format!("ports = 80\nper-source.connections = \"5/s\"\n{ban}"));
    let home = cluster.home(0, &(web + &cluster.section(ALL_NODES)));
    drop(home.start());
    let database = rusqlite::Connection::open(home.path().join("floodwall.db")).unwrap();
    let fault = "CREATE TRIGGER fault BEFORE INSERT ON fleet_outbox
                 WHEN EXISTS (SELECT * FROM entries) BEGIN SELECT raise(FAIL, 'a fault'); END";
    database.execute_batch(fault).unwrap();

    let mut agent = home.start();
    for (family, restarts) in [(Family::V4, false), (Family::V6, true)] {
        home.cli("block add 192.0.2.1");
        let (from, to) = (address(family, 2), (address(family, 10), 80).into());
        eventually("sharing fails", || {
            (0..30).for_each(|_| {
                drop(traffic::connect(&cluster.clients, from, to, Duration::from_millis(5)));
            });
            home.try_cli("status").stdout.contains("not shared with the fleet yet")
        });
        if restarts {
            drop(agent);
            agent = home.start();
        }
        let unshared = figures(&home)["unshared_changes"].as_u64().unwrap();
        home.cli("block remove 192.0.2.1");
        eventually("it is queued", || {
            figures(&home)["unshared_changes"] == unshared + 1 || pause()
        });
        assert!(!home.try_cli("status").stdout.contains("not shared with the fleet yet"));
    }
    assert_eq!(home.listed("block"), ["198.18.0.2", "2001:db8:0:2::/64"]);
}

#[test]
fn changes_name_the_entries_that_they_leave_shorten_or_leave_out() {
    let cluster = Cluster::new(1);
    cluster.members[0].sh("ip route add default via 198.18.0.4");
    let home = cluster.home(0, &cluster.section(ALL_NODES));
    let _agent = home.start();
    home.cli(&format!("block add {} --tag t --fleet", crate::both(2)));
    home.cli("block remove --all --tag t")
        .says("this host's own block list has nothing")
        .says("the fleet's block list still has 2 entries under the tag `t`");
    home.cli("block add 198.18.0.2 --tag t --fleet --for 1h").says("this shortens 198.18.0.2");
    home.cli("block add 198.18.0.3 --tag t");
    home.cli("block remove --all --tag t --fleet")
        .says("this host's own block list still has 1 entry");

    home.write("list", "198.18.0.4\n198.18.0.5\n");
    home.cli("block import list --fleet").says("left out 198.18.0.4, the default gateway");
    assert_eq!(home.listed("block"), ["198.18.0.3", "198.18.0.5"]);
}
