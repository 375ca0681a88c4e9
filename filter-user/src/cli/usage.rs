//! Wrong usage, and what was probably meant.

use std::{env, net::SocketAddr, time::SystemTime};

use clap::{
    CommandFactory, Error, Parser,
    error::{ContextKind, ContextValue, ErrorKind},
};

use super::{args::Cli, output};
use crate::{lists::Lifetime, policy::ServiceName, range::AddressRange, text::quoted};

pub fn parse() -> Result<Cli, Error> {
    Cli::try_parse().map_err(|mut error| {
        let word = error.get(ContextKind::InvalidSubcommand).or(error.get(ContextKind::InvalidArg));
        let is_unknown =
            matches!(error.kind(), ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument);
        let advice = match (word, error.get(ContextKind::InvalidValue)) {
            (Some(word), _) if is_unknown => tip(&command_name(), &word.to_string()),
            (Some(argument), Some(value)) if argument.to_string().starts_with("[ADDR]") => {
                tip_for_name(&command_name(), &value.to_string())
            }
            _ => None,
        };
        if let Some(tip) = advice {
            // These go by spelling alone, and would offer `top` for `stop`.
            error.remove(ContextKind::SuggestedSubcommand);
            error.remove(ContextKind::SuggestedArg);
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
        }
        error
    })
}

/// For a command line that could not be parsed.
pub fn asks_for_json() -> bool {
    env::args_os().take_while(|it| it != "--").any(|it| it == "--json")
}

/// An error for arguments of `command` that parse, but make no sense together.
pub fn conflict(command: &str, complaint: &str) -> Error {
    let mut all = Cli::command();
    all.build();
    let mut command = all.find_subcommand(command).unwrap_or(&all).clone();
    command.error(ErrorKind::ArgumentConflict, complaint)
}

/// Empty if the mistake is in the command itself.
fn command_name() -> String {
    let matches = Cli::command().ignore_errors(true).try_get_matches().ok();
    matches.as_ref().and_then(|it| it.subcommand_name()).unwrap_or_default().to_owned()
}

/// Knows the words that other firewalls and service managers have taught.
fn tip(command: &str, word: &str) -> Option<String> {
    let is_address = word.parse::<AddressRange>().is_ok();
    let meant = match (command, word) {
        ("", "start" | "attach" | "load" | "up" | "enable") => "use `run`",
        ("", "stop" | "unload" | "down" | "off" | "disable") => "`detach` takes the filter off",
        ("", "restart" | "apply") => "`reload` applies the policy file again",
        ("", "deny" | "drop" | "blacklist") => "use `block add ADDR`",
        ("", "whitelist") => "use `allow add ADDR`",
        ("", "unblock") => "use `block remove ADDR`",
        ("", "unallow") => "use `allow remove ADDR`",
        ("", "version") => "use `--version`",
        ("", "auto" | "autopilot") => "`service list` shows what the autopilot is doing",
        ("", "log" | "logs" | "history" | "attacks") => {
            "`incident list` shows past attacks, and `journalctl -u floodwall` the service's log"
        }
        ("service", "start" | "stop" | "restart" | "status") => &format!(
            "for floodwall's own service, use `systemctl {word} floodwall`; \
             `service list` shows those that it protects"
        ),
        ("service", _) if word.parse::<ServiceName>().is_ok() => {
            &format!("use `service show {word}`")
        }
        ("incident", _) if word == "last" || word.starts_with(|c: char| c.is_ascii_digit()) => {
            &format!("use `incident show {word}`")
        }
        ("rule", "rm" | "del" | "delete") => "use `rule remove NAME`",
        ("rule", _) if word.contains('.') && !word.starts_with('-') => {
            &format!("use `rule add {word}`")
        }
        ("", "unban") => "use `ban remove ADDR`",
        ("", "list" | "ls" | "show") => "use `block list`, `allow list`, `ban list` or `feed list`",
        ("block" | "allow" | "proxy", _) if is_address => &format!("use `{command} add {word}`"),
        ("block" | "allow" | "proxy", "flush" | "clear") => {
            &format!("use `{command} remove --all`")
        }
        ("block" | "allow", "--ttl" | "--timeout" | "--duration" | "--time" | "--expires") => {
            "`add` and `import` take a time like this: `--for 10m`"
        }
        ("block" | "allow" | "proxy" | "ban", "rm" | "del" | "delete") => {
            &format!("use `{command} remove ADDR`")
        }
        ("ban", _) if is_address || word == "add" => {
            "only rules impose bans; use `block add ADDR --for 10m`"
        }
        ("reload", _) if word == "--policy" || !word.starts_with('-') => {
            "it reads the file that the agent started with, which `status` names; \
             for another, restart the agent with `run --policy FILE`"
        }
        _ => return None,
    };
    Some(meant.to_owned())
}

/// For a hostname or a file's name where an address belongs.
fn tip_for_name(command: &str, word: &str) -> Option<String> {
    let (_, ending) = word.rsplit_once('.')?;
    let is_name = !ending.is_empty() && ending.chars().all(char::is_alphabetic);
    let meant = match command {
        "block" => "a TLS server name goes after --hostname, and a file after `block import`",
        "allow" => "a file goes after `allow import`, and a DNS name in a feed's `hosts`",
        "why" => "a TLS server name goes after --hostname",
        _ => return None,
    };
    is_name.then(|| meant.to_owned())
}

/// Reads an argument, and knows what is often typed in its place. It warns of host bits here,
/// since only the argument's spelling shows them.
pub fn range(text: &str) -> Result<AddressRange, String> {
    let warn =
        |range: &AddressRange| range.warn_of_host_bits(text).iter().for_each(|it| output::warn(it));
    text.parse().inspect(warn).map_err(|error| {
        if let Ok(socket) = text.parse::<SocketAddr>() {
            format!("write the address without its port: {}", socket.ip())
        } else if text.parse::<Lifetime>().is_ok() {
            format!("{} is not an address; a time goes after --for", quoted(text))
        } else {
            error
        }
    })
}

pub fn moment(text: &str) -> Result<SystemTime, String> {
    let written = humantime::parse_rfc3339_weak(text)
        .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text} 00:00:00")));
    written.or_else(|_| {
        let ago = text
            .parse::<Lifetime>()
            .map_err(|why| format!("{why}, or a time in UTC, like 2027-01-31T08:00:00Z"))?;
        Ok(SystemTime::now() - ago.get())
    })
}

pub fn port(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| "write a number up to 65535, like 443")
}

pub fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it like service=CLOUDFRONT")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}
