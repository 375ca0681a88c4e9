//! The files that make up a policy.

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::text;

pub const DEFAULT_PATH: &str = "/etc/floodwall/policy.toml";
/// The folder beside the policy whose files add to it.
const DROP_INS: &str = "policy.d";
const MAX_DROP_INS: usize = 2000;
/// For all the files together. It is room for 400,000 addresses.
pub(crate) const MAX_BYTES: u64 = 8_000_000;

/// A policy's text, and where it came from. An empty text is the built-in policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn built_in() -> Self {
        Self { name: "built-in".to_owned(), text: String::new() }
    }

    /// The chosen file, else the default file if there is one, else the built-in policy.
    pub fn find(chosen: Option<&Path>) -> Result<Self> {
        let default = Path::new(DEFAULT_PATH);
        chosen
            .or_else(|| default.exists().then_some(default))
            .map_or(Ok(Self::built_in()), Self::read)
    }

    fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let text = File::open(path)
            .map_err(Into::into)
            .and_then(|file| text::read(file, MAX_BYTES))
            .with_context(|| format!("cannot read the policy {name}"))?;
        Ok(Self { name, text })
    }
}

/// A policy file, and those of its `policy.d`.
pub(crate) struct Sources {
    pub main: Source,
    pub drop_ins: Vec<Source>,
    /// The folder that relative paths start from.
    pub base: PathBuf,
}

impl Sources {
    /// `base` stands in for the folder that the policy is in.
    pub fn find(chosen: Option<&Path>, base: Option<&Path>) -> Result<Self> {
        if let Some(base) = base {
            ensure!(base.is_dir(), "--base {} is not a folder", base.display());
        }
        let base = base.map_or_else(|| folder_of(chosen), Path::to_owned);
        let (main, mut drop_ins) = (Source::find(chosen)?, Vec::new());
        let mut bytes = main.text.len() as u64;
        for path in drop_in_paths(&base)? {
            let source = Source::read(&path)?;
            bytes += source.text.len() as u64;
            text::ensure_fits(bytes, MAX_BYTES)
                .with_context(|| format!("cannot read the policy with {}", source.name))?;
            drop_ins.push(source);
        }
        Ok(Self { main, drop_ins, base })
    }

    /// The files that [`Self::find`] would read, as far as they can be listed.
    pub fn paths(chosen: Option<&Path>) -> Vec<PathBuf> {
        let main = chosen.unwrap_or(Path::new(DEFAULT_PATH)).to_owned();
        [main].into_iter().chain(drop_in_paths(&folder_of(chosen)).unwrap_or_default()).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = &Source> {
        [&self.main].into_iter().chain(&self.drop_ins)
    }
}

impl From<Source> for Sources {
    fn from(main: Source) -> Self {
        Self { base: folder_of(Some(Path::new(&main.name))), main, drop_ins: Vec::new() }
    }
}

fn folder_of(policy: Option<&Path>) -> PathBuf {
    policy.unwrap_or(Path::new(DEFAULT_PATH)).with_file_name("")
}

/// In the order of their names. Editors keep their own copies under names that begin with a dot.
fn drop_in_paths(base: &Path) -> Result<Vec<PathBuf>> {
    let folder = base.join(DROP_INS);
    let cannot_read = || format!("cannot read {}", folder.display());
    let entries = match fs::read_dir(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(cannot_read)?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let entry = entry.with_context(cannot_read)?;
        let (name, path) = (entry.file_name().to_string_lossy().to_lowercase(), entry.path());
        if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"))
            && !name.starts_with('.')
        {
            ensure!(path.is_file(), "{} is not a file; remove or rename it", path.display());
            paths.push(path);
        }
        ensure!(
            paths.len() <= MAX_DROP_INS,
            "{} has over {MAX_DROP_INS} files; merge some",
            folder.display()
        );
    }
    paths.sort();
    Ok(paths)
}
