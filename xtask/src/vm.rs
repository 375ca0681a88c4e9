//! Runs tests on the oldest supported kernel, in an emulated machine with no network card.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::host;

/// In the order in which they load.
const MODULES: [&str; 6] = [
    "drivers/net/veth",
    "drivers/net/tun",
    "net/sched/sch_ingress",
    "net/sched/cls_bpf",
    "net/ipv4/inet_diag",
    "net/ipv4/tcp_diag",
];
/// Emulation is slow, so only the tests with this in their path run.
const SELECTION: &str = "every_kernel";
const SUCCESS: &str = "all tests passed on Linux 6.1";
/// Hardening is slow under emulation. With random addresses, each process's code is translated anew.
const BOOT_OPTIONS: &str = "console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 \
                            randomize_kstack_offset=off hardened_usercopy=off norandmaps";
const TIME_LIMIT: &str = "15m";

/// Installs the emulator, and returns the folder of the kernel.
pub fn set_up(sh: &Shell) -> Result<PathBuf> {
    host::install(
        sh,
        &[
            ("qemu-system-x86_64", "qemu-system-x86"),
            ("busybox", "busybox-static"),
            ("cpio", "cpio"),
        ],
    )?;
    kernel_package(sh)
}

pub fn run_tests(sh: &Shell, tests: &[PathBuf]) -> Result<()> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "the Linux 6.1 machine runs this host's binaries, so it needs x86-64"
    );
    let kernel = set_up(sh)?;
    let scratch = tempfile::tempdir()?;
    let initramfs = initramfs(sh, &kernel, tests, scratch.path())?;

    let image = only_entry(sh, &kernel.join("boot"), "vmlinuz")?;
    let mut qemu = Command::from(cmd!(
        sh,
        "timeout --foreground {TIME_LIMIT} qemu-system-x86_64 -accel tcg -cpu qemu64 -smp 2 -m 2G -nic none
         -display none -serial stdio -no-reboot -kernel {image} -initrd {initramfs}
         -append {BOOT_OPTIONS}"
    ));
    let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut passed = false;
    for line in BufReader::new(qemu.stdout.take().context("qemu has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        passed |= line == SUCCESS;
        println!("{line}");
    }
    qemu.wait()?;
    ensure!(passed, "the tests failed on Linux 6.1");
    Ok(())
}

/// Debian's kernel package, unpacked and never installed.
fn kernel_package(sh: &Shell) -> Result<PathBuf> {
    let unpacked = host::cache_dir()?.join("linux-6.1");
    if unpacked.exists() {
        return Ok(unpacked);
    }
    sh.create_dir(host::cache_dir()?)?;
    let scratch = tempfile::tempdir_in(host::cache_dir()?)?;
    let _inside = sh.push_dir(scratch.path());
    host::update_package_lists(sh)?;
    let pattern = r"^linux-image-6\.1\.0-[0-9]+-amd64$";
    let found = cmd!(sh, "apt-cache search --names-only {pattern}").read()?;
    let names = found.lines().filter_map(|line| line.split(' ').next());
    let newest = names.max_by_key(|name| (name.len(), *name)).with_context(|| {
        format!(
            "apt has no Linux 6.1 here. Unpack Debian 12's linux-image package into {} with `dpkg-deb -x`",
            unpacked.display()
        )
    })?;
    cmd!(sh, "apt-get download -q {newest}").run()?;
    let package = only_entry(sh, scratch.path(), newest)?;
    cmd!(sh, "dpkg-deb -x {package} unpacked").run()?;
    fs::rename(scratch.path().join("unpacked"), &unpacked)?;
    Ok(unpacked)
}

fn initramfs(sh: &Shell, kernel: &Path, tests: &[PathBuf], scratch: &Path) -> Result<PathBuf> {
    let root = scratch.join("root");
    let mut programs = vec![host::target_dir().join("debug/floodwall")];
    programs
        .extend(["busybox", "ip", "tc", "sh"].iter().filter_map(|name| host::find_program(name)));
    for program in programs.iter().chain(tests) {
        copy_with_libraries(sh, program, &root)?;
    }
    let modules = only_entry(sh, &kernel.join("lib/modules"), "6.1")?;
    for (order, module) in MODULES.iter().enumerate() {
        sh.copy_file(
            modules.join(format!("kernel/{module}.ko")),
            root.join(format!("{order}.ko")),
        )?;
    }

    let names = tests.iter().filter_map(|test| test.file_name()?.to_str());
    let run: Vec<_> = names.map(|name| format!("{name} {SELECTION} --color never")).collect();
    let init = format!(
        "#!/bin/sh
         export PATH=/bin:/applets
         busybox mkdir /applets /proc /sys /tmp; busybox mount -t proc proc /proc; busybox --install -s /applets
         mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; mount -t tmpfs tmp /tmp
         for module in /*.ko; do insmod $module; done
         echo; uname -r
         {} && echo '{SUCCESS}'
         poweroff -f",
        run.join(" && ")
    );
    sh.write_file(root.join("init"), init)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;

    let archive = scratch.join("initramfs");
    let _inside = sh.push_dir(&root);
    let files = cmd!(sh, "find .").read()?;
    cmd!(sh, "cpio --quiet -o -H newc -R 0:0 -O {archive}").stdin(files).quiet().run()?;
    Ok(archive)
}

fn copy_with_libraries(sh: &Shell, program: &Path, root: &Path) -> Result<()> {
    sh.copy_file(program, sh.create_dir(root.join("bin"))?)?;
    // It fails for a static program, which needs nothing.
    let needed = cmd!(sh, "ldd {program}").ignore_status().ignore_stderr().read()?;
    for library in needed.split_whitespace().filter_map(|word| word.strip_prefix('/')) {
        let copy = root.join(library);
        sh.create_dir(copy.parent().unwrap_or(root))?;
        sh.copy_file(Path::new("/").join(library), copy)?;
    }
    Ok(())
}

fn only_entry(sh: &Shell, dir: &Path, prefix: &str) -> Result<PathBuf> {
    let matches = |path: &PathBuf| {
        path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(prefix))
    };
    sh.read_dir(dir)?
        .into_iter()
        .find(matches)
        .with_context(|| format!("{} has no {prefix}*", dir.display()))
}
