//! A limit on connections, which no single user can use up.
//!
//! The rule is that of dynamic thresholds in a switch's shared buffer: each user may hold a
//! multiple of what is still free. So a lone user gets nearly everything, and some is always left.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::io;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

/// A user may hold more than any one of their clients, so that another of those still gets in.
const USER_MULTIPLE: usize = 32;
const CLIENT_MULTIPLE: usize = 16;

/// A user, and one client of that user's.
#[derive(Clone, Copy)]
pub struct Holder {
    user: u64,
    client: u64,
}

impl Holder {
    pub fn new(user: &str, client: impl Hash) -> Self {
        Self { user: key(user), client: key((user, client)) }
    }
}

/// Hashes a name to a key of fixed size, since a peer may send a long one.
pub(super) fn key(name: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(name)
}

#[derive(Clone)]
pub struct ConnectionLimit {
    held: Arc<Mutex<Held>>,
    limit: usize,
}

#[derive(Default)]
struct Held {
    total: usize,
    /// The count held by each user and by each client, under its key.
    each: HashMap<u64, usize>,
}

/// A share of a [`ConnectionLimit`], which is held until this is dropped.
pub struct ConnectionPermit {
    held: Arc<Mutex<Held>>,
    holder: Holder,
    count: usize,
}

impl ConnectionLimit {
    pub fn new(limit: usize) -> Self {
        Self { held: Arc::default(), limit }
    }

    pub fn take(&self, holder: Holder) -> Option<ConnectionPermit> {
        self.take_within(holder, 1, self.limit)
    }

    /// Takes a permit for `count` connections, as if the limit were at most `limit`.
    pub fn take_within(
        &self,
        holder: Holder,
        count: usize,
        limit: usize,
    ) -> Option<ConnectionPermit> {
        let mut held = self.held.lock();
        let left = limit.min(self.limit).checked_sub(held.total + count)?;
        let has = |key| held.each.get(&key).copied().unwrap_or(0);
        if has(holder.user).div_ceil(USER_MULTIPLE) > left
            || has(holder.client).div_ceil(CLIENT_MULTIPLE) > left
        {
            return None;
        }
        held.total += count;
        for key in [holder.user, holder.client] {
            *held.each.entry(key).or_default() += count;
        }
        Some(ConnectionPermit { held: self.held.clone(), holder, count })
    }

    pub fn taken(&self) -> usize {
        self.held.lock().total
    }

    /// Waits for `peer` indefinitely, but times out after `STALL` if over half the limit is in use.
    pub async fn bear_with<T>(&self, peer: impl Future<Output = T>) -> io::Result<T> {
        super::bear_with(peer, || self.taken() > self.limit / 2).await
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut held = self.held.lock();
        held.total -= self.count;
        for key in [self.holder.user, self.holder.client] {
            super::subtract(&mut held.each, key, self.count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_leaves_places_for_its_user_and_a_user_for_others() {
        let connection_limit = ConnectionLimit::new(330);
        let all = |holder| Vec::from_iter(std::iter::from_fn(|| connection_limit.take(holder)));
        let first = all(Holder::new("ada", 0));
        assert_eq!(first.len(), 310);
        let further: Vec<_> = (1..100).flat_map(|client| all(Holder::new("ada", client))).collect();
        assert_eq!(further.len(), 10);
        assert_eq!(all(Holder::new("bob", 0)).len(), 9);
        drop((first, further));
        assert!(connection_limit.taken() == 0 && connection_limit.held.lock().each.is_empty());
    }
}
