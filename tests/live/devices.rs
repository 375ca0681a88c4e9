//! Kinds of device, and devices that come and go.

use std::{fs::File, io::Write, os::fd::AsRawFd};

use nix::libc;
use rig::{
    Family, Home, Host, Network, Packet, address, eventually, rule,
    traffic::{self, Echo, PATIENCE, Wire},
};

use crate::{ECHO, assert_reaches, both, server};

/// Creates a tun device. What is written to the file arrives on it.
#[expect(unsafe_code, reason = "a tun device is made by an ioctl")]
fn tun(host: &Host) -> File {
    let file = host.run(|| File::options().read(true).write(true).open("/dev/net/tun").unwrap());
    // A `struct ifreq`: the name, and then the flags.
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    request[..4].copy_from_slice(b"tun0");
    request[16..18].copy_from_slice(&((libc::IFF_TUN | libc::IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: the request is as large as the structure that this ioctl reads and writes.
    assert_eq!(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) }, 0);
    host.sh("ip link set tun0 up");
    host.add_addresses("tun0", &[1]);
    file
}

mod every_kernel {
    use super::*;

    #[test]
    fn a_tun_device_is_parsed_from_the_ip_header_in_both_directions() {
        let host = Host::default();
        let mut device = tun(&host);
        let rules =
            rule("echo", "ports = 7\naction = \"pass\"") + &rule("rest", "action = \"drop\"");
        let home = Home::new(&host, &rules);
        let (_agent, echo) = (
            home.start_with(&mut home.command("run tun0 --policy policy.toml")),
            Echo::new(&host, ECHO),
        );
        home.cli("status").says("tun0, generic mode: devices without an Ethernet header");
        home.cli(&format!("block add {}", both(2)));

        for family in Family::ALL {
            let query = traffic::udp_socket(&host, address(family, 1), 5000);
            query.send_to(b"query", (address(family, 4), 53)).unwrap();
            for (n, from, to) in [(2, 1, ECHO), (4, 54, 5000), (4, 53, 5000), (3, 1, ECHO)] {
                device.write_all(&Packet::udp(address(family, n), from, to).ip()).unwrap();
            }
            eventually("the last one arrives", || echo.received(address(family, 3)) == 1);
            query.set_read_timeout(Some(PATIENCE)).unwrap();
            let (_, peer) = traffic::uninterrupted(|| query.recv_from(&mut [0])).unwrap();
            assert_eq!((echo.received(address(family, 2)), peer.port()), (0, 53));
        }
    }

    #[test]
    fn jumbo_frames_are_filtered_and_count_whole_in_both_modes() {
        let network = Network::default();
        let (_echo, wire) = (Echo::new(&network.server, ECHO), Wire::new(&network.clients));
        for host in [&network.server, &network.clients] {
            host.sh("ip link set eth0 mtu 9000");
        }
        let rules = rule("bytes", "ports = 9\nper-source.bytes = \"1KB/min burst 90KB\"");
        let home = Home::new(&network.server, "");
        let _agent = home.start();
        home.cli(&format!("block add {}", both(2)));

        for (round, mode) in [(1, "generic"), (2, "native")] {
            home.write_policy(&format!("attach = \"{mode}\"\n{rules}"));
            home.cli("reload");
            assert_eq!(home.json("status")["interfaces"][0]["mode"], mode);
            for family in Family::ALL {
                assert_reaches(&network, address(family, 2), false);
                let socket = traffic::udp_socket(&network.clients, address(family, 3), 0);
                assert!(traffic::echoes(&socket, server(family, ECHO), 8900, PATIENCE));
                (0..15).for_each(|_| {
                    wire.send(&Packet::udp(address(family, 10 + round), 1, 9).sized(9000).frame());
                });
            }
            eventually("all are counted", || {
                home.packets("rules/0/dropped") == u64::from(round) * 10
            });
            assert_eq!(home.json("stats")["rules"][0]["passed"]["bytes"], round * 180_000);
        }
    }
}

#[test]
fn a_driver_without_native_xdp_falls_back_and_status_says_why() {
    let host = Host::default();
    host.sh("ip link add br0 type bridge");
    let home = Home::new(&host, "attach = \"native\"");
    home.try_cli("run br0 --policy policy.toml").fails_with("or set attach = \"auto\"");
    assert!(!home.path().join("bpf").exists());

    home.write_policy("");
    let _agent = home.start_with(&mut home.command("run br0 --policy policy.toml"));
    home.cli("status").says("br0, generic mode: the driver offers no native XDP; for more speed");
    home.write_policy("attach = \"native\"");
    home.cli("reload");
    home.cli("status").says("br0, generic mode: the driver offers no native XDP");
    assert!(host.xdp_program("br0").is_some());
}

#[test]
fn interfaces_that_appear_or_return_get_the_filter() {
    let network = Network::default();
    network.server.sh("ip link del eth0");
    let home = Home::new(&network.server, "interfaces = [\"eth0\"]\nblock = \"198.18.0.2\"");
    let (_agent, _echo) = (
        home.start_with(&mut home.command("run --policy policy.toml")),
        Echo::new(&network.server, ECHO),
    );
    for _ in 0..3 {
        eventually("it is missed", || {
            home.try_cli("status").stdout.contains("gets the filter when it appears")
        });
        home.try_cli("status").fails_with("nothing is filtered");
        network.plug_in();
        eventually("it is filtered", || home.try_cli("status").code == Some(0));
        assert_reaches(&network, address(Family::V4, 2), false);
        assert_reaches(&network, address(Family::V4, 3), true);
        network.server.sh("ip link del eth0");
    }
}

#[test]
fn interfaces_share_buckets_and_follow_the_policy() {
    let network = Network::default();
    let other = Host::default();
    network.server.0.join("eth1", &other.0, "eth0").unwrap();
    let slow = rule("slow", "ports = 9\nper-source.packets = \"1/h burst 10\"");
    let home = Home::new(&network.server, &format!("interfaces = [\"eth0\", \"eth1\"]\n{slow}"));
    let _agent = home.start_with(&mut home.command("run --policy policy.toml"));
    for wire in [&network.clients, &other].map(Wire::new) {
        (0..8).for_each(|_| wire.send(&Packet::udp(address(Family::V4, 2), 1, 9).frame()));
    }
    eventually("all are counted", || home.packets("dropped") == 6);
    assert_eq!(home.packets("rules/0/passed"), 10);

    home.write_policy("interfaces = [\"eth1\"]");
    home.cli("reload");
    assert_eq!(
        ["eth0", "eth1"].map(|name| network.server.xdp_program(name).is_some()),
        [false, true]
    );
}

#[test]
fn another_tools_program_is_named_and_left_alone() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let load = format!(
        "mkdir -p {0}/other; unshare --mount sh -ec 'mount -t bpf bpf {0}/other
         LIBXDP_BPFFS={0}/other LIBXDP_SKIP_DISPATCHER=1 xdp-filter load eth0'",
        home.path().display()
    );
    // xdp-filter now and then fails to attach while other tests load and unload programs.
    rig::eventually("xdp-filter is on", || {
        network.server.try_sh(&load);
        network.server.xdp_program("eth0").is_some()
    });
    let theirs = network.server.xdp_program("eth0").unwrap();
    home.try_cli("run eth0 --policy policy.toml")
        .fails_with("eth0 already runs the XDP program `xdpfilt_")
        .says(&format!("(id {theirs})"));
    home.cli("detach");
    assert_eq!(network.server.xdp_program("eth0"), Some(theirs));
}
