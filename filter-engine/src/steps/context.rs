//! What every step works with.

use filter_common::{
    address::{Address, Family},
    branchless::at,
    flow::flow_time,
    generation::{Budget, Generation},
    limit::{Charge, Limit},
    table::Table,
};

use crate::{
    parse::{self, Packet, Payload, Role, Segment},
    platform::{Tables, Xdp, subprogram},
    tables::{
        buckets::{BucketKey, PrefixBuckets},
        token_bucket::{Pass, TokenBucket},
    },
};

/// Whom an interface faces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Outside,
    /// Guests, whose packets meet only the rules that name the interface.
    Inside,
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub xdp: Xdp<'a>,
    pub generation: &'a Generation,
    pub packet: &'a Packet,
    /// False in the fast path's copies for the usual frames, which keep the packet in registers.
    pub is_in_memory: bool,
}

impl<'a> Context<'a> {
    /// The packet, for a step that few packets reach. One in registers is parsed again, so that the
    /// common path need not keep the fields that only such steps read.
    pub fn whole_packet(&self) -> Option<Packet> {
        if self.is_in_memory {
            return Some(*self.packet);
        }
        core::hint::cold_path();
        let Packet { family, protocol, time_ns, .. } = *self.packet;
        Some(Packet { time_ns, ..parse::usual(&self.xdp.unoptimised().frame(), family, protocol)? })
    }

    /// Runs a subprogram, which takes the packet by its address.
    #[cfg(target_arch = "bpf")]
    pub fn in_memory<T: crate::platform::Number>(&self, run: impl FnOnce(&Context) -> T) -> T {
        let copy;
        let packet = if self.is_in_memory {
            self.packet
        } else {
            // The frame is unchanged, so it parses as it did.
            let Some(whole) = self.whole_packet() else { return T::from_number(0) };
            copy = whole;
            &copy
        };
        run(&Context { packet, is_in_memory: true, ..*self })
    }

    #[cfg(not(target_arch = "bpf"))]
    pub fn in_memory<T>(&self, run: impl FnOnce(&Context) -> T) -> T {
        run(self)
    }

    pub fn tables(&self) -> Tables<'a> {
        self.xdp.tables()
    }

    pub fn now_ns(&self) -> u64 {
        self.packet.time_ns
    }

    pub fn flow_time(&self) -> u32 {
        flow_time(self.now_ns())
    }

    pub fn flow_hash(&self) -> u64 {
        self.packet.inbound_flow().hash(self.tables().secret())
    }

    /// The packet must be TCP.
    pub fn segment(&self) -> Option<Segment> {
        Segment::read(&self.xdp.frame(), self.packet)
    }

    /// Whether it counts as a connection: a SYN, a QUIC Initial or a WireGuard initiation.
    pub fn opens_connection(&self) -> bool {
        self.packet.is_syn() || (self.packet.role == Role::Datagram && datagram_opens(self))
    }

    /// The same for a datagram, within a subprogram that can call no other.
    pub fn payload_opens_connection(&self) -> bool {
        let application = self.generation.udp_port(self.packet.destination_port).application();
        Payload::of(&self.xdp.frame(), self.packet).head().opens_connection(application)
    }

    /// For a packet that is no follower.
    pub fn charge(&self, limit: &Limit) -> Charge {
        limit.charge(self.packet.size(), false, self.now_ns())
    }

    pub fn source_prefix(&self, masks: &[Address; 2]) -> (Family, Address) {
        let (family, source) = self.packet.sender();
        (family, source.masked(family, masks))
    }

    pub fn prefix_buckets(&self, salt: u64, masks: &[Address; 2]) -> PrefixBuckets {
        let (family, prefix) = self.source_prefix(masks);
        PrefixBuckets::new(salt, family, prefix, self.now_ns())
    }

    /// A bucket of the source's prefix that stands alone.
    pub fn bucket(&self, salt: u64, scale: u32, masks: &[Address; 2]) -> Option<BucketKey<'a>> {
        self.prefix_buckets(salt, masks).nth(self.tables(), 0, 0, scale)
    }

    pub fn meet_budget(&self, budget: Budget, pass: Pass) -> bool {
        self.budget(budget).is_some_and(|(bucket, charge)| bucket.meet(pass, charge))
    }

    /// A budget's bucket, and what one packet asks of it.
    pub fn budget(&self, budget: Budget) -> Option<(TokenBucket<'a>, Charge)> {
        let [full_at, ..] = self.tables().words::<8>(Table::Budgets, budget as u64)?;
        let rate = at(&self.generation.budgets, budget as usize);
        Some((TokenBucket::alone(full_at), Charge::one_packet(rate, self.now_ns())))
    }
}

subprogram!(
    fn datagram_opens(cx: &Context) -> bool {
        cx.payload_opens_connection()
    }
);
