//! Reads the records of a pcap or pcapng stream, in a buffer of fixed size.

use std::{
    io::{ErrorKind, Read},
    time::Duration,
};

use anyhow::{Result, bail};
use pcap_parser::{
    Block, EPB_MAGIC, IDB_MAGIC, InterfaceDescriptionBlock, PcapError, PcapHeader, SHB_MAGIC,
    SPB_MAGIC, nom, parse_block_be, parse_block_le, parse_pcap_frame, parse_pcap_frame_be,
    parse_pcap_frame_modified, parse_pcap_header, parse_sectionheaderblock, parse_unknownblock_be,
    parse_unknownblock_le, traits::PcapNGPacketBlock,
};

use super::{copies::Place, link::Link};

/// A longer record counts as damage. Capture tools cut packets at 256 KB.
const BUFFER_BYTES: usize = 2 << 20;
const MAX_INTERFACES: usize = 65_536;
/// pcapng's first kind of packet block, which tools stopped writing long ago.
const OBSOLETE_PACKET: u32 = 2;

pub struct Record<'a> {
    pub link: Link,
    /// pcapng's simple packets have none.
    pub stamp: Option<Duration>,
    pub data: &'a [u8],
    /// How much more the packet held than the snap length let in.
    pub missing: usize,
    /// How many file headers came before it.
    file: u64,
    /// Set in a pcapng section with several interfaces.
    interface: Option<u32>,
}

impl Record<'_> {
    /// `None` in a capture of one interface.
    pub fn place(&self) -> Option<Place> {
        let of_section = self.interface.map(|it| (Some(it), false));
        let (interface, is_outgoing) = self.link.crossing(self.data).or(of_section)?;
        Some(Place { file: self.file, interface: interface.or(self.interface), is_outgoing })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The input ends inside a record.
    CutOff,
    /// The record at this offset cannot be read, so the ones after it cannot be found.
    Damaged(u64),
}

pub fn read(mut source: impl Read, mut visit: impl FnMut(Record) -> Result<()>) -> Result<Ending> {
    let mut buffer = vec![0; BUFFER_BYTES];
    let (mut unread, mut offset) = (0..0, 0);
    let (mut format, mut files) = (Format::Unknown, 0);
    let ending = loop {
        match format.next(&buffer[unread.clone()], &mut files) {
            Ok((rest, record)) => {
                let length = unread.len() - rest.len();
                unread.start += length;
                offset += length as u64;
                record.map_or(Ok(()), |record| visit(Record { file: files, ..record }))?;
            }
            Err(Stop::Refused(error)) => return Err(error),
            Err(Stop::NeedsMore) if unread.len() < BUFFER_BYTES => {
                if unread.start > 0 {
                    buffer.copy_within(unread.clone(), 0);
                    unread = 0..unread.len();
                }
                match source.read(&mut buffer[unread.end..]) {
                    Ok(0) if unread.is_empty() => break Ending::Whole,
                    Ok(0) => break Ending::CutOff,
                    Ok(count) => unread.end += count,
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) => return Err(error.into()),
                }
            }
            Err(_) => break Ending::Damaged(offset),
        }
    };
    match (format, ending, &buffer[unread]) {
        (Format::Unknown, Ending::Whole, _) => bail!("it is empty; record with `tcpdump -w FILE`"),
        (Format::Unknown, _, [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, ..] | [0xfd, b'7', ..]) => {
            bail!("it is compressed; unpack it, as in `zcat FILE | floodwall replay -`")
        }
        (Format::Unknown, Ending::CutOff, _) => bail!("it ends before its header does"),
        (Format::Unknown, ..) => {
            bail!("it is neither pcap nor pcapng; record with `tcpdump -w FILE`")
        }
        _ => Ok(ending),
    }
}

enum Stop {
    NeedsMore,
    Damaged,
    Refused(anyhow::Error),
}

impl From<nom::Err<PcapError<&[u8]>>> for Stop {
    fn from(error: nom::Err<PcapError<&[u8]>>) -> Self {
        if error.is_incomplete() { Self::NeedsMore } else { Self::Damaged }
    }
}

/// What follows a block, and the packet in it if it has one.
type Step<'a> = Result<(&'a [u8], Option<Record<'a>>), Stop>;

enum Format {
    Unknown,
    Pcap(PcapHeader, Link),
    PcapNg(Section),
}

