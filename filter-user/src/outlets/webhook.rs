//! Posts alerts, in order and with retries.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Error, anyhow};
use log::warn;
use reqwest::{StatusCode, header::CONTENT_TYPE, redirect};
use serde_json::{Map, Value};
use tokio::{sync::mpsc, task::JoinHandle, time::sleep};
use url::Url;

use crate::{policy::AlertFormat, web};

pub(super) const QUEUE: usize = 100;
/// The waits double from a second, so the last try is 17 minutes after the first.
const TRIES: u32 = 11;
const REQUEST_TIME: Duration = Duration::from_secs(20);

pub struct Alert {
    /// Like "attack-started", for programs.
    pub event: &'static str,
    pub text: String,
    /// Those of the incident that is going on.
    pub fields: Map<String, Value>,
}

pub struct Webhook {
    queue: mpsc::Sender<(Url, String)>,
    lost: Arc<AtomicU64>,
}

enum Failure {
    Passing(Error),
    Final(Error),
}

impl Webhook {
    /// The task ends once the webhook is dropped and its queue is empty.
    pub fn start() -> (Self, JoinHandle<()>) {
        let ((queue, mut queued), lost) =
            (mpsc::channel::<(Url, String)>(QUEUE), Arc::new(AtomicU64::new(0)));
        let webhook = Self { queue, lost: lost.clone() };
        let task = tokio::spawn(async move {
            while let Some((url, body)) = queued.recv().await {
                if !deliver(&url, body).await {
                    lost.fetch_add(1, Ordering::Relaxed);
                }
            }
        });
        (webhook, task)
    }

    #[expect(clippy::needless_pass_by_value, reason = "the signature is released")]
    pub fn post(&self, url: &Url, alert: Alert) {
        self.post_as(AlertFormat::Slack, url, &alert);
    }

    pub(crate) fn post_as(&self, format: AlertFormat, url: &Url, alert: &Alert) {
        if self.queue.try_send((url.clone(), alert.body(format).to_string())).is_err() {
            self.lost.fetch_add(1, Ordering::Relaxed);
            warn!("{QUEUE} alerts are waiting for the webhook, so this one is only in the log");
        }
    }

    /// How many alerts it has given up on.
    pub fn lost(&self) -> u64 {
        self.lost.load(Ordering::Relaxed)
    }
}

async fn deliver(url: &Url, body: String) -> bool {
    let receiver = url.origin().ascii_serialization();
    for attempt in 1..=TRIES {
        match post(url, body.clone()).await {
            Ok(()) => return true,
            Err(Failure::Passing(error)) if attempt < TRIES => {
                if attempt == 1 {
                    warn!("the webhook at {receiver} failed, and is tried again: {error:#}");
                }
                sleep(Duration::from_secs(1 << (attempt - 1))).await;
            }
            Err(Failure::Passing(error) | Failure::Final(error)) => {
                warn!("gave up on an alert for {receiver}: {error:#}; check `alerts.webhook`");
                break;
            }
        }
    }
    false
}

async fn post(url: &Url, body: String) -> Result<(), Failure> {
    let passing = |error| Failure::Passing(web::without_url(error));
    // A redirect would turn the post into a get, and lose the alert without a word.
    let client =
        web::client_for(url, |it| it.redirect(redirect::Policy::none()).timeout(REQUEST_TIME));
    let request = client.map_err(passing)?.post(url.clone());
    let response = request.header(CONTENT_TYPE, "application/json").body(body).send().await;
    let status = response.map_err(passing)?.status();
    let error = anyhow!("it answered {status}");
    match status {
        _ if status.is_success() => Ok(()),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => Err(Failure::Passing(error)),
        _ if status.is_server_error() => Err(Failure::Passing(error)),
        _ => Err(Failure::Final(error)),
    }
}
