//! The command line.

use std::{net::IpAddr, path::PathBuf, time::SystemTime};

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::usage;
use crate::{
    lists::{Comment, DEFAULT_TAG, Lifetime, Tag},
    policy::{Flags, Hex, InterfaceName, Pattern, Protocol, ServiceName},
    range::AddressRange,
};

const OVERVIEW: &str = "\
Under attack? As root, with no configuration:
  floodwall run                              Start filtering, and leave it running
  floodwall service list                     See which services it protects, and why
  floodwall top                              See who is sending what
  floodwall block add 203.0.113.7 --for 1h   Block a sender
  floodwall why 203.0.113.7                  See what happens to an address, and how to undo it
  floodwall incident show last               See what happened in the latest attack
  floodwall detach                           Take the filter off

`floodwall check --help` shows a policy with limits of your own. The manual is in docs/, which the
package puts in /usr/share/doc/floodwall. Its page under-attack.md goes from symptom to command.
Exit status: 0 done, 1 failed, 2 wrong usage.";

const POLICY_EXAMPLE: &str = r#"Example of a policy, for /etc/floodwall/policy.toml:

  [[rule]]
  name = "web"
  protocol = "tcp"
  ports = [80, 443]
  per-source = { connections = "20/s burst 200" }
  total = { connections = "5000/s" }
  ban = { after = 500, within = "10s", for = ["1m", "10m", "1h"] }

`floodwall reload` applies it. The manual has every key, in docs/policy.md."#;

const POLICY_HELP: &str =
    "The policy [default: /etc/floodwall/policy.toml if present, else the built-in one]";

