//! Where a feed comes from: `url` with its `headers`, `file`, `hosts`, or `[crowdsec]`.

use std::{collections::BTreeMap, net::IpAddr, ops::Range, sync::Arc, time::Duration};

use anyhow::Result;
use reqwest::header::{HeaderName, HeaderValue};
use serde::Deserialize;
use toml::Spanned;
use url::{Host, Url};

use super::{
    Reader,
    feeds::{MAX_CHANGE, MAX_COVERAGE},
    keys::{FeedKeys, Key},
    sorted,
};
use crate::{
    lists::{private, reader::Select},
    policy::{
        Action, CrowdSec, CrowdSecApi, Feed, FeedAction, HeaderSource, Mode, Origin, Percentage,
        Period, values::OneOrMany,
    },
    text::quoted,
};

const MAX_URLS: usize = 16;
const MAX_HOSTS: usize = 100;
const CROWDSEC_REFRESH: Period = Period(Duration::from_secs(5));

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "write text in quotes, or { file = \"token\" }")]
pub enum HeaderKeys {
    Text(String),
    File { file: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a [crowdsec] section")]
pub struct CrowdSecKeys {
    url: Key<String>,
    key_file: Key<String>,
    refresh: Key<Period>,
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    include_private: bool,
    replies: Option<Action>,
    max_coverage: Option<Percentage>,
}

impl Reader<'_> {
    pub(super) fn origin(&self, keys: &FeedKeys, place: &Range<usize>) -> Result<Origin> {
        match (&keys.url, &keys.file, &keys.hosts) {
            (Some(texts), None, None) => {
                let remedy = "anyone on the way could change the list; use https://, or `file`";
                let read = |text: &str| url(text, IpAddr::is_loopback, remedy);
                let urls = self.each("feed.url", texts, MAX_URLS, read)?;
                Ok(<[Url; 1]>::try_from(urls).map_or_else(Origin::Urls, |[url]| Origin::Url(url)))
            }
            (None, Some(file), None) => self.path("feed.file", file).map(Origin::File),
            (None, None, Some(_)) if !keys.select.is_empty() => {
                Err(self.error(place, "feed.select", "`hosts` has no records to pick; remove it"))
            }
            (None, None, Some(names)) => {
                Ok(Origin::Hosts(self.each("feed.hosts", names, MAX_HOSTS, host)?))
            }
            _ => Err(self.error(place, "feed", "give it either a `url` or a `file`, or `hosts`")),
        }
    }

    fn each<T: Ord>(
        &self,
        key: &str,
        texts: &Spanned<OneOrMany<String>>,
        most: usize,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>> {
        let all = &texts.get_ref().0;
        let read = if (1..=most).contains(&all.len()) {
            all.iter().map(|it| read(it.trim())).collect()
        } else {
            Err(format!("give it 1 to {most}"))
        };
        read.map(sorted).map_err(|why| self.error(&texts.span(), key, why))
    }

    pub(super) fn headers(&self, keys: &FeedKeys) -> Result<BTreeMap<String, HeaderSource>> {
        let header = |(name, value): (&String, &Spanned<HeaderKeys>)| {
            let refuse = |why: String| Err(self.error(&value.span(), "feed.headers", why));
            match value.get_ref() {
                _ if keys.url.is_none() => refuse("they are sent to a `url`; remove them".into()),
                _ if name.parse::<HeaderName>().is_err() => {
                    refuse(format!("{} is no header's name; write it like X-Api-Key", quoted(name)))
                }
                HeaderKeys::Text(text) if text.parse::<HeaderValue>().is_err() => refuse(format!(
                    "the value of {} has a control character; remove it",
                    quoted(name)
                )),
                HeaderKeys::Text(text) => Ok((name.clone(), HeaderSource::Text(text.clone()))),
                HeaderKeys::File { file } => {
                    let file =
                        self.path("feed.headers", &Spanned::new(value.span(), file.clone()))?;
                    Ok((name.clone(), HeaderSource::File { file }))
                }
            }
        };
        keys.headers.iter().map(header).collect()
    }

    /// Also adds its feed.
    pub(super) fn crowdsec(
        &mut self,
        keys: Spanned<CrowdSecKeys>,
        feeds: &mut Vec<Feed>,
    ) -> Result<CrowdSec> {
        let (place, keys) = (keys.span(), keys.into_inner());
        let (Some(text), Some(key_file)) = (&keys.url, &keys.key_file) else {
            let message = "it needs url = \"http://127.0.0.1:8080\", and a `key-file` that holds what \
                           `cscli bouncers add floodwall -o raw` prints";
            return Err(self.error(&place, "crowdsec", message));
        };
        let is_private = |address: &IpAddr| private::CONTENTS.overlaps((*address).into());
        let remedy =
            "the key would cross the Internet in the clear; use https://, or a private address";
        let url = url(text.get_ref().trim(), is_private, remedy)
            .map_err(|why| self.error(&text.span(), "crowdsec.url", why))?;
        let section = CrowdSec {
            api: CrowdSecApi { url, key_file: self.path("crowdsec.key-file", key_file)? },
            refresh: self.refresh("crowdsec.refresh", &keys.refresh, CROWDSEC_REFRESH)?,
            mode: keys.mode,
            include_private: keys.include_private,
            replies: keys.replies,
            max_coverage: keys.max_coverage.unwrap_or(MAX_COVERAGE),
        };
        let feed = Feed {
            name: "crowdsec".to_owned(),
            action: FeedAction::Block,
            origin: Origin::CrowdSec(section.api.clone()),
            refresh: section.refresh,
            max_coverage: section.max_coverage,
            max_change: MAX_CHANGE,
            mode: Some(section.mode),
            include_private: Some(section.include_private),
            replies: section.replies,
            select: Select::default(),
            headers: BTreeMap::new(),
            contents: Arc::default(),
        };
        self.add_feed(feed, &place, feeds)?;
        Ok(section)
    }
}

/// Plain HTTP is taken only for `localhost` and the addresses that are near.
fn url(text: &str, is_near: impl Fn(&IpAddr) -> bool, remedy: &str) -> Result<Url, String> {
    let url = Url::parse(text)
        .map_err(|error| format!("{error}; write it like \"https://example.com/list.txt\""))?;
    let is_near = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => is_near(&address.into()),
        Some(Host::Ipv6(address)) => is_near(&address.into()),
        None => false,
    };
    let is_safe = url.scheme() == "https" || (url.scheme() == "http" && is_near);
    if is_safe { Ok(url) } else { Err(remedy.to_owned()) }
}

fn host(text: &str) -> Result<String, String> {
    match Host::parse(text) {
        Ok(Host::Domain(name)) if !name.contains(['*', ',', ';']) => Ok(name),
        _ => Err(format!(
            "{} is no name to look up; write it like \"office.example.net\", and put an address \
             in `allow` or `block`",
            quoted(text)
        )),
    }
}
