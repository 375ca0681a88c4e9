//! What `nft list set` prints, and `add element` commands.

use anyhow::{Result, ensure};

use super::{
    super::{entry, lines, marks, names::is_one_of},
    Found, statements,
};
use crate::text::quoted;

/// What may follow an element without changing its meaning.
const OPTIONS: [&str; 4] = ["timeout", "expires", "counter", "comment"];

pub fn recognises(line: &str) -> bool {
    let starts = ["add element ", "type ipv4_addr", "type ipv6_addr"];
    starts.iter().any(|it| line.starts_with(it)) || line.replace(' ', "").contains("elements={")
}

pub fn read(text: &str, found: &mut Found) -> Result<()> {
    let (mut set, mut is_open) = ("", false);
    for (offset, mut rest) in statements(text) {
        while !rest.is_empty() {
            let delimiter = if is_open { '}' } else { '{' };
            let part = lines::cells(rest, |c| c == delimiter).next().unwrap_or_default();
            let is_delimited = part.len() < rest.len();
            rest = rest.get(part.len() + 1..).unwrap_or_default();
            if is_open {
                read_elements(part, set, offset, found)?;
                is_open = !is_delimited;
                continue;
            }
            let mut words =
                part.rsplit(|c| entry::is_blank(c) || c == '=').filter(|it| !it.is_empty());
            let (last, kind) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
            let is_command = part.get(..11).is_some_and(|it| is_one_of(it, &["add element"]));
            let is_variable = is_one_of(kind, &["define"]);
            if is_command || is_variable || is_one_of(kind, &["set", "map"]) {
                set = last;
            }
            is_open = is_delimited && (is_command || is_variable || is_one_of(last, &["elements"]));
            refuse_other_use(part)?;
            found.pass_over(offset, part, "a set's elements")?;
        }
    }
    ensure!(!is_open, "its set {} is cut off; get the whole file", quoted(set));
    Ok(())
}

fn read_elements(text: &str, set: &str, offset: usize, found: &mut Found) -> Result<()> {
    for element in lines::cells(text, |c| c == ',').map(str::trim).filter(|it| !it.is_empty()) {
        if !found.selector.admits([("set", set)]) {
            continue;
        }
        let words = element.split_whitespace().take_while(|it| !is_one_of(it, &OPTIONS));
        let words: Vec<_> = words.take(4).collect();
        // A concatenation adds a port, and a map a verdict.
        if words.iter().any(|it| [".", ":"].contains(it)) {
            found.skip(offset, marks::firewall_rule(element))?;
        } else {
            found.take_from(("set", set), offset, &words.join(" "))?;
        }
    }
    Ok(())
}

/// A set is a block list only if the rules beside it drop all that its addresses send.
fn refuse_other_use(rule: &str) -> Result<()> {
    let words = || rule.split('"').next().unwrap_or_default().split_whitespace();
    let drops_all = || {
        words().any(|it| is_one_of(it, &["drop", "reject"]))
            && !words().any(|it| it == "!=" || marks::narrows(it))
    };
    ensure!(
        !words().any(|it| it.starts_with(['@', '$'])) || drops_all(),
        "its rule {} does something else with a set than to drop all that it sends; give the \
         output of `nft list set` alone",
        quoted(rule.trim())
    );
    Ok(())
}
