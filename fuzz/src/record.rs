//! A fleet's records, which anyone with its credentials may have written.

use floodwall::fleet::{Author, Edit, Millis, Record};

const NOW: Millis = 1_800_000_000_000;
/// The fields of a sound record.
const FIELDS: [(&str, &str); 11] = [
    ("address", r#""192.0.2.0/24""#),
    ("stamp", "1800000000000"),
    ("expires_at", "null"),
    ("keep_until", "null"),
    ("removed", "false"),
    ("comment", "null"),
    ("tag", r#""manual""#),
    ("list", r#""block""#),
    ("host", r#""1f""#),
    ("origin", r#""web1""#),
    ("version", "1"),
];

/// Few inputs are whole records, so each is also read as the values of one, a line each.
pub fn read(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.lines();
    let fields = FIELDS.map(|(name, sound)| {
        format!(r#""{name}":{}"#, lines.next().filter(|it| !it.is_empty()).unwrap_or(sound))
    });
    for bytes in [input, format!("{{{}}}", fields.join(",")).as_bytes()] {
        match Record::decode(bytes, NOW) {
            Ok(record) => check(&record),
            Err(why) => assert!(!why.contains(char::is_control), "the log would get {why:?}"),
        }
    }
}

fn check(record: &Record) {
    // Hosts store it as JSON, and send that again if the bucket is lost.
    assert_eq!(resent(record, NOW).as_ref(), Ok(record));
    assert!(record.is_live(NOW) || record.ends_at().is_some(), "it would never leave the bucket");

    let by = Author { id: "0".parse().unwrap(), name: "web2".parse().unwrap() };
    let later = NOW.max(record.stamp + 1);
    for edit in [Edit::Remove, Edit::Add { comment: None, expires_at: None, if_different: false }] {
        let answer = Record::new(record.key(), edit, &by, later, Some(record));
        assert!(answer.replaces(record, later), "it cannot be undone");
        assert_eq!(resent(&answer, later), Ok(answer), "other hosts would skip its undoing");
    }
}

fn resent(record: &Record, stored_at: Millis) -> Result<Record, String> {
    Record::decode(&serde_json::to_vec(record).unwrap(), stored_at)
}
