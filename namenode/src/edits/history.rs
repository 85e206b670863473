//! Writes to the records that snapshots see. The old value goes to the history if a snapshot has it.
//!
//! Only the latest snapshot that has a record is looked at, so their number costs nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use basalt_proto::Result;
use bytes::Bytes;
use prost::Message;

use super::totals::UsageDelta;
use super::{Change, owners};
use crate::records::{Birth, DroppedSnapshot, Extent, Inode, OpenFile, Preserved, Span, Totals};
use crate::state::keys::{self, Key, Versioned};

/// What one command has learned and has left to do.
#[derive(Default)]
pub struct Pending {
    /// A move adds an inode to no snapshot and takes it from none, so this holds throughout.
    coverage: HashMap<u64, Coverage>,
    /// The inodes whose old attributes have been preserved.
    changed: BTreeSet<u64>,
    /// What to add to the totals of each directory whose history has grown or shrunk.
    totals: BTreeMap<u64, Totals>,
}

/// The snapshots that have an inode.
#[derive(Clone, Default)]
struct Coverage {
    /// At most one for each directory. Each `until` is a snapshot that exists.
    spans: Vec<Span>,
    replication: u32,
}

impl Change<'_> {
    /// What a record that is written now is `born` as.
    pub(super) fn epoch(&self) -> u64 {
        if self.counters.snapshots == 0 { 0 } else { self.counters.last_snapshot }
    }

    /// Writes a record under a key that is free.
    pub(super) fn add_versioned(&mut self, key: Key, record: &impl Message) {
        let birth = Birth { born: self.epoch() };
        let mut value = Vec::with_capacity(record.encoded_len() + birth.encoded_len());
        record.encode_raw(&mut value);
        birth.encode_raw(&mut value);
        self.state.put(key, value);
    }

    /// Writes a record that belongs to the inode `owner`.
    pub(super) fn put_versioned(
        &mut self,
        owner: u64,
        key: Key,
        record: &impl Message,
    ) -> Result<()> {
        self.preserve(owner, &key)?;
        self.add_versioned(key, record);
        Ok(())
    }

    pub(super) fn delete_versioned(&mut self, owner: u64, key: Key) -> Result<()> {
        self.preserve(owner, &key)?;
        self.state.delete(key);
        Ok(())
    }

    /// Stores an inode where it was read from, or whole if it has no entry.
    pub(super) fn put_inode(&mut self, inode: &Inode) -> Result<()> {
        let key = key_of(inode);
        if inode.born < self.epoch() && self.preserve(inode.id, &key)? {
            self.history.changed.insert(inode.id);
        }
        match inode.is_in_entry {
            true => self.add_versioned(key, &inode.to_entry()),
            false => self.add_versioned(key, &Inode { born: 0, ..inode.clone() }),
        }
        Ok(())
    }

    /// The inode as it is once it has left its directory. Its entry must still be there.
    pub(super) fn detach(&mut self, inode: Inode) -> Result<Inode> {
        let mut former = Vec::new();
        if self.epoch() > 0 {
            self.coverage(inode.parent)?;
            former = self.learn(&inode)?.spans;
        }
        Ok(Inode { parent: 0, is_in_entry: false, born: 0, former, ..inode })
    }

    /// Whether some snapshot has the value that is under `key` now.
    pub(super) fn is_in_snapshot(&mut self, owner: u64, key: &[u8]) -> Result<bool> {
        let Some((_, born)) = self.older_value(key)? else { return Ok(false) };
        Ok(self.coverage(owner)?.spans.iter().any(|span| born < span.until))
    }

    /// The value under `key` and its birth, unless it is later than every snapshot.
    fn older_value(&self, key: &[u8]) -> Result<Option<(Bytes, u64)>> {
        let value = if self.epoch() == 0 { None } else { self.state.get(key)? };
        let Some(value) = value else { return Ok(None) };
        let born = Birth::decode(&*value)?.born;
        Ok((born < self.epoch()).then_some((value, born)))
    }

    /// Copies the value under `key` to the history of each directory that needs it, if any does.
    fn preserve(&mut self, owner: u64, key: &[u8]) -> Result<bool> {
        let Some((value, born)) = self.older_value(key)? else { return Ok(false) };
        let Coverage { mut spans, replication } = self.coverage(owner)?;
        spans.retain(|span| born < span.until);
        let (block, length) = match keys::versioned(key) {
            Some(Versioned::Extent) => {
                Extent::decode(&*value).map(|it| (it.id, it.block_length))?
            }
            Some(Versioned::OpenFile) => {
                (OpenFile::decode(&*value)?.block.map_or(0, |it| it.id), 0)
            }
            _ => (0, 0),
        };
        for &Span { root, after, until } in &spans {
            let preserved =
                Preserved { saved_in: until, after: after.max(born), block, replication, length };
            self.state.put(keys::history(root, key, until), value.to_vec());
            self.put(keys::preserved(until, key), &preserved);
            if block != 0 {
                owners::share(self, block, replication)?;
            }
            self.count_history(root, &preserved, Totals::plus);
        }
        Ok(!spans.is_empty())
    }

    fn count_history(&mut self, root: u64, record: &Preserved, with: fn(Totals, Totals) -> Totals) {
        if record.length > 0 {
            let snapshot_space = record.length.wrapping_mul(record.replication.into());
            let totals = self.history.totals.entry(root).or_default();
            let bytes =
                Totals { snapshot_length: record.length, snapshot_space, ..Totals::default() };
            *totals = with(*totals, bytes);
        }
    }

    fn coverage(&mut self, id: u64) -> Result<Coverage> {
        let (mut unknown, mut above) = (Vec::new(), id);
        while above != 0 && !self.history.coverage.contains_key(&above) {
            above = unknown.push_mut(self.read().inode(above)?).parent;
        }
        for inode in unknown.iter().rev() {
            self.learn(inode)?;
        }
        Ok(self.history.coverage.get(&id).cloned().unwrap_or_default())
    }

    /// Works out the coverage of an inode whose parent's is known.
    fn learn(&mut self, inode: &Inode) -> Result<Coverage> {
        let inherited =
            self.history.coverage.get(&inode.parent).into_iter().flat_map(|it| &it.spans);
        let mut spans =
            Vec::from_iter(inherited.map(|it| Span { after: it.after.max(inode.linked), ..*it }));
        let own =
            inode.is_snapshottable().then_some(Span { root: inode.id, after: 0, until: u64::MAX });
        for span in inode.former.iter().chain(&own) {
            let until = match self.read().snapshot_root(span.root)?.latest {
                latest if latest <= span.until => latest,
                _ => self.read().latest_snapshot_until(span.root, span.until)?,
            };
            spans.push(Span { until, ..*span });
        }
        spans.retain(|span| span.after < span.until);
        spans.sort_by_key(|span| span.root);
        // One span that covers two keeps a little too much, and bounds the size of `former`.
        spans.dedup_by(|other, kept| {
            let is_same = other.root == kept.root;
            if is_same {
                (kept.after, kept.until) =
                    (kept.after.min(other.after), kept.until.max(other.until));
            }
            is_same
        });
        let replication = inode.file().map_or(0, |file| file.replication);
        let coverage = Coverage { spans, replication };
        self.history.coverage.insert(inode.id, coverage.clone());
        Ok(coverage)
    }

    /// Does what the command's writes have left to do. It must follow them all, and must come
    /// between them and any change to the set of snapshots.
    pub(super) fn settle_history(&mut self) -> Result<()> {
        for (root, totals) in std::mem::take(&mut self.history.totals) {
            if let Some(mut walk) = self.read().walk_to(root)? {
                walk.ancestors.extend(walk.target);
                UsageDelta::adding(totals).store(self, &mut walk.ancestors)?;
            }
        }
        // A diff skips any directory that has not been rewritten, so a change rewrites all above it.
        for id in std::mem::take(&mut self.history.changed) {
            for above in self.read().walk_to(id)?.map(|walk| walk.ancestors).unwrap_or_default() {
                if above.born < self.epoch() && self.is_in_snapshot(above.id, &key_of(&above))? {
                    self.put_inode(&above)?;
                }
            }
        }
        self.history = Pending::default();
        Ok(())
    }
}

