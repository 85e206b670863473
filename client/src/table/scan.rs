//! Reading ranges of rows.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use basalt_budget::Reservation;
use basalt_proto::packed::CellRef;
use basalt_proto::regionserver::{self, Page};
use basalt_proto::table::{KeyRange, PackedRow};
use basalt_proto::{Result, bail, error};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use prost::Message;
use tokio::sync::mpsc;

use super::{Filter, Pages, Row, Select, Table, owned};

/// The most of one row that a scan holds in order to return it whole.
pub const MAX_SCANNED_ROW_BYTES: usize = 1 << 30;

/// Which rows to read. Each bound narrows those set before it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    range: KeyRange,
    select: Select,
    limit: u64,
    keys_only: bool,
    reversed: bool,
    in_pieces: bool,
}

impl Scan {
    /// Every row.
    pub fn all() -> Self {
        Self {
            range: KeyRange::default(),
            select: Select::all(),
            limit: u64::MAX,
            keys_only: false,
            reversed: false,
            in_pieces: false,
        }
    }

    /// Only `row` and those after it.
    pub fn start(self, row: impl AsRef<[u8]>) -> Self {
        self.within(owned(row), Bytes::new())
    }

    /// Only rows before `row`. An empty row sets no bound.
    pub fn stop(self, row: impl AsRef<[u8]>) -> Self {
        self.within(Bytes::new(), owned(row))
    }

    /// Only rows whose keys begin with `prefix`.
    pub fn prefix(self, prefix: impl AsRef<[u8]>) -> Self {
        let KeyRange { start, end } = KeyRange::of_prefix(&owned(prefix));
        self.within(start, end)
    }

    /// At most this many rows.
    pub fn limit(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// Only these cells, and only rows that have some.
    pub fn select(self, select: Select) -> Self {
        Self { select, ..self }
    }

    /// Returns the rows without their cells.
    pub fn keys_only(self) -> Self {
        Self { keys_only: true, ..self }
    }

    /// Returns the same rows from the last to the first. The bounds keep their meaning.
    pub fn reversed(self) -> Self {
        Self { reversed: true, ..self }
    }

    /// Returns a wide row as several consecutive rows with the same key, so that it need not fit in
    /// memory. The later pieces may be from a later instant, if the scan pauses for a minute, its
    /// region moves or a call is retried.
    pub fn in_pieces(self) -> Self {
        Self { in_pieces: true, ..self }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.range.end.is_empty() && self.range.start >= self.range.end
    }

    pub(super) fn is_reversed(&self) -> bool {
        self.reversed
    }

    fn within(self, start: Bytes, end: Bytes) -> Self {
        Self { range: self.range.intersect(&KeyRange { start, end }), ..self }
    }
}

/// The rows of a scan, in key order. It ends after its first error.
#[derive(Debug)]
#[must_use = "a stream does nothing unless polled"]
pub struct Rows {
    page: std::vec::IntoIter<PackedRow>,
    /// An empty page marks the end, so that a fetch that dies cannot pass for a whole scan.
    pages: Option<mpsc::Receiver<Result<Vec<PackedRow>>>>,
}

impl Stream for Rows {
    type Item = Result<Row>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(row) = self.page.next() {
            return Poll::Ready(Some(Ok(Row(row))));
        }
        let Some(pages) = &mut self.pages else { return Poll::Ready(None) };
        let page = ready!(pages.poll_recv(cx));
        match page.unwrap_or_else(|| Err(error!(Unavailable, "the scan's runtime shut down"))) {
            Ok(page) if !page.is_empty() => {
                self.page = page.into_iter();
                self.poll_next(cx)
            }
            end => {
                self.pages = None;
                Poll::Ready(end.err().map(Err))
            }
        }
    }
}

impl Table {
    /// Reads rows in key order, fetching ahead of the caller. Each row is read whole at one instant
    /// no earlier than this call, and comes once even if its region splits or moves.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn scan(&self, scan: Scan) -> Rows {
        let (sender, pages) = mpsc::channel(1);
        let table = self.clone();
        tokio::spawn(async move {
            let end = table.fetch(scan, &sender).await.map(|()| Vec::new());
            let _ = sender.send(end).await;
        });
        Rows { page: Vec::new().into_iter(), pages: Some(pages) }
    }

    /// The number of rows.
    pub async fn count(&self) -> Result<u64> {
        let rows = self
            .scan(Scan::all().select(Select::all().filter(Filter::first_key_only())).keys_only());
        rows.try_fold(0, |count, _| std::future::ready(Ok(count + 1))).await
    }

    async fn fetch(&self, scan: Scan, out: &mpsc::Sender<Result<Vec<PackedRow>>>) -> Result<()> {
        let Scan { range, select, limit: mut wanted, keys_only, reversed, in_pieces } = scan;
        let selection = Some(select.checked(&self.client)?);
        if wanted == 0 {
            return self.schema().await.map(drop);
        }
        let request = regionserver::Scan {
            range: Some(range),
            selection,
            keys_only,
            reversed,
            ..Default::default()
        };
        let mut joiner = Joiner { in_pieces: in_pieces && !keys_only, ..Joiner::default() };
        let (mut pages, uncounted) = (Pages::new(self.clone(), request), Reservation::default());
        while let Some((mut page, _)) = pages.next(wanted, &uncounted).await? {
            let (rows, finished) = joiner.join(&mut page)?;
            wanted = wanted.saturating_sub(finished);
            if !rows.is_empty() {
                let _ = out.send(Ok(rows)).await;
            }
            if wanted == 0 || out.is_closed() {
                break;
            }
        }
        if let Some(close) = pages.close() {
            close.await;
        }
        Ok(())
    }
}

