//! Kinds of device that network namespaces on the host cannot stand in for.
//!
//! Beyond the uplink, the other end is a namespace called `peer` inside the machine.

use std::{net::IpAddr, thread, time::Duration};

use rig::{
    Family, Packet, address, crowd, eventually, rule,
    traffic::{self, Background, Echo, PATIENCE, Wire},
};

use crate::server::{ON_UPLINK, POLICY, Passage, Server, Undo, client};

const HERE: [&str; 2] = ["10.9.0.1", "fd09::1"];
const PEER_BLOCKED: [&str; 2] = ["10.9.0.2", "fd09::2"];
const PEER: [&str; 2] = ["10.9.0.3", "fd09::3"];

/// Lets in only probes and the tunnel, so that anything else that arrives is a reply.
fn closed(interfaces: &str) -> String {
    [
        format!("interfaces = [{interfaces}]\nblock = {PEER_BLOCKED:?}\n"),
        // Or the guard would refuse, for the sake of the checks' own SSH session.
        "allow = [\"192.0.2.2\"]\n".to_owned(),
        rule("probes", "protocol = \"udp\"\nports = [9, 51820]\naction = \"pass\""),
        rule("pings", "protocol = \"icmp\"\naction = \"pass\""),
        rule("rest", "action = \"drop\""),
    ]
    .concat()
}

/// Checks the mode that `doctor` expects of a bare interface, and then the one that it gets.
#[track_caller]
fn protect_in_mode(server: &Server, interface: &str, mode: &str) {
    server.install();
    server.write(POLICY, &closed(&format!("{interface:?}")));
    let findings = server.json("doctor")["interfaces"][0]["findings"].to_string();
    let foreseen = if findings.contains("in native mode") { "native" } else { "generic" };
    server.protect(&closed(&format!("{interface:?}")));
    let status = server.json("status");
    assert_eq!(
        (foreseen, status["interfaces"][0]["mode"].as_str()),
        (mode, Some(mode)),
        "{findings}"
    );
}

pub fn virtio(server: &Server) {
    let bounces = || server.sh("cat /sys/class/net/eth0/carrier_changes");
    server.install();
    server.sh("systemctl stop floodwall");
    let before = bounces();
    protect_in_mode(server, "eth0", "native");
    assert_eq!(bounces(), before);
    server.probed_during(|| ()).assert_filtered("native");

    // Linux 6.1 has no TCX, so replies depend on this filter.
    server.try_sh("tc filter show dev eth0 egress").says("floodwall_tx");
    let _echoes = client(4).map(|peer| Echo::on(traffic::udp_socket(&server.outside, peer, 7)));
    let _files = traffic::file_server(&server.outside, 80);
    let assert_replies_pass = || {
        for peer in client(4) {
            let peer = if peer.is_ipv4() { peer.to_string() } else { format!("[{peer}]") };
            assert_eq!(server.sh(&format!("echo hello | socat -t 2 - UDP:{peer}:7")), "hello\n");
            // The file server takes a length of eight bytes.
            let download =
                format!("printf '\\0\\0\\0\\0\\0\\20\\0\\0' | socat -t 60 - TCP:{peer}:80");
            assert_eq!(server.sh(&format!("{download} | wc -c")), "1048576\n");
        }
    };
    assert_replies_pass();
    assert!(server.packets("reasons/reply/passed") > 0);
    server.sh("systemctl restart floodwall");
    assert_replies_pass();
    let ssh = (address(Family::V4, 1), 22).into();
    let wait = Duration::from_secs(3);
    assert!(traffic::connect(&server.outside, address(Family::V4, 4), ssh, wait).is_err());
}

pub fn virtio_carries_challenges(server: &Server) {
    let total = rule("ssh", "ports = 2222\ntotal.connections = \"1/s burst 16\"");
    server.protect(&format!("{ON_UPLINK}\n{total}"));
    let _routes = server.serve_the_crowd();
    let wire = Wire::new(&server.outside);
    let _flood = Background::repeat(move |n| {
        let forged = IpAddr::from([10, 1, (n >> 8) as u8, n as u8]);
        wire.send(&Packet::tcp(forged, n as u16, 2222, Packet::SYN).numbered(n as u32, 0).frame());
        thread::sleep(Duration::from_millis(2));
    });
    eventually("SYNs are challenged", || server.packets("reasons/challenged/dropped") > 0);
    for family in Family::ALL {
        let answers = || server.packets("reasons/challenge-answer/dropped");
        let (before, to) = (answers(), (address(family, 1), 2222).into());
        // A client of an earlier check would be known, and so would meet no challenge.
        let stranger = crowd::client(family, 4095, 0);
        traffic::connect(&server.outside, stranger, to, PATIENCE).unwrap();
        assert!(answers() > before, "{family:?}");
    }
}

