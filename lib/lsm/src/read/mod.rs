//! Gets and scans.

mod family;
mod row;
mod scan;

use std::sync::Arc;

use basalt_proto::Result;
use basalt_proto::table::{KeyRange, PackedRow, Sequence};
use bytes::Bytes;

use self::family::FamilyReader;
pub(crate) use self::family::column_gap;
pub use self::row::PartialRow;
use self::row::RowReader;
pub(crate) use self::row::{CELL_OVERHEAD_BYTES, check_row_bytes};
pub use self::scan::Scanner;
use crate::cursor::Cursor;
use crate::file::{Caching, RowHash};
use crate::file_ref::StoreFileRef;
use crate::memstore::Thinning;
use crate::merge::Merge;
use crate::query::{Query, Wanted};
use crate::store::View;

/// What a read sees: the writes up to and including `sequence`, less what has expired by `now_ms`.
#[derive(Clone, Copy, Debug)]
pub struct ReadPoint {
    pub sequence: Sequence,
    pub now_ms: i64,
}

/// A store's memstores and files at one moment, kept alive.
#[derive(Clone)]
pub struct Snapshot(pub(crate) Arc<View>);

impl Snapshot {
    /// The row, with no cells if nothing matches.
    pub async fn get(&self, row: &Bytes, query: &Query, at: ReadPoint) -> Result<PackedRow> {
        let mut reader = RowReader::new(query.filter.clone());
        if !self.0.range.contains(row) || reader.gap_around(row).is_some() {
            return reader.check_filter().map(|()| PackedRow::without_cells(row.clone()));
        }
        reader.families = self.readers_of_row(row, query, at).await?;
        reader.begin(row.clone());
        reader.read_whole().await
    }

    /// The rows of `range` that lie in the region.
    pub fn scan(&self, range: KeyRange, query: Query, at: ReadPoint) -> Scanner {
        Scanner::new(self.clone(), range, query, at)
    }

    async fn readers_of_row(
        &self,
        row: &Bytes,
        query: &Query,
        at: ReadPoint,
    ) -> Result<Vec<FamilyReader>> {
        self.readers(query, &KeyRange::of_row(row), at, may_hold(row)).await
    }

    async fn readers(
        &self,
        query: &Query,
        range: &KeyRange,
        at: ReadPoint,
        relevant: impl Fn(&StoreFileRef) -> bool,
    ) -> Result<Vec<FamilyReader>> {
        let mut readers = Vec::with_capacity(query.families.len());
        for wanted in &query.families {
            let family = &self.0.schema.families[wanted.family];
            // Older cells cannot affect newer ones, so files before the time range are skipped.
            let is_recent = |file_ref: &StoreFileRef| {
                file_ref.file.times().newest >= *wanted.timestamps.start()
            };
            let thinning = Thinning::of(family, at.sequence)
                .filter(|_| !wanted.is_raw && !self.0.may_hide_versions(family));
            let cursors = self.cursors(family.id, range, thinning, |file_ref| {
                is_recent(file_ref) && relevant(file_ref)
            });
            let merge = Merge::open(cursors).await?;
            let name = self.0.names[wanted.family].clone();
            readers.push(FamilyReader::new(merge, family, name, wanted.clone(), at));
        }
        Ok(readers)
    }

    /// Every cell of one family of one row.
    pub(crate) async fn cells_of(&self, row: &Bytes, family: u32) -> Result<Merge> {
        Merge::open(self.cursors(family, &KeyRange::of_row(row), None, may_hold(row))).await
    }

    fn cursors(
        &self,
        family: u32,
        range: &KeyRange,
        thinning: Option<Thinning>,
        relevant: impl Fn(&StoreFileRef) -> bool,
    ) -> Vec<Cursor> {
        let file_refs = self.0.file_refs(family).iter().filter(|file_ref| relevant(file_ref));
        (self.0.memstores().map(|memstore| Cursor::of_memstore(memstore, family, range, thinning)))
            .chain(file_refs.map(|file_ref| Cursor::of_reference(file_ref, range, Caching::Use)))
            .collect()
    }

    fn family_id(&self, wanted: &Wanted) -> u32 {
        self.0.schema.families[wanted.family].id
    }
}

fn may_hold(row: &[u8]) -> impl Fn(&StoreFileRef) -> bool {
    let hash = RowHash::of(row);
    move |file_ref| file_ref.range.contains(row) && file_ref.file.may_hold(row, hash)
}

fn overlaps(range: &KeyRange) -> impl Fn(&StoreFileRef) -> bool {
    move |file_ref| file_ref.narrowed(range).bytes() > 0
}
