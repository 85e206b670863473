//! A scan whose pages count against the node's memory budget. It reads pages only on demand.

use std::collections::VecDeque;

use basalt_budget::{Portion, Reservation};
use basalt_client::Table;
use basalt_client::internal::{MAX_SCANNED_ROW_BYTES, Pages};
use basalt_proto::packed::{CellOrder, CellRef};
use basalt_proto::regionserver::Scan;
use basalt_proto::table::{KeyRange, PackedRow, Selection};
use basalt_proto::{Error, Result, bail};
use tokio::runtime::Handle;

use crate::tables::{PIECE_BYTES, Pieces, weight};

pub struct Cursor {
    pages: Pages,
    /// Where `pages` stood before its last page, from where all of `pieces` can be read again.
    checkpoint: Option<Pages>,
    is_reversed: bool,
    rows_left: u64,
    /// The buffered row pieces, none empty. No cell is returned before its whole row is here.
    pieces: VecDeque<PackedRow>,
    /// The memory that `pieces` takes.
    bytes: usize,
    /// The last row may have more cells.
    is_unfinished: bool,
    /// Part of the first row has been given out.
    is_begun: bool,
    /// Where to resume while pages are read again after `shed`.
    mark: Option<Mark>,
    /// The share of the budget for `pieces`, and for the rows returned since the last reply.
    portion: Portion,
    /// A failure is remembered, or a later call would look like the end of the scan.
    failure: Option<Error>,
    /// Rows have been given out, and not yet taken for a reply.
    has_given: bool,
}

struct Mark {
    row: Vec<u8>,
    /// The cell to resume at, or `None` for the start of the row.
    cell: Option<CellOrder<Vec<u8>>>,
}

impl Cursor {
    pub fn new(
        table: Table,
        range: KeyRange,
        reversed: bool,
        selection: Selection,
        reservation: &Reservation,
    ) -> Self {
        let (range, selection) = (Some(range), Some(selection));
        Self {
            pages: Pages::new(table, Scan { range, selection, reversed, ..Scan::default() }),
            checkpoint: None,
            is_reversed: reversed,
            rows_left: u64::MAX,
            pieces: VecDeque::new(),
            bytes: 0,
            is_unfinished: false,
            is_begun: false,
            mark: None,
            portion: reservation.portion(),
            failure: None,
            has_given: false,
        }
    }

    pub fn limit(mut self, rows: u64) -> Self {
        self.rows_left = rows;
        self
    }

    pub fn reservation(&self) -> &Reservation {
        self.portion.reservation()
    }

    /// Whether a whole row is buffered, so that the next one needs no RPC.
    pub fn has_row(&self) -> bool {
        let ends = self.pieces.front().zip(self.pieces.back());
        ends.is_some_and(|(first, last)| !self.is_unfinished || first.key != last.key)
    }

    /// Whether the row that was last given out has more cells.
    pub fn is_within_row(&self) -> bool {
        self.is_begun
    }

    /// Fails permanently if the last call ended, or was cancelled, with rows that it never sent.
    pub fn begin_call(&self) -> Result<()> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None if self.has_given => {
                bail!(
                    Expired,
                    "an earlier call on the scanner was cut short: scan again from the last row"
                )
            }
            None => Ok(()),
        }
    }

    /// Returns up to `cells` cells of the next row.
    pub async fn next(&mut self, mut cells: usize) -> Result<Option<Pieces>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        if self.rows_left == 0 {
            return Ok(None);
        }
        if !self.has_row() {
            let filled = self.reservation().recipient().excused(self.fill()).await;
            filled.inspect_err(|cause| self.failure = Some(cause.clone()))?;
        }
        let Some(key) = self.pieces.front().map(|first| first.key.clone()) else { return Ok(None) };
        if self.is_begun {
            let recipient = self.reservation().recipient();
            recipient.excused(self.portion.grow(PIECE_BYTES + key.len())).await?;
        }
        let mut given = Pieces::new();
        while cells > 0
            && let Some(piece) = self.pieces.front_mut().filter(|piece| piece.key == key)
        {
            self.bytes -= weight(piece);
            cells -= if cells < piece.count as usize {
                given.push(piece.split_to(cells));
                self.bytes += weight(piece);
                cells
            } else {
                given.push_mut(self.pieces.pop_front().unwrap_or_default()).count as usize
            };
        }
        self.is_begun = self.pieces.front().is_some_and(|next| next.key == key);
        self.rows_left -= u64::from(!self.is_begun);
        self.has_given = true;
        Ok(Some(given))
    }

    /// Splits off the budget for the rows already returned. Drop it once they are sent.
    pub fn take_given(&mut self) -> Portion {
        self.has_given = false;
        self.portion.split_off(self.bytes)
    }

    /// Frees its memory. What it held is read again when it is wanted.
    pub fn shed(&mut self) {
        if let Some((first, pages)) = self.pieces.front().zip(self.checkpoint.take()) {
            let cell = first.iter().next().filter(|_| self.is_begun).map(CellRef::order);
            let cell = cell.map(CellOrder::owned);
            self.mark.get_or_insert(Mark { row: first.key.to_vec(), cell });
            self.pages = pages;
        }
        (self.pieces, self.bytes) = Default::default();
        (self.is_unfinished, self.is_begun) = (false, false);
        self.portion.resize(0);
    }

    /// Reads until it has a whole row, or the scan ends.
    async fn fill(&mut self) -> Result<()> {
        while !self.has_row() {
            if self.bytes > MAX_SCANNED_ROW_BYTES {
                let row = self.pieces[0].key.escape_ascii();
                bail!(InvalidArgument, "row {row} is over the limit of 1 GiB for a gateway");
            }
            let rows = if self.mark.is_some() { u64::MAX } else { self.rows_left };
            let before = self.pages.clone();
            let Some((page, portion)) = self.pages.next(rows, self.portion.reservation()).await?
            else {
                break;
            };
            let mut counted = self.portion.bytes();
            // The buffer holds only an unfinished row, which this page starts again.
            if !page.continues {
                counted = counted.saturating_sub(std::mem::take(&mut self.bytes));
                self.pieces.clear();
            }
            let last_row = page.rows.last().map(|last| last.key.clone());
            for mut piece in page.rows {
                self.skip_to_mark(&mut piece);
                if !piece.is_empty() {
                    (self.bytes, counted) = (self.bytes + weight(&piece), counted + weight(&piece));
                    self.pieces.push_back(piece);
                }
            }
            let is_kept = |row| self.pieces.back().is_some_and(|last| last.key == row);
            self.is_unfinished = page.unfinished && last_row.is_none_or(is_kept);
            self.checkpoint = Some(before);
            self.portion.merge(portion);
            self.portion.resize(counted);
        }
        if let Some((mark, first)) = self.mark.take().zip(self.pieces.front()) {
            self.is_begun = mark.cell.is_some() && first.key == mark.row;
        }
        Ok(())
    }

    /// Removes the cells that were given out before the cursor was shed.
    fn skip_to_mark(&self, piece: &mut PackedRow) {
        let Some(Mark { row, cell }) = &self.mark else { return };
        let given = match cell {
            _ if piece.key != row && (piece.key < row) != self.is_reversed => piece.count as usize,
            Some(mark) if piece.key == row => {
                piece.iter().take_while(|&cell| cell.order() < mark.borrowed()).count()
            }
            _ => 0,
        };
        piece.split_to(given);
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        if let Some((close, runtime)) = self.pages.close().zip(Handle::try_current().ok()) {
            runtime.spawn(close);
        }
    }
}
