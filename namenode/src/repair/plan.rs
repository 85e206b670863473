//! What to do next about one finished block. No I/O, and time passed in.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use basalt_clock::has_waited;
use basalt_proto::block::DataNodeInfo;
use rand::{Rng, RngExt};
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::data_nodes::{Condition, DataNodeState, Slot};
use crate::racks::Racks;

/// Indexes into [`DataNodeStates::all`].
pub type Places = SmallVec<[usize; 4]>;

/// The registered nodes at one moment.
pub struct DataNodeStates {
    pub all: Vec<DataNodeState>,
    /// Whether each node has been silent for so long that its replicas no longer count.
    lost: Vec<bool>,
    places: HashMap<Slot, usize>,
    places_by_id: HashMap<u64, usize>,
    /// How many nodes could hold a replica.
    eligible: usize,
    /// How many nodes could hold a replica if the lost ones came back.
    staying: usize,
    are_known: bool,
    racks: Racks,
}

/// What the counts of replicas depend on among the nodes.
#[derive(Clone, Default, PartialEq)]
pub struct Roll {
    lines: Vec<Line>,
    has_racks: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Line {
    id: u64,
    slot: Slot,
    alive: bool,
    lost: bool,
    draining: bool,
    reports: u32,
}

impl Roll {
    /// The nodes whose blocks a pass must look at, if the last one began `before`. Returns `None` if
    /// it must look at all blocks.
    pub fn to_review(&self, before: &Self) -> Option<Vec<Slot>> {
        // A decommissioning node may be in the pipeline of a block that it has not reported yet.
        if self.has_racks != before.has_racks || self.lines.iter().any(|line| line.draining) {
            return None;
        }
        let [now, then] = [self, before].map(|roll| HashSet::<&Line>::from_iter(&roll.lines));
        let changed = now.symmetric_difference(&then).copied();
        // A block may have been finished on a node since it fell silent.
        let silent = self.lines.iter().filter(|line| !line.alive);
        Some(Vec::from_iter(BTreeSet::from_iter(changed.chain(silent).map(|line| line.slot))))
    }
}

/// Where a block's replicas are, except for those on lost nodes.
#[derive(Default)]
pub struct Holders {
    /// Healthy replicas on live nodes that are not being decommissioned.
    pub kept: Places,
    /// Healthy replicas on silent nodes that are not being decommissioned, and may soon be back.
    away: Places,
    /// Healthy replicas on live nodes that are being decommissioned.
    leaving: Places,
    /// Corrupt or unfinished replicas on live nodes.
    pub flawed: Places,
}

/// A block's priority for repair, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    LastReplica,
    UnderReplicated,
    Draining,
    Untidy,
    Unbalanced,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Copy { to: usize, from: Places },
    Trim { drop: Places, keep: Places },
}

impl DataNodeStates {
    /// Silence counts from `listening_since` at the earliest.
    pub fn new(
        all: Vec<DataNodeState>,
        now: Instant,
        listening_since: Instant,
        timeout: Duration,
    ) -> Self {
        let heard = |node_state: &DataNodeState| {
            node_state.last_heard.unwrap_or(listening_since).max(listening_since)
        };
        let lost: Vec<_> =
            all.iter().map(|node_state| has_waited(timeout, heard(node_state), now)).collect();
        let places =
            all.iter().enumerate().map(|(place, node_state)| (node_state.slot, place)).collect();
        let eligible = all
            .iter()
            .zip(&lost)
            .filter(|(node_state, lost)| !**lost && node_state.drain.is_none())
            .count();
        let places_by_id = all.iter().map(|node_state| node_state.info.id).zip(0..).collect();
        let racks = Racks::new(all.iter().map(|node_state| &*node_state.info.rack));
        let staying = all.iter().filter(|node_state| node_state.drain.is_none()).count();
        let are_known = all.iter().zip(&lost).all(|(it, &lost)| it.reports > 0 || lost);
        Self { all, lost, places, places_by_id, eligible, staying, are_known, racks }
    }

    /// Whether every node that is not lost has sent a full block report. Until then, a block may
    /// only seem under-replicated.
    pub fn are_known(&self) -> bool {
        self.are_known
    }

    pub fn are_all_here(&self) -> bool {
        self.all.iter().zip(&self.lost).all(|(node_state, &lost)| node_state.alive || lost)
    }

    /// A summary that changes whenever any block's replica counts may have changed.
    pub fn roll(&self) -> Roll {
        let line = |(node_state, &lost): (&DataNodeState, &bool)| {
            let DataNodeState { slot, alive, reports, drain, .. } = *node_state;
            Line { id: node_state.info.id, slot, alive, lost, draining: drain.is_some(), reports }
        };
        let lines = self.all.iter().zip(&self.lost).map(line).collect();
        Roll { lines, has_racks: self.racks.are_several() }
    }

    /// A summary that changes whenever any block may need new work.
    pub fn outline(&self) -> impl PartialEq + Default + use<> {
        // Free space counts by order of magnitude, so that a full node that gains some is noticed.
        let needs = |node_state: &DataNodeState| {
            (node_state.drain, node_state.usage.available.checked_ilog(16))
        };
        (self.roll(), Vec::from_iter(self.all.iter().map(needs)))
    }

    pub fn info(&self, place: usize) -> &DataNodeInfo {
        &self.all[place].info
    }

    pub fn place_of(&self, slot: Slot) -> Option<usize> {
        self.places.get(&slot).copied()
    }

