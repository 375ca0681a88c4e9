//! The lock-out guard, with a real OpenSSH server.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    os::fd::OwnedFd,
    process::{Command, Stdio},
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rig::{Daemon, Family, Home, Host, Network, address, eventually, rule, traffic};

fn configure_sshd(network: &Network, home: &Home) -> Command {
    let dir = home.path().display();
    network.server.sh(&format!("mkdir -p /run/sshd; ssh-keygen -q -t ed25519 -N '' -f {dir}/key"));
    home.write("sshd_config", &format!("Port 2222\nHostKey {dir}/key\nAuthorizedKeysFile {dir}/key.pub\nStrictModes no\nPidFile none\nUsePAM yes\nPermitTunnel yes"));
    let mut sshd = Command::new("/usr/sbin/sshd");
    sshd.args(["-f", &format!("{dir}/sshd_config")]);
    sshd
}

/// Starts sshd on port 2222, and logs in from client 2.
fn log_in(network: &Network, home: &Home) -> [Daemon; 2] {
    let server = Daemon(network.server.spawn(configure_sshd(network, home).arg("-D")));
    eventually("sshd listens", || network.server.sh("ss -Hltn").contains(":2222"));
    [ssh(network, home), server]
}

fn ssh(network: &Network, home: &Home) -> Daemon {
    ssh_from(&network.clients, home, "-b 198.18.0.2 -p 2222 root@198.18.0.1")
}

fn ssh_from(host: &Host, home: &Home, destination: &str) -> Daemon {
    let dir = home.path().display();
    let options = "-F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error -o BatchMode=yes";
    let mut ssh = Command::new("ssh");
    ssh.args(format!("{options} -i {dir}/key {destination}").split(' ')).arg("echo in; cat");
    let mut client = Daemon(host.spawn(ssh.stdin(Stdio::piped()).stdout(Stdio::piped())));
    assert!(
        BufReader::new(client.0.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap() == "in")
    );
    client
}

#[test]
fn the_gateway_and_the_resolver_are_blocked_only_by_force() {
    let network = Network::default();
    network
        .server
        .sh("ip route add default via 198.18.0.4; ip route add default via fe80::4 dev eth0");
    let home = Home::new(&network.server, "");
    home.write("resolv.conf", "nameserver 203.0.113.53\n");
    let script = format!(
        "mount --bind resolv.conf /etc/resolv.conf; exec {} --home . run --policy policy.toml",
        rig::binary().display()
    );
    let _agent = home.start_with(
        Command::new("unshare").args(["--mount", "sh", "-ec", &script]).current_dir(home.path()),
    );

    home.try_cli("block add 192.0.2.1 198.18.0.0/24")
        .fails_with("198.18.0.0/24 covers 198.18.0.4, the default gateway");
    home.try_cli("block add ::/0").fails_with("fe80::4, the default gateway");
    assert_eq!(home.listed("block"), [""; 0]);
    home.write("list", "192.0.2.1\n203.0.113.0/24\nfe80::4\nfe80::4/127\n");
    home.cli("block import list")
        .says("left out 203.0.113.53, a DNS resolver of this host, from 203.0.113.0/24")
        .says("left out fe80::4, the default gateway");
    assert_eq!(
        home.listed("block"),
        ["192.0.2.1", "203.0.113.0-203.0.113.52", "203.0.113.54-203.0.113.255", "fe80::5"]
    );
    home.cli("block import list --force");

    // An allow makes a block safe for as long as it lasts.
    home.cli("allow add 198.18.0.4 --for 1h");
    home.try_cli("block add 198.18.0.0/24").fails_with("--force");
    home.cli("block add 198.18.0.0/24 --for 10m");
    home.try_cli("allow remove 198.18.0.4").fails_with("would be cut off");
    home.try_cli("allow add 198.18.0.4 --for 1s").fails_with("would be cut off");
    home.write("list", "192.0.2.9\n");
    home.try_cli("allow import list --replace").fails_with("would be cut off");
    home.cli("allow remove 198.18.0.4 --force");
}

#[test]
fn a_live_ssh_session_is_guarded_and_a_password_guesser_is_not() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _session = log_in(&network, &home);
    let closed = rule("closed", "protocol = \"tcp\"\naction = \"drop\"");
    home.write_policy(&closed);
    home.try_cli("run eth0 --policy policy.toml")
        .fails_with("would cut off the live SSH session from 198.18.0.2");
    // Having observed with the file is no proof that it is safe.
    drop(home.start_with(&mut home.command("run eth0 --policy policy.toml --observe")));
    let agent = home.start();
    home.cli("status").says("would cut off the live SSH session").says("observe mode");
    drop(agent);
    home.write_policy("");
    let _agent = home.start();

    let guesser = traffic::connect(
        &network.clients,
        address(Family::V4, 3),
        crate::server(Family::V4, 2222),
        traffic::PATIENCE,
    )
    .unwrap();
    assert!(BufReader::new(&guesser).lines().next().unwrap().unwrap().starts_with("SSH-2.0"));
    home.cli("block add 198.18.0.3");
    home.try_cli("block add 198.18.0.2").fails_with("the peer of a live SSH session");

    for (policy, cause) in
        [(closed.as_str(), "rule `closed`"), ("block = \"198.18.0.0/24\"", "the block list")]
    {
        home.write_policy(policy);
        home.try_cli("reload")
            .fails_with(&format!("from 198.18.0.2 by {cause}; add --revert-after"));
    }
    for safe in [
        "mode = \"observe\"\n",
        "allow = \"198.18.0.2\"\n",
        &rule("ssh", "ports = 2222\naction = \"pass\""),
    ] {
        home.write_policy(&format!("{safe}{closed}"));
        home.cli("reload");
    }
    home.write_policy(&closed);
    home.cli("reload --revert-after 1h");
    home.try_cli("reload").fails_with("SSH session");
    home.cli("reload --force");
}

