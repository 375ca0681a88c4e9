//! Bans that real clients earn, the `ban` commands, and the warning about an unlisted proxy.

use std::{
    net::IpAddr,
    time::{Duration, SystemTime},
};

use floodwall::store::Store;
use rig::{
    Family, Home, Network, address, eventually, rule,
    traffic::{self, PATIENCE, SILENCE},
};
use serde_json::{Value, json};

use crate::{both, server};

fn policy(lengths: &str) -> String {
    let ban = format!("ban = {{ after = 10, within = \"1m\", for = [{lengths}] }}");
    rule("web", &format!("ports = 80\nper-source.connections = \"5/s\"\n{ban}"))
}

fn connects(network: &Network, from: IpAddr, wait: Duration) -> bool {
    traffic::connect(&network.clients, from, server(Family::of(from), 80), wait).is_ok()
}

/// Connects until it has been refused far more often than the policy allows. A slow machine needs
/// more tries for that, and an allowed client uses them all.
fn offend(network: &Network, n: u32) {
    for family in Family::ALL {
        let refused = |_: &u32| !connects(network, address(family, n), Duration::from_millis(5));
        (0..100).filter(refused).take(25).for_each(drop);
    }
}

fn bans(home: &Home) -> Vec<Value> {
    home.json("ban list")["entries"].as_array().unwrap().clone()
}

#[test]
fn three_offences_give_three_longer_bans_across_a_crash_and_a_reboot() {
    let network = Network::default();
    let _server = traffic::file_server(&network.server, 80);
    let home = Home::new(&network.server, &policy("\"1h\", \"2h\", \"3h\""));
    let offence = || {
        let began = SystemTime::now();
        offend(&network, 2);
        began
    };
    // Measured from the offence, since an agent may take seconds to start.
    let expect = |offence: u8, began: SystemTime| {
        let bans = bans(&home);
        assert_eq!(bans.iter().map(|it| &it["offence"]).collect::<Vec<_>>(), [offence; 2]);
        let end = humantime::parse_rfc3339(bans[0]["expires_at"].as_str().unwrap()).unwrap();
        assert!(end > began + Duration::from_mins(60 * u64::from(offence) - 1), "{bans:?}");
    };

    // The host is down for `hours`, which moves the stored bans back by as much.
    let reboot = |agent, hours| {
        drop(agent);
        home.cli("detach");
        let mut store = Store::open(&home.path().join("floodwall.db")).unwrap();
        let mut stored = store.bans().unwrap();
        stored.iter_mut().for_each(|ban| ban.until -= Duration::from_hours(hours));
        store.set_bans(&stored).unwrap();
        home.start()
    };

    let agent = home.start();
    expect(1, offence());
    let agent = reboot(agent, 1);
    assert!(bans(&home).is_empty());

    // The kernel bans with no agent.
    drop(agent);
    let began = offence();
    let agent = home.start();
    expect(2, began);

    let agent = reboot(agent, 2);
    let began = offence();
    expect(3, began);
    let _agent = reboot(agent, 0);
    expect(3, began);
    for family in Family::ALL {
        assert!(!connects(&network, address(family, 2), SILENCE));
        assert!(connects(&network, address(family, 3), PATIENCE));
    }
}

#[test]
fn a_ban_is_saved_unasked_spares_open_connections_and_can_be_lifted_for_good() {
    let network = Network::default();
    let _server = traffic::file_server(&network.server, 80);
    let home = Home::new(&network.server, &policy("\"1h\", \"2h\""));
    let agent = home.start();
    home.cli("ban list").says("nobody is banned");
    let from = address(Family::V6, 2);
    let mut open =
        traffic::connect(&network.clients, from, server(Family::V6, 80), PATIENCE).unwrap();

    offend(&network, 2);
    eventually("the bans are logged", || agent.log().contains("ban list"));
    traffic::download(&mut open, 1_000_000).unwrap();
    assert_eq!(home.listed("ban"), ["198.18.0.2", "2001:db8:0:2::/64"]);
    home.cli("ban list").says("new connections");
    home.cli("block remove 198.18.0.2").says("banned by rule `web`").says("ban remove 198.18.0.2");

    assert_eq!(home.json(&format!("ban remove {from}"))["changed"], true);
    assert_eq!(home.json(&format!("ban remove {from}"))["changed"], false);
    assert!(connects(&network, from, PATIENCE));
    drop(agent);
    home.cli("detach");
    let _agent = home.start();
    assert_eq!(home.listed("ban"), ["198.18.0.2"]);
}

