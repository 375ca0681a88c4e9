//! The running kernel's version, and what follows from it.

use std::fmt;

use anyhow::{Context, Result};
use nix::sys::utsname::uname;

pub struct KernelVersion {
    /// As `uname -r` prints it.
    release: String,
    series: (u32, u32),
}

impl KernelVersion {
    pub fn current() -> Result<Self> {
        let release = uname()?.release().to_string_lossy().into_owned();
        let mut numbers = release.split(|it: char| !it.is_ascii_digit()).map(|it| it.parse().ok());
        let series = numbers.next().flatten().zip(numbers.next().flatten());
        let series = series.with_context(|| format!("cannot read the kernel version {release}"))?;
        Ok(Self { release, series })
    }

    /// Whether the number alone vouches for it. An older kernel may have been given the features.
    pub fn is_supported(&self) -> bool {
        self.series >= (6, 1)
    }

    pub fn has_tcx(&self) -> bool {
        self.series >= (6, 6)
    }
}

impl fmt::Display for KernelVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.release)
    }
}
