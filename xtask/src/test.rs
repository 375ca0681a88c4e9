//! `cargo xtask test`.

use std::{env, path::PathBuf, process::Command, thread};

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use tempfile::NamedTempFile;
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
const TOOLS: [(&str, &str); 19] = [
    ("ip", "iproute2"),
    ("bird", "bird2"),
    ("curl", "curl"),
    ("ethtool", "ethtool"),
    ("fail2ban-server", "fail2ban"),
    ("gobgpd", "gobgpd"),
    ("haproxy", "haproxy"),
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
    ("tshark", "tshark"),
    ("xdp-filter", "xdp-tools"),
];

pub fn run(sh: &Shell, stages: &[Stage]) -> Result<()> {
    if stages.is_empty() {
        return run_all(sh);
    }
    stages.iter().try_for_each(|stage| match stage {
        Stage::Lint => lint(sh),
        Stage::Object => object::verify(&Toolchain::set_up(sh)?),
        Stage::Unit => unit(sh),
        Stage::Kernel => {
            install_tools(sh)?;
            run_kernel_tests(sh, &build_kernel_tests(sh)?)
        }
        Stage::OldestKernel => {
            host::install(sh, &TOOLS[..1])?;
            vm::run_tests(sh, &build_kernel_tests(sh)?)
        }
    })
}

/// Downloads and the kernel tests spend much of their time waiting, so compiling goes on beside them.
fn run_all(sh: &Shell) -> Result<()> {
    // Any question from sudo should come before the compiler's output.
    let root = host::as_root();
    cmd!(sh, "{root} true").quiet().run()?;
    let downloads = thread::spawn(|| {
        let sh = &Shell::new()?;
        install_tools(sh)?;
        // The stage itself says why another processor will not do.
        if cfg!(target_arch = "x86_64") { vm::set_up(sh).map(drop) } else { Ok(()) }
    });
    let tests = unit(sh).and_then(|()| build_kernel_tests(sh));
    downloads.join().map_err(|_| anyhow!("the downloads failed"))??;
    let tests = tests?;

    let (xtask, log) = (env::current_exe()?, NamedTempFile::new()?);
    let mut checks = Command::from(cmd!(sh, "chrt --idle 0 {xtask} test object lint"));
    let mut checks =
        checks.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?).spawn()?;
    let tested = run_kernel_tests(sh, &tests).and_then(|()| vm::run_tests(sh, &tests));
    let is_clean = checks.wait()?.success();
    print!("{}", sh.read_file(log.path())?);
    tested?;
    ensure!(is_clean, "the lint or the check of the kernel object failed");
    Ok(())
}

fn install_tools(sh: &Shell) -> Result<()> {
    host::install(sh, &TOOLS)?;
    host::unpack_crowdsec(sh)
}

fn unit(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo test --locked --workspace --lib --example manuals").run()?)
}

fn run_kernel_tests(sh: &Shell, tests: &[PathBuf]) -> Result<()> {
    let root = host::as_root();
    // Most of them spend half their time waiting for the network or a clock.
    let threads = (2 * thread::available_parallelism()?.get()).to_string();
    tests.iter().try_for_each(|test| Ok(cmd!(sh, "{root} {test} --test-threads {threads}").run()?))
}

fn lint(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    let toolchain = Toolchain::set_up(sh)?;
    toolchain.clippy("filter-ebpf")?;
    toolchain.clippy("bench-ebpf")?;
    // It comes last because it alone can use every core once the tests have ended.
    Ok(cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?)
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
