//! `floodwall ban`.

use std::{collections::HashSet, time::SystemTime};

use anyhow::Result;
use filter_common::verdict::Reason;

use super::{args::BanCommand, ask, output::Output, times};
use crate::{
    control::{Bans, Change, Request, ShownBan},
    explain::{Explanation, Question},
    home::Home,
    incidents::{Archive, LoggedBan},
    range::AddressRange,
    text::{self, quoted},
};

pub fn run(home: &Home, command: BanCommand, output: Output) -> Result<()> {
    match command {
        BanCommand::List { since } => {
            let mut bans: Bans = ask(home, &Request::Bans)?;
            if let Some(since) = since {
                bans.entries = with_history(bans.entries, Archive::of(home).bans(since)?);
            }
            output.show(&bans, || table(&bans))
        }
        BanCommand::Remove(addresses) => {
            let mut change: Change = ask(home, &Request::Unban(addresses.ranges.clone()))?;
            if !change.changed {
                change
                    .notes
                    .extend(addresses.ranges.first().and_then(|&it| note_on_blocked(home, it)));
            }
            output.change(&change)
        }
    }
}

/// The history may lack some of those in force.
fn with_history(mut in_force: Vec<ShownBan>, history: Vec<LoggedBan>) -> Vec<ShownBan> {
    let now = SystemTime::now();
    let known: HashSet<_> =
        history.iter().filter(|it| it.end > now).map(|it| (it.address, &it.rule)).collect();
    in_force.retain(|it| !known.contains(&(it.address, &it.rule)));
    history.into_iter().map(ShownBan::from).chain(in_force).collect()
}

impl From<LoggedBan> for ShownBan {
    fn from(
        LoggedBan { address, rule, offence, new_connections_only, start, end }: LoggedBan,
    ) -> Self {
        let expires_at = humantime::format_rfc3339_millis(end).to_string();
        Self {
            address,
            expires_at,
            rule,
            offence,
            new_connections_only,
            started_at: start.map(text::timestamp),
        }
    }
}

/// For whoever tries to lift a ban as if it were a block. A failure to ask only loses the hint.
pub fn note_on_banned(home: &Home, ranges: &[AddressRange]) -> Option<String> {
    let Bans { entries } = ask(home, &Request::Bans).ok()?;
    let ShownBan { address, rule, .. } =
        entries.into_iter().find(|ban| ranges.iter().any(|it| it.overlaps(ban.address)))?;
    let remedy = home.command(&format!("ban remove {address}"));
    Some(format!("{address} is banned by rule {}; {remedy} lifts that", quoted(&rule)))
}

/// The same, the other way round.
fn note_on_blocked(home: &Home, range: AddressRange) -> Option<String> {
    let address = range.first();
    let question = Question { address: Some(address), ..Question::default() };
    let Explanation { ruling, .. } = ask(home, &Request::Why(question)).ok()?;
    (ruling.reason? == Reason::BlockList.name()).then(|| {
        let remedy = home.command(&format!("why {address}"));
        format!("{address} is on the block list; {remedy} says how to undo that")
    })
}

fn table(Bans { entries }: &Bans) -> String {
    if entries.is_empty() {
        return "nobody is banned\n".to_owned();
    }
    let rows = entries.iter().map(|ban| {
        let refuses = if ban.new_connections_only { "new connections" } else { "all packets" };
        [
            ban.address.to_string(),
            times::deadline(&ban.expires_at),
            ban.rule.clone(),
            ban.offence.to_string(),
            refuses.to_owned(),
        ]
    });
    text::table(["ADDRESS", "EXPIRES", "RULE", ">OFFENCE", "REFUSES"], &rows.collect::<Vec<_>>())
}
