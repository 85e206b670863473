//! The end of the log, which replication and the state machine read without touching the disk.

use std::collections::BTreeMap;
use std::ops::Range;

use super::BATCH_BYTES;
use crate::codec::weight;
use crate::{Entry, LogId};

const KEPT_BYTES: usize = 2 << 20;

/// Every entry that is not yet synced, and the latest of those that are.
#[derive(Default)]
pub struct Tail {
    entries: BTreeMap<u64, Entry>,
    bytes: usize,
}

impl Tail {
    pub fn first_index(&self) -> Option<u64> {
        self.entries.keys().next().copied()
    }

    pub fn last_id(&self) -> Option<LogId> {
        self.entries.values().next_back().map(|entry| entry.log_id)
    }

    pub fn batch(&self, range: Range<u64>) -> Vec<Entry> {
        let mut bytes = 0;
        let entries = self.entries.range(range.start..).map(|(_, entry)| entry);
        let fits = |entry: &&Entry| {
            let fits = entry.log_id.index < range.end && bytes < BATCH_BYTES;
            bytes += weight(entry);
            fits
        };
        entries.take_while(fits).cloned().collect()
    }

    pub fn extend(&mut self, entries: &[Entry]) {
        for entry in entries {
            let replaced = self.entries.insert(entry.log_id.index, entry.clone());
            self.bytes = self.bytes + weight(entry) - replaced.as_ref().map_or(0, weight);
        }
    }

    pub fn keep(&mut self, range: Range<u64>) {
        self.entries.retain(|index, _| range.contains(index));
        self.bytes = self.entries.values().map(weight).sum();
    }

    /// Lets go of old entries, now that those up to `synced` can be read from the disk.
    pub fn trim(&mut self, synced: u64) {
        while self.bytes > KEPT_BYTES
            && let Some(oldest) = self.entries.first_entry().filter(|first| *first.key() <= synced)
        {
            self.bytes -= weight(&oldest.remove());
        }
    }
}
