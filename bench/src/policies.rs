//! The policies whose cost per packet is measured.

pub const PORT: u16 = 9999;

/// It stays in the cache, which shows how much of a packet's cost is the wait for its bucket.
pub const SMALL_TABLE: &str = "tables.buckets = 4096\n";

/// The same for a defence.
pub const SMALL_TABLES: &str = "tables = { buckets = 4096, proven-sources = 4096, sessions = 4096, \
                                accepted-flows = 4096, challenges = 4096, bans = 1024 }\n";

/// A defence without the challenge, whose answer would spoil the frame for the next run.
pub const EVERY_FEATURE: &str = r#"
    proxies = "192.0.2.1"
    feed = [{ name = "watched", action = "block", file = "unread", mode = "observe" }]
    [[rule]]
    name = "narrow"
    from = "192.0.2.0/24"
    action = "pass"
    [[rule]]
    name = "all"
    ports = 9999
    per-source = { packets = "10/s", bytes = "1MB/s", connections = "10/s" }
    per-subnet = { packets = "1000/s", bytes = "10MB/s", connections = "1000/s" }
    total = { packets = "20000/s", bytes = "1GB/s", connections = "20000/s", handshakes = "2000/s" }
    ban = { after = 500, within = "10s", for = "1m" }
    challenge = false
    hostname = [{ match = "*.example", each.handshakes = "200/s" }]
"#;

/// The same limit on each of the last `count` ports up to [`PORT`].
pub fn rules(count: u16) -> String {
    let rule = |port| {
        format!(
            "[[rule]]\nname = \"{port}\"\nports = {port}\nper-source.packets = \"10/s burst 10\"\n"
        )
    };
    (PORT + 1 - count..=PORT).map(rule).collect()
}

pub const PLAIN: &str = "[[rule]]\nname = \"plain\"\nports = 9998\nper-source.packets = \"10/s\"\n";
pub const LOW: &str = "20000";
pub const HIGH: &str = "100M";
pub const NO_CAP: &str = "budgets.challenges = \"100M/s\"\n";

/// One limit for each source, each subnet and the total, and a ban.
pub fn one_each(measure: &str, total: &str) -> String {
    format!(
        r#"{PLAIN}
        [[rule]]
        name = "one each"
        ports = 9999
        per-source.{measure} = "10/s"
        per-subnet.{measure} = "100/s"
        total.{measure} = "{total}/s"
        ban = {{ after = 500, within = "10s", for = ["1m", "10m", "1h"], spoofable = true }}"#
    )
}

/// Nine limits and a ban on port 9999, beside the plain rule.
pub fn everything(total: &str) -> String {
    format!(
        r#"{PLAIN}
        [[rule]]
        name = "everything"
        ports = 9999
        per-source = {{ connections = "10/s", packets = "100/s", bytes = "1MB/s" }}
        per-subnet = {{ connections = "100/s", packets = "1000/s", bytes = "10MB/s" }}
        total = {{ connections = "{total}/s", packets = "{total}/s", bytes = "10GB/s" }}
        ban = {{ after = 500, within = "10s", for = ["1m", "10m", "1h"] }}"#
    )
}

pub const WEB: &str = "protocol = \"tcp\"\nports = 443\nper-source.connections = \"1000000/s\"";

/// Its names are filled in after the policy is read.
pub const SECTIONS: &str =
    "hostname = [{ match-file = \"unread\", each.handshakes = \"100000000/s\" }]";
