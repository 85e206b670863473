//! Updates block locations from block reports and the edit log, which come in either order.

use std::ops::RangeInclusive;
use std::time::Duration;

use basalt_proto::block::{Block, DataNodeInfo, Replica, ReplicaState};
use basalt_proto::namenode::{DataNodeCommands, Heartbeat};
use basalt_proto::{Result, bail};
use tokio::time::Instant;

use super::locations::{Condition, NO_SLOT, ReplicaInfo, Slot};
use super::orders::Obsolete;
use super::registry::Registry;
use super::schedule::Report;

/// A periodic full block report corrects any location that was presumed wrongly. Each node's
/// interval is between this and twice this, so that they do not all report together.
pub const LEAST_REPORT_INTERVAL: Duration = Duration::from_hours(4);
/// How many replicas are handled while the registry is locked once.
pub const STEP: usize = 512;

/// What is left to record of a heartbeat, and what has been found in it so far.
#[derive(Default)]
pub struct Intake<'a> {
    slot: Slot,
    sequence: (u64, u64),
    removed: &'a [i64],
    replicas: &'a [Replica],
    part: Option<Part>,
    /// The replicas to check against the namespace. A length of 0 means not finalized.
    pub unchecked: Vec<Block>,
    /// Blocks for repair to recheck, because a replica is lost, corrupt or not what it was taken for.
    pub rechecks: Vec<i64>,
}

/// A part of a full block report. The replicas in its range that it does not name are gone.
struct Part {
    first: i64,
    next: Option<i64>,
    unswept: Option<RangeInclusive<i64>>,
    named: Vec<i64>,
}