    pub fn place_of_id(&self, id: u64) -> Option<usize> {
        self.places_by_id.get(&id).copied()
    }

    /// As many replicas as the block asks for, or else as the cluster can give it.
    pub fn attainable(&self, replication: u32) -> usize {
        (replication as usize).min(self.eligible).max(1)
    }

    /// How many replicas the block would have if every registered node were up, even the lost ones.
    pub fn expected(&self, replication: u32) -> usize {
        (replication as usize).min(self.staying).max(1)
    }

    pub fn holders(&self, replicas: impl Iterator<Item = (Slot, Condition)>) -> Holders {
        let mut holders = Holders::default();
        for (slot, condition) in replicas {
            let Some(place) = self.place_of(slot).filter(|&place| !self.lost[place]) else {
                continue;
            };
            let node_state = &self.all[place];
            match (condition == Condition::Healthy, node_state.alive, node_state.drain.is_some()) {
                (true, true, false) => holders.kept.push(place),
                (true, true, true) => holders.leaving.push(place),
                (true, false, false) => holders.away.push(place),
                (false, true, _) => holders.flawed.push(place),
                _ => {}
            }
        }
        holders
    }

    pub fn can_take(&self, place: usize, length: u64) -> bool {
        let node_state = &self.all[place];
        node_state.alive && node_state.drain.is_none() && node_state.usage.available >= length
    }

    /// How many of `others`, not counting the node itself, share its rack.
    pub fn neighbours(&self, place: usize, others: &[usize]) -> usize {
        self.racks.neighbours(place, others)
    }

    /// Whether the block will need nothing until its record, a replica or a holder changes, whatever
    /// becomes of the other nodes.
    pub fn is_settled(&self, replication: u32, holders: &Holders) -> bool {
        holders.kept.len() == replication as usize
            && holders.flawed.is_empty()
            && !self.are_on_one_rack(&holders.kept)
    }

    fn are_on_one_rack(&self, kept: &[usize]) -> bool {
        self.racks.are_several()
            && kept.len() > 1
            && self.neighbours(kept[0], kept) == kept.len() - 1
    }

    /// The node with a flawed replica that would best take a healthy one.
    fn to_overwrite(&self, length: u64, holders: &Holders) -> Option<usize> {
        let flawed = holders.flawed.iter().copied().filter(|&to| self.can_take(to, length));
        flawed.min_by_key(|&to| self.neighbours(to, &holders.kept))
    }

    /// The best node for another replica: by its rack, and then by having a flawed one.
    fn target(&self, length: u64, holders: &Holders, rng: &mut impl Rng) -> Option<usize> {
        let any = self.racks.pick(&holders.kept, |to| self.can_take(to, length), rng);
        let both = self.to_overwrite(length, holders).into_iter().chain(any);
        both.min_by_key(|&to| self.neighbours(to, &holders.kept))
    }

    /// The block's next step, if any. `shed` is the preferred node to lose an excess replica.
    pub fn next_step(
        &self,
        length: u64,
        replication: u32,
        holders: &Holders,
        shed: Option<usize>,
        rng: &mut impl Rng,
    ) -> Option<(Urgency, Step)> {
        let (Holders { kept, away, leaving, flawed }, wanted) = (holders, replication as usize);
        let from = holders.sources(rng);
        let copy = |to| (!from.is_empty()).then_some(Step::Copy { to, from });

        if kept.len() + away.len() < wanted {
            let urgency = match holders.sound() {
                0 | 1 if wanted > 1 || leaving.is_empty() => Urgency::LastReplica,
                sound if sound + away.len() < wanted => Urgency::UnderReplicated,
                _ => Urgency::Draining,
            };
            return Some((urgency, copy(self.target(length, holders, rng)?)?));
        }
        if kept.len() < wanted {
            // There are enough once the silent nodes return, but a corrupt one is replaced now.
            return Some((Urgency::UnderReplicated, copy(self.to_overwrite(length, holders)?)?));
        }
        if kept.len() > wanted || !flawed.is_empty() {
            let (mut keep, mut drop) = (kept.clone(), flawed.clone());
            while keep.len() > wanted {
                let spare = |&at: &usize| {
                    let (place, usage) = (keep[at], self.all[keep[at]].usage);
                    let fullness =
                        (u128::from(usage.used) << 32) / u128::from(usage.capacity.max(1));
                    (Some(place) == shed, self.neighbours(place, &keep), fullness)
                };
                drop.push(keep.remove((0..keep.len()).max_by_key(spare)?));
            }
            return Some((Urgency::Untidy, Step::Trim { drop, keep }));
        }
        if !self.are_on_one_rack(kept) {
            return None;
        }
        let to = self.target(length, holders, rng).filter(|&to| self.neighbours(to, kept) == 0)?;
        Some((Urgency::Untidy, copy(to)?))
    }
}

impl Holders {
    /// How many healthy replicas can be read now.
    pub fn sound(&self) -> usize {
        self.kept.len() + self.leaving.len()
    }

    /// The healthy replicas in a random order, which spreads the load, and then the flawed ones.
    pub fn sources(&self, rng: &mut impl Rng) -> Places {
        let mut sources: Places = self.kept.iter().chain(&self.leaving).copied().collect();
        let turn = rng.random_range(0..sources.len().max(1));
        sources.rotate_left(turn);
        sources.extend_from_slice(&self.flawed);
        sources
    }
}
