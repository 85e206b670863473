//! Counts the owners of shared blocks. A block goes with its last owner, and until then has the
//! highest replication that any of them wants.

use basalt_proto::Result;

use super::{Change, Effect, blocks};
use crate::records::{BlockRecord, Owners};
use crate::state::keys;

/// Adds an owner. A block that was dropped while it was open and empty is not brought back.
pub fn share(change: &mut Change, id: i64, replication: u32) -> Result<()> {
    if let Some(mut record) = change.read().block(id)? {
        if record.owners.is_empty() && record.replication > 0 {
            record.add_owner(record.replication);
        }
        record.add_owner(replication);
        store(change, id, record);
    }
    Ok(())
}

/// Takes an owner away.
pub fn release(change: &mut Change, id: i64, replication: u32) -> Result<()> {
    if let Some(mut record) = change.read().block(id)? {
        record.remove_owner(replication);
        match record.owners.is_empty() && record.replication > 0 {
            true => blocks::remove(change, id, Vec::new()),
            false => store(change, id, record),
        }
    }
    Ok(())
}

/// Replaces an owner of a finished block, which wanted it at `before`, with `file`.
pub fn replace(change: &mut Change, id: i64, before: u32, file: u64, after: u32) -> Result<()> {
    if let Some(mut record) = change.read().block(id)? {
        record.file = file;
        if record.owners.is_empty() {
            record.replication = after;
            change.effects.extend((before != after).then_some(Effect::Recheck { id }));
        } else {
            record.remove_owner(before);
            record.add_owner(after);
        }
        store(change, id, record);
    }
    Ok(())
}

fn store(change: &mut Change, id: i64, mut record: BlockRecord) {
    if let Some(highest) = record.highest_replication()
        && ![0, highest].contains(&record.replication)
    {
        record.replication = highest;
        change.effects.push(Effect::Recheck { id });
    }
    change.put(keys::block(id), &record);
}

impl BlockRecord {
    pub(super) fn highest_replication(&self) -> Option<u32> {
        self.owners.iter().map(|owners| owners.replication).max()
    }

    pub(super) fn add_owner(&mut self, replication: u32) {
        match self.owners.iter_mut().find(|owners| owners.replication == replication) {
            Some(owners) => owners.count += 1,
            None => self.owners.push(Owners { replication, count: 1 }),
        }
    }

    /// If no owner has this replication, the block is kept, which is the safer mistake.
    fn remove_owner(&mut self, replication: u32) {
        let is_listed = |owners: &Owners| owners.replication == replication;
        debug_assert!(self.owners.is_empty() || self.owners.iter().any(is_listed));
        self.owners.iter_mut().filter(|it| is_listed(it)).for_each(|owners| owners.count -= 1);
        self.owners.retain(|owners| owners.count > 0);
    }
}
