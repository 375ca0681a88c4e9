//! The bound on the memory that all feeds take together.
//!
//! Any feed may buffer a small list. Those that announce a moderate size share a pool, and the
//! others take turns, so endless bodies wait for each other and hold up no small list.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use anyhow::{Result, ensure};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::lists::{Contents, reader::MAX_FILE_BYTES};

const MEGABYTE: u64 = 1_000_000;
const POOL_MEGABYTES: u64 = 32;
/// What may be unpacked without a turn. One list is parsed at a time, so this counts once.
const UNPACKED_BYTES: u64 = 16 * MEGABYTE;
/// For the addresses of all versions that are in force or on their way.
const CONTENTS_BYTES: usize = 384_000_000;

static POOL: Semaphore = Semaphore::const_new(POOL_MEGABYTES as usize);
static TURN: Semaphore = Semaphore::const_new(1);
static PARSING: Mutex<()> = Mutex::new(());
static CONTENTS: Mutex<Vec<Weak<Contents>>> = Mutex::new(Vec::new());

/// The right to buffer one list.
#[derive(Default)]
pub enum Allowance {
    #[default]
    Small,
    Pooled(SemaphorePermit<'static>),
    Largest {
        _turn: SemaphorePermit<'static>,
    },
}

/// The error of a list that is to be read again with [`Allowance::largest`].
#[derive(Debug)]
pub struct NeedsTurn;

impl fmt::Display for NeedsTurn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it is large, and another large feed is being read; try again")
    }
}

impl Allowance {
    /// For a list of a known size, if that needs no waiting.
    pub fn now(bytes: u64) -> Option<Self> {
        if bytes <= MEGABYTE {
            return Some(Self::Small);
        }
        let megabytes = bytes.div_ceil(MEGABYTE).min(POOL_MEGABYTES + 1);
        POOL.try_acquire_many(megabytes as u32).ok().map(Self::Pooled).or_else(Self::largest_now)
    }

    pub fn largest_now() -> Option<Self> {
        TURN.try_acquire().ok().map(|turn| Self::Largest { _turn: turn })
    }

    pub async fn largest() -> Result<Self> {
        Ok(Self::Largest { _turn: TURN.acquire().await? })
    }

    pub fn bytes(&self) -> u64 {
        match self {
            Self::Small => MEGABYTE,
            Self::Pooled(permit) => permit.num_permits() as u64 * MEGABYTE,
            Self::Largest { .. } => MAX_FILE_BYTES,
        }
    }

    /// How far a packed list of this size may grow.
    pub fn unpacked_bytes(&self, packed: u64) -> u64 {
        self.bytes().saturating_sub(packed).max(UNPACKED_BYTES)
    }

    pub fn is_largest(&self) -> bool {
        matches!(self, Self::Largest { .. })
    }
}

/// Parsing takes several times the memory of its result, so lists take turns at it.
pub fn parsing() -> MutexGuard<'static, ()> {
    PARSING.lock()
}

/// Counts a version's addresses for as long as anything holds them.
pub fn count(contents: Contents) -> Arc<Contents> {
    let (contents, mut all) = (Arc::new(contents), CONTENTS.lock());
    all.retain(|it| it.strong_count() > 0);
    all.push(Arc::downgrade(&contents));
    contents
}

/// As [`count`], but within the bound.
pub fn admit(contents: Contents) -> Result<Arc<Contents>> {
    let contents = count(contents);
    let total: usize = CONTENTS.lock().iter().filter_map(Weak::upgrade).map(|it| it.bytes()).sum();
    ensure!(
        total <= CONTENTS_BYTES,
        "the addresses of all feeds would take more than {} MB; use fewer or smaller feeds",
        CONTENTS_BYTES / 1_000_000
    );
    Ok(contents)
}