fn key_of(inode: &Inode) -> Key {
    if inode.is_in_entry { keys::entry(inode.parent, &inode.name) } else { keys::inode(inode.id) }
}

/// Passes up to `budget` records of dropped snapshots to the snapshots before them, or removes them.
pub fn reclaim(change: &mut Change, mut budget: usize) -> Result<()> {
    while budget > 0
        && change.counters.dropped_snapshots > 0
        && let Some((key, dropped)) = change.read().page(keys::dropped_snapshots(), 1)?.pop()
    {
        let (id, DroppedSnapshot { root, mut resume }) = (keys::number(&key)?, dropped);
        let earlier = change.read().latest_snapshot_until(root, id)?;
        let mut range = keys::preserved_for(id);
        range.start = range.start.max(resume.clone());
        let records = change.read().page::<Preserved>(range, budget)?;
        let is_done = records.len() < budget;
        budget = budget.saturating_sub(records.len() + 1);
        for (listed, record) in records {
            let live = keys::preserved_key(&listed)?;
            if earlier > record.after {
                change.put(keys::preserved(earlier, live), &record);
            } else {
                change.delete(keys::history(root, live, record.saved_in));
                if record.block != 0 {
                    owners::release(change, record.block, record.replication)?;
                }
                change.count_history(root, &record, Totals::minus);
            }
            change.delete(listed.clone());
            resume = listed;
        }
        if is_done {
            change.delete(key);
            change.counters.dropped_snapshots -= 1;
        } else {
            change.put(key, &DroppedSnapshot { root, resume });
        }
    }
    Ok(())
}
