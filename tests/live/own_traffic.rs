//! Replies to what the host or its containers opened are never refused, and nothing else is one.

use std::{net::SocketAddr, time::Instant};

use rig::{
    Family, Home, Host, Network, Packet, address, eventually, rule,
    traffic::{self, Echo, PATIENCE, SILENCE, Wire, any},
};

use crate::{ECHO, server};

const LIMIT: &str = "per-source.packets = \"100/s\"";
const DROP: &str = "action = \"drop\"";

fn peer(family: Family, port: u16) -> SocketAddr {
    (address(family, 2), port).into()
}

fn resolver(network: &Network) -> [Echo; 2] {
    Family::ALL
        .map(|family| Echo::on(traffic::udp_socket(&network.clients, address(family, 2), 53)))
}

fn downloads_and_queries_get_through(treatment: &str) {
    let network = Network::default();
    let container = network.add_container();
    let home = Home::new(&network.server, &rule("all", treatment));
    let (_agent, _origin, _resolver) =
        (home.start(), traffic::file_server(&network.clients, 80), resolver(&network));

    for (host, family) in [
        (&network.server, Family::V4),
        (&container, Family::V6),
        (&container, Family::V4),
        (&network.server, Family::V6),
    ] {
        let mut stream = traffic::connect(host, any(family), peer(family, 80), PATIENCE).unwrap();
        traffic::download(&mut stream, 1_000_000_000).unwrap();
        assert!(
            host.sh(&format!("ping -q -f -c 300 {}", address(family, 2))).contains(" 300 received")
        );
    }
    assert_eq!(home.packets("dropped"), 0);

    // The flood forges the resolver's own address, and sprays the ports that queries come from.
    let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
    let flood = Wire::new(&network.clients).flood(move |n| {
        Packet::udp(address(Family::ALL[n as usize % 2], 2), 53, random.u16(32_768..61_000)).frame()
    });
    eventually("the flood is refused", || home.packets("dropped") > 1000);
    for host in [&network.server, &container] {
        host.run(|| {
            for family in Family::ALL.into_iter().cycle().take(5000) {
                let socket = std::net::UdpSocket::bind((any(family), 0)).unwrap();
                assert!(
                    traffic::echoes(&socket, peer(family, 53), 8, PATIENCE),
                    "an answer was lost"
                );
            }
        });
    }
    flood.finish();
    assert!(
        home.packets("rules/0/passed") as f64
            <= 2.0 * 100.0 * (1.0 + start.elapsed().as_secs_f64()) + 20.0
    );
}

#[test]
fn downloads_and_queries_get_through_a_limit_on_everything() {
    downloads_and_queries_get_through(LIMIT);
}

#[test]
fn downloads_and_queries_get_through_a_rule_that_drops_everything() {
    downloads_and_queries_get_through(DROP);
}

#[test]
fn connections_from_before_the_filter_keep_their_direction() {
    let network = Network::default();
    let container = network.add_container();
    let _servers = [(&network.clients, 80), (&network.server, 80), (&container, 8080)]
        .map(|(host, port)| traffic::file_server(host, port));
    let _resolver = resolver(&network);
    let (mut opened, mut accepted, mut queries) = (Vec::new(), Vec::new(), Vec::new());
    for family in Family::ALL {
        for (host, port) in [(&network.server, 80), (&container, 8080)] {
            opened.push(traffic::connect(host, any(family), peer(family, 80), PATIENCE).unwrap());
            accepted.push(
                traffic::connect(
                    &network.clients,
                    address(family, 3),
                    server(family, port),
                    PATIENCE,
                )
                .unwrap(),
            );
            let socket = traffic::udp_socket(host, any(family), 0);
            assert!(traffic::echoes(&socket, peer(family, 53), 8, PATIENCE));
            queries.push((family, socket));
        }
    }

    let home = Home::new(&network.server, &rule("all", DROP));
    let _agent = home.start();
    opened.iter_mut().for_each(|stream| traffic::download(stream, 1_000_000).unwrap());
    assert!(queries.iter().all(|(family, socket)| traffic::echoes(
        socket,
        peer(*family, 53),
        8,
        PATIENCE
    )));
    for stream in &mut accepted {
        stream.set_read_timeout(Some(SILENCE)).unwrap();
        traffic::download(stream, 1).unwrap_err();
    }
}

