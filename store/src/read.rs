//! Gets and scans.

use std::mem;
use std::sync::Arc;

use basalt_proto::table::{Cell, KeyRange, Row, Sequence};
use basalt_proto::{Result, bail};
use bytes::Bytes;

use crate::cell::{InRow, Key, Place};
use crate::cursor::Cursor;
use crate::file::{Caching, RowHash};
use crate::merge::{Merge, Step};
use crate::query::{Query, Wanted};
use crate::share::Share;
use crate::store::{FamilyInfo, View};
use crate::visibility::{Fate, Visibility};

const MAX_ROW_BYTES: usize = 48 << 20;
/// What a cell takes in a reply beyond its family, qualifier and value, at most.
const CELL_OVERHEAD_BYTES: usize = 32;
/// A seek costs about as much as this many steps, so short gaps are walked.
const STEPS_BEFORE_SEEK: u32 = 8;

/// A store's memstores and files at one moment, kept alive.
#[derive(Clone)]
pub struct Snapshot(pub(crate) Arc<View>);

impl Snapshot {
    /// The row as writes up to and including `read_point` left it; no cells if nothing matches.
    pub async fn get(&self, row: &Bytes, query: &Query, read_point: Sequence) -> Result<Row> {
        let mut found = RowBuilder::new(row.clone(), 0);
        if !self.0.region.range.contains(row) {
            return Ok(found.row);
        }
        let end = Bytes::from([row, &[0][..]].concat());
        let range = KeyRange { start: row.clone(), end };
        let hash = RowHash::of(row);
        for family in &self.0.region.families {
            let Some(wanted) = query.wanted(family.id) else { continue };
            let holds = |share: &Share| share.range.contains(row) && share.file.may_hold(row, hash);
            let merge = self.merge(family, &range, holds).await?;
            let mut reader = FamilyReader::new(merge, family, wanted, query, read_point);
            reader.read_row(&mut found).await?;
        }
        Ok(found.row)
    }

    /// The rows of `range` that lie in the region.
    pub fn scan(&self, range: KeyRange, query: Query, read_point: Sequence) -> Scanner {
        let range = range.intersect(&self.0.region.range);
        let state = ScanState::New(self.clone());
        Scanner { state, range, query, read_point, cells_hint: 0 }
    }

    async fn merge(
        &self,
        family: &FamilyInfo,
        range: &KeyRange,
        relevant: impl Fn(&Share) -> bool,
    ) -> Result<Merge> {
        let memstores = self.0.frozen.iter().chain([&self.0.active]);
        let shares = self.0.shares(family.id).filter(|share| relevant(share));
        let cursors = (memstores.map(|memstore| Cursor::of_memstore(memstore, family.id, range)))
            .chain(shares.map(|share| Cursor::of_share(share, range, Caching::Use)))
            .collect();
        Merge::open(cursors).await
    }
}

/// Rows in order, all at one read point.
pub struct Scanner {
    state: ScanState,
    range: KeyRange,
    query: Query,
    read_point: Sequence,
    /// Neighbouring rows tend to be alike.
    cells_hint: usize,
}

enum ScanState {
    New(Snapshot),
    Open(Vec<FamilyReader>),
    /// A call failed or was dropped in mid-row. Going on would return part of that row.
    Broken,
}

impl Scanner {
    /// The next row with anything stored in a selected family, or `None` at the end. The row has no
    /// cells if all are hidden or unselected, which lets the caller bound its work.
    pub async fn next(&mut self) -> Result<Option<Row>> {
        let mut readers = match mem::replace(&mut self.state, ScanState::Broken) {
            ScanState::New(snapshot) => self.open(&snapshot).await?,
            ScanState::Open(readers) => readers,
            ScanState::Broken => bail!(Internal, "a scan cannot go on after it was interrupted"),
        };
        let key = readers.iter().filter_map(|reader| Some(reader.merge.cell()?.key().row)).min();
        let mut found =
            key.map(|key| RowBuilder::new(Bytes::copy_from_slice(key), self.cells_hint));
        if let Some(found) = &mut found {
            for reader in &mut readers {
                reader.read_row(found).await?;
            }
            self.cells_hint = found.row.cells.len().min(256);
        }
        self.state = ScanState::Open(readers);
        Ok(found.map(|found| found.row))
    }

