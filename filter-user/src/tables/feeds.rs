//! Lays the feeds that block or allow over the rest of the policy. They are merged as they are
//! read, since a copy of a large one would take several times its own memory.

use std::{cmp::Reverse, collections::BinaryHeap, iter, sync::Arc};

use filter_common::{
    address::Family,
    generation::{FIRST_RULE, NO_RULE},
    lists::{Class, FOREVER},
};

use crate::{
    lists::{Contents, private},
    policy::{Action, Feed, FeedAction, MAX_FEEDS, Policy},
    range::Span,
};

/// Layer `i` is bit `i` of a mask. The feeds come first, in the policy's order.
const PRIVATE: usize = MAX_FEEDS;
const SPARED: usize = MAX_FEEDS + 1;
const _: () = assert!(SPARED < u64::BITS as usize);

#[derive(Debug, PartialEq, Eq)]
pub struct Layers {
    contents: Vec<(usize, Arc<Contents>)>,
    allowing: u64,
    blocking: u64,
    observing: u64,
    leaving_private_out: u64,
    dropping_replies: u64,
    first_slot: u16,
}

/// Feeds count their drops in the slots after the rules'.
pub fn first_slot(policy: &Policy) -> u16 {
    FIRST_RULE + policy.rules.len() as u16
}

impl Layers {
    pub fn new(policy: &Policy) -> Self {
        let mask = |is: &dyn Fn(&Feed) -> bool| {
            policy.feeds.iter().enumerate().map(|(bit, feed)| u64::from(is(feed)) << bit).sum()
        };
        let listing = policy.feeds.iter().enumerate().filter(|it| it.1.action != FeedAction::Match);
        let mut contents: Vec<_> =
            listing.map(|(bit, feed)| (bit, feed.contents.clone())).collect();
        contents.push((PRIVATE, private::CONTENTS.clone()));
        contents.push((SPARED, Arc::new(Contents::new(&policy.spared))));
        Self {
            contents,
            allowing: mask(&|feed| feed.action == FeedAction::Allow),
            blocking: mask(&|feed| feed.action == FeedAction::Block),
            observing: mask(&Feed::observes),
            leaving_private_out: mask(&Feed::leaves_private_out),
            dropping_replies: mask(&|feed| feed.replies == Some(Action::Drop)),
            // Unless it matters, a new rule must not make the layers differ.
            first_slot: if policy.blocks_by_feed() { first_slot(policy) } else { NO_RULE },
        }
    }

    /// Splits adjoining spans, which start at `first`, wherever a layer begins or ends.
    pub fn over(
        &self,
        family: Family,
        first: u128,
        mut below: impl Iterator<Item = (Span, Class)>,
    ) -> impl Iterator<Item = (Span, Class)> {
        let edges = |contents| {
            let spans = Contents::spans_from(contents, family, first);
            spans.flat_map(|span| iter::once(span.first).chain(span.last.checked_add(1)))
        };
        let mut edges: Vec<_> = self.contents.iter().map(|(bit, it)| (*bit, edges(it))).collect();
        let firsts = edges.iter_mut().enumerate();
        let mut next: BinaryHeap<_> =
            firsts.filter_map(|(i, it)| Some(Reverse((it.1.next()?, i)))).collect();

        let (mut present, mut rest) = (0, None);
        iter::from_fn(move || {
            let (span, class): (Span, _) = rest.take().or_else(|| below.next())?;
            while let Some(mut edge) = next.peek_mut().filter(|edge| edge.0.0 <= span.first) {
                let (bit, later) = &mut edges[edge.0.1];
                present ^= 1 << *bit;
                match later.next() {
                    Some(at) => edge.0.0 = at,
                    None => drop(std::collections::binary_heap::PeekMut::pop(edge)),
                }
            }
            let last = next.peek().map_or(span.last, |edge| span.last.min(edge.0.0 - 1));
            rest = (last < span.last).then(|| (Span { first: last + 1, ..span }, class));
            Some((Span { last, ..span }, self.class(present, class)))
        })
    }

    fn class(&self, present: u64, below: Class) -> Class {
        let mut blocking = present & self.blocking;
        if present >> PRIVATE & 1 != 0 {
            blocking &= !self.leaving_private_out;
        }
        if present >> SPARED & 1 != 0 {
            blocking = 0;
        }
        let first = |feeds: u64| match feeds {
            0 => NO_RULE,
            _ => self.first_slot + feeds.trailing_zeros() as u16,
        };
        Class {
            allowed_until: if present & self.allowing == 0 { below.allowed_until } else { FOREVER },
            blocking_feed: first(blocking & !self.observing),
            observing_feed: first(blocking & self.observing),
            blocks_replies: (blocking & !self.observing & self.dropping_replies != 0).into(),
            observes_replies: (blocking & self.observing & self.dropping_replies != 0).into(),
            ..below
        }
    }
}
