//! Requests, and the answers that `--json` prints.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{
    capture::Frame,
    explain::Question,
    fleet::ReportedHost,
    host::XdpMode,
    items::Kind,
    lists::{Comment, Lifetime, List, Tag},
    policy::{FeedAction, Mode, Pattern},
    range::AddressRange,
    stats::Traffic,
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Answered with a [`Status`].
    Status,
    /// Answered with [`crate::stats::Stats`].
    Stats,
    /// The same, for what was sent to these addresses.
    StatsTo(AddressRange),
    /// Answered with [`crate::insight::Top`].
    Top,
    /// Answered with what `floodwall service list` prints.
    Services,
    /// Answered with [`crate::explain::Explanation`].
    Why(Question),
    /// Answered with [`Entries`].
    Entries(List),
    /// Answered with a line for each page of [`ShownEntry`]s. The last page is empty.
    EntryPages {
        list: List,
        tag: Option<Tag>,
    },
    /// Answered with the ranges that a list comes to.
    Export(Export),
    /// Which of the peers lie in the ranges and are dropped by the block list.
    Blocked {
        ranges: Vec<AddressRange>,
        peers: Vec<IpAddr>,
    },
    /// Answered with [`Bans`].
    Bans,
    /// Answered with [`Feeds`].
    Feeds,
    /// Answered with a [`FleetStatus`].
    Fleet,
    /// Answered with the incident that is going on, or with nothing.
    Incident,
    /// Answered with a line for each [`CapturedPage`], for as long as the client reads them.
    Capture(CaptureFilter),
    /// Answered with [`ShownItem`]s.
    Items(Kind),
    /// Answered with a [`DryRun`].
    DryRun {
        force: bool,
    },
    /// These two are answered as `AddForFleet` is if they are for the fleet, and else as `Add` is.
    AddItems(ItemAddition),
    RemoveItems(ItemRemoval),
    /// These two are answered with a [`SharedChange`].
    AddForFleet(Addition),
    RemoveForFleet(Removal),
    /// This and the rest are answered with a [`Change`].
    Add(Addition),
    Remove(Removal),
    Unban(Vec<AddressRange>),
    Refresh {
        name: Option<String>,
        force: bool,
    },
    Reload {
        revert_after: Option<Lifetime>,
        force: bool,
    },
    Confirm,
    Detach,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Blocked {
    /// The inode of the agent's network namespace.
    pub namespace: u64,
    /// In the order in which they were asked for.
    pub peers: Vec<IpAddr>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Export {
    pub list: List,
    pub with_feeds: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Addition {
    pub list: List,
    pub ranges: Vec<AddressRange>,
    pub tag: Tag,
    pub comment: Option<Comment>,
    pub lifetime: Option<Lifetime>,
    /// Whether the tag's other entries go.
    pub replace: bool,
    /// Whether essential peers are left out of a block, which is otherwise refused.
    #[serde(default)]
    pub is_import: bool,
    pub force: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Removal {
    pub list: List,
    pub ranges: Vec<AddressRange>,
    pub tag: Tag,
    pub force: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ItemAddition {
    pub items: NewItems,
    pub tag: Tag,
    pub comment: Option<Comment>,
    pub lifetime: Option<Lifetime>,
    pub is_for_fleet: bool,
    pub force: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NewItems {
    Rules { file: String, text: String },
    Proxies(Vec<AddressRange>),
    Hostnames(Vec<Pattern>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ItemRemoval {
    pub kind: Kind,
    /// `None` for all that have the tag.
    pub names: Option<Vec<String>>,
    pub tag: Tag,
    pub is_for_fleet: bool,
    pub force: bool,
}

/// A proxy has an address, and the others a name. The rest is as in a [`ShownEntry`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ShownItem {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<AddressRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A rule's, as TOML.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    pub expires_at: Option<String>,
    pub tag: Option<String>,
    pub comment: Option<String>,
    pub origin: Option<String>,
    pub in_force: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CaptureFilter {
    /// Observe mode counts.
    pub only_dropped: bool,
    pub rule: Option<String>,
    pub from: Option<AddressRange>,
    pub to: Option<AddressRange>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CapturedPage {
    /// How many frames were overwritten since the last page.
    pub lost: u64,
    pub frames: Vec<Frame>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DryRun {
    #[serde(flatten)]
    pub change: Change,
    pub changes: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Change {
    pub changed: bool,
    /// What happened, in a sentence.
    pub summary: String,
    /// What the user might not expect.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SharedChange {
    #[serde(flatten)]
    pub change: Change,
    /// Whether the fleet's bucket has it. If not, it is in force here and will be sent later.
    pub shared: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FleetFigures {
    pub name: String,
    /// Whether the host reaches the bucket and has caught up with it.
    pub connected: bool,
    pub unshared_changes: u64,
    /// Malformed or newer ones, since the agent started.
    pub skipped_records: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FleetStatus {
    #[serde(flatten)]
    pub figures: FleetFigures,
    /// This host's.
    pub id: String,
    /// Empty while it is not connected.
    pub hosts: Vec<ReportedHost>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entries {
    pub entries: Vec<ShownEntry>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ShownEntry {
    pub address: AddressRange,
    /// RFC 3339.
    pub expires_at: Option<String>,
    /// `None` for an entry of the policy file.
    pub tag: Option<String>,
    pub comment: Option<String>,
    /// The host that shared it with the fleet; `None` for an entry of this host alone.
    pub origin: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Bans {
    pub entries: Vec<ShownBan>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ShownBan {
    pub address: AddressRange,
    /// RFC 3339.
    pub expires_at: String,
    pub rule: String,
    /// 1 for a source's first ban.
    pub offence: u8,
    /// Whether its open connections carry on.
    pub new_connections_only: bool,
    /// Only the history of bans knows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Feeds {
    pub feeds: Vec<FeedStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FeedStatus {
    pub name: String,
    pub action: FeedAction,
    pub mode: Mode,
    pub origin: String,
    pub in_force: bool,
    pub entries: u32,
    pub skipped: u32,
    pub ipv4_addresses: u64,
    /// In decimal.
    pub ipv6_addresses: String,
    /// Since the origin last had the version in force.
    pub age_seconds: Option<u64>,
    /// Why the latest attempt to get a newer one failed.
    pub error: Option<String>,
    pub notes: Vec<String>,
    pub dropped: Traffic,
    pub would_drop: Traffic,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// True if there are no `problems`.
    pub in_force: bool,
    pub version: String,
    pub pid: u32,
    pub interfaces: Vec<InterfaceStatus>,
    pub policy: PolicyStatus,
    /// `None` if the database cannot be read.
    pub lists: Option<ListSizes>,
    pub fleet: Option<FleetFigures>,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InterfaceStatus {
    pub name: String,
    /// `None` while it is not filtered.
    pub mode: Option<XdpMode>,
    /// Why it is in generic mode or not filtered, and any warning about other tc programs or its side.
    pub note: Option<String>,
    /// Whether it faces guests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inside: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PolicyStatus {
    pub source: String,
    pub digest: String,
    pub mode: Mode,
    pub rules: usize,
    /// When an unconfirmed policy will be undone; RFC 3339.
    pub reverts_at: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListSizes {
    pub allow: usize,
    pub block: usize,
    /// The entries of all feeds.
    #[serde(default)]
    pub feed_entries: usize,
}
