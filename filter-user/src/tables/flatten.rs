//! Turns overlapping ranges into sorted, disjoint ones.

use std::{cmp::Reverse, collections::BinaryHeap, iter};

use filter_common::{generation::Row, lists::Class};

use crate::{
    lists::List,
    range::{Span, Union},
};

/// A value for every number from some start: each holds from its own number to the next step's.
pub type Steps<T> = Vec<(u128, T)>;

/// A list entry, on the kernel's clock.
#[derive(Clone, Copy, Debug)]
pub struct Timed {
    pub list: List,
    pub span: Span,
    pub until: u64,
}

/// The steps that hold anywhere in `span`. The first may start before it.
pub fn within<T>(steps: &[(u128, T)], span: Span) -> &[(u128, T)] {
    let first = steps.partition_point(|step| step.0 <= span.first).saturating_sub(1);
    &steps[first..steps.partition_point(|step| step.0 <= span.last)]
}

/// Each step's value with the numbers that it holds for, up to `last`.
pub fn spans<T: Copy>(steps: &[(u128, T)], last: u128) -> impl Iterator<Item = (Span, T)> + Clone {
    let lasts = steps.iter().skip(1).map(|step| step.0 - 1).chain([last]);
    steps.iter().zip(lasts).map(|(&(first, value), last)| (Span { first, last }, value))
}

fn push<T: PartialEq>(steps: &mut Steps<T>, at: u128, value: T) {
    if steps.last().is_none_or(|last| last.1 != value) {
        steps.push((at, value));
    }
}

/// The same as [`spans`], for those in a window and cut to it.
pub fn spans_within<T: Copy>(steps: &[(u128, T)], window: Span) -> impl Iterator<Item = (Span, T)> {
    spans(within(steps, window), window.last).map(move |(span, value)| (cut(span, window), value))
}

/// The part of a span that lies in a window. The two must overlap.
pub fn cut(span: Span, window: Span) -> Span {
    Span { first: span.first.max(window.first), last: span.last.min(window.last) }
}

/// Lays `entries` over adjoining spans. Where entries overlap, the latest expiry counts.
pub fn overlay<T: PartialEq>(
    base: impl Iterator<Item = (Span, Class)>,
    mut entries: Vec<Timed>,
    mut value: impl FnMut(Class) -> T,
) -> Steps<T> {
    // They are taken from the end, so that their memory can go as that of the steps comes.
    entries.sort_unstable_by_key(|entry| Reverse(entry.span.first));
    let mut entries = iter::from_fn(|| {
        if entries.len() < entries.capacity() / 4 * 3 {
            entries.shrink_to_fit();
        }
        entries.pop()
    })
    .peekable();
    // For each list, the expiry and last address of the entries that have begun.
    let mut open = [BinaryHeap::new(), BinaryHeap::new()];
    let mut steps = Steps::new();

    for (span, below) in base {
        let mut at = span.first;
        loop {
            while let Some(entry) = entries.next_if(|entry| entry.span.first <= at) {
                open[entry.list as usize].push((entry.until, entry.span.last));
            }
            let mut last =
                entries.peek().map_or(span.last, |next| span.last.min(next.span.first - 1));
            let [allowed, blocked] = open.each_mut().map(|open| {
                while open.peek().is_some_and(|&(_, end)| end < at) {
                    open.pop();
                }
                let (until, end) = open.peek().copied().unwrap_or((0, u128::MAX));
                last = last.min(end);
                until
            });
            let class = Class {
                allowed_until: below.allowed_until.max(allowed),
                blocked_until: below.blocked_until.max(blocked),
                ..below
            };
            push(&mut steps, at, value(class));
            if last == span.last {
                break;
            }
            at = last + 1;
        }
    }
    steps
}

/// Walks all numbers from 0, and calls `value` with the members of each of `N` groups of sets
/// wherever any of them changes. Set `i` of a group is bit `i` of its row.
pub fn memberships<const N: usize, T: PartialEq, E>(
    groups: [&[Union]; N],
    mut value: impl FnMut([&Row; N]) -> Result<T, E>,
) -> Result<Steps<T>, E> {
    let mut flips = Vec::new();
    for (group, sets) in groups.iter().enumerate() {
        for (bit, set) in sets.iter().enumerate() {
            let edges =
                set.spans().iter().flat_map(|span| [Some(span.first), span.last.checked_add(1)]);
            flips.extend(edges.flatten().map(|at| (at, group, bit)));
        }
    }
    flips.sort_unstable();

    let mut flips = flips.into_iter().peekable();
    let (mut rows, mut steps, mut at) = ([Row::default(); N], Steps::new(), 0);
    loop {
        while let Some((_, group, bit)) = flips.next_if(|flip| flip.0 == at) {
            rows[group][bit / 64] ^= 1 << (bit % 64);
        }
        push(&mut steps, at, value(rows.each_ref())?);
        match flips.peek() {
            Some(next) => at = next.0,
            None => return Ok(steps),
        }
    }
}
