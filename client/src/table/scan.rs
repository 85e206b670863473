//! Reading ranges of rows.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use basalt_proto::regionserver::{self, CloseScanner};
use basalt_proto::table::{self, Columns, KeyRange, Selection};
use basalt_proto::{Result, bail, error};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use tokio::sync::mpsc;

use super::{Row, Table, owned};
use crate::calls::Retry;

/// Which cells of a row to read.
#[derive(Clone, Debug)]
#[must_use]
pub struct Select(Selection);

impl Select {
    /// The newest version of every column, until a family or column is named.
    pub fn all() -> Self {
        Self(Selection { columns: Vec::new(), versions: 1 })
    }

    /// Adds a whole family.
    pub fn family(self, family: &str) -> Self {
        self.with(family, Vec::new())
    }

    /// Adds a column.
    pub fn column(self, family: &str, qualifier: impl AsRef<[u8]>) -> Self {
        self.with(family, vec![owned(qualifier)])
    }

    /// Reads up to this many versions of each column.
    pub fn versions(mut self, versions: u32) -> Self {
        self.0.versions = versions;
        self
    }

    fn with(mut self, family: &str, qualifiers: Vec<Bytes>) -> Self {
        self.0.columns.push(Columns { family: family.to_owned(), qualifiers });
        self
    }

    pub(super) fn into_proto(self) -> Result<Selection> {
        if self.0.versions == 0 {
            bail!(InvalidArgument, "a read must ask for at least one version");
        }
        Ok(self.0)
    }
}

/// Which rows to read. Each bound narrows those set before it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    range: KeyRange,
    select: Select,
    limit: u64,
    keys_only: bool,
}

impl Scan {
    /// Every row.
    pub fn all() -> Self {
        Self {
            range: KeyRange::default(),
            select: Select::all(),
            limit: u64::MAX,
            keys_only: false,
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
        let end = after_prefix(prefix.as_ref());
        self.within(owned(prefix), end.into())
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

    fn within(self, start: Bytes, end: Bytes) -> Self {
        Self { range: self.range.intersect(&KeyRange { start, end }), ..self }
    }
}

/// The first key after all that begin with `prefix`; empty if there is none.
fn after_prefix(prefix: &[u8]) -> Vec<u8> {
    match prefix.iter().rposition(|&byte| byte != u8::MAX) {
        Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat(),
        None => Vec::new(),
    }
}

/// The rows of a scan, in key order. It ends after its first error.
#[derive(Debug)]
#[must_use = "a stream does nothing unless polled"]
pub struct Rows {
    page: std::vec::IntoIter<table::Row>,
    /// An empty page marks the end, so that a fetch that dies cannot pass for a whole scan.
    pages: Option<mpsc::Receiver<Result<Vec<table::Row>>>>,
}

impl Stream for Rows {
    type Item = Result<Row>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(row) = self.page.next() {
            return Poll::Ready(Some(Ok(Row::new(row))));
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
        let rows = self.scan(Scan::all().keys_only());
        rows.try_fold(0, |count, _| std::future::ready(Ok(count + 1))).await
    }

    async fn fetch(&self, scan: Scan, pages: &mpsc::Sender<Result<Vec<table::Row>>>) -> Result<()> {
        let Scan { mut range, select, limit: mut wanted, keys_only } = scan;
        let selection = Some(select.into_proto()?);
        if wanted == 0 {
            return self.schema().await.map(drop);
        }
        let (mut scanner, mut table) = (0, None);
        loop {
            let request = regionserver::Scan {
                range: Some(range.clone()),
                selection: selection.clone(),
                limit: wanted.try_into().unwrap_or(0),
                scanner,
                keys_only,
            };
            let (route, page) = self.call(Retry::new(&self.client), &range.start, request).await?;
            if *table.get_or_insert(route.table) != route.table {
                bail!(TableNotFound, "table {} was dropped during the scan", self.name());
            }
            scanner = page.scanner;
            wanted = wanted.saturating_sub(page.rows.len() as u64);
            if !page.rows.is_empty() {
                let _ = pages.send(Ok(page.rows)).await;
            }
            match page.resume {
                Some(row) if wanted > 0 && !pages.is_closed() => range.start = row,
                _ if scanner == 0 => return Ok(()),
                _ => {
                    // Only a courtesy: an idle scanner expires.
                    let header = Retry::new(&self.client).header();
                    let _ = self.attempt(&route, header, CloseScanner { scanner }).await;
                    return Ok(());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_ends_past_its_last_byte_that_can_grow() {
        assert_eq!(after_prefix(b"ab"), b"ac");
        assert_eq!(after_prefix(b"a\xff\xff"), b"b");
        assert_eq!(after_prefix(b"\xff"), b"");
        assert_eq!(after_prefix(b""), b"");
    }

    #[test]
    fn bounds_narrow_each_other() {
        let range = Scan::all().prefix("b").start("ba").stop("z").range;
        assert_eq!((&*range.start, &*range.end), (&b"ba"[..], &b"c"[..]));
    }
}
