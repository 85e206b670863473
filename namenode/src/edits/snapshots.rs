//! Allowing, taking, renaming and dropping snapshots.

use basalt_proto::layout::MAX_SNAPSHOTS_PER_DIRECTORY;
use basalt_proto::namenode::{
    AllowSnapshots, CreateSnapshot, DropSnapshot, RenameSnapshot, Snapshot,
};
use basalt_proto::rpc::Empty;
use basalt_proto::{Result, bail, error};
use jiff::Timestamp;

use super::totals::UsageDelta;
use super::{Change, Effect, schedules};
use crate::records::{DroppedSnapshot, SnapshotName, SnapshotRoot, Totals};
use crate::state::{Walk, keys};

const MAX_ROOTS: u32 = 65_536;

pub fn allow(change: &mut Change, op: AllowSnapshots) -> Result<()> {
    change.caller.require_superuser("allow or disallow snapshots")?;
    let walk = change.walk(&op.path)?;
    let root = change.read().snapshot_root(walk.require_directory()?.id)?;
    let SnapshotRoot { snapshots, schedules, .. } = root;
    if op.allow {
        require_fit(&walk)?;
    } else if snapshots + schedules > 0 {
        bail!(
            SnapshotConflict,
            "{} has {snapshots} snapshots and {schedules} schedules: remove them first",
            walk.path
        );
    }
    store_root(change, walk, SnapshotRoot { is_allowed: op.allow, ..root })
}

/// The walk to a directory whose snapshots the caller may manage.
pub fn walk_to_own(change: &Change, path: &str, must_be_allowed: bool) -> Result<Walk> {
    let walk = change.walk(path)?;
    change.caller.require_owner(&walk)?;
    let root = change.read().snapshot_root(walk.require_directory()?.id)?;
    if !root.is_allowed && (must_be_allowed || !change.caller.is_superuser) {
        bail!(
            SnapshotConflict,
            "{} is not a snapshottable directory: a superuser can allow snapshots of it",
            walk.path
        );
    }
    Ok(walk)
}

/// Refuses directories that Basalt itself must be free to delete.
pub fn require_fit(walk: &Walk) -> Result<()> {
    if walk.path.is_system() || crate::trash::holds(&walk.path) {
        bail!(SnapshotConflict, "{}: a trash and tables' files cannot have snapshots", walk.path);
    }
    Ok(())
}

pub fn create(change: &mut Change, op: CreateSnapshot) -> Result<Snapshot> {
    let walk = walk_to_own(change, &op.path, op.must_be_allowed)?;
    let name = match op.name.is_empty() {
        true => name_by_time(change.now_ms, "s%Y%m%d-%H%M%S%.3f")?,
        false => op.name,
    };
    take(change, walk, name, String::new())
}

pub fn name_by_time(now_ms: i64, format: &str) -> Result<String> {
    let now = Timestamp::from_millisecond(now_ms)
        .map_err(|_| error!(InvalidArgument, "the clock shows no date to name a snapshot by"))?;
    Ok(now.strftime(format).to_string())
}

pub fn take(change: &mut Change, walk: Walk, name: String, schedule: String) -> Result<Snapshot> {
    let directory = walk.existing()?.id;
    let mut root = change.read().snapshot_root(directory)?;
    require_fit(&walk)?;
    require_free(change, &walk, &name)?;
    if root.snapshots >= MAX_SNAPSHOTS_PER_DIRECTORY {
        bail!(SnapshotConflict, "{} may have {MAX_SNAPSHOTS_PER_DIRECTORY} snapshots", walk.path);
    }
    root.snapshots += 1;
    store_root(change, walk, root)?;

    change.counters.snapshots += 1;
    change.counters.last_snapshot += 1;
    let id = change.counters.last_snapshot;
    let snapshot = Snapshot { id, name, created_ms: change.now_ms, directory, schedule };
    change.put(keys::snapshot_root(directory), &SnapshotRoot { latest: id, ..root });
    change.put(keys::snapshot(id), &snapshot);
    change.put(keys::snapshot_name(directory, &snapshot.name), &SnapshotName { snapshot: id });
    keys::snapshot_places(directory, id).into_iter().for_each(|key| change.put(key, &Empty {}));
    Ok(snapshot)
}