#[test]
fn a_session_is_guarded_when_another_program_listens_for_sshd() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    let listener = network.server.run(|| TcpListener::bind("[::]:2222").unwrap());
    let mut sshd = configure_sshd(&network, &home);
    let _session = thread::scope(|scope| {
        let client = scope.spawn(|| ssh(&network, &home));
        let socket = OwnedFd::from(listener.accept().unwrap().0);
        sshd.arg("-i").stdin(socket.try_clone().unwrap()).stdout(socket);
        [Daemon(network.server.spawn(&mut sshd)), client.join().unwrap()]
    });
    home.try_cli("block add 198.18.0.2").fails_with("the peer of a live SSH session");
}

const TUNNEL: &str = "the far end of a tunnel";

/// Starts sshd on port 2222 of both hosts.
fn listen_on_both(network: &Network, home: &Home) -> [Daemon; 2] {
    let mut sshd = configure_sshd(network, home);
    sshd.arg("-D");
    [&network.server, &network.clients].map(|host| {
        let daemon = Daemon(host.spawn(&mut sshd));
        eventually("sshd listens", || host.sh("ss -Hltn").contains("[::]:2222"));
        daemon
    })
}

#[test]
fn the_far_end_of_a_vxlan_that_carries_a_session_is_guarded() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (_agent, _sshd) = (home.start(), listen_on_both(&network, &home));
    for (n, family) in (1..).zip(Family::ALL) {
        let [near, far] = [1, 3].map(|it| address(family, it));
        for (host, end, local, remote) in
            [(&network.server, 1, near, far), (&network.clients, 2, far, near)]
        {
            host.sh(&format!(
                "ip link add vx{n} up type vxlan id {n} local {local} remote {remote} dstport 4789
                 ip addr add 10.0.{n}.{end}/24 dev vx{n}"
            ));
        }
        home.cli(&format!("block add {far}"));
        home.cli(&format!("block remove {far}"));
        let _session = ssh_from(&network.clients, &home, &format!("-p 2222 root@10.0.{n}.1"));
        home.try_cli(&format!("block add {far}")).fails_with(TUNNEL);
        home.write_policy(&rule("closed", "protocol = \"udp\"\nports = 4789\naction = \"drop\""));
        home.try_cli("reload").fails_with("would cut off the tunnel");
    }
}

#[test]
fn the_peer_of_a_program_that_carries_a_session_is_guarded() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (_agent, _sshd) = (home.start(), listen_on_both(&network, &home));
    for (n, family) in (1..).zip(Family::ALL) {
        let far = address(family, 3);
        let forward = format!("-R 222{}:127.0.0.1:2222 -p 2222 root@{far}", 2 + n);
        let _tunnel = ssh_from(&network.server, &home, &forward);
        let _session =
            ssh_from(&network.clients, &home, &format!("-p 222{} root@127.0.0.1", 2 + n));
        home.try_cli(&format!("block add {far}")).fails_with(TUNNEL);
        // This host opened the tunnel, so no rule can cut it off.
        home.write_policy(&rule("closed", "action = \"drop\""));
        home.cli("reload");
        home.write_policy("");
        home.cli("reload");

        let far = address(family, 4);
        let _tunnel = ssh_from(&network.server, &home, &format!("-w {n}:{n} -p 2222 root@{far}"));
        for (host, end) in [(&network.server, 1), (&network.clients, 2)] {
            host.sh(&format!("ip link set tun{n} up; ip addr add 10.0.{n}.{end}/24 dev tun{n}"));
        }
        let session = ssh_from(&network.clients, &home, &format!("-p 2222 root@10.0.{n}.1"));
        home.try_cli(&format!("block add {far}")).fails_with(TUNNEL);
        // A session whose tunnel goes first never learns of its end, and stays guarded.
        drop(session);
        eventually("the session has ended", || {
            network.server.sh(&format!("ss -Htn state established dst 10.0.{n}.2")).is_empty()
        });
    }
}

/// It puts itself in the background, so it is no child of the test.
struct MoshServer(Pid);

impl Drop for MoshServer {
    fn drop(&mut self) {
        // It ends by itself after a minute without a client.
        let _ = kill(self.0, Signal::SIGKILL);
    }
}

