//! Going from row to row, in either direction.

use basalt_proto::table::{KeyRange, PackedRow, just_after};
use basalt_proto::{Result, bail};
use bytes::Bytes;

use super::row::{PartialRow, RowReader};
use super::{ReadPoint, Snapshot, overlaps};
use crate::cell::{InRow, Place};
use crate::cursor::Cursor;
use crate::filter::Filter;
use crate::merge::Merge;
use crate::query::Query;

/// Rows in order, all at one read point.
pub struct Scanner {
    snapshot: Snapshot,
    /// The range that was requested, which may reach into other regions.
    range: KeyRange,
    query: Query,
    at: ReadPoint,
    reader: RowReader,
    reached: Option<Mark>,
    /// In a reverse scan, the next few rows. The last element is read first.
    upcoming: Vec<Bytes>,
    /// A call failed or was dropped in mid-row. Going on would return part of that row.
    is_broken: bool,
    is_shed: bool,
}

/// The edge between the rows that have been read and the rest.
enum Mark {
    Before(Bytes),
    After(Bytes),
    /// No row is left, in any region.
    End,
}

impl Scanner {
    pub(super) fn new(
        snapshot: Snapshot,
        range: KeyRange,
        mut query: Query,
        at: ReadPoint,
    ) -> Self {
        let reader = RowReader::new(query.filter.take());
        Self {
            snapshot,
            range,
            query,
            at,
            reader,
            reached: None,
            upcoming: Vec::new(),
            is_broken: false,
            is_shed: false,
        }
    }

    /// The next piece of a row that has anything stored, or `None` at the end of the region.
    pub async fn next(&mut self) -> Result<Option<PartialRow>> {
        if std::mem::replace(&mut self.is_broken, true) {
            bail!(Internal, "a scan cannot go on after it was interrupted");
        }
        if std::mem::take(&mut self.is_shed) {
            for family in &mut self.reader.families {
                for cursor in family.merge.cursors() {
                    cursor.restore().await?;
                }
            }
        }
        let piece = self.advance().await?;
        self.reader.check_filter()?;
        self.is_broken = false;
        Ok(piece)
    }

    /// The rows still to be read, an unfinished one included. `None` if there can be none.
    pub fn rest(&self) -> Option<KeyRange> {
        let edge = match &self.reached {
            None => return Some(self.range.clone()).filter(|range| !range.is_empty()),
            Some(Mark::Before(row)) => row.clone(),
            Some(Mark::After(row)) => just_after(row),
            Some(Mark::End) => return None,
        };
        let rest = match self.query.reversed {
            false => KeyRange { start: edge, end: Bytes::new() },
            true => KeyRange { start: Bytes::new(), end: edge },
        };
        Some(rest.intersect(&self.range)).filter(|rest| !rest.is_empty())
    }

    /// What the filter has counted, up to the last finished row.
    pub fn filter_state(&self) -> Vec<u64> {
        self.reader.filter.as_ref().map(Filter::state).unwrap_or_default()
    }

    /// The memory that dropping it might free.
    pub fn held_bytes(&self) -> usize {
        let memstores = self.snapshot.0.memstores().map(|memstore| memstore.leftover_bytes());
        self.reader.buffered_bytes() + memstores.sum::<usize>()
    }

    /// Lets go of large blocks, which it reads again when it goes on. It keeps its read point.
    pub fn shed(&mut self) {
        let cursors = self.reader.families.iter_mut().flat_map(|family| family.merge.cursors());
        cursors.for_each(Cursor::shed);
        self.is_shed = true;
    }

    pub fn is_in_row(&self) -> bool {
        self.reader.is_in_row()
    }

