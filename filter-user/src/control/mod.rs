//! The control socket. A command sends one line of JSON, and reads one answer until the end.
//! A list comes as a line for each page.

pub mod client;
mod messages;
pub mod server;

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

pub use self::messages::*;

/// The path of the socket in a folder. It goes through the folder's descriptor, because a
/// socket's path may be only 107 bytes long and a `--home` may be longer.
struct SocketPath(File);

impl SocketPath {
    fn within(dir: &Path) -> io::Result<Self> {
        File::open(dir).map(Self)
    }

    fn get(&self) -> PathBuf {
        format!("/proc/self/fd/{}/control.sock", self.0.as_raw_fd()).into()
    }
}
