//! `[metrics]` and `[alerts]`.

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
    policy::{Alerts, Metrics, Period},
    text::quoted,
};

/// Far above the scans that any public address gets, and below a flood that a small server feels.
const ATTACK_THRESHOLD: u32 = 500;
/// Floods come in pulses, which should make one episode.
const QUIET_AFTER: Period = Period(Duration::from_secs(30));

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, expecting = "a [metrics] section")]
pub struct MetricsKeys {
    listen: Key<Text>,
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "an [alerts] section")]
pub struct AlertKeys {
    webhook: Key<String>,
    attack_threshold: Key<u32>,
    quiet_after: Option<Period>,
}

impl Reader<'_> {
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

    pub(super) fn alerts(&self, keys: AlertKeys) -> Result<Alerts> {
        let webhook = |text: Spanned<String>| {
            let url = Url::parse(text.get_ref().trim()).ok();
            url.filter(|url| matches!(url.scheme(), "https" | "http")).ok_or_else(|| {
                let message = "it is not a web address; write it like \"https://example.com/hook\"";
                self.error(&text.span(), "alerts.webhook", message)
            })
        };
        if let Some(zero) = keys.attack_threshold.as_ref().filter(|it| *it.get_ref() == 0) {
            let message = "use 1 or more refused packets a second";
            return Err(self.error(&zero.span(), "alerts.attack-threshold", message));
        }
        Ok(Alerts {
            webhook: keys.webhook.map(webhook).transpose()?,
            attack_threshold: keys.attack_threshold.map_or(ATTACK_THRESHOLD, Spanned::into_inner),
            quiet_after: keys.quiet_after.unwrap_or(QUIET_AFTER),
        })
    }
}
