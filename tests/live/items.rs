//! Stored rules, proxies and blocked hostnames.

use nix::sys::signal::Signal;
use rig::{
    Cluster, Family, Home, Host, Network, address, eventually,
    hello::{self, TlsServer},
    rule,
    traffic::{Echo, PATIENCE},
};
use serde_json::{Value, json};

use crate::{
    ECHO, assert_reaches, both,
    fleet::{ALL_NODES, assert_heard, pause, start_all},
    server,
};

fn dropping(name: &str, n: u32) -> String {
    let sources = Family::ALL.map(|family| address(family, n).to_string());
    rule(name, &format!("from = {sources:?}\nports = 7\naction = \"drop\""))
}

fn rules(home: &Home) -> Vec<String> {
    let all = home.json("rule list")["rules"].as_array().unwrap().clone();
    all.iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_stored_rule_goes_first_and_outlasts_reloads_reverts_and_reboots_until_it_ends() {
    let network = Network::default();
    let _echo = Echo::new(&network.server, ECHO);
    let open = rule("echo", "protocol = \"udp\"\naction = \"pass\"");
    let home = Home::new(&network.server, &open);
    let agent = home.start();
    let assert_stopped = |n, expected: bool| {
        Family::ALL
            .into_iter()
            .for_each(|family| assert_reaches(&network, address(family, n), !expected));
    };
    let digest = home.json("status")["policy"]["digest"].clone();
    home.write(
        "two.toml",
        &format!("\u{feff}{}{}", dropping("b", 2), dropping("a", 3)).replace('\n', "\r\n"),
    );
    assert_eq!(home.json("rule add two.toml --comment \x1b[2J")["changed"], true);
    assert_eq!(home.json("rule add two.toml")["changed"], false);
    assert_stopped(2, true);
    assert_eq!(home.json("status")["policy"]["digest"], digest);
    assert!(!home.cli("rule list").says("[[rule]]").stdout.contains('\x1b'));

    home.write("one.toml", &dropping("b", 4));
    home.cli("reload --revert-after 1s");
    home.cli("rule add one.toml");
    eventually("the reload is undone", || agent.log().contains("was reverted"));
    assert_eq!(rules(&home), ["b", "a"]);
    agent.stop(Signal::SIGINT);
    let agent = home.start();
    [2, 3, 4].into_iter().for_each(|n| assert_stopped(n, n != 2));

    // A rule that has been moved into the file applies as the file has it.
    home.write_policy(&format!("{}{open}", dropping("a", 2)));
    home.cli("reload").says("the stored rule `a` is not in force");
    [2, 3].into_iter().for_each(|n| assert_stopped(n, n == 2));
    home.cli("rule remove a");
    assert_eq!(home.json("rule remove a")["changed"], false);
    home.cli("rule add one.toml --for 1s");
    eventually("it ends", || agent.log().contains("rule `b` has expired"));
    assert_stopped(4, false);
    assert_eq!((rules(&home), &home.json("status")["warnings"]), (Vec::new(), &json!([])));
}

#[test]
fn a_bad_rule_names_its_place_and_changes_nothing() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    for (text, complaint) in [
        (
            format!("{}{}", dropping("good", 2), rule("bad", "ports = 99999")),
            "new.toml:8: rule.ports",
        ),
        (dropping("builtin-tcp", 2), "the policy has a rule called `builtin-tcp`"),
        (rule("r", "from = \"@none\"\naction = \"drop\""), "new.toml:3"),
        (rule("r", "from = \"country:NL\"\naction = \"drop\""), "[geo]"),
        (
            rule("r", "ports = 443\nhostname = [{ match-file = \"a\", action = \"drop\" }]"),
            "cannot name a file",
        ),
        ("block = \"192.0.2.1\"".to_owned(), "unknown key `block`"),
        ("# nothing".to_owned(), "has no [[rule]] section"),
        ((0..1025).map(|n| dropping(&n.to_string(), n)).collect(), "too many rules"),
    ] {
        home.write("new.toml", &text);
        home.try_cli("rule add new.toml").fails_with(complaint);
    }
    home.try_cli("block add --hostname *").fails_with("every TLS client");
    assert_eq!(home.try_cli("allow add --hostname a.example").code, Some(2));
    assert_eq!(rules(&home), [""; 0]);
}

