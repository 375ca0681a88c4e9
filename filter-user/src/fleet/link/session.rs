//! One connection's work: reading, sending, reporting and sweeping. Any failure ends them all.

use std::{cell::Cell, collections::HashMap, convert::Infallible, time::Duration};

use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;
use sha2::{Digest, Sha256};
use tokio::{
    sync::{SetOnce, mpsc},
    time::sleep,
};

use super::{
    Agent, Answer, Call, Writes,
    bucket::{Bucket, State},
    connect,
    reader::{Reader, ReceivedMessage},
};
use crate::{
    fleet::{Cursor, Millis, Record, Report, ReportedHost, Stored, decode, encode, uptime},
    policy::Fleet,
};

pub const BEAT: Duration = Duration::from_secs(5);
const BEATS_PER_CLOCK_READING: usize = 12;
/// A slower answer says too little about the time, once there has been one.
const SLOWEST_CLOCK_READING: Millis = 200;

pub struct Session<'a> {
    pub agent: &'a Agent,
    pub changes: Bucket,
    pub hosts: Bucket,
    /// The fleet's time less the uptime.
    offset: Cell<Option<Millis>>,
    /// All that was stored before then has been read.
    pub read_until: Cell<Millis>,
    /// Set once all that the bucket held at the start has been read.
    pub is_current: SetOnce<()>,
}

/// Ends only with the reason why it could not go on.
pub async fn run(
    fleet: &Fleet,
    attempt: usize,
    agent: &Agent,
    host_queries: &mut mpsc::Receiver<Answer<Vec<ReportedHost>>>,
) -> Result<Infallible> {
    let (addresses, are_all) = connect::addresses(fleet).await;
    agent.tell(Call::Servers { addresses, are_all }).await;
    let (client, mut endings) = connect::connect(fleet, attempt).await?;
    let work = async {
        let (changes, hosts) =
            tokio::try_join!(Bucket::of_changes(&client, fleet), Bucket::of_hosts(&client, fleet))?;
        let (offset, read_until, is_current) = Default::default();
        let session = Session { agent, changes, hosts, offset, read_until, is_current };
        let own = session.report(true).await?;
        tokio::select! {
            ended = session.keep_reading() => ended,
            ended = session.keep_sending() => ended,
            ended = session.keep_reporting() => ended,
            ended = session.keep_sweeping(own.id.as_str()) => ended,
            ended = session.answer_host_queries(host_queries) => ended,
        }
    };
    tokio::select! {
        biased;
        Some(why) = endings.recv() => Err(anyhow!(why)),
        ended = work => ended,
    }
}

