//! Seeded traffic that plays both the peers and the host, and reacts to what the filter does.
//!
//! It runs in phases. Each has a pace, and a favourite kind of exchange, port and set of sources,
//! which is what fills buckets and tables. A third of the exchanges ignore the favourites.

use std::{net::IpAddr, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use rig::{Family, Packet, address, hello, tagged};

use super::{
    addresses::{NAMES, PORTS, pick, regular, stranger},
    pair::Pair,
};
use crate::build::Fate;

type Exchange = fn(&mut Traffic, Peer) -> Result<()>;

const EXCHANGES: [Exchange; 14] = [
    |it, peer| it.connect(peer).map(drop),
    |it, peer| it.connect(peer).map(drop),
    |it, peer| it.greet(peer),
    |it, peer| it.greet(peer),
    |it, peer| it.forge_segment(peer),
    |it, peer| it.forge_segment(peer),
    |it, peer| it.datagram(peer),
    |it, peer| it.datagram(peer),
    |it, _| it.continue_connection(),
    |it, _| it.repeat_earlier_frame(),
    |it, peer| it.own_flow(peer),
    |it, peer| it.fragments(peer),
    |it, peer| it.without_ports(peer),
    |it, peer| it.damaged(peer),
];
/// How many connections, and how many frames, are kept to come back to.
const REMEMBERED: usize = 256;

/// One end of an exchange with the host.
#[derive(Clone, Copy)]
struct Peer {
    address: IpAddr,
    source_port: u16,
    port: u16,
    /// The next sequence number of the peer, and of the host.
    numbers: [u32; 2],
}

impl Peer {
    fn tcp(self, flags: u8) -> Packet {
        let acknowledged = if flags & Packet::ACK == 0 { 0 } else { self.numbers[1] };
        Packet::tcp(self.address, self.source_port, self.port, flags)
            .numbered(self.numbers[0], acknowledged)
    }

    fn tcp_from_host(self, flags: u8) -> Packet {
        self.tcp(flags).reversed().numbered(self.numbers[1], self.numbers[0])
    }

    fn udp(self) -> Packet {
        Packet::udp(self.address, self.source_port, self.port)
    }

    /// After the peer and the host have used up this many sequence numbers.
    fn after(self, peer: usize, host: usize) -> Self {
        let [own, hosts] = self.numbers;
        Self { numbers: [own.wrapping_add(peer as u32), hosts.wrapping_add(host as u32)], ..self }
    }
}

struct Traffic<'a> {
    pair: &'a mut Pair,
    random: Rng,
    longest_gap_ns: u64,
    connections: Vec<Peer>,
    /// Frames that may come again later: refused SYNs, replies and fragments.
    earlier: Vec<Vec<u8>>,
}

pub fn play(pair: &mut Pair, seed: u64, packets: u64) -> Result<()> {
    let (random, connections, earlier) = (Rng::with_seed(seed), Vec::new(), Vec::new());
    let mut traffic = Traffic { pair, random, longest_gap_ns: 0, connections, earlier };
    for _ in 0..2 {
        let end = traffic.pair.frames + packets.div_ceil(2);
        while traffic.pair.frames < end {
            traffic.phase()?;
        }
        let family = traffic.pick(&Family::ALL);
        traffic.pair.reload()?;
        traffic.pair.block(regular(&mut traffic.random, family))?;
    }
    Ok(())
}

