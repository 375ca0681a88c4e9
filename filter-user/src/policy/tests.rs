use super::*;

fn parse(text: &str) -> Result<Checked> {
    Policy::parse(
        &Source { name: "p.toml".to_owned(), text: text.to_owned() },
        Duration::from_millis(4),
    )
}

fn rule(keys: &str) -> String {
    format!("[[rule]]\nname = \"a\"\n{keys}\n")
}

const EVERY_KEY: &str = r#"
interfaces = ["eth0", "7", "en*"]
inside = "tap*"
mode = "Observe"
attach = "generic"
invalid = "pass"
allow = ["192.0.2.0/24"]
block = "2001:db8:bad::/48"
proxies = ["10.0.0.5", "@cdn"]
nat64-prefixes = ["2001:db8:64::/96", "64:ff9b:1::/48"]
budgets = { dhcp = "5/s" }
tables = { buckets = 1000 }
geo.files = ["country.mmdb", "/asn.mmdb"]

[[rule]]
name = "odd"
tcp-flags = { set = "SYN", clear = ["ack", "rst"] }
length = ["0-80", 1500]
fragment = false
payload = [{ hex = "0xFF 0a" }, { offset = 7, hex = "1234", mask = "ff:3f" }]
from = ["Country:nl", "as:AS64500", "192.0.2.0/23"]
not-from = ["as:64501", "@cdn"]
action = "drop"

[[tunnel]]
from = ["198.51.100.1", "2001:db8:7::/127"]

[[rule]]
name = "ping"
interfaces = ["tap1*", "eth0"]
icmp-types = [8, "128-129"]
payload = { offset = 120, hex = "0000000000000010" }
action = "drop"

[[rule]]
name = "ssh"
protocol = "TCP"
ports = 22
source-ports = ["1024-65535"]
ttl = ["32-128", 255]
from = ["198.51.100.0/24"]
to = ["10.0.0.1-10.0.0.9"]
mode = "observe"
action = "pass"

[[rule]]
name = "web"
ports = [80, "8000-8099"]
source-prefix = { ipv6 = 56 }
per-source = { connections = "600/min burst 100", packets = "50000/s", bytes = "200Mbit/s burst 10MB" }
per-subnet = { connections = "200/s", open = 900 }
application = "QUIC"
subnet-prefix = { ipv4 = 22 }
per-destination = { packets = "20k/s", open = 5000 }
destination-prefix = { ipv6 = 64 }
total = { connections = "20000/s", bytes = "1Gbit/s" }
challenge = false
ban = { after = 500, within = "10s", for = ["1m", "10m", "1H"], forgive-after = "7d" }

[[feed]]
name = "cdn"
action = "match"
url = "https://example.com/ranges.json"
select = { service = "CLOUDFRONT", zone = [1, 2], live = true }
refresh = "12h"

[[feed]]
name = "bad"
action = "Block"
file = "lists/bad.txt"
mode = "observe"
include-private = true
max-coverage = "40%"
max-change = 100
"#;

#[test]
fn a_printed_policy_reads_back_the_same() {
    for text in ["", EVERY_KEY] {
        let Checked { policy, warnings } = parse(text).unwrap();
        assert_eq!(warnings, [""; 0]);
        assert_eq!(parse(&policy.to_toml().unwrap()).unwrap().policy, policy);
    }
}

#[test]
fn built_in_rules_follow_the_users_unless_switched_off() {
    let names = |text: &str| -> Vec<_> {
        parse(text).unwrap().policy.rules.into_iter().map(|rule| rule.name).collect()
    };
    let own = rule("action = \"pass\"");
    assert_eq!(names(&own), ["a", "builtin-tcp", "builtin-udp", "builtin-icmp", "builtin-other"]);
    assert_eq!(names(&format!("builtin-rules = false\n{own}")), ["a"]);
}

