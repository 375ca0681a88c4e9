//! What other processes have open. Those of other users may not be readable.

use std::{collections::HashSet, io::Read, path::Path};

use procfs::process::{FDInfo, FDTarget, Process};

fn files(process: &Process) -> impl Iterator<Item = FDInfo> {
    process.fd().into_iter().flatten().flatten()
}

/// By inode.
pub fn sockets_of(process: &Process) -> HashSet<u64> {
    files(process)
        .filter_map(|it| if let FDTarget::Socket(inode) = it.target { Some(inode) } else { None })
        .collect()
}

/// Whether a process is at the other end of a tun or tap device.
pub fn serves_device(process: &Process, name: &str) -> bool {
    let is_tun = |it: &FDInfo| matches!(&it.target, FDTarget::Path(path) if path == Path::new("/dev/net/tun"));
    files(process).filter(is_tun).any(|file| {
        let mut info = String::new();
        let opened = process.open_relative(format!("fdinfo/{}", file.fd));
        opened.is_ok_and(|mut it| it.read_to_string(&mut info).is_ok())
            && info.lines().any(|line| line.strip_prefix("iff:\t") == Some(name))
    })
}
