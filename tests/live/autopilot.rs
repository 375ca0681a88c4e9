//! The autopilot, with servers that really saturate. How soon and how well it acts is for the benchmark.

use std::{
    io::{Read, Write},
    net::{IpAddr, Ipv6Addr, TcpListener, TcpStream},
    thread,
    time::Duration,
};

use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    signal::Signal,
};
use rig::{
    Family, Home, Host, Network, Packet, address, captures, eventually, in_subnet, rule,
    servers::{INPUT, Nginx, Server},
    traffic::{self, Background, PATIENCE, SILENCE, Wire},
};
use serde_json::Value;

use crate::server;

const PORT: u16 = 8080;

fn service(home: &Home, name: &str) -> Value {
    home.try_cli(&format!("--json service show {name}")).json()
}

#[track_caller]
fn await_state(home: &Home, name: &str, state: &str) -> Value {
    eventually(&format!("{name} is {state}"), || {
        thread::sleep(Duration::from_millis(100));
        service(home, name)["state"] == state
    });
    service(home, name)
}

fn await_history(home: &Home, name: &str) {
    eventually("the usual load is known", || {
        service(home, name)["usual_per_second"].as_f64() > Some(0.0)
    });
}

/// It bears 500 datagrams a second.
fn game(host: &Host) -> Server {
    Server::game(host, PORT, Duration::from_millis(2))
}

/// Sends the game ten inputs a second.
fn player(network: &Network, family: Family) -> Background {
    let socket = traffic::udp_socket(&network.clients, address(family, 2), 4000);
    Background::repeat(move |_| {
        socket.send_to(INPUT, server(family, PORT)).unwrap();
        thread::sleep(Duration::from_millis(fastrand::u64(50..150)));
    })
}

fn junk(network: &Network, family: Family) -> Background {
    let wire = Wire::new(&network.clients);
    Background::repeat(move |_| {
        for _ in 0..20 {
            let source = in_subnet(family, fastrand::u32(1..500), fastrand::u32(5..250));
            wire.send(&Packet::udp(source, fastrand::u16(1024..), PORT).sized(100).frame());
        }
        thread::sleep(Duration::from_millis(4));
    })
}

fn is_served(network: &Network, from: IpAddr, wait: Duration) -> bool {
    let visit = || {
        let mut stream =
            traffic::connect(&network.clients, from, server(Family::of(from), PORT), wait)?;
        stream.set_read_timeout(Some(wait))?;
        stream.write_all(b"GET /health HTTP/1.1\r\nHost: test\r\n\r\n")?;
        stream.read_exact(&mut [0; 12])
    };
    visit().is_ok()
}

mod every_kernel {
    use super::*;

    #[test]
    fn a_flooded_game_is_protected_explained_and_let_go() {
        let (network, family) = (Network::default(), Family::V6);
        let (_game, home) = (game(&network.server), Home::new(&network.server, ""));
        let (agent, _player) = (home.start(), player(&network, family));
        await_history(&home, "udp/8080");
        thread::sleep(Duration::from_secs(5));
        let flood = junk(&network, family);
        assert!(await_state(&home, "udp/8080", "protected")["ceiling"].as_f64() < Some(1000.0));
        eventually("strangers are refused", || {
            home.packets("reasons/service-ceiling/dropped") > 100
        });

        let why = |source, port| {
            home.json(&format!("why {source} --protocol udp --port {PORT} --source-port {port}"))
        };
        eventually("a stranger is refused", || {
            why(address(family, 3), 1)["reason"] == "service-ceiling"
        });
        eventually("the player is not", || why(address(family, 2), 4000)["verdict"] == "passed");
        for command in ["service list", "service show udp/8080", "top", "why 192.0.2.1"] {
            home.cli(command).says("udp/8080 is protected, because");
        }
        drop(flood);
        assert_eq!(await_state(&home, "udp/8080", "calm")["ceiling"], Value::Null);
        assert!(agent.log().contains("udp/8080 is no longer protected"), "{}", agent.log());
        assert!(home.listed("block").is_empty() && home.listed("ban").is_empty());
    }
}

