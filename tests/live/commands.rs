//! What the commands print and return.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    process::Stdio,
};

use rig::{Family, Home, Network, Packet, address, eventually, rule, traffic::Wire};
use serde_json::json;

#[test]
fn run_finds_the_default_route_and_status_reports_it() {
    let network = Network::default();
    network.server.sh("ip route add default via 198.18.0.4");
    let home = Home::new(&network.server, "allow = \"192.0.2.1\"");
    let _agent = home.start_with(&mut home.command("run --policy policy.toml"));
    home.cli("block add 192.0.2.7 192.0.2.8");

    let status = home.json("status");
    assert_eq!(status["interfaces"], json!([{ "name": "eth0", "mode": "native", "note": null }]));
    assert_eq!(status["lists"], json!({ "allow": 1, "block": 2, "feed_entries": 0 }));
    assert_eq!(status["policy"]["digest"], home.json("check policy.toml")["digest"]);
    home.cli("status").says("eth0, native mode");
}

#[test]
fn entries_are_added_renewed_and_removed_by_range_and_tag() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    let changed = |arguments: &str| home.json(arguments)["changed"].as_bool().unwrap();
    for list in ["block", "allow"] {
        assert!(changed(&format!("{list} add 192.0.2.0-192.0.2.255 --for 10m --comment why")));
        assert!(
            home.json(&format!("{list} list"))["entries"][0]["expires_at"]
                .as_str()
                .unwrap()
                .ends_with('Z')
        );
        assert!(changed(&format!("{list} add 192.0.2.0/24")));
        assert!(!changed(&format!("{list} add 192.0.2.0/24")));
        let entry = json!({ "address": "192.0.2.0/24", "expires_at": null, "tag": "manual", "comment": "why", "origin": null });
        assert_eq!(home.json(&format!("{list} list")), json!({ "entries": [entry] }));

        assert!(changed(&format!("{list} add 192.0.2.0/24 --tag other")));
        assert!(!changed(&format!("{list} remove 192.0.2.7")));
        home.cli(&format!("{list} remove 192.0.2.0/24"))
            .says("still covered by 192.0.2.0/24 (tag `other`)");
        assert!(changed(&format!("{list} remove 192.0.2.0/24 --tag other")));
        home.cli(&format!("{list} list")).says("is empty");
    }
}

#[test]
fn a_tag_is_listed_and_emptied_apart_from_the_others() {
    let network = Network::default();
    let home = Home::new(&network.server, "block = \"192.0.2.9\"");
    let _agent = home.start();
    home.cli("block add 192.0.2.1,192.0.2.2 --tag attack --for 3h");
    home.cli("block add 192.0.2.3");
    let shown = home.cli("block list --tag attack").says("Z (in ").stdout;
    assert_eq!(shown.matches("192.0.2.").count(), 2, "{shown}");

    home.cli("block remove --all --tag attack").says("removed every entry under the tag `attack`");
    home.cli("block remove --all --tag attack").says("has nothing under the tag `attack`");
    assert_eq!(home.listed("block"), ["192.0.2.3", "192.0.2.9"]);
    assert_eq!(home.json("block remove --all")["changed"], true);
    assert_eq!(home.listed("block"), ["192.0.2.9"]);
    home.cli("ban remove 192.0.2.9").says("192.0.2.9 is on the block list");
}

#[test]
fn blocking_an_allowed_address_says_that_it_has_no_effect() {
    let network = Network::default();
    let home = Home::new(&network.server, "allow = \"192.0.2.0/24\"");
    let _agent = home.start();
    home.cli("allow add 2001:db8:7::7");
    home.cli("block add 192.0.2.7").says("has no effect while 192.0.2.0/24 is on the allow list");
    home.cli("block add 2001:db8:7::/48").says("has no effect on 2001:db8:7::7");
    assert!(!home.cli("block add 203.0.113.1").stdout.contains("no effect"));
}

#[test]
fn an_import_loads_its_good_lines_and_can_replace_a_tag() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    home.cli("block add 203.0.113.1");
    home.write(
        "list",
        "\u{feff}# bad actors\r\n192.0.2.1\r\n\r\n192.0.2.300\r\n2001:DB8:7::/48 ; why\r\n",
    );
    home.cli("block import list --tag feed").says("list:4: `192.0.2.300` is not an address");
    assert_eq!(home.listed("block"), ["192.0.2.1", "203.0.113.1", "2001:db8:7::/48"]);

    home.write("list", "192.0.2.1\n192.0.2.8-192.0.2.10\n");
    let stdin = File::open(home.path().join("list")).unwrap();
    home.output(home.command("block import - --tag feed --replace").stdin(stdin)).ok();
    assert_eq!(home.json("block import list --tag feed --replace")["changed"], false);

    home.write("list", "<html>Not found</html>\n");
    home.try_cli("block import list --tag feed --replace").fails_with("nothing was changed");
    assert_eq!(home.listed("block"), ["192.0.2.1", "192.0.2.8-192.0.2.10", "203.0.113.1"]);
}

