//! The stored snapshots and schedules.

use basalt_proto::namenode::Snapshot;
use basalt_proto::rpc::Empty;
use basalt_proto::{Result, error};

use super::{Moment, Namespace, Walk, keys};
use crate::records::{Inode, Schedule, SnapshotName, SnapshotRoot};

impl Namespace<'_> {
    /// All zeros for a directory that is not snapshottable.
    pub fn snapshot_root(self, directory: u64) -> Result<SnapshotRoot> {
        Ok(self.get(&keys::snapshot_root(directory))?.unwrap_or_default())
    }

    pub fn snapshot(self, id: u64) -> Result<Option<Snapshot>> {
        self.get(&keys::snapshot(id))
    }

    /// Reads a snapshot that another record refers to, so a missing one is corruption.
    pub fn listed_snapshot(self, id: u64) -> Result<Snapshot> {
        self.snapshot(id)?.ok_or_else(|| error!(Corrupt, "the namespace has lost snapshot {id}"))
    }

    pub fn find_snapshot(self, root: u64, name: &str) -> Result<Option<Moment>> {
        let found = self.get(&keys::snapshot_name(root, name))?;
        Ok(found.map(|SnapshotName { snapshot }| Moment { root, snapshot }))
    }

    /// The snapshot of the walk's directory that has this name.
    pub fn named_snapshot(self, walk: &Walk, name: &str) -> Result<Moment> {
        let found = self.find_snapshot(walk.existing()?.id, name)?;
        found.ok_or_else(|| error!(SnapshotNotFound, "{} has no snapshot {name:?}", walk.path))
    }

    /// The id of the directory's latest snapshot up to `until`, or 0.
    pub fn latest_snapshot_until(self, root: u64, until: u64) -> Result<u64> {
        let found = self.page::<Empty>(keys::snapshots_until(root, until), 1)?.pop();
        found.map_or(Ok(0), |(key, _)| keys::second_number(&key).map(|complement| !complement))
    }

    /// The snapshot's copy of its directory, which takes the snapshot's name.
    pub fn snapshot_top(self, moment: Moment, name: &str) -> Result<Inode> {
        let top = self.at(Some(moment), |past| past.inode(moment.root))?;
        Ok(Inode { name: name.to_owned(), ..top })
    }

    /// The inodes on the way from `root`, which is left out, down to `id`, if that lies under it.
    pub fn descent(self, root: u64, mut id: u64) -> Result<Option<Vec<Inode>>> {
        let mut inodes = Vec::new();
        while id != root {
            let Some(inode) = self.find_inode(id)? else { return Ok(None) };
            id = inode.parent;
            inodes.push(inode);
        }
        inodes.reverse();
        Ok(Some(inodes))
    }

    pub fn schedules(self, root: u64) -> Result<Vec<Schedule>> {
        Ok(self.page(keys::schedules(root), usize::MAX)?.into_iter().map(|(_, it)| it).collect())
    }

    /// The directories and names of the first `limit` schedules that are due.
    pub fn due_schedules(self, now_ms: i64, limit: usize) -> Result<Vec<(u64, String)>> {
        let due = self.page::<Empty>(keys::schedules_due_by(now_ms), limit)?.into_iter();
        due.map(|(key, _)| keys::split_schedule_due(&key).map(|(id, name)| (id, name.to_owned())))
            .collect()
    }
}
