//! Limits and lists, as real clients meet them.

use std::{
    net::IpAddr,
    thread,
    time::{Duration, Instant},
};

use rig::{
    Family, Home, Network, address, eventually, rule,
    traffic::{self, Echo, PATIENCE, Wire},
};

use crate::{ECHO, assert_reaches, both, server};

#[test]
fn a_flooder_is_held_to_its_rate_while_another_client_is_untouched() {
    let network = Network::default();
    let home = Home::new(
        &network.server,
        &rule("echo", "ports = 7\nper-source.packets = \"500/s burst 250\""),
    );
    let (_agent, echo) = (home.start(), Echo::new(&network.server, ECHO));
    for family in Family::ALL {
        let (flooder, client) =
            (address(family, 2), traffic::udp_socket(&network.clients, address(family, 3), 0));
        assert!(traffic::echoes(&client, server(family, ECHO), 8, PATIENCE));
        let socket = traffic::udp_socket(&network.clients, flooder, 0);

        let start = Instant::now();
        let flood = traffic::Background::repeat(move |_| {
            drop(socket.send_to(b"flood", server(family, ECHO)));
        });
        for _ in 0..200 {
            assert!(traffic::echoes(&client, server(family, ECHO), 8, PATIENCE));
            thread::sleep(Duration::from_millis(10));
        }
        let sent = flood.finish();
        let allowed = 250.0 + 500.0 * start.elapsed().as_secs_f64();
        assert!(traffic::echoes(&client, server(family, ECHO), 8, PATIENCE));

        let share = echo.received(flooder) as f64 / allowed;
        assert!(
            sent as f64 > 5.0 * allowed && (0.9..1.01).contains(&share),
            "{share} of {allowed}, of {sent} sent"
        );
    }
}

#[test]
fn a_prefix_blocks_exactly_its_addresses_and_outlasts_a_nested_one() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (_agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    for (wide, nested, addresses, prefix) in [
        (
            "198.18.16.0/20",
            "198.18.17.0/24",
            ["198.18.15.255", "198.18.16.0", "198.18.17.1", "198.18.31.255", "198.18.32.0"],
            15,
        ),
        (
            "2001:db8:1::1000/116",
            "2001:db8:1::1100/120",
            [
                "2001:db8:1::fff",
                "2001:db8:1::1000",
                "2001:db8:1::1101",
                "2001:db8:1::1fff",
                "2001:db8:1::2000",
            ],
            32,
        ),
    ] {
        let addresses: [IpAddr; 5] = addresses.map(|it| it.parse().unwrap());
        network.clients.add("eth0", addresses.to_vec(), prefix);
        let expect = |reaches: [bool; 5]| {
            addresses
                .into_iter()
                .zip(reaches)
                .for_each(|(from, it)| assert_reaches(&network, from, it));
        };

        home.cli(&format!("block add {wide} {nested}"));
        home.cli(&format!("block remove {nested}")).says(&format!("still covered by {wide}"));
        expect([true, false, false, false, true]);
        home.cli(&format!("block remove {wide}"));
        expect([true; 5]);
    }
}

#[test]
fn a_timed_block_ends_on_time_with_the_agent_dead() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    let asked = Instant::now();
    home.cli(&format!("block add {} --for 2s", both(2)));
    let answered = Instant::now();
    drop(agent);

    let sockets =
        Family::ALL.map(|family| traffic::udp_socket(&network.clients, address(family, 2), 0));
    // A slow machine may send late, but can never be answered early.
    while answered.elapsed() < Duration::from_millis(2020) {
        for (family, socket) in Family::ALL.into_iter().zip(&sockets) {
            let echoed =
                traffic::echoes(socket, server(family, ECHO), 8, Duration::from_millis(10));
            assert!(
                !echoed || asked.elapsed() > Duration::from_millis(1980),
                "it ended after {:?}",
                asked.elapsed()
            );
        }
    }
    Family::ALL.into_iter().for_each(|family| assert_reaches(&network, address(family, 2), true));
}

