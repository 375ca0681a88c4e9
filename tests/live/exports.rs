//! The block list as nginx and HAProxy read it.

use std::{net::TcpStream, process::Command};

use rig::{Daemon, Family, Home, Network, Packet, address, eventually, rule, traffic::Wire};

use crate::feeds::{feed, list};

const NGINX: &str = "daemon off; master_process off; pid pid; events {}
    http { access_log off; server { listen [::]:80 ipv6only=off; include denied; location / { empty_gif; } } }";
const HAPROXY: &str = "defaults\n mode http\n timeout client 5s\n timeout connect 5s\n timeout server 5s
frontend web\n bind :::81 v4v6\n http-request deny if { src -f blocked }\n http-request return status 200\n";

#[test]
fn balancers_refuse_what_is_blocked_or_banned_and_serve_what_is_allowed() {
    let network = Network::default();
    let limit = "protocol = \"udp\"\nper-source.packets = \"1/s\"\nban = { after = 5, within = \"1m\", for = \"1h\", spoofable = true }";
    let policy = rule("game", limit) + &feed("bad", "action = \"block\"\nfile = \"bad.txt\"");
    let home = Home::new(&network.server, &policy);
    home.write("bad.txt", &(list([4]) + "\n10.0.0.1"));
    let agent = home.start();
    assert_eq!(home.cli("block list --format nginx").stdout, "");
    for family in Family::ALL {
        let [first, allowed] = [2, 3].map(|n| address(family, n));
        home.cli(&format!("block add {first}-{allowed}"));
        home.cli(&format!("allow add {allowed}"));
    }
    home.cli("block add 192.0.2.1-192.0.2.3 --for 1h");
    let frame = Packet::udp(address(Family::V4, 99), 1, 9).frame();
    let wire = Wire::new(&network.clients);
    eventually("the flooder is banned", || {
        (0..20).for_each(|_| wire.send(&frame));
        home.cli("ban list").stdout.contains("198.18.0.99")
    });

    let plain = home.cli("block list --format plain").stdout;
    assert!(plain.starts_with("192.0.2.1\n192.0.2.2/31\n198.18.0.2\n198.18.0.99\n"), "{plain}");
    let with_feeds = home.cli("block list --format plain --with-feeds").stdout;
    assert!(
        with_feeds.contains("198.18.0.4\n") && !with_feeds.contains("10.0.0.1"),
        "{with_feeds}"
    );
    home.write("denied", &home.cli("block list --format nginx").stdout);
    home.write("blocked", &home.cli("block list --format haproxy").stdout);
    drop(agent);
    home.cli("detach");

    home.write("nginx.conf", NGINX);
    home.write("haproxy.cfg", HAPROXY);
    let commands =
        [("nginx -p . -c nginx.conf -e /dev/null", "-t", 80), ("haproxy -f haproxy.cfg", "-c", 81)];
    for (command, check, port) in commands {
        let inside = format!("cd {}; exec {command}", home.path().display());
        network.server.sh(&format!("{inside} {check}"));
        let _server = Daemon(network.server.spawn(Command::new("sh").args(["-c", &inside])));
        eventually("it listens", || {
            network.server.run(|| TcpStream::connect(("::1", port)).is_ok())
        });
        for family in Family::ALL {
            let status = |n| {
                let (from, to) = (address(family, n), crate::server(family, port));
                network.clients.sh(&format!(
                    "curl -sg --noproxy '*' -o /dev/null -w '%{{http_code}}' --interface {from} http://{to}/"
                ))
            };
            assert_eq!([2, 3, 4].map(status), ["403", "200", "200"], "{command}");
        }
    }
}
