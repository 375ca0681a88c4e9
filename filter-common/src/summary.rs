//! A Bloom filter in front of a large table, which stays in the cache. It says of most forged senders
//! that the table does not have them.
//!
//! One word stands for two neighbouring sets. It is stored inverted: a set bit says that no live
//! entry has that bit. So a new summary rules out nothing and needs no filling. An insertion clears
//! its entry's bits, and the stage `shed` writes a word anew when that has failed to spare it a search.

/// The three bits of a hash, or of the entry made from it. Both begin with the same 18.
///
/// With 100,000 entries in a table of the default size, 3 strangers in 100 are not ruled out, and 15
/// with a full one.
pub const fn bits(hash: u64) -> u64 {
    1 << (hash >> 58) | 1 << (hash >> 52 & 63) | 1 << (hash >> 46 & 63)
}
