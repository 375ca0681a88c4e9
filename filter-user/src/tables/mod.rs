//! Compiles a policy and list entries to the tables that the kernel program reads.

mod autopilot;
mod cells;
mod defences;
mod feeds;
mod flatten;
mod hostnames;
mod interfaces;
mod limits;
mod matcher;
mod patch;
mod payload;
mod prefix_filter;
mod rules;
mod tree;
mod udp_ports;

use std::net::IpAddr;

use anyhow::Result;
use filter_common::{
    address::Family,
    generation::Generation,
    lists::{Cell, Class, Directory, FOREVER},
    verdict::{Outcome, Reason, Verdict},
};

use self::cells::NewCells;
pub use self::{
    cells::Cells,
    defences::{ladder_salt, proof_masks},
    flatten::{Steps, Timed},
    hostnames::{compile_names, readers as hello_readers},
    limits::limit_for,
    patch::{LinkPosition, Patch},
};
pub(crate) use self::{interfaces::InterfaceRows, rules::stages};
use crate::{
    policy::Policy,
    range::{AddressRange, Span},
};

#[deprecated = "renamed to `PolicyClasses`"]
pub type Ground = PolicyClasses;
#[deprecated = "renamed to `LinkPosition`"]
pub type Place = LinkPosition;

/// Names a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterName<'a> {
    pub owner: Owner<'a>,
    pub reason: Reason,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner<'a> {
    /// The steps that belong to no rule.
    Nobody,
    Rule(&'a str),
    /// A rule, and one of its sections.
    Hostname(&'a str, &'a str),
    Feed(&'a str),
}

/// What the policy and its feeds say of every address. List entries are laid over it.
#[derive(Debug, PartialEq, Eq)]
pub struct PolicyClasses {
    /// By family.
    steps: [Steps<Class>; 2],
    feeds: feeds::Layers,
}

impl PolicyClasses {
    pub fn at(&self, address: IpAddr) -> Class {
        let range = AddressRange::from(address);
        self.within(range.family(), range.span()).next().map(|it| it.1).unwrap_or_default()
    }

    fn within(&self, family: Family, window: Span) -> impl Iterator<Item = (Span, Class)> {
        self.feeds.over(
            family,
            window.first,
            flatten::spans_within(&self.steps[family as usize], window),
        )
    }
}

/// Fills a zeroed generation with everything but its lists.
///
/// `counter` gives the index of each counter that the policy can move.
pub fn compile_policy(
    generation: &mut Generation,
    policy: &Policy,
    secret: u64,
    mut counter: impl FnMut(CounterName) -> Result<u16>,
) -> Result<PolicyClasses> {
    let outcome = |name: CounterName| Ok(Outcome::new(counter(name)?, name.reason, name.verdict));
    rules::fill(generation, policy, secret, outcome)?;
    let rows = matcher::fill(&mut generation.matcher, policy)?;
    let steps = Family::ALL.map(|family| {
        let own = policy.listed().filter(|it| it.range.family() == family);
        let own = own.map(|it| Timed { list: it.list, span: it.range.span(), until: FOREVER });
        flatten::overlay(
            flatten::spans_within(&rows[family as usize], Span::ALL),
            own.collect(),
            |class| class,
        )
    });
    Ok(PolicyClasses { steps, feeds: feeds::Layers::new(policy) })
}

/// Fails if the policy does not fit the kernel's tables.
pub fn check_fit(policy: &Policy) -> Result<()> {
    compile_policy(&mut bytemuck::zeroed_box(), policy, 0, |_| Ok(0)).map(drop)
}

/// Fills a generation's zeroed directories, and returns the cells that they point into.
///
/// `entries` gives those that overlap a range.
pub fn compile_lists(
    generation: &mut Generation,
    classes: &PolicyClasses,
    mut entries: impl FnMut(AddressRange) -> Result<Vec<Timed>>,
) -> Result<Vec<Cell>> {
    let mut cells = NewCells::for_empty_array();
    for family in Family::ALL {
        let entries = entries(AddressRange::all(family))?;
        let steps = flatten::overlay(classes.within(family, Span::ALL), entries, |class| {
            cells.class(class)
        });
        let directory = &mut generation.lists[family as usize];
        prefix_filter::fill(directory, family, &steps);
        tree::fill(directory, family, &steps, &mut cells);
    }
    Ok(cells.into_vec())
}

/// Works out how to bring one range of the lists up to date in place, and opens the prefix filter for it.
/// Returns `None` if the change is too large for that, or the trees have grown too deep.
pub fn patch_lists(
    directory: &mut Directory,
    cells: &Cells,
    classes: &PolicyClasses,
    changed: AddressRange,
    entries: impl FnOnce(AddressRange) -> Result<Vec<Timed>>,
) -> Result<Option<Patch>> {
    let patch = plan_patch(directory, (&|it| cells[it], cells.used), classes, changed, entries)?;
    for &(word, bits) in patch.iter().flat_map(|it| &it.filter_bits) {
        directory.bitmap[word] |= bits;
    }
    Ok(patch)
}

/// [`patch_lists`] for tables that packets are reading: it leaves even the prefix filter to the caller.
pub(crate) fn plan_patch(
    directory: &Directory,
    (cell, cells_used): (&dyn Fn(u32) -> Cell, usize),
    classes: &PolicyClasses,
    changed: AddressRange,
    entries: impl FnOnce(AddressRange) -> Result<Vec<Timed>>,
) -> Result<Option<Patch>> {
    let (family, span) = (changed.family(), changed.span());
    let mut new_cells = NewCells::starting_at(cells_used);
    let targets = patch::Targets::find(directory, cell, changed, &mut new_cells);
    let Some((targets, bits)) =
        targets.zip(prefix_filter::bits_to_admit(directory.filter, family, span))
    else {
        return Ok(None);
    };
    let steps =
        flatten::overlay(classes.within(family, span), entries(changed)?, |it| new_cells.class(it));
    Ok(targets.rebuild(&steps, new_cells, bits))
}

#[cfg(test)]
mod tests;
