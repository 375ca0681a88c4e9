//! Files of server names, for `match-file`.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};

use super::file;
use crate::{
    policy::{Pattern, Policy},
    text::counted,
};

/// A million names of the usual length. Their table in the kernel is then 34 MB.
const MAX_BYTES: u64 = 32_000_000;
const MAX_NAMES: usize = 1_000_000;
const HEADINGS: [&str; 8] =
    ["domain", "domains", "host", "hosts", "hostname", "hostnames", "name", "names"];

#[derive(Debug)]
pub struct Names {
    /// Sorted.
    pub patterns: Arc<[Pattern]>,
    /// About the lines that were skipped.
    pub warning: Option<String>,
}

impl Names {
    pub fn read(path: &Path) -> Result<Self> {
        let names = file::read_regular(path, MAX_BYTES).and_then(|text| Self::parse(&text));
        let mut names =
            names.with_context(|| format!("cannot use the names in {}", path.display()))?;
        names.warning = names.warning.map(|it| format!("{}: {it}", path.display()));
        Ok(names)
    }

    /// Takes every word that is a name, so that CSV and nginx's `server_name` lines read too.
    pub fn parse(text: &str) -> Result<Self> {
        let (mut patterns, mut skipped, mut first_error) = (Vec::new(), 0, None);
        let mut has_heading = false;
        let lines = text.lines().flat_map(|line| line.split('\r'));
        let lines = (1..).zip(lines.map(|line| line.split('#').next().unwrap_or_default()));
        for (number, line) in lines.filter(|it| !it.1.starts_with("```")) {
            let is_gap = |c: char| c.is_whitespace() || ",;|\"'“”‘’[]\u{feff}\u{200b}".contains(c);
            let words: Vec<_> =
                line.split(is_gap).filter(|it| !it.is_empty()).map(host_of).collect();
            let is_first = patterns.is_empty();
            let is_heading = |word: &str| {
                // A row of units or types may follow the header.
                let is_units = has_heading && word != "localhost";
                is_first
                    && (is_units
                        || word.starts_with(char::is_uppercase)
                        || HEADINGS.contains(&word))
            };
            // A word without a dot is a name only on a line of its own.
            let candidates = words.iter().filter(|&&word| {
                is_dotted(word) || (words.len() == 1 && word != "*" && !is_heading(word))
            });
            let (before, mut error) = (patterns.len(), None);
            for word in candidates {
                match word.parse() {
                    Ok(pattern) => patterns.push(pattern),
                    Err(why) => error = Some(why),
                }
            }
            let is_title = is_first && !words.iter().any(|word| is_dotted(word));
            has_heading |= is_title && !words.is_empty();
            if patterns.len() == before && !words.is_empty() && !is_title {
                skipped += 1;
                let why = error.unwrap_or_else(|| "it has no name like example.com".to_owned());
                first_error.get_or_insert(format!("line {number}: {why}"));
            }
            ensure!(
                patterns.len() <= MAX_NAMES,
                "it has more than {MAX_NAMES} names; use wildcards"
            );
        }
        let warning =
            first_error.map(|it| format!("skipped {}; {it}", counted(skipped, "line", "lines")));
        ensure!(
            skipped <= patterns.len(),
            "it is not taken for a list of names: {}",
            warning.unwrap_or_default()
        );
        let warning = warning.or_else(|| patterns.is_empty().then(|| "it has no names".to_owned()));
        patterns.sort_unstable();
        patterns.dedup();
        Ok(Self { patterns: patterns.into(), warning })
    }
}

fn is_dotted(word: &str) -> bool {
    word.trim_end_matches('.').contains('.')
}

/// The host of a pasted URL. Any other word is returned as it is.
fn host_of(word: &str) -> &str {
    word.split_once("://").and_then(|(_, rest)| rest.split(['/', ':']).next()).unwrap_or(word)
}

/// Fills in each `match-file`, for a command that runs without the agent. Returns the warnings.
pub fn load_names(policy: &mut Policy) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for section in policy.hostnames_mut() {
        if let Some(path) = &section.match_file {
            let names = Names::read(path)?;
            section.listed = names.patterns;
            warnings.extend(names.warning);
        }
    }
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> (String, Option<String>) {
        let names = Names::parse(text).unwrap();
        let shown: Vec<_> = names.patterns.iter().map(Pattern::to_string).collect();
        (shown.join(" "), names.warning)
    }

    #[test]
    fn the_ways_that_people_write_names_read_alike() {
        for text in [
            "a.example\n*.b.example\n",
            "# ours\r\n\r\n  A.Example.  # the shop\r\n*.B.EXAMPLE",
            "Our customers\n\nhostname\na.example\r*.b.example",
            "\"Domain\";\"Plan\"\n\"a.example\";\"gold\"\n\"*.b.example\";\"1.5\"\n;\n",
            "```csv\nsep=,\nCustomers,\nsite,plan\na.example,gold.\n*.b.example,free\n```",
            "hostname\ntext\na.example\n*.b.example",
            "site,plan\nkg,\na.example,gold\n*.b.example,free",
            "server_name a.example *.b.example;",
            "[\"a.example\", \"*.b.example\", \"a.example\"]",
            "https://a.example:8443/shop\n*.b.example",
        ] {
            assert_eq!(read(text), ("*.b.example a.example".to_owned(), None), "{text:?}");
        }
        assert_eq!(read("bücher.example\nlocalhost").0, "localhost xn--bcher-kva.example");
    }

    #[test]
    fn bad_lines_are_named_and_a_file_of_them_is_refused() {
        let (names, warning) = read("a.example\nw*.example\nb.example\n*");
        assert_eq!(names, "a.example b.example");
        assert!(
            warning.unwrap().starts_with("skipped 2 lines; line 2: `w*.example` is no pattern")
        );
        let error = Names::parse("192.0.2.1\n192.0.2.2\na.example").unwrap_err().to_string();
        assert!(error.contains("not taken for a list of names"), "{error}");
    }
}
