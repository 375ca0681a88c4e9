//! What systemd does with the service, while a blocked source sends.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    time::Instant,
};

use rig::{eventually, rule};

use crate::server::{BLOCKED, ON_UPLINK, POLICY, Server, TALLY_FILE, WELCOME, client};

pub fn the_sandbox_is_tight(server: &Server) {
    server.protect(ON_UPLINK);
    server.sh("systemd-analyze verify floodwall.service floodwall-detach.service");
    let rating = server.sh("systemd-analyze security --threshold 29 floodwall | tail -1");
    print!("  {rating}");
    let exposure: f32 = rating.split(' ').find_map(|word| word.parse().ok()).unwrap();
    assert!(exposure < 3.0);

    let status = server.json("status");
    assert_eq!(status["warnings"].to_string(), "[]");
    let process = server.sh(&format!("cat /proc/{}/status", status["pid"]));
    // NET_ADMIN, SYS_PTRACE, PERFMON and BPF.
    assert!(process.contains("CapEff:\t000000c000081000"), "{process}");
    assert!(server.property("StatusText").starts_with("filtering eth0; policy"));
}

pub fn the_sandbox_lets_metrics_alerts_and_a_fleet_through(server: &Server) {
    server.protect(ON_UPLINK);
    let _stop = server.undo("systemctl stop hook nats");
    server.sh("echo 127.0.0.1 outlets.test >> /etc/hosts
         systemd-run --unit hook socat -u TCP-LISTEN:8000,fork OPEN:/run/hook,creat,append
         systemd-run --unit nats socat TCP-LISTEN:4222,fork 'SYSTEM:touch /run/nats'");
    let outlets = "metrics.listen = \"127.0.0.1:9559\"
         alerts.webhook = \"http://outlets.test:8000/\"
         fleet = { servers = \"nats://outlets.test\", name = \"edge\", join-timeout = \"1s\" }";
    server.write(POLICY, &format!("{ON_UPLINK}\n{outlets}"));
    server.sh("systemctl reload floodwall");
    let scrape =
        "(printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n'; sleep 3) | socat - TCP:127.0.0.1:9559";
    server.try_sh(scrape).says("floodwall_interface_attached");
    eventually("it calls NATS", || server.try_sh("test -e /run/nats").code == Some(0));
    server.sh("systemctl stop floodwall; grep filter-detached /run/hook");
}

pub fn a_start_protects_and_a_stop_detaches(server: &Server) {
    server.protect(ON_UPLINK);
    server.sh("systemctl stop floodwall; test ! -e /sys/fs/bpf/floodwall");
    assert_eq!(server.property("Result"), "success");
    server.probed_during(|| ()).assert_open("after a stop");

    // Counting starts in the same breath as `systemctl start` returns.
    let (probes, start) = (server.send_probes(), Instant::now());
    server.sh("systemctl start floodwall; nft 'flush set inet tally v4; flush set inet tally v6'");
    println!("  ready after {:.1?}", start.elapsed());
    drop(server.property("SubState"));
    probes.finish();
    let [blocked, welcome] = server.tally([client(BLOCKED), client(WELCOME)]);
    println!("  since then, {blocked} blocked and {welcome} welcome probes got through");
    assert!(blocked == 0 && welcome > 0);
}

pub fn a_reload_leaves_no_gap(server: &Server) {
    server.protect(ON_UPLINK);
    let digest = || server.json("status")["policy"]["digest"].to_string();
    let (before, pid) = (digest(), server.property("MainPID"));
    let reloads = server.probed_during(|| {
        server.write(POLICY, "mode = \"nonsense\"");
        assert_eq!(server.try_sh("systemctl reload floodwall").code, Some(1));
        assert_eq!(digest(), before);
        let ssh = rule("ssh", "ports = 22\naction = \"pass\"");
        server.write(POLICY, &format!("{ON_UPLINK}\n{ssh}"));
        server.sh("systemctl reload floodwall");
        assert_ne!(digest(), before);
    });
    reloads.assert_filtered("through a bad and a good reload");
    assert_eq!(server.property("MainPID"), pid);
}

/// Runs a script that gets the agent replaced.
fn assert_no_gap(server: &Server, when: &str, script: &str) {
    let pid = server.property("MainPID");
    let passage = server.probed_during(|| {
        server.sh(&format!("agent={pid}; {script}"));
        server.wait_for_successor(&pid);
    });
    passage.assert_filtered(when);
    server.sh("floodwall status");
}

pub fn a_restart_leaves_no_gap(server: &Server) {
    server.protect(ON_UPLINK);
    assert_no_gap(server, "through a restart", "systemctl restart floodwall");
}

pub fn a_crash_leaves_no_gap(server: &Server) {
    server.protect(ON_UPLINK);
    assert_no_gap(server, "through kill -9", "kill -9 $agent");
}

pub fn a_watchdog_kill_leaves_no_gap(server: &Server) {
    server.protect(ON_UPLINK);
    let _short = server.override_unit("WatchdogSec=6s");
    server.sh("systemctl restart floodwall");
    let pid = server.property("MainPID");
    server.sh("sleep 10");
    assert_eq!(server.property("MainPID"), pid, "the watchdog killed a healthy agent");
    assert_no_gap(server, "through a hang", "kill -STOP $agent");
    server.try_sh("journalctl --unit floodwall --lines 30").says("Watchdog timeout");
}

pub fn a_start_that_times_out_leaves_no_gap(server: &Server) {
    server.protect(ON_UPLINK);
    // The agent is never ready, since nothing serves this feed.
    let feed = "[[feed]]\nname = \"late\"\naction = \"allow\"\nurl = \"http://127.0.0.1:9/\"";
    server.write(POLICY, &format!("{ON_UPLINK}\n{feed}"));
    let _hasty = server.override_unit("TimeoutStartSec=15s\nRestartSec=1h");
    let restart = || drop(server.try_sh("systemctl restart floodwall").fails_with("timeout"));
    server.probed_during(restart).assert_filtered("through a start that times out");
}

pub fn a_stop_after_a_crash_detaches(server: &Server) {
    server.protect(ON_UPLINK);
    let _slow = server.override_unit("RestartSec=1h");
    server.sh("systemctl kill --signal KILL floodwall");
    eventually("the crash is noticed", || server.property("SubState") == "auto-restart");
    server.probed_during(|| ()).assert_filtered("while the agent is dead");
    server.sh("systemctl stop floodwall");
    eventually("the pins are gone", || server.sh("ls /sys/fs/bpf").is_empty());
    server.probed_during(|| ()).assert_open("after the stop");
}

pub fn a_detach_is_not_undone(server: &Server) {
    server.protect(ON_UPLINK);
    server.sh("floodwall detach; sleep 4");
    assert_eq!(server.property("ActiveState"), "inactive");
    server.probed_during(|| ()).assert_open("after `floodwall detach`");
}

pub fn other_services_are_not_held_up_for_long(server: &Server) {
    server.install();
    let _stop = server.undo("systemctl stop floodwall");
    let seconds_held = |policy: &str| {
        server.write(POLICY, policy);
        // Without the database there is no last good policy to fall back on.
        server.sh("systemctl stop floodwall; rm -f /var/lib/floodwall/*");
        let start = Instant::now();
        server.sh("systemd-run --wait -p Wants=floodwall.service -p After=floodwall.service true");
        start.elapsed().as_secs()
    };
    let broken = seconds_held("not a policy");
    assert_ne!(server.property("ActiveState"), "active");
    let waiting = seconds_held("interfaces = [\"wg9\"]");
    assert!(server.property("StatusText").starts_with("NOT in force"));
    println!("  {broken} s by a broken policy, {waiting} s by an interface that never comes");
    assert!(broken < 30 && (30..90).contains(&waiting));
}

/// The feed comes over HTTPS, by name, and is trusted through the system's certificates.
pub fn it_is_ready_once_a_needed_feed_has_come(server: &Server) {
    server.protect(ON_UPLINK);
    let _stop = server.undo("systemctl stop feed");
    server.sh("mkdir -p /srv/feed; cd /srv/feed; echo 93.184.216.0/24 > list.txt
         echo 127.0.0.1 feed.test >> /etc/hosts
         openssl req -x509 -newkey ed25519 -nodes -keyout key -out certificate -subj /CN=feed.test \\
             -addext subjectAltName=DNS:feed.test -addext basicConstraints=CA:FALSE
         cat certificate >> /etc/ssl/certs/ca-certificates.crt
         systemd-run --unit feed --same-dir openssl s_server -WWW -port 8443 -key key -cert certificate
         until ss -Hltn | grep -q :8443; do sleep 1; done");
    let url = "https://feed.test:8443/list.txt";
    let feed = format!("[[feed]]\nname = \"friends\"\naction = \"allow\"\nurl = \"{url}\"");
    server.write(POLICY, &format!("{ON_UPLINK}\n{feed}"));
    server.try_sh("systemctl restart floodwall; floodwall status").ok().says("1 in feeds");
}

pub fn the_guard_sees_ssh_sessions(server: &Server) {
    server.protect(ON_UPLINK);
    server.sh("id visitor || useradd --create-home --password '*' visitor");
    let mut ssh = server.ssh();
    ssh.args("-b 198.18.0.3 -p 2222 visitor@198.18.0.1".split(' ')).arg("echo in; cat");
    let mut session = server.outside.spawn(ssh.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut greeting = String::new();
    BufReader::new(session.stdout.take().unwrap()).read_line(&mut greeting).unwrap();

    let _unblock = server.undo("floodwall block remove 198.18.0.3");
    let refusal = server.try_sh("floodwall block add 198.18.0.3");
    // This closes its input, which ends it.
    session.wait().unwrap();
    assert_eq!(greeting, "in\n");
    refusal.fails_with("SSH");
}

/// Stand-ins for what else starts at boot, and a DHCP lease that comes after floodwall has started.
const BOOT_UNITS: [(&str, &str, &str); 3] = [
    ("docker", "", "floodwall status"),
    ("listener", "After=network.target", "nft -f $TALLY"),
    (
        "lease",
        "",
        "until systemctl show floodwall -p StatusText | grep -q \"no default route\"; do sleep 1; done; \
         until ip route add default via 198.18.0.4; do sleep 1; done",
    ),
];

pub fn a_reboot_protects_before_other_services(server: &Server) {
    server.protect(ON_UPLINK);
    for (name, order, script) in BOOT_UNITS {
        let script = script.replace("$TALLY", TALLY_FILE);
        let unit = format!(
            "[Unit]\n{order}\n[Service]\nType=oneshot\nRemainAfterExit=yes\n\
             ExecStart=sh -c '{script}'\n[Install]\nWantedBy=multi-user.target"
        );
        server.write(&format!("/etc/systemd/system/{name}.service"), &unit);
    }
    // As a new user has it: no policy, and so the default route's interface.
    server.sh(&format!("rm {POLICY}; systemctl enable floodwall docker listener lease"));

    let probes = server.send_probes();
    server.reboot();
    let sent = probes.finish();
    let [blocked, welcome] = server.tally([client(BLOCKED), client(WELCOME)]);
    println!(
        "  of {sent} each, {blocked} blocked and {welcome} welcome probes reached the first service"
    );
    assert!(blocked == 0 && welcome > 0);
    assert_eq!(server.sh("systemctl is-active docker listener lease"), "active\n".repeat(3));
    assert_eq!(server.property("NRestarts"), "0");
    // An order that makes a cycle is broken by leaving out some unit.
    assert_eq!(server.try_sh("journalctl --boot --quiet --grep 'ordering cycle'").stdout, "");
}
