//! The ways in which other systems hear from the agent. Each has its own tasks, so a slow peer
//! holds up nothing else.

mod command;
mod endpoint;
mod formats;
mod webhook;

use log::warn;
use tokio::sync::mpsc;

use self::webhook::QUEUE;
pub use self::{
    endpoint::{Endpoint, Page, Visit},
    webhook::{Alert, Webhook},
};
use crate::policy::Alerts;

/// Where alerts go besides the log.
pub(crate) struct Outlets {
    pub webhook: Webhook,
    commands: mpsc::Sender<(Vec<String>, Alert)>,
}

impl Outlets {
    /// The future ends once this is dropped and no alert is waiting.
    pub fn start() -> (Self, impl Future) {
        let ((webhook, posted), (commands, mut queued)) =
            (Webhook::start(), mpsc::channel::<(Vec<String>, Alert)>(QUEUE));
        let ran = tokio::spawn(async move {
            while let Some((words, alert)) = queued.recv().await {
                if let Err(error) = command::run(&words, &alert).await {
                    warn!("`alerts.command` failed for {}: {error:#}", alert.event);
                }
            }
        });
        (Self { webhook, commands }, async { tokio::join!(posted, ran) })
    }

    pub fn send(&self, settings: &Alerts, alert: Alert) {
        if let Some(url) = &settings.webhook {
            self.webhook.post_as(settings.format, url, &alert);
        }
        if !settings.command.is_empty()
            && self.commands.try_send((settings.command.clone(), alert)).is_err()
        {
            warn!("{QUEUE} alerts are waiting for `alerts.command`, so it is not run for this one");
        }
    }
}
