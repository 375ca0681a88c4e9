//! Files and arguments that would block, or allow, far more than their user meant.

use rig::{Home, Host, Network, rule};
use serde_json::json;

/// A line of each kind of log, for a visitor called `ADDR`.
const ACCESS_LOGS: [&str; 3] = [
    r#"ADDR - - [29/Dec/2026:04:17:07 +0000] "GET /a HTTP/1.1" 200 615 "-" "curl/8.0""#,
    r#"example.com:443 ADDR - bob [29/Dec/2026:04:17:07 +0000] "\x16\x03" 400 0"#,
    r"Dec 29 04:17:07 lb haproxy[9]: ADDR:4711 [29/Dec/2026:04:17:07.123] in web/a 0/0/1/1/2 200",
];
const OTHER_LOGS: [&str; 3] = [
    r#"{"ts":1798517827.1,"request":{"remote_ip":"ADDR","method":"GET","uri":"/"},"status":200}"#,
    "2026-12-29 04:17:07 ADDR POST /login 302",
    "Dec 29 04:17:07 web sshd[812]: Failed password for root from ADDR port 4711 ssh2",
];

fn lines(pattern: &str) -> String {
    let visitors = ["203.0.113.7", "2001:db8:7::1", "198.51.100.9"];
    visitors.map(|visitor| pattern.replace("ADDR", visitor) + "\n").concat()
}

#[test]
fn a_log_is_refused_with_a_recipe_that_works() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    for pattern in ACCESS_LOGS.iter().chain(&OTHER_LOGS) {
        home.write("log", &lines(pattern));
        for list in ["block", "allow"] {
            home.try_cli(&format!("{list} import log")).fails_with("uniq -c").says("fail2ban");
            assert_eq!(home.listed(list), [""; 0]);
        }
    }

    let heavy = format!("{}\n", ACCESS_LOGS[0].replace("ADDR", "203.0.113.99")).repeat(1001);
    home.write("access.log", &(lines(ACCESS_LOGS[0]) + &heavy));
    let refusal = home.try_cli("block import access.log --force").fails_with("access log").stderr;
    let recipe = refusal.split('`').nth(1).unwrap();
    network.server.sh(&format!(
        "cd {0}; export FLOODWALL_HOME={0} PATH={1}:$PATH; {recipe}",
        home.path().display(),
        rig::binary().parent().unwrap().display()
    ));
    assert_eq!(home.listed("block"), ["203.0.113.99"]);

    // Lists may give a date or a request as their evidence.
    home.write("list", &lines("ADDR # [29/Dec/2026:04:17:07 +0000] GET /.env 404"));
    assert_eq!(home.json("block import list")["entries"], 3);
    home.write("list", &lines("ADDR,GET,/.env,404"));
    home.try_cli("block import list").fails_with("add --force");
    home.cli("feed check list").says("looks like a log");
    assert_eq!(home.json("block import list --force")["entries"], 3);
}

#[test]
fn a_list_that_is_cut_off_inside_a_length_needs_force() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    for (cut, whole, family) in
        [("103.4.121.0/2", "64.0.0.0/2", "IPv4"), ("3001:db8:7::/4", "3000::/4", "IPv6")]
    {
        home.write("list", &format!("203.0.113.0/24\n{cut}"));
        for list in ["block", "allow"] {
            home.try_cli(&format!("{list} import list"))
                .fails_with(&format!("% of {family}, and the limit is 20%"))
                .says(&format!("list:2: `{cut}` has host bits, and is read as all of {whole}"));
            assert_eq!(home.listed(list), [""; 0]);
            home.cli(&format!("{list} import list --force"));
            assert!(home.listed(list).contains(&whole.to_owned()));
            home.cli(&format!("{list} remove --all"));
        }
        home.cli("feed check list").says("the limit is 20%");
    }

    // Many prefixes add up, and those that no stranger can have do not count.
    home.write("list", &(11..70).map(|it| format!("{it}.0.0.0/8\n")).collect::<Vec<_>>().concat());
    home.try_cli("block import list").fails_with("the limit is 20%");
    home.write("list", "10.0.0.0/8\n224.0.0.0/3\nfc00::/7\n11.0.0.0/8\n");
    assert_eq!(home.cli("allow import list").stderr, "");
}

#[test]
fn host_bits_in_a_wide_prefix_are_pointed_out_wherever_it_is_written() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let agent = home.start();
    for (written, read_as) in [
        ("103.4.121.0/12", Some("103.0.0.0/12")),
        ("2001:db9:7::1/32", Some("2001:db9::/32")),
        ("::ffff:103.4.121.0/112", Some("103.4.0.0/16")),
        ("103.4.121.7/24", None),
        ("2001:db9:7::1/64", None),
        ("103.0.0.0/12", None),
    ] {
        home.write("plain", &format!("# a list\n{written} ; SBL1\n"));
        home.write("json", &format!("[\n{{\"cidr\": \"{}\"}}]", written.replace('/', "\\/")));
        home.write("lists.toml", &format!("allow = \"{written}\""));
        home.write("rule.toml", &rule("a", &format!("from = [\"{written}\"]\naction = \"drop\"")));
        for command in [
            &format!("block add {written}"),
            &format!("allow add {written}"),
            "block import plain",
            "feed check json",
            "check lists.toml",
            "check rule.toml",
        ] {
            let said = home.cli(command).stderr;
            match read_as {
                Some(range) => {
                    assert!(said.contains(&format!("read as all of {range}")), "{command}: {said}");
                }
                None => assert_eq!(said, "", "{command}"),
            }
        }
    }
    for masked in ["103.4.121.0/255.255.0.0", "103.4.121.0 255.255.0.0", "bad:103.4.121.0 / 16"] {
        home.write("list", &format!("{masked}\n{masked}\n"));
        home.cli("feed check list").says("list:2:").says("read as all of 103.4.0.0/16");
    }
    home.write_policy("feed = [{ name = \"f\", action = \"block\", file = \"list\" }]");
    home.cli("reload");
    assert!(agent.log().contains("feed `f`, line 1: `103.4.121.0/16` has host bits"));
}

#[test]
fn a_total_that_can_refuse_a_proxys_health_checks_is_warned_of() {
    let host = Host::default();
    let home = Home::new(&host, "");
    let warnings = |policy: String| {
        home.write_policy(&policy);
        home.json("check policy.toml")["warnings"].clone()
    };
    let web =
        |keys: &str| rule("web", &format!("ports = 443\ntotal.connections = \"100/s\"\n{keys}"));
    for proxy in ["10.0.0.5", "2001:db8:5::/48"] {
        let proxies = format!("proxies = \"{proxy}\"\n");
        let warned = warnings(proxies.clone() + &web("")).to_string();
        assert!(warned.contains("rule `web`") && warned.contains("health checks"), "{warned}");

        let health =
            rule("health", &format!("ports = 8081\nfrom = \"{proxy}\"\naction = \"pass\""));
        for rules in [health + &web(""), web("mode = \"observe\""), web("from = \"192.0.2.0/24\"")]
        {
            assert_eq!(warnings(proxies.clone() + &rules), json!([]), "{rules}");
        }
    }
    assert_eq!(warnings(web("")), json!([]));
}
