//! The emulated machine, and the network namespace that all of its cables end in.
//!
//! | Its card | Leads to |
//! |---|---|
//! | `eth0` | The rig's clients |
//! | `eth1` | The checks' SSH connection |
//! | `eth2`, `eth3`, `eth4` | One switch |
//! | `eth5`, once `e1000` is loaded | Nowhere |

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rig::{Host, Ran};
use tempfile::TempDir;

/// For a boot or a command. Emulation is slow, and slower on a busy host.
const TIME_LIMIT: Duration = Duration::from_mins(5);
const KERNEL_ARGUMENTS: &str = "root=/dev/vda rw console=ttyS0 quiet mitigations=off \
                                net.ifnames=0 modprobe.blacklist=e1000";
/// Each card's model, and the tap device at the other end of its cable.
const CARDS: [(&str, &str); 6] = [
    ("virtio-net-pci", "eth0"),
    ("virtio-net-pci", "console"),
    ("virtio-net-pci", "port2"),
    ("virtio-net-pci", "port3"),
    ("virtio-net-pci", "port4"),
    ("e1000", "nowhere"),
];

pub struct Machine {
    /// Has the rig's client addresses 2, 3 and 4, and no route out.
    pub outside: Host,
    qemu: Child,
    key: PathBuf,
    scratch: TempDir,
}

impl Machine {
    /// Nothing is written to the disk in `dir`.
    pub fn boot(dir: &Path) -> Self {
        let (outside, scratch) = (cabling(), TempDir::new().unwrap());
        let (files, own) = (dir.display(), scratch.path().display());
        let mut qemu = Command::new("qemu-system-x86_64");
        // With a second emulated CPU, the kernel now and then locks up early in the boot.
        qemu.args("-accel tcg -cpu qemu64".split(' '))
            .args("-smp 1 -m 2G -nodefaults -display none -device virtio-rng-pci".split(' '))
            .args(["-kernel", &format!("{files}/kernel"), "-initrd", &format!("{files}/initrd")])
            .args(["-drive", &format!("file={files}/disk,format=raw,if=virtio,snapshot=on")])
            .args(["-append", KERNEL_ARGUMENTS, "-serial", &format!("file:{own}/console")])
            .args(["-monitor", &format!("unix:{own}/monitor,server,nowait")]);
        for (n, (model, tap)) in CARDS.iter().enumerate() {
            let card = format!("{model},id=eth{n},netdev={tap},romfile=,mac=02:00:00:00:0{n}:01");
            qemu.args(["-netdev", &format!("tap,id={tap},ifname={tap},script=no,downscript=no")])
                .args(["-device", &card]);
        }
        let qemu = outside.spawn(qemu.stdin(Stdio::null()));
        let machine = Self { outside, qemu, key: dir.join("key"), scratch };
        machine.wait_for_boot_after("");
        machine
    }

    pub fn reboot(&self) {
        let boot = self.sh("cat /proc/sys/kernel/random/boot_id");
        // The connection may end before the command does.
        self.try_sh("systemctl reboot");
        self.wait_for_boot_after(&boot);
    }

    fn wait_for_boot_after(&self, previous: &str) {
        let deadline = Instant::now() + TIME_LIMIT;
        loop {
            let boot = self.try_sh("cat /proc/sys/kernel/random/boot_id");
            if boot.code == Some(0) && boot.stdout != previous {
                break;
            }
            let console = fs::read(self.scratch.path().join("console")).unwrap_or_default();
            let console = String::from_utf8_lossy(&console);
            assert!(Instant::now() < deadline, "it did not boot: {}\n{console}", boot.stderr);
            thread::sleep(Duration::from_secs(1));
        }
        self.try_sh("systemctl is-system-running --wait");
    }

    /// Pulls a card's cable, or puts it back.
    pub fn set_link(&self, card: &str, is_up: bool) {
        let mut monitor = UnixStream::connect(self.scratch.path().join("monitor")).unwrap();
        writeln!(monitor, "set_link {card} {}", if is_up { "on" } else { "off" }).unwrap();
        monitor.shutdown(std::net::Shutdown::Write).unwrap();
        monitor.read_to_end(&mut Vec::new()).unwrap();
    }

    /// An `ssh` that has its key, and still lacks a destination.
    pub fn ssh(&self) -> Command {
        let mut ssh = Command::new("timeout");
        ssh.args([&TIME_LIMIT.as_secs().to_string(), "ssh", "-F", "none", "-i"]).arg(&self.key);
        for option in [
            "BatchMode=yes",
            "ConnectTimeout=20",
            "KexAlgorithms=curve25519-sha256",
            "LogLevel=error",
            "ServerAliveInterval=10",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
        ] {
            ssh.args(["-o", option]);
        }
        ssh
    }

    fn run(&self, script: &str, input: Stdio) -> Ran {
        let mut ssh = self.ssh();
        // Logging in takes seconds, so the commands share a connection. It ends with the machine.
        let shared = format!("ControlPath={}/ssh", self.scratch.path().display());
        ssh.args(["-o", "ControlMaster=auto", "-o", "ControlPersist=60", "-o", &shared]);
        ssh.args(["root@192.0.2.1", &format!("set -e\n{script}")]).stdin(input);
        self.outside.run(|| ssh.output().unwrap().into())
    }

    pub fn try_sh(&self, script: &str) -> Ran {
        self.run(script, Stdio::null())
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).ok().stdout
    }

    #[track_caller]
    pub fn copy_in(&self, file: &Path, to: &str) {
        self.run(&format!("cat > {to}"), File::open(file).unwrap().into()).ok();
    }

    #[track_caller]
    pub fn write(&self, path: &str, text: &str) {
        self.sh(&format!("mkdir -p $(dirname {path}); cat > {path} <<'END'\n{text}\nEND"));
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

fn cabling() -> Host {
    let outside = Host::default();
    for (_, tap) in CARDS {
        outside.sh(&format!("ip tuntap add {tap} mode tap; ip link set {tap} up"));
    }
    outside.sh("ip link set eth0 address 02:00:00:00:00:02
         ip addr add 192.0.2.2/24 dev console
         ip link add switch type bridge mcast_snooping 0; ip link set switch up
         for port in port2 port3 port4; do ip link set $port master switch; done");
    outside.add_addresses("eth0", &[2, 3, 4]);
    outside
}