#[test]
fn an_allowed_crawler_is_never_banned() {
    let network = Network::default();
    let _server = traffic::file_server(&network.server, 80);
    let home = Home::new(&network.server, &policy("\"1h\""));
    let _agent = home.start();
    home.cli(&format!("allow add {}", both(2)));
    offend(&network, 2);
    offend(&network, 3);
    assert_eq!(home.listed("ban"), ["198.18.0.3", "2001:db8:0:3::/64"]);
}

#[test]
fn a_source_with_most_of_a_rules_connections_is_pointed_out_until_it_is_listed() {
    let network = Network::default();
    let _server = traffic::file_server(&network.server, 80);
    let home = Home::new(&network.server, "");
    let agent = home.start();
    let visit = |n, count| {
        for _ in 0..count {
            let from = address(Family::V4, n);
            let stream = traffic::connect(&network.clients, from, server(Family::V4, 80), PATIENCE);
            traffic::download(&mut stream.unwrap(), 10).unwrap();
        }
    };
    for _ in 0..40 {
        [2, 3, 4].into_iter().for_each(|n| visit(n, 1));
    }
    assert_eq!(home.json("status")["warnings"], json!([]));

    visit(2, 100);
    let warning = "198.18.0.2 carries most of the connections of rule `builtin-tcp`";
    home.cli("status").says(warning).says("`proxies`");
    assert_eq!(agent.log().matches(warning).count(), 1);

    home.write_policy("proxies = \"198.18.0.2\"");
    home.cli("reload");
    assert_eq!(home.json("status")["warnings"], json!([]));
    home.cli("block add 198.18.0.0/30").says("a proxy is never blocked");
    visit(2, 600);
}

#[test]
fn a_source_that_earns_a_ban_is_not_suggested_as_a_proxy() {
    let network = Network::default();
    let _server = traffic::file_server(&network.server, 80);
    let ban = "ban = { after = 10, within = \"1m\", for = \"1h\" }";
    let keys = format!("ports = 80\nper-source.connections = \"50/m burst 50\"\n{ban}");
    let home = Home::new(&network.server, &rule("web", &keys));
    let agent = home.start();
    let from = address(Family::V6, 2);
    let connected = (0..40).filter(|_| connects(&network, from, SILENCE)).count();
    assert_eq!(connected, 40);
    home.cli("status");
    offend(&network, 2);
    assert!(home.listed("ban").contains(&"2001:db8:0:2::/64".to_owned()));
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(home.json("status")["warnings"], json!([]));
    assert!(!agent.log().contains("`proxies`"), "{}", agent.log());

    // An operator who lifts the ban may be looking for the cause.
    home.cli(&format!("ban remove {}", both(2)));
    eventually("it is suggested", || {
        connects(&network, from, SILENCE);
        std::thread::sleep(Duration::from_secs(1));
        home.cli("status").stdout.contains("list it under `proxies`")
    });
}

#[test]
fn the_history_has_bans_that_have_ended_or_were_lifted() {
    let network = Network::default();
    let _server = traffic::file_server(&network.server, 80);
    let home = Home::new(&network.server, &policy("\"1h\""));
    let _agent = home.start();
    offend(&network, 2);
    assert_eq!(bans(&home).len(), 2);
    home.cli("ban remove 198.18.0.2");
    assert_eq!(bans(&home).len(), 1);
    let history = home.cli("ban list --since 1h").stdout;
    let ended: Vec<_> = history
        .lines()
        .skip(1)
        .map(|it| (it.starts_with("198.18.0.2"), it.contains("(ended)")))
        .collect();
    assert!(ended.len() == 2 && ended.iter().all(|it| it.0 == it.1), "{history}");
    assert_eq!(home.json("ban list --since 2999-01-01")["entries"].as_array().unwrap().len(), 1);
}