#[test]
fn a_stored_proxy_is_spared_its_block_until_it_is_removed() {
    let network = Network::default();
    let _echo = Echo::new(&network.server, ECHO);
    let home = Home::new(&network.server, "proxies = \"192.0.2.1\"");
    let _agent = home.start();
    home.cli(&format!("block add {}", both(2)));
    let assert_served =
        |expected| Family::ALL.map(|family| assert_reaches(&network, address(family, 2), expected));
    home.cli(&format!("proxy add {} --tag lb", both(2)));
    assert_served(true);
    assert_eq!(home.listed("proxy"), ["192.0.2.1", "198.18.0.2", "2001:db8:0:2::1"]);
    home.cli("proxy remove 198.18.0.2").says("under the tag `lb`");
    home.cli("proxy remove --all --tag lb");
    assert_served(false);
}

#[test]
fn top_shows_names_with_no_rule_for_them_and_a_blocked_one_is_refused_under_any_policy() {
    let network = Network::default();
    let _server = TlsServer::start(&network.server, "ec -pkeyopt ec_paramgen_curve:P-256");
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    let is_served = |family, name: &str| {
        let hello = hello::hello(Some(name.as_bytes()), 1);
        hello::greet(&network.clients, address(family, 2), server(family, 443), &hello, PATIENCE)
            .is_ok()
    };
    let curl = "curl -sk --noproxy '*' --resolve shop.example:443:198.18.0.1 https://shop.example";
    eventually("top has the name", || {
        network.clients.sh(curl);
        home.json("top")["hostnames"][0]["name"] == "shop.example"
    });

    home.cli("block add --hostname Bad.example,*.worse.example --for 1h");
    assert_eq!(home.json("block list")["hostnames"][0]["name"], "bad.example");
    home.cli("why --hostname a.worse.example")
        .says("dropped")
        .says("block remove --hostname '*.worse.example'");
    home.cli("block add --hostname tagged.example --tag attack").says("blocked hostname");
    let undo = "block remove --hostname 'tagged.example' --tag=attack";
    home.cli("why --hostname tagged.example").says(undo);
    home.cli(&undo.replace('\'', "")).says("removed");
    for policy in [
        String::new(),
        "builtin-rules = false".to_owned(),
        rule("web", "ports = 443\naction = \"pass\""),
        rule(
            "web",
            "protocol = \"tcp\"\nmode = \"observe\"\nhostname = [{ match = \"*\", action = \"pass\" }]",
        ),
    ] {
        home.write_policy(&policy);
        home.cli("reload");
        for family in Family::ALL {
            let served = ["good.example", "bad.example", "a.b.worse.example"]
                .map(|it| is_served(family, it));
            assert_eq!(served, [true, false, false], "{policy}");
        }
    }
    home.cli("block remove --hostname bad.example");
    assert!(is_served(Family::V4, "bad.example"));
    home.cli("block remove --all");
    assert!(is_served(Family::V4, "a.worse.example"));
}

#[test]
fn a_fleet_shares_them_and_each_host_has_the_last_word() {
    let cluster = Cluster::new(2);
    cluster.start();
    let _echo = Echo::new(&cluster.members[1], ECHO);
    let section = cluster.section(ALL_NODES);
    let feed = "[[feed]]\nname = \"own\"\naction = \"match\"\nfile = \"own.txt\"\n";
    let homes = [
        cluster.home(0, &format!("{section}\n{feed}")),
        cluster.home(1, &format!("{section}\naccept-allows = false")),
    ];
    homes[0].write("own.txt", "11.0.0.1\n");
    let ([_first, second], [a, b]) = (start_all(&homes), &homes);

    a.write(
        "new.toml",
        &format!("{}{}", dropping("z", 2), rule("odd", "from = \"@own\"\naction = \"drop\"")),
    );
    assert_eq!(a.json("rule add new.toml --fleet")["shared"], true);
    assert_eq!(a.json("rule add new.toml --fleet")["changed"], false);
    a.cli("proxy add 198.18.0.4 --fleet");
    a.cli("block add --hostname bad.example --fleet --for 1h");
    eventually("all have come", || {
        b.json("block list")["hostnames"][0]["origin"].is_string() || pause()
    });
    second.stop(Signal::SIGINT);
    let _second = b.start();
    assert_heard(&cluster, 2, 1, false);
    assert_eq!((rules(b), b.listed("block")), (vec!["z".to_owned(), "odd".to_owned()], Vec::new()));
    b.cli("status").says("the fleet's rule `odd` is not in force").says("accept-allows = false");

    b.cli("rule remove z").says("add --fleet");
    b.cli("rule remove z odd --fleet");
    assert_heard(&cluster, 2, 1, true);
    eventually("they have gone everywhere", || rules(a).is_empty() || pause());
    a.write(
        "new.toml",
        &rule(
            "long",
            &format!(
                "from = {:?}\naction = \"drop\"",
                (0..900).map(|n| address(Family::V4, 1000 + 2 * n).to_string()).collect::<Vec<_>>()
            ),
        ),
    );
    a.try_cli("rule add new.toml --fleet").fails_with("too long to share");
}

