//! Which data nodes owe a full block report, and which of them may send it now.
//!
//! A member that starts wants a report from every node. If they all came at once, they would take
//! more memory than the locations do, and time out. So a node is asked only once it has a lease.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::locations::Slot;

/// No lease is given while the holders' parts add up to this many replicas.
const REPLICAS_AT_ONCE: u64 = 40_000;
/// A data node sends its report in parts of this size.
const LARGEST_PART: u64 = 10_000;
/// A smaller report counts as this, which bounds the number of leases.
const SMALLEST_PART: u64 = 200;
/// A lease ends if its holder sends nothing for this long.
pub const LEASE: Duration = Duration::from_secs(10);

/// The progress of a full block report.
#[derive(Clone, Copy, PartialEq)]
pub enum Report {
    Wanted,
    /// It is under way, and its next part starts at this block id.
    From(i64),
}

#[derive(Clone, Copy)]
pub struct Owed {
    pub report: Report,
    /// It is wanted only because the last one is old.
    pub is_periodic: bool,
}

#[derive(Default)]
pub struct Schedule {
    owed: BTreeMap<Slot, Owed>,
    /// The size of each holder's parts, and when it was last heard from.
    leases: BTreeMap<Slot, (u64, Instant)>,
}

impl Schedule {
    pub fn of(&self, slot: Slot) -> Option<Owed> {
        self.owed.get(&slot).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (Slot, Owed)> {
        self.owed.iter().map(|(&slot, &owed)| (slot, owed))
    }

    /// Wants a report from the start, even if one is under way.
    pub fn want(&mut self, slot: Slot) {
        self.owed.insert(slot, Owed { report: Report::Wanted, is_periodic: false });
    }

    pub fn want_periodic(&mut self, slot: Slot) {
        self.owed.entry(slot).or_insert(Owed { report: Report::Wanted, is_periodic: true });
    }

    pub fn continue_from(&mut self, slot: Slot, first: i64) {
        let is_periodic = self.of(slot).is_some_and(|owed| owed.is_periodic);
        self.owed.insert(slot, Owed { report: Report::From(first), is_periodic });
    }

    pub fn complete(&mut self, slot: Slot) {
        self.owed.remove(&slot);
    }

    /// Whether to ask for a report from a node with so many `replicas`, which was heard from `now`.
    /// This also gives, renews or ends its lease.
    pub fn asks(&mut self, slot: Slot, replicas: u64, now: Instant) -> bool {
        let held = self.leases.remove(&slot);
        let Some(Owed { report, .. }) = self.of(slot) else { return false };
        self.leases.retain(|_, (_, heard)| now - *heard < LEASE);
        let taken: u64 = self.leases.values().map(|(part, _)| part).sum();
        let has_lease = held.is_some() || taken < REPLICAS_AT_ONCE;
        if has_lease {
            self.leases.insert(slot, (replicas.clamp(SMALLEST_PART, LARGEST_PART), now));
        }
        has_lease && report == Report::Wanted
    }
}