#[test]
fn the_digest_follows_meaning_not_layout() {
    let digest = |text: &str| parse(text).unwrap().policy.digest().unwrap();
    assert_eq!(digest(EVERY_KEY), digest(&format!("# note\n{EVERY_KEY}").replace('\n', "\r\n")));
    assert_ne!(digest(EVERY_KEY), digest(&EVERY_KEY.replace("600/min", "601/min")));
}

#[test]
fn errors_name_the_file_line_key_and_remedy() {
    let twice = rule("action = \"drop\"").repeat(2);
    for (text, place, remedy) in [
        ("\nmode = \"on\"", "2: mode:", "\"enforce\" or \"observe\""),
        ("mode = enforce", "1: `mode`, column 8:", "not TOML"),
        ("interface = \"eth0\"", "1: interface:", "did you mean `interfaces`?"),
        ("MODE = \"observe\"", "1: MODE:", "did you mean `mode`?"),
        ("firewall = true", "1: firewall:", "expected one of `interfaces`"),
        ("block = [\n\"10.0.0.1\",\n\"10.0.0.0/40\"]", "3: block:", "0 to 32"),
        ("[rule]\nname = \"a\"", "1: rule:", "[[rule]]"),
        ("[tables]\nbuckets = 1", "2: tables.buckets:", "from 64"),
        ("[[rule]]\naction = \"drop\"", "1: rule.name:", "add one"),
        (&twice, "5: rule.name:", "rename one"),
        (&twice.replace("\"a\"", "\"builtin-tcp\""), "2: rule.name:", "builtin-rules = false"),
        (&rule(""), "1: rule `a`:", "add an `action`"),
        (&rule("per_source = {}"), "3: rule.per_source:", "`per-source`"),
        (&rule("per-source = {}"), "3: rule.per-source:", "add `packets`"),
        (&rule("per-source = \"5/s\""), "3: rule.per-source:", "{ packets ="),
        (&rule("per-source = { packets = 5 }"), "3: rule.per-source.packets:", "\"100/s\""),
        (&rule("[rule.per-source]\n\nbytes = \"5/s\""), "5: rule.per-source.bytes:", "unit"),
        (&rule("per-source.packets = \"5\""), "3: rule.per-source.packets:", "\"100/s\""),
        (&rule("ports = [70000]"), "3: rule.ports:", "up to 65535"),
        (&rule("ports = []\naction = \"drop\""), "3: rule.ports:", "remove the key"),
        (&rule("protocol = \"icmp\"\nports = [1]"), "4: rule.ports:", "tcp or udp"),
        (
            &rule("action = \"drop\"\nper-source = { packets = \"1/s\" }"),
            "3: rule.action:",
            "not both",
        ),
        (
            &rule("action = \"drop\"\nsource-prefix = { ipv4 = 24 }"),
            "4: rule.source-prefix:",
            "no effect",
        ),
        (
            &rule("protocol = \"icmp\"\nper-source = { connections = \"1/s\" }"),
            "4: rule.per-source.connections:",
            "`packets` instead",
        ),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("p.toml:{place}")) && error.contains(remedy),
            "{text}\n{error}"
        );
    }
}

