//! The manual's policies are valid, and its links lead somewhere.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rig::{Family, Home, Host, address, geo};
use serde_json::json;

struct Page {
    path: PathBuf,
    /// The lines outside code blocks.
    prose: Vec<String>,
    /// Each code block's language and text.
    blocks: Vec<(String, String)>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let (mut prose, mut blocks, mut open) = (Vec::new(), Vec::new(), None);
        for line in fs::read_to_string(&path).unwrap().lines() {
            let fence = ["```", "~~~"].iter().find_map(|it| line.trim().strip_prefix(it));
            match (fence, &mut open) {
                (Some(label), None) => open = Some((label.trim().to_lowercase(), String::new())),
                (Some(_), Some(_)) => blocks.extend(open.take()),
                (None, Some((_, text))) => text.extend([line, "\n"]),
                (None, None) => prose.push(line.to_owned()),
            }
        }
        assert_eq!(open, None, "a code block of {} never ends", path.display());
        Self { path, prose, blocks }
    }

    fn links(&self) -> impl Iterator<Item = &str> {
        let rests = self.prose.iter().flat_map(|line| line.split("](").skip(1));
        rests.filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains("://"))
    }

    /// As GitHub makes them from headings.
    fn anchors(&self) -> Vec<String> {
        let anchor = |heading: &String| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
        };
        self.prose.iter().filter(|line| line.starts_with('#')).map(anchor).collect()
    }
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(root().join(folder)).unwrap().map(|it| it.unwrap().path());
    let files: Vec<_> = all.filter(|it| it.extension().is_some_and(|it| it == extension)).collect();
    assert!(!files.is_empty(), "{folder} has no .{extension}");
    files
}

fn pages() -> Vec<Page> {
    files("docs", "md").into_iter().chain([root().join("README.md")]).map(Page::read).collect()
}

#[track_caller]
fn assert_valid(home: &Home, policy: &str) {
    assert!(policy.contains('='), "this sets nothing: {policy}");
    home.write_policy(policy);
    let report = home.try_cli("--json check policy.toml").json();
    assert_eq!(report["warnings"], json!([]), "{report} for\n{policy}");
}

/// Unknown keys are errors, so TOML that is no policy fails too.
#[test]
fn every_toml_block_is_a_valid_policy_and_no_policy_has_another_label() {
    let host = Host::default();
    let home = Home::new(&host, "");
    let record = json!({"country_code": "NL", "asn": "AS64500"});
    let database = geo::database([((address(Family::V4, 0), 24), record)]);
    for name in ["country.mmdb", "asn.mmdb"] {
        fs::write(home.path().join(name), &database).unwrap();
    }
    let mut checked = 0;
    for Page { path, blocks, .. } in pages() {
        for (language, text) in blocks {
            if language.contains("toml") {
                assert_valid(&home, &text);
                checked += 1;
            } else {
                let is_policy = text.contains("[[rule") || text.contains("[[feed");
                assert!(!is_policy, "label this as toml in {}:\n{text}", path.display());
            }
        }
    }
    assert!(checked > 0);
}

#[test]
fn the_policies_in_the_examples_folder_and_in_the_help_are_valid() {
    let host = Host::default();
    let home = Home::new(&host, "");
    for file in files("examples", "toml") {
        assert_valid(&home, &fs::read_to_string(file).unwrap());
    }
    for command in ["check", "feed"] {
        let help = home.cli(&format!("{command} --help")).stdout;
        let example = help.split("\n\n").find(|it| it.trim_start().starts_with("[["));
        assert_valid(&home, example.unwrap());
    }
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages() {
        for link in page.links() {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let resolves = target.exists()
                && (anchor.is_empty()
                    || Page::read(target).anchors().iter().any(|it| it == anchor));
            broken.extend((!resolves).then(|| format!("{link} in {}", page.path.display())));
            checked += 1;
        }
    }
    assert!(checked > 0 && broken.is_empty(), "{broken:#?}");
}
