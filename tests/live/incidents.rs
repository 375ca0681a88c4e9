//! The story of an attack, its evidence and its signature, with the programs that take them.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use nix::sys::signal::Signal;
use rig::{
    Daemon, Family, Home, Network, Packet, address, eventually, rule,
    traffic::{Background, Wire},
};
use serde_json::Value;

use crate::fleet::pause;

const GAME: u16 = 8303;
const QUICK: &str = "alerts.quiet-after = \"2s\"\n";

fn family(n: u64) -> Family {
    Family::ALL[n as usize % 2]
}

fn players(network: &Network) -> Background {
    let wire = Wire::new(&network.clients);
    Background::repeat(move |n| {
        let source = address(family(n), fastrand::u32(100..110));
        wire.send(&Packet::udp(source, 40_000, GAME).sized(fastrand::usize(60..500)).frame());
        thread::sleep(Duration::from_millis(fastrand::u64(..20)));
    })
}

fn reflected(n: u64) -> Vec<u8> {
    Packet::udp(address(family(n), fastrand::u32(1000..60_000)), 123, GAME).sized(468).frame()
}

fn flood(network: &Network, frame: fn(u64) -> Vec<u8>) -> Background {
    let wire = Wire::new(&network.clients);
    Background::repeat(move |n| {
        wire.send(&frame(n));
        if n % 20 == 0 {
            thread::sleep(Duration::from_millis(2));
        }
    })
}

fn incidents(home: &Home) -> Vec<Value> {
    home.json("incident list")["incidents"].as_array().unwrap().clone()
}

