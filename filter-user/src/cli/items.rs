//! `floodwall rule` and `floodwall proxy`, and the hostnames of `floodwall block`.

use std::fmt::Display;

use anyhow::{Context, Error, Result};
use serde_json::json;

use super::{
    args::{Details, ProxyCommand, Reach, RuleCommand, Tagged},
    ask, incidents, input, listing,
    lists::Outcome,
    output::Output,
    times,
};
use crate::{
    control::{ItemAddition, ItemRemoval, NewItems, Request, ShownItem},
    home::Home,
    items::Kind,
    lists::{DEFAULT_TAG, Tag},
    policy::MAX_BYTES,
    text::{self, printable, printable_toml},
};

pub fn rule(home: &Home, command: RuleCommand, output: Output) -> Result<()> {
    let untagged =
        |reach| anyhow::Ok(Tagged { tag: DEFAULT_TAG.parse().map_err(Error::msg)?, reach });
    match command {
        RuleCommand::Add { file, details, reach } => {
            let name = input::name(&file);
            let text = input::open(&file).and_then(|it| text::read(it, MAX_BYTES));
            let text =
                incidents::without_story(text.with_context(|| format!("cannot read {name}"))?);
            add(home, NewItems::Rules { file: name, text }, details, untagged(reach)?)?.show(output)
        }
        RuleCommand::Remove { names, reach } => {
            remove(home, Kind::Rule, Some(&names), &untagged(reach)?)?.show(output)
        }
        RuleCommand::List => {
            let rules = list(home, Kind::Rule, None)?;
            let text = rules.iter().map(describe_rule).collect::<Vec<_>>().join("\n");
            output.show(&json!({ "rules": rules }), || {
                if rules.is_empty() { "no rule is stored\n".to_owned() } else { text }
            })
        }
    }
}

pub fn proxy(home: &Home, command: ProxyCommand, output: Output) -> Result<()> {
    match command {
        ProxyCommand::Add { addresses, details, change } => {
            add(home, NewItems::Proxies(addresses.ranges), details, change)?.show(output)
        }
        ProxyCommand::Remove { addresses, all, change } => {
            remove(home, Kind::Proxy, (!all).then_some(&addresses.ranges), &change)?.show(output)
        }
        ProxyCommand::List { tag } => {
            let entries = list(home, Kind::Proxy, tag.as_ref())?;
            output.show(&json!({ "entries": entries }), || {
                if entries.is_empty() {
                    "no proxy is listed\n".to_owned()
                } else {
                    listing::table("ADDRESS", &entries)
                }
            })
        }
    }
}

pub fn add(
    home: &Home,
    items: NewItems,
    Details { lifetime, comment }: Details,
    change: Tagged,
) -> Result<Outcome> {
    let Tagged { tag, reach: Reach { fleet: is_for_fleet, force } } = change;
    ask(
        home,
        &Request::AddItems(ItemAddition {
            items,
            tag,
            comment,
            lifetime,
            is_for_fleet,
            force: force.force,
        }),
    )
}

/// With no names, all of the tag's go.
pub fn remove<T: Display>(
    home: &Home,
    kind: Kind,
    names: Option<&Vec<T>>,
    change: &Tagged,
) -> Result<Outcome> {
    let names = names.map(|all| all.iter().map(T::to_string).collect());
    let (tag, is_for_fleet, force) =
        (change.tag.clone(), change.reach.fleet, change.reach.force.force);
    ask(home, &Request::RemoveItems(ItemRemoval { kind, names, tag, is_for_fleet, force }))
}

pub fn list(home: &Home, kind: Kind, tag: Option<&Tag>) -> Result<Vec<ShownItem>> {
    let mut items: Vec<ShownItem> = ask(home, &Request::Items(kind))?;
    items.retain(|it| tag.is_none_or(|tag| it.tag.as_deref() == Some(tag.as_str())));
    Ok(items)
}

/// As TOML that a policy or `rule add` takes.
fn describe_rule(rule: &ShownItem) -> String {
    let remarks = [
        (!rule.in_force).then(|| "Not in force; `floodwall status` says why".to_owned()),
        rule.expires_at.as_deref().map(|it| format!("Expires {}", times::deadline(it))),
        rule.origin.as_ref().map(|it| format!("Shared by {it}")),
        rule.comment.clone(),
    ];
    let remarks: Vec<_> =
        remarks.iter().flatten().map(|it| format!("# {}\n", printable(it))).collect();
    // A fleet's rule is another host's text, which may have comments or not be TOML at all.
    let text = rule.text.as_deref().unwrap_or_default();
    let text = printable_toml(text).unwrap_or_else(|_| text.to_owned());
    remarks.into_iter().chain(text.lines().map(|it| format!("{}\n", printable(it)))).collect()
}
