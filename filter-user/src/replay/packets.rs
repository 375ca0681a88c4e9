//! A capture's packets as the filter would have met them: whole, as Ethernet, and in time order.

use std::{io::Read, time::Duration};

use anyhow::Result;
use etherparse::{Ethernet2Header, Ipv4Header};
use serde::Serialize;

use super::{
    capture::{self, Ending},
    copies::Copies,
    headers::Headers,
    offload::SegmentSizes,
    timeline::Timeline,
};
use crate::text::counted;

/// The most that Linux merges into one frame.
const MAX_MERGED_BYTES: usize = 512 << 10;

pub struct Packet<'a> {
    /// Since the first packet.
    pub time: Duration,
    /// With zeros for what the snap length cut off.
    pub frame: &'a [u8],
    pub headers: Option<Headers>,
    /// The payload of each segment, if offload merged several into this frame.
    pub segment_size: Option<usize>,
}

/// What reading a capture has shown about the capture itself.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub packets: u64,
    pub seconds: f64,
    /// Packets with too little of their headers in the capture for a verdict.
    pub unjudged: u64,
    /// Whether the input went on, or should have, after the last packet.
    pub cut_off: bool,
    pub notes: Vec<String>,
}

/// Calls `visit` with each packet that can be judged.
pub fn read(source: impl Read, visit: impl FnMut(&Packet) -> Result<()>) -> Result<Summary> {
    let mut reader = Reader {
        visit,
        frame: Vec::new(),
        held: None,
        timeline: Timeline::default(),
        sizes: SegmentSizes::new(),
        summary: Summary::default(),
        untimed: 0,
        copies: Copies::new(),
    };
    let ending = capture::read(source, |record| {
        reader.release(record.stamp)?;
        record.link.to_ethernet(record.data, &mut reader.frame);
        let seen = record.place().zip(record.stamp);
        if !seen.is_some_and(|(place, stamp)| reader.copies.is_copy(&reader.frame, place, stamp)) {
            reader.held = Some((record.stamp, record.missing));
        }
        Ok(())
    })?;
    reader.release(None)?;
    Ok(reader.finish(ending))
}

struct Reader<F> {
    visit: F,
    frame: Vec<u8>,
    /// The timestamp and the missing length of `frame`. It waits for the next timestamp, which
    /// shows whether its own can be believed.
    held: Option<(Option<Duration>, usize)>,
    timeline: Timeline,
    sizes: SegmentSizes,
    summary: Summary,
    untimed: u64,
    copies: Copies,
}

impl<F: FnMut(&Packet) -> Result<()>> Reader<F> {
    fn release(&mut self, next_stamp: Option<Duration>) -> Result<()> {
        let Some((stamp, missing)) = self.held.take() else { return Ok(()) };
        self.summary.packets += 1;
        match stamp {
            Some(stamp) => self.timeline.advance(stamp, next_stamp),
            None => self.untimed += 1,
        }

        let recorded = self.frame.len();
        self.frame.resize(recorded.saturating_add(missing).min(MAX_MERGED_BYTES), 0);
        let headers = Headers::parse(&self.frame);
        let needed = match headers {
            _ if missing == 0 => Ethernet2Header::LEN,
            Some(headers) => headers.needed().min(self.frame.len()),
            None => (Ethernet2Header::LEN + Ipv4Header::MIN_LEN).min(self.frame.len()),
        };
        if recorded < needed.max(Ethernet2Header::LEN) {
            self.summary.unjudged += 1;
            return Ok(());
        }

        (self.visit)(&Packet {
            time: self.timeline.elapsed,
            frame: &self.frame,
            headers,
            segment_size: headers.and_then(|it| self.sizes.observe(&self.frame, &it)),
        })
    }

    fn finish(self, ending: Ending) -> Summary {
        let Self { mut summary, timeline, untimed, copies, .. } = self;
        summary.seconds = timeline.elapsed.as_secs_f64();
        summary.cut_off = ending != Ending::Whole;
        let read = packets(summary.packets);
        summary.notes.extend(match ending {
            Ending::Whole => None,
            Ending::CutOff => Some(format!("the capture is cut off; read {read} up to the cut")),
            Ending::Damaged(at) => {
                Some(format!("the capture is damaged at byte {at}; read {read} up to there"))
            }
        });
        for (count, what) in [
            (summary.unjudged, "cut inside the headers, and passed unjudged; record with `-s 128`"),
            (timeline.jumps, "with a timestamp out of line; time went on from the packet before"),
            (untimed, "without a timestamp, so limits see one burst; record with tcpdump"),
            (copies.left_out, "left out as copies that were recorded on a second interface"),
            (
                copies.doubtful,
                "just like an earlier one, and counted again; on a bridge they are copies, so \
                 record one interface, or with `tcpdump -i any -y LINUX_SLL2`",
            ),
        ] {
            summary.notes.extend((count > 0).then(|| format!("{} {what}", packets(count))));
        }
        summary
    }
}

pub fn packets(count: u64) -> String {
    counted(count as usize, "packet", "packets")
}