#[test]
fn a_containers_ceiling_outlasts_its_agent_and_ends_when_the_autopilot_is_turned_off() {
    let (network, name) = (Network::default(), "198.18.0.1:udp/8080");
    let container = network.add_container();
    let (_game, home) = (game(&container), Home::new(&network.server, ""));
    let (agent, _player) = (home.start(), player(&network, Family::V4));
    await_history(&home, name);
    let _flood = junk(&network, Family::V4);
    assert_eq!(await_state(&home, name, "protected")["server"], "container");

    let refused = || home.packets("reasons/service-ceiling/dropped");
    let before = refused();
    agent.stop(Signal::SIGKILL);
    thread::sleep(Duration::from_secs(3));
    let _agent = home.start();
    assert!(refused() > before + 3000);
    home.cli("service show udp/8080").says("the agent before this one");

    home.write_policy("auto.mode = \"off\"");
    home.cli("reload");
    let before = refused();
    home.cli("service list").says("the autopilot is off");
    thread::sleep(SILENCE);
    assert_eq!(refused(), before);
}

#[test]
fn observing_an_exception_and_a_pass_rule_each_refuse_nothing() {
    let network = Network::default();
    let (_game, home) = (game(&network.server), Home::new(&network.server, ""));
    let agent = home.start_with(&mut home.command("run eth0 --policy policy.toml --observe"));
    let _traffic = (player(&network, Family::V4), junk(&network, Family::V4));
    eventually("it would refuse", || home.packets("reasons/service-ceiling/would_drop") > 100);
    home.cli("service list").says("udp/8080 would be protected");
    assert_eq!(home.packets("dropped"), 0);
    drop(agent);

    for policy in [
        "auto.mode = \"Observe\"",
        "auto.except = \"UDP/8080\"",
        &rule("game", "ports = 8080\naction = \"pass\""),
    ] {
        home.cli("detach");
        home.write_policy(policy);
        let _agent = home.start();
        eventually("the flood has lasted", || {
            home.packets("passed") + home.packets("would_drop") > 8000
        });
        assert_eq!(home.packets("dropped"), 0, "{policy}");
    }
}

#[test]
fn holders_are_trimmed_and_capped_in_a_container_and_an_allowed_one_is_not() {
    let network = Network::default();
    network.clients.add_addresses("eth0", &(10..20).collect::<Vec<_>>());
    let container = network.add_container();
    let _nginx = Nginx::start(&container, 128, 1);
    let home = Home::new(&network.server, "allow = \"198.18.0.10\"");
    let _agent = home.start();
    let real = address(Family::V4, 2);
    eventually("it is found", || {
        is_served(&network, real, PATIENCE) && service(&home, "tcp/8080")["server"] == "container"
    });

    let hold = |n| {
        let mut stream = traffic::connect(
            &network.clients,
            address(Family::V4, n),
            server(Family::V4, PORT),
            SILENCE,
        )
        .ok()?;
        stream.write_all(b"GET / HTTP/1.1\r\n").ok().map(|()| stream)
    };
    let allowed: Vec<TcpStream> = (0..20).filter_map(|_| hold(10)).collect();
    let _held: Vec<_> = (11..20).cycle().take(120).filter_map(hold).collect();
    eventually("a client is served", || is_served(&network, real, SILENCE));
    let found = service(&home, "tcp/8080");
    assert!(
        found["closed_connections"].as_u64() > Some(20)
            && found["capped_sources"].as_u64() > Some(0),
        "{found:#}"
    );
    assert!(
        (11..20).any(|n| hold(n).is_none()) && home.packets("reasons/service-open/dropped") > 0
    );
    assert_eq!(
        container.sh("ss -Htn state established dst 198.18.0.10").lines().count(),
        allowed.len()
    );
}