    async fn open(&self, snapshot: &Snapshot) -> Result<Vec<FamilyReader>> {
        let mut readers = Vec::new();
        for family in &snapshot.0.region.families {
            let Some(wanted) = self.query.wanted(family.id) else { continue };
            let overlaps = |share: &Share| share.narrowed(&self.range).bytes() > 0;
            let merge = snapshot.merge(family, &self.range, overlaps).await?;
            readers.push(FamilyReader::new(merge, family, wanted, &self.query, self.read_point));
        }
        Ok(readers)
    }
}

struct FamilyReader {
    merge: Merge,
    family: Bytes,
    matcher: Matcher,
}

impl FamilyReader {
    fn new(
        merge: Merge,
        family: &FamilyInfo,
        wanted: Wanted,
        query: &Query,
        read_point: Sequence,
    ) -> Self {
        let visibility = Visibility::new(query.versions.min(family.max_versions));
        let matcher = Matcher { read_point, wanted, visibility };
        Self { merge, family: family.name.clone(), matcher }
    }

    /// Adds this family's cells to `found`, and moves past its row.
    async fn read_row(&mut self, found: &mut RowBuilder) -> Result<()> {
        self.matcher.visibility.start_row();
        let mut skipped = 0;
        while let Some(cell) = self.merge.cell() {
            let key = cell.key();
            if key.row != found.row.key {
                break;
            }
            match self.matcher.judge(&key) {
                Verdict::Include => {
                    let (family, timestamp) = (self.family.clone(), key.timestamp);
                    let (qualifier, value) = cell.shared();
                    found.push(Cell { family, qualifier, timestamp, value })?;
                    skipped = 0;
                }
                Verdict::Skip => {}
                Verdict::SkipTo(_) if skipped < STEPS_BEFORE_SEEK => skipped += 1,
                Verdict::SkipTo(in_row) => {
                    self.merge.seek(&Place { row: &found.row.key, in_row }).await?;
                    skipped = 0;
                    continue;
                }
            }
            if self.merge.step()? == Step::NeedsBlock {
                self.merge.refill().await?;
            }
        }
        Ok(())
    }
}

enum Verdict<'a> {
    Include,
    Skip,
    /// Nothing before this place, which follows the cell, is wanted.
    SkipTo(InRow<'a>),
}

/// Decides which cells a read returns.
struct Matcher {
    read_point: Sequence,
    wanted: Wanted,
    visibility: Visibility,
}

impl Matcher {
    #[inline]
    fn judge(&mut self, key: &Key) -> Verdict<'_> {
        if let Wanted::Only(columns) = &self.wanted
            && !key.kind.spans_family()
        {
            match columns.get(columns.partition_point(|column| column < key.qualifier)) {
                Some(column) if column == key.qualifier => {}
                Some(column) => return Verdict::SkipTo(InRow::BeforeColumn(column)),
                None => return Verdict::SkipTo(InRow::End),
            }
        }
        if key.sequence > self.read_point {
            return Verdict::Skip;
        }
        match (self.visibility.judge(key), self.visibility.full_column()) {
            (Fate::Live, _) => Verdict::Include,
            (_, Some(column)) => Verdict::SkipTo(InRow::AfterColumn(column)),
            (_, None) => Verdict::Skip,
        }
    }
}

struct RowBuilder {
    row: Row,
    bytes: usize,
}

impl RowBuilder {
    fn new(key: Bytes, cells: usize) -> Self {
        Self { row: Row { key, cells: Vec::with_capacity(cells) }, bytes: 0 }
    }

    #[inline]
    fn push(&mut self, cell: Cell) -> Result<()> {
        self.bytes += cell.family.len() + cell.qualifier.len() + cell.value.len();
        self.bytes += CELL_OVERHEAD_BYTES;
        if self.bytes > MAX_ROW_BYTES {
            let (row, limit) = (self.row.key.escape_ascii(), MAX_ROW_BYTES >> 20);
            bail!(
                InvalidArgument,
                "row {row} is over the limit of {limit} MiB for one read; select fewer columns or versions"
            );
        }
        self.row.cells.push(cell);
        Ok(())
    }
}
