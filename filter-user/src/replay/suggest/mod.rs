//! Suggests a policy from a capture of normal traffic.

mod hosts;
mod profile;
mod writer;

use std::{io::Read, time::Duration};

use anyhow::{Result, ensure};
use serde::Serialize;

use self::profile::TrafficProfile;
use super::{
    headers::Headers,
    offload,
    packets::{self, Summary},
};
use crate::range::AddressRange;

/// How many packets are held back to find the server's address in.
const OPENING_PACKETS: usize = 50_000;

#[derive(Debug, Serialize)]
pub struct Suggestion {
    #[serde(flatten)]
    pub capture: Summary,
    pub hosts: Vec<AddressRange>,
    /// The text of a policy file.
    pub policy: String,
}

/// An IP packet of the capture.
struct Seen {
    time: Duration,
    headers: Headers,
    segments: u64,
}

/// Works out the server's addresses if `hosts` is empty.
pub fn suggest(capture: impl Read, hosts: &[AddressRange]) -> Result<Suggestion> {
    let begin = |opening: &[Seen]| {
        let mut profile = TrafficProfile::new(if hosts.is_empty() {
            hosts::find(opening)?
        } else {
            hosts.to_vec()
        });
        opening.iter().try_for_each(|seen| profile.add(seen))?;
        anyhow::Ok(profile)
    };
    let (mut opening, mut profile) = (Vec::new(), None::<TrafficProfile>);
    let mut capture = packets::read(capture, |packet| {
        let Some(headers) = packet.headers else { return Ok(()) };
        let segments = packet.segment_size.map_or(1, |it| offload::payloads(&headers, it).len());
        let seen = Seen { time: packet.time, headers, segments: segments as u64 };
        if let Some(profile) = &mut profile {
            return profile.add(&seen);
        }
        opening.push(seen);
        if opening.len() == OPENING_PACKETS {
            profile = Some(begin(&opening)?);
        }
        Ok(())
    })?;
    ensure!(!opening.is_empty(), "it holds no IP packet with whole headers; record with `-s 128`");
    let findings = profile.map_or_else(|| begin(&opening), Ok)?.finish()?;
    capture.notes.extend_from_slice(&findings.notes);
    let policy = writer::policy(&findings, &capture)?;
    Ok(Suggestion { capture, hosts: findings.hosts, policy })
}