/// Reassembles the rows that span pages.
#[derive(Default)]
struct Joiner {
    in_pieces: bool,
    /// The row that the last page left unfinished. In a scan in pieces, it has no cells.
    open: Option<PackedRow>,
    open_bytes: usize,
    /// In a scan in pieces, the last piece that was returned.
    returned: Option<PackedRow>,
}

impl Joiner {
    /// The rows to return now, and how many rows have ended.
    fn join(&mut self, page: &mut Page) -> Result<(Vec<PackedRow>, u64)> {
        let mut rows = std::mem::take(&mut page.rows);
        match (self.open.take().filter(|_| page.continues), rows.first_mut()) {
            (Some(mut open), Some(first)) if first.key == open.key => {
                self.open_bytes += first.encoded_len();
                open.append(first);
                *first = open;
            }
            (Some(open), _) => rows.insert(0, open),
            (None, _) => self.open_bytes = 0,
        }
        let finished = rows.len().saturating_sub(page.unfinished.into());
        if !self.in_pieces {
            if self.open_bytes > MAX_SCANNED_ROW_BYTES {
                bail!(
                    InvalidArgument,
                    "row {} is over 1 GiB; scan it in pieces",
                    rows[0].key.escape_ascii()
                );
            }
            self.open_bytes *= usize::from(finished == 0);
            self.open = rows.pop_if(|_| page.unfinished);
            return Ok((rows, finished as u64));
        }
        self.open = rows.get(finished).map(|last| PackedRow::without_cells(last.key.clone()));
        // A row that was restarted repeats cells that have been returned, so drop those.
        if let Some((returned, first)) =
            self.returned.as_ref().zip(rows.first_mut()).filter(|(a, b)| a.key == b.key)
        {
            let last = returned.iter().last().map(CellRef::order);
            first.split_to(first.iter().take_while(|&cell| Some(cell.order()) <= last).count());
        }
        rows.retain(|row| !row.is_empty());
        self.returned = rows.last().cloned().or(self.returned.take());
        Ok((rows, finished as u64))
    }
}

#[cfg(test)]
mod tests {
    use basalt_proto::table;

    use super::*;

    #[test]
    fn bounds_narrow_each_other() {
        let range = Scan::all().prefix("b").start("ba").stop("z").range;
        assert_eq!((&*range.start, &*range.end), (&b"ba"[..], &b"c"[..]));
    }

    /// Each row is spelled as its key and then its qualifiers.
    fn join(
        joiner: &mut Joiner,
        continues: bool,
        rows: &[&'static str],
        unfinished: bool,
    ) -> (Vec<String>, u64) {
        let cell =
            |qualifier| table::Cell { qualifier: vec![qualifier].into(), ..Default::default() };
        let row = |text: &&'static str| table::Row {
            key: text[..1].into(),
            cells: text.bytes().skip(1).map(cell).collect(),
        };
        let mut page = Page {
            rows: rows.iter().map(row).map(table::Row::pack).collect(),
            continues,
            unfinished,
            ..Page::default()
        };
        let (rows, finished) = joiner.join(&mut page).unwrap();
        let spell = |row: &PackedRow| {
            let qualifiers = row.iter().map(|cell| cell.qualifier[0]);
            row.key.iter().copied().chain(qualifiers).map(char::from).collect()
        };
        (rows.iter().map(spell).collect(), finished)
    }

    #[test]
    fn a_row_that_begins_afresh_has_each_cell_once() {
        for (in_pieces, expected) in
            [(false, &["a1", "b1234", "c1"][..]), (true, &["a1", "b12", "b3", "b4", "c1"])]
        {
            let joiner = &mut Joiner { in_pieces, ..Joiner::default() };
            let pages = [
                join(joiner, false, &["a1", "b12"], true),
                join(joiner, false, &["b1"], true),
                join(joiner, true, &["b23"], true),
                join(joiner, true, &[], true),
                join(joiner, true, &["b4"], true),
                join(joiner, true, &["c1"], false),
            ];
            let (rows, finished): (Vec<_>, Vec<_>) = pages.into_iter().unzip();
            assert_eq!(rows.concat(), expected);
            assert_eq!(finished, [1, 0, 0, 0, 0, 2]);
        }
    }
}
