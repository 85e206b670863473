//! The map from blocks to replica locations, and from data nodes to blocks. A block with three
//! replicas takes 24 bytes in the first, and up to about 9 in the second.

use std::collections::BTreeMap;
use std::ops::Range;

use super::id_set::IdSet;

/// A data node's index in the registry.
pub type Slot = u16;

pub const NO_SLOT: Slot = Slot::MAX;
/// Ids are given out in order, so those that differ only in their last byte share a page.
const PAGE_BITS: u32 = 8;
const PAGE_IDS: usize = 1 << PAGE_BITS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Healthy,
    Corrupt,
    Unfinished,
}

/// The state of one data node's replica of a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReplicaInfo {
    pub gen_stamp: u64,
    /// The length is 0 for an unfinished replica.
    pub length: u64,
    pub condition: Condition,
}

/// Up to three nodes whose replicas of one block are in the same state.
struct Group {
    gen_stamp: u64,
    length: u64,
    condition: Condition,
    last_byte: u8,
    slots: [Slot; 3],
}

#[derive(Default)]
pub struct Locations {
    /// Each page is sorted by id. A node appears at most once for each id.
    pages: BTreeMap<i64, Vec<Group>>,
    /// The blocks of each node, by slot.
    blocks: Vec<IdSet>,
}

impl Locations {
    pub fn of(&self, id: i64) -> impl Iterator<Item = (Slot, ReplicaInfo)> {
        let groups =
            self.pages.get(&(id >> PAGE_BITS)).map_or(&[][..], |page| &page[span(page, id)]);
        groups.iter().flat_map(|group| group.members().map(|slot| (slot, group.held())))
    }

    /// An exclusive upper bound on the block ids that have a replica.
    pub fn end(&self) -> i64 {
        let last =
            self.pages.last_key_value().and_then(|(number, page)| Some((number, page.last()?)));
        last.map_or(0, |(number, group)| id_of(*number, group.last_byte).saturating_add(1))
    }

    /// Each replica with an id in `ids`, in order of id.
    pub fn within(&self, ids: Range<i64>) -> impl Iterator<Item = (i64, Slot)> {
        let pages = self.pages.range(ids.start >> PAGE_BITS..=ids.end.max(ids.start) >> PAGE_BITS);
        let groups = pages.flat_map(|(&number, page)| {
            page.iter().map(move |it| (id_of(number, it.last_byte), it))
        });
        let groups = groups.filter(move |(id, _)| ids.contains(id));
        groups.flat_map(|(id, group)| group.members().map(move |slot| (id, slot)))
    }

    pub fn held_by(&self, slot: Slot, id: i64) -> Option<ReplicaInfo> {
        self.of(id).find_map(|(holder, held)| (holder == slot).then_some(held))
    }

    /// The blocks of which a node has a replica, unless it has never had any.
    pub fn blocks_of(&self, slot: Slot) -> Option<&IdSet> {
        self.blocks.get(usize::from(slot))
    }

    pub fn set(&mut self, slot: Slot, id: i64, held: ReplicaInfo) {
        let page = self.pages.entry(id >> PAGE_BITS).or_default();
        let mut is_new = true;
        thin(page, id, |holder, _| {
            is_new &= holder != slot;
            holder == slot
        });
        if is_new {
            self.blocks.resize_with(self.blocks.len().max(usize::from(slot) + 1), IdSet::default);
            self.blocks[usize::from(slot)].insert(id);
        }
        let span = span(page, id);
        let alike = page[span.clone()].iter_mut().filter(|group| group.held() == held);
        match alike.flat_map(|group| &mut group.slots).find(|place| **place == NO_SLOT) {
            Some(place) => *place = slot,
            None => {
                let ReplicaInfo { gen_stamp, length, condition } = held;
                let slots = [slot, NO_SLOT, NO_SLOT];
                if page.len() == page.capacity() {
                    // Most pages end up with one group for each id.
                    let rest = PAGE_IDS.checked_sub(page.len()).filter(|&rest| rest > 0);
                    page.reserve_exact((page.len() / 4 + 1).min(rest.unwrap_or(usize::MAX)));
                }
                page.insert(
                    span.end,
                    Group { gen_stamp, length, condition, last_byte: id as u8, slots },
                );
            }
        }
    }