fn require_free(change: &Change, walk: &Walk, name: &str) -> Result<()> {
    if change.read().find_snapshot(walk.existing()?.id, name)?.is_some() {
        bail!(AlreadyExists, "{} already has a snapshot {name:?}", walk.path);
    }
    Ok(())
}

pub fn rename(change: &mut Change, op: RenameSnapshot) -> Result<()> {
    let walk = walk_to_own(change, &op.path, false)?;
    let id = change.read().named_snapshot(&walk, &op.from)?.snapshot;
    if op.from == op.to {
        return Ok(());
    }
    require_free(change, &walk, &op.to)?;
    let snapshot = change.read().listed_snapshot(id)?;
    schedules::disown(change, &snapshot)?;
    change.delete(keys::snapshot_name(snapshot.directory, &op.from));
    change.put(keys::snapshot_name(snapshot.directory, &op.to), &SnapshotName { snapshot: id });
    change.put(keys::snapshot(id), &Snapshot { name: op.to, schedule: String::new(), ..snapshot });
    Ok(())
}

pub fn drop_named(change: &mut Change, op: DropSnapshot) -> Result<()> {
    let walk = walk_to_own(change, &op.path, false)?;
    let id = change.read().named_snapshot(&walk, &op.name)?.snapshot;
    let snapshot = change.read().listed_snapshot(id)?;
    schedules::disown(change, &snapshot)?;
    remove(change, walk, &snapshot)
}

/// Drops a snapshot of the walk's directory, and leaves its history to be reclaimed.
pub fn remove(change: &mut Change, walk: Walk, snapshot: &Snapshot) -> Result<()> {
    let &Snapshot { id, directory, .. } = snapshot;
    change.delete(keys::snapshot(id));
    change.delete(keys::snapshot_name(directory, &snapshot.name));
    keys::snapshot_places(directory, id).into_iter().for_each(|key| change.delete(key));
    change
        .put(keys::dropped_snapshot(id), &DroppedSnapshot { root: directory, resume: Vec::new() });
    change.counters.snapshots -= 1;
    change.counters.dropped_snapshots += 1;
    change.effects.push(Effect::GarbageQueued);

    let root = change.read().snapshot_root(directory)?;
    let latest = change.read().latest_snapshot_until(directory, root.latest)?;
    store_root(change, walk, SnapshotRoot { snapshots: root.snapshots - 1, latest, ..root })
}

/// Stores the record of the walk's directory, and keeps its inode and the totals above in step.
pub fn store_root(change: &mut Change, walk: Walk, root: SnapshotRoot) -> Result<()> {
    let mut directory = walk.existing()?.clone();
    let (key, before) =
        (keys::snapshot_root(directory.id), change.read().snapshot_root(directory.id)?);
    let is_snapshottable = root != SnapshotRoot::default();
    change.counters.snapshot_roots += u32::from(is_snapshottable);
    change.counters.snapshot_roots -= u32::from(directory.is_snapshottable());
    if change.counters.snapshot_roots > MAX_ROOTS {
        bail!(SnapshotConflict, "a cluster may have {MAX_ROOTS} snapshottable directories");
    }
    if is_snapshottable {
        change.put(key, &root)
    } else {
        change.delete(key)
    }

    directory.directory_mut().into_iter().for_each(|it| it.is_snapshottable = is_snapshottable);
    let mut inodes = walk.ancestors;
    inodes.push(directory);
    let count =
        |root: SnapshotRoot| Totals { snapshots: root.snapshots.into(), ..Totals::default() };
    UsageDelta { before: count(before), after: count(root) }.store(change, &mut inodes)?;
    change.settle_history()
}

/// Removes what is recorded about a deleted directory, which has no snapshots.
pub fn forget_root(change: &mut Change, directory: u64) -> Result<()> {
    for schedule in change.read().schedules(directory)? {
        schedules::remove(change, directory, &schedule);
    }
    change.delete(keys::snapshot_root(directory));
    change.counters.snapshot_roots -= 1;
    Ok(())
}
