//! `[metrics]`, `[alerts]` and `[incidents]`.

use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::{
    Reader,
    keys::{Key, Text},
};
use crate::{
    policy::{AlertFormat, Alerts, Incidents, Metrics, Period, Unit, values::OneOrMany},
    text::quoted,
};

/// Far above the scans that any public address gets, and below a flood that a small server feels.
const ATTACK_THRESHOLD: u32 = 500;
/// Floods come in pulses, which should make one episode.
const QUIET_AFTER: Period = Period(Duration::from_secs(30));
const MOST_PACKETS: usize = 10_000;
const MOST_PAYLOAD_BYTES: usize = 1500;

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, expecting = "a [metrics] section")]
pub struct MetricsKeys {
    listen: Key<Text>,
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "an [alerts] section")]
pub struct AlertKeys {
    webhook: Key<String>,
    format: Key<AlertFormat>,
    command: Key<OneOrMany<String>>,
    attack_threshold: Key<u32>,
    quiet_after: Option<Period>,
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "an [incidents] section")]
pub struct IncidentKeys {
    keep_for: Key<Text>,
    max_size: Key<Text>,
    packets: Key<u32>,
    payload_bytes: Key<u32>,
}

impl Reader<'_> {
    #[expect(clippy::cast_sign_loss, reason = "an amount has no sign")]
    pub(super) fn incidents(&self, keys: IncidentKeys) -> Result<Incidents> {
        let default = Incidents::default();
        let is_none = |text: &str| ["0", "0s", "none"].contains(&&*text.trim().to_lowercase());
        let keep_for = keys.keep_for.map(|it| match &*it.get_ref().0 {
            text if is_none(text) => Ok(Period(Duration::ZERO)),
            text => text.parse().map_err(|why| self.error(&it.span(), "incidents.keep-for", why)),
        });
        let max_size = keys.max_size.map(|it| match it.get_ref().0.trim() {
            text if is_none(text) => Ok(0),
            text => text.parse().or_else(|_| Unit::Bytes.parse(text).map(|it| it as u64)).map_err(
                |_| {
                    let message =
                        format!("{} is not a size; write it like \"64MB\", or 0", quoted(text));
                    self.error(&it.span(), "incidents.max-size", message)
                },
            ),
        });
        let up_to = |most: usize, key, own: Key<u32>, default| match own {
            Some(own) if *own.get_ref() as usize > most => {
                Err(self.error(&own.span(), key, format!("use a number from 0 to {most}")))
            }
            own => Ok(own.map_or(default, Spanned::into_inner)),
        };
        Ok(Incidents {
            keep_for: keep_for.transpose()?.unwrap_or(default.keep_for),
            max_size: max_size.transpose()?.unwrap_or(default.max_size).min(i64::MAX as u64),
            packets: up_to(MOST_PACKETS, "incidents.packets", keys.packets, default.packets)?,
            payload_bytes: up_to(
                MOST_PAYLOAD_BYTES,
                "incidents.payload-bytes",
                keys.payload_bytes,
                default.payload_bytes,
            )?,
        })
    }

    fn command(&self, words: Key<OneOrMany<String>>) -> Result<Vec<String>> {
        let Some(words) = words else { return Ok(Vec::new()) };
        let (place, words) = (words.span(), words.into_inner().0);
        let is_line = words.len() == 1 && words[0].contains(" -");
        if words.first().is_some_and(|it| !it.starts_with('/')) || is_line {
            let message = "give the program by its whole path, and each argument apart, like \
                           [\"/usr/local/bin/page\", \"--team\", \"ops\"]; no shell reads it";
            return Err(self.error(&place, "alerts.command", message));
        }
        Ok(words)
    }

    pub(super) fn metrics(&self, keys: MetricsKeys) -> Result<Option<Metrics>> {
        let Some(listen) = keys.listen else { return Ok(None) };
        let text = &listen.get_ref().0;
        let address = text.trim().to_lowercase().replace("localhost:", "127.0.0.1:").parse().ok();
        match address.filter(|it: &std::net::SocketAddr| it.port() != 0) {
            Some(listen) => Ok(Some(Metrics { listen })),
            None => Err(self.error(
                &listen.span(),
                "metrics.listen",
                format!(
                    "{} is not an address and a port; write \"127.0.0.1:9559\", or \"[::]:9559\" for every address",
                    quoted(text)
                ),
            )),
        }
    }

    pub(super) fn alerts(&mut self, keys: AlertKeys) -> Result<Alerts> {
        let webhook = keys.webhook.as_ref().map(|text| {
            let url = Url::parse(text.get_ref().trim()).ok();
            url.filter(|url| matches!(url.scheme(), "https" | "http")).ok_or_else(|| {
                let message = "it is not a web address; write it like \"https://example.com/hook\"";
                self.error(&text.span(), "alerts.webhook", message)
            })
        });
        if let Some(zero) = keys.attack_threshold.as_ref().filter(|it| *it.get_ref() == 0) {
            let message = "use 1 or more refused packets a second";
            return Err(self.error(&zero.span(), "alerts.attack-threshold", message));
        }
        if let (Some(format), None) = (&keys.format, &keys.webhook) {
            let message = "it is the webhook's format; add `webhook`, or remove it";
            self.warn(&format.span(), "alerts.format", message);
        }
        Ok(Alerts {
            format: keys.format.map(Spanned::into_inner).unwrap_or_default(),
            command: self.command(keys.command)?,
            webhook: webhook.transpose()?,
            attack_threshold: keys.attack_threshold.map_or(ATTACK_THRESHOLD, Spanned::into_inner),
            quiet_after: keys.quiet_after.unwrap_or(QUIET_AFTER),
        })
    }
}
