//! `floodwall capture`, read by tshark and by `replay`.

use std::{
    io::{BufRead, BufReader, Read},
    process::{ChildStderr, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rig::{
    Daemon, Family, Home, Network, Packet, address, eventually, rule, tagged, traffic::Wire,
};

use crate::{incidents::sh, replay_files::counts};

struct Capture(Daemon, BufReader<ChildStderr>);

impl Capture {
    fn start(network: &Network, home: &Home, arguments: &str) -> Self {
        let mut command = home.command(&format!("capture {arguments}"));
        let mut process =
            network.server.spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
        let (mut log, mut line) = (BufReader::new(process.stderr.take().unwrap()), String::new());
        log.read_line(&mut line).unwrap();
        assert!(line.starts_with("capturing"), "{line}");
        Self(Daemon(process), log)
    }

    /// Returns its messages, once the agent can take another.
    fn finish(mut self, home: &Home) -> String {
        let mut log = String::new();
        self.1.read_to_string(&mut log).unwrap();
        assert!(self.0.0.wait().unwrap().success(), "{log}");
        let is_free = || {
            home.try_cli("capture -w x --from ::1 --to 127.0.0.1")
                .stderr
                .contains("different families")
        };
        eventually("the capture has ended", is_free);
        log
    }
}

fn policy() -> String {
    let blocked = Family::ALL.map(|family| address(family, 3).to_string());
    format!(
        "block = {blocked:?}\n{}",
        rule("odd\\n", "ports = 9\nlength = \"0-500\"\naction = \"drop\"")
    )
}

/// Every twelve have each family, source and port.
fn frame(n: u32) -> Vec<u8> {
    let source = address(Family::ALL[n as usize % 2], 2 + n / 2 % 2);
    tagged(
        &Packet::udp(source, 1, 8 + (n % 3) as u16).sized(100 + n as usize % 7 * 200).frame(),
        n as usize % 5 / 4,
    )
}

mod every_kernel {
    use super::*;

    #[test]
    fn replay_of_a_capture_gives_the_verdicts_that_were_counted() {
        let network = Network::default();
        let home = Home::new(&network.server, &policy());
        let _agent = home.start();
        let capture =
            Capture::start(&network, &home, "-w all.pcapng --from 198.18.0.0/24 --count 300");
        home.try_cli("capture -w other").fails_with("another capture is running");
        let wire = Wire::new(&network.clients);
        (0..600).step_by(2).for_each(|n| wire.send(&frame(n)));
        assert_eq!(capture.finish(&home), "captured 300 packets, and lost 0\n");
        let dropped = home.packets("dropped");
        assert_eq!(
            counts(&home.json("replay all.pcapng --policy policy.toml")),
            [300, 300 - dropped, dropped]
        );
    }
}

#[test]
fn tshark_reads_each_packets_verdict_and_the_filters_choose_rightly() {
    let network = Network::default();
    let home = Home::new(&network.server, &policy().replace("odd\\n", "odd"));
    let (_agent, wire) = (home.start(), Wire::new(&network.clients));
    home.try_cli("capture -w x --rule even").fails_with("there is no rule called `even`");
    let captured = |filter: &str| {
        let capture = Capture::start(&network, &home, &format!("-w file {filter}"));
        let before = home.packets("reasons/block-list/dropped");
        (0..84).for_each(|n| wire.send(&frame(n)));
        eventually("all have come", || home.packets("reasons/block-list/dropped") == before + 42);
        kill(Pid::from_raw(capture.0.0.id().cast_signed()), Signal::SIGINT).unwrap();
        capture.finish(&home);
        let script = "tshark -r file -Y udp -T fields -e frame.interface_name -e frame.comment | sort | uniq -c";
        let lines = sh(&home, script).ok().stdout;
        lines
            .lines()
            .map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
    };
    let blocked = "eth0 verdict=dropped reason=block-list";
    let odd = "6 eth0 verdict=dropped reason=rule-drop rule=odd";
    assert_eq!(captured("--dropped"), [&format!("42 {blocked}"), odd]);
    assert_eq!(captured("--rule odd"), [odd]);
    assert_eq!(
        captured("--from 2001:db8:0:3::/64 --to 2001:db8:0:1::1"),
        [format!("21 {blocked}")]
    );
    assert_eq!(captured("--to 198.18.0.9"), [""; 0]);
}

#[test]
fn a_reader_that_stalls_is_told_what_it_lost_and_holds_nothing_up() {
    const SENT: u64 = 30_000;
    let network = Network::default();
    let home = Home::new(&network.server, &policy());
    let (_agent, wire) = (home.start(), Wire::new(&network.clients));
    let mut capture = Capture::start(&network, &home, "-w - --dropped");
    (0..SENT).for_each(|_| wire.send(&frame(2)));
    eventually("all are dropped", || home.packets("dropped") == SENT);

    let mut out = capture.0.0.stdout.take().unwrap();
    let reader = std::thread::spawn(move || std::io::copy(&mut out, &mut std::io::sink()));
    let mut warning = String::new();
    capture.1.read_line(&mut warning).unwrap();
    assert!(warning.starts_with("warning: lost"), "{warning}");
    kill(Pid::from_raw(capture.0.0.id().cast_signed()), Signal::SIGINT).unwrap();
    let log = capture.finish(&home);
    let numbers = log.lines().last().unwrap().split(' ').filter_map(|it| it.parse::<u64>().ok());
    assert_eq!(numbers.sum::<u64>(), SENT, "{log}");
    reader.join().unwrap().unwrap();
}
