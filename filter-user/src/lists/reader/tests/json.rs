use super::{assert_reads, assert_refused, assert_skips, selected};

#[test]
fn entries_are_found_at_any_depth() {
    for text in [
        r#"["192.0.2.0\/24"]"#,
        "// saved today\n{\"a\": [{\"b\": {\"c\": [\" 192.0.2.0/24 \"]}}]}",
        r#"{"version": "1.0.0.0", "time": "10:20:30", "prefixes": ["192.0.2.0/24"]}"#,
        r#"{"192.0.2.0/24": {"score": 9}}"#,
        r#"[{"reporter": "10.0.0.1", "ipPrefix": "192.0.2.0/24"}]"#,
        r#"[{"startAddress": "192.0.2.0", "endAddress": "192.0.2.255"}]"#,
        r#"[{"ip": "192.0.2.0", "prefix": 24}]"#,
        r#"[{"network": "192.0.2.0", "netmask": "255.255.255.0"}]"#,
        r#"[["192.0.2.0/24", "spam"]]"#,
        "{\"cidr\": \"192.0.2.0/24\"}\r\r{\"type\": \"metadata\", \"size\": 85741}\r",
        "{\n\"a\": 1\n}\n{\n\"cidr\": \"192.0.2.0/24\"\n}",
    ] {
        assert_reads(text, "192.0.2.0/24");
    }
    assert_reads(r#"{"ipv4": "192.0.2.1", "ipv6": "::1"}"#, "192.0.2.1 ::1");
}

#[test]
fn faulty_and_ambiguous_records_are_reported_by_line() {
    for (record, cause) in [
        (r#""192.0.2.300""#, "not an address"),
        (r#""nonsense""#, "not an address"),
        (r#"{"ip": 3221225985}"#, "not an address"),
        (r#"{"src": "192.0.2.1", "dst": "192.0.2.9"}"#, "either could be"),
        (r#"{"ip": "192.0.2.0", "prefix": null}"#, "unclear"),
        (r#"{"start": "192.0.2.0"}"#, "one end"),
        (r#"["192.0.2.0", "192.0.2.255"]"#, "one network or separate"),
        (r#"{"192.0.2.0": "192.0.2.255"}"#, "maps one address"),
        (r#"{"excluded": ["192.0.2.1"]}"#, "exception"),
    ] {
        assert_skips(&format!("[\"::1\",\n{record}]"), "::1", 2, cause);
    }
    assert_skips(
        r#"{"ip": "192.0.2.1", "as": {"network": "192.0.0.0/8"}}"#,
        "192.0.2.1",
        1,
        "describe",
    );
    assert_skips(r#"{"asker": "10.0.0.1", "data": ["192.0.2.1"]}"#, "192.0.2.1", 1, "describe");
    assert_skips("[\"::1\"]\n[\"::2\", oops]\n[\"::3\"]", "::1 ::3", 2, "not JSON");
}

#[test]
fn json_that_is_cut_off_anywhere_is_refused() {
    let text = r#"{"a": [{"ip": "192.0.2.1"}, {"ip": "192.0.2.2"}], "b": {}}"#;
    for end in 1..text.len() {
        assert_refused(&text[..end], "cut off at line 1");
        assert_refused(&format!("{text}\n{}", &text[..end]), "cut off at line 2");
    }
}

#[test]
fn json_that_is_no_list_is_refused() {
    assert_refused("# c\n[\"::1\",\n]", "broken at line 3");
    assert_refused("```json\n[\"::1\"]\n```", "before its JSON");
    assert_refused(r#"{"error": "slow down"}"#, "slow down");
    assert_refused(&"[".repeat(100_000), "deeper than 64");
    assert_reads(&format!("{}\"::1\"{}", "[".repeat(64), "]".repeat(64)), "::1");
}

const REGIONS: &str = r#"[
    {"cidrs": [{"cidr": "::1", "tags": ["a", "b"]}, {"cidr": "::2", "region": "west"}], "region": "east"},
    {"region": "west", "id": 7, "live": true, "cidrs": ["::3"]},
    {"::4": {"id": 8}}
]"#;

#[test]
fn select_heeds_the_nearest_object_with_the_field() {
    for (pairs, expected) in [
        (&[("region", "east")][..], "::1"),
        (&[("Region", "WEST")], "::2 ::3"),
        (&[("region", "east"), ("region", "west")], "::1 ::2 ::3"),
        (&[("region", "west"), ("live", "true")], "::3"),
        (&[("tags", "b")], "::1"),
        (&[("id", "8")], "::4"),
    ] {
        assert_eq!(selected(REGIONS, pairs), expected, "{pairs:?}");
    }
}

#[test]
fn a_select_that_misses_says_what_exists() {
    for (text, pairs, cause) in [
        (REGIONS, &[("zone", "east")][..], "`region`, `tags`"),
        (
            REGIONS,
            &[("region", "east"), ("region", "vest")],
            "`vest`; select one that exists, such as `east`, `west`",
        ),
        (REGIONS, &[("region", "east"), ("id", "7")], "all that `select` asks for"),
        ("::1", &[("region", "east")], "these have none"),
    ] {
        let error = selected(text, pairs);
        assert!(error.contains(cause), "{error}");
    }
}
