//! The autopilot's drills that exhaust a whole host, and so need one of their own.

use std::{
    net::IpAddr,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use rig::{
    Family, Packet,
    crowd::{self, Flooding, client, forged},
};

use crate::server::{ON_UPLINK, POLICY, Server};

const PEACE: Duration = Duration::from_secs(12);
const ATTACK: Duration = Duration::from_secs(20);
/// Known and first-time clients count from this long into the attack, and this share must be served.
const GOALS: [(Duration, f64); 2] =
    [(Duration::from_secs(1), 99.9), (Duration::from_secs(3), 99.0)];
const PATIENCE: Duration = Duration::from_millis(3500);

struct Drill {
    /// Commands that give the host its limit.
    set_up: &'static str,
    /// A rule's keys, by someone who knows what is coming.
    hand_tuned: &'static str,
    per_second: u32,
    packet: fn(IpAddr, &mut Rng) -> Packet,
}

/// The clients are 100 ms away, and a full table forgets their handshakes meanwhile.
pub fn forged_syns_fill_conntrack(server: &Server) {
    let drill = Drill {
        set_up: "nft 'add chain inet drill in { type filter hook input priority 0; }
                      add rule inet drill in iifname eth0 tcp dport 80 ct state invalid reject with tcp reset'
                 cd /proc/sys/net/netfilter; echo 4096 | tee nf_conntrack_buckets nf_conntrack_max
                 echo 0 > nf_conntrack_tcp_loose
                 tc qdisc replace dev eth0 root netem delay 100ms limit 10000",
        hand_tuned: "ports = 80\ntotal.connections = \"40/s\"",
        per_second: 2000,
        packet: |source, random| Packet::tcp(source, random.u16(1024..), 80, Packet::SYN),
    };
    run(server, &drill);
}

/// The firewall is as long as that of a host with some hundreds of containers.
pub fn a_flood_at_closed_ports_takes_the_cpu(server: &Server) {
    let drill = Drill {
        set_up: "(echo 'add chain inet drill in { type filter hook input priority 0; }
                        add rule inet drill in tcp dport { 22, 80 } accept'
                  seq -f 'add rule inet drill in udp dport %g accept' 500) | nft -f -",
        hand_tuned: "protocol = \"udp\"\naction = \"drop\"",
        per_second: 15_000,
        packet: |source, random| Packet::udp(source, random.u16(1024..), random.u16(1024..)),
    };
    run(server, &drill);
}

fn run(server: &Server, drill: &Drill) {
    let _web = server.serve_the_crowd();
    let _undo = server.undo(
        "nft delete table inet drill; tc qdisc del dev eth0 root
         cd /proc/sys/net/netfilter; echo 65536 | tee nf_conntrack_buckets nf_conntrack_max
         echo 1 > nf_conntrack_tcp_loose",
    );
    server.sh(&format!("nft add table inet drill\n{}", drill.set_up));
    let hand_tuned =
        format!("{ON_UPLINK}\nauto.mode = \"off\"\n{}", rig::rule("drill", drill.hand_tuned));
    let (seed, mut results) = (fastrand::u64(..1_000_000), Vec::new());
    for family in Family::ALL {
        let [unfiltered, tuned, ours] = [None, Some(&*hand_tuned), Some("")].map(|policy| {
            server.sh(
                "systemctl stop floodwall; conntrack -F; rm -f /var/lib/floodwall/autopilot.json",
            );
            if let Some(policy) = policy {
                server.write(POLICY, policy);
                server.sh("systemctl start floodwall");
            }
            play(server, drill, family, seed)
        });
        println!(
            "  {family:?}, seed {seed}, % of known and first-time clients: no filter {unfiltered:.1?}, hand-tuned {tuned:.1?}, autopilot {ours:.1?}"
        );
        print!("{}", server.sh("journalctl -u floodwall -o cat | grep protected | tail -2"));
        results.push(unfiltered[0] < 99.0 && ours[0] >= GOALS[0].1 && ours[1] >= GOALS[1].1);
    }
    assert_eq!(results, [true; 2]);
}

/// Returns the percentages of known and of first-time clients that were served.
fn play(server: &Server, drill: &Drill, family: Family, seed: u64) -> [f64; 2] {
    let (mut random, start, packet) = (Rng::with_seed(seed), Instant::now(), drill.packet);
    let (first, sleep_until) =
        (random.u32(..2000), |time: Duration| thread::sleep(time.saturating_sub(start.elapsed())));
    let group = |source: &(dyn Fn(u32) -> u32 + Sync), from: Duration| {
        thread::scope(|scope| {
            let mut visits = Vec::new();
            for (due, n) in
                crowd::random_times(&mut Rng::new(), 10, PEACE + ATTACK).into_iter().zip(0..)
            {
                sleep_until(due);
                let visit = scope
                    .spawn(move || server.answers(client(family, first + source(n), 0), PATIENCE));
                visits.extend((due >= PEACE + from).then_some(visit));
            }
            let all = visits.len() as f64;
            visits.into_iter().map(|it| f64::from(it.join().unwrap())).sum::<f64>() * 100.0 / all
        })
    };
    thread::scope(|scope| {
        let groups = [
            scope.spawn(|| group(&|n| n % 20, GOALS[0].0)),
            scope.spawn(|| group(&|n| n + 20, GOALS[1].0)),
        ];
        sleep_until(PEACE);
        let _flood = Flooding::start(&server.outside, drill.per_second, move |_| {
            packet(forged(family, random.u32(..)), &mut random)
        });
        groups.map(|it| it.join().unwrap())
    })
}
