//! Reads a bucket in order, with a bounded number of messages in flight.
//!
//! The client's ordered consumer would replace itself silently, and so hide both a server that is
//! cut off and a bucket that was created anew.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_nats::{StatusCode, Subscriber, jetstream};
use futures_util::{FutureExt, StreamExt};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::bucket::{Bucket, PATIENCE, millis};
use crate::fleet::{Millis, uptime};

/// The messages in one request, and so in one transaction of the agent's.
const MOST_MESSAGES: usize = 8192;
/// The server ends a request after this long, which shows that it is still there.
const REQUEST_LIFETIME: Duration = Duration::from_secs(2);
/// NATS 2.9 does not announce the end of a request that it finds expired while it is delivering.
/// So the next is made this long after that is due, in any case.
const END_MARGIN: Duration = Duration::from_millis(100);
/// The server forgets a reader that has not asked for this long.
const READER_LIFETIME: Duration = Duration::from_secs(30);

const STOPPED: &str = "the server has stopped sending changes";

pub struct ReceivedMessage {
    pub message: async_nats::Message,
    pub sequence: u64,
    pub stored_at: Millis,
}

pub struct Reader<'a> {
    bucket: &'a Bucket,
    request_subject: String,
    inbox: String,
    messages: Subscriber,
    delivered: u64,
    delivered_at: Millis,
    /// What is left of the current request, the uptime when it was made, and when it is over.
    credit: usize,
    asked_at: Millis,
    ends: Instant,
    /// How many more the server had, at the last word from it.
    pub pending: u64,
    /// An uptime at which the server had nothing that has not been read.
    pub idle_at: Option<Millis>,
}

impl<'a> Reader<'a> {
    pub async fn open(bucket: &'a Bucket, first_sequence: u64) -> Result<Self> {
        #[derive(Deserialize)]
        struct Created {
            name: String,
            num_pending: u64,
        }

        let inbox = bucket.client.new_inbox();
        let messages = bucket.client.subscribe(format!("{inbox}.*")).await?;
        let config = json!({
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": first_sequence,
            "ack_policy": "none",
            "num_replicas": 1,
            "mem_storage": true,
            "inactive_threshold": READER_LIFETIME.as_nanos() as u64,
        });
        let request = json!({ "stream_name": bucket.name, "config": config });
        let Created { name, num_pending } =
            bucket.api("CONSUMER.CREATE", &request).await?.context("cannot read the bucket")?;
        let mut reader = Self {
            bucket,
            request_subject: format!("$JS.API.CONSUMER.MSG.NEXT.{}.{name}", bucket.name),
            inbox,
            messages,
            delivered: 0,
            delivered_at: 0,
            credit: 0,
            asked_at: 0,
            ends: Instant::now(),
            pending: num_pending,
            idle_at: None,
        };
        reader.ask().await?;
        Ok(reader)
    }

    /// Waits for messages, and returns all that are at hand. After a quiet while it returns none.
    pub async fn read(&mut self) -> Result<Vec<ReceivedMessage>> {
        let (mut received, mut is_quiet) = (Vec::new(), false);
        let deadline = Instant::now() + REQUEST_LIFETIME + PATIENCE;
        while received.is_empty() && !is_quiet {
            ensure!(Instant::now() < deadline, STOPPED);
            while self.credit > 0 && !is_quiet {
                let next = if received.is_empty() || self.pending > 0 {
                    timeout_at(self.ends, self.messages.next()).await.ok()
                } else {
                    self.messages.next().now_or_never()
                };
                let Some(message) = next else { break };
                let message = message.context(STOPPED)?;
                match message.status {
                    None => received.push(self.accept(message)?),
                    Some(StatusCode::TIMEOUT) => {
                        self.note_end(&message.subject);
                        is_quiet = true;
                    }
                    Some(status) => bail!("{STOPPED} (status {status})"),
                }
            }
            if self.credit == 0 || self.ends <= Instant::now() {
                self.ask().await?;
            }
        }
        Ok(received)
    }

    /// The subject says which request has ended.
    fn note_end(&mut self, subject: &str) {
        let asked_at = subject.rsplit('.').next().and_then(|it| it.parse().ok());
        if asked_at > Some(self.delivered_at) {
            (self.pending, self.idle_at) = (0, asked_at);
        }
        if asked_at == Some(self.asked_at) {
            self.credit = 0;
        }
    }

    fn accept(&mut self, message: async_nats::Message) -> Result<ReceivedMessage> {
        let message = jetstream::Message { message, context: self.bucket.context.clone() };
        let info =
            message.info().map_err(|error| anyhow!("the server sent a stray message: {error}"))?;
        (self.delivered, self.delivered_at) = (self.delivered + 1, uptime());
        ensure!(info.consumer_sequence == self.delivered, "a message was lost on its way");
        (self.credit, self.pending) = (self.credit - 1, info.pending);
        let (sequence, stored_at) =
            (info.stream_sequence, millis(info.published.unix_timestamp_nanos()));
        Ok(ReceivedMessage { message: message.message, sequence, stored_at })
    }

    async fn ask(&mut self) -> Result<()> {
        let request =
            json!({ "batch": MOST_MESSAGES, "expires": REQUEST_LIFETIME.as_nanos() as u64 });
        (self.credit, self.asked_at) = (MOST_MESSAGES, uptime());
        self.ends = Instant::now() + REQUEST_LIFETIME + END_MARGIN;
        let (subject, inbox) =
            (self.request_subject.clone(), format!("{}.{}", self.inbox, self.asked_at));
        Ok(self
            .bucket
            .client
            .publish_with_reply(subject, inbox, request.to_string().into())
            .await?)
    }
}
