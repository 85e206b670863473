//! One member's knowledge of the data nodes, as plain state: no I/O, and time passed in.

use std::collections::HashMap;
use std::time::Duration;

use basalt_clock::has_waited;
use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock};
use basalt_proto::namenode::{DataNodeHealth, Usage};
use basalt_proto::node::Member;
use tokio::time::Instant;

use super::id_set::IdSet;
use super::locations::{Condition, Locations, NO_SLOT, Slot};
use super::orders::Deletions;
use super::roster::Roster;
use super::schedule::Schedule;
use crate::records::Drain;

/// A node silent for this long (three heartbeats) gets no block that other nodes can take.
pub(super) const PROMPT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Registry {
    pub(super) dead_after: Duration,
    pub(super) roster: Roster,
    slots: HashMap<u64, Slot>,
    pub(super) nodes: Vec<Node>,
    pub(super) locations: Locations,
    pub(super) schedule: Schedule,
    /// How many of the namespace's retirements have been acted on here.
    pub retirements: u64,
    /// Rises when a node joins, returns or is changed, and with each part of a full block report.
    pub news: u64,
    /// Rises whenever a block, a replica or a node's usage changes.
    pub changes: u64,
}

#[derive(Default)]
pub(super) struct Node {
    /// Absent until the node is heard from, and once another has taken its address.
    pub contact: Option<Contact>,
    /// The run and number of the last heartbeat that was accepted.
    pub sequence: Option<(u64, u64)>,
    /// Some of that heartbeat has yet to be recorded.
    pub is_behind: bool,
    /// When the last full block report began, on this member's clock.
    pub report_started_ms: i64,
    /// How many full block reports have been completed, not counting the periodic ones.
    pub reports: u32,
    pub deletions: Deletions,
}

pub(super) struct Contact {
    pub info: DataNodeInfo,
    pub usage: Usage,
    pub at: Instant,
}

/// A registered node, as repair sees it.
#[derive(Clone, Debug, Default)]
pub struct DataNodeState {
    pub slot: Slot,
    pub info: DataNodeInfo,
    pub usage: Usage,
    pub alive: bool,
    pub last_heard: Option<Instant>,
    pub reports: u32,
    pub drain: Option<Drain>,
}

impl Registry {
    pub fn new(initial_members: Vec<Member>, dead_after: Duration) -> Self {
        let mut registry = Self { dead_after, ..Self::default() };
        registry.set_initial_members(initial_members);
        registry
    }

    /// The blocks that each of the nodes holds, unless they have more than `limit` replicas in all.
    pub fn blocks_of(&self, slots: &[Slot], limit: usize) -> Option<Vec<IdSet>> {
        let each = slots.iter().filter_map(|&slot| self.locations.blocks_of(slot));
        (each.clone().map(IdSet::len).sum::<usize>() <= limit).then(|| each.cloned().collect())
    }

