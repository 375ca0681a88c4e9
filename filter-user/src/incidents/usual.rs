//! What passes in peace, against which an attack is told apart.

use std::collections::HashMap;

use filter_common::verdict::Reason;

use super::{record::UsualRates, reservoir::Reservoir, tracker::Second};
use crate::{insight::Rate, policy::PrefixLengths, range::AddressRange, samples::SampledPacket};

/// The rates follow about this many seconds.
const MEMORY: f64 = 60.0;
/// The packets are those of the last one or two such spans.
const SPAN: f64 = 300.0;
const PACKETS: usize = 2048;

pub fn source(packet: &SampledPacket) -> AddressRange {
    PrefixLengths::SOURCE.around(packet.source.ip())
}

/// Whether it passed although nothing shows that the host wants it. A flood that passes is made of these.
pub fn is_unsolicited(packet: &SampledPacket) -> bool {
    let reason = packet.cause.reason;
    !reason.refuses()
        && !matches!(reason, Reason::Reply | Reason::AllowList | Reason::Upkeep)
        && (packet.tcp_flags.is_none() || packet.opens_connection)
}

impl UsualRates {
    pub(super) fn of(second: &Second) -> Self {
        let (mut passed, seconds) = (Rate::default(), second.interval.seconds);
        let moved = second.interval.moved.iter();
        let moved = moved.filter(|it| !it.0.reason.refuses() && it.0.reason != Reason::Reply);
        moved.for_each(|it| passed.add(it.1, seconds));
        let unsolicited = second.packets.iter().filter(|it| is_unsolicited(it));
        Self {
            passed,
            unsolicited_per_second: unsolicited.map(|it| f64::from(it.weight)).sum::<f64>()
                / seconds,
        }
    }
}

pub struct Usual {
    rates: Option<UsualRates>,
    learned_seconds: f64,
    /// With the seconds that each covers, the older first.
    spans: [(Reservoir<SampledPacket>, f64); 2],
    /// The latest second waits for the next, since an attack may have begun in it.
    latest: Option<Second>,
}

impl Usual {
    pub fn new(rates: Option<UsualRates>) -> Self {
        let spans = [(); 2].map(|()| (Reservoir::new(PACKETS), 0.0));
        Self { rates, learned_seconds: 0.0, spans, latest: None }
    }

    pub fn rates(&self) -> Option<UsualRates> {
        self.rates.or_else(|| self.latest.as_ref().map(UsualRates::of))
    }

    /// For a second in which the traffic turns unusual.
    pub fn interrupt(&mut self) {
        (self.rates, self.latest) = (self.rates(), None);
    }

    pub fn learn(&mut self, second: Second) {
        let Some(second) = self.latest.replace(second) else { return };
        let (new, seconds) = (UsualRates::of(&second), second.interval.seconds);
        self.learned_seconds += seconds;
        let (rates, part) =
            (self.rates.get_or_insert(new), (seconds / self.learned_seconds.min(MEMORY)).min(1.0));
        for (rate, new) in [
            (&mut rates.passed.packets_per_second, new.passed.packets_per_second),
            (&mut rates.passed.bits_per_second, new.passed.bits_per_second),
            (&mut rates.unsolicited_per_second, new.unsolicited_per_second),
        ] {
            *rate += (new - *rate) * part;
        }
        if self.spans[1].1 >= SPAN {
            self.spans[0] = std::mem::replace(&mut self.spans[1], (Reservoir::new(PACKETS), 0.0));
        }
        let (packets, covered) = &mut self.spans[1];
        *covered += seconds;
        let is_real =
            |it: &SampledPacket| !it.cause.reason.refuses() && it.cause.reason != Reason::Upkeep;
        second
            .packets
            .into_iter()
            .filter(is_real)
            .for_each(|it| packets.offer(it.weight.into(), || it));
    }

    /// Each with the packets that it stands for.
    pub fn packets(&self) -> impl Iterator<Item = (&SampledPacket, f64)> + Clone {
        self.spans.iter().flat_map(|it| it.0.iter())
    }

    /// The packets a second of each source.
    pub fn clients(&self) -> HashMap<AddressRange, f64> {
        let (mut rates, seconds) = (HashMap::new(), self.spans[0].1 + self.spans[1].1);
        for (packet, weight) in self.packets() {
            *rates.entry(source(packet)).or_default() += weight / seconds;
        }
        rates
    }
}
