//! A fleet whose servers die, are cut off, lose their disks or refuse a host.

use std::fs;

use rig::{Cluster, Home, eventually, traffic::Echo};

use crate::{
    ECHO,
    fleet::{ALL_NODES, assert_heard, await_contact, await_list, figures, pause, start_all},
};

#[test]
fn no_change_is_lost_when_the_leader_is_killed_or_the_servers_lose_their_disks() {
    let cluster = Cluster::new(2);
    cluster.start();
    let homes = [0, 1].map(|n| cluster.home(n, &cluster.section(ALL_NODES)));
    let _agents = start_all(&homes);

    let addresses: Vec<_> = (1..=12).map(|n| format!("192.0.2.{n}")).collect();
    let (leader, _) = cluster.bucket();
    for (n, address) in addresses.iter().enumerate() {
        if n == 8 {
            cluster.nodes[leader].kill();
        }
        homes[n % 2].cli(&format!("block add {address} --fleet"));
    }
    homes[1].cli("block remove 192.0.2.1 --fleet");
    let expected: Vec<_> = addresses[1..].iter().map(String::as_str).collect();
    homes.iter().for_each(|home| await_list(home, "block", &expected));
    assert_ne!(cluster.bucket().0, leader);

    cluster.nodes.iter().for_each(rig::Node::lose_disk);
    cluster.start();
    eventually("the hosts have put their records back", || cluster.bucket().1 == 12 || pause());
    for home in &homes {
        await_contact(home);
        await_list(home, "block", &expected);
    }
}

#[test]
fn conflicting_changes_across_a_partition_converge_and_outlive_a_restart() {
    let cluster = Cluster::new(3);
    cluster.start();
    let _echoes = [1, 2].map(|n| Echo::new(&cluster.members[n], ECHO));
    let homes = [0, 1].map(|n| cluster.home(n, &cluster.section(ALL_NODES)));
    let ([_agent, cut_off_agent], [a, b]) = (start_all(&homes), &homes);
    let change = |home: &Home, what: &str| home.cli(&format!("block {what} --fleet"));
    change(a, "add 192.0.2.1 192.0.2.2 192.0.2.3");
    await_list(b, "block", &["192.0.2.1", "192.0.2.2", "192.0.2.3"]);

    // The leader is left with one host, and without a majority.
    let (leader, _) = cluster.bucket();
    cluster.move_to_side(1, &[leader], &[1]);
    change(b, "add 198.18.0.2 192.0.2.4").says("not shared yet");
    eventually("it notices", || figures(b)["connected"] == false || pause());
    change(a, "remove 192.0.2.4 192.0.2.1 192.0.2.5");
    change(b, "add 192.0.2.5");
    change(b, "remove 192.0.2.2 192.0.2.3");
    change(a, "add 192.0.2.3 192.0.2.6");
    await_contact(a);

    drop(cut_off_agent);
    let _agent = b.start();
    b.cli("status").says("5 changes are not shared yet");
    assert_eq!(b.listed("block"), ["192.0.2.1", "192.0.2.4", "192.0.2.5", "198.18.0.2"]);

    // Only the host returns. Under NATS 2.9 the old leader can keep what it took while it was cut
    // off in place of what the others stored, and then serves that to its readers.
    cluster.nodes[leader].kill();
    cluster.move_to_side(0, &[], &[1]);
    // For each address, the change that was made last.
    let expected = ["192.0.2.3", "192.0.2.5", "192.0.2.6", "198.18.0.2"];
    homes.iter().for_each(|home| await_list(home, "block", &expected));
    assert_heard(&cluster, 2, 1, false);

    let new = cluster.home(2, &format!("{}join-timeout = \"2m\"", cluster.section(ALL_NODES)));
    let _agent = new.start();
    eventually("the new host is ready", || new.try_cli("status").code == Some(0));
    assert_heard(&cluster, 2, 2, false);
    assert_eq!(new.listed("block"), expected);
}

#[test]
fn a_new_host_waits_protects_itself_and_names_each_obstacle_but_no_secret() {
    let cluster = Cluster::new(1);
    let _echo = Echo::new(&cluster.members[0], ECHO);
    let section = cluster.section(ALL_NODES);
    let home = cluster.home(0, &format!("{section}join-timeout = \"2m\""));
    let agent = home.start();
    let mut said = String::new();
    let mut expect = |policy: &str, text: &str| {
        home.write_policy(policy);
        home.cli("reload");
        eventually(text, || {
            said += &(home.try_cli("status").stdout + &home.cli("--json fleet status").stdout);
            home.try_cli("status").stdout.contains(text) || pause()
        });
    };

    home.try_cli("status").fails_with("for the state of fleet `edge`");
    assert_eq!(home.json("block add 198.18.0.2 --fleet")["shared"], false);
    assert_heard(&cluster, 2, 0, false);
    expect(&format!("{section}join-timeout = \"1s\""), "has never had the state");
    home.cli("status").says("cannot reach tls://198.18.0.201");

    // From here on the servers also ask for a certificate.
    let dir = cluster.path().display();
    for n in ALL_NODES {
        let path = cluster.path().join(format!("nats{n}.conf"));
        let verifying = format!("\ntls {{\nverify: true\nca_file: \"{dir}/ca.pem\"");
        fs::write(&path, fs::read_to_string(&path).unwrap().replace("\ntls {", &verifying))
            .unwrap();
    }
    cluster.start();
    let whole = format!("{section}certificate = \"{dir}/server.pem\"\nkey = \"{dir}/server.key\"");
    expect(&whole.replace("ca = ", "# "), "UnknownIssuer");
    expect(&whole.replace("\"secret\"", "\"missing\""), "cannot read the credentials in");
    home.write("secret", "edge:wrong-horse-battery");
    expect(&whole, "refused this host; check `credentials`");
    home.write("secret", &format!("\u{feff}edge:{}\r\n", Cluster::PASSWORD));
    await_contact(&home);

    said += &(agent.log() + &home.cli("check policy.toml --print").stdout);
    said += &String::from_utf8_lossy(&fs::read(home.path().join("floodwall.db")).unwrap());
    assert!(!said.contains("horse-battery") && !said.contains("PRIVATE KEY"));
}

#[test]
fn a_bucket_that_refuses_both_changes_and_deletions_is_reported_for_both_and_loses_nothing() {
    let cluster = Cluster::new(2);
    cluster.start();
    let small = r#"{"name": "KV_floodwall-edge", "subjects": ["$KV.floodwall-edge.>"],
                    "max_msgs": 2, "discard": "new", "deny_delete": true}"#;
    eventually("the bucket is made", || {
        let answers = cluster.request(&[("$JS.API.STREAM.CREATE.KV_floodwall-edge", small)]);
        answers.is_some_and(|it| it[0]["error"].is_null()) || pause()
    });
    let homes = [0, 1].map(|n| cluster.home(n, &cluster.section(ALL_NODES)));
    let (agent, [a, b]) = (homes[0].start(), &homes);
    for change in ["add 192.0.2.1", "remove 192.0.2.1"] {
        a.cli(&format!("block {change} --fleet"));
        await_contact(a);
    }
    assert_eq!(a.json("block add 192.0.2.2 --fleet")["shared"], false);
    eventually("both refusals are shown", || {
        let status = a.try_cli("status").stdout;
        status.contains("refuses changes") && status.contains("cannot delete old") || pause()
    });

    cluster.nodes.iter().for_each(rig::Node::lose_disk);
    cluster.start();
    let _agents = (agent, b.start());
    await_list(b, "block", &["192.0.2.2"]);
    assert!(!a.cli("status").stdout.contains("refuses changes"));
}
