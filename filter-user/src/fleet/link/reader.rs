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
use tokio::time::timeout;

use super::bucket::{Bucket, PATIENCE, millis};
use crate::fleet::{Millis, uptime};

/// The messages in one request, and so in one transaction of the agent's.
const MOST_MESSAGES: usize = 8192;
/// The server ends a request after this long, which shows that it is still there.
const REQUEST_LIFETIME: Duration = Duration::from_secs(2);
/// The server forgets a reader that has not asked for this long.
const READER_LIFETIME: Duration = Duration::from_secs(30);

pub struct Delivery {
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
    /// What is left of the current request, and the uptime when it was made.
    credit: usize,
    asked_at: Millis,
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
        let messages = bucket.client.subscribe(inbox.clone()).await?;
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
            credit: 0,
            asked_at: 0,
            pending: num_pending,
            idle_at: None,
        };
        reader.ask().await?;
        Ok(reader)
    }

    /// Waits for messages, and returns all that are at hand. After a quiet while it returns none.
    pub async fn read(&mut self) -> Result<Vec<Delivery>> {
        let mut deliveries = Vec::new();
        while self.credit > 0 {
            let message = if deliveries.is_empty() || self.pending > 0 {
                timeout(REQUEST_LIFETIME + PATIENCE, self.messages.next()).await.ok().flatten()
            } else {
                let Some(message) = self.messages.next().now_or_never() else { break };
                message
            };
            let message = message.context("the server has stopped sending changes")?;
            match message.status {
                None => deliveries.push(self.accept(message)?),
                Some(StatusCode::TIMEOUT) => {
                    if self.credit == MOST_MESSAGES {
                        (self.pending, self.idle_at) = (0, Some(self.asked_at));
                    }
                    self.credit = 0;
                }
                Some(status) => bail!("the server has stopped sending changes (status {status})"),
            }
        }
        if self.credit == 0 {
            self.ask().await?;
        }
        Ok(deliveries)
    }

    fn accept(&mut self, message: async_nats::Message) -> Result<Delivery> {
        let message = jetstream::Message { message, context: self.bucket.context.clone() };
        let info =
            message.info().map_err(|error| anyhow!("the server sent a stray message: {error}"))?;
        self.delivered += 1;
        ensure!(info.consumer_sequence == self.delivered, "a message was lost on its way");
        (self.credit, self.pending) = (self.credit - 1, info.pending);
        let (sequence, stored_at) =
            (info.stream_sequence, millis(info.published.unix_timestamp_nanos()));
        Ok(Delivery { message: message.message, sequence, stored_at })
    }

    async fn ask(&mut self) -> Result<()> {
        let request =
            json!({ "batch": MOST_MESSAGES, "expires": REQUEST_LIFETIME.as_nanos() as u64 });
        (self.credit, self.asked_at) = (MOST_MESSAGES, uptime());
        let (subject, inbox) = (self.request_subject.clone(), self.inbox.clone());
        Ok(self
            .bucket
            .client
            .publish_with_reply(subject, inbox, request.to_string().into())
            .await?)
    }
}
