mod generated;
mod json;
mod lines;
mod marks;
mod shapes;

use super::{Reading, Select, read, tally::MAX_REPORTED};
use crate::lists::{List, MAX_ENTRIES};

#[track_caller]
fn reading(text: &str) -> Reading {
    read(text, &Select::default()).unwrap_or_else(|error| panic!("{text:?}: {error}"))
}

fn shown(reading: &Reading) -> String {
    reading.ranges.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

/// Checks the entries, and that nothing is skipped.
#[track_caller]
fn assert_reads(text: &str, expected: &str) {
    let reading = reading(text);
    assert_eq!((shown(&reading).as_str(), &reading.bad_lines[..]), (expected, &[][..]), "{text:?}");
}

/// Checks the entries, and the one line that is skipped.
#[track_caller]
fn assert_skips(text: &str, expected: &str, line: usize, cause: &str) {
    let reading = reading(text);
    assert_eq!((shown(&reading).as_str(), reading.skipped), (expected, 1), "{text:?}: {reading:?}");
    let bad = &reading.bad_lines[0];
    assert!(bad.line == line && bad.error.contains(cause), "{text:?}: {bad:?}");
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let error = read(text, &Select::default()).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

/// The entries, or the error.
fn selected(text: &str, pairs: &[(&str, &str)]) -> String {
    let mut select = Select::default();
    for &(field, value) in pairs {
        select.0.entry(field.to_owned()).or_default().push(value.to_owned());
    }
    read(text, &select).map_or_else(|error| error.to_string(), |reading| shown(&reading))
}

#[test]
fn what_is_no_list_is_refused_as_what_it_is() {
    for (bytes, cause) in [
        (&b"\n<!DOCTYPE html>\n<pre>\n192.0.2.1\n</pre>"[..], "HTML"),
        (b"Warning: no cache\n<HTML>\n192.0.2.1\n", "HTML"),
        (b"<?xml version=\"1.0\"?><Error/>", "XML"),
        (b"\x1f\x8b\x08\x00\x00\x00", "compressed"),
        (b"PK\x03\x04\x14\x00", "compressed"),
        (b"\x7fELF\x02\x01\x01\x00\x00\n192.0.2.1\n", "binary"),
        (b"1\x009\x002\x00.\x000\x00", "UTF-16"),
        (b"192.0.2.1\n/* old\n192.0.2.2", "comment on line 2 never ends"),
    ] {
        assert_refused(&String::from_utf8_lossy(bytes), cause);
    }
}

#[test]
fn a_list_may_be_empty() {
    for text in ["", "\n\n", "# nothing today\n", "ip,score\n", "[]", "{\"prefixes\": []}"] {
        assert_reads(text, "");
    }
}

#[test]
fn a_file_of_rubbish_is_counted_not_stored() {
    let reading = reading(&"x\n".repeat(1000));
    assert_eq!((reading.skipped, reading.bad_lines.len()), (1000, MAX_REPORTED));
}

#[test]
fn the_entry_limit_is_exact() {
    let full = "1.1.1.1\n".repeat(MAX_ENTRIES);
    assert_eq!(reading(&full).ranges.len(), MAX_ENTRIES);
    assert_refused(&(full + "::1"), "more than 5000000 entries");
}

#[test]
fn a_file_is_not_used_against_its_own_words() {
    let allows = reading("allow 192.0.2.0/24;\n");
    assert!(allows.check_suits(List::Allow).is_ok() && allows.check_suits(List::Block).is_err());
    assert!(reading("deny 192.0.2.1;\n").check_suits(List::Allow).is_err());
    assert!(reading("192.0.2.1\n").check_suits(List::Allow).is_ok());
    for mixed in [
        "allow 192.0.2.1;\ndeny 192.0.2.0/24;",
        "ip,action\n192.0.2.1,ALLOW\n192.0.2.2,drop",
        "add whitelist 192.0.2.1\nadd bad 192.0.2.2",
        r#"{"allow": ["192.0.2.1"], "deny": ["192.0.2.2"]}"#,
        r#"[{"ip": "192.0.2.1", "action": "allow"}, {"ip": "192.0.2.2", "action": "block"}]"#,
    ] {
        assert_refused(mixed, "two lists in one");
    }
}
