//! Random lists, from a fixed seed.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::{Select, read, reading};
use crate::range::AddressRange;

/// What comes before the rows, a row, what comes between rows, and what comes after them.
const SHAPES: [[&str; 4]; 11] = [
    ["", "RANGE", "\n", ""],
    ["; list\n", "RANGE ; SBL1", "\n", "\n; EOF"],
    ["", "RANGE\t3", "\n", "\n"],
    ["", "\"Some, name\",RANGE,NZ", "\n\n", ""],
    ["Start;End;Note\n", "FIRST;LAST;x", "\n", ""],
    ["reporter\tnetwork\n", "10.0.0.1\tRANGE", "\n", ""],
    ["create s hash:net\n", "add s RANGE timeout 5", "\n", ""],
    ["", "deny RANGE; # why", "\n", ""],
    ["{\"a\": {\"b\": [\n", "\"RANGE\"", ",\n", "]}}"],
    ["[", "{\"first\": \"FIRST\", \"last\": \"LAST\"}", ",", "]"],
    ["", "{\"cidr\": \"RANGE\", \"id\": 24}", "\n", "\n"],
];

/// The pieces that the reader's rules turn on.
const PIECES: [&str; 44] = [
    "192.0.2.0",
    "192.0.2.255",
    "255.255.255.0",
    "0.0.0.0",
    "::",
    "2001:db8::",
    "24",
    "256",
    "0",
    "/",
    "-",
    "–",
    ":",
    ".",
    ",",
    ";",
    "|",
    "\t",
    " ",
    "\n",
    "\r",
    "\"",
    "#",
    "/*",
    "*/",
    "[",
    "]",
    "{",
    "}",
    "\\",
    "é",
    "\u{feff}",
    "ip",
    "start",
    "end",
    "mask",
    "count",
    "deny ",
    "add s ",
    "create s hash:ip netmask ",
    "{\"ip\":",
    "\"::1\"",
    "\"::1\":",
    "null",
];

fn range() -> impl Strategy<Value = AddressRange> {
    let v4 = || any::<u32>().prop_map(|bits| IpAddr::from(Ipv4Addr::from_bits(bits)));
    let v6 = || any::<u128>().prop_map(|bits| IpAddr::from(Ipv6Addr::from_bits(bits)));
    let between = |(a, b): (IpAddr, IpAddr)| AddressRange::new(a.min(b), a.max(b)).unwrap();
    let prefix = |(address, length)| format!("{address}/{length}").parse().unwrap();
    prop_oneof![
        v4().prop_map(AddressRange::from),
        v6().prop_map(AddressRange::from),
        (v4(), 0..=32).prop_map(prefix),
        (v6(), 0..=128).prop_map(prefix),
        (v4(), v4()).prop_map(between),
        (v6(), v6()).prop_map(between),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_shape_reads_back(
        ranges in vec(range(), 1..8),
        [head, row, between, tail] in select(&SHAPES),
        line_end in select(&["\n", "\r\n", "\r"]),
        upper_case: bool,
    ) {
        let rows = ranges.iter().map(|range| {
            row.replace("RANGE", &range.to_string())
                .replace("FIRST", &range.first().to_string())
                .replace("LAST", &range.last().to_string())
        });
        let text = [head, &rows.collect::<Vec<_>>().join(between), tail].concat();
        let text = if upper_case { text.to_uppercase() } else { text }.replace('\n', line_end);
        let reading = reading(&text);
        prop_assert_eq!((reading.ranges, reading.bad_lines), (ranges, Vec::new()), "{}", text);
    }

    #[test]
    fn any_text_is_read_or_refused_in_words(texts in vec(vec(select(&PIECES), 0..24), 20)) {
        for text in texts.iter().map(|pieces| pieces.concat()) {
            match read(&text, &Select::default()) {
                Ok(reading) => {
                    let lines = 1..=text.split(['\n', '\r']).count();
                    prop_assert!(reading.bad_lines.iter().all(|bad| lines.contains(&bad.line)));
                }
                Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
            }
        }
    }

    #[test]
    fn the_quick_path_agrees_with_the_standard_parser(text in "([0-3]?[0-9]{0,2}\\.){3}[0-9]{1,3}") {
        let expected = text.parse::<IpAddr>().ok().map(AddressRange::from);
        prop_assert_eq!(AddressRange::from_plain_v4(&text), expected);
    }
}
