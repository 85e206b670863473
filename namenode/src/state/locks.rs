//! The stored locks, and which of them conflict.

use basalt_proto::namenode::{LockConflict, LockRange, OwnedLocks};
use basalt_proto::{Result, error};

use super::{Namespace, keys};
use crate::access::{READ, WRITE};
use crate::commands::Caller;
use crate::records::{FileLocks, LockSession};

impl Namespace<'_> {
    pub fn lock_sessions(self) -> Result<Vec<(u64, LockSession)>> {
        let sessions = self.page(keys::lock_sessions(), usize::MAX)?;
        sessions.into_iter().map(|(key, session)| Ok((keys::number(&key)?, session))).collect()
    }

    /// A session of the caller's that has not ended.
    pub fn lock_session(self, id: u64, caller: &Caller) -> Result<LockSession> {
        let session = self.get::<LockSession>(&keys::lock_session(id))?;
        (session.filter(|session| session.user == caller.name))
            .ok_or_else(|| error!(Fenced, "the lease on {:?}'s locks has run out", caller.name))
    }

    pub fn file_locks(self, file: u64) -> Result<FileLocks> {
        Ok(self.get(&keys::file_locks(file))?.unwrap_or_default())
    }

    /// As on Linux, `flock` needs read or write permission. `fcntl` needs read permission for a
    /// shared lock and write permission for an exclusive one. A deleted file is not checked.
    pub fn require_to_lock(self, file: u64, caller: &Caller, wanted: &OwnedLocks) -> Result<()> {
        let Some(walk) = self.walk_to(file)? else { return Ok(()) };
        let may = |right| caller.require_on(right, &walk).is_ok();
        let is_allowed = |range: &LockRange| match wanted.is_flock {
            true => may(READ) || may(WRITE),
            false => may(if range.is_exclusive { WRITE } else { READ }),
        };
        match caller.require_to_reach(&walk).is_ok() && wanted.ranges.iter().all(is_allowed) {
            true => Ok(()),
            false => {
                let user = &caller.name;
                Err(error!(
                    PermissionDenied,
                    "permission denied: {user:?} may not lock file {file}"
                ))
            }
        }
    }
}

impl FileLocks {
    pub fn count(&self) -> usize {
        self.owners.iter().map(|owner| owner.ranges.len()).sum()
    }

    /// The part of `wanted` that its owner does not hold yet, which alone can conflict.
    pub fn gain(&self, wanted: &OwnedLocks) -> OwnedLocks {
        let mut gain = wanted.clone();
        if let Some(held) = self.owners.iter().find(|held| is_same_owner(held, wanted)) {
            gain.ranges.retain(|range| !covers(&held.ranges, range));
        }
        gain
    }

    /// Each other owner that conflicts with `wanted`, with one of its conflicting locks.
    pub fn conflicts<'a>(
        &'a self,
        wanted: &'a OwnedLocks,
    ) -> impl Iterator<Item = (&'a OwnedLocks, LockRange)> {
        let others = self.owners.iter().filter(|held| !is_same_owner(held, wanted));
        others.filter_map(|held| Some((held, conflict(held, wanted)?)))
    }

    pub fn first_conflict(&self, wanted: &OwnedLocks) -> LockConflict {
        let describe = |(held, range): (&OwnedLocks, _)| {
            let pid = if held.session == wanted.session { held.pid } else { 0 };
            LockConflict { range: Some(range), pid }
        };
        self.conflicts(wanted).next().map(describe).unwrap_or_default()
    }

    pub fn replace(&mut self, locks: OwnedLocks) {
        self.owners.retain(|held| !is_same_owner(held, &locks));
        self.owners.extend(Some(locks).filter(|locks| !locks.ranges.is_empty()));
    }
}

fn is_same_owner(one: &OwnedLocks, other: &OwnedLocks) -> bool {
    (one.session, one.owner, one.is_flock) == (other.session, other.owner, other.is_flock)
}

fn conflict(held: &OwnedLocks, wanted: &OwnedLocks) -> Option<LockRange> {
    let clients = [&held.confined_to, &wanted.confined_to];
    if clients[0] != clients[1] && clients.iter().all(|client| !client.is_empty()) {
        return wanted.ranges.first().map(|&range| LockRange { is_exclusive: true, ..range });
    }
    let blocks = |own: &&LockRange| {
        overlapping(&wanted.ranges, own).any(|range| range.is_exclusive || own.is_exclusive)
    };
    held.ranges.iter().filter(|_| held.is_flock == wanted.is_flock).find(blocks).copied()
}

fn overlapping<'a>(
    ranges: &'a [LockRange],
    with: &'a LockRange,
) -> impl Iterator<Item = &'a LockRange> {
    let start = ranges.partition_point(|range| range.last < with.first);
    ranges[start..].iter().take_while(|range| range.first <= with.last)
}

/// Whether every byte of `range` is held, and at least as strongly.
fn covers(held: &[LockRange], range: &LockRange) -> bool {
    let mut next = range.first;
    for own in overlapping(held, range) {
        if own.first > next || range.is_exclusive && !own.is_exclusive {
            return false;
        }
        if own.last >= range.last {
            return true;
        }
        next = own.last + 1;
    }
    false
}
