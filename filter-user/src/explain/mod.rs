//! Works out what the filter would do with an address's next packet, and why.

mod answer;
mod lists;
mod rules;

use std::net::IpAddr;

use anyhow::Result;
use filter_common::{
    protocol::{ICMP, TCP},
    verdict::{Reason, Verdict},
};
use serde::{Deserialize, Serialize};

pub use self::answer::{Bucket, Case, Explanation, Listing, Ruling, SampledDrop};
use crate::{
    home::Home,
    kernel::Filter,
    lists::Entry,
    policy::{HTTPS, Policy, Protocol, Rule},
};

/// A packet that starts something: a SYN, a datagram or a ping. What is left out may be anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Question {
    pub address: Option<IpAddr>,
    pub protocol: Option<Protocol>,
    pub port: Option<u16>,
    pub source_port: Option<u16>,
    pub to: Option<IpAddr>,
    /// The server name in the hello that follows; see [`crate::policy::canonical`].
    pub hostname: Option<String>,
}

impl Question {
    fn protocol(&self) -> Option<u8> {
        const ICMPV6: u8 = filter_common::protocol::ICMPV6;
        match self.protocol {
            Some(Protocol::Number(number)) => Some(number),
            Some(Protocol::Icmp) if self.address.is_some_and(|it| it.is_ipv6()) => Some(ICMPV6),
            Some(Protocol::Icmp) => Some(ICMP),
            None => self.hostname.as_ref().map(|_| TCP),
        }
    }
}

/// What is in force.
pub struct Subject<'a> {
    pub filter: &'a Filter,
    pub policy: &'a Policy,
    /// The stored entries that hold the address.
    pub entries: &'a [Entry],
    pub home: &'a Home,
}

impl Subject<'_> {
    pub fn explain(&self, question: &Question) -> Result<Explanation> {
        let question = &Question {
            port: question.port.or_else(|| self.tls_port(question)),
            ..question.clone()
        };
        let listed = question.address.map(|it| self.lists(it)).transpose()?.unwrap_or_default();
        let mut cases = self.cases(question, listed.is_proxy)?;
        // A feed in observe mode counts only what the rules let through.
        for case in cases.iter_mut().filter(|it| it.ruling.verdict != Verdict::Dropped.name()) {
            case.ruling = listed.observed.clone().unwrap_or(case.ruling.clone());
        }
        let ruling = listed.ruling.unwrap_or_else(|| overall(question, &cases));
        Ok(Explanation {
            address: question.address,
            hostname: question.hostname.clone(),
            ruling,
            proxy: listed.is_proxy,
            listings: listed.listings,
            cases,
            sampled_drops: Vec::new(),
        })
    }

    /// The port that a question about a hostname most likely means.
    fn tls_port(&self, question: &Question) -> Option<u16> {
        question.hostname.as_ref()?;
        let mut readers = self.policy.rules.iter().filter_map(Rule::tls_port);
        readers.clone().find(|&port| port == HTTPS).or(readers.next()).or(Some(HTTPS))
    }
}

/// The ruling of the rule that an ordinary packet meets. If the question leaves that open, it is
/// what all the rules agree on.
fn overall(question: &Question, cases: &[Case]) -> Ruling {
    let is_specific =
        question.protocol().is_some_and(|it| question.port.is_some() || !rules::has_ports(it));
    let refusing: Vec<_> =
        cases.iter().filter(|it| it.ruling.verdict != Verdict::Passed.name()).collect();
    match (cases, &refusing[..]) {
        ([only], _) => only.ruling.clone(),
        ([.., last], _) if is_specific => last.ruling.clone(),
        (_, []) => Ruling {
            reason: None,
            ..Ruling::new(
                Verdict::Passed,
                Reason::NoRule,
                "no list or rule refuses it now".to_owned(),
            )
        },
        _ => {
            let mut undo: Vec<_> = refusing.iter().flat_map(|it| it.ruling.undo.clone()).collect();
            undo.sort();
            undo.dedup();
            let because = "some rules refuse it and others do not; add --protocol and --port to ask about one";
            Ruling {
                verdict: "depends".to_owned(),
                reason: None,
                rule: None,
                because: because.to_owned(),
                undo,
            }
        }
    }
}
