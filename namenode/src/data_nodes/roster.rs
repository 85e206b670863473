//! Which data nodes are registered and which have been heard from, indexed so that a heartbeat or a
//! new block costs the same however many there are.

use std::collections::{BTreeSet, HashMap, HashSet};

use basalt_clock::has_waited;
use basalt_proto::block::DataNodeInfo;
use basalt_proto::layout::fewest_replicas;
use basalt_proto::namenode::Usage;
use basalt_proto::node::Member;
use tokio::time::Instant;

use super::locations::Slot;
use super::registry::{Contact, Node, PROMPT, Registry};
use crate::placement::{Candidate, Candidates};
use crate::racks::Racks;
use crate::records::Drain;

#[derive(Default)]
pub struct Roster {
    /// The initial members stand in for the registered nodes until the first registration is
    /// logged.
    registered: Vec<DataNodeInfo>,
    is_logged: bool,
    drains: HashMap<u64, Drain>,
    /// Each registered node's index in `registered`, by id.
    places: HashMap<u64, usize>,
    racks: Racks,
    /// How many registered nodes are not being decommissioned.
    staying: usize,
    /// The ids of the registered nodes that have no contact.
    unheard: HashSet<u64>,
    /// The nodes that describe themselves otherwise than the log does.
    unlogged: BTreeSet<Slot>,
    /// The node that was last heard from at each address.
    addresses: HashMap<String, Slot>,
}

impl Roster {
    fn has_logged(&self, info: &DataNodeInfo) -> bool {
        self.is_logged && self.places.get(&info.id).is_some_and(|&at| self.registered[at] == *info)
    }
}

impl Registry {
    pub(super) fn set_initial_members(&mut self, members: Vec<Member>) {
        let info = |Member { id, address }| DataNodeInfo { id, address, ..Default::default() };
        self.roster.registered = members.into_iter().map(info).collect();
        self.index_roster();
    }

    pub fn set_registered(&mut self, nodes: Vec<DataNodeInfo>, drains: HashMap<u64, Drain>) {
        // The log's list is empty only before the first registration.
        if !nodes.is_empty() {
            (self.roster.registered, self.roster.is_logged) = (nodes, true);
        }
        self.roster.drains = drains;
        self.index_roster();
    }

    fn index_roster(&mut self) {
        let ids = || self.registered().iter().map(|info| info.id);
        let places = ids().zip(0..).collect();
        let staying = ids().filter(|&id| !self.is_draining(id)).count();
        let unheard = ids().filter(|&id| self.contact(id).is_none()).collect();
        let racks = Racks::new(self.registered().iter().map(|info| &*self.latest(info).rack));
        let roster = &mut self.roster;
        (roster.places, roster.staying) = (places, staying);
        (roster.unheard, roster.racks) = (unheard, racks);
        let is_unlogged = |(slot, node): (usize, &Node)| {
            (!roster.has_logged(&node.contact.as_ref()?.info)).then_some(slot as Slot)
        };
        let unlogged = self.nodes.iter().enumerate().filter_map(is_unlogged).collect();
        roster.unlogged = unlogged;
        self.news += 1;
    }

    /// Records that a node is alive, and what it says of itself.
    pub(super) fn note_contact(
        &mut self,
        slot: Slot,
        info: &DataNodeInfo,
        usage: Usage,
        now: Instant,
    ) {
        let known = self.nodes[usize::from(slot)].contact.as_mut();
        if let Some(contact) = known.filter(|contact| contact.info == *info) {
            let share = |usage: Usage| (usage.used, usage.capacity);
            self.changes += u64::from(share(contact.usage) != share(usage));
            self.news += u64::from(now - contact.at >= PROMPT.min(self.dead_after));
            (contact.usage, contact.at) = (usage, now);
            return;
        }

        let has_moved = self.describe(info.id).is_some_and(|known| known.rack != info.rack);
        let (node, roster) = (&mut self.nodes[usize::from(slot)], &mut self.roster);
        match node.contact.replace(Contact { info: info.clone(), usage, at: now }) {
            Some(former) => drop(roster.addresses.remove(&former.info.address)),
            None => self.schedule.want(slot),
        }
        roster.unheard.remove(&info.id);
        match roster.has_logged(info) {
            true => roster.unlogged.remove(&slot),
            false => roster.unlogged.insert(slot),
        };
        // A wiped machine comes back under a new id, without its old replicas.
        let replaced = roster.addresses.insert(info.address.clone(), slot);
        if let Some(replaced) = replaced {
            self.nodes[usize::from(replaced)] = Node::default();
        }
        if has_moved || replaced.is_some() {
            self.index_roster();
        }
        self.news += 1;
    }

    pub fn registered(&self) -> &[DataNodeInfo] {
        &self.roster.registered
    }

    /// The registered node with this id, as it last described itself.
    pub fn describe(&self, id: u64) -> Option<&DataNodeInfo> {
        self.roster.places.get(&id).map(|&place| self.latest(&self.registered()[place]))
    }

    fn latest<'a>(&'a self, registered: &'a DataNodeInfo) -> &'a DataNodeInfo {
        self.contact(registered.id).map_or(registered, |contact| &contact.info)
    }

    pub(super) fn drain_of(&self, id: u64) -> Option<Drain> {
        self.roster.drains.get(&id).copied()
    }

    pub fn is_draining(&self, id: u64) -> bool {
        self.drain_of(id).is_some()
    }

    /// The fewest nodes on which a write may be acknowledged.
    pub fn fewest(&self, replication: u32) -> usize {
        fewest_replicas(self.roster.staying, replication)
    }

    pub fn has_heard_from_all(&self) -> bool {
        self.roster.unheard.is_empty()
    }

    /// The nodes to log so that every live node is registered as it now describes itself.
    pub fn to_register(&self, now: Instant) -> Vec<DataNodeInfo> {
        let live = self.roster.unlogged.iter().filter_map(|&slot| self.live_contact(slot, now));
        let mut unregistered: Vec<_> = live.map(|contact| contact.info.clone()).collect();
        if !self.roster.is_logged && !unregistered.is_empty() {
            unregistered.splice(..0, self.registered().iter().cloned());
        }
        unregistered
    }

    /// The registered nodes as placement sees them. Only Basalt's own files may use the last of a
    /// node's space.
    pub fn candidates(&self, now: Instant, is_system: bool) -> impl Candidates {
        Registered { registry: self, now, is_system }
    }
}

struct Registered<'a> {
    registry: &'a Registry,
    now: Instant,
    is_system: bool,
}

impl Candidates for Registered<'_> {
    fn racks(&self) -> &Racks {
        &self.registry.roster.racks
    }

    fn staying(&self) -> usize {
        self.registry.roster.staying
    }

    fn place_of(&self, id: u64) -> Option<usize> {
        self.registry.roster.places.get(&id).copied()
    }

    fn at(&self, place: usize) -> Candidate<'_> {
        let Self { registry, now, is_system } = *self;
        let registered = &registry.registered()[place];
        let contact = registry.contact(registered.id);
        let usage = contact.map(|contact| contact.usage).unwrap_or_default();
        Candidate {
            node: contact.map_or(registered, |contact| &contact.info),
            alive: contact.is_some_and(|contact| registry.is_alive(contact, now)),
            prompt: contact.is_some_and(|contact| !has_waited(PROMPT, contact.at, now)),
            draining: registry.is_draining(registered.id),
            available: if is_system { usage.available_to_system } else { usage.available },
            short_of_inodes: usage.short_of_inodes,
        }
    }
}
