//! Works out what the filter would do with an address's next packet, and why.

mod answer;
mod lists;
mod rules;

use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};

use anyhow::Result;
use filter_common::{
    protocol::{ICMP, TCP, UDP},
    verdict::{Reason, Verdict},
};
use serde::{Deserialize, Serialize};

pub use self::answer::{Bucket, Explanation, Listing, RuleVerdict, Ruling, SampledDrop};
use crate::{
    geo::Whereabouts,
    home::Home,
    kernel::{Filter, Levels},
    lists::{Entry, List},
    policy::{HTTPS, Inbound, Known, Policy, Protocol, Rule, ServiceName, Shape},
};

#[deprecated = "it is now `RuleVerdict`"]
pub type Case = RuleVerdict;

/// A packet that starts something: a SYN, a datagram or a ping. What is left out may be anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Question {
    pub address: Option<IpAddr>,
    /// The one that it comes in on. Left out, it is any that faces outside.
    pub interface: Option<String>,
    pub protocol: Option<Protocol>,
    pub port: Option<u16>,
    pub source_port: Option<u16>,
    pub to: Option<IpAddr>,
    pub ttl: Option<u8>,
    pub length: Option<u16>,
    pub tcp_flags: Option<u8>,
    pub icmp_type: Option<u8>,
    pub fragment: Option<bool>,
    /// How its payload starts.
    #[serde(default)]
    pub payload: Vec<u8>,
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

    pub(crate) fn may_mean(&self, service: &str) -> bool {
        let Ok(ServiceName { protocol, port, address }) = service.parse() else { return false };
        protocol == ServiceName::HOST.protocol
            || (self.protocol().is_none_or(|it| it == protocol)
                && self.port.is_none_or(|it| it == port)
                && self.to.zip(address).is_none_or(|(asked, own)| asked == own))
    }

    fn known(&self, policy: &Policy) -> Known<'_> {
        let Self { address: source, to: destination, port, source_port, .. } = *self;
        let Self { ttl, length, tcp_flags, icmp_type, fragment, ref payload, .. } = *self;
        let shape =
            Shape { ttl, length, tcp_flags, icmp_type, fragment, payload, payload_is_whole: false };
        let ingress = self.interface.as_deref().map(|it| policy.ingress(it));
        Known { ingress, protocol: self.protocol(), source, destination, port, source_port, shape }
    }

    /// One of the packets that it could mean.
    fn example(&self, source: IpAddr) -> Inbound {
        let (source, port) =
            (SocketAddr::new(source, self.source_port.unwrap_or(0)), self.port.unwrap_or(0));
        // A packet to its own source would be invalid.
        let own = || own_address_for(source).filter(|&it| it != source.ip());
        let to = self.to.or_else(own).unwrap_or(Ipv6Addr::UNSPECIFIED.into());
        Inbound { protocol: self.protocol().unwrap_or(UDP), source, destination: (to, port).into() }
    }
}

/// The address that this host's packets to a peer come from. Connecting over UDP sends nothing.
fn own_address_for(peer: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    Some(socket.connect(peer).and_then(|()| socket.local_addr()).ok()?.ip())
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
        let asked = question.address;
        let question = &Question {
            address: asked.map(|it| self.policy.client_address(it)),
            port: question.port.or_else(|| self.tls_port(question)),
            ..question.clone()
        };
        let (mut levels, mut slots) = (self.filter.levels()?, self.possible_rules(question));
        levels.flow = question.address.map(|it| question.example(it));
        question.known(self.policy).ingress.inspect(|&it| levels.set_ingress(it));
        let (mut listings, mut proxy, mut ruling) = (Vec::new(), false, None);
        if let Some((address, client)) = asked.zip(question.address) {
            let class = self.filter.ground_at(client)?;
            proxy = class.is_proxy != 0 || self.policy.is_proxy(address);
            listings = self.listings([address, client], &class);
            ruling = self.before_rules(question, address, &levels, &listings, &mut slots)?;
        }
        let cases = slots.into_iter().map(|slot| self.by_rule(slot, question, proxy, &levels));
        let cases = cases.collect::<Result<Vec<_>>>()?;
        Ok(Explanation {
            address: asked,
            hostname: question.hostname.clone(),
            ruling: ruling.unwrap_or_else(|| overall(question, &cases)),
            proxy,
            whereabouts: Whereabouts::default(),
            listings,
            cases,
            connections: None,
            services: Vec::new(),
            sampled_drops: Vec::new(),
        })
    }

    /// The ruling of a step before the rules. Where the question leaves only one rule possible,
    /// that becomes the one which the kernel's own tables give.
    fn before_rules(
        &self,
        question: &Question,
        address: IpAddr,
        levels: &Levels,
        listings: &[Listing],
        slots: &mut [u16],
    ) -> Result<Option<Ruling>> {
        let (cause, slot) =
            levels.judge(&question.example(address), question.known(self.policy).shape)?;
        if let Some(slot) = slot {
            if let [only] = slots {
                *only = slot;
            }
            return Ok(None);
        }
        let because = |words: &str| Some(Ruling::of(&cause, words.to_owned()));
        Ok(self.by_feed(&cause, Some(address)).or_else(|| match cause.reason {
            Reason::AllowList => Some(self.by_list(List::Allow, &cause, address, listings)),
            Reason::BlockList => Some(self.by_list(List::Block, &cause, address, listings)),
            Reason::Upkeep => because("the network needs it, so no list or rule refuses it"),
            Reason::Invalid => because("no real stack sends such flags or such a source"),
            Reason::Reply => because("it belongs to a flow that this host opened"),
            _ => None,
        }))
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
fn overall(question: &Question, cases: &[RuleVerdict]) -> Ruling {
    let is_specific =
        question.protocol().is_some_and(|it| question.port.is_some() || !matches!(it, TCP | UDP));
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
