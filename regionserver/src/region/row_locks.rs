//! The locks of rows.

use std::hash::{BuildHasher, RandomState};

use tokio::sync::{Mutex, MutexGuard};

/// Keeps a write from slipping between a mutation's read and its write. Rows share locks by hash.
pub struct RowLocks {
    stripes: [Mutex<()>; u64::BITS as usize],
    hasher: RandomState,
}

impl Default for RowLocks {
    fn default() -> Self {
        Self { stripes: std::array::from_fn(|_| Mutex::default()), hasher: RandomState::new() }
    }
}

impl RowLocks {
    pub async fn lock(&self, rows: impl Iterator<Item = &[u8]>) -> Vec<MutexGuard<'_, ()>> {
        let stripe = |row| 1u64 << (self.hasher.hash_one(row) % u64::from(u64::BITS));
        self.lock_stripes(rows.map(stripe).fold(0, |all, one| all | one)).await
    }

    pub async fn lock_all(&self) -> Vec<MutexGuard<'_, ()>> {
        self.lock_stripes(u64::MAX).await
    }

    /// Locks stripes in ascending order, so that callers cannot deadlock.
    async fn lock_stripes(&self, mut wanted: u64) -> Vec<MutexGuard<'_, ()>> {
        let mut guards = Vec::with_capacity(wanted.count_ones() as usize);
        while wanted != 0 {
            guards.push(self.stripes[wanted.trailing_zeros() as usize].lock().await);
            wanted &= wanted - 1;
        }
        guards
    }
}