/// Drops floods in the kernel, so that real users get through.
#[derive(Debug, Parser)]
#[command(
    name = "floodwall",
    version,
    max_term_width = 100,
    after_help = OVERVIEW
)]
pub struct Cli {
    /// Keep the agent's socket, database and other state in this folder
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
    /// Start filtering, and stay in the foreground as the agent that other commands talk to
    #[command(after_help = "Example: floodwall run eth0 --observe\n\n\
                            It needs no policy: its autopilot protects a service that fails \
                            under a flood. Ctrl-C takes the filter off, unless it was on before \
                            this run. After SIGTERM or a crash the filter stays on. SIGHUP \
                            reloads, and SIGUSR1 detaches.")]
    Run(Run),
    /// Show what is filtered and how; fails unless the policy and lists are in force
    Status,
    /// Count what was passed and dropped, by reason and rule, and say what each reason means
    Stats {
        /// Repeat every second, with rates
        #[arg(long)]
        watch: bool,
        /// Only what was sent to this address or prefix
        #[arg(long, value_name = "ADDR", value_parser = usage::range)]
        to: Option<AddressRange>,
    },
    /// Watch the traffic: rates, reasons for drops, and the heaviest senders
    #[command(
        after_help = "Keys: a, p and d sort by all, passed or dropped packets, tab shows more, \
                            space pauses, and q quits. A ~ marks an estimate. `floodwall stats` says \
                            what the reasons mean.\n\n\
                            With --json, or into a pipe, it prints one snapshot."
    )]
    Top,
    /// Show the services that the autopilot watches, and what it is doing for them
    #[command(
        subcommand,
        after_help = "Example: floodwall service show tcp/443\n\n\
                      A service is a port that something serves. When one fails under a flood, the \
                      autopilot holds it at a rate that it can bear, which is its ceiling, and lets \
                      real clients in first."
    )]
    Service(ServiceCommand),
    /// Explain what happens to an address's packets, and how to undo it
    #[command(after_help = "Example: floodwall why 203.0.113.7 --protocol tcp --port 443")]
    Why(Why),
    /// Show past and present attacks, with their evidence and a rule that would drop them
    #[command(
        subcommand,
        after_help = "Example: floodwall incident show last --pcap attack.pcapng"
    )]
    Incident(IncidentCommand),
    /// Record incoming packets with their verdicts, the dropped ones too, as pcapng
    #[command(after_help = "Example: floodwall capture -w - --dropped | tshark -r -")]
    Capture(Capture),
    /// Drop everything from some addresses, or refuse a TLS name
    #[command(
        subcommand,
        after_help = "Example: floodwall block add 203.0.113.0/24 --for 1h\n\n\
                      A block is yours to make, and covers every port. For the bans that rules \
                      impose by themselves, see `floodwall ban`."
    )]
    Block(ListCommand),
    /// Pass everything from some addresses, whatever the blocks and limits say
    #[command(subcommand, after_help = "Example: floodwall allow add 192.0.2.7 --comment office\n\n\
                      For a load balancer, use `floodwall proxy add`. Allowing it would let a flood \
                      through it pass every limit.",
        mut_subcommand("add", |it| hide(hide(it, "hostnames"), "close")),
        mut_subcommand("remove", |it| hide(it, "hostnames")))]
    Allow(ListCommand),
    /// Add rules that go before the policy's, without editing it
    #[command(
        subcommand,
        after_help = "Example: floodwall incident show last --rule | floodwall rule add - --for 1h"
    )]
    Rule(RuleCommand),
    /// Name load balancers, which are never limited as one source, without editing the policy
    #[command(subcommand, after_help = "Example: floodwall proxy add 10.0.0.5 --comment balancer")]
    Proxy(ProxyCommand),
    /// Show or lift the bans that rules have imposed
    #[command(
        subcommand,
        after_help = "A rule with a `ban` key bans a source that keeps exceeding its limit. The ban \
                      covers only that rule, and ends by itself. To shut an address out yourself, use `floodwall block add`."
    )]
    Ban(BanCommand),
    /// Show, fetch or check feeds, which are lists of addresses that others publish
    #[command(
        subcommand,
        after_help = "A feed is a section of the policy:\n\n  [[feed]]\n  name = \"drop\"\n  \
                      action = \"block\"\n  url = \"https://www.spamhaus.org/drop/drop_v4.json\""
    )]
    Feed(FeedCommand),
    /// See the other hosts that share blocks, allows, bans and rules with this one
    #[command(
        subcommand,
        after_help = "A host joins with a [fleet] section in its policy. `--fleet` then makes a \
                      change on every host, as in `floodwall block add 203.0.113.7 --fleet`."
    )]
    Fleet(FleetCommand),
    /// Check a policy; needs no root and no agent
    #[command(after_help = POLICY_EXAMPLE)]
    Check(Check),
    /// Try a policy on recorded traffic, or suggest one; touches no interface and no agent
    #[command(
        after_help = "Example: floodwall replay web.pcap --host 192.0.2.10 --against new.toml\n\n\
                            Record with `tcpdump -i eth0 -s 128 -w FILE`. A filter that is on \
                            hides what it drops from tcpdump."
    )]
    Replay(Replay),
    /// Apply the policy file again
    #[command(after_help = "Example: floodwall reload --revert-after 60s\n\n\
                            It reads the agent's --policy, else /etc/floodwall/policy.toml. \
                            A bad policy changes nothing.")]
    Reload {
        /// Undo the reload after this long, unless `floodwall confirm` follows
        #[arg(long, value_name = "TIME")]
        revert_after: Option<Lifetime>,
        /// Print what would change, and change nothing
        #[arg(long, conflicts_with = "revert_after")]
        dry_run: bool,
        #[command(flatten)]
        force: Force,
    },
    /// Keep a policy that was reloaded with --revert-after
    Confirm,
    /// Take the filter off, and stop the agent if one runs; the database is kept
    Detach,
    /// Say whether this host is fit to run the filter, and what to do if it is not
    #[command(after_help = "It attaches nothing, and fails only if the filter could not run.")]
    Doctor(Doctor),
    /// Flood a server in private namespaces, without and with the filter
    Demo,
}

/// `allow` shares its definition with `block`, and refuses the options that only suit a block.
fn hide(command: clap::Command, option: &str) -> clap::Command {
    command.mut_arg(option, |it| it.hide(true))
}

