//! Each mistake gets one clear sentence, and changes nothing.

use std::{
    fs::{self, Permissions},
    io::{Read, Write},
    os::unix::{fs::PermissionsExt, net::UnixStream, process::CommandExt},
    process::Command,
};

use rig::{Home, Network, Ran};

const NOBODY: u32 = 65_534;

#[track_caller]
fn one_sentence(ran: Ran, text: &str) {
    let ran = ran.fails_with(text);
    assert_eq!(ran.stderr.lines().count(), 1, "{ran:#?}");
}

#[test]
fn a_start_that_cannot_work_says_why_and_attaches_nothing() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    one_sentence(
        home.try_cli("run nope0 --policy policy.toml"),
        "there is no interface called nope0; this host has lo, eth0",
    );
    one_sentence(
        home.try_cli("run --policy policy.toml"),
        "there is no default route; name the interface",
    );
    one_sentence(home.try_cli("run eth0 --policy nope.toml"), "nope.toml: No such file");
    home.write_policy("\nmode = \"on\"");
    one_sentence(
        home.try_cli("run eth0 --policy policy.toml"),
        "policy.toml:2: mode: `on` is unknown; use \"enforce\" or \"observe\"",
    );
    assert!(network.server.xdp_program("eth0").is_none() && !home.path().join("bpf").exists());
}

#[test]
fn no_agent_and_a_second_agent_are_named() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    for command in ["status", "stats", "block add 192.0.2.1", "allow list", "reload", "confirm"] {
        one_sentence(
            home.try_cli(command),
            "no agent is running; start one with `floodwall --home",
        );
    }
    assert!(home.try_cli("status --json").json()["error"].is_string());

    let _agent = home.start();
    one_sentence(home.try_cli("run eth0"), "another agent is already running");
    one_sentence(
        Home::new(&network.server, "").try_cli("run eth0 --policy policy.toml"),
        "another floodwall is already on eth0",
    );
    home.cli("status");
}

#[test]
fn only_root_runs_or_commands_the_agent_but_anyone_checks() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    fs::set_permissions(home.path(), Permissions::from_mode(0o755)).unwrap();
    // The build folder may be closed to other users. `cp` keeps this process from holding the
    // copy open for writing while another test forks.
    network.server.sh(&format!("cp {} {}", rig::binary().display(), home.path().display()));
    let as_nobody = |arguments: &str| {
        let mut command = Command::new(home.path().join("floodwall"));
        command.args(["--home", "."]).args(arguments.split(' ')).current_dir(home.path());
        home.output(command.uid(NOBODY).gid(NOBODY))
    };

    as_nobody("check policy.toml").ok();
    one_sentence(as_nobody("run eth0"), "this needs root");
    one_sentence(as_nobody("block add 192.0.2.1"), "only root may talk to the agent");
    fs::set_permissions(home.path().join("control.sock"), Permissions::from_mode(0o777)).unwrap();
    one_sentence(as_nobody("block add 192.0.2.1"), "only root may talk to the agent");
    assert_eq!(home.listed("block"), [""; 0]);
}

#[test]
fn wrong_usage_exits_with_2() {
    let host = rig::Host::default();
    let home = Home::new(&host, "");
    for (arguments, remedy) in [
        ("block add 192.0.2.1/33", "0 to 32"),
        ("block add 192.0.2.1 --for 10", "like 30s"),
        ("block add 192.0.2.1 --for 0s", "more than 0"),
        ("block add 192.0.2.1 --for 10M", "minutes or months"),
        ("block add", "<ADDR>"),
        ("block add 192.0.2.1 10m", "a time goes after --for"),
        ("block add 192.0.2.1 --ttl 10m", "`--for 10m`"),
        ("block add [2001:db8::1]:443", "without its port: 2001:db8::1"),
        ("block 192.0.2.1", "use `block add 192.0.2.1`"),
        ("block remove", "<ADDR>"),
        ("block remove --all 192.0.2.1", "cannot be used with"),
        ("allow flush", "use `allow remove --all`"),
        ("ban 192.0.2.1", "only rules impose bans"),
        ("unblock 192.0.2.1", "use `block remove ADDR`"),
        ("reload new.toml", "`run --policy FILE`"),
        ("why 192.0.2.1 --port http", "like 443"),
        ("why 192.0.2.1 --protocol icmp --port 1", "Usage: floodwall why"),
        ("stop", "`detach` takes the filter off"),
        ("stauts", "status"),
        ("autopilot", "`service list`"),
        ("service restart", "`systemctl restart floodwall`"),
        ("service tcp/443", "use `service show tcp/443`"),
        ("incident last", "use `incident show last`"),
        ("proxy 192.0.2.1", "use `proxy add 192.0.2.1`"),
        ("rule web.toml", "use `rule add web.toml`"),
        ("rule delete web", "use `rule remove NAME`"),
        ("block add example.com", "goes after --hostname"),
        ("why example.com", "goes after --hostname"),
    ] {
        assert_eq!(home.try_cli(arguments).says(remedy).code, Some(2), "{arguments}");
        let ran = home.try_cli(&format!("{arguments} --json"));
        assert!(ran.code == Some(2) && ran.json()["error"].is_string(), "{ran:#?}");
    }
    let ran = home.output(home.command("block add").arg("a\u{202e}\rb\x1b[2J"));
    assert!(ran.code == Some(2) && !ran.stderr.contains(['\u{202e}', '\r', '\x1b']), "{ran:#?}");
}

#[test]
fn clients_that_stall_or_send_garbage_hold_up_nobody() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    let send = |bytes: &[u8]| {
        let mut stream = UnixStream::connect(home.path().join("control.sock")).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    let answer = |mut stream: UnixStream| {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        text
    };

    let mut stalled: Vec<_> = (0..100).map(|_| send(b"{\"add\":")).collect();
    let deep = [&b"{\"add\":{\"x\":"[..], &vec![b'['; 50_000], b"\n"].concat();
    for garbage in [&b"\xff\x00GET / HTTP/1.0\n"[..], b"{\"add\":{}}\n", b"\"nonsense\"\n", &deep] {
        assert!(answer(send(garbage)).starts_with("{\"Err\":\"the "));
    }
    drop(send(b"\"stats\"\n"));
    home.cli("block add 192.0.2.1");
    assert!(answer(stalled.remove(0)).contains("the request stalled"));
    home.cli("status");
}

#[test]
fn a_home_may_be_longer_than_a_socket_path() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let long = format!("--home {}", "long/".repeat(30));
    let mut agent = network.server.spawn(
        home.command(&format!("run eth0 --policy policy.toml {long}"))
            .stderr(std::process::Stdio::null()),
    );
    rig::eventually("it answers", || home.try_cli(&format!("status {long}")).code == Some(0));
    home.cli(&format!("detach {long}"));
    assert!(agent.wait().unwrap().success());
}