#[test]
fn limits_and_bans_that_cannot_work_are_refused_with_a_remedy() {
    let banning = |limit: &str, keys: &str| format!("per-source.{limit}\nban = {{ {keys} }}");
    let ladder = |keys: &str| banning("connections = \"5/s\"", keys);
    let usual = "after = 5, within = \"1s\", for = \"1m\"";
    for (keys, key, remedy) in [
        ("action = \"drop\"\ntotal.packets = \"1/s\"".to_owned(), "action", "or `total`"),
        (
            "protocol = \"udp\"\napplication = \"dns\"\ntotal.connections = \"1/s\"".to_owned(),
            "total.connections",
            "`packets`",
        ),
        (
            "total.packets = \"1/s\"\nsubnet-prefix.ipv4 = 8".to_owned(),
            "subnet-prefix",
            "`per-subnet`",
        ),
        (
            "per-subnet.packets = \"1/s\"\nsubnet-prefix.ipv4 = 33".to_owned(),
            "subnet-prefix",
            "1 to 32",
        ),
        (
            "per-source.packets = \"1/s\"\nchallenge = true".to_owned(),
            "challenge",
            "`total` on TCP",
        ),
        (
            "per-source.packets = \"1/s\"\nper-subnet.packets = \"9/s\"\nsubnet-prefix.ipv6 = 96"
                .to_owned(),
            "per-subnet",
            "shorten",
        ),
        (
            "total.packets = \"1/s\"\ndestination-prefix.ipv4 = 8".to_owned(),
            "destination-prefix",
            "`per-destination`",
        ),
        (format!("action = \"drop\"\nban = {{ {usual} }}"), "ban", "add one"),
        (banning("bytes = \"1MB/s\"", usual), "ban", "add one"),
        (banning("packets = \"1/s\"", usual), "ban", "spoofable = true"),
        (ladder("after = 5"), "ban", "it needs `after`, `within` and `for`"),
        (ladder(&usual.replace('5', "0")), "ban.after", "use 1 to"),
        (ladder(&usual.replace("\"1s\"", "10")), "ban.within", "a number and a unit"),
        (ladder(&usual.replace("1s", "99d")), "ban.within", "to 30d"),
        (
            ladder(&usual.replace("\"1m\"", "[\"1h\", \"1m\"]")),
            "ban.for",
            "shortest to the longest",
        ),
        (ladder(&usual.replace("\"1m\"", "[]")), "ban.for", "1 to 8"),
    ] {
        let error = parse(&rule(&keys)).unwrap_err().to_string();
        assert!(
            error.contains(&format!(": rule.{key}: ")) && error.contains(remedy),
            "{keys}\n{error}"
        );
    }
}

#[test]
fn feeds_that_cannot_work_are_refused_with_a_remedy() {
    let feed = |keys: &str| format!("[[feed]]\nname = \"a\"\n{keys}\n");
    let blocking = |keys: &str| feed(&format!("action = \"block\"\n{keys}"));
    let file = "file = \"f\"";
    for (text, key, remedy) in [
        (feed(file), "feed.action", "\"block\", \"allow\" or \"match\""),
        (blocking(""), "feed", "a `url` or a `file`"),
        (blocking("url = \"http://example.com/\""), "feed.url", "use https://"),
        (blocking("url = \"example.com/list\""), "feed.url", "write it like"),
        (blocking(file).repeat(2), "feed.name", "rename one"),
        (blocking(file).replace("[[feed]]", "[feed]"), "feed", "[[feed]]"),
        (blocking("file = \"f\"\nmax-coverage = 40"), "feed.max-coverage", "\"100%\""),
        (blocking("file = \"f\"\nrefresh = \"1ms\""), "feed.refresh", "1s or more"),
        (feed("action = \"allow\"\nfile = \"f\"\nmode = \"observe\""), "feed.mode", "remove it"),
        (format!("allow = \"@a\"\n{}", blocking(file)), "allow", "action = \"allow\""),
        (rule("ttl = \"0-256\"\naction = \"drop\""), "rule.ttl", "up to 255"),
        ("nat64-prefixes = \"64:ff9b::/95\"".to_owned(), "nat64-prefixes", "/64 or /96"),
        (feed("action = \"allow\"\nfile = \"f\"\nreplies = \"drop\""), "feed.replies", "remove it"),
        (rule("from = \"@b\"\naction = \"drop\""), "rule.from", "add a [[feed]]"),
    ] {
        let error = parse(&text).unwrap_err().to_string();
        assert!(error.contains(&format!(": {key}: ")) && error.contains(remedy), "{text}\n{error}");
    }
    let unused = parse(&feed("action = \"match\"\nfile = \"f\"")).unwrap().warnings;
    assert!(unused.len() == 1 && unused[0].contains("nothing uses it"), "{unused:?}");
}