impl Format {
    fn next<'a>(&mut self, input: &'a [u8], files: &mut u64) -> Step<'a> {
        // A file header may come anywhere, as it does when `cat` joins the files of a rotation.
        if input.starts_with(&SHB_MAGIC.to_le_bytes()) {
            let (rest, header) = parse_sectionheaderblock(input)?;
            *self = Self::PcapNg(Section { big_endian: header.big_endian(), interfaces: vec![] });
            *files += 1;
            return Ok((rest, None));
        }
        match parse_pcap_header(input) {
            Ok((rest, header)) if header.version_major == 2 => {
                // The upper bits describe a checksum at the end of each frame.
                let link = Link::numbered(header.network.0.cast_unsigned() as u16);
                *self = Self::Pcap(header, link.map_err(Stop::Refused)?);
                *files += 1;
                return Ok((rest, None));
            }
            Err(nom::Err::Incomplete(_)) => return Err(Stop::NeedsMore),
            _ => {}
        }
        match self {
            Self::Unknown => Err(Stop::Damaged),
            Self::Pcap(header, link) => pcap_record(header, *link, input),
            Self::PcapNg(section) => section.next(input),
        }
    }
}

fn pcap_record<'a>(header: &PcapHeader, link: Link, input: &'a [u8]) -> Step<'a> {
    let (rest, block) = match (header.is_modified_format(), header.is_bigendian()) {
        (true, _) => parse_pcap_frame_modified(input),
        (false, true) => parse_pcap_frame_be(input),
        (false, false) => parse_pcap_frame(input),
    }?;
    // A crash can leave zeros at the end of a file.
    if block.caplen == 0 && block.origlen == 0 {
        return Err(Stop::Damaged);
    }
    let unit_ns = if header.is_nanosecond_precision() { 1 } else { 1000 };
    let stamp = Duration::from_secs(block.ts_sec.into())
        + Duration::from_nanos(u64::from(block.ts_usec) * unit_ns);
    let missing = block.origlen.saturating_sub(block.caplen) as usize;
    Ok((
        rest,
        Some(Record {
            link,
            stamp: Some(stamp),
            data: block.data,
            missing,
            file: 0,
            interface: None,
        }),
    ))
}

struct Section {
    big_endian: bool,
    interfaces: Vec<Interface>,
}

impl Section {
    fn next<'a>(&mut self, input: &'a [u8]) -> Step<'a> {
        let big = self.big_endian;
        let (rest, outline) =
            if big { parse_unknownblock_be(input) } else { parse_unknownblock_le(input) }?;
        match if big { outline.block_type.swap_bytes() } else { outline.block_type } {
            _ if outline.block_len1 != outline.block_len2 => return Err(Stop::Damaged),
            IDB_MAGIC | EPB_MAGIC | SPB_MAGIC => {}
            OBSOLETE_PACKET => {
                return Err(Stop::Refused(anyhow::anyhow!(
                    "it has packet blocks of an obsolete kind; rewrite it with `editcap`"
                )));
            }
            _ => return Ok((rest, None)),
        }
        // The whole block is here, so more input would not mend it.
        let block = if big { parse_block_be(input) } else { parse_block_le(input) };
        let (interface, ticks, data, length) = match block.map_err(|_| Stop::Damaged)?.1 {
            Block::InterfaceDescription(it) if self.interfaces.len() < MAX_INTERFACES => {
                self.interfaces.push(Interface::new(&it, big));
                return Ok((rest, None));
            }
            Block::EnhancedPacket(it) => {
                let ticks = u64::from(it.ts_high) << 32 | u64::from(it.ts_low);
                (it.if_id, Some(ticks), &it.data[..it.packet_data().len()], it.origlen)
            }
            Block::SimplePacket(it) => (0, None, &it.data[..it.packet_data().len()], it.origlen),
            _ => return Err(Stop::Damaged),
        };
        let number = Some(interface).filter(|_| self.interfaces.len() > 1);
        let interface = self.interfaces.get(interface as usize).ok_or(Stop::Damaged)?;
        let record = Record {
            link: Link::numbered(interface.link_type).map_err(Stop::Refused)?,
            stamp: ticks.map(|ticks| interface.stamp(ticks)),
            data,
            missing: (length as usize).saturating_sub(data.len()),
            file: 0,
            interface: number,
        };
        Ok((rest, Some(record)))
    }
}

struct Interface {
    link_type: u16,
    ticks_per_second: u64,
    offset_seconds: i64,
}

impl Interface {
    fn new(block: &InterfaceDescriptionBlock, big_endian: bool) -> Self {
        let base: u64 = if block.if_tsresol & 0x80 == 0 { 10 } else { 2 };
        // The parser reads the offset as little-endian in any file.
        let offset = block.if_tsoffset;
        Self {
            link_type: block.linktype.0.cast_unsigned() as u16,
            ticks_per_second: base.saturating_pow((block.if_tsresol & 0x7f).into()),
            offset_seconds: if big_endian { offset.swap_bytes() } else { offset },
        }
    }

    fn stamp(&self, ticks: u64) -> Duration {
        let seconds = (ticks / self.ticks_per_second).saturating_add_signed(self.offset_seconds);
        let fraction = u128::from(ticks % self.ticks_per_second) * 1_000_000_000;
        Duration::new(seconds, (fraction / u128::from(self.ticks_per_second)) as u32)
    }
}
