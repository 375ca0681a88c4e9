//! The lock-out guard, with a real OpenSSH server.

use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
    os::fd::OwnedFd,
    process::{Command, Stdio},
    thread,
};

use rig::{Daemon, Family, Home, Network, address, eventually, rule, traffic};

fn configure_sshd(network: &Network, home: &Home) -> Command {
    let dir = home.path().display();
    network.server.sh(&format!("mkdir -p /run/sshd; ssh-keygen -q -t ed25519 -N '' -f {dir}/key"));
    home.write("sshd_config", &format!("Port 2222\nHostKey {dir}/key\nAuthorizedKeysFile {dir}/key.pub\nStrictModes no\nPidFile none\nUsePAM yes"));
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
    let dir = home.path().display();
    let options = "-F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error -o BatchMode=yes";
    let mut ssh = Command::new("ssh");
    ssh.args(format!("{options} -i {dir}/key -b 198.18.0.2 -p 2222 root@198.18.0.1").split(' '))
        .arg("echo in; cat");
    let mut client =
        Daemon(network.clients.spawn(ssh.stdin(Stdio::piped()).stdout(Stdio::piped())));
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
    home.write("list", "192.0.2.1\n203.0.113.0/24\n");
    home.try_cli("block import list").fails_with("203.0.113.53, a DNS resolver");
    assert_eq!(home.listed("block"), [""; 0]);
    home.cli("block import list --force");

    // An allow makes a block safe for as long as it lasts.
    home.cli("allow add 198.18.0.4 --for 1h");
    home.try_cli("block add 198.18.0.0/24").fails_with("--force");
    home.cli("block add 198.18.0.0/24 --for 10m");
    home.try_cli("allow remove 198.18.0.4").fails_with("would be cut off");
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
