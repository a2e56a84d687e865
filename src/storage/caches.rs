//! What a store keeps at hand for its logs, each kind within a limit.

use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::index::Index;
use super::{Aborted, Log};
use crate::record::Offset;
use crate::runtime::File;

/// Memory for the indexes of closed segments.
const INDEX_CACHE_BYTES: usize = 64 << 20;

/// And for their lists of aborted transactions.
const ABORT_CACHE_BYTES: usize = 16 << 20;
/// What one cached write costs beyond its bytes.
const TAIL_OVERHEAD_BYTES: usize = 128;

/// A log's key, and a segment's base offset.
pub type SegmentKey = (u64, Offset);

/// Keeps the most recently used values whose weights fit the limit, and always the very last.
pub struct Cache<V> {
    entries: LruCache<SegmentKey, (V, usize), FxBuildHasher>,
    weight: usize,
    limit: usize,
}

impl<V: Clone> Cache<V> {
    fn new(limit: usize) -> Self {
        Self { entries: LruCache::unbounded_with_hasher(FxBuildHasher), weight: 0, limit }
    }

    pub fn get(&mut self, key: SegmentKey) -> Option<V> {
        self.entries.get(&key).map(|(value, _)| value.clone())
    }

    pub fn insert(&mut self, key: SegmentKey, value: V, weight: usize) {
        self.remove(key);
        self.weight += weight;
        while self.weight > self.limit
            && let Some((_, (_, evicted))) = self.entries.pop_lru()
        {
            self.weight -= evicted;
        }
        self.entries.put(key, (value, weight));
    }

    pub fn remove(&mut self, key: SegmentKey) -> Option<V> {
        let (value, weight) = self.entries.pop(&key)?;
        self.weight -= weight;
        Some(value)
    }
}

pub struct Caches {
    pub files: Cache<File>,
    pub indexes: Cache<Rc<Index>>,
    pub aborts: Cache<Rc<[Aborted]>>,
    pub tails: TailBudget,
}

impl Caches {
    pub fn new(max_open_files: usize, tail_bytes: usize) -> Self {
        let tails = TailBudget { writes: VecDeque::new(), size_bytes: 0, limit_bytes: tail_bytes };
        let (indexes, aborts) = (Cache::new(INDEX_CACHE_BYTES), Cache::new(ABORT_CACHE_BYTES));
        Self { files: Cache::new(max_open_files), indexes, aborts, tails }
    }
}

/// Each log keeps its own cached writes. This has them dropped, oldest first across all logs.
pub struct TailBudget {
    writes: VecDeque<(Weak<Log>, usize)>,
    size_bytes: usize,
    limit_bytes: usize,
}

impl TailBudget {
    /// Accounts for a write that `log` has just cached.
    pub fn charge(&mut self, log: &Rc<Log>, size_bytes: usize) {
        self.writes.push_back((Rc::downgrade(log), size_bytes + TAIL_OVERHEAD_BYTES));
        self.size_bytes += size_bytes + TAIL_OVERHEAD_BYTES;
        while self.size_bytes > self.limit_bytes {
            let (log, size_bytes) = self.writes.pop_front().expect("the size counts these");
            self.size_bytes -= size_bytes;
            if let Some(log) = log.upgrade() {
                log.drop_oldest_cached_write();
            }
        }
    }
}
