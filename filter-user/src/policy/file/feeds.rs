//! `[[feed]]`.

use std::{ops::Range, sync::Arc, time::Duration};

use anyhow::Result;
use toml::Spanned;

use super::{
    Reader,
    keys::{FeedKeys, Key},
};
use crate::{
    lists::{coverage, reader::Select},
    policy::{Feed, FeedAction, MAX_FEEDS, Origin, Percentage, Period, values::OneOrMany},
    text::quoted,
};

const REFRESH: Period = Period(Duration::from_hours(12));
/// A home's address changes overnight, and its owner should not wait long.
const HOSTS_REFRESH: Period = Period(Duration::from_mins(5));
pub const MAX_COVERAGE: Percentage = Percentage(coverage::USUAL_MAX_PERCENT);
pub const MAX_CHANGE: u32 = 10;

#[expect(clippy::ref_option, reason = "an absent key is one of the cases that each of these reads")]
impl Reader<'_> {
    pub(super) fn feeds(&mut self, all: Vec<Spanned<FeedKeys>>) -> Result<Vec<Feed>> {
        let mut feeds = Vec::new();
        for keys in all {
            let place = keys.span();
            let feed = self.feed(keys.into_inner(), &place)?;
            self.add_feed(feed, &place, &mut feeds)?;
        }
        Ok(feeds)
    }

    pub(super) fn add_feed(
        &mut self,
        feed: Feed,
        place: &Range<usize>,
        feeds: &mut Vec<Feed>,
    ) -> Result<()> {
        if self.feed_names.contains(&feed.name) {
            let message = format!("{} is used twice; rename one", quoted(&feed.name));
            return Err(self.error(place, "feed.name", message));
        }
        if feeds.len() == MAX_FEEDS {
            let message = format!("too many feeds: the most is {MAX_FEEDS}; merge some");
            return Err(self.error(place, "feed", message));
        }
        self.feed_names.push(feed.name.clone());
        feeds.push(feed);
        Ok(())
    }

    pub(super) fn refresh(&self, key: &str, own: &Key<Period>, default: Period) -> Result<Period> {
        match own {
            Some(own) if own.get_ref().0 < Duration::from_secs(1) => {
                Err(self.error(&own.span(), key, "use 1s or more"))
            }
            own => Ok(own.as_ref().map_or(default, |it| *it.get_ref())),
        }
    }

    fn feed(&self, keys: FeedKeys, place: &Range<usize>) -> Result<Feed> {
        let Some(name) = &keys.name else {
            return Err(self.error(
                place,
                "feed.name",
                "every feed needs a name; add one like name = \"drop\"",
            ));
        };
        if name.get_ref().as_str().starts_with('@') {
            return Err(self.error(
                &name.span(),
                "feed.name",
                "leave the @ out here; it is for using the feed",
            ));
        }
        let Some(action) = keys.action else {
            let message =
                "say what to do with its addresses: action = \"block\", \"allow\" or \"match\"";
            return Err(self.error(place, "feed.action", message));
        };
        let blocks = action == FeedAction::Block;
        for (key, place) in [
            ("feed.mode", keys.mode.as_ref().map(Spanned::span)),
            ("feed.include-private", keys.include_private.as_ref().map(Spanned::span)),
            ("feed.replies", keys.replies.as_ref().map(Spanned::span)),
        ] {
            if let Some(place) = place.filter(|_| !blocks) {
                return Err(self.error(
                    &place,
                    key,
                    "it has an effect only with action = \"block\"; remove it",
                ));
            }
        }
        let (origin, headers) = (self.origin(&keys, place)?, self.headers(&keys)?);
        let refresh = if matches!(origin, Origin::Hosts(_)) { HOSTS_REFRESH } else { REFRESH };
        if let Some(factor) = keys.max_change.as_ref().filter(|it| *it.get_ref() < 2) {
            return Err(self.error(&factor.span(), "feed.max-change", "use a factor of 2 or more"));
        }
        let values =
            |values: OneOrMany<super::keys::Text>| values.0.into_iter().map(|it| it.0).collect();
        Ok(Feed {
            name: name.get_ref().as_str().to_owned(),
            action,
            origin,
            headers,
            refresh: self.refresh("feed.refresh", &keys.refresh, refresh)?,
            max_coverage: keys.max_coverage.unwrap_or(MAX_COVERAGE),
            max_change: keys.max_change.map_or(MAX_CHANGE, Spanned::into_inner),
            mode: blocks.then(|| keys.mode.map(Spanned::into_inner).unwrap_or_default()),
            include_private: blocks.then(|| keys.include_private.is_some_and(Spanned::into_inner)),
            replies: keys.replies.map(Spanned::into_inner),
            select: Select(
                keys.select.into_iter().map(|(field, it)| (field, values(it))).collect(),
            ),
            contents: Arc::default(),
        })
    }
}
