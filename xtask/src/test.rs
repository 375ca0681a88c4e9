//! `cargo xtask test`.

use std::{path::PathBuf, thread};

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::{host, object, toolchain::Toolchain, vm};

#[derive(Clone, Copy, ValueEnum)]
pub enum Stage {
    /// rustfmt, and clippy with warnings denied
    Lint,
    /// The committed kernel object is what its source compiles to
    Object,
    /// Tests that need no root
    Unit,
    /// The kernel program and the binary, on this machine's kernel
    Kernel,
    /// The same on Debian's Linux 6.1, under qemu
    OldestKernel,
}

/// The programs that the tests run, and Debian's packages of them.
const TOOLS: [(&str, &str); 15] = [
    ("ip", "iproute2"),
    ("curl", "curl"),
    ("ethtool", "ethtool"),
    ("fail2ban-server", "fail2ban"),
    ("mosh-server", "mosh"),
    ("nats-server", "nats-server"),
    ("nft", "nftables"),
    ("nginx", "nginx-light"),
    ("openssl", "openssl"),
    ("ping", "iputils-ping"),
    ("prometheus", "prometheus"),
    ("ssh", "openssh-client"),
    ("sshd", "openssh-server"),
    ("tmux", "tmux"),
    ("xdp-filter", "xdp-tools"),
];

pub fn run(sh: &Shell, stages: &[Stage]) -> Result<()> {
    for stage in if stages.is_empty() { Stage::value_variants() } else { stages } {
        match stage {
            Stage::Lint => lint(sh)?,
            Stage::Object => object::verify(&Toolchain::set_up(sh)?)?,
            Stage::Unit => {
                cmd!(sh, "cargo test --locked --workspace --lib --example manuals").run()?;
            }
            Stage::Kernel => {
                host::install(sh, &TOOLS)?;
                let root = host::as_root();
                // Most of them spend half their time waiting for the network or a clock.
                let threads = (2 * thread::available_parallelism()?.get()).to_string();
                for test in build_kernel_tests(sh)? {
                    cmd!(sh, "{root} {test} --test-threads {threads}").run()?;
                }
            }
            Stage::OldestKernel => {
                host::install(sh, &TOOLS[..1])?;
                vm::run_tests(sh, &build_kernel_tests(sh)?)?;
            }
        }
    }
    Ok(())
}

fn lint(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
    let toolchain = Toolchain::set_up(sh)?;
    toolchain.clippy("filter-ebpf")?;
    toolchain.clippy("bench-ebpf")
}

/// Builds the binary and the tests that need root, and returns the tests' paths.
fn build_kernel_tests(sh: &Shell) -> Result<Vec<PathBuf>> {
    let build = "build --locked --workspace --bin floodwall --test * --message-format json-render-diagnostics";
    let messages = cmd!(sh, "cargo").args(build.split(' ')).read()?;
    let messages = messages
        .lines()
        .map(serde_json::from_str::<serde_json::Value>)
        .collect::<Result<Vec<_>, _>>()?;
    let tests = messages.iter().filter(|message| message["target"]["kind"][0] == "test");
    let mut paths: Vec<_> =
        tests.filter_map(|message| message["executable"].as_str().map(PathBuf::from)).collect();
    paths.sort();
    Ok(paths)
}
