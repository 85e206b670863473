//! Snapshots of directories. The ordinary calls read them, at `DIR/.snapshot/NAME/`.

use std::time::{Duration, SystemTime};

use basalt_proto::layout::SNAPSHOTS_DIR;
use basalt_proto::namenode::{
    self, AllowSnapshots, CreateSnapshot, DiffSnapshots, DropSnapshot, ListSnapshotRoots,
    ListSnapshots, RenameSnapshot, ScheduleSnapshots, UnscheduleSnapshots,
};
use basalt_proto::{Error, Result};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::status::tidy;
use super::{FileSystem, time_of};

/// A read-only image of a directory and everything under it, as of one instant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DirectorySnapshot {
    /// A number that is never reused, and is higher for a later snapshot.
    pub id: u64,
    /// Its name among the directory's snapshots.
    pub name: String,
    /// Where it can be read: `DIR/.snapshot/NAME`.
    pub path: String,
    /// When it was taken.
    pub created: SystemTime,
    /// The schedule that took it and will drop it, if any.
    pub schedule: Option<String>,
}

/// A directory that allows snapshots, or has a snapshot or a schedule.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotRoot {
    /// The directory's path.
    pub path: String,
    /// Whether its owner, and Hadoop's clients, may take snapshots.
    pub is_allowed: bool,
    /// How many snapshots it has.
    pub snapshots: u32,
    /// Its schedules, in the order of their names.
    pub schedules: Vec<SnapshotSchedule>,
}

/// A rule by which the cluster takes snapshots, and drops the oldest of them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotSchedule {
    /// The start of its snapshots' names, which end with the time in UTC.
    pub name: String,
    /// The time between two snapshots.
    pub every: Duration,
    /// How many snapshots it keeps.
    pub keep: u32,
}

/// One way in which two snapshots differ. Of a tree that was created, deleted or renamed, only the
/// top is named.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// What happened.
    pub kind: DifferenceKind,
    /// The path within the directory, which is itself `""`. Parents that were renamed are named as
    /// in the earlier snapshot.
    pub path: String,
    /// Whether the path is a directory's.
    pub is_dir: bool,
}

/// What happened to a path between two snapshots.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DifferenceKind {
    /// It exists only in the second.
    Created,
    /// It exists only in the first.
    Deleted,
    /// Its bytes, entries or attributes differ.
    Modified,
    /// It has this path in the second.
    Renamed(String),
}

impl FileSystem {
    /// Says whether a directory's owner, and Hadoop's clients, may take snapshots of it. It needs a
    /// superuser.
    pub async fn allow_snapshots(&self, directory: &str, allow: bool) -> Result<()> {
        self.client.change(AllowSnapshots { path: directory.into(), allow }).await.map(drop)
    }

    /// Takes a snapshot, in the same short time for a tree of any size. If `name` is empty, one is
    /// made from the time. It needs a superuser, or the owner of a directory that
    /// [allows](Self::allow_snapshots) it.
    pub async fn create_snapshot(&self, directory: &str, name: &str) -> Result<DirectorySnapshot> {
        let create =
            CreateSnapshot { path: directory.into(), name: name.into(), must_be_allowed: false };
        Ok(DirectorySnapshot::of(directory, self.client.change(create).await?))
    }

    /// Renames a snapshot. A schedule that took it will no longer drop it.
    pub async fn rename_snapshot(&self, directory: &str, from: &str, to: &str) -> Result<()> {
        let rename = RenameSnapshot { path: directory.into(), from: from.into(), to: to.into() };
        self.client.change(rename).await.map(drop)
    }

    /// Deletes a snapshot for good. Its space comes back in the background.
    pub async fn drop_snapshot(&self, directory: &str, name: &str) -> Result<()> {
        let request = DropSnapshot { path: directory.into(), name: name.into() };
        self.client.change(request).await.map(drop)
    }

    /// A directory's snapshots, the oldest first.
    pub async fn snapshots(&self, directory: &str) -> Result<Vec<DirectorySnapshot>> {
        let mut all: Vec<DirectorySnapshot> = Vec::new();
        loop {
            let after = all.last().map_or(0, |last| last.id);
            let page = self.client.ask(ListSnapshots { path: directory.into(), after }).await?;
            all.extend(page.snapshots.into_iter().map(|it| DirectorySnapshot::of(directory, it)));
            if !page.more {
                return Ok(all);
            }
        }
    }

