//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::{
    lists::{Comment, Lifetime, Tag},
    policy::InterfaceName,
    range::AddressRange,
};

/// Drops floods in the kernel, so that real users get through.
#[derive(Debug, Parser)]
#[command(
    name = "floodwall",
    version,
    max_term_width = 100,
    after_help = "Under attack? `sudo floodwall run` needs no configuration.\n\
                  Exit status: 0 done, 1 failed, 2 wrong usage."
)]
pub struct Cli {
    /// Keep the control socket, the database and the pins in this folder
    #[arg(
        long,
        global = true,
        env = "FLOODWALL_HOME",
        value_name = "DIR",
        help_heading = "Global options"
    )]
    pub home: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Attach the filter, and run the agent in the foreground
    #[command(after_help = "Ctrl-C takes off what this run first attached. After SIGTERM or a \
                            crash the filter stays on. SIGHUP reloads, and SIGUSR1 detaches.")]
    Run(Run),
    /// Show what is filtered and how; fails unless the policy and lists are in force
    Status,
    /// Show packets and bytes by verdict, reason and rule
    Stats {
        /// Repeat every second, with rates
        #[arg(long)]
        watch: bool,
    },
    /// Watch the traffic: rates, reasons for drops, and the heaviest senders
    #[command(after_help = "With --json, or into a pipe, it prints one snapshot.")]
    Top,
    /// Explain what happens to an address's packets, and how to undo it; spends no tokens
    Why(super::why::Arguments),
    /// Drop everything from some addresses
    #[command(subcommand)]
    Block(ListCommand),
    /// Pass everything from some addresses, whatever the blocks and limits say
    #[command(subcommand)]
    Allow(ListCommand),
    /// Show or lift the bans that rules have imposed
    #[command(subcommand)]
    Ban(BanCommand),
    /// Work with published lists
    #[command(subcommand)]
    Feed(FeedCommand),
    /// See the other hosts that share blocks and allows
    #[command(subcommand)]
    Fleet(FleetCommand),
    /// Check a policy; needs no root and no agent
    Check {
        /// [default: /etc/floodwall/policy.toml if present, else the built-in policy]
        file: Option<PathBuf>,
        /// Print the policy as it will apply, built-in rules included
        #[arg(long)]
        print: bool,
    },
    /// Try a policy on recorded traffic, or suggest one; touches no interface and no agent
    #[command(after_help = "Record with `tcpdump -i eth0 -s 128 -w FILE`. A filter that is on \
                            hides what it drops from tcpdump.")]
    Replay(Replay),
    /// Apply the policy file again
    Reload {
        /// Undo the reload after this long, unless `floodwall confirm` follows
        #[arg(long, value_name = "TIME")]
        revert_after: Option<Lifetime>,
        #[command(flatten)]
        force: Force,
    },
    /// Keep a policy that was reloaded with --revert-after
    Confirm,
    /// Take the filter off, and stop the agent if one runs; the database is kept
    Detach,
    /// Say whether this host is fit to run the filter, and what to do if it is not
    Doctor(super::doctor::Arguments),
    /// Flood a server in private namespaces, without and with the filter
    Demo,
}

#[derive(Debug, Args)]
pub struct Force {
    /// Do it even if it cuts off the gateway, a resolver or an SSH session
    #[arg(long)]
    pub force: bool,
}

#[derive(Debug, Args)]
pub struct Run {
    /// [default: the policy's, else the default route's]
    #[arg(value_name = "IFACE")]
    pub interfaces: Vec<InterfaceName>,
    /// [default: /etc/floodwall/policy.toml if present, else the built-in policy]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Count what would be dropped, and drop nothing
    #[arg(long)]
    pub observe: bool,
    /// Log dropped packets, at most ten a second
    #[arg(long)]
    pub debug: bool,
    #[command(flatten)]
    pub force: Force,
}

#[derive(Debug, Args)]
pub struct Replay {
    /// A pcap or pcapng file, or - for standard input
    pub capture: PathBuf,
    /// [default: /etc/floodwall/policy.toml if present, else the built-in policy]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Show who is treated differently under this second policy
    #[arg(long, value_name = "FILE")]
    pub against: Option<PathBuf>,
    /// The server's address or prefix, whose packets leave rather than arrive; repeat it for more
    #[arg(long = "host", value_name = "ADDR", value_delimiter = ',')]
    pub hosts: Vec<AddressRange>,
    /// Print a policy that fits this capture of normal traffic; needs no root
    #[arg(long, conflicts_with_all = ["policy", "against"])]
    pub suggest: bool,
}

#[derive(Debug, Subcommand)]
pub enum ListCommand {
    /// Add addresses; they are stored and in force when this returns
    Add {
        #[command(flatten)]
        addresses: Addresses,
        #[command(flatten)]
        details: Details,
        #[command(flatten)]
        change: Tagged,
    },
    /// Remove exactly these entries, and say what still covers them
    Remove {
        #[command(flatten)]
        addresses: Addresses,
        #[command(flatten)]
        change: Tagged,
    },
    /// Show the entries, those of the policy file included
    List,
    /// Add a list: plain text, CSV, JSON, `ipset save` output or nginx rules
    Import {
        /// The file, or - for standard input
        file: PathBuf,
        /// Remove the tag's entries that are not in the file
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        details: Details,
        #[command(flatten)]
        change: Tagged,
    },
}

#[derive(Debug, Subcommand)]
pub enum FeedCommand {
    /// Show each feed's size, age, drops and latest error
    List,
    /// Fetch feeds now, and wait until they are in force
    Refresh {
        /// [default: all]
        name: Option<String>,
        /// Take a version that has turned empty, or whose coverage leaps
        #[arg(long)]
        force: bool,
    },
    /// Read a list and count what it covers; needs no root and no agent
    Check {
        /// The file, or - for standard input
        file: PathBuf,
        /// Keep the JSON records with this value; repeat it for more values or more fields
        #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
        select: Vec<(String, String)>,
    },
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it like service=CLOUDFRONT")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

#[derive(Debug, Subcommand)]
pub enum FleetCommand {
    /// Show each host's version, policy digest, last contact and drop rate
    Status,
}

#[derive(Debug, Subcommand)]
pub enum BanCommand {
    /// Show the bans in force
    List,
    /// Lift the bans on these addresses, and forgive their earlier ones
    Remove(Addresses),
}

#[derive(Debug, Args)]
pub struct Addresses {
    #[arg(
        value_name = "ADDR",
        required = true,
        help = "Like 192.0.2.7, 2001:db8::/48 or 192.0.2.1-192.0.2.9"
    )]
    pub ranges: Vec<AddressRange>,
}

#[derive(Debug, Args)]
pub struct Details {
    /// End after this long, like 30s, 10m, 2h or 7d [default: never]
    #[arg(long = "for", value_name = "TIME")]
    pub lifetime: Option<Lifetime>,
    /// A note to show in the list
    #[arg(long, value_name = "TEXT")]
    pub comment: Option<Comment>,
}

#[derive(Debug, Args)]
pub struct Tagged {
    /// Whose entries these are; each tag's are added and removed apart from the others'
    #[arg(long, default_value = "manual")]
    pub tag: Tag,
    /// Make the change on every host of the fleet
    #[arg(long)]
    pub fleet: bool,
    #[command(flatten)]
    pub force: Force,
}