impl Session<'_> {
    pub fn now(&self) -> Millis {
        self.at(uptime())
    }

    fn at(&self, uptime: Millis) -> Millis {
        uptime + self.offset.get().unwrap_or_default()
    }

    async fn keep_reading(&self) -> Result<Infallible> {
        let State { created, last_sequence } = self.changes.state().await?;
        let position =
            self.agent.ask(|answer| Call::Resume { created, last_sequence, answer }).await?;
        let mut cursor = Cursor::resume(position, last_sequence);
        loop {
            self.read_until_gap(cursor).await?;
            let state = self.changes.state().await?;
            anyhow::ensure!(state.created == created, "the bucket was created anew");
            cursor = Cursor::from_start(state.last_sequence);
        }
    }

    async fn read_until_gap(&self, mut cursor: Cursor) -> Result<()> {
        let mut reader = Reader::open(&self.changes, cursor.next_sequence()).await?;
        let mut received = Vec::new();
        for round in 0_u64.. {
            let (mut records, mut skipped, mut newest) = (Vec::new(), Vec::new(), None);
            for ReceivedMessage { message, sequence, stored_at } in received {
                if !cursor.step(sequence) {
                    return Ok(());
                }
                match Record::decode(&message.payload, stored_at) {
                    Ok(record) => records.push(Stored { record, sequence, stored_at }),
                    Err(why) => skipped.push((sequence, why)),
                }
                newest = Some(stored_at);
            }
            // The replica that is being read may be behind, so only the leader can say that
            // nothing is left.
            let is_stuck = match cursor.goal() {
                Some(goal) if reader.pending == 0 => self.changes.at(goal).await?.is_none(),
                _ => false,
            };
            if is_stuck && !cursor.skip_to_goal() {
                return Ok(());
            }
            if round == 0 || newest.is_some() || is_stuck {
                let batch = cursor.batch(records, skipped);
                self.agent.ask(|answer| Call::Read(batch, answer)).await?;
            }
            if cursor.goal().is_none() {
                let until = newest.max(reader.idle_at.map(|uptime| self.at(uptime)));
                self.read_until.set(self.read_until.get().max(until.unwrap_or_default()));
                // It may be set already.
                let _ = self.is_current.set(());
            }
            received = reader.read().await?;
        }
        Ok(())
    }

    async fn keep_sending(&self) -> Result<Infallible> {
        // Reading may show that some of the changes have arrived before.
        self.is_current.wait().await;
        let (mut taken, mut was_refused) = (Vec::new(), false);
        let mut failure: Option<Result<String>> = None;
        loop {
            let call = |answer| Call::Send { taken: std::mem::take(&mut taken), answer };
            let changes = self.agent.ask(call).await?;
            let refusal = failure.take().transpose()?;
            was_refused = self.agent.tell_refusal(Writes::Changes, refusal, was_refused).await;
            if was_refused {
                sleep(BEAT).await;
            } else if changes.is_empty() {
                self.agent.has_changes.notified().await;
            }
            let sent = join_all(changes.iter().map(|(_, record)| self.send(record))).await;
            for ((id, _), outcome) in changes.iter().zip(sent) {
                match outcome {
                    Ok(Ok(sequence)) => taken.push((*id, sequence)),
                    Ok(Err(refusal)) => failure = failure.or(Some(Ok(refusal))),
                    Err(error) => failure = Some(Err(error)),
                }
            }
        }
    }

    /// The key comes from the contents, so sending a record twice stores it once.
    async fn send(&self, record: &Record) -> Result<Result<u64, String>> {
        let payload = serde_json::to_vec(record)?;
        let digest: u128 = bytemuck::pod_read_unaligned(&Sha256::digest(&payload)[..16]);
        let stored = self.changes.put(&format!("change.{digest:032x}"), payload).await?;
        Ok(stored.map_err(|error| format!("the bucket refuses changes: {error}")))
    }

    async fn keep_reporting(&self) -> Result<Infallible> {
        let mut beats = 0;
        loop {
            sleep(BEAT).await;
            beats = (beats + 1) % BEATS_PER_CLOCK_READING;
            self.report(beats == 0).await?;
        }
    }

    /// The time that the server puts on the report is a reading of the fleet's clock.
    async fn report(&self, reads_clock: bool) -> Result<Report> {
        let report = self.agent.ask(Call::Report).await?;
        let (key, payload) = (format!("host.{}", report.id.as_str()), encode(&report)?);
        let before = uptime();
        let sequence =
            self.hosts.put(&key, payload).await?.context("cannot report to the fleet")?;
        let after = uptime();
        if reads_clock && (after - before < SLOWEST_CLOCK_READING || self.offset.get().is_none()) {
            let held = self.hosts.at(sequence).await?.context("this host's report has vanished")?;
            let offset = held.stored_at - before.midpoint(after);
            self.offset.set(Some(offset));
            self.agent.ask(|answer| Call::Clock(offset, answer)).await?;
        }
        Ok(report)
    }

    async fn answer_host_queries(
        &self,
        host_queries: &mut mpsc::Receiver<Answer<Vec<ReportedHost>>>,
    ) -> Result<Infallible> {
        loop {
            let answer = host_queries.recv().await.context("the agent has left the fleet")?;
            // The command may have given up.
            if !answer.is_closed() {
                let _ = answer.send(self.reported_hosts().await);
            }
        }
    }

    async fn reported_hosts(&self) -> Result<Vec<ReportedHost>> {
        let (mut reader, prefix) =
            (Reader::open(&self.hosts, 1).await?, self.hosts.subject("host."));
        let mut hosts = HashMap::new();
        while reader.pending > 0 {
            for ReceivedMessage { message, stored_at, .. } in reader.read().await? {
                if message.subject.starts_with(&prefix)
                    && let Ok(report) = decode(&message.payload)
                {
                    let last_contact_seconds =
                        (self.now() - stored_at).max(0).unsigned_abs() / 1000;
                    hosts.insert(
                        message.subject.to_string(),
                        ReportedHost { report, last_contact_seconds },
                    );
                }
            }
        }
        Ok(hosts.into_values().collect())
    }
}
