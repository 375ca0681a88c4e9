//! Checks the lists' search structure against a linear scan, built whole and changed in place.

use std::time::Duration;

use filter_common::address::Address;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::{lists::List, policy::Source};

struct Lists {
    generation: Box<Generation>,
    classes: PolicyClasses,
    cells: Vec<Cell>,
    entries: Vec<(Family, Timed)>,
    rebuilds: usize,
}

fn overlapping(entries: &[(Family, Timed)], range: AddressRange) -> Vec<Timed> {
    let found =
        entries.iter().filter(|it| it.0 == range.family() && it.1.span.overlaps(range.span()));
    found.map(|it| it.1).collect()
}

impl Lists {
    fn new(entries: Vec<(Family, Timed)>) -> Self {
        let source = Source { name: String::new(), text: String::new() };
        let policy = Policy::parse(&source, Duration::from_millis(4)).unwrap().policy;
        let mut generation = bytemuck::zeroed_box();
        let classes = compile_policy(&mut generation, &policy, 0, |_| Ok(0)).unwrap();
        let cells =
            compile_lists(&mut generation, &classes, |range| Ok(overlapping(&entries, range)))
                .unwrap();
        Self { generation, classes, cells, entries, rebuilds: 0 }
    }

    fn update(&mut self, (family, changed): (Family, Timed)) {
        let changed = AddressRange::from_span(family, changed.span);
        let entries = |range| Ok(overlapping(&self.entries, range));
        let used = self.cells.len();
        let directory = &mut self.generation.lists[family as usize];
        // Half are near and half are far, whatever their number.
        let (near, far) = self.cells.split_at_mut(used / 2);
        let patch =
            patch_lists(directory, &Cells::new(near, far, used), &self.classes, changed, entries);
        let Some(patch) = patch.unwrap() else {
            *self = Self { rebuilds: self.rebuilds + 1, ..Self::new(self.entries.clone()) };
            return;
        };
        self.cells.extend(patch.cells);
        let (near, far) = self.cells.split_at_mut(used / 2);
        for (position, link) in patch.switches {
            *position.link(directory, &mut Cells::new(near, far, used)) = link;
        }
    }

    fn add(&mut self, entry: (Family, Timed)) {
        self.entries.push(entry);
        self.update(entry);
    }

    /// Compares the addresses on both sides of each end of an entry.
    fn check_around(&self, (family, entry): (Family, Timed)) {
        let Span { first, last } = entry.span;
        for number in [first.wrapping_sub(1), first, last, last.wrapping_add(1)] {
            let probe = AddressRange::from_span(family, Span { first: number, last: number });
            let covering = overlapping(&self.entries, probe);
            let until = |list| {
                covering.iter().filter(|it| it.list == list).map(|it| it.until).max().unwrap_or(0)
            };

            let (directory, address) =
                (&self.generation.lists[family as usize], Address::from(probe.first()));
            let class = directory.search(family, address, |cell| self.cells.get(cell as usize));
            let class =
                class.filter(|_| directory.may_hold(family, address)).copied().unwrap_or_default();
            assert_eq!(
                (class.allowed_until, class.blocked_until),
                (until(List::Allow), until(List::Block)),
                "{probe}"
            );
        }
    }
}

/// Entries crowd a few neighbourhoods, both ends of the address space among them.
fn entry() -> impl Strategy<Value = (Family, Timed)> {
    let centres = prop::sample::select(vec![0, 0x2001_0db8 << 96, 0x2001_ffff << 96, u128::MAX]);
    let spread = prop_oneof![8 => 16..32_u32, 4 => 32..128_u32, 1 => 0..16_u32];
    (any::<(bool, bool, bool, u128)>(), centres, spread, 0..128_u32, 1..5_u64).prop_map(
        |((v4, allow, is_prefix, noise), centre, spread, width, until)| {
            let family = if v4 { Family::V4 } else { Family::V6 };
            let first = centre ^ (noise >> spread);
            let length = (spread + width).min(128);
            let span = if is_prefix {
                Span::prefix(first, length)
            } else {
                Span { first, last: first.saturating_add(noise.unbounded_shr(length)) }
            };
            let list = if allow { List::Allow } else { List::Block };
            (family, Timed { list, span: AddressRange::from_span(family, span).span(), until })
        },
    )
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 100, ..Config::default() })]

    #[test]
    fn lookups_agree_with_a_linear_scan(
        initial in prop::collection::vec(entry(), 0..800),
        changes in prop::collection::vec((entry(), any::<Option<prop::sample::Index>>()), 0..60),
    ) {
        let mut lists = Lists::new(initial.clone());
        initial.iter().for_each(|&entry| lists.check_around(entry));
        for &(entry, removal) in &changes {
            let changed = if let Some(index) = removal.filter(|_| !lists.entries.is_empty()) {
                lists.entries.swap_remove(index.index(lists.entries.len()))
            } else {
                lists.entries.push(entry);
                entry
            };
            lists.update(changed);
            lists.check_around(changed);
        }
        initial.iter().chain(changes.iter().map(|it| &it.0)).for_each(|&entry| lists.check_around(entry));
    }
}

