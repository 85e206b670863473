//! One family's cells in key order: a B-tree of two levels, whose keys stay in the arena.

use std::cmp::Ordering;

use super::arena::{Arena, RowStart, Slot};
use crate::cell::Place;

const LEAF_SLOTS: usize = 128;

/// A gap between slots.
#[derive(Clone, Copy)]
pub struct Position {
    leaf: usize,
    index: usize,
}

struct Leaf {
    /// A copy of the last slot, so that a search passes over a leaf without visiting it.
    last: Slot,
    slots: Vec<Slot>,
}

#[derive(Default)]
pub struct Sorted {
    leaves: Vec<Leaf>,
}

impl Sorted {
    pub fn allocated(&self) -> usize {
        self.leaves.capacity() * size_of::<Leaf>()
            + self.leaves.len() * LEAF_SLOTS * size_of::<Slot>()
    }

    /// Finds `place`. It is quicker if the place is `near`, which must not lie after it.
    pub fn find(&self, arena: &Arena, place: &Place, near: Option<Position>) -> Position {
        let row_start = RowStart::of(place.row);
        let by_row = |slot: Slot| {
            slot.row_start.cmp(&row_start).then_with(|| arena.row(slot).cmp(place.row))
        };
        let before = |slot: Slot| match by_row(slot) {
            Ordering::Equal => place.in_row.follows(&arena.cell(slot).0),
            order => order.is_lt(),
        };
        if let Some(near) = near
            && !self.from(near).next().is_some_and(before)
        {
            return near;
        }
        match self.leaves.split_last() {
            None => Position { leaf: 0, index: 0 },
            // Rows often arrive in order.
            Some((last, rest)) if before(last.last) => {
                Position { leaf: rest.len(), index: last.slots.len() }
            }
            Some((_, rest)) => {
                let leaf = rest.partition_point(|leaf| before(leaf.last));
                Position { leaf, index: self.leaves[leaf].slots.partition_point(|&s| before(s)) }
            }
        }
    }

    pub fn from(&self, position: Position) -> impl Iterator<Item = Slot> {
        let mut leaves = self.leaves[position.leaf..].iter();
        let first = leaves.next().map_or(&[][..], |leaf| &leaf.slots[position.index..]);
        first.iter().chain(leaves.flat_map(|leaf| &leaf.slots)).copied()
    }

    pub fn end(&self) -> Position {
        let index = self.leaves.last().map_or(0, |last| last.slots.len());
        Position { leaf: self.leaves.len().saturating_sub(1), index }
    }

    /// A slot before `position`, and at most a leaf away.
    pub fn shortly_before(&self, Position { leaf, index }: Position) -> Option<Slot> {
        let leaf = if index > 0 { leaf } else { leaf.checked_sub(1)? };
        Some(self.leaves[leaf].slots[0])
    }

    /// Returns the position after the new slot.
    pub fn insert(&mut self, Position { mut leaf, mut index }: Position, slot: Slot) -> Position {
        let new_leaf = || Leaf { last: slot, slots: Vec::with_capacity(LEAF_SLOTS) };
        if self.leaves.is_empty() {
            self.leaves.push(new_leaf());
        } else if self.leaves[leaf].slots.len() == LEAF_SLOTS {
            // An append starts a new leaf instead of splitting this one, so leaves stay full.
            let appending = index == LEAF_SLOTS && leaf + 1 == self.leaves.len();
            let kept = if appending { LEAF_SLOTS } else { LEAF_SLOTS / 2 };
            let (lower, mut upper) = (&mut self.leaves[leaf], new_leaf());
            upper.slots.extend(lower.slots.drain(kept..));
            (upper.last, lower.last) = (lower.last, lower.slots[kept - 1]);
            self.leaves.insert(leaf + 1, upper);
            if index >= kept {
                (leaf, index) = (leaf + 1, index - kept);
            }
        }
        let target = &mut self.leaves[leaf];
        if index == target.slots.len() {
            target.last = slot;
        }
        target.slots.insert(index, slot);
        Position { leaf, index: index + 1 }
    }
}
