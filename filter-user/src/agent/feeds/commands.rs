//! `feed list` and `feed refresh`.

use anyhow::{Context, Result, ensure};

use super::{FeedState, Fetchers};
use crate::{
    agent::{lists::Lists, publisher::Publisher},
    control::{Change, FeedStatus, Feeds},
    policy::Feed,
    text::quoted,
};

pub fn list(publisher: &Publisher) -> Result<Feeds> {
    let (filter, active) = publisher.lock();
    let stats = filter.stats(&active.policy)?;
    let status = |(feed, state): (&Feed, &FeedState)| {
        let counted = stats.feeds.iter().find(|it| it.name == feed.name).map(|it| it.tally.total);
        FeedStatus {
            name: feed.name.clone(),
            action: feed.action,
            mode: feed.mode.unwrap_or_default(),
            origin: feed.origin.to_string(),
            in_force: state.facts.is_some(),
            entries: state.entries(),
            skipped: state.skipped(),
            ipv4_addresses: feed.contents.ipv4_addresses(),
            ipv6_addresses: feed.contents.ipv6_addresses(),
            age_seconds: state.age_seconds(),
            error: state.error.clone(),
            notes: active.notes_on(feed, state),
            dropped: counted.unwrap_or_default().dropped,
            would_drop: counted.unwrap_or_default().would_drop,
        }
    };
    Ok(Feeds { feeds: active.feeds().map(status).collect() })
}

impl Fetchers {
    /// The agent goes on answering while the result is awaited.
    pub fn refresh(
        &self,
        lists: &Lists,
        name: Option<&str>,
        force: bool,
    ) -> impl Future<Output = Result<Change>> + use<> {
        let chosen = self.running.iter().filter(|it| name.is_none_or(|name| name == it.0));
        let asked: Vec<_> =
            chosen.map(|(name, fetcher)| (quoted(name), fetcher.ask(force))).collect();
        let (name, list) = (name.map(quoted), lists.publisher.settings.home.command("feed list"));
        async move {
            if let Some(name) = name {
                ensure!(
                    !asked.is_empty(),
                    "the policy has no feed called {name}; {list} names them"
                );
            }
            let (mut changed, mut lines, mut failed) = (false, Vec::new(), false);
            for (name, answer) in asked {
                let answer = answer.await.with_context(|| format!("feed {name} stays as it was"));
                (changed, failed) =
                    (changed || matches!(answer, Ok(true)), failed || answer.is_err());
                lines.push(match answer {
                    Ok(true) => format!("feed {name} is updated"),
                    Ok(false) => format!("feed {name} has not changed"),
                    Err(error) => format!("{error:#}"),
                });
            }
            let summary = if lines.is_empty() {
                "the policy has no feeds".to_owned()
            } else {
                lines.join("; ")
            };
            ensure!(!failed, summary);
            Ok(Change { changed, summary, notes: Vec::new() })
        }
    }
}