pub fn doctor_foresees_generic_mode(server: &Server) {
    let _restore = server.undo("ip link set eth2 mtu 1500 down");
    server.sh("modprobe e1000; ip link set eth2 mtu 9000 up");
    protect_in_mode(server, "eth5", "generic");
    server.try_sh("floodwall doctor eth5").says("e1000 has no native XDP");
    protect_in_mode(server, "eth2", "generic");

    // Its remedy has to work.
    let remedy = "ip link set eth2 mtu 3506";
    server.try_sh("floodwall doctor eth2").says(remedy);
    server.sh(&format!("systemctl stop floodwall; {remedy}"));
    protect_in_mode(server, "eth2", "native");
}

pub fn vlan(server: &Server) {
    let link = Link::new(
        server,
        "ip link set eth2 up; ip link add near link eth2 type vlan id 7
         ip link set eth4 up; ip link add far link eth4 netns peer type vlan id 7",
    );
    link.probed().assert_open("unfiltered");
    for (interface, mode) in [("eth2", "native"), ("near", "generic")] {
        protect_in_mode(server, interface, mode);
        link.assert_protected(&format!("on {interface}"));
    }
    server.try_sh("floodwall doctor near").says("filter eth2 beneath it instead");
    server.try_sh("floodwall doctor near eth2").says("charge its packets twice");
}

pub fn bond_through_a_fail_over(server: &Server) {
    let link = Link::new(
        server,
        "ip link add near type bond mode active-backup miimon 100
         for member in eth2 eth3; do ip link set $member down; ip link set $member master near; done
         ip link set eth4 up; ip link add far link eth4 netns peer type macvlan",
    );
    link.probed().assert_open("unfiltered");
    server.try_sh("floodwall doctor eth2").says("near may fail over to it");
    let fail_over = |on: &str| {
        let active = || server.sh("cat /sys/class/net/near/bonding/active_slave").trim().to_owned();
        let first = active();
        let passage = thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_secs(4));
                server.set_link(&first, false);
            });
            link.probed_for(400)
        });
        let second = active();
        server.set_link(&first, true);
        assert_ne!(first, second);
        passage.assert_filtered(&format!("on {on}, from {first} to {second}"));
        link.assert_protected("after it");
    };
    protect_in_mode(server, "near", "native");
    fail_over("the bond");
    let move_to = |interfaces| {
        server.protect(&closed(interfaces));
        let status = server.json("status");
        assert!(!status["interfaces"].to_string().contains("generic"), "{status}");
    };
    move_to("\"eth2\", \"eth3\"");
    fail_over("its members");
    move_to("\"near\"");
    link.probed().assert_filtered("on the bond again");
}

pub fn wireguard(server: &Server) {
    let link = Link::new(
        server,
        "ip link set eth2 up; ip addr add 10.8.0.1/24 dev eth2
         ip link set eth4 up; ip link add cable link eth4 netns peer type macvlan
         ip -n peer link set cable up; ip -n peer addr add 10.8.0.2/24 dev cable
         cd /run; umask 077; wg genkey > near.key; wg genkey > far.key
         ip link add near type wireguard; ip -n peer link add far type wireguard
         wg set near listen-port 51820 private-key near.key \\
             peer $(wg pubkey < far.key) endpoint 10.8.0.2:51820 allowed-ips 0.0.0.0/0,::/0
         ip netns exec peer wg set far listen-port 51820 private-key far.key \\
             peer $(wg pubkey < near.key) endpoint 10.8.0.1:51820 allowed-ips 0.0.0.0/0,::/0",
    );
    protect_in_mode(server, "eth2", "native");
    server.try_sh("floodwall doctor").says("near is a tunnel (wireguard)");
    link.probed().assert_open("on the card alone, as doctor warns");

    protect_in_mode(server, "near", "generic");
    link.assert_protected("on the tunnel");
    server.protect(&closed("\"eth2\", \"near\""));
    link.assert_protected("on both");
}

