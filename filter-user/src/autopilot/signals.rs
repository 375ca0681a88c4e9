//! Reads the signs of harm that the kernel programs cannot see, for the services that are busy.

use std::collections::HashMap;

use filter_common::protocol::UDP;

use super::{
    control::{Queue, Reading, Shortage, Signals},
    service::{Server, Service},
};
use crate::host::{self, CpuCounts, Namespace, UdpSocket};

/// Fewer arrivals a second than this trouble no host.
const NOTICEABLE: f64 = 100.0;
const FULL: f64 = 0.9;
/// Connection tracking is short if it would be full within this many seconds.
const FORESIGHT: f64 = 0.5;
/// CPU time is counted in hundredths of a second, so it takes this long to tell.
const CPU_PERIOD: f64 = 0.2;

#[derive(Default)]
pub struct Sensors {
    /// Those of this tick, by namespace.
    sockets: HashMap<u64, Option<Vec<UdpSocket>>>,
    /// When it was read, and its entries.
    conntrack: Option<(f64, f64)>,
    /// The table's size, and the entries that it gains in a second.
    short_conntrack: Option<(f64, f64)>,
    cpus: Option<(f64, CpuCounts)>,
    /// The packets a second that a spent CPU's host handles.
    short_cpu: Option<f64>,
}

impl Sensors {
    pub fn begin<'a>(&mut self, now: f64, services: impl Iterator<Item = &'a Service>) {
        self.sockets.clear();
        let busy = services.map(|it| &it.controller).filter(|it| it.is_alert());
        if busy.map(|it| it.rates.arrivals).sum::<f64>() < NOTICEABLE {
            (self.conntrack, self.short_conntrack, self.cpus, self.short_cpu) = Default::default();
            return;
        }
        let fill = host::conntrack_fill();
        let before = std::mem::replace(&mut self.conntrack, fill.map(|it| (now, it[0])));
        self.short_conntrack = fill.zip(before).and_then(|([count, size], (then, earlier))| {
            let growth = (count - earlier) / (now - then);
            let is_short =
                count >= 0.98 * size || (growth > 0.0 && count + FORESIGHT * growth >= FULL * size);
            is_short.then_some((size, growth))
        });
        if self.cpus.as_ref().is_none_or(|it| now - it.0 >= CPU_PERIOD) {
            let before = std::mem::replace(&mut self.cpus, CpuCounts::read().map(|it| (now, it)));
            self.short_cpu =
                self.cpus.as_ref().zip(before).and_then(|((_, counts), (then, earlier))| {
                    let (share, packets) = counts.since(&earlier);
                    (share >= FULL).then_some(packets / (now - then))
                });
        }
    }

    pub fn complete(&mut self, service: &mut Service, reading: Reading) -> Signals {
        if !service.controller.is_alert() {
            service.drops = None;
            return Signals { reading, ..Signals::default() };
        }
        // Only a service that is a large part of the cause answers for the host's trouble.
        let passed = reading.passed / reading.seconds;
        let new_flows = passed.min((reading.arrivals - reading.regulars) / reading.seconds);
        let conntrack = self
            .short_conntrack
            .filter(|&(size, growth)| new_flows > (size / 240.0).max(growth / 10.0));
        let cpu = self.short_cpu.filter(|&all| passed > (all / 4.0).max(10.0 * NOTICEABLE));
        let shortage =
            conntrack.map(|it| Shortage::Conntrack { size: it.0 }).or(cpu.map(|_| Shortage::Cpu));
        let queue = (service.name.protocol == UDP).then(|| self.queue(service)).flatten();
        Signals { is_tls: service.is_tls(), reading, queue, shortage }
    }

    fn queue(&mut self, service: &mut Service) -> Option<Queue> {
        let (namespace, address, port) = service.sockets()?;
        let read = || host::udp_sockets(&namespace).ok();
        let Some(sockets) = self.sockets.entry(namespace.inode).or_insert_with(read) else {
            // The container has been replaced.
            if let Server::Container(..) = service.server {
                service.server = Server::Unknown;
            }
            return None;
        };
        let own = sockets.iter().filter(|it| {
            it.local.port() == port
                && (it.local.ip().is_unspecified() || Some(it.local.ip()) == address)
        });
        let (drops, bytes) = own
            .map(|it| (it.drops, it.queued))
            .reduce(|a, b| (a.0.wrapping_add(b.0), a.1.max(b.1)))?;
        // The count falls when a socket closes.
        let dropped = drops.saturating_sub(service.drops.replace(drops)?);
        Some(Queue { dropped: dropped.into(), bytes: bytes.into() })
    }
}

impl Service {
    /// The namespace, address and port of its sockets, if they can be seen.
    pub fn sockets(&self) -> Option<(Namespace, Option<std::net::IpAddr>, u16)> {
        match &self.server {
            Server::Host => Some((Namespace::own().ok()?, self.name.address, self.name.port)),
            Server::Container(namespace, local) => {
                Some((namespace.clone(), Some(local.ip()), local.port()))
            }
            Server::Unknown | Server::Elsewhere(_) => None,
        }
    }
}