    /// The nodes that have a finished block's bytes, and in what condition.
    pub fn replicas<'a>(&'a self, block: &'a Block) -> impl Iterator<Item = (Slot, Condition)> {
        let serving = self.locations.of(block.id).filter(|(_, held)| held.serves(block));
        serving.map(|(slot, held)| (slot, held.condition))
    }

    /// The nodes that have a replica of block `id` with `gen_stamp` or a later one.
    pub fn holders_since(&self, id: i64, gen_stamp: u64) -> Vec<DataNodeInfo> {
        let holders = self.locations.of(id).filter(|(_, held)| held.gen_stamp >= gen_stamp);
        let contacts = holders.flat_map(|(slot, _)| &self.nodes[usize::from(slot)].contact);
        contacts.map(|contact| contact.info.clone()).collect()
    }

    /// Fills in a finished block's locations, the best first.
    pub fn locate(&self, located: &mut LocatedBlock, now: Instant) {
        let block = located.block.unwrap_or_default();
        let holder =
            |(slot, condition)| Some((self.nodes[usize::from(slot)].contact.as_ref()?, condition));
        let mut holders: Vec<_> = self.replicas(&block).filter_map(holder).collect();
        let is_healthy = |&(contact, condition): &(&Contact, _)| {
            condition == Condition::Healthy && self.is_alive(contact, now)
        };
        // Each block prefers a different node, which spreads a file's reads over the nodes.
        let turn = block.id.unsigned_abs() as usize % holders.len().max(1);
        holders.sort_by_key(|(contact, _)| contact.info.id);
        holders.rotate_left(turn);
        holders.sort_by_key(|holder| (!is_healthy(holder), has_waited(PROMPT, holder.0.at, now)));
        located.sound = holders.iter().filter(|holder| is_healthy(holder)).count() as u32;
        located.damaged =
            holders.iter().filter(|holder| holder.1 == Condition::Corrupt).count() as u32;
        located.nodes = holders.into_iter().map(|(contact, _)| contact.info.clone()).collect();
    }

    /// Brings logged addresses up to date.
    pub fn refresh(&self, pipeline: &mut [DataNodeInfo]) {
        for info in pipeline {
            if let Some(contact) = self.contact(info.id) {
                info.clone_from(&contact.info);
            }
        }
    }

    pub fn node_states(&self, now: Instant) -> Vec<DataNodeState> {
        let node_state = |info: &DataNodeInfo| {
            let slot = self.slots.get(&info.id).copied().unwrap_or(NO_SLOT);
            let contact = self.contact(info.id);
            DataNodeState {
                slot,
                info: contact.map_or(info, |contact| &contact.info).clone(),
                usage: contact.map(|contact| contact.usage).unwrap_or_default(),
                alive: contact.is_some_and(|contact| self.is_alive(contact, now)),
                last_heard: contact.map(|contact| contact.at),
                reports: self.nodes.get(usize::from(slot)).map_or(0, |node| node.reports),
                drain: self.drain_of(info.id),
            }
        };
        self.registered().iter().map(node_state).collect()
    }

    pub fn health(&self, now: Instant, now_ms: i64, block_size: u64) -> Vec<DataNodeHealth> {
        let describe =
            |DataNodeState { info, usage, alive, last_heard, drain, .. }| DataNodeHealth {
                node: Some(info),
                alive,
                usage: last_heard.map(|_| usage),
                last_heard_ms: last_heard.map_or(0, |at| now_ms - (now - at).as_millis() as i64),
                draining: drain.is_some(),
                dependents: None,
                is_full: alive && usage.available < block_size,
            };
        self.node_states(now).into_iter().map(describe).collect()
    }

    pub fn heard_within(&self, id: u64, period: Duration, now: Instant) -> bool {
        self.contact(id).is_some_and(|contact| !has_waited(period, contact.at, now))
    }

    pub fn is_live(&self, id: u64, now: Instant) -> bool {
        self.heard_within(id, self.dead_after, now)
    }

    pub fn has_healthy(&self, id: u64, block: &Block) -> bool {
        let slot = self.slots.get(&id).copied();
        self.replicas(block)
            .any(|(holder, condition)| Some(holder) == slot && condition == Condition::Healthy)
    }

    /// Whether some live node has yet to complete a full block report.
    pub fn awaits_reports(&self, now: Instant) -> bool {
        self.schedule.all().any(|(slot, _)| self.live_contact(slot, now).is_some())
    }

    /// The same, but for periodic reports, which are not expected to correct anything.
    pub fn doubts_locations(&self, now: Instant) -> bool {
        let mut owing = self.schedule.all().filter(|(_, owed)| !owed.is_periodic);
        owing.any(|(slot, _)| self.live_contact(slot, now).is_some())
    }

    pub(super) fn is_alive(&self, contact: &Contact, now: Instant) -> bool {
        !has_waited(self.dead_after, contact.at, now)
    }

    pub(super) fn contact(&self, id: u64) -> Option<&Contact> {
        self.nodes[usize::from(*self.slots.get(&id)?)].contact.as_ref()
    }

    pub(super) fn live_contact(&self, slot: Slot, now: Instant) -> Option<&Contact> {
        let contact = self.nodes.get(usize::from(slot))?.contact.as_ref();
        contact.filter(|contact| self.is_alive(contact, now))
    }

    /// The node's slot, which is allocated on first use. Returns `NO_SLOT` if none is left.
    pub(super) fn slot(&mut self, id: u64) -> Slot {
        let next = self.nodes.len() as Slot;
        if next != NO_SLOT && !self.slots.contains_key(&id) {
            self.slots.insert(id, next);
            self.nodes.push(Node::default());
        }
        self.slots.get(&id).copied().unwrap_or(NO_SLOT)
    }
}