#[test]
fn conditions_that_cannot_work_are_refused_with_a_remedy() {
    for (keys, key, remedy) in [
        ("length = 65536", "length", "up to 65535"),
        ("icmp-types = \"echo\"", "icmp-types", "a number up to 255"),
        ("icmp-types = 8\nprotocol = \"udp\"", "icmp-types", "use icmp"),
        ("ports = 1\nicmp-types = 8", "ports", "tcp or udp"),
        ("tcp-flags.set = \"syn\"\nprotocol = \"udp\"", "tcp-flags", "use tcp"),
        ("tcp-flags.set = \"sin\"", "tcp-flags.set", "fin, syn, rst"),
        ("tcp-flags = [\"syn\", \"fin\"]", "tcp-flags", "set = ["),
        ("tcp-flags = {}", "tcp-flags", "names no flag"),
        ("tcp-flags = { set = \"syn\", clear = \"syn\" }", "tcp-flags", "remove it from one"),
        ("payload.hex = \"fff\"", "payload.hex", "odd number of digits"),
        ("payload.hex = \"f f\"", "payload.hex", "two hex digits"),
        ("payload.hex = \"fg\"", "payload.hex", "no hex digit"),
        ("payload.hex = \"\"", "payload.hex", "no bytes"),
        ("payload.hex = 0x10", "payload.hex", "in quotes"),
        ("payload = \"ff\"", "payload", "offset = 0"),
        ("payload = []", "payload", "remove the key"),
        ("payload = { offset = 127, hex = \"ffff\" }", "payload", "first 128"),
        ("payload = { offset = 4294967295, hex = \"ff\" }", "payload", "lower `offset`"),
        ("payload = { hex = \"ff\", mask = \"ffff\" }", "payload", "as many bytes"),
        ("payload = { hex = \"ff\", mask = \"0f\" }", "payload", "widen the mask"),
        ("from = \"country:XY\"", "from", "ISO 3166"),
        ("from = \"country:uk\"", "from", "country:GB"),
        ("not-from = \"NL\"", "not-from", "country:NL"),
        ("from = \"as:x\"", "from", "its number"),
        ("from = \"country:NL\"", "from", "add a [geo] section"),
        ("to = \"country:NL\"", "to", "`from` and `not-from`"),
    ] {
        let error = parse(&rule(&format!("{keys}\naction = \"drop\""))).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("p.toml:3: rule.{key}: ")) && error.contains(remedy),
            "{keys}\n{error}"
        );
    }
}

#[test]
fn rules_that_cannot_match_are_warned_of() {
    let warnings = |rules: &[&str]| {
        let numbered = rules.iter().enumerate();
        let rules = numbered
            .map(|(i, keys)| format!("[[rule]]\nname = \"r{i}\"\naction = \"drop\"\n{keys}\n"));
        parse(&format!("allow = [\"10.0.0.0/8\"]\n{}", rules.collect::<String>())).unwrap().warnings
    };
    for dead in [
        &["protocol = \"tcp\"", "protocol = \"tcp\"\nports = [22]"][..],
        &["ports = [80]", "ports = [81]", "protocol = \"udp\"\nports = [\"80-81\"]"],
        &["from = \"192.0.2.0/24\"", "from = \"192.0.2.7\"\nports = [1]"],
        &["from = \"192.0.2.1\"\nto = \"2001:db8::1\""],
        &["from = \"10.1.0.0/16\""],
        &["ttl = \"0-30\"", "ttl = 7"],
        &["tcp-flags.set = \"syn\"", "tcp-flags.set = [\"syn\", \"fin\"]"],
        &["payload = [{ hex = \"01\" }, { hex = \"02\" }]", "payload.hex = \"02\""],
        &["from = \"192.0.2.7\"\nnot-from = \"192.0.2.0/24\""],
        &["protocol = \"udp\"\nlength = \"0-28\"\npayload.hex = \"01\""],
    ] {
        let warnings = warnings(dead);
        let expected = format!("rule `r{}`: it can never match", dead.len() - 1);
        assert!(warnings.len() == 1 && warnings[0].contains(&expected), "{dead:?}: {warnings:?}");
    }
    for alive in [
        &["protocol = \"tcp\"", "ports = [22]"][..],
        &["ports = [\"0-65535\"]", ""],
        &["from = \"192.0.2.7\"", "from = \"192.0.2.0/24\""],
        &["source-ports = [53]", "protocol = \"udp\""],
        &["ttl = \"0-30\"", "ttl = \"30-31\""],
        &["tcp-flags.set = \"syn\"", "tcp-flags.clear = \"ack\""],
        &["payload.hex = \"01\"", "payload.hex = \"02\"", "fragment = true", ""],
        &["not-from = \"192.0.2.0/24\"", "ports = 1"],
        &["protocol = \"udp\"\nlength = 29\npayload.hex = \"01\""],
    ] {
        assert_eq!(warnings(alive), [""; 0], "{alive:?}");
    }
}

