//! Schedules, which take snapshots and drop their oldest.
//!
//! A schedule drops a snapshot only once it has taken another, so no step of a clock empties it.

use basalt_proto::ErrorKind::{AlreadyExists, InvalidArgument, SnapshotConflict};
use basalt_proto::namenode::{ScheduleSnapshots, Snapshot, UnscheduleSnapshots};
use basalt_proto::rpc::Empty;
use basalt_proto::{Result, bail};

use super::{Change, snapshots};
use crate::commands::RunSchedule;
use crate::records::Schedule;
use crate::state::keys;

const MAX_PER_DIRECTORY: u32 = 16;

pub fn set(change: &mut Change, op: ScheduleSnapshots) -> Result<()> {
    let walk = snapshots::walk_to_own(change, &op.path, false)?;
    snapshots::require_fit(&walk)?;
    let (directory, mut rule) = (walk.existing()?.id, op.schedule.unwrap_or_default());
    let earlier = change.read().get::<Schedule>(&keys::schedule(directory, &rule.name))?;
    let mut root = change.read().snapshot_root(directory)?;
    root.schedules += u32::from(earlier.is_none());
    if root.schedules > MAX_PER_DIRECTORY {
        bail!(SnapshotConflict, "{} may have {MAX_PER_DIRECTORY} schedules", walk.path);
    }
    snapshots::store_root(change, walk, root)?;

    let earlier = earlier.inspect(|earlier| remove(change, directory, earlier)).unwrap_or_default();
    rule.last_ms = earlier.rule.map_or(0, |rule| rule.last_ms);
    let due_ms =
        if rule.last_ms == 0 { change.now_ms } else { next_ms(rule.last_ms, rule.every_ms) };
    store(change, directory, &Schedule { rule: Some(rule), due_ms, taken: earlier.taken });
    Ok(())
}

pub fn unset(change: &mut Change, op: UnscheduleSnapshots) -> Result<()> {
    let walk = snapshots::walk_to_own(change, &op.path, false)?;
    let directory = walk.existing()?.id;
    let Some(schedule) = change.read().get::<Schedule>(&keys::schedule(directory, &op.name))?
    else {
        bail!(SnapshotNotFound, "{} has no schedule {:?}", walk.path, op.name);
    };
    remove(change, directory, &schedule);
    for id in schedule.taken {
        let snapshot = change.read().listed_snapshot(id)?;
        change.put(keys::snapshot(id), &Snapshot { schedule: String::new(), ..snapshot });
    }
    let mut root = change.read().snapshot_root(directory)?;
    root.schedules -= 1;
    snapshots::store_root(change, walk, root)
}

pub fn run(change: &mut Change, RunSchedule { directory, name }: RunSchedule) -> Result<()> {
    let schedule = change.read().get::<Schedule>(&keys::schedule(directory, &name))?;
    let Some(schedule) = schedule.filter(|it| it.due_ms <= change.now_ms) else { return Ok(()) };
    remove(change, directory, &schedule);
    let (mut rule, mut taken) = (schedule.rule.unwrap_or_default(), schedule.taken);
    if let Some(walk) = change.read().walk_to(directory)? {
        let path = walk.path.clone();
        let snapshot = snapshots::name_by_time(change.now_ms, "%Y%m%d-%H%M%S")
            .and_then(|time| snapshots::take(change, walk, format!("{name}-{time}"), name));
        match snapshot {
            Ok(snapshot) => {
                rule.last_ms = change.now_ms;
                taken.push(snapshot.id);
                let surplus = taken.len().saturating_sub(rule.keep as usize);
                taken.drain(..surplus).try_for_each(|id| drop_taken(change, id))?;
            }
            // These are refused before anything is written, and the schedule must move on.
            Err(refusal)
                if [AlreadyExists, InvalidArgument, SnapshotConflict].contains(&refusal.kind()) =>
            {
                tracing::warn!("cannot take the scheduled snapshot of {path}: {refusal}");
            }
            Err(failure) => return Err(failure),
        }
    }
    let due_ms = next_ms(change.now_ms, rule.every_ms);
    store(change, directory, &Schedule { rule: Some(rule), due_ms, taken });
    Ok(())
}

fn drop_taken(change: &mut Change, id: u64) -> Result<()> {
    let snapshot = change.read().listed_snapshot(id)?;
    let walk = change.read().walk_to(snapshot.directory)?;
    walk.map_or(Ok(()), |walk| snapshots::remove(change, walk, &snapshot))
}

/// Has the schedule that took a snapshot, if any, forget it.
pub fn disown(change: &mut Change, snapshot: &Snapshot) -> Result<()> {
    let key = keys::schedule(snapshot.directory, &snapshot.schedule);
    if let Some(mut schedule) = change.read().get::<Schedule>(&key)? {
        schedule.taken.retain(|&id| id != snapshot.id);
        change.put(key, &schedule);
    }
    Ok(())
}

/// The first multiple of the interval after `now_ms`.
fn next_ms(now_ms: i64, every_ms: u64) -> i64 {
    let next = (now_ms.max(0).cast_unsigned() + 1).checked_next_multiple_of(every_ms);
    next.and_then(|next| next.try_into().ok()).unwrap_or(i64::MAX)
}

fn store(change: &mut Change, directory: u64, schedule: &Schedule) {
    let name = schedule.rule.as_ref().map_or("", |rule| &rule.name);
    change.put(keys::schedule(directory, name), schedule);
    change.put(keys::schedule_due(schedule.due_ms, directory, name), &Empty {});
}

pub fn remove(change: &mut Change, directory: u64, schedule: &Schedule) {
    let name = schedule.rule.as_ref().map_or("", |rule| &rule.name);
    change.delete(keys::schedule(directory, name));
    change.delete(keys::schedule_due(schedule.due_ms, directory, name));
}