#[test]
fn the_client_of_a_mosh_server_is_guarded_where_it_began_and_where_it_has_moved() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    // The agent gets a record of logins of its own.
    let script = format!(
        "mount -t tmpfs run /run; ln -s $PWD/utmp /run/utmp; exec {} --home . run eth0 --policy policy.toml",
        rig::binary().display()
    );
    let _agent = home.start_with(
        Command::new("unshare").args(["--mount", "sh", "-ec", &script]).current_dir(home.path()),
    );
    home.write_policy(&rule(
        "closed",
        "protocol = \"udp\"\nports = \"60000-61000\"\naction = \"drop\"",
    ));
    for family in Family::ALL {
        let [own, first, moved] = [1, 2, 3].map(|n| address(family, n));
        let said = network.server.sh(&format!(
            "LC_ALL=C.UTF-8 SSH_CONNECTION='{first} 40000 {own} 22' mosh-server new -s -- cat 2>&1"
        ));
        let pid = said.split_once("pid = ").unwrap().1.split_once(']').unwrap().0;
        let _server = MoshServer(Pid::from_raw(pid.parse().unwrap()));
        home.try_cli(&format!("block add {first}")).fails_with("the peer of a live mosh session");
        home.try_cli("reload").fails_with("would cut off the live mosh session");

        home.write("utmp", &format!("root\0\0{moved} via mosh [{pid}]\0\0"));
        home.try_cli(&format!("block add {moved}")).fails_with("mosh");
        home.cli(&format!("block add {first}"));
    }
}

#[test]
fn a_tarpits_victim_is_not_guarded_and_the_user_of_an_unknown_server_is() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    let listener = network.server.run(|| TcpListener::bind("[::]:22").unwrap());
    for family in Family::ALL {
        let converse = |n, turns: &[usize]| {
            let (from, to) = (address(family, n), crate::server(family, 22));
            let mut client =
                traffic::connect(&network.clients, from, to, traffic::PATIENCE).unwrap();
            let mut server = listener.accept().unwrap().0;
            for &length in turns {
                client.write_all(&vec![b'x'; length]).unwrap();
                server.read_exact(&mut vec![0; length]).unwrap();
                server.write_all(b"wait\r\n").unwrap();
            }
            (home.try_cli(&format!("block add {from}")), client, server)
        };
        converse(2, &[]).0.ok();
        converse(3, &[20, 1000]).0.ok();
        converse(4, &[20, 1000, 48, 100]).0.fails_with("the peer of a live SSH session");
    }
}

#[test]
fn gateways_behind_nexthop_objects_are_guarded() {
    let network = Network::default();
    let [v4, other, v6] = [address(Family::V4, 2), address(Family::V4, 3), address(Family::V6, 2)];
    network.server.sh(&format!(
        "echo 0 > /proc/sys/net/ipv4/nexthop_compat_mode
         ip nexthop add id 1 via {v4} dev eth0; ip nexthop add id 2 via {other} dev eth0
         ip nexthop add id 3 group 1/2; ip route add default nhid 3
         ip nexthop add id 4 via {v6} dev eth0; ip -6 route add default nhid 4"
    ));
    let home = Home::new(&network.server, "");
    let _agent = home.start_with(&mut home.command("run --policy policy.toml"));
    home.cli("status").says("eth0, native mode");
    for gateway in [v4, other, v6] {
        home.try_cli(&format!("block add {gateway}")).fails_with("the default gateway");
    }
}

#[test]
fn a_session_through_a_nat64_is_guarded_under_both_addresses() {
    const PEER: &str = "64:ff9b::203.0.113.9";
    let network = Network::default();
    let home = Home::new(&network.server, "");
    network.clients.sh(&format!("ip addr add {PEER} dev eth0 nodad"));
    network.server.sh(&format!("ip route add {PEER} via {}", address(Family::V6, 2)));
    let _sshd = Daemon(network.server.spawn(configure_sshd(&network, &home).arg("-D")));
    eventually("sshd listens", || network.server.sh("ss -Hltn").contains(":2222"));
    let destination = format!("-b {PEER} -p 2222 root@{}", address(Family::V6, 1));
    let (_session, _agent) = (ssh_from(&network.clients, &home, &destination), home.start());
    for range in ["203.0.113.0/24", "64:ff9b::/96"] {
        home.try_cli(&format!("block add {range}")).fails_with("the peer of a live SSH session");
    }
}

#[test]
fn a_stored_rule_cannot_cut_off_a_session_by_its_coming_or_its_going() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (_session, _agent) = (log_in(&network, &home), home.start());
    home.write("closed", &rule("closed", "protocol = \"tcp\"\naction = \"drop\""));
    home.try_cli("rule add closed")
        .fails_with("would cut off the live SSH session from 198.18.0.2");
    home.write("ssh", &rule("ssh", "ports = 2222\naction = \"pass\""));
    home.cli("rule add ssh");
    home.cli("rule add closed");
    home.try_cli("rule remove ssh").fails_with("by rule `closed`");
    home.cli("rule remove ssh --force");
    // What was forced is not held against the file.
    home.write_policy("block = \"192.0.2.1\"");
    home.cli("reload");
}
