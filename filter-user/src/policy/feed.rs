//! A feed: a list that is published elsewhere, and what the policy does with it.

use std::{fmt, path::PathBuf, str::FromStr, sync::Arc};

use serde::Serialize;
use url::Url;

use super::{
    Action, Mode, Period,
    values::{keywords, spelled},
};
use crate::{
    lists::{Contents, List, reader::Select},
    text::{self, quoted},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Feed {
    pub name: String,
    pub action: FeedAction,
    #[serde(flatten)]
    pub origin: Origin,
    pub refresh: Period,
    pub max_coverage: Percentage,
    /// The factor by which one refresh may change its coverage.
    pub max_change: u32,
    /// These two are set only for a feed that blocks.
    pub mode: Option<Mode>,
    pub include_private: Option<bool>,
    /// What a feed that blocks does with replies to the host's own traffic. By default they pass.
    pub replies: Option<Action>,
    #[serde(skip_serializing_if = "selects_all")]
    pub select: Select,
    /// Empty until a copy is loaded.
    #[serde(skip)]
    pub contents: Arc<Contents>,
}

fn selects_all(select: &Select) -> bool {
    select.0.is_empty()
}

impl Feed {
    /// Changes when a copy of the feed would no longer be the right one.
    pub fn key(&self) -> String {
        let origin = match &self.origin {
            Origin::Url(url) => url.to_string(),
            Origin::File(path) => path.display().to_string(),
        };
        format!(
            "{:016x}",
            text::digest(&serde_json::json!([self.name, origin, self.select]).to_string())
        )
    }

    pub fn observes(&self) -> bool {
        self.mode == Some(Mode::Observe)
    }

    pub fn leaves_private_out(&self) -> bool {
        self.include_private == Some(false)
    }
}

keywords! {
    FeedAction, "\"block\", \"allow\" or \"match\"" {
        Block = "block",
        Allow = "allow",
        /// It only names addresses, for `@name`.
        Match = "match",
    }
}

impl FeedAction {
    pub fn list(self) -> Option<List> {
        match self {
            Self::Block => Some(List::Block),
            Self::Allow => Some(List::Allow),
            Self::Match => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Url(Url),
    /// An absolute path.
    File(PathBuf),
}

/// A URL is shown without its login and its query, which may hold a key.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// A whole number from 1 to 100.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Percentage(pub u8);

impl FromStr for Percentage {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().strip_suffix('%').map(|number| number.trim().parse()) {
            Some(Ok(number @ 1..=100)) => Ok(Self(number)),
            _ => Err(format!("{} is not a share; write one from \"1%\" to \"100%\"", quoted(text))),
        }
    }
}

impl fmt::Display for Percentage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}

spelled!(Percentage, "a share in quotes, like \"40%\"");
