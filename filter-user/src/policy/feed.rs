//! A feed: a list that is published elsewhere, and what the policy does with it.

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr, sync::Arc};

use serde::{Serialize, Serializer};
use url::Url;

use super::{
    Action, Mode, Period,
    values::{keywords, spelled},
};
use crate::{
    lists::{Contents, List, reader::Select},
    text::{self, joined, quoted},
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
    /// Sent with each request for its URLs.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) headers: BTreeMap<String, HeaderSource>,
    /// Empty until a copy is loaded.
    #[serde(skip)]
    pub contents: Arc<Contents>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub(crate) enum HeaderSource {
    Text(String),
    /// It is read for each request, and its path is absolute.
    File {
        file: PathBuf,
    },
}

/// The `[crowdsec]` section. It is also the policy's last feed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct CrowdSec {
    #[serde(flatten)]
    pub api: CrowdSecApi,
    pub refresh: Period,
    pub mode: Mode,
    pub include_private: bool,
    pub replies: Option<Action>,
    pub max_coverage: Percentage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct CrowdSecApi {
    pub(crate) url: Url,
    pub(crate) key_file: PathBuf,
}

/// For a policy's `[[feed]]` sections, which do not include CrowdSec's.
pub(super) fn serialize_sections<S: Serializer>(feeds: &[Feed], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(feeds.iter().filter(|it| !it.is_crowdsec()))
}

pub(super) fn has_no_section(feeds: &[Feed]) -> bool {
    feeds.iter().all(Feed::is_crowdsec)
}

fn selects_all(select: &Select) -> bool {
    select.0.is_empty()
}

impl Feed {
    /// Changes when a copy of the feed would no longer be the right one.
    pub fn key(&self) -> String {
        let origin = match &self.origin {
            Origin::Url(url) | Origin::CrowdSec(CrowdSecApi { url, .. }) => url.to_string(),
            Origin::Urls(urls) => joined(urls),
            Origin::Hosts(names) => joined(names),
            Origin::File(path) => path.display().to_string(),
        };
        format!(
            "{:016x}",
            text::digest(&serde_json::json!([self.name, origin, self.select]).to_string())
        )
    }

    pub(crate) fn is_crowdsec(&self) -> bool {
        matches!(self.origin, Origin::CrowdSec(_))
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
    /// Two or more, whose lists are joined.
    #[serde(rename = "url")]
    Urls(Vec<Url>),
    /// Names to look up in DNS.
    Hosts(Vec<String>),
    CrowdSec(CrowdSecApi),
}

impl Origin {
    /// Those from which lists are downloaded.
    pub(crate) fn urls(&self) -> &[Url] {
        match self {
            Self::Url(url) => std::slice::from_ref(url),
            Self::Urls(urls) => urls,
            Self::File(_) | Self::Hosts(_) | Self::CrowdSec(_) => &[],
        }
    }
}

/// A URL is shown without its login and its query, which may hold a key.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) | Self::CrowdSec(CrowdSecApi { url, .. }) => {
                write!(f, "{}{}", url.origin().ascii_serialization(), url.path())
            }
            Self::Urls(urls) => {
                joined(&urls.iter().cloned().map(Self::Url).collect::<Vec<_>>()).fmt(f)
            }
            Self::Hosts(names) => joined(names).fmt(f),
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
