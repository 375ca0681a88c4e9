//! A running agent's `[geo]` files.

use std::fs;

use nix::sys::signal::Signal;
use rig::{
    Family, Home, Network, Packet, address, eventually,
    geo::database,
    rule,
    traffic::{Echo, Wire},
};
use serde_json::json;

use crate::{ECHO, assert_reaches};

/// Test addresses 2 and 3 are in these countries, and both in one AS.
fn located_in(countries: [&str; 2]) -> Vec<u8> {
    database(Family::ALL.into_iter().zip([32, 64]).flat_map(|(family, length)| {
        let record = |code| json!({"country_code": code, "asn": "AS64500"});
        (2..).zip(countries).map(move |(n, code)| ((address(family, n), length), record(code)))
    }))
}

#[test]
fn a_replaced_file_applies_and_a_bad_one_leaves_the_last_good_across_a_restart() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    let abroad = rule("abroad", "ports = 7\nnot-from = \"country:NL\"\naction = \"drop\"");
    let home = Home::new(&network.server, &format!("geo.files = \"geo.mmdb\"\n{abroad}"));
    let write = |bytes: &[u8]| fs::write(home.path().join("geo.mmdb"), bytes).unwrap();
    let assert_only_served = |served| {
        for (family, n) in Family::ALL.into_iter().flat_map(|it| [(it, 2), (it, 3)]) {
            assert_reaches(&network, address(family, n), n == served);
        }
    };
    home.try_cli("check policy.toml").fails_with("geo.mmdb").says("No such file");
    write(&located_in(["NL", "DE"]));
    let agent = home.start();
    assert_only_served(2);

    let stranger = address(Family::V6, 3);
    home.cli(&format!("why {stranger} --protocol udp --port 7"))
        .says("dropped")
        .says("country:DE as:64500");
    let flood = Wire::new(&network.clients).flood(move |_| Packet::udp(stranger, 1, 7).frame());
    eventually("top has the flood's country", || home.json("top")["countries"][0]["name"] == "DE");
    let top = home.json("top");
    assert_eq!(top["autonomous_systems"][0]["name"], "64500");
    assert_eq!(
        [&top["sources"][0]["country"], &top["sources"][0]["asn"]],
        [&json!("DE"), &json!(64500)]
    );
    home.cli("top").says("country:DE as:64500").says("COUNTRY");
    drop(flood);

    write(&located_in(["DE", "NL"]));
    eventually("the new file applies", || agent.log().contains("geo files are in force"));
    assert_only_served(3);
    write(&located_in(["DE", "DE"]));
    eventually("half a database is refused", || agent.log().contains("no addresses any more"));
    write(&located_in(["NL", "DE"])[..200]);
    eventually("a cut file is refused", || home.try_cli("status").stdout.contains("cut short"));
    home.try_cli("reload").fails_with("cut short");
    assert_only_served(3);

    agent.stop(Signal::SIGINT);
    let agent = home.start();
    assert!(agent.log().contains("running the last good policy"), "{}", agent.log());
    assert_only_served(3);
    write(&located_in(["NL", "DE"]));
    eventually("the repaired file applies", || agent.log().contains("geo files are in force"));
    assert_only_served(2);
}
