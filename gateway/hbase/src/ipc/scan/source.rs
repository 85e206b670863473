//! Where a scanner's rows come from: a region on this node, or `hbase:meta`.

use crate::semantics::Bounds;
use basalt_proto::regionserver::{CloseScanner, Scan};
use basalt_proto::table::{KeyRange, MAX_ROW_KEY_BYTES, PackedRow, Selection};
use bytes::Bytes;
use prost::Message;

use crate::ipc::RowsCall;
use crate::ipc::exception::Outcome;
use crate::ipc::meta::MetaScan;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    OfRegion,
    /// The whole scan is over: no later region has a row for it.
    OfScan,
}

/// What one read of a source gave.
#[derive(Default)]
pub struct ScanBatch {
    pub rows: Vec<PackedRow>,
    /// If this is false, a row that the last batch left unfinished starts again.
    pub continues: bool,
    /// The last row so far, in this batch or an earlier one, may have more cells.
    pub unfinished: bool,
    pub end: Option<End>,
    pub counts: RowCounts,
}

/// The rows that a scan has read, and how many of them had nothing to return.
#[derive(Clone, Copy, Default)]
pub struct RowCounts {
    pub scanned: u32,
    pub filtered: u32,
}

pub enum Source {
    Region(u64, Box<Scan>),
    Meta(Box<MetaScan>),
}

impl Source {
    pub fn new(region: Option<u64>, bounds: Bounds, selection: Selection) -> Outcome<Self> {
        let Some(region) = region else {
            return Ok(Self::Meta(MetaScan::new(&bounds, selection)?.into()));
        };
        let (range, selection) = (Some(bounds.range()), Some(selection));
        Ok(Self::Region(
            region,
            Scan { range, selection, reversed: bounds.reversed, clipped: true, ..Scan::default() }
                .into(),
        ))
    }

    pub async fn next(&mut self, call: &RowsCall<'_>, rows: usize) -> Outcome<ScanBatch> {
        let (region, scan) = match self {
            Self::Region(region, scan) => (*region, &mut **scan),
            Self::Meta(meta) => return meta.next(call, rows).await,
        };
        let page_rows = rows.try_into().unwrap_or(0);
        let page = call.ask_region(region, Scan { page_rows, ..scan.clone() }).await?;
        (scan.scanner, scan.filter_state) = (page.scanner, page.filter_state);
        let KeyRange { start, end } = scan.range.get_or_insert_default();
        let end = match page.resume {
            Some(edge) => {
                *(if scan.reversed { end } else { start }) = edge;
                (page.scanner == 0).then_some(End::OfRegion)
            }
            None => Some(End::OfScan),
        };
        Ok(ScanBatch {
            rows: page.rows,
            continues: page.continues,
            unfinished: page.unfinished,
            end,
            counts: RowCounts { scanned: page.rows_scanned, filtered: page.rows_filtered },
        })
    }

    /// Returns a row from which a new scan could resume without missing anything.
    pub fn position(&self) -> Option<Bytes> {
        let Self::Region(_, scan) = self else { return None };
        let range = scan.range.as_ref()?;
        Some(if scan.reversed { &range.end } else { &range.start })
            .filter(|row| row.len() <= MAX_ROW_KEY_BYTES)
            .cloned()
    }

    /// About the memory that it holds.
    pub fn weight(&self) -> usize {
        match self {
            Self::Region(_, scan) => scan.encoded_len(),
            Self::Meta(meta) => meta.weight(),
        }
    }

    /// Closing is best effort, since the region server expires idle scanners anyway.
    pub async fn close(&self, call: &RowsCall<'_>) {
        if let Self::Region(region, scan) = self
            && scan.scanner != 0
        {
            let _ = call.ask_region(*region, CloseScanner { scanner: scan.scanner }).await;
        }
    }
}
