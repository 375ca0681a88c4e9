//! `floodwall ban`.

use anyhow::Result;
use filter_common::verdict::Reason;

use super::{args::BanCommand, ask, output::Output, times};
use crate::{
    control::{Bans, Change, Request, ShownBan},
    explain::{Explanation, Question},
    home::Home,
    range::AddressRange,
    text::{self, quoted},
};

pub fn run(home: &Home, command: BanCommand, output: Output) -> Result<()> {
    match command {
        BanCommand::List => {
            let bans: Bans = ask(home, &Request::Bans)?;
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