#[derive(Debug, Args)]
pub struct Force {
    /// Do it even if it cuts off the gateway, a resolver or an SSH session
    #[arg(long)]
    pub force: bool,
}

#[derive(Debug, Args)]
pub struct PolicyFile {
    #[arg(id = "policy", long, value_name = "FILE", help = POLICY_HELP)]
    pub file: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Run {
    /// The interfaces to filter, in which * stands for any text [default: the policy's, else the default route's]
    #[arg(value_name = "IFACE")]
    pub interfaces: Vec<InterfaceName>,
    #[command(flatten)]
    pub policy: PolicyFile,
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
pub struct Check {
    #[arg(help = POLICY_HELP)]
    pub file: Option<PathBuf>,
    /// The same as FILE, as the other commands spell it
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    pub policy: Option<PathBuf>,
    /// Find policy.d and the files that it names in this folder [default: the policy's]
    #[arg(long, value_name = "DIR")]
    pub base: Option<PathBuf>,
    /// Print the policy as it will apply, built-in rules included
    #[arg(long)]
    pub print: bool,
    /// Fail if there is any warning
    #[arg(long)]
    pub strict: bool,
}

#[derive(Debug, Args)]
pub struct Capture {
    /// The file to write, or - for standard output
    #[arg(short = 'w', long = "write", value_name = "FILE")]
    pub file: PathBuf,
    /// Only packets that are dropped, or would be in observe mode
    #[arg(long)]
    pub dropped: bool,
    /// Only those that this rule decides on, or as @NAME, this feed
    #[arg(long, value_name = "NAME")]
    pub rule: Option<String>,
    /// Only those from this address or prefix
    #[arg(long, value_name = "ADDR", value_parser = usage::range)]
    pub from: Option<AddressRange>,
    /// Only those to this address or prefix
    #[arg(long, value_name = "ADDR", value_parser = usage::range)]
    pub to: Option<AddressRange>,
    /// End after this many packets [default: at Ctrl-C]
    #[arg(short = 'c', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,
}

#[derive(Debug, Subcommand)]
pub enum IncidentCommand {
    /// Show each incident's time, targets, peak and heavy sources
    List,
    /// Say what happened in an attack, and how a rule or a provider could drop it
    Show(ShowIncident),
}

#[derive(Debug, Args)]
pub struct ShowIncident {
    /// An ID from `incident list`, or `last`
    #[arg(default_value = "last")]
    pub id: String,
    /// Write its sample of packets to this file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Print only the Flowspec that would drop the attack at your provider's router
    #[arg(long, value_name = "ROUTER", num_args = 0..=1, require_equals = true, default_missing_value = "both")]
    pub flowspec: Option<Router>,
    /// Print only the [[rule]] that would drop the attack here, for `rule add`
    #[arg(long, conflicts_with = "flowspec")]
    pub rule: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Router {
    Both,
    Gobgp,
    Bird,
}

#[derive(Debug, Subcommand)]
pub enum RuleCommand {
    /// Store and apply the [[rule]] sections of a file; each replaces a stored rule of its name
    #[command(after_help = "Example: floodwall rule add emergency.toml --for 1h\n\n\
                            `floodwall check --help` shows a rule.")]
    Add {
        /// The file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        details: Details,
        #[command(flatten)]
        reach: Reach,
    },
    /// Show the stored rules, in the order in which they apply
    List,
    /// Remove stored rules
    Remove {
        /// As `rule list` shows them
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
        #[command(flatten)]
        reach: Reach,
    },
}

#[derive(Debug, Subcommand)]
pub enum ProxyCommand {
    /// Add addresses; they are stored and in force when this returns
    Add {
        #[command(flatten)]
        addresses: Addresses,
        #[command(flatten)]
        details: Details,
        #[command(flatten)]
        change: Tagged,
    },
    /// Remove exactly these entries
    #[command(mut_arg("ranges", |it| it.required(false).required_unless_present("all")))]
    Remove {
        #[command(flatten)]
        addresses: Addresses,
        /// Remove every entry of the tag
        #[arg(long, conflicts_with = "ranges")]
        all: bool,
        #[command(flatten)]
        change: Tagged,
    },
    /// Show the proxies, those of the policy file included
    List {
        /// Only this tag's
        #[arg(long)]
        tag: Option<Tag>,
    },
}

#[derive(Debug, Args)]
pub struct Hostnames {
    /// Instead of addresses, a TLS server name like example.com or '*.example.com'
    #[arg(
        id = "hostnames",
        long = "hostname",
        value_name = "NAME",
        value_delimiter = ',',
        conflicts_with = "ranges"
    )]
    pub names: Vec<Pattern>,
}

#[derive(Debug, Args)]
pub struct Doctor {
    /// The interfaces to examine [default: the policy's, else those filtered now, else the default
    /// route's]
    #[arg(value_name = "IFACE")]
    pub interfaces: Vec<InterfaceName>,
    #[command(flatten)]
    pub policy: PolicyFile,
}

#[derive(Debug, Args)]
pub struct Why {
    /// The sender's address; a prefix stands for its first address
    #[arg(
        value_name = "ADDR",
        value_parser = |text: &str| usage::range(text).map(AddressRange::first),
        required_unless_present = "hostname"
    )]
    pub address: Option<IpAddr>,
    /// tcp, udp, icmp or a number [default: any]
    #[arg(long, value_name = "P")]
    pub protocol: Option<Protocol>,
    /// The destination port [default: any, or with --hostname usually 443]
    #[arg(long, value_name = "N", value_parser = usage::port)]
    pub port: Option<u16>,
    /// The sender's port [default: any]
    #[arg(long, value_name = "N", value_parser = usage::port)]
    pub source_port: Option<u16>,
    /// The destination address [default: any]
    #[arg(long, value_name = "ADDR")]
    pub to: Option<IpAddr>,
    /// The interface that it comes in on [default: any that faces outside]
    #[arg(long, value_name = "IFACE")]
    pub interface: Option<InterfaceName>,
    /// The TTL or hop limit with which it arrives [default: any]
    #[arg(long, value_name = "N")]
    pub ttl: Option<u8>,
    /// Its length in bytes, from the IP header on [default: any]
    #[arg(long, value_name = "N")]
    pub length: Option<u16>,
    /// All the flags that it has, like syn,ack or none [default: any]
    #[arg(long, value_name = "FLAGS", value_parser = |text: &str| text.parse().map(|Flags(it)| it))]
    pub tcp_flags: Option<u8>,
    /// Its ICMP type, as a number [default: any]
    #[arg(long, value_name = "N", conflicts_with = "tcp_flags")]
    pub icmp_type: Option<u8>,
    /// Whether it is a first fragment [default: either]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub fragment: Option<bool>,
    /// The bytes that its payload starts with [default: any]
    #[arg(long, value_name = "HEX")]
    pub(crate) payload: Option<Hex>,
    /// The server name in its TLS hello; "" for a hello with none
    #[arg(long, value_name = "NAME")]
    pub hostname: Option<String>,
}

