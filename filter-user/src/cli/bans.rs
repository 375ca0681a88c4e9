//! `floodwall ban`.

use anyhow::Result;

use super::{args::BanCommand, output::Output};
use crate::{
    control::{Bans, Request, client},
    home::Home,
    text,
};

pub fn run(home: &Home, command: BanCommand, output: Output) -> Result<()> {
    match command {
        BanCommand::List => {
            let bans: Bans = client::call(home, &Request::Bans)?;
            output.show(&bans, || table(&bans))
        }
        BanCommand::Remove(addresses) => {
            output.change(&client::call(home, &Request::Unban(addresses.ranges))?)
        }
    }
}

fn table(Bans { entries }: &Bans) -> String {
    if entries.is_empty() {
        return "nobody is banned\n".to_owned();
    }
    let rows = entries.iter().map(|ban| {
        let refuses = if ban.new_connections_only { "new connections" } else { "all packets" };
        [
            ban.address.to_string(),
            ban.expires_at.clone(),
            ban.rule.clone(),
            ban.offence.to_string(),
            refuses.to_owned(),
        ]
    });
    text::table(["ADDRESS", "EXPIRES", "RULE", ">OFFENCE", "REFUSES"], &rows.collect::<Vec<_>>())
}
