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
use serde_json::json;
use tokio::{sync::mpsc, task::JoinHandle, time::sleep};
use url::Url;

use crate::{host, text::printable, web};

const QUEUE: usize = 100;
/// The waits double from a second, so the last try is 17 minutes after the first.
const TRIES: u32 = 11;
const REQUEST_TIME: Duration = Duration::from_secs(20);

pub struct Alert {
    /// Like "attack-started", for programs.
    pub event: &'static str,
    pub text: String,
}

pub struct Webhook {
    queue: mpsc::Sender<(Url, Alert)>,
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
            (mpsc::channel::<(Url, Alert)>(QUEUE), Arc::new(AtomicU64::new(0)));
        let webhook = Self { queue, lost: lost.clone() };
        let task = tokio::spawn(async move {
            while let Some((url, alert)) = queued.recv().await {
                if !deliver(&url, &alert).await {
                    lost.fetch_add(1, Ordering::Relaxed);
                }
            }
        });
        (webhook, task)
    }

    pub fn post(&self, url: &Url, alert: Alert) {
        if self.queue.try_send((url.clone(), alert)).is_err() {
            self.lost.fetch_add(1, Ordering::Relaxed);
            warn!("{QUEUE} alerts are waiting for the webhook, so this one is only in the log");
        }
    }

    /// How many alerts it has given up on.
    pub fn lost(&self) -> u64 {
        self.lost.load(Ordering::Relaxed)
    }
}

async fn deliver(url: &Url, alert: &Alert) -> bool {
    let host = host::name();
    let text = without_markup(&format!("floodwall on {host}: {}", alert.text));
    let body = json!({ "text": text, "event": alert.event, "host": host }).to_string();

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

/// An alert names what strangers chose, such as the server names in TLS hellos. Those are
/// [quoted](crate::text::quoted), and this covers what chat programs act on even so.
fn without_markup(text: &str) -> String {
    printable(text)
        // Slack reads these three, with which a name could make a link or ping a whole channel.
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        // Others ping for a plain `@channel` or `@everyone`, which a zero-width space prevents.
        .replace('@', "@\u{200b}")
        // Empty quotes could pair up with the next name's, and leave that name outside.
        .replace("``", "(none)")
}

async fn post(url: &Url, body: String) -> Result<(), Failure> {
    let passing = |error| Failure::Passing(web::without_url(error));
    // A redirect would turn the post into a get, and lose the alert without a word.
    let client = web::client().redirect(redirect::Policy::none()).timeout(REQUEST_TIME);
    let request = client.build().map_err(passing)?.post(url.clone());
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