#[derive(Debug, Args)]
pub struct Replay {
    /// A pcap or pcapng file, or - for standard input
    pub capture: PathBuf,
    #[command(flatten)]
    pub policy: PolicyFile,
    /// Show who is treated differently under this second policy
    #[arg(long, value_name = "FILE")]
    pub against: Option<PathBuf>,
    /// The server's address or prefix, whose packets leave rather than arrive; repeat it for more
    #[arg(long = "host", value_name = "ADDR", value_delimiter = ',', value_parser = usage::range)]
    pub hosts: Vec<AddressRange>,
    /// Print a policy that fits this capture of normal traffic; needs no root
    #[arg(long, conflicts_with_all = ["policy", "against"])]
    pub suggest: bool,
}

#[derive(Debug, Subcommand)]
pub enum ListCommand {
    /// Add addresses; they are stored and in force when this returns
    #[command(mut_arg("ranges", |it| it.required(false).required_unless_present("hostnames")))]
    Add {
        #[command(flatten)]
        addresses: Addresses,
        #[command(flatten)]
        hostnames: Hostnames,
        /// Also close their TCP connections, on this host and in its containers
        #[arg(long, conflicts_with = "hostnames")]
        close: bool,
        #[command(flatten)]
        details: Details,
        #[command(flatten)]
        change: Tagged,
    },
    /// Remove exactly these entries, and say what still covers them
    #[command(mut_arg("ranges", |it| it.required(false).required_unless_present_any(["all", "hostnames"])))]
    Remove {
        #[command(flatten)]
        addresses: Addresses,
        #[command(flatten)]
        hostnames: Hostnames,
        /// Remove every entry of the tag
        #[arg(long, conflicts_with_all = ["ranges", "hostnames"])]
        all: bool,
        #[command(flatten)]
        change: Tagged,
    },
    /// Show the entries, those of the policy file included
    List {
        /// Only this tag's
        #[arg(long)]
        tag: Option<Tag>,
        /// Print only the addresses, for a balancer; the block list then gains bans and CrowdSec's decisions, and loses allowed addresses
        #[arg(long, conflicts_with = "tag")]
        format: Option<super::export::Format>,
        /// With --format, also write the addresses of the feeds
        #[arg(long, requires = "format")]
        with_feeds: bool,
    },
    /// Add a list: plain text, CSV, JSON, a firewall's set or nginx rules, also in gzip
    #[command(mut_arg("force", |it| it.help(
        "Do it even if the file looks like a log, covers over a fifth of IPv4 or IPv6, or cuts \
         off the gateway, a resolver or an SSH session"
    )))]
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
        /// The feed [default: all]
        name: Option<String>,
        /// Accept a list that has turned empty or changed by more than `max-change`, and fetch even if the server said to wait
        #[arg(long)]
        force: bool,
    },
    /// Read a list and count what it covers; needs no root and no agent
    Check {
        /// The file, or - for standard input
        file: PathBuf,
        /// Keep the records or rows with this value; repeat it for more values or more fields
        #[arg(long, value_name = "KEY=VALUE", value_parser = usage::key_and_value)]
        select: Vec<(String, String)>,
    },
}

