//! The real captures in `shared/data`.

use std::{
    fs::{self, File},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use pcap_parser::{Block, Linktype, PcapBlockOwned, PcapError, create_reader};

use super::pair::Pair;

const GAP: Duration = Duration::from_millis(1);
/// A test run of the egress program takes less than a page.
const MAX_SENT_BYTES: usize = 3000;

pub struct Capture {
    name: String,
    /// Each has an Ethernet header, whatever the capture's link type.
    frames: Vec<Vec<u8>>,
}

pub fn read_all() -> Result<Vec<Capture>> {
    let dir = rig::real_data("captures");
    let Ok(listing) = fs::read_dir(&dir) else {
        println!("Skipping the real captures, since there is no {}.", dir.display());
        return Ok(Vec::new());
    };
    let mut paths = listing.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    let read = |path: &Path| {
        let name = path.display().to_string();
        Ok(Capture { frames: frames(path).with_context(|| format!("cannot read {name}"))?, name })
    };
    paths.iter().map(|path| read(path)).collect()
}

impl Capture {
    /// Plays it with every frame coming in, and again with its first receiver as the host.
    pub fn play(&self, pair: &mut Pair) -> Result<()> {
        let first_receiver = self.frames.iter().find_map(|it| addresses(it)).map(|it| it.1);
        for host in [None, first_receiver] {
            pair.advance(Duration::from_mins(1));
            for (number, frame) in (1..).zip(&self.frames) {
                pair.advance(GAP);
                let is_own = host.is_some() && addresses(frame).map(|it| it.0) == host;
                if is_own && frame.len() <= MAX_SENT_BYTES {
                    pair.send(frame)
                } else {
                    pair.receive(frame).map(drop)
                }
                .with_context(|| format!("packet {number} of {}", self.name))?;
            }
        }
        Ok(())
    }
}

/// The source and the destination of an untagged IP packet.
fn addresses(frame: &[u8]) -> Option<(&[u8], &[u8])> {
    match frame.get(12..14)? {
        [0x08, 0x00] => Some(frame.get(26..34)?.split_at(4)),
        [0x86, 0xdd] => Some(frame.get(22..54)?.split_at(16)),
        _ => None,
    }
}

fn frames(path: &Path) -> Result<Vec<Vec<u8>>> {
    let mut reader = create_reader(1 << 20, File::open(path)?).map_err(|it| anyhow!("{it}"))?;
    let (mut link, mut frames) = (Linktype::ETHERNET, Vec::new());
    loop {
        match reader.next() {
            Ok((length, block)) => {
                match block {
                    PcapBlockOwned::LegacyHeader(it) => link = it.network,
                    PcapBlockOwned::NG(Block::InterfaceDescription(it)) => link = it.linktype,
                    PcapBlockOwned::Legacy(it) => frames.push(as_ethernet(link, it.data)?),
                    PcapBlockOwned::NG(Block::EnhancedPacket(it)) => {
                        frames.push(as_ethernet(link, &it.data[..it.caplen as usize])?);
                    }
                    PcapBlockOwned::NG(_) => {}
                }
                reader.consume(length);
            }
            Err(PcapError::Eof) => return Ok(frames),
            Err(PcapError::Incomplete(_)) => reader.refill().map_err(|it| anyhow!("{it}"))?,
            Err(error) => bail!("{error}"),
        }
    }
}

fn as_ethernet(link: Linktype, data: &[u8]) -> Result<Vec<u8>> {
    Ok(match (link, data) {
        (Linktype::ETHERNET, _) => data.to_vec(),
        // Its header is two bytes longer than Ethernet's, and also ends in the ether type.
        (Linktype::LINUX_SLL, [_, _, rest @ ..]) => rest.to_vec(),
        (Linktype::RAW, [0x60..=0x6f, ..]) => [&[0; 12][..], &[0x86, 0xdd], data].concat(),
        (Linktype::RAW, _) => [&[0; 12][..], &[0x08, 0x00], data].concat(),
        _ => bail!("its link type is {link}; record on Ethernet"),
    })
}
