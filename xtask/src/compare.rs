//! `cargo xtask compare`: links this checkout's library and a released one into one program.
//!
//! The released source is not in the repository, so no committed manifest can depend on it. This
//! writes a workspace in `target/compare` that holds the benchmark's package and has both
//! libraries as dependencies. It builds into the usual target folder, to share compiled crates.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{host, toolchain::Toolchain};

const RELEASE_1: &str = "62c7156";

#[derive(clap::Args)]
pub struct Args {
    /// The commit to compare with
    #[arg(long, default_value = RELEASE_1, value_name = "COMMIT")]
    against: String,
    /// Build both with the release profile. The kernel programs are the same in either
    #[arg(long)]
    release: bool,
    #[arg(value_parser = ["counters", "upgrade", "speed"])]
    part: String,
    /// The part's own options, which `PART -- --help` lists
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<String>,
}

pub fn run(sh: &Shell, Args { against, release, part, options }: &Args) -> Result<()> {
    host::install(sh, &[("ethtool", "ethtool"), ("ip", "iproute2")])?;
    let target = host::target_dir();
    let dir = target.join("compare");
    let manifest = write_workspace(sh, &dir.join("workspace"), &export(sh, against)?)?;

    // Each is a binary of the generated package, and the name under which it runs.
    let programs = [
        ("floodwall-compare", "floodwall-compare"),
        ("floodwall-released", "floodwall-released"),
        ("floodwall-current", "floodwall"),
    ];
    let programs = if part == "counters" { &programs[..1] } else { &programs };
    let binaries = programs.iter().map(|(binary, _)| format!("--bin={binary}"));
    let (profile, built) = if *release { ("release", "release") } else { ("dev", "debug") };
    cmd!(
        sh,
        "cargo build --manifest-path {manifest} --target-dir {target} --profile {profile}
         --features released {binaries...}"
    )
    .quiet()
    .run()?;
    let bin = sh.create_dir(dir.join("bin"))?;
    for (binary, name) in programs {
        sh.remove_path(bin.join(name))?;
        sh.hard_link(target.join(built).join(binary), bin.join(name))?;
    }

    let mut object = Vec::new();
    if part == "speed" {
        object = vec!["--object".into(), Toolchain::set_up(sh)?.build("bench-ebpf")?];
    }
    let root = host::as_root();
    // In a mount namespace of its own, even a run that is interrupted leaves no pins behind.
    cmd!(sh, "{root} unshare --mount {bin}/floodwall-compare {part} {object...} {options...}")
        .quiet()
        .run()?;
    Ok(())
}

/// Unpacks a commit unless that is done already, and returns its folder. Inside the checkout,
/// cargo would give its packages the checkout's shared keys.
fn export(sh: &Shell, commit: &str) -> Result<PathBuf> {
    let dir = host::cache_dir()?.join("releases");
    let revision = format!("{commit}^{{commit}}");
    let hash = cmd!(sh, "git rev-parse --verify --quiet {revision}").read().with_context(|| {
        format!("this clone has no commit {commit}; fetch it, or name another with --against")
    })?;
    let source = dir.join(&hash);
    if !source.exists() {
        let unpacked = tempfile::tempdir_in(sh.create_dir(dir)?)?;
        let (unpacked, archive) = (unpacked.path(), cmd!(sh, "git archive {hash}").output()?);
        cmd!(sh, "tar -x -C {unpacked}").stdin(archive.stdout).quiet().run()?;
        // A lock file cannot hold two local packages of one name and version.
        let manifest = sh.read_file(unpacked.join("Cargo.toml"))?;
        let version = manifest.lines().find(|line| line.starts_with("version = "));
        let version = version.with_context(|| format!("{commit}'s Cargo.toml has no version"))?;
        let manifest = manifest.replacen(version, "version = \"0.0.0\"", 1);
        sh.write_file(unpacked.join("Cargo.toml"), manifest)?;
        fs::rename(unpacked, &source)?;
    }
    Ok(source)
}

/// Returns the workspace's manifest.
fn write_workspace(sh: &Shell, dir: &Path, released: &Path) -> Result<PathBuf> {
    let checkout = host::workspace();
    // The checkout's dependencies, lints and profiles, without its list of members.
    let shared = sh.read_file("Cargo.toml")?;
    let start = shared.find("[workspace.package]").context("Cargo.toml has no shared keys")?;
    let shared = shared[start..].replace("path = \"", &format!("path = \"{}/", checkout.display()));
    let package = sh.read_file("bench/Cargo.toml")?;
    let released = released.display();
    let manifest = format!(
        r#"{package}
[dependencies.released]
package = "floodwall"
path = "{released}/filter-user"

[[bin]]
name = "floodwall-released"
path = "released.rs"

[[bin]]
name = "floodwall-current"
path = "current.rs"

{shared}"#
    );
    let main =
        |library| format!("fn main() -> std::process::ExitCode {{ {library}::cli::main() }}");
    for (name, text) in [
        ("Cargo.toml", manifest),
        ("Cargo.lock", sh.read_file("Cargo.lock")?),
        ("released.rs", main("released")),
        ("current.rs", main("floodwall")),
    ] {
        // Cargo rebuilds whatever has a newer file.
        if sh.read_file(dir.join(name)).ok().as_ref() != Some(&text) {
            sh.write_file(dir.join(name), text)?;
        }
    }
    let link = dir.join("src");
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    symlink(checkout.join("bench/src"), link)?;
    Ok(dir.join("Cargo.toml"))
}
