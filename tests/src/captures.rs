//! The real captures in `shared/data`.

use std::fs::{self, File};

use pcap_parser::{Block, PcapBlockOwned, PcapError, create_reader};
use serde_json::Value;

use crate::real_data;

pub fn manifest() -> Vec<Value> {
    serde_json::from_slice(&fs::read(real_data("manifest.json")).unwrap()).unwrap()
}

pub fn frames(name: &str) -> Vec<Vec<u8>> {
    let mut reader = create_reader(1 << 20, File::open(real_data(name)).unwrap()).unwrap();
    let mut frames = Vec::new();
    loop {
        match reader.next() {
            Ok((length, block)) => {
                match block {
                    PcapBlockOwned::Legacy(it) => frames.push(it.data.to_vec()),
                    PcapBlockOwned::NG(Block::EnhancedPacket(it)) => {
                        frames.push(it.data[..it.caplen as usize].to_vec());
                    }
                    _ => {}
                }
                reader.consume(length);
            }
            Err(PcapError::Eof) => return frames,
            Err(_) => reader.refill().unwrap(),
        }
    }
}
