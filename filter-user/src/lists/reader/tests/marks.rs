//! Files whose words reverse or narrow their entries.

use super::{Select, assert_reads, read};
use crate::lists::List;

/// Checks that the file cannot block 203.0.113.7, and that it says why.
#[track_caller]
fn assert_spares(text: &str, cause: &str) {
    let upper_case = text.to_uppercase().replace("FALSE", "false").replace("TRUE", "true");
    for text in [text.to_owned(), text.replace('\n', "\r\n"), upper_case] {
        let reading = read(&text, &Select::default());
        let said = match reading.and_then(|it| it.check_suits(List::Block).map(|()| it)) {
            Err(error) => error.to_string(),
            Ok(reading) => {
                let spared = "203.0.113.7".parse().unwrap();
                assert!(
                    !reading.ranges.iter().any(|it| it.contains(spared)),
                    "{text:?}: {reading:?}"
                );
                format!("{:?}", reading.bad_lines)
            }
        };
        assert!(said.contains(cause), "{text:?}: {said}");
    }
}

#[test]
fn a_file_that_allows_some_addresses_and_denies_others_is_refused() {
    for text in [
        "203.0.113.7 ALLOW\n198.51.100.1 DENY",
        "203.0.113.7 OK\n198.51.100.1 REJECT",
        "203.0.113.7\tOK our partner\n198.51.100.1\tREJECT spam",
        "203.0.113.7;allow\n198.51.100.1;deny",
        "203.0.113.7 ; whitelist\n198.51.100.1 ; spam",
        "203.0.113.7,2024-01-02,trusted\n198.51.100.1,2024-01-02,spam",
        "sshd: 203.0.113.7 : allow\nsshd: 198.51.100.1 : deny",
        "allow:\n  - 203.0.113.7\ndeny:\n  - 198.51.100.1",
        "deny:\n  - 198.51.100.1\nallow:\n  ipv4:\n    - 203.0.113.7",
        "allow: 203.0.113.7\ndeny: 198.51.100.1",
        "[whitelist]\n203.0.113.7\n[blacklist]\n198.51.100.1",
        "allow = [\n\"203.0.113.7\",\n]\ndeny = [\n\"198.51.100.1\",\n]",
        "- ip: 203.0.113.7\n  action: allow\n- ip: 198.51.100.1\n  action: deny",
        "allow,deny\n203.0.113.7,\n,198.51.100.1",
        "ip,allowed\n203.0.113.7,true\n198.51.100.1,",
        r#"{"203.0.113.7": "allow", "198.51.100.1": "deny"}"#,
        r#"[{"ip": "203.0.113.7", "isWhitelisted": true}, {"ip": "198.51.100.1"}]"#,
    ] {
        assert_spares(text, "two lists in one");
    }
    assert_spares("sshd: 203.0.113.7 : allow", "among other words");
    assert_spares("sshd: 203.0.113.7 : allow\nftpd: 203.0.113.7 : allow", "says to allow");
    assert_spares("geo $trusted {\n default 0;\n 203.0.113.7 1;\n}", "says to allow");
}

#[test]
fn an_entry_that_is_switched_off_is_skipped() {
    for text in [
        "geo $bad {\n default 0;\n 203.0.113.7 0;\n 198.51.100.1 1;\n}",
        "geo $limit { 203.0.113.7 0; default 1; }",
        "203.0.113.7 0;\n198.51.100.1 1;",
        "203.0.113.7,0\n198.51.100.1,1",
        "203.0.113.7 no\n198.51.100.1 yes",
        "203.0.113.7,removed\n198.51.100.1,added",
        "block:\n- 198.51.100.1\nexcept:\n- 203.0.113.7",
        "ip,blocked\n203.0.113.7,false\n198.51.100.1,true",
        r#"[{"ip": "203.0.113.7", "enabled": false}, {"ip": "198.51.100.1"}]"#,
        "/ip firewall address-list\nadd address=203.0.113.7 \\\n    disabled=yes list=bad",
    ] {
        assert_spares(text, "switched off");
    }
}

#[test]
fn the_rules_of_firewalls_are_skipped() {
    for rule in [
        "tcp|in|d=22|s=0.0.0.0/0",
        "tcp|in|d=22|s=203.0.113.7",
        "-A INPUT -s 203.0.113.7/32 -p tcp -m tcp --dport 22 -j ACCEPT",
        "-s 203.0.113.7 -j DROP",
        "Require ip 203.0.113.7",
        "ip saddr 203.0.113.7 accept",
        "22/tcp DENY 203.0.113.7",
        "deny from 203.0.113.7 to any port 22",
        "elements = { 203.0.113.7 . 22 }",
        "elements = { 203.0.113.7 : accept }",
    ] {
        assert_spares(&[rule; 3].join("\n"), "a firewall's rule");
    }
    assert_spares(
        "table ip t {\n set s { elements = { 203.0.113.7 } }\n chain c {\n ip saddr @s accept\n }\n}",
        "something else with a set",
    );
    let rule = r#"{"nftables": [{"rule": {"expr": [{"match": {"right": "203.0.113.7"}}]}}]}"#;
    assert!(read(rule, &Select::default()).unwrap().ranges.is_empty());
}

#[test]
fn a_records_network_does_not_widen_its_address() {
    for record in [
        r#"{"ip": "203.0.113.9", "network": "203.0.113.0/24"}"#,
        r#"{"query": "203.0.113.9", "cidr": "203.0.113.0/24"}"#,
        r#"{"src_ip": "203.0.113.9", "start": "203.0.113.0", "end": "203.0.113.255"}"#,
        r#"{"ip": "203.0.113.9", "netmask": "255.255.255.0"}"#,
        r#"{"query": "203.0.113.9", "asn": {"network": "203.0.113.0/24"}}"#,
        r#"{"source": {"ip": "203.0.113.9"}, "asn": {"routes": ["203.0.113.0/24"]}}"#,
        r#"{"network": "203.0.113.0/24", "attacker": {"ip": "203.0.113.9"}}"#,
        "host,network\n203.0.113.9,203.0.113.0/24",
    ] {
        assert_spares(record, "line");
    }
    assert_reads(r#"{"ips": ["192.0.2.9"], "nets": ["192.0.2.0/24"]}"#, "192.0.2.9 192.0.2.0/24");
    assert_reads(r#"{"network": "192.0.2.0/24", "gateway": "192.0.2.1"}"#, "192.0.2.0/24");
}

#[test]
fn words_that_only_resemble_marks_change_nothing() {
    for text in [
        "192.0.2.1 22/tcp",
        "192.0.2.1,US,OK",
        "192.0.2.1,NO",
        "192.0.2.1 # allow",
        "192.0.2.1,Trusted Networks Ltd",
        "192.0.2.1 did not accept",
        "ip,score\n192.0.2.1,0",
        "ip,state\n192.0.2.1,OK",
    ] {
        assert_reads(text, "192.0.2.1");
    }
    assert_reads("192.0.2.1 0\n192.0.2.2 7", "192.0.2.1 192.0.2.2");
}
