//! Real TLS clients and nginx, with rules by hostname.

use std::{
    fs,
    io::{ErrorKind, Read, Write},
};

use rig::{
    Family, Home, Host, Network, address, eventually,
    hello::{TlsServer, greet, hello},
    real_data, rule,
    traffic::{self, PATIENCE},
};
use serde_json::{Value, json};

use crate::server;

const KEY: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

fn policy(names: &str) -> String {
    let sections = format!(
        "hostname = [{{ {names}, action = \"pass\" }}, {{ match = \"*\", action = \"drop\" }}]"
    );
    rule("web", &format!("protocol = \"tcp\"\nports = [80, 443, 8080]\n{sections}"))
}

fn greets(
    network: &Network,
    family: Family,
    port: u16,
    name: &[u8],
    seed: u64,
) -> Result<(), ErrorKind> {
    let hello = hello(Some(name), seed);
    greet(&network.clients, address(family, 2), server(family, port), &hello, PATIENCE)
        .map_err(|it| it.kind())
}

fn is_served(network: &Network, name: &str) -> bool {
    greets(network, Family::V4, 443, name.as_bytes(), 0).is_ok()
}

/// Counts the segments in which a host sends a TLS handshake record.
fn count_handshakes(host: &Host) -> impl Fn() -> u64 {
    host.sh("nft 'add table inet seen; add counter inet seen tls
             add chain inet seen out { type filter hook output priority 0; }
             add rule inet seen out meta l4proto tcp @ih,0,16 0x1603 counter name tls'");
    || {
        let listing: Value =
            serde_json::from_str(&host.sh("nft --json list counter inet seen tls")).unwrap();
        listing["nftables"][1]["counter"]["packets"].as_u64().unwrap()
    }
}

#[test]
fn a_known_name_is_served_and_an_unknown_one_costs_nginx_no_handshake() {
    let network = Network::default();
    let container = network.add_container();
    let _servers = [&network.server, &container].map(|host| TlsServer::start(host, KEY));
    let counts = [&network.server, &container].map(count_handshakes);
    let handshakes = || counts[0]() + counts[1]();
    assert!(is_served(&network, "evil.example") && handshakes() > 0, "nginx itself takes any name");

    for attach in ["native", "generic"] {
        let home = Home::new(
            &network.server,
            &format!("attach = \"{attach}\"\n{}", policy("match = \"*.good.example\"")),
        );
        let _agent = home.start();
        for (family, port) in
            [(Family::V4, 443), (Family::V6, 443), (Family::V4, 8080), (Family::V6, 8080)]
        {
            let to = server(family, port);
            let curl = |url: &str| {
                network
                    .clients
                    .try_sh(&format!("curl -ksS --noproxy '*' -m 9 --connect-to ::{to} {url}"))
            };
            let openssl = |name| {
                network.clients.try_sh(&format!(
                    "timeout 9 openssl s_client -brief -connect {to} {name} </dev/null"
                ))
            };
            curl("https://www.good.example/").ok().says("served www.good.example");
            openssl("-servername WWW.good.example -tls1_2").ok().says("CONNECTION ESTABLISHED");
            // The seeds put the name in either segment.
            (0..4).for_each(|seed| {
                assert_eq!(greets(&network, family, port, b"a.good.example", seed), Ok(()));
            });

            let before = handshakes();
            curl("https://evil.example/").says("reset by peer");
            assert_eq!(openssl("-noservername").code, Some(1));
            for seed in 0..4 {
                assert_eq!(
                    greets(&network, family, port, b"evil.example", seed),
                    Err(ErrorKind::ConnectionReset)
                );
            }
            assert_eq!(handshakes(), before);
        }
        for host in [&network.server, &container] {
            eventually("no socket is left", || {
                host.sh("ss -Htn state established state syn-recv").is_empty()
            });
        }
        network.clients.try_sh("curl -sS --noproxy '*' http://198.18.0.1/").ok().says("served");
        assert_eq!(home.packets("reasons/hostname-drop/dropped"), 24);
        assert_eq!(home.packets("reasons/hello-unfollowed/passed"), 0);
    }
}

#[test]
fn a_file_of_names_is_followed_and_its_last_good_version_outlives_a_restart() {
    let network = Network::default();
    let _server = TlsServer::start(&network.server, KEY);
    let home = Home::new(&network.server, &policy("match-file = \"names.txt\""));
    home.try_cli("check policy.toml").fails_with("names.txt");
    home.write("names.txt", "\u{feff}Hostname\r\nA.example\r\n");
    home.cli("check policy.toml").says("UDP port 443 is open").says("1 name from files");
    let agent = home.start();
    assert!(is_served(&network, "a.example") && !is_served(&network, "b.example"));

    home.write("names.txt", "b.example\n");
    eventually("the new name is served", || is_served(&network, "b.example"));
    assert!(!is_served(&network, "a.example"));
    home.write("names.txt", "");
    eventually("the agent warns", || home.cli("status").stdout.contains("has turned empty"));

    fs::remove_file(home.path().join("names.txt")).unwrap();
    drop(agent);
    let _agent = home.start();
    home.cli("status").says("the last good names stay in force");
    assert!(is_served(&network, "b.example") && !is_served(&network, "a.example"));
}

#[test]
fn names_are_shown_escaped_and_an_older_connection_has_no_hello() {
    let network = Network::default();
    let _server = TlsServer::start(&network.server, KEY);
    let mut older = traffic::connect(
        &network.clients,
        address(Family::V4, 2),
        server(Family::V4, 80),
        PATIENCE,
    )
    .unwrap();
    let home =
        Home::new(&network.server, &(policy("match = \"good.example\"") + "unfollowed = \"drop\""));
    let _agent = home.start();
    older.write_all(&hello(Some(b"evil.example"), 0)).unwrap();
    assert!(older.read_exact(&mut [0]).is_ok(), "nginx answers with an error");

    let shown = r"\x1b[2j\xff.example";
    assert!(is_served(&network, "Good.Example"));
    eventually("top has the name", || {
        assert!(greets(&network, Family::V6, 443, b"\x1b[2J\xff.example", 0).is_err());
        home.cli("top").stdout.contains(shown)
    });
    let stats = home.json("stats");
    assert!(stats["hostnames"].as_array().unwrap().contains(&json!({ "name": "good.example", "passed": 1, "dropped": 0, "would_drop": 0, "estimated": false })));
    assert_eq!(stats["rules"][0]["hostnames"][0]["passed"]["packets"], 1);
    home.cli("stats").says(shown).says("web: *");
    home.cli("why --hostname GOOD.example").says("passed (hello)");
    home.cli(&format!("why --hostname {shown} --port 443"))
        .says("dropped (hostname-drop)")
        .says("s ago");
}

#[test]
#[cfg_attr(not(real_data), ignore = "needs shared/data beside the checkout")]
fn real_captures_give_their_names() {
    let host = Host::default();
    let home = Home::new(&host, &policy("match = \"*.google.com\""));
    let manifest: Vec<Value> =
        serde_json::from_slice(&fs::read(real_data("manifest.json")).unwrap()).unwrap();
    let with_names: Vec<_> = manifest.iter().filter(|it| it["sni"].get(0).is_some()).collect();
    assert_eq!(with_names.len(), 4);
    for capture in with_names {
        let file = real_data(capture["file"].as_str().unwrap());
        let report = home.json(&format!("replay {} --policy policy.toml", file.display()));
        let names = report["stats"]["hostnames"].as_array().unwrap();
        assert_eq!(
            json!(names.iter().map(|it| &it["name"]).collect::<Vec<_>>()),
            capture["sni_tcp"]
        );
        assert_eq!(report["dropped"] != 0, capture["sni_tcp"][0] == "google.de", "{report}");
    }
}
