//! Reads countries and autonomous systems from files in the MMDB format.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    fmt,
    io::Read,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use filter_common::address::{Address, Family};
use maxminddb::{LookupResult, Reader, WithinOptions, path};
use serde::{Deserialize, Serialize};

use crate::{
    feeds,
    lists::Contents,
    policy::{Located, Location, Policy},
    range::{AddressRange, Span},
    text::joined,
};

/// Twice the largest database of cities.
const MAX_BYTES: u64 = 300_000_000;
const REMEDY: &str = "name a whole .mmdb file of countries or autonomous systems, unpacked";

/// What the databases say of an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Whereabouts {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub country: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asn: Option<u32>,
}

/// As a rule would name them. It is empty if nothing is known.
impl fmt::Display for Whereabouts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let country = self.country.as_deref().and_then(Location::country);
        let known = country.into_iter().chain(self.asn.map(Location::As));
        f.write_str(&known.map(|it| it.to_string()).collect::<Vec<_>>().join(" "))
    }
}

/// The files, in memory.
#[derive(Default)]
pub struct Databases(Vec<Reader<Vec<u8>>>);

pub struct Loaded {
    pub databases: Databases,
    pub located: Located,
}

impl Databases {
    pub fn look_up(&self, address: IpAddr) -> Whereabouts {
        let records = self.0.iter().filter_map(|it| it.lookup(address).ok());
        let found: Vec<_> =
            records.flat_map(|it| locations(&it).unwrap_or_default()).flatten().collect();
        Whereabouts {
            country: found.iter().find_map(|it| match *it {
                Location::Country(code) => Some(code.to_owned()),
                Location::As(_) => None,
            }),
            asn: found.iter().find_map(|it| match *it {
                Location::Country(_) => None,
                Location::As(number) => Some(number),
            }),
        }
    }
}

/// Databases repeat all of IPv4 under `::ffff:0:0/96`, which no packet comes from.
fn is_mapped(address: IpAddr) -> bool {
    address != address.to_canonical()
}

/// Reads the policy's files, and finds the addresses of each location that it names.
pub fn load(policy: &Policy) -> Result<Loaded> {
    let mut scan = Scan {
        ranges: policy.locations().into_keys().map(|it| (it, Vec::new())).collect(),
        has_kind: [false; 2],
    };
    let read = |path: &PathBuf| {
        scan.read(path).with_context(|| format!("geo.files: cannot use {}", path.display()))
    };
    let databases = Databases(policy.geo.files.iter().map(read).collect::<Result<_>>()?);
    if let Some(location) =
        scan.ranges.keys().find(|it| !scan.has_kind[usize::from(it.is_country())])
    {
        let kind = if location.is_country() { "countries" } else { "autonomous systems" };
        let files: Vec<_> = policy.geo.files.iter().map(|it| it.display()).collect();
        bail!(
            "geo.files: a rule names `{location}`, but there are no {kind} in {}; add a database of them",
            joined(&files)
        );
    }
    let located = scan.ranges.into_iter().map(|(key, it)| (key, Arc::new(Contents::new(&it))));
    Ok(Loaded { databases, located: located.collect() })
}

/// Says which of a policy's locations match nothing.
pub fn warning(policy: &Policy) -> Option<String> {
    let empty = policy.locations().into_iter().filter(|it| it.1.is_empty());
    let empty: Vec<_> = empty.map(|it| it.0).collect();
    (!empty.is_empty()).then(|| format!("geo.files: no address belongs to {}", joined(&empty)))
}

struct Scan {
    /// Of the locations that are wanted.
    ranges: BTreeMap<Location, Vec<AddressRange>>,
    /// Whether any AS has been seen, and any country.
    has_kind: [bool; 2],
}

impl Scan {
    fn read(&mut self, path: &Path) -> Result<Reader<Vec<u8>>> {
        let mut bytes = Vec::new();
        feeds::open_regular(path, MAX_BYTES)
            .and_then(|(file, _)| Ok(file.take(MAX_BYTES).read_to_end(&mut bytes)?))
            .map_err(|error| anyhow!("{error:#}; {REMEDY}"))?;
        let damaged =
            |error| anyhow!("it is cut short, damaged or in another format ({error}); {REMEDY}");
        let database = Reader::from_source(bytes).map_err(|error| damaged(error.into()))?;
        let has_locations = self.walk(&database).map_err(damaged)?;
        ensure!(has_locations, "it has neither countries nor autonomous systems; {REMEDY}");
        Ok(database)
    }

    /// Returns whether the database has any location.
    fn walk(&mut self, database: &Reader<Vec<u8>>) -> Result<bool> {
        // A tree reaches its IPv4 part in up to four ways. One that shares many more nodes could be
        // walked for ever, so the reader may skip nothing, and each step is counted here.
        let most = 8 * database.metadata().node_count as usize + 8;
        let every =
            WithinOptions::default().include_networks_without_data().include_aliased_networks();
        let all = database.networks(every)?;
        let (mut by_offset, mut has_locations) = (HashMap::new(), false);
        for (count, record) in all.enumerate() {
            ensure!(count < most, "its tree has no end");
            let record = record?;
            let Some(offset) = record.offset() else { continue };
            let own = match by_offset.entry(offset) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => *new.insert(locations(&record)?),
            };
            for location in own.into_iter().flatten() {
                (has_locations, self.has_kind[usize::from(location.is_country())]) = (true, true);
                if let Some(ranges) = self.ranges.get_mut(&location) {
                    let network = record.network()?;
                    if is_mapped(network.ip()) {
                        continue;
                    }
                    let span = Span::prefix(
                        Address::from(network.ip()).to_bits(),
                        network.prefix().into(),
                    );
                    ranges.push(AddressRange::from_span(Family::of(network.ip()), span));
                }
            }
        }
        Ok(has_locations)
    }
}

/// A record's country and AS, under the keys of `MaxMind` and DB-IP, of ip-location-db, or of `IPinfo`.
fn locations(record: &LookupResult<Vec<u8>>) -> Result<[Option<Location>; 2]> {
    // A key that holds another type is another publisher's. Damage shows in the first decoding.
    let text = |path: &[_]| record.decode_path::<&str>(path).ok().flatten();
    let number = record.decode_path(&path!["autonomous_system_number"])?;
    let code = text(&path!["country", "iso_code"])
        .or_else(|| text(&path!["country_code"]))
        .or_else(|| text(&path!["country"]));
    let system =
        number.map(Location::As).or_else(|| Location::autonomous_system(text(&path!["asn"])?));
    Ok([code.and_then(Location::country), system])
}
