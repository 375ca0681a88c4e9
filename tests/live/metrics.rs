//! The metrics endpoint, with the real Prometheus and the files that are shipped for it.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Command, Stdio},
};

use rig::{
    Daemon, Family, Home, Host, Network, Packet, Ran, address, eventually, rule, traffic::Wire,
};
use serde_json::Value;

const METRICS: &str = "[metrics]\nlisten = \"127.0.0.1:9559\"\n";

fn contrib(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../contrib").join(name)
}

fn get(host: &Host, path: &str) -> Ran {
    host.try_sh(&format!("curl -sS --noproxy '*' -m 9 -w ' %{{http_code}}' 127.0.0.1:9559{path}"))
}

fn query(host: &Host, expression: &str) -> Vec<Value> {
    let mut curl = Command::new("curl");
    curl.args(["-s", "--noproxy", "*", "127.0.0.1:9090/api/v1/query", "--data-urlencode"])
        .arg(format!("query={expression}"));
    let answer: Value =
        serde_json::from_slice(&host.run(|| curl.output().unwrap()).stdout).unwrap_or_default();
    answer["data"]["result"].as_array().cloned().unwrap_or_default()
}

#[test]
fn prometheus_counts_the_packets_sent_and_has_data_for_every_panel() {
    let network = Network::default();
    let host = &network.server;
    let odd = rule(
        "say \\\"hi\\\"\\n\\\\",
        "protocol = \"udp\"\nports = 9\nper-source.packets = \"1/h burst 100\"",
    );
    let web = rule(
        "web",
        "protocol = \"tcp\"\ntotal.connections = \"9/s\"\nhostname = [{ match = \"*\", action = \"drop\" }]",
    );
    let feed = "[[feed]]\nname = \"bad\"\naction = \"block\"\nfile = \"bad.txt\"\n";
    let home = Home::new(host, &format!("{METRICS}{odd}{web}{feed}"));
    home.write("bad.txt", "11.0.0.1\n");
    let _agent = home.start();
    home.write(
        "prometheus.yml",
        &format!(
            "global: {{ scrape_interval: 1s }}\nrule_files: [{}]\nscrape_configs: [{{ job_name: floodwall, static_configs: [{{ targets: ['127.0.0.1:9559'] }}] }}]",
            contrib("prometheus/alerts.yml").display()
        ),
    );
    let mut prometheus = Command::new("prometheus");
    prometheus.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:9090",
    ]);
    let _prometheus =
        Daemon(host.spawn(prometheus.env_clear().current_dir(home.path()).stderr(Stdio::null())));

    let wire = Wire::new(&network.clients);
    (0..1000)
        .for_each(|_| wire.send(&Packet::udp(address(Family::V4, 2), 1, 9).sized(100).frame()));
    (0..30).for_each(|_| wire.send(&Packet::udp("11.0.0.1".parse().unwrap(), 1, 9).frame()));
    home.write_policy("nonsense");
    home.try_cli("reload").fails_with("not TOML");
    for (expression, expected) in [
        (r#"floodwall_packets_total{rule="say \"hi\"\n\\",verdict="passed"}"#, "100"),
        (r#"sum(floodwall_bytes_total{reason="per-source-packets"})"#, "90000"),
        (r#"floodwall_packets_total{feed="bad",verdict="dropped"}"#, "30"),
        (r#"floodwall_interface_attached{interface="eth0",mode="native"}"#, "1"),
        ("floodwall_reload_failures_total + floodwall_policy_outdated", "2"),
    ] {
        eventually(expression, || {
            query(host, expression).first().is_some_and(|it| it["value"][1] == expected)
        });
    }

    host.sh("curl -sS --noproxy '*' 127.0.0.1:9559/metrics | promtool check metrics");
    host.sh(&format!("promtool test rules {}", contrib("prometheus/alerts-test.yml").display()));
    let page = get(host, "/metrics").stdout;
    // The server's own address is the only one that may be a label.
    let others = page.replace("destination=\"198.18.0.1\"", "");
    assert!(!others.contains("198.18.") && !others.contains("11.0.0.1"), "{page}");
    let rules = fs::read_to_string(contrib("prometheus/alerts.yml")).unwrap();
    for word in rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|it| it.starts_with("floodwall_"))
    {
        assert!(page.contains(&format!("# TYPE {word} ")), "an alert uses {word}");
    }

    let dashboard: Value =
        serde_json::from_slice(&fs::read(contrib("grafana/dashboard.json")).unwrap()).unwrap();
    let targets: Vec<_> = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap())
        .collect();
    assert!(targets.len() >= 12);
    for target in targets {
        let expression = target["expr"]
            .as_str()
            .unwrap()
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m");
        eventually(&expression, || !query(host, &expression).is_empty());
    }
}

#[test]
fn a_busy_port_leaves_the_filter_on_and_the_checks_tell_the_truth() {
    let network = Network::default();
    let host = &network.server;
    let squatter = host.run(|| TcpListener::bind("127.0.0.1:9559").unwrap());
    let home = Home::new(host, METRICS);
    let agent = home.start();
    assert!(
        agent.log().contains("error: cannot serve metrics on 127.0.0.1:9559"),
        "{}",
        agent.log()
    );
    home.cli("status").says("change `metrics.listen`");
    assert!(host.xdp_program("eth0").is_some());

    drop(squatter);
    eventually("the port opens", || get(host, "/healthz").stdout == "ok\n 200");
    let _idle: Vec<_> =
        host.run(|| (0..200).map(|_| TcpStream::connect("127.0.0.1:9559").unwrap()).collect());
    get(host, "/readyz").says("ready\n 200");
    get(host, "/other").says(" 404");
    get(host, "/metrics -d x").says(" 405");

    host.sh("ip link del eth0");
    eventually("it is not ready", || get(host, "/readyz").stdout.ends_with(" 503"));
    get(host, "/metrics").says("floodwall_interface_attached{interface=\"eth0\",mode=\"none\"} 0");
    get(host, "/healthz").says(" 200");
    home.write_policy("");
    home.cli("reload");
    eventually("the port closes", || get(host, "/healthz").code != Some(0));
}