    /// Removes the block's replicas that `pick` chooses.
    pub fn remove(&mut self, id: i64, mut pick: impl FnMut(Slot, ReplicaInfo) -> bool) {
        let Some(page) = self.pages.get_mut(&(id >> PAGE_BITS)) else { return };
        thin(page, id, |slot, held| {
            let is_picked = pick(slot, held);
            if is_picked {
                self.blocks[usize::from(slot)].remove(id);
            }
            is_picked
        });
        if page.is_empty() {
            self.pages.remove(&(id >> PAGE_BITS));
        } else if page.len() < page.capacity() / 2 {
            page.shrink_to_fit();
        }
    }
}

fn id_of(page: i64, last_byte: u8) -> i64 {
    page << PAGE_BITS | i64::from(last_byte)
}

fn span(page: &[Group], id: i64) -> Range<usize> {
    let start = page.partition_point(|group| group.last_byte < id as u8);
    start..start + page[start..].iter().take_while(|group| group.last_byte == id as u8).count()
}

/// Removes the chosen replicas of one block from its page.
fn thin(page: &mut Vec<Group>, id: i64, mut pick: impl FnMut(Slot, ReplicaInfo) -> bool) {
    let span = span(page, id);
    let emptied = page.extract_if(span, |group| {
        let held = group.held();
        for slot in &mut group.slots {
            if *slot != NO_SLOT && pick(*slot, held) {
                *slot = NO_SLOT;
            }
        }
        group.members().next().is_none()
    });
    emptied.for_each(drop);
}

impl Group {
    fn held(&self) -> ReplicaInfo {
        ReplicaInfo { gen_stamp: self.gen_stamp, length: self.length, condition: self.condition }
    }

    fn members(&self) -> impl Iterator<Item = Slot> + use<> {
        self.slots.into_iter().filter(|&slot| slot != NO_SLOT)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn locations_match_a_plain_map() {
        assert_eq!(size_of::<Group>(), 24);
        let mut rng = StdRng::seed_from_u64(1);
        let (mut locations, mut model) = (Locations::default(), BTreeMap::new());
        for _ in 0..20_000 {
            let (id, slot) = (rng.random_range(-3..12) * 100, rng.random_range(0..6));
            let held = ReplicaInfo {
                gen_stamp: rng.random_range(1..3),
                length: 9,
                condition: Condition::Healthy,
            };
            match rng.random_range(0..20) {
                0..14 => {
                    locations.set(slot, id, held);
                    model.insert((id, slot), held);
                }
                14..19 => {
                    locations.remove(id, |holder, found| holder >= slot && found == held);
                    model
                        .retain(|&(at, holder), found| at != id || holder < slot || *found != held);
                }
                _ => {
                    let listed = locations.blocks_of(slot).into_iter();
                    let held = model.keys().filter(|key| key.1 == slot).map(|key| key.0);
                    assert!(listed.flat_map(|ids| ids.starting_at(i64::MIN)).eq(held));
                }
            }
            let mut found: Vec<_> =
                locations.of(id).map(|(slot, held)| ((id, slot), held)).collect();
            found.sort_by_key(|(key, _)| *key);
            let expected = model.range((id, 0)..=(id, NO_SLOT)).map(|(&key, &held)| (key, held));
            assert_eq!(found, expected.collect::<Vec<_>>());
        }
        model.keys().for_each(|&(id, _)| locations.remove(id, |_, _| true));
        assert!(locations.pages.is_empty() && locations.blocks.iter().all(|ids| ids.len() == 0));
    }

    #[test]
    fn a_page_has_no_room_to_spare_once_all_its_blocks_are_there() {
        let held = ReplicaInfo { gen_stamp: 1, length: 9, condition: Condition::Healthy };
        let mut locations = Locations::default();
        for slot in 0..30 {
            (0..1024).filter(|id| id % 10 == slot % 10).for_each(|id| {
                locations.set(slot as Slot, id, held);
            });
        }
        assert_eq!(Vec::from_iter(locations.pages.values().map(Vec::capacity)), [PAGE_IDS; 4]);
    }
}
