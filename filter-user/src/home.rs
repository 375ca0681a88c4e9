//! Where an agent keeps its files.

use std::path::{Path, PathBuf};

use anyhow::Result;

#[derive(Clone, Debug)]
pub struct Home {
    /// Holds the control socket and the lock.
    pub run: PathBuf,
    pub database: PathBuf,
    /// The BPF file system, and floodwall's folder in it.
    pub bpffs: PathBuf,
    pub pins: PathBuf,
    /// What `--home` named.
    pub chosen: Option<PathBuf>,
}

impl Home {
    pub fn new(chosen: Option<&Path>) -> Result<Self> {
        let chosen = chosen.map(std::path::absolute).transpose()?;
        let (run, data, bpffs) = match &chosen {
            Some(home) => (home.clone(), home.clone(), home.join("bpf")),
            None => ("/run/floodwall".into(), "/var/lib/floodwall".into(), "/sys/fs/bpf".into()),
        };
        let pins = bpffs.join("floodwall");
        Ok(Self { run, database: data.join("floodwall.db"), bpffs, pins, chosen })
    }

    /// A command for this home, quoted for a message.
    pub fn command(&self, arguments: &str) -> String {
        format!("`{}`", self.command_line(arguments))
    }

    /// The same as it is typed.
    pub fn command_line(&self, arguments: &str) -> String {
        match &self.chosen {
            Some(home) => format!("floodwall --home {} {arguments}", home.display()),
            None => format!("floodwall {arguments}"),
        }
    }
}