pub fn tunnels(server: &Server) {
    let [v4, v6] = [["10.8.0.1", "10.8.0.2"], ["fd08::1", "fd08::2"]];
    for (kind, [near, far], protocols) in [
        ("gre key 7 csum", v4, &[47][..]),
        ("ip6gre", v6, &[47]),
        ("sit mode any", v4, &[4, 41]),
        ("ip6tnl mode any", v6, &[4, 41]),
    ] {
        let link = Link::new(
            server,
            &format!(
                "ip link set eth2 up; ip addr add 10.8.0.1/24 dev eth2; ip addr add fd08::1/64 dev eth2 nodad
                 ip link set eth4 up; ip link add cable link eth4 netns peer type macvlan
                 ip -n peer link set cable up; ip -n peer addr add 10.8.0.2/24 dev cable
                 ip -n peer addr add fd08::2/64 dev cable nodad
                 ip link add near type {kind} local {near} remote {far}
                 ip -n peer link add far type {kind} local {far} remote {near}"
            ),
        );
        let outer = protocols
            .iter()
            .map(|it| rule(&format!("outer-{it}"), &format!("protocol = {it}\naction = \"pass\"")));
        let with_outer = |policy: String| {
            policy.replacen("[[rule]]", &(outer.clone().collect::<String>() + "[[rule]]"), 1)
        };
        let named = |peer| format!("tunnel = [{{ from = {peer:?} }}]\n{}", closed("\"eth2\""));
        server.protect(&with_outer(named("10.8.0.99")));
        server.try_sh("floodwall doctor").says("near is a tunnel").says("[[tunnel]]");
        link.probed().assert_open(&format!("{kind} from a peer that is not named"));
        assert!(server.packets("rules/0/passed") > 0);

        server.protect(&named(far));
        link.assert_protected(&format!("{kind} from a named peer"));
        if kind != "ip6gre" {
            protect_in_mode(server, "near", "generic");
            link.assert_protected("on the tunnel");
        }
    }
}

/// A device called `near`, whose other end is `far` in the peer. Both ends echo on port 7.
struct Link<'a> {
    server: &'a Server,
    _remove: Undo<'a>,
}

impl<'a> Link<'a> {
    /// It starts out unfiltered.
    fn new(server: &'a Server, create: &str) -> Self {
        server.protect(ON_UPLINK);
        let remove = server.undo(
            "systemctl stop 'echo-*'; ip link del near; ip netns del peer; ip addr flush dev eth2",
        );
        let ([here4, here6], [peer4, peer6], [blocked4, blocked6]) = (HERE, PEER, PEER_BLOCKED);
        // The blocked addresses are on `lo`, so that the peer uses them only when told to.
        server.sh(&format!(
            "ip netns add peer
             {create}
             ip link set near up; ip -n peer link set far up; ip -n peer link set lo up
             ip addr add {here4}/24 dev near; ip addr add {here6}/64 dev near nodad
             ip -n peer addr add {peer4}/24 dev far; ip -n peer addr add {peer6}/64 dev far nodad
             ip -n peer addr add {blocked4}/32 dev lo; ip -n peer addr add {blocked6}/128 dev lo
             for listen in UDP6-RECVFROM TCP6-LISTEN; do
                 serve=\"socat $listen:7,fork,reuseaddr PIPE\"
                 systemd-run --quiet --collect --unit echo-near-$listen $serve
                 systemd-run --quiet --collect --unit echo-far-$listen ip netns exec peer $serve
             done
             for here in {here4} {here6}; do ip netns exec peer ping -c 1 -w 30 $here; done"
        ));
        Self { server, _remove: remove }
    }

    fn probed(&self) -> Passage {
        self.probed_for(50)
    }

    /// Pings `count` times from each of the peer's addresses, 20 ms apart.
    fn probed_for(&self, count: u64) -> Passage {
        let sources = [PEER_BLOCKED, PEER];
        let pings = sources.iter().flat_map(|group| group.iter().zip(HERE)).map(|(from, to)| {
            format!("ip netns exec peer ping -q -c {count} -i 0.02 -W 0.1 -I {from} {to} &\n")
        });
        let script = pings.collect::<Vec<_>>().concat() + "wait";
        self.server.measure(sources.map(|group| group.map(|it| it.parse().unwrap())), || {
            self.server.sh(&script);
            2 * count
        })
    }

    /// The blocked source is dropped, the host's own replies pass, and strangers do not.
    #[track_caller]
    fn assert_protected(&self, when: &str) {
        self.probed().assert_filtered(when);
        let echoes = |inside: &str, [v4, v6]: [&str; 2]| {
            let script = format!(
                "for to in UDP:{v4} TCP:{v4} UDP:[{v6}] TCP:[{v6}]; do
                     echo $to | {inside} timeout 5 socat -t 4 - $to:7 &
                 done; wait"
            );
            self.server.sh(&script).lines().count()
        };
        assert_eq!((echoes("", PEER), echoes("ip netns exec peer", HERE)), (4, 0), "{when}");
    }
}
