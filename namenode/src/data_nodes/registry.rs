//! One member's knowledge of the data nodes, as plain state: no I/O, and time passed in.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use basalt_proto::block::{Block, DataNodeInfo, ReplicaState};
use basalt_proto::namenode::{DataNodeHealth, Heartbeat, Orders, Usage};
use basalt_proto::node::Member;
use tokio::time::Instant;

use super::locations::{Locations, Slot, UNFINISHED};
use crate::placement::Candidate;

/// Past this, a node's obsolete replicas are left to be found again in a full report.
pub const MAX_QUEUED_DELETIONS: usize = 100_000;
const DELETIONS_PER_HEARTBEAT: usize = 10_000;

pub struct Registry {
    dead_after: Duration,
    /// They stand in for the enrolled nodes until the first enrolment logs them.
    founders: Vec<DataNodeInfo>,
    logged: Vec<DataNodeInfo>,
    slots: HashMap<u64, Slot>,
    nodes: Vec<Node>,
    locations: Locations,
    /// How many of the namespace's retirements have been acted on here.
    pub retirements: u64,
}

#[derive(Default)]
struct Node {
    /// Absent until the node is heard from, and once another has taken its address.
    contact: Option<Contact>,
    /// The run and number of the last heartbeat that was accepted.
    sequence: Option<(u64, u64)>,
    report: Report,
    /// When the last full report began, on the wall clock.
    report_started_ms: i64,
    /// False only if the node is certain to be absent from the locations.
    has_replicas: bool,
    /// By block id, the latest stamp to delete.
    condemned: BTreeMap<i64, u64>,
    overflowed: bool,
    /// The deletions in the last answer, which may not have arrived.
    ordered: Vec<Block>,
}

struct Contact {
    info: DataNodeInfo,
    usage: Usage,
    at: Instant,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Report {
    #[default]
    Wanted,
    Arriving,
    Complete,
}

impl Registry {
    pub fn new(founders: Vec<Member>, dead_after: Duration) -> Self {
        let info = |Member { id, address }| DataNodeInfo { id, address, ..Default::default() };
        Self {
            dead_after,
            founders: founders.into_iter().map(info).collect(),
            logged: Vec::new(),
            slots: HashMap::new(),
            nodes: Vec::new(),
            locations: Locations::default(),
            retirements: 0,
        }
    }

    /// Takes in a heartbeat from `info`, and returns the replicas in it that are news.
    pub fn hear(
        &mut self,
        info: &DataNodeInfo,
        beat: &Heartbeat,
        now: Instant,
        now_ms: i64,
    ) -> Vec<Block> {
        let slot = self.slot(info.id);
        if self.nodes[slot as usize].contact.as_ref().is_none_or(|contact| contact.info != *info) {
            self.evict_others_at(info);
        }
        let node = &mut self.nodes[slot as usize];
        let usage = beat.usage.unwrap_or_default();
        node.contact = Some(Contact { info: info.clone(), usage, at: now });

        let last = node.sequence.filter(|&(run, _)| run == beat.run).map(|(_, number)| number);
        match last {
            Some(last) if beat.number <= last => {
                node.repeat_orders();
                return Vec::new();
            }
            Some(last) if beat.number == last + 1 => node.ordered.clear(),
            None if !beat.report_starts => {
                node.report = Report::Wanted;
                return Vec::new();
            }
            _ => {
                node.report = Report::Wanted;
                node.repeat_orders();
            }
        }
        node.sequence = Some((beat.run, beat.number));
        if beat.report_starts {
            (node.report, node.report_started_ms) = (Report::Arriving, now_ms);
            if std::mem::take(&mut node.has_replicas) {
                self.locations.forget(slot);
            }
        }
        if beat.report_ends && node.report == Report::Arriving {
            node.report = Report::Complete;
        }

        beat.removed.iter().for_each(|&id| self.locations.remove(slot, id));
        node.has_replicas |= !beat.replicas.is_empty();
        let replicas = beat.replicas.iter().filter_map(|replica| {
            let block = replica.block?;
            let finalized = replica.state == i32::from(ReplicaState::Finalized);
            Some(if finalized { block } else { Block { length: UNFINISHED, ..block } })
        });
        replicas.inspect(|&replica| self.locations.add(slot, replica)).collect()
    }

    /// A wiped machine comes back under a new id, without what the old one held.
    fn evict_others_at(&mut self, info: &DataNodeInfo) {
        let replaced =
            |other: &Contact| other.info.address == info.address && other.info.id != info.id;
        for (slot, node) in (0..).zip(&mut self.nodes) {
            if node.contact.as_ref().is_some_and(replaced) {
                *node = Node::default();
                self.locations.forget(slot);
            }
        }
    }

    /// The answer to the heartbeat that was just heard.
    pub fn orders(&mut self, id: u64) -> Orders {
        let node = self.node_mut(id);
        let next = std::iter::from_fn(|| node.condemned.pop_first()).take(DELETIONS_PER_HEARTBEAT);
        let delete: Vec<_> = next.map(|(id, stamp)| Block { id, stamp, length: 0 }).collect();
        node.ordered.extend(&delete);
        if delete.is_empty() && std::mem::take(&mut node.overflowed) {
            node.report = Report::Wanted;
        }
        Orders { send_full_report: node.report == Report::Wanted, delete, members: Vec::new() }
    }

    /// Records the holders that an edit made at `logged_ms` vouches for. A full report that began
    /// later knows better, which matters when old edits are replayed.
    pub fn presume(&mut self, block: Block, holders: &[u64], logged_ms: i64) {
        for &id in holders {
            let slot = self.slot(id);
            let node = &mut self.nodes[slot as usize];
            if logged_ms >= node.report_started_ms {
                node.has_replicas = true;
                self.locations.add(slot, block);
            }
        }
    }