#[test]
fn a_source_of_most_connections_is_a_proxy_after_a_reboot_too_and_a_flooder_is_none() {
    let network = Network::default();
    let (_nginx, home) = (Nginx::start(&network.server, 4096, 1), Home::new(&network.server, ""));
    let (agent, balancer) = (home.start(), address(Family::V6, 2));
    let wire = Wire::new(&network.clients);
    let limited = |source| {
        let before = home.packets("dropped");
        (0..3000).for_each(|port| {
            wire.send(&Packet::tcp(source, 1024 + port, PORT, Packet::SYN).frame());
        });
        home.packets("dropped") > before
    };
    eventually("it is taken for a proxy", || {
        thread::sleep(Duration::from_millis(200));
        is_served(&network, balancer, PATIENCE)
            && service(&home, "tcp/8080")["proxies"][0].is_string()
    });
    await_history(&home, "tcp/8080");
    agent.stop(Signal::SIGTERM);
    home.cli("detach");

    let _agent = home.start();
    eventually("it is remembered", || {
        service(&home, "tcp/8080")["proxies"][0] == "2001:db8:0:2::/64"
    });
    assert!(service(&home, "tcp/8080")["usual_per_second"].as_f64() > Some(0.0));
    assert!(!limited(balancer) && limited(address(Family::V4, 3)));
    // It is known at once at a total, which a forger keeps drained.
    home.write_policy(&rule(
        "web",
        "ports = 8080\ntotal.connections = \"100/s\"\nchallenge = false",
    ));
    home.cli("reload");
    let _flood = wire.flood(|n| {
        Packet::tcp(in_subnet(Family::V4, 1 + n as u32 % 400, 9), n as u16, PORT, Packet::SYN)
            .frame()
    });
    let verdict = |n| {
        home.json(&format!("why {} --protocol tcp --port {PORT}", address(Family::V6, n)))["verdict"].clone()
    };
    eventually("it goes before a stranger", || {
        (0..4).all(|_| verdict(3) == "dropped" && verdict(2) == "passed")
    });
}

#[test]
fn beyond_4096_services_the_busiest_are_watched_and_that_is_said() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let network = Network::default();
    let listen = |port| TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).unwrap();
    let _idle: Vec<_> = network.server.run(|| (1000..1000 + 4096).map(listen).collect());
    let (_nginx, home) = (Nginx::start(&network.server, 128, 1), Home::new(&network.server, ""));
    let _agent = home.start();
    let is_left_out = || home.json("service list")["unwatched"] == 1;
    eventually("the idle ones have every slot", is_left_out);
    assert!(service(&home, "tcp/8080")["state"].is_null());
    eventually("the one with clients is watched", || {
        is_served(&network, address(Family::V4, 2), PATIENCE)
            && service(&home, "tcp/8080")["state"].is_string()
    });
    assert_eq!(home.json("service list")["services"].as_array().unwrap().len(), 4096);
    home.cli("status").says("watches the busiest 4096 services, and not 1 other");
}

#[test]
fn a_damaged_file_costs_only_the_learning_and_a_wrong_name_says_what_is_right() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    home.write("autopilot.json", "{\"version\": 1, \"serv");
    let agent = home.start();
    home.cli("service list").says("no service has been found yet");
    assert!(agent.log().contains("the autopilot learns anew"));
    home.try_cli("service show tcp/1").fails_with("knows no service tcp/1");
    assert_eq!(home.try_cli("service show 443").says("like \"tcp/443\"").code, Some(2));
    home.write_policy("[auto]\nexcept = [\"sctp/9\"]");
    home.try_cli("reload").fails_with("policy.toml:2: auto.except: `sctp/9` is not a service");
}

/// Those of other link types are judged by the tests of `replay`.
#[test]
#[cfg_attr(not(real_data), ignore = "needs shared/data beside the checkout")]
fn real_captures_lose_nothing_at_the_services_that_they_reach() {
    let network = Network::default();
    network.server.sh("ip link set eth0 mtu 65535");
    network.clients.sh("ip link set eth0 mtu 65535");
    let _web = [80, 443].map(|port| traffic::file_server(&network.server, port));
    let _dns = traffic::Echo::new(&network.server, 53);
    let home = Home::new(&network.server, "attach = \"generic\"");
    let (agent, wire, mut sent) = (home.start(), Wire::new(&network.clients), 0);
    await_state(&home, "tcp/443", "calm");
    for capture in captures::manifest().iter().filter(|it| it["link_type"] == 1) {
        for frame in captures::frames(capture["file"].as_str().unwrap()) {
            wire.send(&frame);
            sent += 1;
        }
        thread::sleep(Duration::from_millis(200));
    }
    assert!(sent > 100 && home.packets("passed") >= sent);
    assert_eq!(home.packets("dropped"), 0);
    assert!(!agent.log().contains("protected"), "{}", agent.log());
}
