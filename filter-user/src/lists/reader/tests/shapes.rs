use super::{assert_reads, assert_refused, assert_skips, selected};

const DELEGATED: &str = "2|ripencc|1700000000|4|19830705|20240102|+0100
ripencc|*|ipv4|*|2|summary
ripencc|NL|asn|64500|1|20100712|allocated
ripencc|NL|ipv4|203.0.113.0|768|20100712|allocated
ripencc|BE|ipv4|192.0.2.8|5|20100712|assigned|a1b2
ripencc|NL|ipv6|2001:db8::|32|20100712|allocated";

#[test]
fn a_registrys_sizes_are_counts_in_ipv4_and_lengths_in_ipv6() {
    assert_reads("ripencc|NL|ipv4|203.0.113.0|768|20100712|allocated", "203.0.113.0-203.0.115.255");
    assert_reads(DELEGATED, "203.0.113.0-203.0.115.255 192.0.2.8-192.0.2.12 2001:db8::/32");
    assert_eq!(selected(DELEGATED, &[("cc", "be")]), "192.0.2.8-192.0.2.12");
    assert_skips("arin|US|ipv4|255.255.255.0|512|20100712|assigned", "", 1, "no sound start");
}

#[test]
fn the_sets_of_nftables_are_read_as_text_and_as_json() {
    let all = "192.0.2.1 198.51.100.0/30 203.0.113.1-203.0.113.9";
    let elements = "elements = { 192.0.2.1, 198.51.100.0/30,\n\t 203.0.113.1-203.0.113.9 }";
    let set = format!("set bad {{\n\ttype ipv4_addr\n\tflags interval\n\t{elements}\n}}");
    for text in [
        elements,
        &format!("table inet filter {{\n{set}\n}}"),
        &format!("table inet filter {{\n{set}\nchain in {{\nip saddr @bad counter drop\n}}\n}}"),
        "add element inet t bad { 192.0.2.1 timeout 1h comment \"a, b}\", 198.51.100.0/30 }
         add element inet t bad { 203.0.113.1 - 203.0.113.9 }",
        r#"{"nftables": [{"metainfo": {"version": "1.0.6"}}, {"set": {"name": "bad", "elem": [
            {"elem": {"val": "192.0.2.1", "timeout": 60}},
            {"prefix": {"addr": "198.51.100.0", "len": 30}},
            {"range": ["203.0.113.1", "203.0.113.9"]}]}}]}"#,
    ] {
        assert_reads(text, all);
    }
    assert_reads("table ip t {\n set bad {\n type ipv4_addr\n }\n}", "");
    assert_refused("set bad {\n elements = { 192.0.2.1,\n 192.0.2.2", "cut off");

    let two = format!("{set}\nset office {{ elements = {{ 192.0.2.7 }} }}");
    assert_refused(&two, "the sets `bad` and `office`");
    assert_eq!(selected(&two, &[("set", "bad")]), all);
}

#[test]
fn the_address_lists_of_routeros_are_read_and_the_rest_of_an_export_is_not() {
    for text in [
        "/ip firewall address-list\nadd list=bad address=203.0.113.0/25",
        "/ip firewall address-list add address=\"203.0.113.0/25\" comment=\"address=::1\" list=bad",
        "/ip/firewall/address-list\nremove [find list=bad]\n:do { add address=203.0.113.0/25 list=bad } on-error={}",
        "/ip firewall address-list\nadd list=bad address=\\\n    203.0.113.0/25",
    ] {
        assert_reads(text, "203.0.113.0/25");
    }
    let export =
        "/ip firewall address-list\nadd list=bad address=::1\n/ip address\nadd address=10.0.0.1/24";
    assert_skips(export, "::1", 4, "none of an address list's");
    let two = "/ip firewall address-list\nadd list=a address=::1\nadd list=b address=::2";
    assert_refused(two, "the lists `a` and `b`");
    assert_eq!(selected(two, &[("list", "b")]), "::2");
}

#[test]
fn tors_other_lines_are_no_faults() {
    assert_reads(
        "ExitNode 0011BD2485AD45D984EC4159C88FC066E5E3300E\nPublished 2024-01-02 01:02:03
         LastStatus 2024-01-02 02:00:00\nExitAddress 203.0.113.5 2024-01-02 03:04:05\n",
        "203.0.113.5",
    );
}

#[test]
fn an_nginx_geo_block_lists_the_addresses_that_differ_from_its_default() {
    assert_reads(
        "geo $remote_addr $bad {\n default 0;\n 192.0.2.0/24 1;\n ::1 1;\n}",
        "192.0.2.0/24 ::1",
    );
    assert_refused("geo $kind {\n ::1 partner;\n ::2 spam;\n}", "different values");
    assert_refused("geo $a { ::1 1; }\ngeo $b { ::2 1; }", "several nginx blocks");
}
