//! Feeds from URLs, with nginx as the publisher.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
};

use rig::{
    Agent, Daemon, Family, Home, Network, address, eventually, rule,
    traffic::{Background, Echo},
};

use crate::{
    ECHO,
    feeds::{assert_heard, feed, first_feed, list},
};

/// Serves the home's files on the server's loopback, with a certificate of its own.
struct Publisher {
    _nginx: Daemon,
}

impl Publisher {
    fn make_certificate(network: &Network, home: &Home) {
        network.server.sh(&format!(
            "cd {}; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -keyout key.pem \
             -out cert.pem -subj /CN=publisher -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
            home.path().display()
        ));
    }

    fn start(network: &Network, home: &Home) -> Self {
        home.write(
            "nginx.conf",
            "daemon off; master_process off; user root; pid pid; error_log /dev/null crit; events {}
             http {
                 log_format short $status; access_log requests short;
                 server {
                     listen 443 ssl; listen 80; ssl_certificate cert.pem; ssl_certificate_key key.pem; root .;
                     location = /downgrade { return 302 http://127.0.0.1/list.txt; }
                     location = /elsewhere { return 302 https://localhost/list.txt; }
                     location = /busy { add_header Retry-After 2 always; return 429; }
                     location = /keyed { if ($http_x_key != \"Bearer secret\") { return 403; } return 200 192.0.2.1; }
                 }
             }",
        );
        let mut nginx = Command::new("nginx");
        let nginx = Daemon(network.server.spawn(nginx.arg("-p").arg(home.path()).args([
            "-c",
            "nginx.conf",
            "-e",
            "/dev/null",
        ])));
        eventually("nginx listens", || {
            network.server.run(|| TcpStream::connect("127.0.0.1:443").is_ok())
        });
        Self { _nginx: nginx }
    }
}

/// Starts an agent that trusts only the publisher, and goes through no proxy but the given one.
fn start(home: &Home, proxy: Option<&str>) -> Agent {
    let mut run = home.command("run eth0 --policy policy.toml");
    run.env_clear()
        .env("FLOODWALL_HOME", home.path())
        .env("SSL_CERT_DIR", home.path().join("none"))
        .env("SSL_CERT_FILE", home.path().join("cert.pem"));
    home.start_with(run.envs(proxy.map(|proxy| ("http_proxy", proxy))))
}

fn from_url(action: &str, url: &str) -> String {
    feed("remote", &format!("action = \"{action}\"\nurl = \"{url}\""))
}

/// The status of each request that the publisher has had.
fn requests(home: &Home) -> String {
    fs::read_to_string(home.path().join("requests")).unwrap().replace('\n', " ")
}

#[test]
fn several_urls_make_one_feed_in_gzip_too_and_plain_http_needs_no_certificates() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    let urls = "action = \"block\"\nurl = [\"http://127.0.0.1/v4.gz\", \"http://127.0.0.1/v6\"]";
    let home = Home::new(&network.server, &feed("cdn", urls));
    Publisher::make_certificate(&network, &home);
    let _publisher = Publisher::start(&network, &home);
    fs::remove_file(home.path().join("cert.pem")).unwrap();
    let shell =
        |script: &str| network.server.sh(&format!("cd {}; {script}", home.path().display()));
    shell("echo 198.18.0.2 | gzip > v4.gz");
    home.write("v6", &address(Family::V6, 2).to_string());
    let _agent = start(&home, None);
    home.cli("feed refresh");
    assert_heard(&network, [false, true, true]);
    eventually("both are asked for conditionally", || requests(&home) == "200 200 304 304 ");
    home.cli("feed check v4.gz").says("1 entry");

    home.write("v6", "");
    home.try_cli("feed refresh").fails_with("lost all its IPv6");
    shell("head -c 20 v4.gz > cut; mv cut v4.gz");
    home.try_cli("feed refresh").fails_with("gzip is cut off");
    assert_heard(&network, [false, true, true]);
}

#[test]
fn a_server_that_refuses_is_left_alone_through_a_restart_until_the_key_changes() {
    let network = Network::default();
    let keyed = |path| {
        from_url("block", &format!("https://127.0.0.1/{path}")) + "headers.X-Key.file = \"key\""
    };
    let home = Home::new(&network.server, &keyed("keyed"));
    Publisher::make_certificate(&network, &home);
    let _publisher = Publisher::start(&network, &home);
    home.write("key", "Bearer stale");
    for _ in 0..2 {
        let _agent = start(&home, None);
        eventually("it is refused", || home.cli("status").stdout.contains("403 Forbidden"));
        home.try_cli("feed refresh").fails_with("is not asked again before");
    }
    assert_eq!(requests(&home), "403 ");

    let agent = start(&home, None);
    home.try_cli("feed refresh --force").fails_with("403");
    home.write("key", "Bearer secret\r\n");
    home.cli("feed refresh");
    eventually("it has logged them", || requests(&home) == "403 403 200 ");
    home.write_policy(&keyed("elsewhere"));
    home.cli("reload");
    home.try_cli("feed refresh").fails_with("another server");
    assert!(!agent.log().contains("secret"));

    home.write_policy(&from_url("allow", "https://127.0.0.1/busy"));
    home.try_cli("reload").fails_with("429");
    let asked_again = || !home.try_cli("reload").stderr.contains("is not asked again");
    eventually("`Retry-After` has passed", asked_again);
    eventually("it has logged both", || requests(&home).ends_with("302 429 429 "));
}

#[test]
fn a_refused_version_is_not_downloaded_again_even_after_a_restart() {
    let network = Network::default();
    let home = Home::new(
        &network.server,
        &(from_url("block", "https://127.0.0.1/list.txt") + "refresh = \"1s\""),
    );
    Publisher::make_certificate(&network, &home);
    let _publisher = Publisher::start(&network, &home);
    home.write("list.txt", "128.0.0.0/1");
    for checks in [1, 2] {
        let _agent = start(&home, None);
        eventually("it is checked again", || requests(&home).matches("304").count() >= checks);
        home.cli("status").says("max-coverage");
    }
    assert_eq!(requests(&home).matches("200").count(), 1);
    let _agent = start(&home, None);
    home.write("list.txt", &list([2]));
    eventually("the next version applies", || first_feed(&home)["entries"] == 2);
}

#[test]
fn a_download_applies_is_asked_for_conditionally_and_protects_a_host_that_boots_offline() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    let policy =
        from_url("block", "https://user:secret@127.0.0.1/list.txt?key=secret") + "refresh = \"1s\"";
    let home = Home::new(&network.server, &policy);
    Publisher::make_certificate(&network, &home);
    let publisher = Publisher::start(&network, &home);
    home.write("list.txt", &list([2]));
    let agent = start(&home, None);
    eventually("it is asked for again", || requests(&home).contains("304"));
    assert_eq!(requests(&home).matches("200").count(), 1);
    assert_heard(&network, [false, true, true]);

    home.write("list.txt", &list([3, 9]));
    eventually("the new version applies", || first_feed(&home)["entries"] == 4);
    fs::remove_file(home.path().join("list.txt")).unwrap();
    home.try_cli("feed refresh").fails_with("404");

    drop((publisher, agent));
    home.cli("detach");
    let agent = start(&home, None);
    home.cli("status");
    assert_heard(&network, [true, false, true]);
    let shown = home.try_cli("feed refresh").fails_with("refused").stderr
        + &home.cli("feed list").stdout
        + &agent.log();
    assert!(!shown.contains("secret"), "{shown}");
    assert!(first_feed(&home)["age_seconds"].is_u64());
}

#[test]
fn the_agent_is_not_ready_without_a_feed_that_lets_traffic_in_and_keeps_trying() {
    let network = Network::default();
    let home = Home::new(&network.server, &from_url("block", "https://127.0.0.1/list.txt"));
    Publisher::make_certificate(&network, &home);
    let _agent = start(&home, None);
    home.cli("status").says("feed `remote` is not in force");
    home.write_policy(&from_url("allow", "https://127.0.0.1/list.txt"));
    home.cli("reload --force");
    home.try_cli("status").fails_with("feed `remote` is not in force");

    home.write("list.txt", &list([2]));
    let _publisher = Publisher::start(&network, &home);
    eventually("the agent is ready", || home.try_cli("status").code == Some(0));
}

#[test]
fn an_unknown_certificate_and_a_redirect_to_plain_http_are_refused() {
    let network = Network::default();
    let home = Home::new(&network.server, &from_url("block", "https://127.0.0.1/downgrade"));
    home.write("list.txt", &list([2]));
    Publisher::make_certificate(&network, &home);
    let _publisher = Publisher::start(&network, &home);
    let _agent = start(&home, None);
    home.try_cli("feed refresh").fails_with("redirect");

    Publisher::make_certificate(&network, &home);
    home.write_policy(&from_url("block", "https://127.0.0.1/list.txt"));
    home.cli("reload");
    home.try_cli("feed refresh").fails_with("certificate");
    assert_eq!(first_feed(&home)["in_force"], false);
}

/// nginx cannot be made to break off like this.
#[test]
fn a_download_through_the_systems_proxy_that_is_cut_short_or_too_large_is_refused() {
    let network = Network::default();
    let home = Home::new(&network.server, &from_url("block", "http://127.0.0.1:9/list.txt"));
    Publisher::make_certificate(&network, &home);
    let listener = network.server.run(|| TcpListener::bind("127.0.0.1:3128").unwrap());
    socket2::SockRef::from(&listener).set_read_timeout(Some(rig::traffic::SILENCE)).unwrap();
    let announced = home.path().join("announced");
    let _proxy = Background::repeat(move |_| {
        if let Ok((mut stream, _)) = listener.accept() {
            let _ = rig::traffic::uninterrupted(|| stream.read(&mut [0; 4096]));
            let length = fs::read_to_string(&announced).unwrap();
            let _ =
                write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n192.0.2.1\n");
        }
    });
    home.write("announced", "10");
    let _agent = start(&home, Some("http://127.0.0.1:3128"));
    home.cli("feed refresh");
    for (length, error) in [("500", "cut short"), ("600000000", "larger than 512 MB")] {
        home.write("announced", length);
        home.try_cli("feed refresh").fails_with(error);
        assert_eq!(first_feed(&home)["entries"], 1);
    }
}

#[test]
fn a_reload_fetches_a_needed_feed_first_and_is_refused_without_it() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    let policy = |file: &str| {
        rule("cdn", "from = \"@remote\"\naction = \"pass\"")
            + &rule("rest", "action = \"drop\"")
            + &from_url("match", &format!("https://127.0.0.1/{file}"))
    };
    let home = Home::new(&network.server, "");
    Publisher::make_certificate(&network, &home);
    let _publisher = Publisher::start(&network, &home);
    let _agent = start(&home, None);
    home.write("list.txt", &list([2]));
    home.write("empty.txt", "");
    home.write_policy(&policy("list.txt"));
    assert!(!home.cli("reload").stdout.contains("not in force"));

    for (file, cause) in [("typo.txt", "404"), ("empty.txt", "it lists no address")] {
        home.write_policy(&policy(file));
        for command in ["reload", "reload --revert-after 1h"] {
            home.try_cli(command).fails_with("the policy needs feed `remote`").says(cause);
        }
    }
    assert_heard(&network, [true, false, false]);
}

#[test]
fn a_reload_that_waits_for_a_feed_holds_up_no_other_change() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    Publisher::make_certificate(&network, &home);
    let _agent = start(&home, None);
    let listener = network.server.run(|| TcpListener::bind("127.0.0.1:80").unwrap());
    home.write_policy(&from_url("allow", "http://127.0.0.1/list.txt"));
    std::thread::scope(|scope| {
        scope.spawn(|| home.cli("reload"));
        let mut stream = listener.accept().unwrap().0;
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        home.cli("block add 192.0.2.7");
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n192.0.2.1\n").unwrap();
    });
    assert_eq!(first_feed(&home)["entries"], 1);
}
