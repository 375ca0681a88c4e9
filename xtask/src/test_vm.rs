//! `cargo xtask test-vm`: builds a Debian 12 machine and two packages for the checks in `tests/vm`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use xshell::{Shell, cmd};

use crate::{host, package::Tree};

const SUITE: &str = "bookworm";
const PACKAGES: &str = "linux-image-amd64,systemd-sysv,udev,dbus,openssh-server,ca-certificates,\
                        conntrack,iproute2,iputils-ping,nftables,nginx-light,procps,socat,\
                        wireguard-tools,man-db,zstd";
/// Files that are laid over the machine's root before its packages are installed.
const OVERLAY: &str = "tests/vm/guest";
const TOOLS: [(&str, &str); 5] = [
    ("ip", "iproute2"),
    ("mke2fs", "e2fsprogs"),
    ("mmdebstrap", "mmdebstrap"),
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("ssh", "openssh-client"),
];

pub fn run(sh: &Shell, only: &[String]) -> Result<()> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "the machine runs this host's binaries, so it needs x86-64"
    );
    host::install(sh, &TOOLS)?;
    let machine = machine(sh)?;
    let (tree, scratch) = (Tree::build(sh)?, tempfile::tempdir()?);
    let (package, upgrade) = (tree.deb(1, scratch.path())?, tree.deb(2, scratch.path())?);
    cmd!(sh, "cargo build --locked --workspace --example vm").run()?;
    let (root, checks) = (host::as_root(), host::target_dir().join("debug/examples/vm"));
    Ok(cmd!(sh, "{root} {checks} {machine} {package} {upgrade} {only...}").quiet().run()?)
}

/// A folder with `disk`, `kernel`, `initrd`, and the `key` that logs in. It is built once for each
/// recipe.
fn machine(sh: &Shell) -> Result<PathBuf> {
    let cache = sh.create_dir(host::cache_dir()?)?;
    let machine = cache.join(format!("debian-12-{}", recipe_digest(sh)?));
    if !machine.exists() {
        let scratch = tempfile::tempdir_in(&cache)?;
        let made = sh.create_dir(scratch.path().join("machine"))?;
        let (root, tree) = (host::as_root(), scratch.path().join("tree"));
        let built = build_machine(sh, &tree, &made);
        cmd!(sh, "{root} rm -rf --one-file-system {tree}").quiet().run()?;
        built?;
        fs::rename(made, &machine)?;
    }
    Ok(machine)
}

fn build_machine(sh: &Shell, tree: &Path, out: &Path) -> Result<()> {
    cmd!(sh, "ssh-keygen -q -t ed25519 -N '' -C test-vm -f {out}/key").run()?;
    let (root, sources) = (host::as_root(), debian_sources(sh)?);
    let _inside = sh.push_dir(out);
    sh.write_file("overlay.tar", overlay(sh)?)?;
    let lay_over = "--essential-hook=tar-in overlay.tar /";
    let add_key = "--customize-hook=install -D -m 644 key.pub $1/etc/ssh/authorized_keys";
    let enable = "--customize-hook=chroot $1 systemctl preset-all";
    // mmdebstrap copies these from the host.
    let forget_host = "--customize-hook=rm $1/etc/hostname $1/etc/resolv.conf";
    cmd!(
        sh,
        "{root} mmdebstrap --variant=minbase --include={PACKAGES} {lay_over} {add_key} {enable}
         {forget_host} {SUITE} {tree} {sources...}"
    )
    .run()?;
    cmd!(sh, "{root} cp --dereference {tree}/vmlinuz kernel").run()?;
    cmd!(sh, "{root} cp --dereference {tree}/initrd.img initrd").run()?;
    cmd!(sh, "{root} mke2fs -q -t ext4 -d {tree} disk 2G").run()?;
    Ok(sh.remove_path("overlay.tar")?)
}

/// This host's own sources of Debian 12, as lines of a `sources.list`.
fn debian_sources(sh: &Shell) -> Result<Vec<String>> {
    host::update_package_lists(sh)?;
    let format = "deb $(REPO_URI) $(RELEASE) $(COMPONENT)";
    let listed = cmd!(
        sh,
        "apt-get indextargets --format {format} 'Created-By: Packages' 'Origin: Debian' 'Component: main'"
    )
    .read()?;
    let in_suite = |line: &&str| line.split(' ').nth(2).is_some_and(|it| it.starts_with(SUITE));
    let mut sources: Vec<_> = listed.lines().filter(in_suite).map(str::to_owned).collect();
    sources.dedup();
    ensure!(
        !sources.is_empty(),
        "apt has no source of Debian 12 ({SUITE}) here; run this on Debian 12"
    );
    Ok(sources)
}

fn recipe_digest(sh: &Shell) -> Result<String> {
    let digest = Sha256::new().chain_update(PACKAGES).chain_update(overlay(sh)?).finalize();
    let start = digest.first_chunk().context("the digest is too short")?;
    Ok(format!("{:08x}", u32::from_be_bytes(*start)))
}

/// A tar archive that depends only on the files' names and contents.
fn overlay(sh: &Shell) -> Result<Vec<u8>> {
    let dir = host::workspace().join(OVERLAY);
    let tar = cmd!(
        sh,
        "tar --create --sort=name --owner=0 --group=0 --mtime=@0 --mode=u=rwX,go=rX --directory {dir} etc"
    );
    Ok(tar.quiet().output()?.stdout)
}
