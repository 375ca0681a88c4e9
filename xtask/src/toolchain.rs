//! The toolchain that compiles Rust to BPF: one exact rustc, its library source, and bpf-linker.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::host;

/// The object is compared byte for byte, so only these versions may build it.
const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
/// The major version of the LLVM in [`RUST`].
const LLVM: &str = "22";

const TARGET: &str = "bpfel-unknown-none";

pub struct Toolchain<'a> {
    sh: &'a Shell,
    /// Put before `cargo` or `rustc` to get [`RUST`].
    prefix: Vec<&'static str>,
    library: PathBuf,
    linker: PathBuf,
    objcopy: PathBuf,
}

impl<'a> Toolchain<'a> {
    /// Installs whatever is missing, under the user's cache folder.
    pub fn set_up(sh: &'a Shell) -> Result<Self> {
        let mut prefix = vec![];
        if !cmd!(sh, "rustc --version").read()?.starts_with(&format!("rustc {RUST} ")) {
            cmd!(sh, "rustup toolchain install {RUST} --profile minimal --component clippy")
                .run()?;
            prefix = vec!["rustup", "run", RUST];
        }
        let print = |what| cmd!(sh, "env").args(&prefix).args(["rustc", "--print", what]).read();
        let sysroot = PathBuf::from(print("sysroot")?);
        let objcopy = Path::new(&print("target-libdir")?).with_file_name("bin/rust-objcopy");
        let cache = host::cache_dir()?.join(format!("rust-{RUST}"));
        Ok(Self {
            library: library_source(sh, &prefix, &sysroot, &cache)?,
            linker: linker(sh, &prefix, &sysroot, &cache)?,
            objcopy,
            sh,
            prefix,
        })
    }

    /// Compiles a package and returns its object's path.
    pub fn build(&self, package: &str) -> Result<PathBuf> {
        self.cargo("build", package)?.run()?;
        let linked = host::target_dir().join(TARGET).join("bpf").join(package);
        // The kernel reads BTF, and the DWARF that it was made from is most of the file.
        let (objcopy, object) = (&self.objcopy, linked.with_extension("o"));
        cmd!(self.sh, "{objcopy} --strip-debug {linked} {object}").quiet().run()?;
        Ok(object)
    }

    pub fn clippy(&self, package: &str) -> Result<()> {
        Ok(self.cargo("clippy", package)?.args(["--", "-D", "warnings"]).run()?)
    }

    fn cargo(&self, subcommand: &str, package: &str) -> Result<Cmd<'a>> {
        let mut flags = vec![
            format!("-Clinker={}", self.linker.display()),
            "-Clink-arg=--btf".to_owned(),
            // Version 3 has the atomic instructions that return a value.
            "-Ctarget-cpu=v3".to_owned(),
            // Otherwise every header field is loaded a byte at a time.
            "-Clink-arg=--cpu-features=+allows-misaligned-mem-access".to_owned(),
            // With that, merged stores could be misaligned on the stack, which the kernel refuses.
            "-Clink-arg=--llvm-args=--combiner-store-merging=false".to_owned(),
            // That pass rotates loops, and Linux 6.1 refuses one whose end falls into its head.
            "-Clink-arg=--llvm-args=--disable-block-placement".to_owned(),
            // Otherwise clearing or copying a few words becomes a call to a loop over bytes.
            "-Clink-arg=--disable-expand-memcpy-in-order".to_owned(),
            // A call costs more than most steps, and can take only five arguments. So everything is
            // inlined that does not forbid it, and before any pass can merge two calls.
            "-Cno-prepopulate-passes".to_owned(),
            "-Clink-arg=--llvm-args=--force-attribute=alwaysinline".to_owned(),
            // Small structs are otherwise packed into a register for a call that never happens.
            "-Zinline-mir-threshold=5000".to_owned(),
            "-Zinline-mir-hint-threshold=5000".to_owned(),
            "-Zcross-crate-inline-threshold=always".to_owned(),
            // Only tracing programs depend on this, so the object runs on any little-endian host.
            "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        ];
        // The object names its source files. These keep the builder's folders out of it.
        let mut remap = |from: &Path, to: &str| {
            flags.push(format!("--remap-path-prefix={}={to}", from.display()));
        };
        remap(&host::workspace(), "floodwall");
        remap(&self.library, "library");
        remap(&self.crates_dir()?, "crates");

        let prefix = &self.prefix;
        Ok(cmd!(
            self.sh,
            "env {prefix...} cargo {subcommand} --locked --package {package} --profile bpf
             --target {TARGET} -Zbuild-std=core"
        )
        .env("RUSTC_BOOTSTRAP", "1")
        // An incremental build gives another object.
        .env("CARGO_INCREMENTAL", "0")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
    }

    /// The folder into which cargo unpacks dependencies.
    fn crates_dir(&self) -> Result<PathBuf> {
        let metadata =
            cmd!(self.sh, "cargo metadata --locked --format-version 1 --filter-platform {TARGET}")
                .read()?;
        let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
        let mut packages = metadata["packages"].as_array().into_iter().flatten();
        packages
            .find(|package| package["name"] == "aya-ebpf")
            .and_then(|package| Path::new(package["manifest_path"].as_str()?).ancestors().nth(2))
            .map(Path::to_owned)
            .context("cargo metadata does not list aya-ebpf")
    }
}

/// The standard library's source: from rustup, or from conda-forge where rustup cannot download.
fn library_source(sh: &Shell, prefix: &[&str], sysroot: &Path, cache: &Path) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let conda = cache.join("rust-src");
    let (from_rustup, from_conda) = (sysroot.join(LIBRARY), conda.join(LIBRARY));
    if !from_rustup.exists()
        && !from_conda.exists()
        && cmd!(sh, "env {prefix...} rustup component add rust-src").run().is_err()
    {
        cmd!(sh, "micromamba create --quiet -y -p {conda} -c conda-forge rust-src={RUST}")
            .run()
            .context("neither rustup nor micromamba could fetch rust-src; install one of them")?;
    }
    Ok(if from_rustup.exists() { from_rustup } else { from_conda })
}

/// bpf-linker, built against the LLVM that rustc ships, so that no other LLVM is needed.
fn linker(sh: &Shell, prefix: &[&str], sysroot: &Path, cache: &Path) -> Result<PathBuf> {
    let root = cache.join(format!("bpf-linker-{LINKER}"));
    let linker = root.join("bin/bpf-linker");
    if cmd!(sh, "{linker} --version").quiet().ignore_stderr().read().is_ok() {
        return Ok(linker);
    }
    let stem = format!("libLLVM.so.{LLVM}.");
    let llvm = sh
        .read_dir(sysroot.join("lib"))?
        .into_iter()
        .find(|path| path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(&stem)))
        .with_context(|| format!("{} has no {stem}*; use rustup's rustc", sysroot.display()))?;
    sh.remove_path(&root)?;
    let lib = root.join("llvm/lib");
    fs::create_dir_all(&lib)?;
    symlink(&llvm, lib.join(llvm.file_name().unwrap_or_default()))?;
    symlink(&llvm, lib.join("libLLVM.so"))?;
    // LLVM does the work, so optimising the linker itself would only take time.
    cmd!(
        sh,
        "env {prefix...} cargo install bpf-linker --version {LINKER} --locked --debug
         --no-default-features --features llvm-{LLVM} --root {root}"
    )
    .env("LLVM_PREFIX", root.join("llvm"))
    .run()?;
    Ok(linker)
}
