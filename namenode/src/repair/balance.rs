//! Choosing replicas to move from nodes that have more than their share.

use std::collections::{BTreeSet, HashMap};

use super::plan::{DataNodeStates, Holders};

/// A node may differ from its share by the share divided by this.
const TOLERANCE: i128 = 10;
/// After this many moves, the balancer starts again from the usage that the nodes report.
const MOVES_PER_PASS: usize = 10_000;
/// A block stays where it is unless one of so many of the emptiest nodes suits it.
const TARGETS_PER_BLOCK: usize = 64;

/// A replica's move between two data nodes, given by id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Move {
    pub from: u64,
    pub to: u64,
}

pub struct Balancer {
    /// Each node with the bytes that it has beyond its share, after the moves so far.
    surplus: HashMap<u64, i128>,
    /// The same for the nodes that have room, the furthest below its share first.
    targets: BTreeSet<(i128, u64)>,
    moves: usize,
}

impl Balancer {
    /// Returns `None` if each node's usage is near enough to its share of the total capacity.
    pub fn new(node_states: &DataNodeStates, slack: u64) -> Option<Self> {
        let staying = || {
            node_states
                .all
                .iter()
                .filter(|node_state| node_state.alive && node_state.drain.is_none())
        };
        let used: i128 = staying().map(|node_state| i128::from(node_state.usage.used)).sum();
        let capacity: i128 =
            staying().map(|node_state| i128::from(node_state.usage.capacity)).sum();
        let mut is_off = false;
        let surplus = staying().map(|node_state| {
            let share =
                (used as f64 * node_state.usage.capacity as f64 / capacity.max(1) as f64) as i128;
            let surplus = i128::from(node_state.usage.used) - share;
            is_off |= surplus.abs() > (share / TOLERANCE).max(slack.into());
            (node_state.info.id, surplus)
        });
        let surplus: HashMap<_, _> = surplus.collect();
        let targets = surplus.iter().map(|(&id, &surplus)| (surplus, id)).collect();
        is_off.then_some(Self { surplus, targets, moves: 0 })
    }

    /// Picks a move that takes neither node past its share, and leaves the block on no fewer racks.
    pub fn consider(
        &mut self,
        node_states: &DataNodeStates,
        length: u64,
        holders: &Holders,
    ) -> Option<Move> {
        let (bytes, kept) = (i128::from(length), &holders.kept);
        if self.moves >= MOVES_PER_PASS {
            return None;
        }
        let surplus = |place| self.surplus.get(&node_states.info(place).id).copied().unwrap_or(0);
        let from = kept
            .iter()
            .copied()
            .filter(|&from| surplus(from) >= bytes)
            .max_by_key(|&from| surplus(from))?;
        let staying: Vec<_> = kept.iter().copied().filter(|&place| place != from).collect();
        let suits = |to: usize| {
            !kept.contains(&to)
                && (node_states.neighbours(to, &staying) == 0
                    || node_states.neighbours(from, &staying) > 0)
        };
        let (mut to, mut full) = (None, Vec::new());
        let below = self.targets.iter().take_while(|(surplus, _)| *surplus <= -bytes);
        for &(surplus, id) in below.take(TARGETS_PER_BLOCK) {
            match node_states.place_of_id(id).filter(|&place| node_states.can_take(place, length)) {
                Some(place) if suits(place) => {
                    to = Some(id);
                    break;
                }
                Some(_) => {}
                None => full.push((surplus, id)),
            }
        }
        for target in full {
            self.targets.remove(&target);
        }
        let (from, to) = (node_states.info(from).id, to?);
        for (id, gain) in [(from, -bytes), (to, bytes)] {
            let surplus = self.surplus.entry(id).or_default();
            if self.targets.remove(&(*surplus, id)) {
                self.targets.insert((*surplus + gain, id));
            }
            *surplus += gain;
        }
        self.moves += 1;
        Some(Move { from, to })
    }
}