    async fn advance(&mut self) -> Result<Option<PartialRow>> {
        let reversed = self.query.reversed;
        if !self.reader.is_in_row() {
            let next = if reversed { self.previous_row().await? } else { self.next_row().await? };
            let Some(key) = next else {
                // A filter that has had enough ends the scan here, and not at the next region's first row.
                let every_row =
                    self.reader.gap_around(&Bytes::new()).filter(|gap| *gap == KeyRange::default());
                self.pass(every_row.unwrap_or_else(|| self.snapshot.0.range.clone()));
                return Ok(None);
            };
            if let Some(gap) = self.reader.gap_around(&key) {
                self.skip(gap).await?;
                let row = PackedRow::without_cells(key);
                return Ok(Some(PartialRow { row, is_last: true, is_match: false, steps: 1 }));
            }
            if reversed {
                self.reader.families =
                    self.snapshot.readers_of_row(&key, &self.query, self.at).await?;
            }
            self.reader.begin(key);
        }
        let piece = self.reader.read_piece().await?;
        let mark = if piece.is_last == reversed { Mark::Before } else { Mark::After };
        self.reached = Some(mark(piece.row.key.clone()));
        Ok(Some(piece))
    }

    async fn next_row(&mut self) -> Result<Option<Bytes>> {
        match self.reached {
            None => {
                let range = self.range.intersect(&self.snapshot.0.range);
                let readers = self.snapshot.readers(&self.query, &range, self.at, overlaps(&range));
                self.reader.families = readers.await?;
            }
            Some(Mark::End) => return Ok(None),
            Some(_) => {}
        }
        let rows =
            self.reader.families.iter().filter_map(|family| Some(family.merge.cell()?.key().row));
        Ok(rows.min().map(Bytes::copy_from_slice))
    }

    /// Finds a reverse scan's next row. Cursors only go forwards, so this lists the rows of one
    /// short range after another.
    async fn previous_row(&mut self) -> Result<Option<Bytes>> {
        while self.upcoming.is_empty() {
            let rest = self.rest().map(|rest| rest.intersect(&self.snapshot.0.range));
            let Some(stretch) = rest.and_then(|rest| self.last_stretch(rest)) else {
                return Ok(None);
            };
            let families = self.query.families.iter().map(|wanted| self.snapshot.family_id(wanted));
            let cursors = families
                .flat_map(|id| self.snapshot.cursors(id, &stretch, None, overlaps(&stretch)));
            let mut merge = Merge::open(cursors.collect()).await?;
            while let Some(cell) = merge.cell() {
                let row = self.upcoming.push_mut(Bytes::copy_from_slice(cell.key().row));
                merge.seek(&Place { row, in_row: InRow::End }).await?;
            }
            if self.upcoming.is_empty() {
                self.pass(stretch);
            }
        }
        Ok(self.upcoming.pop())
    }

    /// A tail of `range` in which no memstore or file has many rows; `None` if they have none at
    /// all.
    fn last_stretch(&self, range: KeyRange) -> Option<KeyRange> {
        let (view, end) = (&self.snapshot.0, &range.end);
        let starts = self.query.families.iter().flat_map(|wanted| {
            let id = self.snapshot.family_id(wanted);
            (view.memstores().filter_map(move |memstore| memstore.row_shortly_before(id, end)))
                .chain(
                    view.file_refs(id)
                        .iter()
                        .filter_map(|file_ref| file_ref.row_shortly_before(&range)),
                )
        });
        let start = starts.max()?.max(range.start.clone());
        Some(KeyRange { start, end: end.clone() }).filter(|stretch| !stretch.is_empty())
    }

    async fn skip(&mut self, gap: KeyRange) -> Result<()> {
        if self.query.reversed {
            self.upcoming.truncate(self.upcoming.partition_point(|row| *row < gap.start));
        } else if !gap.end.is_empty() {
            for family in &mut self.reader.families {
                family.merge.seek(&Place::before_row(&gap.end)).await?;
            }
        }
        self.pass(gap);
        Ok(())
    }

    /// Counts `rows` as read, and all that come before them in the scan.
    fn pass(&mut self, rows: KeyRange) {
        let edge = match (self.rest(), self.query.reversed) {
            (Some(rest), false) if !rows.end.is_empty() => rest.start.max(rows.end),
            (Some(rest), true) if rest.ends_by(&rows.start) => rest.end,
            (Some(_), true) => rows.start,
            _ => Bytes::new(),
        };
        self.reached = Some(if edge.is_empty() { Mark::End } else { Mark::Before(edge) });
    }
}
