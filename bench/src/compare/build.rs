//! The two builds, behind types that belong to neither library.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use aya::programs::ProgramFd;

use crate::{current, released};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    Released,
    Current,
}

impl Build {
    pub const BOTH: [Self; 2] = [Self::Released, Self::Current];

    pub fn open(self, setup: &Setup) -> Result<Box<dyn Filter>> {
        match self {
            Self::Released => released::filter::open(setup),
            Self::Current => current::filter::open(setup),
        }
        .with_context(|| format!("{} cannot load the policy", self.name()))
    }

    pub fn binary(self) -> PathBuf {
        match self {
            Self::Released => rig::binary().with_file_name("floodwall-released"),
            Self::Current => rig::binary(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Released => "the release",
            Self::Current => "this checkout",
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Setup<'a> {
    pub policy: &'a str,
    /// Blocked as if by a command.
    pub blocked: &'a [IpAddr],
    /// The ranges in each of the policy's feeds.
    pub feeds: &'a [Vec<String>],
    /// The names in every file of names.
    pub names: &'a [String],
    /// The `--home` in which the maps are pinned.
    pub home: Option<&'a Path>,
    pub has_manual_clock: bool,
    /// Whether frames arrive without an Ethernet header, as on a tunnel.
    pub is_ip_link: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Fate {
    Passed,
    Dropped,
    Returned(Vec<u8>),
    Replaced(Vec<u8>),
}

/// A build's kernel programs with a policy in force, attached to nothing.
pub trait Filter {
    fn judge(&self, frame: &[u8]) -> Result<Fate>;
    fn note_sent(&self, frame: &[u8]) -> Result<()>;
    fn set_time(&mut self, now: Duration);
    /// Adds to the block list without a reload.
    fn block(&mut self, address: IpAddr) -> Result<()>;
    /// Publishes the same policy again.
    fn reload(&mut self) -> Result<()>;
    /// As `floodwall --json stats` prints them.
    fn stats(&self) -> Result<serde_json::Value>;
    fn ingress(&self) -> Result<ProgramFd>;
}
