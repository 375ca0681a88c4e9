//! Frames with their verdicts, and the pcapng that they are written as.

use std::{
    collections::HashMap,
    io::Write,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use filter_common::capture::FrameHeader;
use nix::time::ClockId;
use pcap_file::{
    DataLink,
    pcapng::{
        PcapNgWriter,
        blocks::{
            enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption},
            interface_description::{InterfaceDescriptionBlock, InterfaceDescriptionOption},
            opt_common::CommonOption,
        },
    },
};
use serde::{Deserialize, Serialize};

use crate::{
    host::{self, Framing},
    samples::Cause,
    text::printable,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Link {
    pub interface: String,
    /// Without Ethernet headers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_bare_ip: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    /// In microseconds since 1970.
    pub time: u64,
    #[serde(flatten)]
    pub link: Link,
    /// Before it was cut.
    pub length: u32,
    #[serde(with = "hex")]
    pub bytes: Vec<u8>,
    /// Like "verdict=dropped reason=rule-drop rule=web".
    pub comment: String,
}

/// Puts what the kernel says of a frame in the words of a capture.
#[derive(Default)]
pub struct Describer(HashMap<u32, Link>);

impl Describer {
    pub fn describe(
        &mut self,
        header: &FrameHeader,
        bytes: Vec<u8>,
        cause: Option<&Cause>,
    ) -> Frame {
        let link = self.0.entry(header.interface).or_insert_with(|| {
            let found = host::interface(header.interface).ok().flatten();
            Link {
                is_bare_ip: found.as_ref().is_some_and(|it| it.framing == Some(Framing::Ip)),
                interface: found.map_or_else(|| header.interface.to_string(), |it| it.name),
            }
        });
        let now = ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default();
        let time =
            SystemTime::now() - now.saturating_sub(Duration::from_nanos(header.monotonic_ns));
        let comment = cause.map(|Cause { verdict, reason, by }| {
            let rule = by.name().map(|it| format!(" rule={}", printable(&it))).unwrap_or_default();
            format!("verdict={} reason={}{rule}", verdict.name(), reason.name())
        });
        Frame {
            time: time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64,
            link: link.clone(),
            length: header.length,
            bytes,
            // A reload has just removed its rule.
            comment: comment.unwrap_or_else(|| "verdict=unknown".to_owned()),
        }
    }
}

pub struct Pcapng<W: Write> {
    writer: PcapNgWriter<W>,
    interfaces: HashMap<Link, u32>,
    /// The frames that were lost since the last one.
    pub lost: u64,
}

impl<W: Write> Pcapng<W> {
    pub fn new(out: W) -> Result<Self> {
        Ok(Self { writer: PcapNgWriter::new(out)?, interfaces: HashMap::new(), lost: 0 })
    }

    pub fn write(&mut self, frame: &Frame) -> Result<()> {
        let interface_id = self.interface(&frame.link)?;
        let comment =
            EnhancedPacketOption::Common(CommonOption::Comment(frame.comment.as_str().into()));
        let lost = Some(std::mem::take(&mut self.lost)).filter(|&it| it > 0);
        self.writer.write_pcapng_block(EnhancedPacketBlock {
            interface_id,
            timestamp: Duration::from_micros(frame.time),
            original_len: frame.length,
            data: frame.bytes.as_slice().into(),
            options: [comment]
                .into_iter()
                .chain(lost.map(EnhancedPacketOption::DropCount))
                .collect(),
        })?;
        Ok(())
    }

    fn interface(&mut self, link: &Link) -> Result<u32> {
        if let Some(&id) = self.interfaces.get(link) {
            return Ok(id);
        }
        let id = self.interfaces.len() as u32;
        self.writer.write_pcapng_block(InterfaceDescriptionBlock {
            linktype: if link.is_bare_ip { DataLink::RAW } else { DataLink::ETHERNET },
            snaplen: 0,
            options: vec![InterfaceDescriptionOption::IfName(link.interface.as_str().into())],
        })?;
        self.interfaces.insert(link.clone(), id);
        Ok(id)
    }

    pub fn out(&mut self) -> &mut W {
        self.writer.get_mut()
    }

    /// libpcap refuses a file that describes no interface.
    pub fn finish(&mut self) -> Result<()> {
        if self.interfaces.is_empty() {
            self.interface(&Link { interface: "none".to_owned(), is_bare_ip: false })?;
        }
        Ok(())
    }
}
