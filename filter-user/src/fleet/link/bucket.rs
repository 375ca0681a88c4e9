//! A key-value bucket, used through the stream that holds it. The client's own key-value calls
//! would read from any replica, and delete by leaving a marker.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use async_nats::{
    Client,
    jetstream::{
        self, Context, ErrorCode,
        context::{PublishError, PublishErrorKind},
        response::Response,
        stream::{Config, DiscardPolicy, Info, LastRawMessageErrorKind, Stream},
    },
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::{
    fleet::{MAX_RECORD_BYTES, MAX_RECORDS, Millis},
    policy::Fleet,
};

pub const PATIENCE: Duration = Duration::from_secs(3);
/// How long a silent host stays in `fleet status`.
const HOST_MEMORY: Duration = Duration::from_hours(1);
const MAX_HOSTS: i64 = 20_000;
/// For an account that makes each stream reserve its size. A record takes about 350 bytes.
const CHANGES_BYTES: i64 = 256_000_000;
const HOSTS_BYTES: i64 = 16_000_000;
const SILENT: &str = "JetStream does not answer; check that it is enabled, and that most of the \
                      cluster's servers reach each other";

pub struct Bucket {
    pub client: Client,
    pub context: Context,
    /// Of the stream, not the bucket.
    pub name: String,
    prefix: String,
    stream: Stream<()>,
}

pub struct State {
    pub created: Millis,
    pub last_sequence: u64,
}

pub struct StoredMessage {
    pub payload: Vec<u8>,
    pub stored_at: Millis,
}

impl Bucket {
    pub async fn of_changes(client: &Client, fleet: &Fleet) -> Result<Self> {
        let max_messages = 2 * i64::try_from(MAX_RECORDS)?;
        let limits = Config { max_messages, max_bytes: CHANGES_BYTES, ..Config::default() };
        Self::open(client, fleet, &format!("floodwall-{}", fleet.name), limits).await
    }

    pub async fn of_hosts(client: &Client, fleet: &Fleet) -> Result<Self> {
        let limits = Config {
            max_messages: MAX_HOSTS,
            max_age: HOST_MEMORY,
            max_bytes: HOSTS_BYTES,
            ..Config::default()
        };
        Self::open(client, fleet, &format!("hosts-floodwall-{}", fleet.name), limits).await
    }

    /// Creates the bucket if it is missing.
    async fn open(client: &Client, fleet: &Fleet, bucket: &str, limits: Config) -> Result<Self> {
        let mut context = jetstream::new(client.clone());
        context.set_timeout(PATIENCE);
        let (name, prefix) = (format!("KV_{bucket}"), format!("$KV.{bucket}."));
        let stream = context.get_stream_no_info(&name).await?;
        let own = Self { client: client.clone(), context, name, prefix, stream };

        match own.api::<IgnoredAny>("STREAM.INFO", &json!({})).await? {
            Ok(_) => return Ok(own),
            Err(error) if error.error_code() == ErrorCode::STREAM_NOT_FOUND => {}
            Err(error) => bail!("cannot open the bucket {bucket}: {error}"),
        }
        let usual_replicas = if client.server_info().cluster.is_some() { 3 } else { 1 };
        let reserved_bytes = limits.max_bytes;
        let mut config = Config {
            name: own.name.clone(),
            subjects: vec![own.subject(">")],
            num_replicas: fleet.replicas.unwrap_or(usual_replicas).into(),
            max_messages_per_subject: 1,
            max_message_size: MAX_RECORD_BYTES.try_into()?,
            max_bytes: -1,
            max_consumers: -1,
            discard: DiscardPolicy::New,
            ..limits
        };
        let create = async |config: &Config| {
            own.api::<IgnoredAny>("STREAM.CREATE", &serde_json::to_value(config)?).await
        };
        // A size is reserved in full, so it is given only where the account insists on one.
        let mut created = create(&config).await?;
        if created.as_ref().is_err_and(|it| it.error_code() == ErrorCode::STREAM_MAX_BYTES_REQUIRED)
        {
            config.max_bytes = reserved_bytes;
            created = create(&config).await?;
        }
        created.map_err(|error| {
            anyhow!("cannot create the bucket {bucket}: {error}; check `replicas` and the account's limits")
        })?;
        Ok(own)
    }

    pub fn subject(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// The inner error is the server's refusal.
    pub async fn api<T: DeserializeOwned>(
        &self,
        call: &str,
        request: &Value,
    ) -> Result<Result<T, jetstream::Error>> {
        let response = self.context.request(format!("{call}.{}", self.name), request).await;
        Ok(match response.ok().context(SILENT)? {
            Response::Ok(answer) => Ok(answer),
            Response::Err { error } => Err(error),
        })
    }

    pub async fn state(&self) -> Result<State> {
        let info: Info = self.api("STREAM.INFO", &json!({})).await??;
        // Without a leader, any replica answers, however far behind it is.
        if info.cluster.is_some_and(|it| it.leader.is_none_or(|leader| leader.is_empty())) {
            bail!(SILENT);
        }
        let created = millis(info.created.unix_timestamp_nanos());
        Ok(State { created, last_sequence: info.state.last_sequence })
    }

    /// Returns the sequence once most replicas have it. The inner error is the server's refusal.
    pub async fn put(&self, key: &str, payload: Vec<u8>) -> Result<Result<u64, PublishError>> {
        match async { self.context.publish(self.subject(key), payload.into()).await?.await }.await {
            Ok(receipt) => Ok(Ok(receipt.sequence)),
            Err(error) if error.kind() == PublishErrorKind::Other => Ok(Err(error)),
            Err(_) => bail!(SILENT),
        }
    }

    pub async fn get(&self, key: &str) -> Result<Option<StoredMessage>> {
        held(self.stream.get_last_raw_message_by_subject(&self.subject(key)).await)
    }

    pub async fn at(&self, sequence: u64) -> Result<Option<StoredMessage>> {
        held(self.stream.get_raw_message(sequence).await)
    }

    /// Succeeds if it is gone already. The inner error is the server's refusal.
    pub async fn delete(&self, sequence: u64) -> Result<Result<(), jetstream::Error>> {
        let request = json!({ "seq": sequence, "no_erase": true });
        Ok(match self.api::<IgnoredAny>("STREAM.MSG.DELETE", &request).await? {
            // The codes for a missing message differ between versions, and also have other causes.
            Err(error) if self.at(sequence).await?.is_some() => Err(error),
            _ => Ok(()),
        })
    }
}

fn held(
    found: Result<jetstream::message::StreamMessage, jetstream::stream::LastRawMessageError>,
) -> Result<Option<StoredMessage>> {
    match found {
        Ok(message) => Ok(Some(StoredMessage {
            payload: message.payload.into(),
            stored_at: millis(message.time.unix_timestamp_nanos()),
        })),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(_) => bail!(SILENT),
    }
}

pub fn millis(nanos: i128) -> Millis {
    (nanos / 1_000_000) as Millis
}
