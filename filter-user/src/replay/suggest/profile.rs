//! Finds the server's services, and the most that each met in one second.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
};

use anyhow::{Result, ensure};
use filter_common::protocol::{ICMP, ICMPV6, UDP};

use super::Seen;
use crate::{
    policy::PrefixLengths,
    range::AddressRange,
    replay::{
        headers::{Headers, RST, SYN},
        is_own,
        packets::packets,
        recent::Recent,
    },
};

/// Further ports are left to the rules for whole protocols.
const MAX_SERVICES: usize = 100;
/// Pairs of a source and a port.
const MAX_SENDERS_PER_SECOND: usize = 400_000;
/// With this many requests a port counts as a service, although it never answers.
const UNANSWERED_REQUESTS: u64 = 5;

/// The packets that one rule or budget would take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Port {
        protocol: u8,
        port: u16,
    },
    /// What is left of a protocol. ICMP stands for both of its families.
    Protocol(u8),
    OrphanFragments,
}

#[derive(Clone, Copy, Default)]
struct Load {
    packets: u64,
    connections: u64,
}

impl Load {
    fn add(&mut self, other: Self) {
        self.packets += other.packets;
        self.connections += other.connections;
    }
}

/// The most in one second.
#[derive(Clone, Copy, Default)]
pub struct Peak {
    /// From one source, and which that was.
    pub source: Option<(u64, AddressRange)>,
    pub total: u64,
}

