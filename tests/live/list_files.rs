//! Lists as files, through `feed check` and the imports.

use std::{
    fs::{self, File},
    io::Read,
    process::Command,
    thread,
};

use nix::pty::{Winsize, openpty};
use rig::{Home, Host, Network, Ran, real_data};
use serde_json::{Value, json};

fn check_real(file: &str, options: &[&str]) -> Ran {
    let mut command = Command::new(rig::binary());
    command.args(["feed", "check", "--json"]).arg(real_data(file)).args(options);
    command.output().unwrap().into()
}

#[test]
#[cfg_attr(not(real_data), ignore = "needs shared/data beside the checkout")]
fn real_lists_give_the_counts_of_their_manifest() {
    let manifest = fs::read_to_string(real_data("manifest.json")).unwrap();
    // The IPv6 counts are too large to survive as numbers.
    let quote_count = |line: &str| match line.split_once("\"ipv6_addresses\": ") {
        Some((_, count)) => format!("\"ipv6_addresses\": \"{count}\""),
        None => line.to_owned(),
    };
    let manifest: String = manifest.lines().map(quote_count).collect();
    let manifest: Vec<Value> = serde_json::from_str(&manifest).unwrap();
    let lists: Vec<_> = manifest.iter().filter(|it| it["kind"] == "list").collect();
    assert!(lists.len() >= 15);
    for list in lists {
        let file = list["file"].as_str().unwrap();
        let checked = check_real(file, &[]).ok().json();
        for key in ["entries", "ipv4_addresses", "ipv6_addresses"] {
            assert_eq!(checked[key], list[key], "{key} of {file}");
        }
        assert_eq!(checked["bad_lines"], json!([]), "{file}");
    }
}

#[test]
#[cfg_attr(not(real_data), ignore = "needs shared/data beside the checkout")]
fn select_picks_one_service_of_a_real_cloud() {
    let select = |pair| check_real("lists/aws_ip-ranges.json", &["--select", pair]);
    assert_eq!(select("service=CLOUDFRONT_ORIGIN_FACING").ok().json()["ipv4_addresses"], 343_616);
    select("service=CLOUDFRNT").fails_with("`AMAZON`");
}

#[test]
fn feed_check_counts_each_address_once_with_no_agent() {
    let host = Host::default();
    let home = Home::new(&host, "");
    let text = "0.0.0.0/0\r\n192.0.2.1\r\n::/1\r\n8000::/1\r\nnonsense\r\n";
    let utf16 = "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes);
    fs::write(home.path().join("list"), utf16.collect::<Vec<_>>()).unwrap();

    let stdin = File::open(home.path().join("list")).unwrap();
    let ran = home.output(home.command("feed check - --json").stdin(stdin));
    let checked = ran.ok().says("standard input:5").json();
    assert_eq!((&checked["entries"], &checked["skipped"]), (&json!(4), &json!(1)));
    assert_eq!(checked["ipv4_addresses"], 1_u64 << 32);
    assert_eq!(checked["ipv6_addresses"], "340282366920938463463374607431768211456");

    home.try_cli("feed check list --select a=b").fails_with("these have none");
    assert_eq!(home.try_cli("feed check list --select a").code, Some(2));
    home.write("list", "nonsense\n");
    home.try_cli("feed check list").fails_with("has no line that is an address");
}

#[test]
fn an_import_takes_any_shape_but_not_against_its_words() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    home.write("list", r#"{"prefixes": [{"ipv4Prefix": "192.0.2.0/24"}]}"#);
    home.cli("allow import list");
    home.write("list", "deny 203.0.113.7;\n");
    home.try_cli("allow import list --replace").fails_with("it says to block its addresses");
    home.cli("block import list");
    assert_eq!([home.listed("allow"), home.listed("block")], [["192.0.2.0/24"], ["203.0.113.7"]]);
}

#[test]
fn only_a_long_import_on_a_terminal_shows_progress() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    home.write("short", "192.0.2.1\n");
    home.write("long", &"192.0.2.1 # a comment to make the file long\n".repeat(50_000));
    let on_terminal = |arguments: &str| {
        let size = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        let terminal = openpty(&size, None).unwrap();
        let screen = thread::spawn(|| {
            let mut shown = Vec::new();
            // A terminal ends with an error, not with an end of file.
            let _ = File::from(terminal.master).read_to_end(&mut shown);
            String::from_utf8(shown).unwrap()
        });
        home.output(home.command(arguments).env("TERM", "xterm").stderr(terminal.slave)).ok();
        screen.join().unwrap()
    };
    assert!(on_terminal("block import long").contains("storing and applying 50000 entries"));
    assert_eq!(on_terminal("block import short"), "");
    assert_eq!(home.cli("block import long").stderr, "");
}

#[test]
fn a_large_import_joins_other_entries_whether_or_not_it_fills_its_tag() {
    let network = rig::Network::default();
    let _server = rig::traffic::Echo::new(&network.server, crate::ECHO);
    let home = rig::Home::new(&network.server, "");
    let _agent = home.start();
    let import = |n: u32, options: &str| {
        home.write("big.txt", &crate::feeds::list((n * 1000..n * 1000 + 999).chain([n, n])));
        home.json(&format!("block import big.txt --tag big {options}"))["changed"].clone()
    };
    home.cli(&format!("block add {}", crate::both(4)));
    assert_eq!([import(2, ""), import(2, "")], [true, false]);
    import(3, "");
    crate::feeds::assert_heard(&network, [false; 3]);
    import(3, "--replace");
    crate::feeds::assert_heard(&network, [true, false, false]);
}