#[test]
fn too_many_rules_are_refused() {
    let rules =
        (0..2001).map(|i| format!("[[rule]]\nname = \"r{i}\"\nports = {i}\naction = \"drop\"\n"));
    assert!(
        parse(&rules.collect::<String>()).unwrap_err().to_string().contains("the most is 2000")
    );
}

#[test]
fn open_and_application_are_refused_where_they_could_not_work() {
    for (keys, remedy) in [
        ("per-source.open = \"100/s\"", "put a rate under `connections`"),
        ("total.open = 0", "from 1 to 1000000"),
        ("total.open = 1000001", "from 1 to 1000000"),
        ("protocol = \"udp\"\nper-source.open = 5", "only TCP connections"),
        ("protocol = \"tcp\"\napplication = \"dns\"\ntotal.packets = \"9/s\"", "limits on UDP"),
        ("application = \"dns\"\naction = \"pass\"", "limits on UDP"),
        ("application = \"http3\"\ntotal.packets = \"9/s\"", "\"quic\""),
        ("protocol = \"tcp\"\ntotal.open = 5\nchallenge = false", "no effect"),
    ] {
        let error = format!("{:#}", parse(&rule(keys)).unwrap_err());
        assert!(error.contains(remedy), "{keys}: {error}");
    }
}

#[test]
fn the_most_udp_rules_with_totals_fit_although_not_all_can_truncate() {
    let limits =
        "per-source.packets = \"9/s\"\nper-subnet.packets = \"9/s\"\ntotal.packets = \"9/s\"";
    let rule =
        |n| format!("[[rule]]\nname = \"r{n}\"\nprotocol = \"udp\"\nports = {n}\n{limits}\n");
    let policy = parse(&(1..1990).map(rule).collect::<String>()).unwrap().policy;
    crate::tables::check_fit(&policy).unwrap();
}

#[test]
fn the_autopilot_follows_the_policys_mode_and_the_built_in_rules_unless_it_is_told() {
    for (text, expected) in [
        ("", AutoMode::Enforce),
        ("mode = \"observe\"", AutoMode::Observe),
        ("builtin-rules = false", AutoMode::Off),
        ("builtin-rules = false\nauto.mode = \"Enforce\"", AutoMode::Enforce),
        ("mode = \"observe\"\nauto.mode = \"enforce\"", AutoMode::Observe),
        ("[auto]\nmode = \"off\"", AutoMode::Off),
    ] {
        let policy = parse(text).unwrap().policy;
        assert_eq!(policy.auto_mode(), expected, "{text}");
        assert_eq!(parse(&policy.to_toml().unwrap()).unwrap().policy, policy, "{text}");
    }
}

#[test]
fn an_exception_covers_its_port_at_one_address_or_at_all() {
    let text =
        "auto.except = [\" UDP/5060\", \"[2001:db8::1]:tcp/443\", \"::ffff:192.0.2.1:tcp/80\"]";
    let auto = parse(text).unwrap().policy.auto;
    let excepts = |name: &str| auto.excepts(name.parse().unwrap());
    assert!(
        ["192.0.2.9:udp/5060", "2001:db8::1:tcp/443", "192.0.2.1:tcp/80"].into_iter().all(excepts)
    );
    assert!(!["tcp/5060", "tcp/443", "192.0.2.2:tcp/80", "host"].into_iter().any(excepts));
}
