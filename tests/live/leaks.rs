//! Secrets stay out of messages, and strangers' text is never acted on by what shows it.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    time::Duration,
};

use rig::{Family, Home, Host, Network, Packet, address, eventually, hello, rule, traffic::Wire};
use serde_json::Value;

fn listen(host: &Host, port: u16) -> TcpListener {
    let listener = host.run(|| TcpListener::bind(("127.0.0.1", port)).unwrap());
    socket2::SockRef::from(&listener).set_read_timeout(Some(Duration::from_mins(1))).unwrap();
    listener
}

/// Answers one request, and returns its head and its body.
fn serve(listener: &TcpListener, status_and_headers: &str, body: &str) -> (String, String) {
    let mut stream = BufReader::new(
        rig::traffic::uninterrupted(|| listener.accept()).expect("no request came").0,
    );
    let head: Vec<_> =
        stream.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
    let length = head.iter().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
    let mut received = String::new();
    stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut received).unwrap();
    let ending = format!("connection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    write!(stream.get_mut(), "HTTP/1.1 {status_and_headers}\r\n{ending}").unwrap();
    (head.join("\n"), received)
}

fn start(home: &Home) -> rig::Agent {
    let mut run = home.command("run eth0 --policy policy.toml");
    home.start_with(run.env("no_proxy", "*").env("NO_PROXY", "*"))
}

#[test]
fn an_error_in_the_policy_shows_its_place_and_no_secret() {
    let host = Host::default();
    let home = Home::new(&host, "");
    for (policy, place) in [
        ("[alerts]\nwebhook = https://hooks.example/SECRET", ":2: `webhook`, column 11"),
        ("[alerts]\nwebhook = \"https://hooks.example/SECRET", ":2: `webhook`, column"),
        ("[alerts]\nwebhook: https://hooks.example/SECRET?a=b", ":2: column"),
        ("[alerts]\nwebhook =\n\"https://hooks.example/SECRET\"", "not TOML"),
        ("[alerts]\n\"https://hooks.example/SECRET\" = 1", ":2: alerts"),
        ("alerts = { webhook = \"https://hooks.example/SECRET\" ", ":1: `alerts`"),
        ("alerts = \"https://hooks.example/SECRET\"", ":1: alerts"),
        ("feed = \"https://lists.example/a?key=SECRET\"", ":1: feed"),
        ("block = [\"https://user:SECRET@lists.example/a\"]", ":1: block"),
        ("metrics.listen = \"https://hooks.example/SECRET\"", ":1: metrics.listen"),
        ("[fleet]\ncredentials = edge:SECRET", ":2: `credentials`"),
    ] {
        home.write_policy(policy);
        let ran = home.try_cli("--json check policy.toml").fails_with(place);
        assert!(!format!("{ran:?}").contains("SECRET"), "{ran:?}");
    }
}

#[test]
fn a_printed_policy_has_nothing_that_a_terminal_acts_on_and_means_the_same() {
    let host = Host::default();
    // With a quote or a backslash, TOML's writer picks a kind of string that has no escapes.
    let names = [r"a\u009B2J", r"b\u202Ec", r#"c\"\\\u009B"#, r"d\n\u200F'"];
    let rules = names
        .iter()
        .zip(1..)
        .map(|(name, n)| rule(name, &format!("ports = {n}\naction = \"drop\"")));
    let feed = r#"feed = [{ name = "f", action = "block", url = "https://lists.example", select = { "k\u009B" = "v\u202E" } }]"#;
    let home = Home::new(&host, &format!("{feed}\n{}", rules.collect::<String>()));
    let (text, json) =
        (home.cli("check policy.toml --print"), home.cli("--json check policy.toml --print"));
    assert!(text.stdout.is_ascii() && json.stdout.is_ascii(), "{text:?} {json:?}");
    assert_eq!(json.json()["policy"]["rule"][1]["name"], "b\u{202e}c");

    home.write("printed.toml", &text.stdout);
    assert_eq!(home.json("check printed.toml")["digest"], json.json()["digest"]);
}

#[test]
fn a_redirect_tells_the_next_server_nothing_of_a_feeds_url() {
    let network = Network::default();
    let (first, next) = (listen(&network.server, 8000), listen(&network.server, 8001));
    let url = "http://user:SECRET@127.0.0.1:8000/list?key=SECRET";
    let home = Home::new(
        &network.server,
        &format!("feed = [{{ name = \"f\", action = \"block\", url = \"{url}\" }}]"),
    );
    let _agent = start(&home);
    let (head, _) = serve(&first, "302 Found\r\nlocation: http://127.0.0.1:8001/moved", "");
    assert!(head.contains("key=SECRET") && head.contains("authorization"), "{head}");
    let (head, _) = serve(&next, "200 OK", "11.0.0.1\n");
    assert!(!["SECRET", "referer", "authorization"].iter().any(|it| head.contains(it)), "{head}");
    eventually("the feed loads", || crate::feeds::first_feed(&home)["entries"] == 1);
}

#[test]
fn a_tls_name_is_no_markup_and_no_mention_in_an_alert() {
    let network = Network::default();
    let receiver = listen(&network.server, 8000);
    let refuse =
        "protocol = \"tcp\"\nports = 443\nhostname = [{ match = \"*\", action = \"drop\" }]";
    let alerts = "alerts = { webhook = \"http://127.0.0.1:8000/\", attack-threshold = 50 }";
    let home = Home::new(&network.server, &format!("{alerts}\n{}", rule("web", refuse)));
    let _agent = start(&home);
    let _flood = Wire::new(&network.clients).flood(|n| {
        let name = ["` @channel [pay](//evil.test) `", "<!here>"][n as usize / 2 % 2];
        let syn = Packet::tcp(address(Family::ALL[n as usize % 2], 7), n as u16, 443, Packet::SYN);
        syn.numbered(n as u32, 0).carrying(hello::short(name)).frame()
    });
    let alert: Value = serde_json::from_str(&serve(&receiver, "200 OK", "").1).unwrap();
    let text = alert["text"].as_str().unwrap();
    assert!(text.contains("evil.test") && text.contains("&lt;!here&gt;"), "{text}");
    let outside_quotes: String = text.split('`').step_by(2).collect();
    assert!(!outside_quotes.contains("evil.test") && !text.contains("@channel"), "{text}");
}

#[test]
fn a_listing_in_json_has_nothing_that_a_terminal_acts_on() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = start(&home);
    home.cli("block add 203.0.113.7 --comment a\u{9b}2J\u{202e}");
    let listing = home.cli("--json block list");
    assert!(listing.stdout.is_ascii(), "{listing:?}");
    assert_eq!(listing.json()["entries"][0]["comment"], "a\u{9b}2J\u{202e}");
}
