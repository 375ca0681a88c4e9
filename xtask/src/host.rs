//! Folders, privileges and packages on the machine that runs the tasks.

use std::{
    env,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

pub fn workspace() -> PathBuf {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask).to_owned()
}

pub fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Holds tools and downloads, which take minutes to get and serve every checkout.
pub fn cache_dir() -> Result<PathBuf> {
    let base = match env::var_os("XDG_CACHE_HOME") {
        Some(base) => base.into(),
        None => env::home_dir().context("HOME is not set")?.join(".cache"),
    };
    Ok(base.join("floodwall"))
}

/// The program to run another through when that needs root.
pub fn as_root() -> &'static str {
    if nix::unistd::geteuid().is_root() { "env" } else { "sudo" }
}

/// Finds a program, also in the folders that only root has on its path.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .map(|dir| dir.join(name))
        .find(|path| path.exists())
}

/// Installs the Debian package of each `(program, package)` whose program is missing.
pub fn install(sh: &Shell, needs: &[(&str, &str)]) -> Result<()> {
    let missing: Vec<_> = needs
        .iter()
        .filter(|(program, _)| find_program(program).is_none())
        .map(|&(_, package)| package)
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    if find_program("apt-get").is_none() {
        bail!("install your distribution's packages of {}, then try again", missing.join(", "));
    }
    update_package_lists(sh)?;
    let root = as_root();
    cmd!(
        sh,
        "{root} env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends {missing...}"
    )
    .run()?;
    Ok(())
}

/// Puts CrowdSec where the tests look for it. Installing its package would start it, and register
/// this machine with its makers.
pub fn unpack_crowdsec(sh: &Shell) -> Result<()> {
    let unpacked = target_dir().join("crowdsec");
    if unpacked.exists() || find_program("cscli").is_some() {
        return Ok(());
    }
    let scratch = tempfile::tempdir_in(target_dir())?;
    let _inside = sh.push_dir(scratch.path());
    update_package_lists(sh)?;
    cmd!(sh, "apt-get download -q crowdsec").run()?;
    let package = sh.read_dir(scratch.path())?;
    cmd!(sh, "dpkg-deb -x {package...} unpacked").run()?;
    Ok(std::fs::rename(scratch.path().join("unpacked"), unpacked)?)
}

pub fn update_package_lists(sh: &Shell) -> Result<()> {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !IS_DONE.swap(true, Ordering::Relaxed) {
        let root = as_root();
        cmd!(sh, "{root} apt-get update -q").run()?;
    }
    Ok(())
}
