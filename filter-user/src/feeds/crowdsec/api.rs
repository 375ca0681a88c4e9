//! The decision stream of CrowdSec's local API.

use std::{borrow::Cow, time::SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::{Client, StatusCode, redirect};
use serde::Deserialize;
use tokio::task::spawn_blocking;

use super::{
    super::{Expiry, body::Body, download::WHOLE, file::read_secret, memory},
    decisions::Update,
};
use crate::{
    lists::{Contents, Lifetime, coverage::coverage},
    policy::{CrowdSecApi, Origin, Percentage},
    range::AddressRange,
    web::{self, without_url},
};

/// Over a million decisions.
const MAX_BYTES: u64 = 256_000_000;

pub struct Api {
    settings: CrowdSecApi,
    /// Kept while it works, since building one reads every root certificate.
    client: Option<Client>,
}

#[derive(Deserialize)]
struct Stream<'a> {
    // Null stands for none. `new` must be there, or any JSON object would read as an answer.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    new: Option<Vec<Decision<'a>>>,
    #[serde(borrow, default)]
    deleted: Option<Vec<Decision<'a>>>,
}

#[derive(Deserialize)]
struct Decision<'a> {
    #[serde(default)]
    id: i64,
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    scope: Cow<'a, str>,
    #[serde(borrow)]
    value: Cow<'a, str>,
    /// What is left of it, as Go prints a duration. It is negative once the decision has ended.
    #[serde(borrow, default)]
    duration: Cow<'a, str>,
    simulated: Option<bool>,
}

impl Api {
    pub fn new(settings: CrowdSecApi) -> Self {
        Self { settings, client: None }
    }

    /// A full poll gives every decision in force, and another what has changed since the last.
    pub async fn poll(&mut self, is_full: bool, max_coverage: Percentage) -> Result<Update> {
        let update = async {
            let body = self.get(is_full).await?;
            spawn_blocking(move || {
                let _parsing = memory::parsing();
                let Body { bytes, allowance: _held } = body;
                parse(&bytes, is_full, max_coverage)
            })
            .await?
        };
        let update = update.await;
        update.with_context(|| {
            format!("cannot use CrowdSec at {}", Origin::CrowdSec(self.settings.clone()))
        })
    }

    async fn get(&mut self, is_full: bool) -> Result<Body> {
        let CrowdSecApi { url, key_file } = &self.settings;
        let mut stream = url.clone();
        stream.set_path(&format!("{}/v1/decisions/stream", url.path().trim_end_matches('/')));
        // Otherwise only the longest decision for an address is sent, and its end lifts the others.
        stream.set_query(Some(if is_full { "startup=true&dedup=false" } else { "dedup=false" }));
        let client = self.client.take().map_or_else(
            || {
                web::client_for(url, |it| {
                    let it = it.redirect(redirect::Policy::none()).timeout(WHOLE);
                    // A proxy would read the key.
                    if url.scheme() == "http" { it.no_proxy() } else { it }
                })
            },
            Ok,
        )?;
        let request = client.get(stream).header("X-Api-Key", read_secret(key_file)?);
        let response = request.send().await.map_err(without_url)?;
        self.client = Some(client);
        match response.status() {
            StatusCode::OK => Body::receive(response, MAX_BYTES).await?,
            StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED => bail!(
                "it refused the key in {} ({}); put there what `cscli bouncers add floodwall -o raw` prints",
                key_file.display(),
                response.status()
            ),
            status => bail!("it answered {status}"),
        }
    }
}

fn parse(json: &[u8], is_full: bool, max_coverage: Percentage) -> Result<Update> {
    let Stream { new, deleted } = serde_json::from_slice(json).map_err(|error| {
        anyhow!("its answer is no stream of decisions ({error}); check `crowdsec.url`")
    })?;
    let (mut update, now) = (Update::default(), SystemTime::now());
    for decision in new.iter().flatten().filter(|it| it.is_ban() && !it.has_ended()) {
        match decision.expiry(now, max_coverage) {
            Ok(expiry) => update.new.push((decision.id, expiry)),
            Err(error) => {
                update.skipped += 1;
                update.first_skipped.get_or_insert(format!("decision {}: {error}", decision.id));
            }
        }
    }
    // A full poll also lists every decision that has ever ended.
    let deleted = deleted.iter().flatten().filter(|it| it.is_ban() && !is_full);
    update.deleted.extend(deleted.filter_map(|it| Some((it.id, it.value.parse().ok()?))));
    Ok(update)
}

impl Decision<'_> {
    fn is_ban(&self) -> bool {
        self.kind.eq_ignore_ascii_case("ban")
            && ["ip", "range"].iter().any(|it| self.scope.eq_ignore_ascii_case(it))
            && self.simulated != Some(true)
    }

    fn has_ended(&self) -> bool {
        self.duration.starts_with('-') || self.duration == "0s"
    }

    fn expiry(&self, now: SystemTime, max_coverage: Percentage) -> Result<Expiry> {
        let range: AddressRange = self.value.parse().map_err(anyhow::Error::msg)?;
        // One stray range must not keep all other decisions out.
        let share = || coverage(&Contents::new(&[range]), range.family()) * 100.0;
        ensure!(
            range.is_single() || share() <= max_coverage.0.into(),
            "{range} is wider than `max-coverage`"
        );
        let left =
            humantime::parse_duration(&self.duration).context("its duration cannot be read")?;
        Ok(Expiry { range, at: now + left.min(Lifetime::LONGEST) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_bans_of_addresses_that_are_in_force_are_taken() {
        let decision = |id: i64, kind, scope, value, duration| json!({"id": id, "type": kind, "scope": scope, "value": value, "duration": duration});
        let mut simulated = decision(9, "ban", "Ip", "192.0.2.9", "1h");
        simulated["simulated"] = true.into();
        let stream = json!({"deleted": null, "new": [
            decision(1, "ban", "Ip", "192.0.2.1", "3h59m58.123456789s"),
            decision(2, "BAN", "range", "2001:db8::/48", "999.5µs"),
            decision(3, "captcha", "Ip", "192.0.2.3", "1h"),
            decision(4, "ban", "Country", "NL", "1h"),
            decision(5, "ban", "Ip", "192.0.2.5", "-2.5s"),
            decision(6, "ban", "Range", "0.0.0.0/0", "1h"),
            decision(7, "ban", "Ip", "nobody", "1h"),
            simulated,
        ]});
        let update = parse(stream.to_string().as_bytes(), false, Percentage(20)).unwrap();
        assert_eq!((update.new.iter().map(|it| it.0).collect(), update.skipped), (vec![1, 2], 2));
        let left = update.new[0].1.at.duration_since(SystemTime::now()).unwrap();
        assert!((14_300..14_399).contains(&left.as_secs()), "{left:?}");
    }

    #[test]
    fn another_programs_json_is_not_taken_for_an_empty_list() {
        let is_read = |json: &str| parse(json.as_bytes(), true, Percentage(20)).is_ok();
        assert!(is_read(r#"{"new": null, "deleted": null}"#));
        assert!(!is_read(r#"{"status": "up"}"#));
    }
}
