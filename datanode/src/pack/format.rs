//! Where things are in a pack: a header, a table of slots, and then the replicas' records.

use basalt_proto::block::Block;
use basalt_proto::transfer::{Checksum, ChecksumProto};
use basalt_proto::{Result, bail, error};

use crate::disk::File;
use crate::replica::{Contents, field, guarded, is_intact};

const MAGIC: [u8; 8] = *b"BASALTpk";
const VERSION: u32 = 1;

/// The size of the header too. Neither ever straddles a sector.
pub const SLOT_BYTES: usize = 64;
pub const SLOTS: u16 = 4095;
/// Where the records start in the file.
pub const DATA_AT: u64 = (SLOTS as u64 + 1) * SLOT_BYTES as u64;
/// The offset of a record whose place is no longer known.
const NOWHERE: u32 = u32::MAX;

/// How much of a pack: its first slots, and the first bytes of its records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub slots: u16,
    pub bytes: u32,
}

impl Extent {
    pub fn max(self, other: Self) -> Self {
        Self { slots: self.slots.max(other.slots), bytes: self.bytes.max(other.bytes) }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    pub synced: Extent,
    /// Nothing more is added, and everything has been synced.
    pub is_closed: bool,
}

impl Header {
    pub fn write(self, file: &dyn File) -> Result<()> {
        let Extent { slots, bytes } = self.synced;
        let (version, slots, bytes) =
            (VERSION.to_be_bytes(), slots.to_be_bytes(), bytes.to_be_bytes());
        let fields = [&MAGIC[..], &version, &slots, &bytes, &[self.is_closed.into()], &[0; 41]];
        Ok(file.write_at(&guarded(&fields), 0)?)
    }

    /// `None` if the header is missing or damaged.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        if !is_intact(bytes) || field(bytes, 0) != MAGIC {
            return Ok(None);
        }
        let version = u32::from_be_bytes(field(bytes, 8));
        if version != VERSION {
            bail!(
                NewerFormat,
                "a pack has format {version}, and this version of Basalt reads {VERSION}"
            );
        }
        Ok(Some(Self { synced: extent(bytes, 12), is_closed: bytes[18] != 0 }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The replica has been deleted or has moved on, or its copy is not durable yet.
    Free = 1,
    /// Open, and no sync has been asked for.
    Flushed = 2,
    /// Open, and a sync has been asked for.
    Synced = 3,
    /// Open and empty, because the bytes of a sync did not verify after a crash.
    Doubtful = 4,
    Finalized = 5,
    /// Finalized, and found to be corrupt.
    Damaged = 6,
}

impl State {
    const ALL: [Self; 6] =
        [Self::Free, Self::Flushed, Self::Synced, Self::Doubtful, Self::Finalized, Self::Damaged];

    pub fn is_open(self) -> bool {
        matches!(self, Self::Flushed | Self::Synced | Self::Doubtful)
    }
}

/// All that is known of one replica but its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub state: State,
    pub block: Block,
    pub checksum: Checksum,
    /// Where its record starts, counted from [`DATA_AT`].
    pub offset: u32,
}

impl Slot {
    /// A slot that leads to no record.
    pub fn bare(state: State, block: Block) -> Self {
        Self { state, block, checksum: Checksum::default(), offset: NOWHERE }
    }

    pub fn read(file: &dyn File, number: u16) -> Result<Self> {
        let mut bytes = [0; SLOT_BYTES];
        file.read_at(&mut bytes, position(number))?;
        let (slot, _) =
            Self::decode(&bytes).ok_or_else(|| error!(Corrupt, "its slot is damaged"))?;
        Ok(slot)
    }

    /// `synced` says how much of the pack is durable already.
    pub fn write(self, file: &dyn File, number: u16, synced: Extent) -> Result<()> {
        let (Block { id, gen_stamp, length }, ChecksumProto { algorithm, chunk_bytes }) =
            (self.block, self.checksum.into());
        let fields = [
            &id.to_be_bytes()[..],
            &gen_stamp.to_be_bytes(),
            &(length as u32).to_be_bytes(),
            &self.offset.to_be_bytes(),
            &chunk_bytes.to_be_bytes(),
            &[algorithm as u8, self.state as u8],
            &synced.slots.to_be_bytes(),
            &synced.bytes.to_be_bytes(),
            &[0; 24],
        ];
        Ok(file.write_at(&guarded(&fields), position(number))?)
    }

    /// The slot, and how much of the pack was durable when it was written.
    pub(super) fn decode(bytes: &[u8]) -> Option<(Self, Extent)> {
        let [length, offset, chunk_bytes] =
            [16, 20, 24].map(|at| u32::from_be_bytes(field(bytes, at)));
        let (id, gen_stamp) =
            (i64::from_be_bytes(field(bytes, 0)), u64::from_be_bytes(field(bytes, 8)));
        let state = State::ALL.into_iter().find(|state| *state as u8 == bytes[29])?;
        let checksum =
            ChecksumProto { algorithm: bytes[28].into(), chunk_bytes }.try_into().ok()?;
        let block = Block { id, gen_stamp, length: length.into() };
        let is_sound =
            is_intact(bytes) && (offset == NOWHERE || Contents::fits(checksum, block.length));
        is_sound.then_some((Self { state, block, checksum, offset }, extent(bytes, 30)))
    }

    /// Where its record ends, counted from [`DATA_AT`]. It is 0 if there is none.
    pub fn end(self) -> u32 {
        match self.offset {
            NOWHERE => 0,
            offset => offset.saturating_add(self.record_bytes() as u32),
        }
    }

    /// Reads its record, without verifying it.
    pub fn contents(self, file: &dyn File) -> Result<Contents> {
        let length = self.block.length as usize;
        if length == 0 {
            return Ok(Contents::empty(self.checksum));
        } else if self.offset == NOWHERE {
            bail!(Corrupt, "its slot was damaged");
        }
        let mut record = vec![0; self.record_bytes()];
        if file.read_at(&mut record, DATA_AT + u64::from(self.offset))? < record.len() {
            bail!(Corrupt, "its pack ends before it does");
        }
        Ok(Contents::of_record(self.checksum, length, record))
    }

    pub(super) fn write_record(self, file: &dyn File, contents: &Contents) -> Result<()> {
        Ok(file.write_at(&contents.record(), DATA_AT + u64::from(self.offset))?)
    }

    fn record_bytes(self) -> usize {
        let length = self.block.length as usize;
        length + self.checksum.sums_length(length)
    }
}

fn position(number: u16) -> u64 {
    (u64::from(number) + 1) * SLOT_BYTES as u64
}

fn extent(bytes: &[u8], at: usize) -> Extent {
    let slots = u16::from_be_bytes(field(bytes, at)).min(SLOTS);
    Extent { slots, bytes: u32::from_be_bytes(field(bytes, at + 2)) }
}