#[test]
fn policy_d_adds_to_the_policy_in_the_order_of_its_names() {
    let host = Host::default();
    let home = Home::new(
        &host,
        &format!("block = \"192.0.2.1\"\nalerts.quiet-after = \"5s\"\n{}", dropping("main", 2)),
    );
    std::fs::create_dir(home.path().join("policy.d")).unwrap();
    home.write(
        "policy.d/20-b.toml",
        &format!("mode = \"observe\"\nblock = [\"192.0.2.2\"]\n{}", dropping("b", 3)),
    );
    home.write(
        "policy.d/10-a.toml",
        &format!("mode = \"enforce\"\nalerts.attack-threshold = 9\n{}", dropping("a", 4)),
    );
    for ignored in [".#10-a.toml", "10-a.toml.dpkg-old"] {
        home.write(&format!("policy.d/{ignored}"), "?");
    }
    let policy = home.json("check policy.toml --print --strict")["policy"].clone();
    let names: Vec<&Value> =
        policy["rule"].as_array().unwrap().iter().map(|it| &it["name"]).take(3).collect();
    assert_eq!(names, ["main", "a", "b"]);
    assert_eq!(
        (&policy["mode"], &policy["block"]),
        (&json!("observe"), &json!(["192.0.2.1", "192.0.2.2"]))
    );
    assert_eq!(
        (&policy["alerts"]["quiet-after"], &policy["alerts"]["attack-threshold"]),
        (&json!("5s"), &json!(9))
    );

    for (text, complaint) in [
        (format!("\n{}", dropping("a", 5)), "30-c.toml:3: rule.name: `a` is used twice"),
        (
            format!("{}allow = \"::1\"", dropping("c", 5)),
            "30-c.toml:6: rule.allow: `allow` is a key of the whole policy",
        ),
        ("[alerts]\nbuiltin-rules = false".to_owned(), "move it above"),
        ("\n\nblock = [".to_owned(), "30-c.toml:3"),
        ("block = \"x\"".to_owned(), "30-c.toml:1: block"),
        ("incidents.max-size = \"5Mb\"".to_owned(), "is not a size"),
        ("alerts.command = \"page --now\"".to_owned(), "no shell reads it"),
        (dropping("c", 4), "30-c.toml:1: rule `c`: it can never match"),
    ] {
        home.write("policy.d/30-c.toml", &text);
        home.try_cli("check policy.toml --strict").fails_with(complaint);
    }
    home.cli("check policy.toml");

    let elsewhere = tempfile::NamedTempFile::new().unwrap();
    home.write("names", "a.example\n");
    std::fs::write(
        &elsewhere,
        rule("web", "ports = 443\nhostname = [{ match-file = \"names\", action = \"drop\" }]"),
    )
    .unwrap();
    let report = home.json(&format!("check {} --base .", elsewhere.path().display()));
    assert_eq!((&report["names"], report["drop_ins"].as_array().unwrap().len()), (&json!(1), 3));
}

#[test]
fn a_dry_run_says_what_would_change_and_changes_nothing() {
    let network = Network::default();
    let home = Home::new(
        &network.server,
        &format!("block = \"192.0.2.1\"\n{}{}", dropping("a", 2), dropping("b", 3)),
    );
    let _agent = home.start();
    assert_eq!(home.json("reload --dry-run")["changed"], false);
    home.write_policy(&format!(
        "block = \"192.0.2.2\"\nalerts.webhook = \"https://a.example/secret\"\n{}",
        dropping("b", 3).replace("= 7", "= 8")
    ));
    std::fs::create_dir(home.path().join("policy.d")).unwrap();
    home.write("policy.d/c.toml", &dropping("c", 4));
    let expected = [
        "alerts.webhook changes",
        "block gains 192.0.2.2",
        "block loses 192.0.2.1",
        "rule `b`: ports changes from [7] to [8]",
        "rule `c` is added",
        "rule `a` is removed",
    ];
    assert_eq!(home.json("reload --dry-run")["changes"], json!(expected));
    assert_eq!(home.listed("block"), ["192.0.2.1"]);

    home.cli("reload");
    home.write("policy.d/c.toml", "?");
    home.cli("status").says("with policy.d, differs");
    home.try_cli("reload --dry-run").fails_with("c.toml:1");
}
