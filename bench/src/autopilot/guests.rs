//! A forged flood at one of 1,000 guests, which all serve on one port and share what the host can forward.

use std::{net::IpAddr, thread, time::Duration};

use rig::{Family, Host, address, servers::Server, traffic};
use tokio::{net::UdpSocket, time::timeout_at};

use super::{
    Drill,
    scene::{Outcome, Request, Requests, Scene},
    udp::{CAPACITY, exchange, forge, hide_clients, junk, players},
};

const NEIGHBOURS: u32 = 999;
/// The test address of the namespace that all the neighbours are in, and then of the first of them.
const NEIGHBOURS_GATEWAY: u32 = 9;
const FIRST_NEIGHBOUR: u32 = 1 << 16;
/// About half of the flood.
const FORWARDED: &str = "rate 40mbit burst 64kb latency 20ms";

const ROUTED: Drill = Drill {
    goals: [Some(99.9); 2],
    has_guests: true,
    ..Drill::new(
        "One of 1,000 routed guests",
        "protocol = \"udp\"\nper-destination.packets = \"3000/s burst 400\"",
        |it| play(it, route),
    )
};

pub const DRILLS: [Drill; 2] =
    [ROUTED, Drill { name: "One of 1,000 bridged guests", play: |it| play(it, bridge), ..ROUTED }];

/// Each of these joins `guests` to the uplink, and returns the guests' gateway.
type Wiring = fn(&Scene, &Host, [IpAddr; 2]) -> IpAddr;

fn neighbours_prefix(family: Family) -> &'static str {
    if family == Family::V4 { "198.19.0.0/16" } else { "2001:db8:1::/48" }
}

fn route(scene: &Scene, _: &Host, [victim, neighbours]: [IpAddr; 2]) -> IpAddr {
    let (host, prefix) = (address(scene.family, 1), neighbours_prefix(scene.family));
    scene.host.sh(&format!(
        "echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding
         ip addr add {host} dev guests
         ip route add {victim} dev guests; ip route add {neighbours} dev guests
         ip route add {prefix} via {neighbours} dev guests"
    ));
    scene
        .network
        .clients
        .sh(&format!("ip route add {victim} via {host}; ip route add {prefix} via {host}"));
    host
}

fn bridge(scene: &Scene, victim: &Host, [_, neighbours]: [IpAddr; 2]) -> IpAddr {
    // The flood's frames are for the usual server's MAC address.
    scene.host.sh("ip addr flush dev eth0; ip link set eth0 address 02:00:00:00:00:09
                   ip link add br0 up type bridge; ip link set eth0 master br0; ip link set guests master br0");
    scene.host.add_addresses("br0", &[1]);
    victim.sh("ip link set eth0 address 02:00:00:00:00:01");
    let prefix = neighbours_prefix(scene.family);
    scene.network.clients.sh(&format!("ip route add {prefix} via {neighbours}"));
    address(scene.family, 2)
}

fn play(scene: &mut Scene, wire: Wiring) -> Outcome {
    let [switch, victim, neighbours] = <[Host; 3]>::default();
    scene.host.0.join("guests", &switch.0, "up").unwrap();
    scene.host.sh(&format!("tc qdisc add dev guests root tbf {FORWARDED}"));
    let numbers = [scene.random.u32(10..1000), NEIGHBOURS_GATEWAY];
    for (guest, n) in [&victim, &neighbours].into_iter().zip(numbers) {
        switch.0.join(&format!("tap{n}"), &guest.0, "eth0").unwrap();
        guest.add_addresses("eth0", &[n]);
    }
    switch.sh(&format!(
        "ip link add br0 up type bridge; for port in up tap{} tap{}; do ip link set dev $port master br0; done",
        numbers[0], numbers[1]
    ));
    let addresses = numbers.map(|n| address(scene.family, n));
    let gateway = wire(scene, &victim, addresses);
    for guest in [&victim, &neighbours] {
        guest.sh(&format!("ip route add default via {gateway}"));
    }
    rig::crowd::own_prefix(&neighbours, neighbours_prefix(scene.family));

    scene.server.set_ip(addresses[0]);
    let _game = Server::game(&victim, scene.server.port(), Duration::from_secs(1) / CAPACITY);
    let source = hide_clients(scene);
    scene.run([&|it| players(it, source), &|it| ask_neighbours(it, &neighbours, source), &|it| {
        forge(it, 7 * CAPACITY, |random, _| junk(random, None))
    }])
}

/// Each request is one datagram from a new client, and is not repeated.
fn ask_neighbours(scene: &Scene, host: &Host, source: impl Fn(u32) -> IpAddr + Sync) -> Requests {
    let (family, port) = (scene.family, scene.server.port());
    let neighbour = move |n| address(family, FIRST_NEIGHBOUR + n);
    let end = scene.clock() + Duration::from_secs_f64(scene.attack.end + 1.0);
    let echo = |n| {
        let socket = traffic::udp_socket(host, neighbour(n), port);
        socket.set_nonblocking(true).unwrap();
        async move {
            let (socket, mut buffer) = (UdpSocket::from_std(socket).unwrap(), [0; 64]);
            while let Ok(Ok((length, peer))) = timeout_at(end, socket.recv_from(&mut buffer)).await
            {
                socket.send_to(&buffer[..length], peer).await.unwrap();
            }
            Vec::<Request>::new()
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| scene.clients(NEIGHBOURS, echo));
        scene.requests(500, 1.0..scene.attack.end, |n| {
            let (from, to) = (source(1000 + n), neighbour(fastrand::u32(..NEIGHBOURS)));
            async move {
                let socket = UdpSocket::bind((from, 0)).await.unwrap();
                exchange(&socket, (to, port).into(), &fastrand::u128(..).to_be_bytes()).await
            }
        })
    })
}
