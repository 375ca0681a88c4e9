//! `cargo xtask package`: one tree of files, as a .deb and as a tarball.

use std::{
    env::consts::ARCH,
    path::{Path, PathBuf},
};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::host;

const CARGO_DEB: &str = "3.8.0";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// These keep their places, so that the links between them still work.
const DOCUMENTS: [&str; 7] =
    ["README.md", "LICENSE-APACHE", "LICENSE-GPL2", "LICENSE-MIT", "docs", "examples", "contrib"];

pub fn run(sh: &Shell) -> Result<()> {
    let tree = Tree::build(sh)?;
    let out = sh.create_dir(host::target_dir().join("package"))?;
    for package in [tree.deb(1, &out)?, tree.tarball(&out)?] {
        println!("wrote {}", package.display());
    }
    Ok(())
}

/// What is installed, as it lies under `/usr` or `/usr/local`.
pub struct Tree<'a> {
    sh: &'a Shell,
    root: PathBuf,
}

impl<'a> Tree<'a> {
    pub fn build(sh: &'a Shell) -> Result<Self> {
        cmd!(
            sh,
            "cargo build --locked --release --package floodwall --bin floodwall --example manuals"
        )
        .run()?;
        let release = host::target_dir().join("release");
        // `filter-user/Cargo.toml` names this folder to cargo-deb.
        let root = release.join("tree");
        sh.remove_path(&root)?;

        sh.copy_file(release.join("floodwall"), sh.create_dir(root.join("bin"))?)?;
        let units = sh.create_dir(root.join("lib/systemd/system"))?;
        for unit in sh.read_dir("packaging/systemd")? {
            sh.copy_file(unit, &units)?;
        }
        let documents = sh.create_dir(root.join("share/doc/floodwall"))?;
        cmd!(sh, "cp -R {DOCUMENTS...} {documents}").quiet().run()?;
        cmd!(sh, "{release}/examples/manuals {root}/share").quiet().run()?;
        cmd!(sh, "gzip --best --no-name --recursive {root}/share/man").quiet().run()?;
        Ok(Self { sh, root })
    }

    /// A higher `revision` is an upgrade of a lower one.
    pub fn deb(&self, revision: u32, out: &Path) -> Result<PathBuf> {
        let (sh, revision) = (self.sh, revision.to_string());
        host::install(sh, &[("dpkg-shlibdeps", "dpkg-dev")])?;
        let cargo_deb = cargo_deb(sh)?;
        let path = cmd!(
            sh,
            "{cargo_deb} --package floodwall --locked --no-build --no-strip
             --deb-revision {revision} --output {out}/"
        )
        .read()?;
        Ok(path.into())
    }

    fn tarball(&self, out: &Path) -> Result<PathBuf> {
        let name = format!("floodwall-{VERSION}-linux-{ARCH}");
        let (root, path) = (&self.root, out.join(format!("{name}.tar.gz")));
        let into_folder = format!("s,^,{name}/,");
        cmd!(
            self.sh,
            "tar --create --gzip --file {path} --sort=name --owner=0 --group=0 --mode=u=rwX,go=rX
             --transform {into_folder} --directory {root} bin lib share"
        )
        .quiet()
        .run()?;
        Ok(path)
    }
}

fn cargo_deb(sh: &Shell) -> Result<PathBuf> {
    let root = host::cache_dir()?.join(format!("cargo-deb-{CARGO_DEB}"));
    let program = root.join("bin/cargo-deb");
    if !program.exists() {
        // It runs for seconds, so optimising it would take longer than it saves.
        cmd!(
            sh,
            "cargo install cargo-deb --version {CARGO_DEB} --locked --debug
             --no-default-features --features static-lzma --root {root}"
        )
        .run()?;
    }
    Ok(program)
}