#[derive(Debug, Subcommand)]
pub enum FleetCommand {
    /// Show each host's version, policy digest, last contact and drop rate
    Status,
}

#[derive(Debug, Subcommand)]
pub enum ServiceCommand {
    /// Show every service, with its load and its ceiling
    List,
    /// Say what is usual for one service, and what the autopilot is doing and why
    Show {
        /// Like tcp/443, or 192.0.2.1:udp/53
        name: ServiceName,
    },
}

#[derive(Debug, Subcommand)]
pub enum BanCommand {
    /// Show the bans in force
    List {
        /// Also those that have ended since then: a time ago like 12h, or one like 2027-01-31T08:00:00Z
        #[arg(long, value_name = "TIME", value_parser = usage::moment)]
        since: Option<SystemTime>,
    },
    /// Lift the bans on these addresses, and forgive their earlier ones
    Remove(Addresses),
}

#[derive(Debug, Args)]
pub struct Addresses {
    #[arg(
        value_name = "ADDR",
        required = true,
        value_delimiter = ',',
        value_parser = usage::range,
        help = "Like 192.0.2.7, 2001:db8::/48 or 192.0.2.1-192.0.2.9"
    )]
    pub ranges: Vec<AddressRange>,
}

#[derive(Debug, Default, Args)]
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
    /// The group of entries to change; an entry is removed only under the tag that it was added with
    #[arg(long, default_value = DEFAULT_TAG)]
    pub tag: Tag,
    #[command(flatten)]
    pub reach: Reach,
}

#[derive(Debug, Args)]
pub struct Reach {
    /// Make the change on every host of the fleet
    #[arg(long)]
    pub fleet: bool,
    #[command(flatten)]
    pub force: Force,
}
