//! Who holds which open file, and when each holder was last heard from.
//!
//! Holdings mirror the namespace on every member. Renewals are not logged: only the leader hears
//! them, and a new leader starts every clock afresh.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::records::OpenFile;

#[derive(Default)]
pub struct Leases {
    table: Mutex<Table>,
    /// The files that have been taken from their holders and are not closed yet.
    recovering: watch::Sender<BTreeSet<u64>>,
}

#[derive(Default)]
struct Table {
    leases: HashMap<Arc<str>, Lease>,
    holders: HashMap<u64, Arc<str>>,
}

struct Lease {
    renewed: Instant,
    files: BTreeSet<u64>,
}

impl Leases {
    pub fn restore(&self, open_files: Vec<(u64, OpenFile)>, now: Instant) {
        *self.table.lock() = Table::default();
        let mut recovering = BTreeSet::new();
        for (file, open) in open_files {
            if open.recovery_stamp == 0 {
                self.grant(file, &open.holder, now);
            } else {
                recovering.insert(file);
            }
        }
        self.recovering.send_replace(recovering);
    }

    pub fn grant(&self, file: u64, holder: &str, now: Instant) {
        let holder = Arc::<str>::from(holder);
        let mut table = self.table.lock();
        table.holders.insert(file, holder.clone());
        let fresh = || Lease { renewed: now, files: BTreeSet::new() };
        let lease = table.leases.entry(holder).or_insert_with(fresh);
        lease.renewed = now;
        lease.files.insert(file);
    }

    /// The file passes from its holder to recovery.
    pub fn revoke(&self, file: u64) {
        self.table.lock().remove(file);
        self.recovering.send_if_modified(|files| files.insert(file));
    }

    pub fn release(&self, file: u64) {
        self.table.lock().remove(file);
        self.recovering.send_if_modified(|files| files.remove(&file));
    }

    pub fn renew(&self, holder: &str, now: Instant) {
        if let Some(lease) = self.table.lock().leases.get_mut(holder) {
            lease.renewed = now;
        }
    }

    pub fn renew_all(&self, now: Instant) {
        self.table.lock().leases.values_mut().for_each(|lease| lease.renewed = now);
    }

    /// The files, with their holders, whose leases have gone unrenewed for `limit`.
    pub fn expired(&self, now: Instant, limit: Duration) -> Vec<(u64, Arc<str>)> {
        let table = self.table.lock();
        let lapsed = table.leases.iter().filter(|(_, lease)| now - lease.renewed >= limit);
        lapsed
            .flat_map(|(holder, lease)| lease.files.iter().map(|&file| (file, holder.clone())))
            .collect()
    }

    pub fn recovering(&self) -> watch::Receiver<BTreeSet<u64>> {
        self.recovering.subscribe()
    }

    pub fn is_recovering(&self, file: u64) -> bool {
        self.recovering.borrow().contains(&file)
    }
}

impl Table {
    fn remove(&mut self, file: u64) {
        if let Some(holder) = self.holders.remove(&file)
            && let Some(lease) = self.leases.get_mut(&holder)
        {
            lease.files.remove(&file);
            if lease.files.is_empty() {
                self.leases.remove(&holder);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_covers_its_holders_files_until_it_lapses() {
        let (leases, start) = (Leases::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let expired = |seconds| {
            let files = leases.expired(at(seconds), Duration::from_secs(60));
            files.into_iter().map(|(file, _)| file).collect::<BTreeSet<_>>()
        };
        for (file, holder) in [(1, "a"), (2, "a"), (3, "b")] {
            leases.grant(file, holder, start);
        }
        leases.renew("a", at(30));
        leases.renew("stranger", at(30));
        assert_eq!(expired(59), [].into());
        assert_eq!(expired(60), [3].into());
        assert_eq!(expired(90), [1, 2, 3].into());

        leases.revoke(3);
        leases.release(2);
        assert_eq!(expired(90), [1].into());
        assert!(leases.is_recovering(3));
        leases.renew_all(at(90));
        assert_eq!(expired(149), [].into());

        leases.release(1);
        leases.release(3);
        assert!(leases.table.lock().leases.is_empty() && !leases.is_recovering(3));
    }
}