#[test]
fn a_block_ends_an_established_connection() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (_agent, _files) = (home.start(), traffic::file_server(&network.server, 80));
    for family in Family::ALL {
        let mut stream =
            traffic::connect(&network.clients, address(family, 2), server(family, 80), PATIENCE)
                .unwrap();
        traffic::download(&mut stream, 1000).unwrap();
        home.cli(&format!("block add {}", address(family, 2)));
        stream.set_read_timeout(Some(traffic::SILENCE)).unwrap();
        traffic::download(&mut stream, 1000).unwrap_err();
    }
}

#[test]
fn with_everything_blocked_an_allowed_peer_is_found_and_its_path_mtu_learnt() {
    // The peer is behind the clients' host, which routes to it over a narrower link.
    let (network, peer) = (Network::default(), rig::Host::default());
    network.clients.0.join("far", &peer.0, "eth0").unwrap();
    network.clients.sh(
        "ip addr add 203.0.113.1/24 dev far; ip addr add fd01::1/64 dev far; ip link set far mtu 1280
         echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding",
    );
    peer.sh("ip addr add 203.0.113.2/24 dev eth0; ip addr add fd01::2/64 dev eth0
             ip route add default via 203.0.113.1; ip route add default via fd01::1");
    network.server.sh(
        "ip route add 203.0.113.0/24 via 198.18.0.2; ip route add fd01::/64 via 2001:db8:0:2::1",
    );
    let home = Home::new(
        &network.server,
        "allow = [\"203.0.113.2\", \"fd01::2\"]\nblock = [\"0.0.0.0/0\", \"::/0\"]",
    );
    let (_agent, _files) = (home.start(), traffic::file_server(&network.server, 80));

    let errors = Family::ALL.map(|family| {
        rig::Packet::too_big(
            address(family, 9),
            &rig::Packet::udp(address(family, 9), 1, 2).reversed(),
        )
        .frame()
    });
    let flood = Wire::new(&network.clients).flood(move |n| errors[n as usize % 2].clone());
    eventually("the flood has spent its budget", || home.packets("dropped") > 1000);
    for (family, own) in Family::ALL.into_iter().zip(["203.0.113.2", "fd01::2"]) {
        network.server.sh("ip neigh flush all");
        network.clients.sh("ip neigh flush all");
        let mut stream =
            traffic::connect(&peer, traffic::any(family), server(family, 80), PATIENCE).unwrap();
        traffic::download(&mut stream, 1_000_000).unwrap();
        assert!(network.server.sh(&format!("ip route get {own}")).contains("mtu 1280"));
    }
    flood.finish();
}

#[test]
fn large_datagrams_reassemble_during_a_flood_of_orphan_fragments() {
    let network = Network::default();
    let rules = rule("echo", "ports = 7\naction = \"pass\"")
        + &rule("ping", "protocol = \"icmp\"\naction = \"pass\"")
        + &rule("rest", "action = \"drop\"");
    let home = Home::new(&network.server, &rules);
    let (_agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    let _flood = Wire::new(&network.clients).flood(|n| {
        let source = address(
            Family::ALL[n as usize % 2],
            if n % 4 < 2 { 2 } else { 1000 + n as u32 % 60_000 },
        );
        rig::Packet::udp(source, 1, ECHO)
            .carrying(vec![0; 2800])
            .fragments(n as u16, 1400)
            .swap_remove(1)
    });
    // Unfiltered, these would have filled the kernel's reassembly memory several times over.
    eventually("the flood is under way", || {
        home.packets("reasons/orphan-fragment-budget/dropped") > 20_000
    });

    for family in Family::ALL {
        let socket = traffic::udp_socket(&network.clients, address(family, 3), 0);
        assert!((0..200).all(|_| traffic::echoes(&socket, server(family, ECHO), 4096, PATIENCE)));
        let ping = |from, to| {
            format!(
                "ping -q -s 4000 -c 20 -i 0.01 -W 10 -I {} {}",
                address(family, from),
                address(family, to)
            )
        };
        assert!(network.clients.sh(&ping(3, 1)).contains(" 20 received"));
        assert!(network.server.sh(&ping(1, 3)).contains(" 20 received"));
    }
}