#[test]
fn ascending_additions_stay_searchable_and_seldom_need_a_rebuild() {
    for family in Family::ALL {
        let mut lists = Lists::new(Vec::new());
        for i in 0..3000_u128 {
            let span =
                Span::prefix((0x2001 << 112) + ((2 * i) << (128 - family.bits())), family.bits());
            lists.add((family, Timed { list: List::Block, span, until: 1 }));
        }
        lists.entries.iter().for_each(|&entry| lists.check_around(entry));
        assert!(lists.rebuilds < 10, "{} rebuilds", lists.rebuilds);
    }
}

/// One class, and from a few ranges in a /16 to thousands, so that every kind of leaf is used.
#[test]
fn dense_ipv4_lists_are_searched_right_and_take_few_cells() {
    let mut random = fastrand::Rng::with_seed(1);
    for count in [3, 4, 15, 16, 31, 121, 1500] {
        let mut entry = |until| {
            let span = Span::prefix(
                u128::from(random.u32(0x0a01_0000..0x0a02_0000)) << 96,
                random.u32(30..=32),
            );
            (Family::V4, Timed { list: List::Block, span, until })
        };
        let mut lists = Lists::new((0..count).map(|_| entry(1)).collect());
        assert!(lists.cells.len() <= 4 + count / 12, "{count}: {} cells", lists.cells.len());
        lists.entries.iter().for_each(|&entry| lists.check_around(entry));
        (0..20).for_each(|_| lists.add(entry(2)));
        lists.entries.iter().for_each(|&entry| lists.check_around(entry));
    }
}

/// So many narrow ranges that the prefix filter gives each a second bit.
#[test]
fn long_ipv4_lists_are_searched_right_after_wider_ranges_are_added() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut entry = |lengths| {
        let span = Span::prefix(u128::from(random.u32(..)) << 96, random.u32(lengths));
        (Family::V4, Timed { list: List::Block, span, until: 1 })
    };
    let mut lists = Lists::new((0..4200).map(|_| entry(24..=32)).collect());
    assert_eq!(lists.generation.lists[0].filter.resolution(Family::V4), 24);
    (0..50).for_each(|_| lists.add(entry(16..=32)));
    lists.entries.iter().for_each(|&entry| lists.check_around(entry));
    assert_eq!(lists.rebuilds, 0);
}

/// Enough prefixes that many share a slot of the index, and one /48 that is crowded.
#[test]
fn scattered_ipv6_lists_are_searched_right_and_changed_in_place() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut entry = |until| {
        let network = if random.u8(..4) == 0 { 1 } else { random.u128(..1 << 20) };
        let first = 0x2001_0db0 << 96 | network << 80 | random.u128(..1 << 80);
        let span = Span::prefix(first, [56, 63, 64, 65, 127, 128][random.usize(..6)]);
        (Family::V6, Timed { list: List::Block, span, until })
    };
    let mut lists = Lists::new((0..3000).map(|_| entry(1)).collect());
    assert!(lists.cells.len() < 3000, "{} cells", lists.cells.len());
    (0..300).for_each(|until| lists.add(entry(until + 1)));
    for index in 0..300 {
        let removed = lists.entries.swap_remove(index * 5);
        lists.update(removed);
        lists.check_around(removed);
    }
    lists.entries.iter().for_each(|&entry| lists.check_around(entry));
    assert_eq!(lists.rebuilds, 0);
}
