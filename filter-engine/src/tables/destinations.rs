//! The counts of each destination. See [`filter_common::destination`].

use filter_common::{
    address::{Address, Family},
    branchless::min,
    destination::{Entry, Key},
    table::Table,
};

use crate::platform::{self, Tables, Word, read_words, write_words};

const WAYS: u64 = 8;

/// An entry of a CPU's own table. Only that CPU adds to it.
#[derive(Clone, Copy)]
pub(crate) struct Recent<'a>(&'a [Word; 8]);

impl<'a> Recent<'a> {
    pub fn of(tables: Tables<'a>, key: Key) -> Option<Self> {
        tables.words(Table::RecentDestinations, key.recent_index(platform::cpu())).map(Self)
    }

    pub fn is_for(self, key: Key) -> bool {
        let [tag, high, low, ..] = self.0;
        let low = if key.family() == Family::V4 { 0 } else { low.load() ^ key.address.low };
        (tag.load() ^ key.tag) | (high.load() ^ key.address.high) | low == 0
    }

    pub fn add(self, length: u32) {
        let [_, _, _, packets, bytes, ..] = self.0;
        packets.store(packets.load() + 1);
        bytes.store(bytes.load() + u64::from(length));
    }

    /// Moves its count to the shared table, and gives the entry to another key. The count leaves
    /// first, so a reader that takes the shared table first never has it twice.
    pub fn hand_over(self, tables: Tables, new: Key) {
        let [key @ .., packets, bytes, _, _, _] = self.0;
        let count = [packets.load(), bytes.load()];
        packets.store(0);
        bytes.store(0);
        if count[0] != 0
            && let Some([.., packets, bytes, _]) = shared_entry(tables, key)
        {
            packets.add(count[0]);
            bytes.add(count[1]);
        }
        write_words(key, new);
    }
}

/// A new key replaces the one with the fewest packets, so a flood across a prefix replaces itself.
fn shared_entry<'a>(tables: Tables<'a>, key: &[Word; 3]) -> Option<&'a [Word; 6]> {
    let hash = read_words::<Key, 3>(key).hash(tables.secret());
    let way = |nth: u64| tables.words::<6>(Table::DestinationCounts, hash ^ nth);
    let mut least = u64::MAX >> 1;
    for nth in 0..WAYS {
        let entry @ [.., packets, _, owner] = way(nth)?;
        if owner.load() == hash {
            return Some(entry);
        }
        least = min(least, packets.load() * WAYS + nth);
    }
    let entry @ [own_key @ .., packets, bytes, owner] = way(least % WAYS)?;
    // Of two CPUs that want the way, the loser's count is lost as a replaced one is.
    let earlier = owner.load();
    let count = [packets.load(), bytes.load()];
    owner.replace(earlier, hash).then_some(())?;
    packets.add(count[0].wrapping_neg());
    bytes.add(count[1].wrapping_neg());
    write_words(own_key, read_words::<Key, 3>(key));
    Some(entry)
}

/// The words of each entry, the shared table's first. `lengths` are those of the two tables.
fn all(tables: Tables<'_>, lengths: [usize; 2]) -> impl Iterator<Item = &[Word; 5]> {
    let shared = (0..lengths[0] as u64)
        .filter_map(move |it| tables.words::<6>(Table::DestinationCounts, it)?.first_chunk());
    let recent = (0..lengths[1] as u64)
        .filter_map(move |it| tables.words::<8>(Table::RecentDestinations, it)?.first_chunk());
    shared.chain(recent)
}

/// Every entry that has a count. One that is moving just then is left out.
pub fn entries(tables: Tables<'_>, lengths: [usize; 2]) -> impl Iterator<Item = Entry> {
    all(tables, lengths).filter_map(|words @ [key @ .., _, _]| {
        let entry: Entry = read_words(words);
        (entry.count.packets != 0 && entry.key == read_words(key)).then_some(entry)
    })
}

/// Has what was counted under some counters belong to others, so that those can be used again.
pub fn relabel(tables: Tables, lengths: [usize; 2], heir: impl Fn(u16) -> Option<u16>) {
    let relabel = |tag: &Word| {
        let key = Key { tag: tag.load(), address: Address { high: 0, low: 0 } };
        let new = heir(key.counter()).map(|it| Key::new(key.family(), key.address, it));
        new.is_some_and(|new| tag.replace(key.tag, new.tag))
    };
    // These go first, or one could move to a part of the shared table that is done.
    for [tag, ..] in all(tables, [0, lengths[1]]) {
        relabel(tag);
    }
    for index in 0..lengths[0] as u64 {
        if let Some([tag, .., owner]) = tables.words::<6>(Table::DestinationCounts, index)
            && relabel(tag)
        {
            owner.store(0);
        }
    }
}