    /// Orders the block's replicas deleted up to `stamp`: the known ones, and any on `suspects`.
    pub fn condemn(&mut self, id: i64, stamp: u64, suspects: &[u64]) {
        let mut slots = self.locations.take(id, stamp);
        slots.extend(suspects.iter().map(|&suspect| self.slot(suspect)));
        slots.into_iter().for_each(|slot| self.nodes[slot as usize].condemn(id, stamp));
    }

    pub fn want_report(&mut self, id: u64) {
        self.node_mut(id).report = Report::Wanted;
    }

    pub fn want_all_reports(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.report = Report::Wanted);
    }

    /// The nodes that hold exactly this block, the live ones first.
    pub fn holders(&self, block: &Block, now: Instant) -> Vec<DataNodeInfo> {
        let slots = self.locations.holders(block).iter();
        let mut holders: Vec<_> =
            slots.flat_map(|&slot| &self.nodes[slot as usize].contact).collect();
        // Each block has its own favourite, which spreads a file's reads over the nodes.
        let turn = block.id.unsigned_abs() as usize % holders.len().max(1);
        holders.sort_by_key(|contact| contact.info.id);
        holders.rotate_left(turn);
        holders.sort_by_key(|contact| !self.is_alive(contact, now));
        holders.into_iter().map(|contact| contact.info.clone()).collect()
    }

    /// Brings logged addresses up to date.
    pub fn refresh(&self, pipeline: &mut [DataNodeInfo]) {
        for info in pipeline {
            if let Some(contact) = self.contact(info.id) {
                info.clone_from(&contact.info);
            }
        }
    }

    pub fn set_enrolled(&mut self, nodes: Vec<DataNodeInfo>) {
        self.logged = nodes;
    }

    pub fn enrolled(&self) -> &[DataNodeInfo] {
        if self.logged.is_empty() { &self.founders } else { &self.logged }
    }

    /// What to log so that every live node is enrolled as it now describes itself.
    pub fn to_enrol(&self, now: Instant) -> Vec<DataNodeInfo> {
        let logged: HashMap<_, _> = self.logged.iter().map(|info| (info.id, info)).collect();
        let live = self.nodes.iter().flat_map(|node| &node.contact);
        let live = live.filter(|contact| self.is_alive(contact, now)).map(|contact| &contact.info);
        let mut news: Vec<_> =
            live.filter(|info| logged.get(&info.id) != Some(info)).cloned().collect();
        if logged.is_empty() && !news.is_empty() {
            news.splice(..0, self.founders.iter().cloned());
        }
        news
    }

    pub fn candidates(&self, now: Instant) -> Vec<Candidate<'_>> {
        let candidates = self.enrolled().iter().map(|info| match self.contact(info.id) {
            Some(contact) => Candidate {
                node: &contact.info,
                alive: self.is_alive(contact, now),
                available: contact.usage.available,
            },
            None => Candidate { node: info, alive: false, available: 0 },
        });
        candidates.collect()
    }

    pub fn health(&self, now: Instant, now_ms: i64) -> Vec<DataNodeHealth> {
        let describe = |Candidate { node, alive, .. }| {
            let contact = self.contact(node.id);
            let last_heard_ms =
                contact.map_or(0, |heard| now_ms - (now - heard.at).as_millis() as i64);
            let usage = contact.map(|contact| contact.usage);
            DataNodeHealth { node: Some(node.clone()), alive, usage, last_heard_ms }
        };
        self.candidates(now).into_iter().map(describe).collect()
    }

    /// The enrolled node with this id, as it last described itself.
    pub fn describe(&self, id: u64) -> Option<&DataNodeInfo> {
        let enrolled = self.enrolled().iter().find(|info| info.id == id)?;
        Some(self.contact(id).map_or(enrolled, |contact| &contact.info))
    }

    pub fn heard_within(&self, id: u64, period: Duration, now: Instant) -> bool {
        self.contact(id).is_some_and(|contact| now - contact.at < period)
    }

    pub fn has_heard_from_all(&self) -> bool {
        self.enrolled().iter().all(|info| self.contact(info.id).is_some())
    }

    /// Whether some live node has yet to say all that it holds.
    pub fn awaits_reports(&self, now: Instant) -> bool {
        let unreported = self.nodes.iter().filter(|node| node.report != Report::Complete);
        unreported.flat_map(|node| &node.contact).any(|contact| self.is_alive(contact, now))
    }

    fn is_alive(&self, contact: &Contact, now: Instant) -> bool {
        now - contact.at < self.dead_after
    }

    fn contact(&self, id: u64) -> Option<&Contact> {
        self.nodes[*self.slots.get(&id)? as usize].contact.as_ref()
    }

    fn slot(&mut self, id: u64) -> Slot {
        *self.slots.entry(id).or_insert_with(|| {
            self.nodes.push(Node::default());
            (self.nodes.len() - 1) as Slot
        })
    }

    fn node_mut(&mut self, id: u64) -> &mut Node {
        let slot = self.slot(id);
        &mut self.nodes[slot as usize]
    }
}

impl Node {
    fn condemn(&mut self, id: i64, stamp: u64) {
        if self.condemned.len() < MAX_QUEUED_DELETIONS {
            let latest = self.condemned.entry(id).or_default();
            *latest = stamp.max(*latest);
        } else {
            self.overflowed = true;
        }
    }

    fn repeat_orders(&mut self) {
        for order in std::mem::take(&mut self.ordered) {
            self.condemn(order.id, order.stamp);
        }
    }
}
