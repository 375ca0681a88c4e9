//! `floodwall doctor` on a host that forwards ports to containers.

use std::net::TcpListener;

use rig::{Home, Network, rule};

/// The warnings on forwarding, with their remedies, for a policy of one rule.
fn warnings(home: &Home, keys: &str) -> Vec<String> {
    home.write_policy(&rule("web", &format!("{keys}\naction = \"drop\"")));
    let report = home.json("doctor eth0 --policy policy.toml");
    let findings = report["host"].as_array().unwrap().iter();
    let warned = findings.filter(|it| it["topic"] == "forwarding" && it["level"] == "warning");
    warned.map(|it| format!("{} {}", it["detail"], it["remedy"])).collect()
}

#[test]
fn a_rule_that_names_a_containers_port_or_address_is_pointed_out() {
    let network = Network::default();
    network.server.sh("nft 'add table inet nat
         add chain inet nat in { type nat hook prerouting priority -100; }
         add rule inet nat in tcp dport 8080 dnat ip to 172.17.0.2:80
         add rule inet nat in meta l4proto { tcp, udp } th dport 5353 dnat ip6 to [fd00::2]:53
         add rule inet nat in tcp dport 443 redirect to :8443
         add rule inet nat in tcp dport 2222 dnat ip to 172.17.0.3:22'");
    let _own_sshd = network.server.run(|| TcpListener::bind("[::]:22").unwrap());
    let home = Home::new(&network.server, "");

    for (keys, expected) in [
        ("ports = 80", "put 8080 in its `ports`"),
        ("protocol = \"udp\"\nports = 53", "put 5353 in its `ports`"),
        ("ports = 8443", "put 443 in its `ports`"),
        ("to = \"fd00::2\"", "has fd00::2 in `to`"),
    ] {
        let found = warnings(&home, keys);
        assert!(found.len() == 1 && found[0].contains(expected), "{keys}: {found:?}");
    }
    for keys in ["ports = [80, 8080]", "protocol = \"udp\"\nports = 80", "ports = 22"] {
        assert_eq!(warnings(&home, keys), [""; 0], "{keys}");
    }
}
