//! Feeds at their limits: bodies that never end, and many of CrowdSec's decisions.

use std::{
    fs,
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use rig::{CrowdSec, Home, Network, eventually, traffic::Background};

use crate::{
    lists::peak_megabytes,
    report::{self, Targets},
};

const DECISIONS: u32 = 100_000;
/// With the gzip file and the good feed, as many as a policy may have.
const ENDLESS: usize = 58;
/// Past the largest list, so the agent must be the one to stop.
const ENDLESS_BYTES: usize = 2_000_000_000;

pub fn run(targets: &mut Targets) -> Result<()> {
    report::heading(
        "Feeds at their limits",
        &["Case", "Seconds until in force", "Agent's peak MB"],
    );
    let (seconds, peak) = endless()?;
    report::row(
        "A good feed beside 58 endless ones and endless gzip",
        &[format!("{seconds:.2}"), format!("{peak:.0}")],
    );
    targets.at_most("endless feeds: the agent's peak MB", peak, 700.0);
    let (seconds, api, peak) = decisions()?;
    let cells = [format!("{seconds:.2}, of which CrowdSec takes {api:.2}"), format!("{peak:.0}")];
    report::row("100,000 decisions of CrowdSec", &cells);
    targets.at_most("100,000 decisions: seconds", seconds, 2.0);
    Ok(())
}

fn endless() -> Result<(f64, f64)> {
    let network = Network::default();
    let names = ["bomb".to_owned()].into_iter().chain((0..ENDLESS).map(|n| format!("endless{n}")));
    let feed = |name| {
        format!("[[feed]]\nname = '{name}'\naction = 'block'\nurl = 'http://127.0.0.1/{name}'")
    };
    let policy: Vec<_> = names.chain(["good".to_owned()]).map(feed).collect();
    let home = Home::new(&network.server, &policy.join("\n"));
    let member = home.path().join("member.gz");
    network.server.sh(&format!("yes 192.0.2.1 | head -c 50000000 | gzip > {}", member.display()));
    let bomb = fs::read(member)?.repeat(ENDLESS_BYTES / 50_000_000);

    let listener = network.server.run(|| TcpListener::bind("127.0.0.1:80"))?;
    listener.set_nonblocking(true)?;
    let _publisher = Background::repeat_for(Duration::from_mins(5), move |_| {
        let Ok((mut stream, _)) = listener.accept() else {
            return thread::sleep(Duration::from_millis(1));
        };
        let mut request = [0; 4096];
        let (body, times) = match stream.read(&mut request).map(|_| &request[5..9]) {
            Ok(b"good") => (b"192.0.2.1\n".repeat(1000), 1),
            Ok(b"bomb") => (bomb.clone(), 1),
            _ => (b"192.0.2.1\n".repeat(10_000), ENDLESS_BYTES / 100_000),
        };
        thread::spawn(move || {
            stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
            (0..times).try_for_each(|_| stream.write_all(&body))
        });
    });
    let (agent, start) = (home.start(), Instant::now());
    eventually("the good feed is in force", || agent.log().contains("feed `good` is in force"));
    let seconds = start.elapsed().as_secs_f64();
    eventually("the others are refused", || {
        agent.log().matches("larger than 512 MB").count() > ENDLESS
    });
    Ok((seconds, peak_megabytes(&agent)?))
}

/// The seconds from a reload until they are in force, those that the API takes alone, and the peak.
fn decisions() -> Result<(f64, f64, f64)> {
    let network = Network::default();
    let crowdsec = CrowdSec::new(&network.server);
    let _api = crowdsec.start();
    let all: Vec<_> =
        (0..DECISIONS).map(|n| Ipv4Addr::from_bits(0x0b00_0000 + n * 7919).to_string()).collect();
    // One import is one SQL statement, which takes only so many values.
    for batch in all.chunks(2000) {
        fs::write(crowdsec.path("batch.csv"), format!("value\n{}\n", batch.join("\n")))?;
        crowdsec.cscli("decisions import -i batch.csv");
    }
    let home = Home::new(&network.server, "");
    home.write("crowdsec.key", &crowdsec.key);
    let agent = home.start();
    home.write_policy(CrowdSec::POLICY);
    let start = Instant::now();
    home.cli("reload");
    eventually("they are in force", || {
        agent.log().contains(&format!("in force: {DECISIONS} entries"))
    });
    let seconds = start.elapsed().as_secs_f64();
    let api = network.server.sh(&format!(
        "curl -sf --noproxy '*' -o /dev/null -w '%{{time_total}}' -H 'X-Api-Key: {}' \
         'http://127.0.0.1:8080/v1/decisions/stream?startup=true&dedup=false'",
        crowdsec.key.trim()
    ));
    Ok((seconds, api.parse()?, peak_megabytes(&agent)?))
}
