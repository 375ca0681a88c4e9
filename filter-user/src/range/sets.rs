//! Many ranges merged, for quick questions about them.

use filter_common::address::Family;

use super::{AddressRange, Span};

/// The numbers in any of several spans.
#[derive(Debug)]
pub struct Union(Vec<Span>);

impl FromIterator<Span> for Union {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().collect();
        spans.sort_unstable();
        spans.dedup_by(|next, merged| {
            let joins = next.first <= merged.last.saturating_add(1);
            if joins {
                merged.last = merged.last.max(next.last);
            }
            joins
        });
        Self(spans)
    }
}

impl Union {
    pub fn of_family<'a>(
        ranges: impl IntoIterator<Item = &'a AddressRange>,
        family: Family,
    ) -> Self {
        ranges.into_iter().filter(|it| it.family == family).map(|it| it.span).collect()
    }

    /// Sorted, with gaps between them.
    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    /// What is left after taking the others away.
    pub(crate) fn without(&self, others: &Self) -> Self {
        let mut left = Vec::new();
        for &Span { first, last } in &self.0 {
            let holes = &others.0[others.0.partition_point(|it| it.last < first)..];
            let mut next = Some(first);
            for hole in holes.iter().take_while(|it| it.first <= last) {
                let before = next.filter(|&it| it < hole.first);
                left.extend(before.map(|first| Span { first, last: hole.first - 1 }));
                next = hole.last.checked_add(1);
            }
            left.extend(next.filter(|&it| it <= last).map(|first| Span { first, last }));
        }
        Self(left)
    }

    fn first_not_before(&self, span: Span) -> Option<&Span> {
        self.0.get(self.0.partition_point(|own| own.last < span.first))
    }

    pub fn covers(&self, span: Span) -> bool {
        self.first_not_before(span).is_some_and(|own| own.covers(span))
    }

    pub fn overlaps(&self, span: Span) -> bool {
        self.first_not_before(span).is_some_and(|own| own.overlaps(span))
    }
}

/// A [`Union`] for each family.
#[derive(Debug)]
pub struct AddressSet([Union; 2]);

impl AddressSet {
    pub fn new<'a>(ranges: impl IntoIterator<Item = &'a AddressRange, IntoIter: Clone>) -> Self {
        let ranges = ranges.into_iter();
        Self(Family::ALL.map(|family| Union::of_family(ranges.clone(), family)))
    }

    pub fn family(&self, family: Family) -> &Union {
        &self.0[family as usize]
    }

    pub fn covers(&self, range: AddressRange) -> bool {
        self.family(range.family).covers(range.span)
    }

    pub fn overlaps(&self, range: AddressRange) -> bool {
        self.family(range.family).overlaps(range.span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_away_agrees_with_a_look_at_each_number() {
        let mut random = fastrand::Rng::with_seed(1);
        for base in [0, u128::MAX - 63].into_iter().cycle().take(1000) {
            let [all, others]: [Union; 2] = std::array::from_fn(|_| {
                let ends =
                    (0..random.usize(..5)).map(|_| [(); 2].map(|()| base + random.u128(..64)));
                ends.map(|[a, b]| Span { first: a.min(b), last: a.max(b) }).collect()
            });
            let left = all.without(&others);
            for one in (0..64).map(|it| Span { first: base + it, last: base + it }) {
                assert_eq!(left.covers(one), all.covers(one) && !others.covers(one));
            }
        }
    }

    #[test]
    fn neighbours_cover_a_range_only_without_a_gap() {
        let set = |texts: &[&str]| {
            AddressSet::new(&texts.iter().map(|it| it.parse().unwrap()).collect::<Vec<_>>())
        };
        let whole: AddressRange = "10.0.0.0/23".parse().unwrap();
        assert!(set(&["10.0.1.0/24", "10.0.0.5", "10.0.0.0/24"]).covers(whole));
        assert!(!set(&["10.0.0.0/24", "10.0.1.1-10.0.2.0", "::/0"]).covers(whole));
    }
}
