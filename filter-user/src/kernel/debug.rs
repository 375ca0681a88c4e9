//! Reads what the kernel program logs under `--debug`.

use std::{net::Ipv6Addr, sync::mpsc};

use anyhow::Result;
use aya_log::EbpfLogger;
use filter_common::{generation::FIRST_RULE, verdict::Reason};

use super::Filter;
use crate::{policy::Policy, text::quoted};

pub struct DebugLog {
    logger: EbpfLogger<Collector>,
    records: mpsc::Receiver<String>,
}

struct Collector(mpsc::Sender<String>);

impl log::Log for Collector {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        // The receiver lives as long as the logger.
        let _ = self.0.send(record.args().to_string());
    }

    fn flush(&self) {}
}

impl DebugLog {
    pub fn new(filter: &mut Filter) -> Result<Self> {
        let (sender, records) = mpsc::channel();
        Ok(Self {
            logger: EbpfLogger::init_with_logger(&mut filter.ebpf, Collector(sender))?,
            records,
        })
    }

    /// A sentence for each drop that was logged since the last call.
    pub fn drain(&mut self, policy: &Policy) -> Vec<String> {
        self.logger.flush();
        self.records.try_iter().filter_map(|record| describe(&record, policy)).collect()
    }
}

fn describe(record: &str, policy: &Policy) -> Option<String> {
    let [slot, reason, source, protocol, port] =
        record.split(' ').collect::<Vec<_>>().try_into().ok()?;
    let reason = Reason::ALL.get(reason.parse::<usize>().ok()?)?.name();
    let source = source.parse::<Ipv6Addr>().ok()?.to_canonical();
    let rule = slot
        .parse::<u16>()
        .ok()?
        .checked_sub(FIRST_RULE)
        .and_then(|it| policy.rules.get(usize::from(it)));
    let rule = rule.map(|rule| format!(" of rule {}", quoted(&rule.name))).unwrap_or_default();
    Some(format!("dropped {source}, protocol {protocol}, port {port}: {reason}{rule}"))
}
