use std::fmt;
use std::sync::Arc;

use basalt_proto::table::{Family, FileRef, KeyRange};
use bytes::Bytes;

use crate::file::StoreFile;
use crate::policy::Candidate;
use crate::visibility::{EXPIRED, void_before};

/// A region's part of a store file. After a split, both halves share the files.
#[derive(Clone)]
pub struct StoreFileRef {
    pub file: Arc<StoreFile>,
    pub family: u32,
    pub range: KeyRange,
}

impl StoreFileRef {
    /// The stored size of the data blocks that may hold rows of the range.
    pub fn bytes(&self) -> u64 {
        let index = self.file.index();
        index.bytes(index.overlapping(&self.range))
    }

    /// This reference in the form that the catalog stores.
    pub fn reference(&self) -> FileRef {
        let Self { file, family, range } = self;
        FileRef {
            id: Some(file.id()),
            family: *family,
            length: file.length(),
            range: Some(range.clone()),
        }
    }

    pub(crate) fn narrowed(&self, range: &KeyRange) -> Self {
        Self { file: self.file.clone(), family: self.family, range: self.range.intersect(range) }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.file.id() == other.file.id() && self.range == other.range
    }

    pub(crate) fn candidate(&self, family: &Family, now_ms: i64) -> Candidate {
        let (index, times) = (self.file.index(), self.file.times());
        Candidate {
            owned_bytes: self.bytes(),
            file_bytes: index.bytes(0..index.blocks()),
            expired: times.newest < void_before(family, now_ms)
                || (EXPIRED + 1..now_ms).contains(&times.last_expiry),
        }
    }

    /// A row at most a block or two before the end of `range`, or `None` if this reference has no
    /// row in `range`.
    pub(crate) fn row_shortly_before(&self, range: &KeyRange) -> Option<Bytes> {
        let (index, range) = (self.file.index(), self.range.intersect(range));
        let row = match index.overlapping(&range).next_back()? {
            0 => index.first_row(),
            block => index.last_row(block - 1),
        };
        Some(Bytes::copy_from_slice(row).max(range.start))
    }

    /// The rows of this reference that the index names, each with the size of the block it ends.
    fn landmarks(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let index = self.file.index();
        let ends =
            index.overlapping(&self.range).map(|n| (index.last_row(n), index.bytes(n..n + 1)));
        [(index.first_row(), 0)].into_iter().chain(ends).filter(|(row, _)| self.range.contains(row))
    }
}

impl fmt::Debug for StoreFileRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, family, range } = self;
        write!(f, "{:?} of family {family} in {range:?}", file.id())
    }
}

/// The stored row that best halves the bytes of `file_refs`, and has another stored row before it.
pub(crate) fn middle_row(file_refs: &[StoreFileRef]) -> Option<Bytes> {
    let mut landmarks: Vec<_> = file_refs.iter().flat_map(StoreFileRef::landmarks).collect();
    landmarks.sort();
    let total: u64 = landmarks.iter().map(|(_, bytes)| bytes).sum();
    let mut below = 0;
    let rows = landmarks.chunk_by(|a, b| a.0 == b.0).map(|same_row| {
        // Of the blocks that end in this row, one lies mostly before it. Any others hold only it.
        let (row, mostly_before) = same_row[0];
        let imbalance = (2 * (below + mostly_before)).abs_diff(total);
        below += same_row.iter().map(|(_, bytes)| bytes).sum::<u64>();
        (imbalance, row)
    });
    rows.skip(1).min().map(|(_, row)| Bytes::copy_from_slice(row))
}
