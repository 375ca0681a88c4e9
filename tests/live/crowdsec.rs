//! floodwall as a bouncer of the real CrowdSec.

use rig::{CrowdSec, Family, Home, Network, address, eventually, traffic::Echo};
use serde_json::Value;

use crate::{
    ECHO,
    feeds::{assert_heard, first_feed},
};

fn ban(crowdsec: &CrowdSec, client: u32, options: &str) {
    crowdsec.cscli(&format!("decisions add --ip {} {options}", address(Family::V4, client)));
    crowdsec.cscli(&format!("decisions add --range {}/128 {options}", address(Family::V6, client)));
}

/// One poll, and then the count of decisions.
fn poll(home: &Home) -> Value {
    home.cli("feed refresh crowdsec");
    first_feed(home)["entries"].clone()
}

#[test]
fn each_decision_applies_and_ends_within_one_poll_and_an_address_stays_blocked_until_its_last() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    let crowdsec = CrowdSec::new(&network.server);
    let _api = crowdsec.start();
    let home = Home::new(&network.server, &format!("{}refresh = \"1h\"", CrowdSec::POLICY));
    home.write("crowdsec.key", &format!("\u{feff}{}\r\n", crowdsec.key));
    let _agent = home.start();
    assert_eq!(poll(&home), 0);

    ban(&crowdsec, 2, "--duration 1h --reason short");
    ban(&crowdsec, 2, "--duration 9h --reason long");
    ban(&crowdsec, 3, "--type captcha");
    crowdsec.cscli("decisions add --range 0.0.0.0/1");
    assert_eq!(poll(&home), 4);
    assert_heard(&network, [false, true, true]);
    home.cli("feed list").says("skipped 1 decision");
    assert_eq!(home.cli("block list --format plain").stdout.lines().count(), 2);

    let delete = |reason: &str| {
        let rows = crowdsec.cscli(&format!("decisions list --scenario {reason}"));
        for id in rows.lines().skip(1).filter_map(|row| row.split(',').next()) {
            crowdsec.cscli(&format!("decisions delete --id {id}"));
        }
    };
    delete("long");
    assert_eq!(poll(&home), 2);
    assert_heard(&network, [false, true, true]);
    delete("short");
    assert_eq!(poll(&home), 0);
    assert_heard(&network, [true; 3]);
}

#[test]
fn decisions_outlast_the_api_and_a_reboot_but_not_their_duration() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    let crowdsec = CrowdSec::new(&network.server);
    let api = crowdsec.start();
    let home = Home::new(&network.server, &format!("{}refresh = \"1s\"", CrowdSec::POLICY));
    home.write("crowdsec.key", "wrong-secret");
    let agent = home.start();
    eventually("the key is refused", || {
        home.cli("status").stdout.contains("it refused the key in")
    });
    assert!(!agent.log().contains("wrong-secret"));

    home.write("crowdsec.key", &crowdsec.key);
    ban(&crowdsec, 2, "--duration 1h");
    ban(&crowdsec, 3, "--duration 8s");
    assert_eq!(poll(&home), 4);
    drop((api, agent));
    home.cli("detach");
    let _agent = home.start();
    eventually("the short ones end", || first_feed(&home)["entries"] == 2);
    assert_heard(&network, [false, true, true]);
    home.cli("status").says("feed `crowdsec` keeps its last good copy");

    let _api = crowdsec.start();
    crowdsec.cscli("decisions delete --all");
    eventually("the deletion applies", || first_feed(&home)["entries"] == 0);
    assert_eq!(first_feed(&home)["error"], Value::Null);
}
