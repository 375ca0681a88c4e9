//! Sets up the programs under comparison, each with the same listed addresses.

use std::net::IpAddr;

use anyhow::{Context, Result};
use aya::{
    maps::{LpmTrie, Map, MapData, PerCpuHashMap, lpm_trie::Key},
    programs::loaded_programs,
    util::nr_cpus,
};
use floodwall::{
    host::Framing,
    kernel::{Filter, Options},
    lists::{List, Listed},
    policy::Policy,
};
use rig::Network;

use crate::rotor::{Contender, Kind, Rotor};

pub struct Floodwall {
    pub filter: Filter,
    pub policy: Policy,
}

impl Floodwall {
    pub fn new(policy: &str, listed: &[IpAddr]) -> Result<Self> {
        Self::with(Options::default(), policy, listed)
    }

    pub fn with(options: Options, policy: &str, listed: &[IpAddr]) -> Result<Self> {
        let policy = rig::policy(policy);
        let block = |&address: &IpAddr| Listed {
            list: List::Block,
            range: address.into(),
            expires_at: None,
        };
        let mut filter = Filter::open(policy.tables, options)?;
        filter.load(Framing::Ethernet)?;
        filter.publish(&policy, &listed.iter().map(block).collect::<Vec<_>>())?;
        Ok(Self { filter, policy })
    }

    /// Its stages last only as long as `self`.
    pub fn ingress(&self) -> Result<Contender> {
        Ok(Contender::new(Kind::Xdp, self.filter.ingress_fd(Framing::Ethernet)?.try_clone()?))
    }

    pub fn into_ingress(self) -> Result<Contender> {
        let contender = self.ingress()?;
        Ok(Contender { filter: Some(Box::new(self.filter)), ..contender })
    }

    pub fn egress(&self) -> Result<Contender> {
        Ok(Contender::new(Kind::Egress, self.filter.egress_fd(Framing::Ethernet)?.try_clone()?))
    }
}

pub fn baseline(rotor: &mut Rotor, listed: &[IpAddr]) -> Result<Contender> {
    for address in listed {
        match address {
            IpAddr::V4(it) => LpmTrie::<_, _, u8>::try_from(rotor.map("BLOCKED_V4")?)?.insert(
                &Key::new(32, it.octets()),
                1_u8,
                0,
            )?,
            IpAddr::V6(it) => LpmTrie::<_, _, u8>::try_from(rotor.map("BLOCKED_V6")?)?.insert(
                &Key::new(128, it.octets()),
                1_u8,
                0,
            )?,
        }
    }
    rotor.contender("baseline", Kind::Xdp)
}

/// xdp-tools' filter, with as many of the addresses as it holds.
pub fn xdp_filter(listed: &[IpAddr]) -> Result<Contender> {
    const CAPACITY: usize = 10_000;

    // It can only be loaded onto an interface. The descriptor keeps it once that is gone.
    let network = Network::default();
    let pins = tempfile::tempdir()?;
    network.server.sh(&format!(
        "unshare --mount sh -ec 'mount -t bpf bpf {0}
         LIBXDP_BPFFS={0} LIBXDP_SKIP_DISPATCHER=1 xdp-filter load --features ipv4,ipv6 eth0'",
        pins.path().display()
    ));
    let id = network.server.xdp_program("eth0");
    let program = loaded_programs()
        .flatten()
        .find(|it| Some(it.id()) == id)
        .context("xdp-filter did not load")?;

    for id in program.map_ids()?.unwrap_or_default() {
        let map = MapData::from_id(id)?;
        let name = map.info()?.name_as_str().unwrap_or_default().to_owned();
        let mut map = Map::from_map_data(map)?;
        for address in &listed[..CAPACITY] {
            match (address, name.as_str()) {
                (IpAddr::V4(it), "filter_ipv4") => insert(&mut map, it.octets())?,
                (IpAddr::V6(it), "filter_ipv6") => insert(&mut map, it.octets())?,
                _ => {}
            }
        }
    }
    Ok(Contender::new(Kind::PlainXdp, program.fd()?))
}

fn insert<const N: usize>(map: &mut Map, address: [u8; N]) -> Result<()> {
    const MATCH_SOURCE: u64 = 1;
    let flags = vec![MATCH_SOURCE; nr_cpus().map_err(|it| it.1)?];
    Ok(PerCpuHashMap::<_, [u8; N], u64>::try_from(map)?.insert(address, flags.try_into()?, 0)?)
}
