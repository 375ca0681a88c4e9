//! Countries and autonomous systems in `from` and `not-from`.

use std::{fs, net::IpAddr, path::Path};

use fastrand::Rng;
use floodwall::{offline::load_policy, policy::Policy};
use rig::{Family, Offline, Packet, address, geo::database, rule};
use serde_json::{Value, json};

const COUNTRIES: [&str; 3] = ["NL", "DE", "NZ"];

fn load(dir: &Path, files: &[&[u8]], rules: &str) -> Result<Policy, String> {
    let names: Vec<_> = (0..files.len()).map(|it| format!("{it}.mmdb")).collect();
    names.iter().zip(files).for_each(|(name, it)| fs::write(dir.join(name), it).unwrap());
    let path = dir.join("policy.toml");
    fs::write(&path, format!("builtin-rules = false\ngeo.files = {names:?}\n{rules}")).unwrap();
    load_policy(Some(&path)).map(|it| it.1.policy).map_err(|error| format!("{error:#}"))
}

/// The 2^`bits` test addresses from number `n` on.
fn network(family: Family, n: u32, bits: u8) -> (IpAddr, u8) {
    (address(family, n), if family == Family::V4 { 32 } else { 64 } - bits)
}

#[test]
fn each_publishers_layout_agrees_with_a_naive_model() {
    type Layout = fn(&str, u32) -> [Value; 2];
    let layouts: [Layout; 3] = [
        |code, n| [json!({"country": {"iso_code": code}}), json!({"autonomous_system_number": n})],
        |code, n| {
            [json!({"country": "Name", "country_code": code}), json!({"asn": format!("AS{n}")})]
        },
        |code, n| [json!({"country": code}), json!({"asn": n.to_string()})],
    ];
    let rules = rule("as", "from = \"as:64501\"\nnot-from = \"country:DE\"\naction = \"pass\"")
        + &rule("nl", "from = [\"country:nl\", \"as:64502\"]\naction = \"pass\"")
        + &rule("others", "not-from = \"country:NZ\"\naction = \"drop\"");
    let (mut filter, dir) = (Offline::new(""), tempfile::tempdir().unwrap());
    for (seed, layout) in (0..).zip(layouts) {
        let random = &mut Rng::with_seed(seed);
        // For each of the two files, the networks with their values.
        let files = [0, 1].map(|_| {
            let all =
                Family::ALL.into_iter().flat_map(|family| (1..64).map(move |it| (family, 8 * it)));
            all.map(|(family, first)| (family, first, random.u8(..=3), random.usize(..3)))
                .collect::<Vec<_>>()
        });
        let [countries, systems] = [0, 1].map(|file| {
            database(files[file].iter().map(|&(family, first, bits, value)| {
                (
                    network(family, first, bits),
                    layout(COUNTRIES[value], 64500 + value as u32)[file].clone(),
                )
            }))
        });
        filter.policy = load(dir.path(), &[&countries, &systems], &rules).unwrap();
        filter.filter.publish(&filter.policy, &[]).unwrap();
        for _ in 0..300 {
            let (family, n) = (Family::ALL[random.usize(..2)], random.u32(2..600));
            let [country, system] = files.each_ref().map(|all| {
                all.iter()
                    .find(|it| it.0 == family && (it.1..it.1 + (1 << it.2)).contains(&n))
                    .map(|it| it.3)
            });
            let expected = match (country.map(|it| COUNTRIES[it]), system) {
                (country, Some(1)) if country != Some("DE") => "passed: rule-pass of as",
                (Some("NL"), _) | (_, Some(2)) => "passed: rule-pass of nl",
                (Some("NZ"), _) => "passed: no-rule",
                _ => "dropped: rule-drop of others",
            };
            assert_eq!(
                filter.verdict(&Packet::udp(address(family, n), 1, 2).frame()),
                expected,
                "{seed} {n}"
            );
        }
    }
}

fn countries() -> Vec<u8> {
    let all = Family::ALL.into_iter().flat_map(|family| (0..9).map(move |n| (family, n)));
    database(all.map(|(family, n)| {
        (network(family, n, 0), json!({"country_code": COUNTRIES[n as usize % 3]}))
    }))
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_the_cause_and_a_remedy() {
    let (dir, whole) = (tempfile::tempdir().unwrap(), countries());
    let other = database([(network(Family::V4, 0, 8), json!({"is_anonymous": true}))]);
    // Both links of each of the first 100 nodes lead to the next.
    let mut endless = whole.clone();
    for (next, node) in (1..=100).zip(endless.as_chunks_mut().0) {
        *node = [0, 0, next, 0, 0, next];
    }
    for (file, location, cause) in [
        (&whole[..whole.len() / 2], "country:NL", "cut short"),
        (&whole[whole.len() / 2..], "country:NL", "damaged"),
        (b"", "country:NL", "name a whole .mmdb file"),
        (b"192.0.2.0,192.0.2.255,NL", "country:NL", "another format"),
        (&endless, "country:NL", "damaged"),
        (&other, "country:NL", "neither countries nor"),
        (&whole, "as:64500", "no autonomous systems in"),
    ] {
        let rules = rule("a", &format!("from = \"{location}\"\naction = \"drop\""));
        let error = load(dir.path(), &[file], &rules).unwrap_err();
        assert!(
            ["policy.toml: geo.files", "0.mmdb", cause].iter().all(|it| error.contains(it)),
            "{error}"
        );
    }
}

#[test]
fn mangled_files_end_in_a_result_or_an_error() {
    let (dir, random) = (tempfile::tempdir().unwrap(), &mut Rng::with_seed(1));
    let (whole, mut refused) = (countries(), 0);
    for _ in 0..60 {
        let mut file = whole.clone();
        // The records and the metadata are at the end.
        let first = if random.bool() { 0 } else { whole.len() - 250 };
        file[random.usize(first..whole.len())] = random.u8(..);
        let rules = rule("a", "from = \"country:NL\"\naction = \"drop\"");
        refused += usize::from(load(dir.path(), &[&file], &rules).is_err());
    }
    assert!(refused > 10, "{refused}");
}