mod every_kernel {
    use super::*;

    #[test]
    fn without_connection_tracking_the_sockets_tell_who_opened() {
        let network = Network::default();
        let _servers =
            [&network.clients, &network.server].map(|host| traffic::file_server(host, 80));
        let connect = |family| {
            traffic::connect(&network.server, any(family), peer(family, 80), PATIENCE).unwrap()
        };
        let before = Family::ALL.map(connect);
        let mut accepted =
            traffic::connect(&network.clients, any(Family::V4), server(Family::V4, 80), PATIENCE)
                .unwrap();

        let home = Home::new(&network.server, &rule("all", DROP));
        let _agent = home.start();
        for mut stream in before.into_iter().chain(Family::ALL.map(connect)) {
            traffic::download(&mut stream, 1_000_000).unwrap();
        }
        accepted.set_read_timeout(Some(SILENCE)).unwrap();
        traffic::download(&mut accepted, 1).unwrap_err();
    }
}

/// Floods an echo server from a socket that has had an answer, and checks that the limit holds.
fn assert_stays_limited(clients: &Host, echo: &Echo, to: SocketAddr) {
    let from = address(Family::of(to.ip()), 3);
    let (socket, start) = (traffic::udp_socket(clients, from, 0), Instant::now());
    assert!(traffic::echoes(&socket, to, 8, PATIENCE));
    for _ in 0..5000 {
        socket.send_to(b"flood", to).unwrap();
        std::thread::sleep(std::time::Duration::from_micros(100));
    }
    let (received, allowed) = (echo.received(from), 101.0 + 100.0 * start.elapsed().as_secs_f64());
    assert!(
        received > 1 && received < 5000 && received as f64 <= allowed,
        "{received} reached {to}"
    );
}

#[test]
fn a_client_of_an_echo_server_stays_limited_while_spoofing_overflows_the_tables() {
    let network = Network::default();
    let container = network.add_container();
    // Answers to the spoofed sources end here, without a search for their neighbours.
    network.server.sh("ip route add 198.19.0.0/16 via 198.18.0.4; ip route add 2001:db8:1::/48 via 2001:db8:0:4::1");
    let tables = "tables = { buckets = 1024, heard-flows = 64, opened-flows = 64 }\n";
    for (host, port) in [(&network.server, ECHO), (&container, 8080)] {
        let home = Home::new(&network.server, &(tables.to_owned() + &rule("all", LIMIT)));
        let (_agent, echo) = (home.start(), Echo::new(host, port));
        let _flood = Wire::new(&network.clients).flood(move |n| {
            Packet::udp(address(Family::ALL[n as usize % 2], 0x1_0000 + n as u32 % 0xffff), 1, port)
                .frame()
        });
        eventually("the tables overflow", || home.packets("passed") > 10_000);
        Family::ALL
            .into_iter()
            .for_each(|family| assert_stays_limited(&network.clients, &echo, server(family, port)));
    }
}

#[test]
fn on_a_router_with_both_sides_filtered_nobody_is_exempt() {
    let network = Network::default();
    let inside = network.add_container();
    let home = Home::new(&network.server, &rule("all", LIMIT));
    let _agent = home.start_with(&mut home.command("run eth0 docker0 --policy policy.toml"));
    let (echo, _files) = (Echo::new(&inside, 8080), traffic::file_server(&inside, 8080));
    for family in Family::ALL {
        let mut stream =
            traffic::connect(&network.clients, address(family, 2), server(family, 8080), PATIENCE)
                .unwrap();
        traffic::download(&mut stream, 1000).unwrap();
        assert_stays_limited(&network.clients, &echo, server(family, 8080));
    }
    assert_eq!(home.packets("reasons/reply/passed"), 0);
}
