//! Runs recorded traffic through the real kernel programs, on the recording's own clock.

mod capture;
mod copies;
mod headers;
mod link;
mod offload;
mod packets;
mod recent;
mod report;
mod sources;
mod suggest;
mod timeline;
mod trial;

use std::io::Read;

use anyhow::{Context, Result};
use filter_common::{protocol::UDP, sample::HELLO_SAMPLES, verdict::Verdict};
use nix::sched::{CloneFlags, unshare};

use self::{
    headers::Headers,
    packets::{Packet, Summary},
    sources::Sources,
    trial::{Trial, worse},
};
pub use self::{
    report::{Comparison, Outcome, Report},
    sources::{Ranking, Source},
    suggest::{Suggestion, suggest},
    trial::Counts,
};
use crate::{kernel, policy::Policy, range::AddressRange};

/// The largest IP packet and its link header. A test run takes little more.
const MAX_RECEIVED_BYTES: usize = 65_700;
/// A test run of the egress program takes less than a page.
const MAX_SENT_BYTES: usize = 3000;

pub struct Replay<'a> {
    hosts: &'a [AddressRange],
    tunnel_peers: Vec<AddressRange>,
    /// Whether some rule that was replayed has `interfaces`.
    names_interfaces: bool,
    /// The policy, and the one that it is compared against if there is one.
    trials: Vec<(Trial<'a>, Counts)>,
    sources: Sources,
    /// Holds only the packets that the two policies treat differently.
    changed_sources: Sources,
    changed: u64,
    sent: u64,
    merged: u64,
    met: u64,
    scratch: Vec<u8>,
}

impl<'a> Replay<'a> {
    /// Loads the policies. The programs look for sockets, so this moves the calling thread for
    /// good into a network namespace that has none.
    pub fn new(
        policy: &'a Policy,
        against: Option<&'a Policy>,
        hosts: &'a [AddressRange],
    ) -> Result<Self> {
        kernel::preflight()?;
        unshare(CloneFlags::CLONE_NEWNET)
            .context("cannot create a network namespace for the replay; run it with sudo")?;
        let policies = [policy].into_iter().chain(against);
        Ok(Self {
            hosts,
            tunnel_peers: policies.clone().flat_map(Policy::tunnel_peers).copied().collect(),
            names_interfaces: policies.clone().any(Policy::names_interfaces_in_rules),
            trials: policies
                .map(|policy| Ok((Trial::new(policy)?, Counts::default())))
                .collect::<Result<_>>()?,
            sources: Sources::default(),
            changed_sources: Sources::default(),
            changed: 0,
            sent: 0,
            merged: 0,
            met: 0,
            scratch: Vec::new(),
        })
    }

    pub fn run(mut self, capture: impl Read) -> Result<Report> {
        let summary = packets::read(capture, |packet| self.meet(packet))?;
        self.trials.iter_mut().try_for_each(|(trial, _)| trial.take_names())?;
        self.report(summary)
    }

    fn meet(&mut self, packet: &Packet) -> Result<()> {
        let inner = self.inner(packet);
        let is_udp = inner.or(packet.headers).is_some_and(|it| it.protocol == UDP);
        self.met += 1;
        for (trial, _) in &mut self.trials {
            if self.met.is_multiple_of(HELLO_SAMPLES as u64 / 2) {
                trial.take_names()?;
            }
            trial.set_time(packet.time);
            if is_udp && !self.hosts.is_empty() {
                trial.keep_udp_ports_open()?;
            }
        }
        match &packet.headers {
            Some(headers) if inner.iter().chain([headers]).any(|it| is_own(self.hosts, it)) => {
                self.send(packet.frame, headers)
            }
            _ => self.receive(packet, inner.or(packet.headers)),
        }
    }

    /// For a packet from or to the peer of a tunnel.
    fn inner(&self, packet: &Packet) -> Option<Headers> {
        let Headers { source, destination, .. } = packet.headers?;
        let is_peer =
            self.tunnel_peers.iter().any(|it| it.contains(source) || it.contains(destination));
        is_peer.then(|| Headers::inner(packet.frame))?
    }

    fn send(&mut self, frame: &[u8], headers: &Headers) -> Result<()> {
        self.sent += 1;
        let frame = if frame.len() > MAX_SENT_BYTES {
            // Only whether there is a payload matters on the way out.
            let end = headers.end.min(MAX_SENT_BYTES);
            if end < headers.payload_at {
                return Ok(());
            }
            offload::with_payload(frame, headers, headers.payload_at..end, &mut self.scratch);
            &self.scratch
        } else {
            frame
        };
        self.trials.iter().try_for_each(|(trial, _)| trial.send(frame))
    }

    fn receive(&mut self, packet: &Packet, judged: Option<Headers>) -> Result<()> {
        let mut verdicts = [Verdict::Passed; 2];
        let mut judge = |frame: &[u8]| {
            for ((trial, _), verdict) in self.trials.iter().zip(&mut verdicts) {
                let frame = &frame[..frame.len().min(MAX_RECEIVED_BYTES)];
                *verdict = worse(*verdict, trial.receive(frame)?);
            }
            anyhow::Ok(())
        };
        if let (Some(headers), Some(size)) = (&packet.headers, packet.segment_size) {
            self.merged += 1;
            for payload in offload::payloads(headers, size) {
                offload::segment(packet.frame, headers, payload, &mut self.scratch);
                judge(&self.scratch)?;
            }
        } else {
            judge(packet.frame)?;
        }
        self.count(judged.as_ref(), verdicts);
        Ok(())
    }

    fn count(&mut self, headers: Option<&Headers>, verdicts: [Verdict; 2]) {
        self.trials.iter_mut().zip(verdicts).for_each(|((_, counts), verdict)| *counts += verdict);
        let is_changed = self.trials.len() > 1 && verdicts[0] != verdicts[1];
        self.changed += u64::from(is_changed);
        let Some(headers) = headers else { return };
        self.sources.count(headers.source).counts += verdicts[0];
        if is_changed {
            let source = self.changed_sources.count(headers.source);
            source.counts += verdicts[0];
            *source.against.get_or_insert_default() += verdicts[1];
        }
    }

    fn report(self, capture: Summary) -> Result<Report> {
        let outcome = |(trial, counts): &(Trial, Counts)| {
            let passed = counts.passed + self.sent + capture.unjudged;
            anyhow::Ok(Outcome { counts: Counts { passed, ..*counts }, stats: trial.stats()? })
        };
        let against = self.trials.get(1).map(outcome).transpose()?;
        let mut report = Report {
            outcome: outcome(&self.trials[0])?,
            capture,
            sent: self.sent,
            merged: self.merged,
            sources: self.sources.rank_by(|it| it.packets - it.counts.passed),
            comparison: against.map(|against| Comparison {
                changed: self.changed,
                against,
                changed_sources: self.changed_sources.rank_by(|it| it.packets),
            }),
        };
        report.add_notes(!self.hosts.is_empty(), self.names_interfaces);
        Ok(report)
    }
}

/// Whether the server sent it.
fn is_own(hosts: &[AddressRange], headers: &Headers) -> bool {
    hosts.iter().any(|host| host.contains(headers.source))
}
