//! How much room the disks have, who may take it, and where a new replica goes.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use basalt_proto::block::Block;
use basalt_proto::layout::{KEPT_FOR_LOGS, SYSTEM_PRINCIPAL};
use basalt_proto::namenode::Usage;
use basalt_proto::transfer::{ClientOperationHeaderProto, Packet};
use basalt_proto::{Error, Result, bail, error};
use bytesize::ByteSize;
use rand::seq::IndexedRandom;

use super::{Store, Volume};
use crate::disk::Space;

/// How often a writer looks at the disk's free space again.
const SPACE_CHECK_BYTES: u64 = 1 << 20;
/// A disk with less room gets a new replica only if none has more, since it may fill in mid-block.
const AMPLE_BYTES: u64 = 1 << 30;
/// Each of the two reserves has a sixteenth of a disk's inodes, within these bounds.
const RESERVED_INODES: RangeInclusive<u64> = 32..=4096;

/// Whose data a writer stores, which decides the reserves that it may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    User,
    System,
}

impl Owner {
    pub fn of(caller: &ClientOperationHeaderProto) -> Self {
        if caller.name == SYSTEM_PRINCIPAL { Self::System } else { Self::User }
    }
}

/// The bytes that are kept free on each disk.
#[derive(Clone, Copy, Default)]
pub struct Reserves {
    pub for_raft: u64,
    pub for_tables: u64,
}

impl Reserves {
    fn against(self, owner: Owner) -> u64 {
        match owner {
            Owner::User => self.for_raft.saturating_add(self.for_tables),
            Owner::System => self.for_raft,
        }
    }

    fn room(self, space: Space, owner: Owner) -> u64 {
        space.free.saturating_sub(self.against(owner))
    }

    /// The space for new replicas, which take an inode each. Once half of the tables' inodes are
    /// gone, tables get only what their WALs need, so that they can still be read.
    fn room_for_new(self, space: Space, owner: Owner) -> u64 {
        let reserve = (space.inodes / 16).clamp(*RESERVED_INODES.start(), *RESERVED_INODES.end());
        let most = match (owner, space.free_inodes.saturating_sub(reserve)) {
            _ if space.inodes == 0 => u64::MAX,
            (_, 0) => 0,
            (Owner::User, spare) if spare <= reserve => 0,
            (Owner::System, spare) if spare <= reserve / 2 => KEPT_FOR_LOGS,
            _ => u64::MAX,
        };
        self.room(space, owner).min(most)
    }

    fn lacks_inodes(self, space: Space, owner: Owner) -> bool {
        self.room_for_new(space, owner) < self.room(space, owner)
    }

    fn refusal(self, owner: Owner) -> Error {
        error!(NoSpace, "the disk is full, but for a reserve of {}", ByteSize(self.against(owner)))
    }
}

impl Store {
    pub fn usage(&self) -> Usage {
        let (replicas, used) = self.index.lock().totals();
        let failed_disks = (self.listed - self.working().count()) as u32;
        let mut usage = Usage { used, replicas, failed_disks, ..Usage::default() };
        // Directories on one file system share its space.
        let mut devices = HashSet::new();
        for (_, space) in self.spaces().filter(|(_, space)| devices.insert(space.device)) {
            usage.capacity += space.capacity;
            usage.available += self.reserves.room_for_new(space, Owner::User);
            usage.available_to_system += self.reserves.room_for_new(space, Owner::System);
            usage.short_of_inodes |= self.reserves.lacks_inodes(space, Owner::User);
        }
        usage
    }

    /// Fails if the disk that has the block's replica is full.
    pub fn check_room_to_append(&self, block: Block, owner: Owner) -> Result<()> {
        let entry = self.current(block)?;
        if entry.place().is_some() {
            // It will need an inode too.
            return self.choose_volume(owner, Some(&entry.volume)).map(drop);
        }
        self.check_room(&entry.volume, owner)
    }

    /// Picks a disk at random, weighted by free space, so that the disks fill together and a new
    /// one is not swamped.
    pub(super) fn choose_volume(
        &self,
        owner: Owner,
        only: Option<&Arc<Volume>>,
    ) -> Result<Arc<Volume>> {
        let (others, mut lacks_inodes) = (self.starting.load(Relaxed).saturating_sub(1), false);
        let room = |(volume, space): (_, Space)| {
            let space = Space { free_inodes: space.free_inodes.saturating_sub(others), ..space };
            lacks_inodes |= self.reserves.lacks_inodes(space, owner);
            (volume, self.reserves.room_for_new(space, owner))
        };
        let allowed = self.working().filter(|it| only.is_none_or(|only| Arc::ptr_eq(it, only)));
        let mut rooms: Vec<_> = allowed.filter_map(with_space).map(room).collect();
        let Some(most) = rooms.iter().map(|(_, room)| *room).max() else {
            bail!(Io, "the data node has no working disk");
        };
        rooms.retain(|(_, room)| *room >= most.min(AMPLE_BYTES));
        let chosen = rooms.choose_weighted(&mut rand::rng(), |(_, room)| *room as f64);
        chosen.map(|(volume, _)| Arc::clone(volume)).map_err(|_| match lacks_inodes {
            true => error!(NoSpace, "the disk is out of inodes, but for a reserve"),
            false => self.reserves.refusal(owner),
        })
    }

    /// Checks the space now and then, as packets are added to `length` bytes.
    pub(super) fn check_room_for(
        &self,
        packet: &Packet,
        length: u64,
        volume: &Volume,
        owner: Owner,
    ) -> Result<()> {
        let is_due = length % SPACE_CHECK_BYTES + packet.data.len() as u64 >= SPACE_CHECK_BYTES;
        if is_due { self.check_room(volume, owner) } else { Ok(()) }
    }

    /// Whether the disk is so full that even a little garbage is worth collecting.
    pub(super) fn is_short(&self, volume: &Volume) -> bool {
        volume.space().is_ok_and(|space| self.reserves.room(space, Owner::User) < AMPLE_BYTES)
    }

    fn check_room(&self, volume: &Volume, owner: Owner) -> Result<()> {
        match self.reserves.room(volume.space()?, owner) {
            0 => Err(self.reserves.refusal(owner)),
            _ => Ok(()),
        }
    }

    fn spaces(&self) -> impl Iterator<Item = (&Arc<Volume>, Space)> {
        self.working().filter_map(with_space)
    }
}

/// A disk that cannot tell its free space offers none.
fn with_space(volume: &Arc<Volume>) -> Option<(&Arc<Volume>, Space)> {
    Some((volume, volume.space().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inodes_run_out_for_users_then_for_tables_and_then_for_logs() {
        const ALL: u64 = 1 << 40;
        let rooms = |inodes, free_inodes| {
            let space = Space { free: ALL, inodes, free_inodes, ..Space::default() };
            [Owner::User, Owner::System].map(|owner| Reserves::default().room_for_new(space, owner))
        };
        assert_eq!(rooms(1600, 201), [ALL, ALL]);
        assert_eq!(rooms(1600, 200), [0, ALL]);
        assert_eq!(rooms(1600, 150), [0, KEPT_FOR_LOGS]);
        assert_eq!(rooms(1600, 100), [0, 0]);
        assert_eq!(rooms(1 << 30, 8193), [ALL, ALL]);
        assert_eq!(rooms(0, 0), [ALL, ALL]);
    }
}