    /// The directories that allow snapshots or have any, in the order of their paths. Only a
    /// superuser is shown those of others.
    pub async fn snapshot_roots(&self) -> Result<Vec<SnapshotRoot>> {
        let (mut all, mut after) = (Vec::new(), 0);
        loop {
            let page = self.client.ask(ListSnapshotRoots { after }).await?;
            all.extend(page.roots.into_iter().map(SnapshotRoot::of));
            after = page.resume;
            if after == 0 {
                all.sort_by(|a, b| a.path.cmp(&b.path));
                return Ok(all);
            }
        }
    }

    /// Has the cluster take a snapshot now and then at each multiple of `every`, and keep the latest
    /// `keep` of them. It replaces the directory's schedule of the same name.
    pub async fn schedule_snapshots(
        &self,
        directory: &str,
        name: &str,
        every: Duration,
        keep: u32,
    ) -> Result<()> {
        let every_ms = every.as_millis().try_into().unwrap_or(u64::MAX);
        let schedule =
            Some(namenode::SnapshotSchedule { name: name.into(), every_ms, keep, last_ms: 0 });
        self.client.change(ScheduleSnapshots { path: directory.into(), schedule }).await.map(drop)
    }

    /// Removes a schedule, and leaves the snapshots that it has taken.
    pub async fn unschedule_snapshots(&self, directory: &str, name: &str) -> Result<()> {
        let request = UnscheduleSnapshots { path: directory.into(), name: name.into() };
        self.client.change(request).await.map(drop)
    }

    /// What turns the snapshot `from` into `to`. Either may be the earlier, and an empty name
    /// stands for the directory as it is now.
    pub fn diff_snapshots(
        &self,
        directory: &str,
        from: &str,
        to: &str,
    ) -> impl Stream<Item = Result<Difference>> + Send + Unpin + 'static + use<> {
        let (path, from, to) = (directory.into(), from.into(), to.into());
        let first = DiffSnapshots { path, from, to, ..DiffSnapshots::default() };
        let pages = stream::try_unfold((self.clone(), Some(first)), |(files, diff)| async move {
            let Some(diff) = diff else { return Ok::<_, Error>(None) };
            let namenode::SnapshotDiff { differences, cursor, .. } =
                files.client.ask(diff.clone()).await?;
            let next = (!cursor.is_empty()).then_some(DiffSnapshots { cursor, ..diff });
            Ok(Some((stream::iter(differences).map(Difference::of).map(Ok), (files, next))))
        });
        pages.try_flatten().boxed()
    }
}

impl DirectorySnapshot {
    fn of(directory: &str, record: namenode::Snapshot) -> Self {
        Self {
            id: record.id,
            path: tidy([directory, SNAPSHOTS_DIR, &record.name]),
            name: record.name,
            created: time_of(record.created_ms),
            schedule: Some(record.schedule).filter(|name| !name.is_empty()),
        }
    }
}

impl SnapshotRoot {
    fn of(record: namenode::SnapshotRoot) -> Self {
        let namenode::SnapshotRoot { path, is_allowed, snapshots, schedules, .. } = record;
        let schedule = |namenode::SnapshotSchedule { name, every_ms, keep, .. }| SnapshotSchedule {
            name,
            every: Duration::from_millis(every_ms),
            keep,
        };
        let schedules = schedules.into_iter().map(schedule).collect();
        Self { path, is_allowed, snapshots, schedules }
    }
}

impl Difference {
    fn of(record: namenode::Difference) -> Self {
        let kind = match record.kind() {
            namenode::DifferenceKind::Created => DifferenceKind::Created,
            namenode::DifferenceKind::Deleted => DifferenceKind::Deleted,
            namenode::DifferenceKind::Modified => DifferenceKind::Modified,
            namenode::DifferenceKind::Renamed => DifferenceKind::Renamed(record.target),
        };
        Self { kind, path: record.path, is_dir: record.is_directory }
    }
}