/// Runs a script in the home, with `floodwall` on the path.
#[track_caller]
pub fn sh(home: &Home, script: &str) -> rig::Ran {
    let path = format!(
        "{}:{}:/usr/sbin",
        rig::binary().parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = Command::new("bash");
    command
        .args(["-eo", "pipefail", "-c", script])
        .env("PATH", path)
        .env("FLOODWALL_HOME", home.path());
    home.output(command.current_dir(home.path()))
}

/// Returns the routes as GoBGP lists them.
fn assert_routers_accept(network: &Network, home: &Home) -> String {
    home.write(
        "gobgpd.toml",
        "[global.config]\nas = 64500\nrouter-id = \"192.0.2.1\"\nport = -1\n",
    );
    let mut gobgpd = Command::new("gobgpd");
    gobgpd
        .args(["-f", "gobgpd.toml", "--pprof-disable"])
        .current_dir(home.path())
        .stdout(Stdio::null());
    let _gobgpd = Daemon(network.server.spawn(&mut gobgpd));
    let direct = "unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY";
    eventually("GoBGP answers", || {
        sh(home, &format!("{direct}; gobgp global")).stdout.contains("64500")
    });
    let script = format!(
        "{direct}; floodwall incident show last --flowspec=gobgp | sh -e
         gobgp global rib -a ipv4-flowspec; gobgp global rib -a ipv6-flowspec
         (echo 'router id 192.0.2.1;'; floodwall incident show last --flowspec=bird) > bird.conf; bird -p -c bird.conf"
    );
    sh(home, &script).ok().stdout
}

#[test]
fn a_reflection_flood_that_passes_is_told_and_its_rule_drops_it_and_no_player() {
    let network = Network::default();
    let home = Home::new(&network.server, &format!("{QUICK}auto.mode = \"off\"\n"));
    let (agent, _players) = (home.start(), players(&network));
    home.try_cli("incident show last").fails_with("there is no incident");
    eventually("there has been peace", || home.json("top")["history"][3].is_array() || pause());
    let attack = flood(&network, reflected);
    eventually("it is an incident", || !incidents(&home).is_empty() || pause());
    attack.finish();
    eventually("it has ended", || incidents(&home)[0]["ended_at"].is_string() || pause());
    assert!(!agent.log().contains("attack started"), "{}", agent.log());

    let incident = home.json("incident show last");
    let mut targets: Vec<String> = serde_json::from_value(incident["targets"].clone()).unwrap();
    targets.sort();
    assert_eq!(targets, ["198.18.0.1:udp/8303", "[2001:db8:0:1::1]:udp/8303"]);
    assert_eq!(
        (&incident["sources"], &incident["refused_packets"]),
        (&Value::Array(Vec::new()), &0.into())
    );
    home.cli("incident list").says("many or forged sources");
    let story = home
        .cli("incident show last")
        .says("source port 123")
        .says("█")
        .says("of the attack and 0% of the real");
    println!("{}", story.stdout);

    let routes = assert_routers_accept(&network, &home);
    assert_eq!(routes.matches("[source-port: ==123]").count(), 2, "{routes}");
    assert_eq!(routes.matches("discard").count(), 2, "{routes}");
    let fields = "-T fields -e frame.comment -e frame.len -e frame.cap_len -Y udp.srcport==123";
    let evidence = sh(
        &home,
        &format!("floodwall incident show last --pcap - | tshark -r - {fields} | sort -u"),
    )
    .ok();
    let comment = "verdict=passed reason=within-limits rule=builtin-udp";
    assert_eq!(evidence.stdout, format!("{comment}\t482\t42\n{comment}\t482\t62\n"));

    sh(&home, "floodwall incident show last | floodwall rule add - --for 1h").ok();
    let sent = flood(&network, reflected);
    eventually("both kinds have come", || home.packets("dropped") > 2000 || pause());
    let sent = sent.finish();
    eventually("all of the flood is dropped, and no more", || home.packets("dropped") == sent);

    // The history needs no agent.
    drop(agent);
    assert_eq!(incidents(&home)[0]["id"], incident["id"]);
}

#[test]
fn restarts_in_an_attack_give_one_incident_and_one_alert_at_each_end() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let alerts = home.path().join("alerts");
    home.write("page", "#!/bin/sh\ncat >> \"$1\"\n");
    fs::set_permissions(home.path().join("page"), fs::Permissions::from_mode(0o700)).unwrap();
    let command = format!("alerts.command = {:?}\n", [home.path().join("page"), alerts.clone()]);
    let name = "$(touch x) \\\"\\u001b[2J";
    home.write_policy(&format!(
        "{QUICK}{command}{}",
        rule(name, "ports = 22\ntotal.connections = \"10/s\"")
    ));
    let raised = || {
        let text = fs::read_to_string(&alerts).unwrap_or_default();
        assert!(!text.contains('\x1b'));
        text.lines().map(|it| serde_json::from_str(it).unwrap()).collect::<Vec<Value>>()
    };

    let mut agent = home.start();
    let syn = |n| {
        Packet::tcp(address(family(n), 7), fastrand::u16(..), 22, Packet::SYN)
            .sized(64 + n as usize % 99)
            .frame()
    };
    let attack = flood(&network, syn);
    eventually("it is reported", || !raised().is_empty() || pause());
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        agent.stop(signal);
        agent = home.start();
        let before = incidents(&home)[0]["packets"].as_u64();
        eventually("it goes on", || incidents(&home)[0]["packets"].as_u64() > before || pause());
    }
    attack.finish();
    eventually("its end is reported", || raised().len() > 1 || pause());

    let ([incident], [started, ended]) = (&incidents(&home)[..], &raised()[..]) else {
        panic!("{:#?}", raised())
    };
    assert_eq!([&started["event"], &ended["event"]], ["attack-started", "attack-ended"]);
    assert_eq!([&started["incident"], &ended["incident"]], [&incident["id"]; 2]);
    assert_eq!([&ended["targets"], &ended["peak"]], [&incident["targets"], &incident["peak"]]);
    assert_eq!(ended["sources"].as_array().unwrap().len(), 2);
    assert!(ended["text"].as_str().unwrap().contains("`$(touch x) \"\\u{1b}[2J`"), "{ended}");
    assert!(!home.path().join("x").exists());

    // Challenged SYNs must be told as they came, and not as the ACKs that went back.
    let story = home.cli("incident show").says("flags syn (100%)").says("(challenged, rule `");
    assert!(!story.stdout.contains('\x1b'));
    let routes = assert_routers_accept(&network, &home);
    assert!(
        routes.contains("[tcp-flags: =S&!FRA]") && routes.contains("[source: 198.18.0.7/32]"),
        "{routes}"
    );

    home.write_policy("incidents.keep-for = 0");
    home.cli("reload");
    eventually("the history is gone", || incidents(&home).is_empty() || pause());
}
