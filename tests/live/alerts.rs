//! Alerts, as a webhook's receiver gets them.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    time::Duration,
};

use rig::{Agent, Family, Home, Network, Packet, address, eventually, rule, traffic::Wire};
use serde_json::Value;

const ALERTS: &str = "[alerts]\nwebhook = \"http://127.0.0.1:8000/secret\"\nquiet-after = \"2s\"\n";

struct Receiver(TcpListener);

impl Receiver {
    fn new(network: &Network) -> Self {
        let listener = network.server.run(|| TcpListener::bind("127.0.0.1:8000").unwrap());
        socket2::SockRef::from(&listener).set_read_timeout(Some(Duration::from_mins(1))).unwrap();
        Self(listener)
    }

    /// The next post, which has yet to be answered.
    fn hold(&self) -> (Value, TcpStream) {
        let mut stream = BufReader::new(
            rig::traffic::uninterrupted(|| self.0.accept()).expect("no alert came").0,
        );
        let head: Vec<_> =
            stream.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
        assert!(
            head[0].starts_with("POST /secret ")
                && head.contains(&"content-type: application/json".to_owned())
        );
        let length =
            head.iter().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok()).unwrap();
        (serde_json::from_reader(stream.by_ref().take(length)).unwrap(), stream.into_inner())
    }

    #[track_caller]
    fn expect(&self, event: &str, parts: &[&str], status: u16) {
        let (alert, mut stream) = self.hold();
        write!(stream, "HTTP/1.1 {status} Whatever\r\ncontent-length: 0\r\n\r\n").unwrap();
        assert_eq!(alert["event"], event, "{alert}");
        parts.iter().for_each(|part| {
            assert!(alert["text"].as_str().unwrap().contains(part), "no {part} in {alert}");
        });
    }
}

fn start(home: &Home) -> Agent {
    home.start_with(
        home.command("run eth0 --policy policy.toml").env("no_proxy", "*").env("NO_PROXY", "*"),
    )
}

#[test]
fn an_attack_is_reported_once_at_each_end_through_a_receiver_that_stalls_and_fails() {
    let network = Network::default();
    let receiver = Receiver::new(&network);
    let home = Home::new(
        &network.server,
        &format!("{ALERTS}{}", rule("<!channel>", "ports = 9\naction = \"drop\"")),
    );
    let agent = start(&home);
    let flood =
        Wire::new(&network.clients).flood(|_| Packet::udp(address(Family::V4, 7), 1, 9).frame());

    let (_, stalled) = receiver.hold();
    home.cli("block add 198.18.9.9");
    drop(stalled);
    let started = ["attack started", "rule-drop (rule `&lt;!channel&gt;`)", "198.18.0.7", "udp/9"];
    receiver.expect("attack-started", &started, 503);
    receiver.expect("attack-started", &started, 200);
    flood.finish();
    receiver.expect("attack-ended", &["attack ended after", "rule-drop", "198.18.0.7"], 200);

    home.cli("detach");
    receiver.expect("filter-detached", &["took the filter off"], 200);
    let log = agent.log();
    assert_eq!(
        ["attack started", "attack ended", "secret"].map(|it| log.matches(it).count()),
        [1, 1, 0],
        "{log}"
    );
}

#[test]
fn a_stale_feed_and_a_filter_that_was_taken_off_are_each_reported_once() {
    let network = Network::default();
    let receiver = Receiver::new(&network);
    let feed =
        "[[feed]]\nname = \"bad\"\naction = \"block\"\nfile = \"bad.txt\"\nrefresh = \"1s\"\n";
    let home = Home::new(&network.server, &format!("{ALERTS}{feed}"));
    home.write("bad.txt", "11.0.0.1\n");
    let agent = start(&home);

    fs::remove_file(home.path().join("bad.txt")).unwrap();
    // A receiver that refuses for good is not asked again.
    receiver.expect("feed-stale", &["feed `bad` keeps its last good copy"], 404);
    fs::remove_dir_all(home.path().join("bpf/floodwall/links")).unwrap();
    fs::create_dir_all(home.path().join("bpf/floodwall/links")).unwrap();
    receiver.expect("filter-detached", &["eth0 lost the filter; it is back on"], 200);
    assert!(network.server.xdp_program("eth0").is_some());
    network.server.sh("ip link del eth0");
    receiver.expect("filter-detached", &["eth0 lost the filter; it does not exist"], 200);

    home.write("bad.txt", "11.0.0.1\n");
    eventually("the feed recovers", || agent.log().contains("no longer stale"));
    assert_eq!(
        ["feed stale", "filter detached", "gave up"].map(|it| agent.log().matches(it).count()),
        [1, 2, 1]
    );
}