impl Traffic<'_> {
    fn phase(&mut self) -> Result<()> {
        // The longer pauses outlast fragments, cookies, flows, bans and proofs in turn.
        let pause = self.pick(&[0, 0, 0, 0, 0, 0, 1, 1, 1, 3, 3, 30, 200, 4000, 90_000]);
        self.pair.advance(Duration::from_millis(self.random.u64(pause * 500..=pause * 1500)));
        self.longest_gap_ns = self.pick(&[2000, 100_000, 100_000, 2_000_000, 40_000_000]);
        let (exchange, favourite) = (self.pick(&EXCHANGES), self.peer());
        let (family, sources) = (Family::of(favourite.address), self.random.u8(..3));
        let end = self.pair.frames + self.pick(&[100, 100, 300, 300, 1000, 2000]);
        while self.pair.frames < end {
            let peer = self.peer();
            if self.one_in(3) {
                self.pick(&EXCHANGES)(self, peer)?;
                continue;
            }
            let address = match sources {
                0 => favourite.address,
                1 => regular(&mut self.random, family),
                _ => stranger(&mut self.random, family),
            };
            exchange(self, Peer { address, port: favourite.port, ..peer })?;
        }
        Ok(())
    }

    fn peer(&mut self) -> Peer {
        let family = self.pick(&Family::ALL);
        let draw = if self.one_in(6) { stranger } else { regular };
        let mut port = |one_in| {
            if self.one_in(one_in) { self.pick(&PORTS) } else { self.random.u16(1024..) }
        };
        let (source_port, any_port) = (port(8), port(2));
        Peer {
            address: draw(&mut self.random, family),
            source_port,
            port: if self.one_in(5) { any_port } else { self.pick(&PORTS) },
            numbers: [self.random.u32(..), self.random.u32(..)],
        }
    }

    /// A handshake, which answers most challenges. Returns the connection if it opened.
    fn connect(&mut self, peer: Peer) -> Result<Option<Peer>> {
        let syn = peer.tcp(Packet::SYN);
        let mut fate = self.receive(syn.clone())?;
        if let (Fate::Returned(challenge), false) = (&fate, self.one_in(4)) {
            // A challenge ends in a TCP header with no options, whose third word is the cookie.
            let cookie = u32::from_be_bytes(challenge[challenge.len() - 12..][..4].try_into()?);
            self.receive(peer.tcp(Packet::RST).numbered(cookie, 0))?;
            fate = self.receive(syn.clone())?;
        }
        if fate != Fate::Passed {
            remember(&mut self.random, &mut self.earlier, syn.frame());
            return Ok(None);
        }
        self.pair.send(&peer.after(1, 0).tcp_from_host(Packet::SYN | Packet::ACK).frame())?;
        let open = peer.after(1, 1);
        if self.one_in(10) || self.receive(open.tcp(Packet::ACK))? != Fate::Passed {
            return Ok(None);
        }
        remember(&mut self.random, &mut self.connections, open);
        Ok(Some(open))
    }

    /// A TLS hello in up to three segments, at times damaged, reordered, repeated or fragmented.
    fn greet(&mut self, peer: Peer) -> Result<()> {
        let open = if self.one_in(12) { Some(peer) } else { self.connect(peer)? };
        let Some(open) = open else { return Ok(()) };
        let name = self.pick(&NAMES);
        let mut hello = match self.random.u8(..8) {
            0 => hello::hello(None, self.random.u64(..)),
            1..4 => hello::hello(Some(name.as_bytes()), self.random.u64(..)),
            _ => hello::short(name),
        };
        let length = hello.len();
        if self.one_in(10) {
            hello[self.random.usize(..length.min(100))] = self.random.u8(..);
        }
        let mut cuts = vec![0, length];
        cuts.extend((0..self.random.u8(..3)).map(|_| self.random.usize(1..length)));
        cuts.sort_unstable();
        let segment = |at, data: &[u8]| open.after(at, 0).tcp(Packet::ACK).carrying(data.to_vec());
        let mut segments: Vec<_> =
            cuts.windows(2).map(|it| segment(it[0], &hello[it[0]..it[1]])).collect();
        match self.random.u8(..12) {
            0 => segments.reverse(),
            1 => segments.extend(segments.clone()),
            2 => segments.push(segment(length, b"more")),
            3 => return self.in_fragments(&segments[0]),
            _ => {}
        }
        segments.into_iter().try_for_each(|it| self.receive(it).map(drop))
    }

    fn continue_connection(&mut self) -> Result<()> {
        let Some(open) = self.random.choice(&self.connections).copied() else { return Ok(()) };
        let payload = self.payload();
        let [fin, reset] = [Packet::FIN, Packet::RST].map(|it| it | Packet::ACK);
        match self.random.u8(..20) {
            0 => self.pair.send(&open.tcp_from_host(fin).frame())?,
            1 => self.pair.send(&open.tcp_from_host(reset).frame())?,
            2 => drop(self.receive(open.tcp(fin))?),
            3 => drop(self.receive(open.after(0, 1 << 28).tcp(Packet::ACK))?),
            4..8 => self.pair.send(&open.tcp_from_host(Packet::ACK).carrying(payload).frame())?,
            _ => {
                for _ in 0..self.pick(&[1, 1, 4, 30]) {
                    self.receive(open.tcp(Packet::ACK).carrying(payload.clone()))?;
                }
            }
        }
        Ok(())
    }

    /// A segment from a sender that never sees an answer.
    fn forge_segment(&mut self, peer: Peer) -> Result<()> {
        let any_flags = self.random.u8(..32);
        let segment = match self.random.u8(..10) {
            0 => peer.tcp(any_flags).carrying(self.payload()),
            1 => peer.tcp(Packet::SYN).carrying(hello::short(self.pick(&NAMES))),
            2 | 3 => peer.tcp(Packet::ACK).carrying(self.payload()),
            _ => peer.tcp(Packet::SYN),
        };
        self.receive(segment).map(drop)
    }

    fn datagram(&mut self, peer: Peer) -> Result<()> {
        let query = peer.udp().carrying(self.payload());
        if self.receive(query.clone())? == Fate::Passed && self.one_in(3) {
            self.pair.send(&query.clone().reversed().frame())?;
            self.receive(query)?;
        }
        Ok(())
    }

    fn repeat_earlier_frame(&mut self) -> Result<()> {
        let Some(frame) = self.random.choice(&self.earlier).cloned() else { return Ok(()) };
        self.receive_frame(&frame).map(drop)
    }

    /// The host opens a flow, and gets a reply or a router's error.
    fn own_flow(&mut self, peer: Peer) -> Result<()> {
        let turned = Peer { source_port: peer.port, port: peer.source_port, ..peer };
        let id = self.random.u8(..);
        let (opening, reply) = match self.random.u8(..5) {
            0 => (Packet::ping(peer.address, id).reversed(), Packet::pong(peer.address, id)),
            1 | 2 => (turned.udp().reversed(), turned.udp().carrying(self.payload())),
            _ => (
                turned.tcp_from_host(Packet::SYN),
                turned.after(0, 1).tcp(Packet::SYN | Packet::ACK),
            ),
        };
        if !self.one_in(8) {
            self.pair.send(&opening.frame())?;
        }
        remember(&mut self.random, &mut self.earlier, reply.frame());
        match self.random.u8(..6) {
            0 | 1 => {
                let router = regular(&mut self.random, Family::of(peer.address));
                self.receive(Packet::too_big(router, &opening)).map(drop)
            }
            2 => self.in_fragments(&reply),
            _ => {
                remember(&mut self.random, &mut self.connections, turned.after(1, 1));
                self.receive(reply).map(drop)
            }
        }
    }

    fn fragments(&mut self, peer: Peer) -> Result<()> {
        let packet = match self.random.u8(..6) {
            0 => peer.tcp(self.pick(&[Packet::SYN, Packet::ACK])),
            1 => Packet::ping(peer.address, 1),
            _ => peer.udp(),
        };
        let length = self.random.usize(100..4000);
        self.in_fragments(&packet.carrying(vec![0; length]))
    }

    fn in_fragments(&mut self, packet: &Packet) -> Result<()> {
        // The smallest size splits the transport header, and makes over 127 fragments.
        let size = if self.one_in(60) { 8 } else { self.pick(&[400, 1232, 1480]) };
        let mut fragments = packet.fragments(self.random.u16(..), size);
        match self.random.u8(..8) {
            0 => fragments.reverse(),
            1 => self.random.shuffle(&mut fragments),
            2 => remember(&mut self.random, &mut self.earlier, fragments.remove(0)),
            3 => {
                let last = fragments.remove(fragments.len() - 1);
                remember(&mut self.random, &mut self.earlier, last);
            }
            _ => {}
        }
        fragments.iter().try_for_each(|frame| self.receive_frame(frame).map(drop))
    }

    /// Pings, tunnels, and the upkeep of the link, with DHCP.
    fn without_ports(&mut self, peer: Peer) -> Result<()> {
        let (source, hop_limit) = (peer.address, self.pick(&[1, 1, 255, 255, 64]));
        let packet = match (self.random.u8(..6), source.is_ipv4()) {
            (0, _) => Packet::ping(source, self.random.u8(..)),
            (1, _) => Packet::raw(source, self.pick(&[2, 47, 50, 51, 112, 132])),
            (2, true) => Packet::udp(source, 67, 68),
            (2, false) => Packet::udp(source, 547, 546),
            (3, true) => Packet::raw(source, 2),
            (_, true) => Packet::icmp(source, self.pick(&[0, 3, 5, 11, 12]), [0; 4]),
            (3, false) => Packet::icmp(source, self.pick(&[1, 2, 3, 4, 129]), [0; 4]),
            (_, false) => Packet::icmp(source, self.random.u8(130..=143), [0; 4]),
        };
        self.receive(packet.hop_limit(hop_limit)).map(drop)
    }

    /// A frame that is cut short, is not IP, has too many headers, or has a byte changed.
    fn damaged(&mut self, peer: Peer) -> Result<()> {
        let packet = match self.random.u8(..3) {
            0 => peer.udp(),
            1 => peer.tcp(Packet::SYN),
            _ => Packet::too_big(peer.address, &peer.udp().reversed()),
        };
        let mut frame = packet.clone().extras(self.pick(&[0, 0, 2])).frame();
        let place = self.random.usize(14..frame.len());
        match self.random.u8(..8) {
            0 | 1 => frame.truncate(place),
            2 => frame[12..14].copy_from_slice(&[0x08, 0x06]),
            3 => frame = tagged(&frame, self.random.usize(2..9)),
            4 => frame = packet.extras(self.random.usize(7..=10)).frame(),
            _ => frame[place] = self.random.u8(..),
        }
        self.receive_frame(&frame).map(drop)
    }

    /// Now and then the packet gets VLAN tags, options, padding, or another destination.
    fn receive(&mut self, packet: Packet) -> Result<Fate> {
        let frame = match self.random.u8(..60) {
            0..3 => tagged(&packet.frame(), self.random.usize(1..=2)),
            3..6 => packet.extras(self.random.usize(1..=4)).frame(),
            6 => [packet.frame(), vec![0; 6]].concat(),
            7 => {
                let family = if packet.ip()[0] >> 4 == 4 { Family::V4 } else { Family::V6 };
                packet.to(address(family, 2)).frame()
            }
            _ => packet.frame(),
        };
        self.receive_frame(&frame)
    }

    fn receive_frame(&mut self, frame: &[u8]) -> Result<Fate> {
        self.pair.advance(Duration::from_nanos(self.random.u64(..=self.longest_gap_ns)));
        self.pair.receive(frame)
    }

    fn payload(&mut self) -> Vec<u8> {
        let most = self.pick(&[0, 100, 1400, 1400]);
        vec![7; self.random.usize(most / 2..=most)]
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        pick(&mut self.random, choices)
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }
}

fn remember<T>(random: &mut Rng, memory: &mut Vec<T>, item: T) {
    if memory.len() == REMEMBERED {
        memory.swap_remove(random.usize(..REMEMBERED));
    }
    memory.push(item);
}
