use super::{assert_reads, assert_skips, reading, selected, shown};

#[test]
fn comments_blank_lines_quotes_and_line_endings_change_nothing() {
    assert_reads(
        "# title\r\n\r\n 192.0.2.1 ; SBL1\r\"2001:DB8::/48\",,\n10.0.0.1 - 10.0.0.9 // x\n",
        "192.0.2.1 2001:db8::/48 10.0.0.1-10.0.0.9",
    );
    assert_reads(
        "! a\n% b\n-- c\nREM d\n/* e\n10.0.0.1\n*/\n;10.0.0.2\n\"# f\",,\n;;\n\u{feff}192.0.2.1 /* g */",
        "192.0.2.1",
    );
    assert_reads(
        "192.0.2.1 ; seen with 10.0.0.1, 10.0.0.2\n192.0.2.2 #10.0.0.3",
        "192.0.2.1 192.0.2.2",
    );
}

#[test]
fn bad_lines_are_numbered_and_good_ones_kept() {
    let reading = reading("192.0.2.1\rnonsense\r\n\n192.0.2.2;192.0.2.9\n192.0.2.3 192.0.2.4\n::1");
    assert_eq!(shown(&reading), "192.0.2.1 ::1");
    assert_eq!(reading.bad_lines.iter().map(|bad| bad.line).collect::<Vec<_>>(), [2, 4, 5]);
}

#[test]
fn a_network_has_many_spellings() {
    for text in [
        "192.0.2.0/255.255.255.0",
        "192.0.2.0 255.255.255.0",
        "192.0.2.0 netmask 255.255.255.0",
        "192.0.2.0;255.255.255.0",
        "192.0.2.0 0.0.0.255",
        "192.0.2.0 / 24 label",
        "192.0.2.0 to 192.0.2.255",
        "192.0.2.0 - 192.0.2.255 label",
        "192.0.2.0,192.0.2.255,NZ",
        "192.0.2.0\t192.0.2.255\t24\t117\t-\t-",
        "192.0.2.0;192.0.2.255;24",
        "192.0.2.0/24,192.0.2.0,192.0.2.255",
        "192.000.002.000 - 192.000.002.255 , 000 , Label",
        "Bad, Inc; #2: Ltd:192.0.2.0-192.0.2.255",
        "REM Corp:192.0.2.0-192.0.2.255",
        "--,192.0.2.0/24",
        "\"#1, Inc\",192.0.2.0/24",
        "NZ|192.0.2.0/24|seen by 10.0.0.1",
        "DENY 192.0.2.0/24; # why",
        "Deny from 192.0.2.0/255.255.255.0",
        "create s hash:net\nadd s 192.0.2.0/24 timeout 9 comment \"10.0.0.1 nomatch\"",
        "create s hash:ip netmask 24\nadd s 192.0.2.0",
    ] {
        assert_reads(text, "192.0.2.0/24");
    }
}

#[test]
fn a_header_names_the_columns() {
    for text in [
        "ip\n192.0.2.0/24",
        "IP Address\n192.0.2.0/24",
        "sep=;\nNetwork;Prefix Length\n192.0.2.0;24",
        "name;cidr\n;192.0.2.0/24",
        "ip,cidr\n192.0.2.0,24",
        "ip,cidr\n192.0.2.0,24.0",
        "# ip score note\n192.0.2.0 - 192.0.2.255",
        "; ip ; reason\n;10.0.0.1\n192.0.2.0/24 ; spam",
        "ADDRESS   NETMASK\n192.0.2.0   255.255.255.0",
        "end_ip,start_ip\n192.0.2.255,192.0.2.0",
        "start,count\n192.0.2.0,256",
        "Start\tEnd\tNetblock\tAttacks\n192.0.2.0\t192.0.2.255\t24\t9",
        "reporter_ip,ip\n10.0.0.1,192.0.2.0/24",
        "# reporter,ip\n10.0.0.1,192.0.2.0/24",
        "first_seen,dst_ip,port\n2024-01-02 03:04:05,192.0.2.0/24,443",
        "Netz,Grund\n192.0.2.0/24,Spam",
        "ip,note\n192.0.2.0/24,\"like\n10.0.0.1\nand \"\"others\"\"\"\nip,note\n",
        "url,ip\nhttps://example.com/#a,192.0.2.0/24",
    ] {
        assert_reads(text, "192.0.2.0/24");
    }
    assert_reads("ip,mask\n192.0.2.1,", "192.0.2.1");
    assert_reads("ip,score\n192.0.2.0,24", "192.0.2.0");
    assert_reads("ipv4,ipv6\n192.0.2.1,2001:db8::1\n,::2", "192.0.2.1 2001:db8::1 ::2");
}

#[test]
fn the_rows_together_settle_what_one_leaves_open() {
    assert_reads("192.0.2.1\t9\n192.0.2.7\t8\n10.0.0.0\t8", "192.0.2.1 192.0.2.7 10.0.0.0");
    assert_reads("NZ 192.0.2.0/24\nAU 10.0.0.0/8", "192.0.2.0/24 10.0.0.0/8");
    assert_reads("spam:192.0.2.0/24\nscans:10.0.0.0/8", "192.0.2.0/24 10.0.0.0/8");
    assert_reads("  12 192.0.2.1\n   3 192.0.2.2", "192.0.2.1 192.0.2.2");
    assert_reads(
        "1.0.0.0,1.0.0.255\n1.0.1.0,1.0.3.255\n1.0.4.1,1.0.4.9\n224.0.0.0,255.255.255.255",
        "1.0.0.0/24 1.0.1.0-1.0.3.255 1.0.4.1-1.0.4.9 224.0.0.0/3",
    );
    assert_reads("192.0.2.1:8080\n[2001:db8::1]:443", "192.0.2.1 2001:db8::1");
    assert_reads("deny 192.0.2.1; deny 192.0.2.2;", "192.0.2.1 192.0.2.2");
    assert_reads("192.0.2.1,\"a\n192.0.2.2,\"b", "192.0.2.1 192.0.2.2");
}