impl Registry {
    /// Notes that a node is alive. Unless the heartbeat is to be ignored, the rest of it is then for
    /// [`record`](Self::record).
    pub fn hear<'a>(
        &mut self,
        info: &DataNodeInfo,
        beat: &'a Heartbeat,
        now: Instant,
        now_ms: i64,
    ) -> Result<Option<Intake<'a>>> {
        let slot = self.slot(info.id);
        if slot == NO_SLOT {
            bail!(Busy, "the name node has heard from {NO_SLOT} data nodes, and must be restarted");
        }
        self.note_contact(slot, info, beat.usage.unwrap_or_default(), now);
        if !self.accept(slot, beat, now_ms) {
            return Ok(None);
        }
        let part = match self.schedule.of(slot).map(|owed| owed.report) {
            Some(Report::From(first)) => {
                let next = beat.report_next.filter(|_| !beat.report_ends);
                let unswept = Some(first..=next.map_or(i64::MAX, |next| next.saturating_sub(1)));
                Some(Part { first, next, unswept, named: Vec::new() })
            }
            _ => None,
        };
        let Heartbeat { run, number, removed, replicas, .. } = beat;
        let sequence = (*run, *number);
        Ok(Some(Intake { slot, sequence, removed, replicas, part, ..Intake::default() }))
    }

    /// Whether to process the heartbeat. A gap in the sequence asks for a full block report.
    fn accept(&mut self, slot: Slot, beat: &Heartbeat, now_ms: i64) -> bool {
        let node = &mut self.nodes[usize::from(slot)];
        let last = node.sequence.filter(|&(run, _)| run == beat.run).map(|(_, number)| number);
        match last {
            Some(last) if beat.number <= last => {
                node.deletions.repeat();
                return false;
            }
            Some(last) if beat.number == last + 1 && !node.is_behind => {
                node.deletions.acknowledge();
            }
            None if !beat.report_starts => {
                self.schedule.want(slot);
                return false;
            }
            _ => {
                self.schedule.want(slot);
                node.deletions.repeat();
            }
        }
        (node.sequence, node.is_behind) = (Some((beat.run, beat.number)), true);
        if beat.report_starts {
            node.report_started_ms = now_ms;
            self.schedule.continue_from(slot, i64::MIN);
        }
        true
    }

    /// Records a little more of a heartbeat, and says whether any is left. If the node's next
    /// heartbeat comes first, a full block report makes up for the rest.
    pub fn record(&mut self, intake: &mut Intake) -> bool {
        let slot = intake.slot;
        if self.nodes[usize::from(slot)].sequence != Some(intake.sequence) {
            return false;
        }
        let removed;
        (removed, intake.removed) = intake.removed.split_at(intake.removed.len().min(STEP));
        removed.iter().for_each(|&id| self.drop_replica(slot, id, &mut intake.rechecks));
        if !intake.removed.is_empty() {
            return true;
        }
        let replicas;
        (replicas, intake.replicas) = intake.replicas.split_at(intake.replicas.len().min(STEP));
        for (id, held) in replicas.iter().filter_map(held_of) {
            self.record_replica(intake, id, held);
        }
        if !intake.replicas.is_empty() {
            return true;
        }
        if let Some(part) = &mut intake.part {
            self.sweep(slot, part, &mut intake.rechecks);
            if part.unswept.is_some() {
                return true;
            }
            self.end_part(slot, part);
        }
        self.nodes[usize::from(slot)].is_behind = false;
        false
    }

    fn drop_replica(&mut self, slot: Slot, id: i64, rechecks: &mut Vec<i64>) {
        if self.locations.held_by(slot, id).is_some() {
            self.locations.remove(id, |holder, _| holder == slot);
            self.changes += 1;
            rechecks.push(id);
        }
    }

    fn record_replica(&mut self, intake: &mut Intake, id: i64, held: ReplicaInfo) {
        let (slot, is_full) = (intake.slot, intake.part.is_some());
        let (mut known, mut has_twin) = (None, false);
        for (holder, other) in self.locations.of(id) {
            known = known.or((holder == slot).then_some(other));
            has_twin |= other == held;
        }
        // An incremental report may be older than an applied edit, but a full one always wins.
        let is_new =
            known != Some(held) && (is_full || known.map(progress) <= Some(progress(held)));
        if is_new {
            self.locations.set(slot, id, held);
            self.changes += 1;
        }
        // Repair looks at all of a node's blocks after its first report in any case.
        let is_correction = is_new && is_full && self.nodes[usize::from(slot)].reports > 0;
        if is_correction || held.condition == Condition::Corrupt {
            intake.rechecks.push(id);
        }
        // The check of one replica condemns all that are like it. But that check may have failed, or
        // have been overtaken by a Raft snapshot, so what a full report confirms is checked again.
        if !has_twin || is_full && known == Some(held) {
            intake.unchecked.push(Block { id, gen_stamp: held.gen_stamp, length: held.length });
        }
        if let Some(part) = &mut intake.part {
            part.named.push(id);
        }
    }

    /// Drops the next few of the node's replicas that the part passed over.
    fn sweep(&mut self, slot: Slot, part: &mut Part, rechecks: &mut Vec<i64>) {
        let Some(unswept) = part.unswept.take() else { return };
        if *unswept.start() == part.first {
            part.named.sort_unstable();
        }
        let (first, last) = unswept.into_inner();
        let held = self.locations.blocks_of(slot).into_iter();
        let held = held.flat_map(|ids| ids.starting_at(first)).take_while(|&id| id <= last);
        let mut held: Vec<_> = held.take(STEP + 1).collect();
        part.unswept = held.get(STEP).map(|&next| next..=last);
        held.truncate(STEP);
        for id in held.into_iter().filter(|id| part.named.binary_search(id).is_err()) {
            self.drop_replica(slot, id, rechecks);
        }
    }

    fn end_part(&mut self, slot: Slot, part: &Part) {
        self.news += 1;
        // Another report may have been wanted meanwhile.
        let owed = self.schedule.of(slot).filter(|owed| owed.report == Report::From(part.first));
        match (owed, part.next) {
            (None, _) => {}
            (Some(_), Some(next)) => self.schedule.continue_from(slot, next),
            (Some(owed), None) => {
                self.schedule.complete(slot);
                self.nodes[usize::from(slot)].reports += u32::from(!owed.is_periodic);
            }
        }
    }

    /// The commands for the data node whose heartbeat was just processed.
    pub fn orders(&mut self, id: u64, now_ms: i64) -> DataNodeCommands {
        let slot = self.slot(id);
        let Some(node) = self.nodes.get_mut(usize::from(slot)) else { return <_>::default() };
        let delete = node.deletions.next();
        let least_ms = LEAST_REPORT_INTERVAL.as_millis() as u64;
        if node.deletions.take_overflow() {
            self.schedule.want(slot);
        } else if now_ms - node.report_started_ms > (least_ms + id % least_ms).cast_signed() {
            self.schedule.want_periodic(slot);
        }
        DataNodeCommands { delete, ..self.orders_but_deletions(id) }
    }

    /// The commands from a member that no Raft quorum backs. Deletions wait until one does.
    pub fn orders_but_deletions(&mut self, id: u64) -> DataNodeCommands {
        let (slot, heard) = (self.slot(id), self.contact(id).map(|it| (it.usage.replicas, it.at)));
        let send_full_report =
            heard.is_some_and(|(replicas, now)| self.schedule.asks(slot, replicas, now));
        DataNodeCommands { send_full_report, ..DataNodeCommands::default() }
    }

    /// Records the replicas that an edit made at `logged_ms` implies. A full block report that
    /// began later takes precedence, which matters when old edits are replayed.
    pub fn presume(&mut self, block: Block, holders: &[u64], logged_ms: i64) {
        let held = ReplicaInfo {
            gen_stamp: block.gen_stamp,
            length: block.length,
            condition: Condition::Healthy,
        };
        self.changes += 1;
        for &id in holders {
            let slot = self.slot(id);
            if self
                .nodes
                .get(usize::from(slot))
                .is_some_and(|node| logged_ms >= node.report_started_ms)
                && self.locations.held_by(slot, block.id).map(progress) < Some(progress(held))
            {
                self.locations.set(slot, block.id, held);
            }
        }
        let is_outgrown = |other: &ReplicaInfo| {
            other.gen_stamp == block.gen_stamp && (1..block.length).contains(&other.length)
        };
        let outgrown = self.locations.of(block.id).map(|(_, other)| other).filter(is_outgrown);
        for other in outgrown.collect::<Vec<_>>() {
            self.condemn(Obsolete::Outgrown(Block { length: other.length, ..block }), &[]);
        }
    }

    /// Queues the deletion of obsolete replicas: the known ones, and any on `suspects`.
    pub fn condemn(&mut self, obsolete: Obsolete, suspects: &[u64]) {
        self.changes += 1;
        let mut slots: Vec<_> = suspects.iter().map(|&suspect| self.slot(suspect)).collect();
        self.locations.remove(obsolete.id(), |slot, held| {
            slots.extend(obsolete.covers(held).then_some(slot));
            obsolete.covers(held)
        });
        for slot in slots {
            self.nodes
                .get_mut(usize::from(slot))
                .into_iter()
                .for_each(|node| node.deletions.add(obsolete));
        }
    }

    /// Stops offering readers an excess replica that is about to be removed.
    pub fn withdraw(&mut self, node: u64, block: &Block) {
        let slot = self.slot(node);
        self.changes += 1;
        self.locations.remove(block.id, |holder, held| holder == slot && held.serves(block));
    }

    pub fn want_report(&mut self, id: u64) {
        let slot = self.slot(id);
        self.schedule.want(slot);
    }

    pub fn want_all_reports(&mut self) {
        (0..self.nodes.len() as Slot).for_each(|slot| self.schedule.want(slot));
    }
}

impl ReplicaInfo {
    /// Whether the replica has the bytes of the finished `block`, or had before it became corrupt.
    /// Under one generation stamp bytes are only added, so an unfinished replica may have them all.
    pub fn serves(&self, block: &Block) -> bool {
        self.gen_stamp == block.gen_stamp
            && (self.length == block.length || self.condition == Condition::Unfinished)
    }
}

fn held_of(replica: &Replica) -> Option<(i64, ReplicaInfo)> {
    let Block { id, gen_stamp, length } = replica.block?;
    let (length, condition) = match ReplicaState::try_from(replica.state) {
        Ok(ReplicaState::Finalized) => (length, Condition::Healthy),
        Ok(ReplicaState::Damaged) => (length, Condition::Corrupt),
        _ => (0, Condition::Unfinished),
    };
    Some((id, ReplicaInfo { gen_stamp, length, condition }))
}

/// Orders a replica's states. Some writers append under the same generation stamp, so a greater
/// length is progress too.
fn progress(held: ReplicaInfo) -> (u64, u64) {
    (held.gen_stamp, held.length)
}
