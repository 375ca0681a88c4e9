//! What dpkg does with the package.

use crate::server::{ON_UPLINK, PACKAGE, Server, UPGRADE};

pub fn installing_starts_nothing(server: &Server) {
    let installed = server.probed_during(|| {
        server.try_sh(&format!("dpkg -i {PACKAGE}")).ok().says("systemctl enable --now floodwall");
        // Nor does an upgrade.
        server.sh(&format!("dpkg -i {PACKAGE}"));
    });
    installed.assert_open("while installing");
    assert_eq!(server.property("ActiveState"), "inactive");
    assert_eq!(server.property("UnitFileState"), "disabled");

    // At the usual width, man would keep a copy of the page.
    server.try_sh("MANWIDTH=200 man floodwall-block-add").ok().says("--for");
    server.try_sh(". /usr/share/bash-completion/completions/floodwall; complete -p floodwall").ok();
    server.sh("cd /usr/share/doc/floodwall
               test -s docs/operations.md; test -s contrib/fail2ban/floodwall.conf
               floodwall check examples/web-server.toml");
    server.try_sh("floodwall doctor eth0").ok().says("virtio_net, in native mode").says("no TCX");
}

pub fn the_demo_runs(server: &Server) {
    server.install();
    let report = server.json("demo");
    let dropped = |round: &str| report[round]["dropped"].as_u64().unwrap();
    assert!(dropped("unprotected") == 0 && dropped("protected") > 0, "{report}");
}

pub fn an_upgrade_leaves_no_gap(server: &Server) {
    server.protect(ON_UPLINK);
    let version = || server.sh("dpkg-query --show floodwall");
    let (old_version, old_pid) = (version(), server.property("MainPID"));
    server
        .probed_during(|| drop(server.sh(&format!("dpkg -i {UPGRADE}; floodwall status"))))
        .assert_filtered("through an upgrade");

    let pid = server.property("MainPID");
    assert!(version() != old_version && pid != old_pid);
    // The old file's name would end in "(deleted)".
    assert_eq!(server.sh(&format!("readlink /proc/{pid}/exe")), "/usr/bin/floodwall\n");
}

pub fn purging_leaves_nothing(server: &Server) {
    // `man` keeps its own copies of the pages that have been read, and expires them itself.
    let traces = || {
        server.sh(
            "find / /run /sys/fs/bpf -xdev -iname '*floodwall*' -not -path '/run/systemd/*' \\
                       -not -path '/var/cache/man/*'
                   systemctl list-units --all --no-legend 'floodwall*'
                   ip link | grep xdp || true; tc qdisc | grep clsact || true",
        )
    };
    server.protect(ON_UPLINK);
    server.sh("systemctl enable floodwall");
    for trace in ["policy", "floodwall.db", "/run/", "/sys/fs/bpf/", ".wants/", "xdp", "clsact"] {
        let found = traces() + &server.sh("ls /etc/floodwall");
        assert!(found.contains(trace), "no {trace} in {found}");
    }
    server.sh("dpkg --purge floodwall");
    assert_eq!(traces(), "");
    server.probed_during(|| ()).assert_open("after a purge");

    // The same for a filter that was started by hand, and whose agent is gone.
    server.install();
    server.sh("systemd-run --wait --collect sh -c 'floodwall run eth0 &
               until floodwall status; do sleep 1; done; kill -9 $$!'");
    assert!(traces().contains("xdp"));
    server.sh("dpkg --purge floodwall");
    assert_eq!(traces(), "");
}