#[test]
fn a_large_import_is_in_force_when_it_returns() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    let sources = || (0..100_000).map(|n| address(Family::ALL[n as usize % 2], 10 + n));
    home.write("list", &sources().map(|it| it.to_string()).collect::<Vec<_>>().join("\n"));
    assert_eq!(home.json("block import list")["entries"], 100_000);

    let wire = Wire::new(&network.clients);
    sources().for_each(|source| wire.send(&Packet::udp(source, 1, 2).frame()));
    eventually("all are dropped", || home.packets("reasons/block-list/dropped") == 100_000);
}

#[test]
fn users_text_stays_text() {
    let network = Network::default();
    let home = Home::new(&network.server, &rule("\\u001b[2J", "action = \"pass\""));
    let agent = home.start();
    let text = "x'); DROP TABLE entries;--\x1b[31m\n\"";
    home.output(home.command("block add 192.0.2.1").args(["--tag", text, "--comment", text])).ok();
    Wire::new(&network.clients).send(&Packet::udp(address(Family::V4, 2), 1, 2).frame());
    eventually("the packet is counted", || home.packets("rules/0/passed") > 0);

    let entry = &home.json("block list")["entries"][0];
    assert_eq!((&entry["tag"], &entry["comment"]), (&json!(text), &json!(text)));
    for shown in [
        home.cli("block list").stdout,
        home.cli("block remove 192.0.2.1").stdout,
        home.cli("stats").stdout,
    ] {
        assert!(shown.contains("\\u{1b}") && !shown.contains('\x1b'), "{shown}");
    }
    assert!(!agent.log().contains('\x1b'));
}

#[test]
fn stats_count_each_packet_once_and_watch_repeats() {
    let network = Network::default();
    let home = Home::new(&network.server, &rule("closed", "ports = 9\naction = \"drop\""));
    let _agent = home.start();
    let wire = Wire::new(&network.clients);
    (0..1000)
        .for_each(|_| wire.send(&Packet::udp(address(Family::V4, 2), 1, 9).sized(100).frame()));
    eventually("all are counted", || home.packets("dropped") == 1000);

    let (stats, dropped) = (home.json("stats"), json!({ "packets": 1000, "bytes": 100_000 }));
    for path in [
        "/dropped",
        "/reasons/rule-drop/dropped",
        "/rules/0/dropped",
        "/rules/0/reasons/rule-drop/dropped",
    ] {
        assert_eq!(stats.pointer(path), Some(&dropped), "{path}");
    }
    assert_eq!(stats["would_drop"], json!({ "packets": 0, "bytes": 0 }));

    home.cli("stats").says("matched by a rule that drops");

    let mut watch = network.server.spawn(home.command("stats --watch").stdout(Stdio::piped()));
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(
        lines.filter(|line| line.contains("closed") && line.contains("1000")).take(2).count(),
        2
    );
    assert!(watch.wait().unwrap().success(), "a closed pipe is no failure");
}

#[test]
fn the_debug_log_names_drops_and_is_rate_limited() {
    let network = Network::default();
    let home = Home::new(&network.server, &rule("closed", "ports = 9\naction = \"drop\""));
    let agent = home.start_with(&mut home.command("run eth0 --policy policy.toml --debug"));
    let (wire, start) = (Wire::new(&network.clients), std::time::Instant::now());
    (0..20_000).for_each(|n| wire.send(&Packet::udp(address(Family::ALL[n % 2], 2), 1, 9).frame()));
    for family in Family::ALL {
        let line = format!(
            "dropped {}, protocol 17, port 9: rule-drop of rule `closed`",
            address(family, 2)
        );
        eventually("the drop is logged", || agent.log().contains(&line));
    }
    assert!(
        agent.log().matches("dropped").count() as f64
            <= 21.0 + 10.0 * start.elapsed().as_secs_f64()
    );
}

#[test]
fn check_prints_the_policy_as_it_applies() {
    let host = rig::Host::default();
    let home = Home::new(&host, &rule("mine", "per-source.bytes = \"1KB/s\""));
    let printed = home
        .cli("check policy.toml --print")
        .says("policy.toml:3: rule.per-source.bytes: the burst is raised to 64KB");
    assert!(printed.stdout.contains("1KB/s burst 64KB") && printed.stdout.contains("builtin-tcp"));
    let report = home.json("check --policy policy.toml");
    assert_eq!((&report["rules"], &report["mode"]), (&json!(5), &json!("enforce")));
    home.write("printed.toml", &printed.stdout);
    assert_eq!(home.json("check printed.toml")["digest"], home.json("check policy.toml")["digest"]);
}

#[test]
fn a_timed_addition_says_when_it_shortens_an_entry() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    let shortens = |command: &str| home.json(command)["notes"].to_string().contains("shortens");
    for (list, family) in [("block", Family::V4), ("allow", Family::V6)] {
        let add = format!("{list} add {}", address(family, 2));
        let steps = [
            ("", false),
            ("--for 1h --tag other", false),
            ("--for 1h", true),
            ("--for 2h", false),
            ("--for 1m", true),
        ];
        for (options, expected) in steps {
            assert_eq!(shortens(&format!("{add} {options}")), expected, "{add} {options}");
        }
    }
    home.cli("block add 198.18.0.9 192.0.2.1");
    let lines: Vec<_> = (5..2000).map(|n| address(Family::V4, n).to_string()).collect();
    home.write("list", &lines.join("\n"));
    home.cli("block import list --for 1h").says("this shortens 198.18.0.9, which");
}
