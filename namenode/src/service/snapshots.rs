//! The calls about snapshots.

use std::ops::RangeInclusive;

use basalt_proto::layout::{MAX_NAME_BYTES, SNAPSHOTS_DIR};
use basalt_proto::namenode::{
    AllowSnapshots, CreateSnapshot, DiffSnapshots, DropSnapshot, ListSnapshotRoots, ListSnapshots,
    RenameSnapshot, Reply, ScheduleSnapshots, SnapshotDiff, SnapshotRoot, SnapshotRoots, Snapshots,
    UnscheduleSnapshots,
};
use basalt_proto::rpc::Empty;
use basalt_proto::version::{self, SECOND};
use basalt_proto::{Result, bail};

use super::{NameNode, admit};
use crate::access::READ;
use crate::commands::command::Op;
use crate::journal::Call;
use crate::state::keys;
use crate::{diff, records};

const SNAPSHOTS_PER_PAGE: usize = 1000;
/// Each may have a path of 8000 bytes.
const ROOTS_PER_PAGE: usize = 100;
/// Leaves room for the time in its snapshots' names.
const MAX_SCHEDULE_NAME_BYTES: usize = 200;
/// A schedule's snapshots are named by the second.
const SHORTEST_INTERVAL_MS: u64 = 1000;
const KEPT: RangeInclusive<u32> = 1..=4096;

/// A call that changes snapshots or schedules, and is logged as it came once it has been checked.
pub trait SnapshotEdit: Into<Op> + Send {
    fn path(&mut self) -> &mut String;

    fn check(&self) -> Result<()>;
}

macro_rules! snapshot_edit {
    ($call:ty, $check:expr) => {
        impl SnapshotEdit for $call {
            fn path(&mut self) -> &mut String {
                &mut self.path
            }

            fn check(&self) -> Result<()> {
                ($check as fn(&Self) -> Result<()>)(self)
            }
        }
    };
}

snapshot_edit!(AllowSnapshots, |_| Ok(()));
snapshot_edit!(CreateSnapshot, |it| if it.name.is_empty() { Ok(()) } else { check_name(&it.name) });
snapshot_edit!(RenameSnapshot, |it| check_name(&it.from).and(check_name(&it.to)));
snapshot_edit!(DropSnapshot, |it| check_name(&it.name));
snapshot_edit!(UnscheduleSnapshots, |it| check_name(&it.name));
snapshot_edit!(ScheduleSnapshots, check_schedule);

fn check_name(name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES {
        bail!(NameTooLong, "a snapshot's name may have at most {MAX_NAME_BYTES} bytes");
    }
    if ["", ".", "..", SNAPSHOTS_DIR].contains(&name) || name.contains(['/', '\0']) {
        bail!(InvalidArgument, "{name:?} cannot name a snapshot, which needs a directory's name");
    }
    Ok(())
}

fn check_schedule(call: &ScheduleSnapshots) -> Result<()> {
    let schedule = call.schedule.clone().unwrap_or_default();
    if schedule.name.len() > MAX_SCHEDULE_NAME_BYTES {
        bail!(NameTooLong, "a schedule's name may have at most {MAX_SCHEDULE_NAME_BYTES} bytes");
    }
    if schedule.every_ms < SHORTEST_INTERVAL_MS {
        bail!(InvalidArgument, "a schedule's interval must be at least a second");
    }
    if !KEPT.contains(&schedule.keep) {
        bail!(
            InvalidArgument,
            "a schedule keeps from {} to {} snapshots",
            KEPT.start(),
            KEPT.end()
        );
    }
    check_name(&schedule.name)
}

impl NameNode {
    pub(super) async fn edit_snapshots(
        &self,
        call: &Call,
        mut op: impl SnapshotEdit,
    ) -> Result<Reply> {
        version::require(self.journal.raft_group.version(), SECOND, "a directory snapshot")?;
        op.check()?;
        *op.path() = admit::path(op.path())?;
        self.journal.edit(call, op).await
    }

    pub(super) async fn snapshots(&self, call: &Call, op: ListSnapshots) -> Result<Snapshots> {
        let after = op.after;
        let look = self.journal.look(call, &op.path, move |namespace, caller, walk| {
            walk.require_live()?;
            let range = keys::snapshots_after(walk.require_directory()?.id, after);
            caller.require_on(READ, &walk)?;
            let ids = namespace.page::<Empty>(range, SNAPSHOTS_PER_PAGE + 1)?;
            let snapshots = (ids.iter().take(SNAPSHOTS_PER_PAGE))
                .map(|(key, _)| namespace.listed_snapshot(keys::second_number(key)?));
            Ok(Snapshots {
                snapshots: snapshots.collect::<Result<_>>()?,
                more: ids.len() > SNAPSHOTS_PER_PAGE,
            })
        });
        look.await
    }

    pub(super) async fn snapshot_roots(
        &self,
        call: &Call,
        op: ListSnapshotRoots,
    ) -> Result<SnapshotRoots> {
        let caller = call.caller.clone();
        let read = self.journal.read(move |namespace| {
            let range = keys::snapshot_roots_after(op.after);
            let page = namespace.page::<records::SnapshotRoot>(range, ROOTS_PER_PAGE)?;
            let last = page.get(ROOTS_PER_PAGE - 1);
            let resume = last.map_or(Ok(0), |(key, _)| keys::number(key))?;
            let mut roots = Vec::new();
            for (key, records::SnapshotRoot { is_allowed, snapshots, .. }) in page {
                let directory = keys::number(&key)?;
                if let Some(walk) = namespace.walk_to(directory)?
                    && caller.require_owner(&walk).and(caller.require_to_reach(&walk)).is_ok()
                {
                    let schedules = namespace.schedules(directory)?.into_iter();
                    let (path, schedules) =
                        (walk.path.into(), schedules.filter_map(|it| it.rule).collect());
                    roots.push(SnapshotRoot { path, directory, is_allowed, snapshots, schedules });
                }
            }
            Ok(SnapshotRoots { roots, resume })
        });
        read.await
    }

    pub(super) async fn diff(&self, call: &Call, op: DiffSnapshots) -> Result<SnapshotDiff> {
        let path = op.path.clone();
        self.journal.look(call, &path, move |at, who, walk| diff::page(at, who, walk, &op)).await
    }
}
