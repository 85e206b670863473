//! A cache of the permissions ("rights") in the statuses that were recently given to the kernel.

use std::time::{Duration, Instant, SystemTime};

use basalt_client::FileStatus;
use quick_cache::sync::Cache;

use crate::cache::REMEMBERED_FILES;

const ALL_MAY_SEARCH: u32 = 0o111;

pub struct RecentRights {
    known: Cache<u64, Rights>,
    lifetime: Duration,
}

#[derive(Clone, Copy)]
pub struct Rights {
    pub has_acl: bool,
    pub lets_all_search: bool,
    changed: SystemTime,
    seen: Instant,
}

impl RecentRights {
    pub fn new(lifetime: Duration) -> Self {
        Self { known: Cache::new(REMEMBERED_FILES), lifetime }
    }

    pub fn get(&self, file: u64) -> Option<Rights> {
        self.known.get(&file).filter(|rights| rights.seen.elapsed() < self.lifetime)
    }

    /// Records a status unless a later one is known, and returns whether it is newer than any
    /// before.
    pub fn note(&self, file: u64, status: &FileStatus) -> bool {
        let (known, changed) = (self.known.get(&file), status.changed());
        if known.is_none_or(|known| known.changed <= changed) {
            // Two statuses of one millisecond may come in either order.
            let had_acl = known.is_some_and(|known| known.changed == changed && known.has_acl);
            let has_acl = status.has_acl() || had_acl;
            let lets_all_search = !has_acl && status.mode() & ALL_MAY_SEARCH == ALL_MAY_SEARCH;
            let rights = Rights { has_acl, lets_all_search, changed, seen: Instant::now() };
            self.known.insert(file, rights);
        }
        known.is_none_or(|known| known.changed < changed)
    }
}
