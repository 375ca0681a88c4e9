//! A table of fixed size, in which a new key pushes out whichever had its slot.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

const SLOTS: usize = 1 << 16;

pub struct Recent<V>(Vec<Option<(u64, V)>>);

impl<V: Copy> Recent<V> {
    pub fn new() -> Self {
        Self(vec![None; SLOTS])
    }

    pub fn insert(&mut self, key: impl Hash, value: V) {
        let hash = hash(key);
        self.0[hash as usize % SLOTS] = Some((hash, value));
    }

    pub fn get(&self, key: impl Hash) -> Option<V> {
        let hash = hash(key);
        self.0[hash as usize % SLOTS].filter(|it| it.0 == hash).map(|it| it.1)
    }
}

/// Has no random key, so that a capture reads the same each time.
fn hash(key: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(key)
}