#[test]
fn what_could_be_read_in_two_ways_is_reported() {
    for (line, cause) in [
        ("192.0.2.0 24", "size or just a score"),
        ("192.0.2.0;24", "size or just a score"),
        ("NZ|192.0.2.0|256|20110811", "size or just a score"),
        ("192.0.2.1,198.51.100.7", "several addresses"),
        ("192.0.2.0/24 10.0.0.0/8", "several addresses"),
        ("224.0.0.0 255.255.255.255", "several addresses"),
        ("192.0.2.0 255.0.255.0", "several addresses"),
        ("192.0.2.0,192.0.2.999", "not an address"),
        ("192.0.2.1 - 9", "not an address"),
        ("192.0.2.0 /33", "prefix length"),
        ("192.0.2.0/0.0.0.0", "prefix length"),
        ("192.0.2.010 x", "leading zeros"),
        ("20o1:db8::1", "not an address"),
        ("Blocklist for 192.0.2.1", "among other words"),
        ("Sorry, too many requests from 192.0.2.1", "among other words"),
        ("0.0.0.0 ads.example.com", "hosts file"),
        ("!192.0.2.1", "not an address"),
        ("except 192.0.2.1", "exception"),
        ("add s 192.0.2.1 nomatch", "exception"),
        ("add s 192.0.2.1,tcp:80", "not an address"),
        ("deny all;", "sets a default"),
    ] {
        assert_skips(&format!("::1\n{line}"), "::1", 2, cause);
    }
    assert_skips("src_ip,dst_ip\n192.0.2.1,192.0.2.9", "", 2, "several addresses");
    for table in [
        "network,length\n192.0.2.0,",
        "network,length\n192.0.2.0,#N/A",
        "network,prefix\n192.0.2.0,n/a",
        "IP;Maske\n192.0.2.0;255.255.255.0",
        "ip,slash\n192.0.2.0,24",
        "ip,bis\n192.0.2.0,192.0.2.255",
    ] {
        assert_skips(table, "", 2, "unclear");
    }
    assert_skips("from,to\n10.0.0.1,192.0.2.9", "", 2, "either could be");
    assert_skips("ip,length\n192.0.2.1,20", "", 2, "unclear");
    assert_skips("ip,reporter\n::1,::2\n,::3", "::1", 3, "not an address");
    assert_skips("Our list\n\nip,score\n192.0.2.1,3", "192.0.2.1", 1, "not an address");
    assert_skips(&"192.0.2.1,".repeat(7000), "", 1, "longer than");
}

#[test]
fn other_text_is_not_taken_for_a_header() {
    assert_skips("not-an-ip\n192.0.2.1", "192.0.2.1", 1, "not an address");
    assert_skips("x192.0.2.9,spam\n192.0.2.1,spam", "192.0.2.1", 1, "not an address");
    assert_eq!(reading(&"a,b\n".repeat(300)).skipped, 300);
    assert_skips("Invalid IP address", "", 1, "not an address");
    assert_skips("net,length\n(text),(bits)\n192.0.2.0,24", "192.0.2.0/24", 2, "not an address");
}

#[test]
fn tables_of_ranges_are_read_whatever_their_edges() {
    assert_reads("203.0.113.5,203.0.113.77,NL", "203.0.113.5-203.0.113.77");
    assert_reads("Lab #2; annex:203.0.113.0-203.0.113.9", "203.0.113.0-203.0.113.9");
    assert_reads("3.0.0.0,3.5.76.7,64500,Big", "3.0.0.0-3.5.76.7");
    assert_reads(
        "1.0.0.0\t1.0.0.255\t64500\tA\n1.0.1.0\t1.0.3.255\t64501\tB\n2.0.0.9\t2.9.0.7\t64502\tC",
        "1.0.0.0/24 1.0.1.0-1.0.3.255 2.0.0.9-2.9.0.7",
    );
    assert_skips("10.0.0.1,10.0.0.9,443", "", 1, "several addresses");
    assert_skips("192.0.2.1,198.51.100.7,NL", "", 1, "several addresses");
    assert_eq!(reading("192.0.2.1,192.0.2.7,NL\n192.0.2.9,192.0.2.8,NL").skipped, 2);
}

#[test]
fn select_picks_rows_by_their_columns() {
    let table = "Network;Country;Action\n::1;NL;deny\n::2;\"BE\";deny\nnone;FR;deny\n::3;nl;allow";
    assert_eq!(selected(table, &[("country", "be")]), "::2");
    assert_eq!(selected(table, &[("country", "NL"), ("action", "deny")]), "::1");
    assert!(selected(table, &[("country", "DE")]).contains("such as `BE`, `FR`"));
    assert!(selected(table, &[("land", "NL")]).contains("`Action`, `Country`"));
}
