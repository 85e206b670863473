//! Where things are in a replica's file.
//!
//! The file is a run of segments, each a page of checksums and then the chunks that they cover. The
//! first half of the first page holds the header and the commit slots instead, so the first segment is
//! half as long as the others.

use std::ops::Range;

use basalt_proto::transfer::{Checksum, ChecksumProto, SUM_BYTES};
use basalt_proto::{Result, bail};

use crate::disk::File;

const MAGIC: [u8; 8] = *b"BASALTrp";
const VERSION: u32 = 1;

const SECTOR_BYTES: usize = 512;
const PAGE_BYTES: u64 = 4096;
const HEAD_BYTES: usize = 4 * SECTOR_BYTES;
const HEADER_BYTES: usize = 32;
const SLOT_BYTES: usize = 24;
const SEGMENT_CHUNKS: u64 = PAGE_BYTES / SUM_BYTES as u64;
/// How many checksums the head displaces.
const HEAD_CHUNKS: u64 = (HEAD_BYTES / SUM_BYTES) as u64;

/// A length that the replica has had. The checksum of a last, partial chunk is kept here and not with
/// the others, because it changes as the chunk grows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    pub length: u64,
    pub tail_sum: u32,
}

/// The sectors that hold commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    EvenSync = 1,
    OddSync = 2,
    Flush = 3,
}

impl Place {
    pub const ALL: [Self; 3] = [Self::EvenSync, Self::OddSync, Self::Flush];
}

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub commit: Commit,
    /// The length that was synced before this slot was written. A bad byte below it is corruption,
    /// and not a torn write.
    pub synced: u64,
}

impl Slot {
    pub fn write(self, file: &dyn File, place: Place) -> Result<()> {
        let Self { commit: Commit { length, tail_sum }, synced } = self;
        let fields = [&length.to_be_bytes()[..], &synced.to_be_bytes(), &tail_sum.to_be_bytes()];
        Ok(file.write_at(&guarded(&fields), (place as usize * SECTOR_BYTES) as u64)?)
    }
}

pub fn write_header(file: &dyn File, block: i64, checksum: Checksum) -> Result<()> {
    let ChecksumProto { algorithm, chunk_bytes } = checksum.into();
    let (version, block) = (VERSION.to_be_bytes(), block.to_be_bytes());
    let fields =
        [&MAGIC[..], &version, &block, &algorithm.to_be_bytes(), &chunk_bytes.to_be_bytes()];
    Ok(file.write_at(&guarded(&fields), 0)?)
}

/// Zeroes the rest of a page of checksums, from that of the chunk that holds `offset`.
pub fn clear_sums(file: &dyn File, checksum: Checksum, offset: u64) -> Result<()> {
    let Span { sums_at, segment_at, .. } = Span::first(checksum, offset..offset);
    Ok(file.write_at(&vec![0; (segment_at + PAGE_BYTES - sums_at) as usize], sums_at)?)
}

/// The header and the slots, as read.
pub struct Head([u8; HEAD_BYTES]);

impl Head {
    pub fn read(file: &dyn File) -> Result<Self> {
        let mut head = [0; HEAD_BYTES];
        file.read_at(&mut head, 0)?;
        Ok(Self(head))
    }

    pub fn lacks_header(&self) -> bool {
        self.0[..HEADER_BYTES] == [0; HEADER_BYTES]
    }

    /// Checks that the header is that of `block`, and returns the replica's kind of checksum.
    pub fn checksum(&self, block: i64) -> Result<Checksum> {
        let header = &self.0[..HEADER_BYTES];
        if !is_intact(header) || field(header, 0) != MAGIC {
            bail!(Corrupt, "its header is damaged");
        }
        let version = u32::from_be_bytes(field(header, 8));
        if version != VERSION {
            bail!(
                NewerFormat,
                "it has format {version}, and this version of Basalt reads {VERSION}"
            );
        }
        let owner = i64::from_be_bytes(field(header, 12));
        if owner != block {
            bail!(Corrupt, "its file holds block {owner}");
        }
        let algorithm = i32::from_be_bytes(field(header, 20));
        ChecksumProto { algorithm, chunk_bytes: u32::from_be_bytes(field(header, 24)) }.try_into()
    }

    pub fn lacks_slot(&self, place: Place) -> bool {
        self.slot_bytes(place) == [0; SLOT_BYTES]
    }

    pub fn slot(&self, place: Place) -> Option<Slot> {
        let slot = self.slot_bytes(place);
        is_intact(slot).then(|| {
            let [length, synced] = [0, 8].map(|at| u64::from_be_bytes(field(slot, at)));
            Slot {
                commit: Commit { length, tail_sum: u32::from_be_bytes(field(slot, 16)) },
                synced,
            }
        })
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        Place::ALL.into_iter().filter_map(|at| self.slot(at))
    }

    fn slot_bytes(&self, place: Place) -> &[u8] {
        &self.0[place as usize * SECTOR_BYTES..][..SLOT_BYTES]
    }
}

/// Returns `fields` followed by their CRC-32.
pub fn guarded(fields: &[&[u8]]) -> Vec<u8> {
    let mut record = fields.concat();
    record.extend(crc32fast::hash(&record).to_be_bytes());
    record
}

pub fn is_intact(record: &[u8]) -> bool {
    record
        .split_last_chunk()
        .is_some_and(|(fields, sum)| crc32fast::hash(fields).to_be_bytes() == *sum)
}

pub fn field<const N: usize>(record: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| record[at + index])
}

/// A run of the block that lies within one segment.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The span's offset in the block.
    pub offset: u64,
    pub length: usize,
    /// The offset of its data in the file.
    pub data_at: u64,
    /// Where the file has the checksum of the chunk that holds `offset`.
    pub sums_at: u64,
    /// Where the segment starts in the file.
    pub segment_at: u64,
}

impl Span {
    /// As much of the start of `range` as lies in one segment.
    pub fn first(checksum: Checksum, range: Range<u64>) -> Self {
        let chunk = checksum.chunk_bytes() as u64;
        let entry = range.start / chunk + HEAD_CHUNKS;
        let segment = entry / SEGMENT_CHUNKS;
        let start_of =
            |segment: u64| (segment * SEGMENT_CHUNKS).saturating_sub(HEAD_CHUNKS) * chunk;
        let segment_at = start_of(segment) + segment * PAGE_BYTES;
        Self {
            offset: range.start,
            length: (range.end.min(start_of(segment + 1)) - range.start) as usize,
            data_at: range.start + (segment + 1) * PAGE_BYTES,
            sums_at: segment_at + entry % SEGMENT_CHUNKS * SUM_BYTES as u64,
            segment_at,
        }
    }

    pub fn all(checksum: Checksum, mut range: Range<u64>) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let span = (!range.is_empty()).then(|| Self::first(checksum, range.clone()))?;
            range.start = span.end();
            Some(span)
        })
    }

    pub fn end(self) -> u64 {
        self.offset + self.length as u64
    }
}