impl Peak {
    pub fn per_source(&self) -> u64 {
        self.source.map_or(0, |it| it.0)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Peaks {
    pub packets: Peak,
    pub connections: Peak,
}

pub struct Findings {
    pub hosts: Vec<AddressRange>,
    /// Has a port only if it is a service.
    pub peaks: BTreeMap<Class, Peaks>,
    pub notes: Vec<String>,
}

/// The signs that a port is a service.
#[derive(Default)]
struct Port {
    requests: u64,
    answers: bool,
    /// The server used it to call out before anyone asked.
    calls_out: bool,
    is_service: bool,
}

pub struct TrafficProfile {
    hosts: Vec<AddressRange>,
    has_sent: bool,
    /// Packets from or to the server, and all others.
    own: u64,
    foreign: u64,
    ports: HashMap<Class, Port>,
    services: usize,
    first_fragments: Recent<Class>,
    second: u64,
    /// In that second. Replies count too, so that no limit depends on telling them apart.
    loads: HashMap<(Class, AddressRange), Load>,
    peaks: BTreeMap<Class, Peaks>,
}

impl TrafficProfile {
    pub fn new(hosts: Vec<AddressRange>) -> Self {
        Self {
            hosts,
            has_sent: false,
            own: 0,
            foreign: 0,
            ports: HashMap::new(),
            services: 0,
            first_fragments: Recent::new(),
            second: 0,
            loads: HashMap::new(),
            peaks: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, Seen { time, headers, segments }: &Seen) -> Result<()> {
        let is_sent = is_own(&self.hosts, headers);
        let is_received = self.hosts.iter().any(|host| host.contains(headers.destination));
        self.has_sent |= is_sent;
        if is_sent || is_received {
            self.own += 1;
            self.watch_port(headers, is_sent);
        } else {
            self.foreign += 1;
        }
        if is_sent {
            return Ok(());
        }
        if mem::replace(&mut self.second, time.as_secs()) != time.as_secs() {
            self.end_second();
        }
        let sender = (self.classify(headers), PrefixLengths::SOURCE.around(headers.source));
        let load = Load { packets: *segments, connections: headers.is_syn().into() };
        self.loads.entry(sender).or_default().add(load);
        ensure!(
            self.loads.len() <= MAX_SENDERS_PER_SECOND,
            "its second {} has over {MAX_SENDERS_PER_SECOND} senders, as a flood does; record \
             normal traffic",
            self.second
        );
        Ok(())
    }

    pub fn finish(mut self) -> Result<Findings> {
        ensure!(self.own > 0, "no packet has a --host address; check it, or leave it out");
        self.end_second();
        let mut peaks = mem::take(&mut self.peaks);
        peaks.retain(|&class, _| self.leftover(class).is_none());
        let mut notes = Vec::new();
        if self.services == 0 {
            notes.push(
                "no TCP or UDP service was seen; if the server has another address, name it with \
                 --host"
                    .to_owned(),
            );
        } else if self.foreign > self.own / 10 {
            notes.push(format!(
                "services were not looked for in {} between other addresses; if the server has \
                 more, name each with --host",
                packets(self.foreign)
            ));
        }
        if self.services == MAX_SERVICES {
            notes.push(format!("only the first {MAX_SERVICES} services have rules of their own"));
        }
        Ok(Findings { hosts: self.hosts, peaks, notes })
    }

    fn watch_port(&mut self, headers: &Headers, is_sent: bool) {
        let Some([from, to]) = headers.ports.filter(|_| headers.flags & RST == 0) else { return };
        let (local, peer) = if is_sent { (from, to) } else { (to, from) };
        let protocol = headers.protocol;
        let port = self.ports.entry(Class::Port { protocol, port: local }).or_default();
        // Without a handshake to go by, a service has the better-known port.
        let obscurity = |port: u16| u8::from(port >= 1024) + u8::from(port >= 32_768);
        let is_handshake = headers.flags & SYN != 0;
        if is_sent {
            let is_call =
                if is_handshake { headers.is_syn() } else { obscurity(local) >= obscurity(peer) };
            port.calls_out |= is_call && port.requests == 0 && local >= 1024;
            port.answers |= port.requests > 0 && !headers.is_syn();
        } else if headers.is_syn()
            || (!is_handshake && !port.calls_out && obscurity(local) <= obscurity(peer))
        {
            port.requests += 1;
        }
        // An open TCP port always answers, unless only one direction was recorded.
        let may_be_silent = protocol == UDP || !self.has_sent;
        let serves = port.answers || (may_be_silent && port.requests >= UNANSWERED_REQUESTS);
        if serves && !port.is_service && local != 0 && self.services < MAX_SERVICES {
            port.is_service = true;
            self.services += 1;
        }
    }

    fn classify(&mut self, headers: &Headers) -> Class {
        let class = match (headers.protocol, headers.ports) {
            (protocol, Some([_, port])) => Class::Port { protocol, port },
            (ICMPV6, None) => Class::Protocol(ICMP),
            (protocol, None) => Class::Protocol(protocol),
        };
        let Some(fragment) = headers.fragment else { return class };
        let datagram = (headers.source, headers.destination, fragment.id);
        if fragment.is_first {
            self.first_fragments.insert(datagram, class);
        }
        self.first_fragments.get(datagram).unwrap_or(Class::OrphanFragments)
    }

    /// The class that takes a port's packets while it is not known as a service.
    fn leftover(&self, class: Class) -> Option<Class> {
        let Class::Port { protocol, .. } = class else { return None };
        let is_service = self.ports.get(&class).is_some_and(|it| it.is_service);
        (!is_service).then_some(Class::Protocol(protocol))
    }

    fn end_second(&mut self) {
        let mut loads = mem::take(&mut self.loads);
        // Such a port counts under both, since it may yet turn out to be a service.
        let leftovers = loads
            .iter()
            .filter_map(|(&(class, source), &load)| Some(((self.leftover(class)?, source), load)));
        for (sender, load) in leftovers.collect::<Vec<_>>() {
            loads.entry(sender).or_default().add(load);
        }
        let mut totals = HashMap::<Class, Load>::new();
        for ((class, source), load) in loads {
            let total = totals.entry(class).or_default();
            total.add(load);
            let peaks = self.peaks.entry(class).or_default();
            for (peak, own, total) in [
                (&mut peaks.packets, load.packets, total.packets),
                (&mut peaks.connections, load.connections, total.connections),
            ] {
                peak.source = peak.source.max((own > 0).then_some((own, source)));
                peak.total = peak.total.max(total);
            }
        }
    }
}
