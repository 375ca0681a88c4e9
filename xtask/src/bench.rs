//! `cargo xtask bench`: installs the servers and peers that the benchmark needs, and runs it.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{host, test_vm, toolchain::Toolchain};

/// The programs that it runs, and Debian's packages of them.
const TOOLS: [(&str, &str); 20] = [
    ("/usr/games/DDNet-Server", "ddnet-server"),
    ("caddy", "caddy"),
    ("curl", "curl"),
    ("ethtool", "ethtool"),
    ("gtlsclient", "ngtcp2-client"),
    ("gtlsserver", "ngtcp2-server"),
    ("haproxy", "haproxy"),
    ("ip", "iproute2"),
    ("ipset", "ipset"),
    ("knotd", "knot"),
    ("nats-server", "nats-server"),
    ("nft", "nftables"),
    ("nginx", "nginx-light"),
    ("npm", "npm"),
    ("nsd", "nsd"),
    ("openssl", "openssl"),
    ("unbound", "unbound"),
    ("wg", "wireguard-tools"),
    ("wireguard-go", "wireguard-go"),
    ("xdp-filter", "xdp-tools"),
];
/// The one part that needs the emulated machine, and not the benchmark's own program.
const VIRTIO: &str = "virtio";

pub fn run(sh: &Shell, arguments: &[String]) -> Result<()> {
    let is_named = arguments.iter().any(|it| it == VIRTIO);
    ensure!(!is_named || arguments.len() == 1, "`{VIRTIO}` takes no options; run it by itself");
    if is_named || arguments.iter().any(|it| it == "--all") {
        test_vm::run(sh, &["flood::highest_rates".to_owned()])?;
    }
    if is_named {
        return Ok(());
    }

    host::install(sh, &TOOLS)?;
    host::unpack_crowdsec(sh)?;
    // The game's players.
    let (cache, root) = (host::cache_dir()?, host::as_root());
    let modules = cache.join("node_modules");
    if !modules.join("teeworlds").exists() {
        cmd!(sh, "npm install --ignore-scripts --no-save --prefix {cache} teeworlds@2.6.1")
            .run()?;
    }
    let object = Toolchain::set_up(sh)?.build("bench-ebpf")?;
    cmd!(sh, "cargo build --locked --release --package floodwall --package floodwall-bench")
        .run()?;
    let bench = host::target_dir().join("release/floodwall-bench");
    Ok(cmd!(sh, "{root} env NODE_PATH={modules} {bench} --object {object} {arguments...}")
        .quiet()
        .run()?)
}
