//! The one call that opens, continues, renews and closes scanners.

mod aggregate;
mod leases;
mod results;
mod source;

use crate::semantics::{Bounds, Edge};

pub use self::leases::Leases;
use self::results::{Results, Wants};
use self::source::Source;
pub use self::source::{End, ScanBatch};
use super::exception::{Exception, Outcome, class};
use super::{RowsCall, cells, filter, wire};

/// The size limit of a reply, unless the client asks for less.
const REPLY_BYTES: usize = 16 << 20;

/// A scanner covers one region. The client moves on to the next.
pub struct Scanner {
    source: Source,
    results: Results,
    batch: usize,
    reply_bytes: usize,
    wants_cursor: bool,
    keeps_rows_whole: bool,
}

impl RowsCall<'_> {
    pub async fn scan(&self, request: wire::ScanRequest) -> Outcome<wire::ScanResponse> {
        let leases = &self.server.scanners;
        let key = |id| (self.request.client.user().into(), id);
        let mut reply = wire::ScanResponse::default();
        let (id, (scanner, calls)) = match (request.scanner_id, &request.region, &request.scan) {
            (Some(id), ..) => (
                id,
                match leases.take(&key(id), request.next_call_seq) {
                    Err(_) if request.close_scanner() => return Ok(reply),
                    taken => taken?,
                },
            ),
            (None, Some(region), Some(scan)) => {
                reply.ttl = Some(leases.lease().as_millis() as u32);
                // Java's client takes -1 for none.
                let id = rand::random_range(1..i64::MAX as u64);
                (
                    id,
                    (
                        Some(Box::new(
                            self.open(region, scan, request.track_scan_metrics()).await?,
                        )),
                        u64::from(request.next_call_seq.is_some()),
                    ),
                )
            }
            _ => {
                return Err(Exception::refusal(
                    "a scan needs a scanner's id, or a region and what to read",
                ));
            }
        };
        reply.scanner_id = Some(id);
        let Some(mut scanner) = scanner else {
            leases.put(key(id), None, calls);
            return Ok(wire::ScanResponse::default());
        };
        let mut goes_on = true;
        if !request.renew() {
            // A scanner that fails is gone, and the client starts afresh after its last row.
            let is_new = request.scanner_id.is_none();
            scanner.fill(self, &request, &mut reply).await.map_err(|failure| match failure {
                _ if failure.is_retried() && failure.class != class::NOT_SERVING && !is_new => {
                    Exception { class: class::SCANNER_RESET, ..failure }
                }
                _ => failure,
            })?;
            goes_on =
                reply.more_results() && reply.more_results_in_region() && !request.close_scanner();
        }
        if !goes_on {
            scanner.source.close(self).await;
        }
        leases.put(key(id), goes_on.then_some(scanner), calls);
        Ok(reply)
    }

    async fn open(
        &self,
        region: &wire::RegionSpecifier,
        scan: &wire::Scan,
        has_metrics: bool,
    ) -> Outcome<Scanner> {
        let mut selection = scan.selection()?;
        selection.filter.iter_mut().filter(|_| has_metrics).for_each(filter::forbid_row_seeks);
        let judges_rows = selection.filter.as_ref().is_some_and(filter::judges_whole_rows);
        let or_most =
            |asked: u64, most: usize| if asked == 0 { most } else { most.min(asked as usize) };
        Ok(Scanner {
            source: Source::new(self.region(region).await?, scan.bounds(), selection)?,
            results: Results::default(),
            batch: or_most(scan.batch_size().into(), usize::MAX),
            reply_bytes: or_most(scan.max_result_size(), REPLY_BYTES),
            wants_cursor: scan.need_cursor_result(),
            // Any other client joins the parts of a row before its caller sees them.
            keeps_rows_whole: judges_rows
                && (scan.allow_partial_results() || scan.batch_size() > 0),
        })
    }
}

impl wire::Scan {
    fn bounds(&self) -> Bounds {
        let [start, stop] =
            [&self.start_row, &self.stop_row].map(|row| row.clone().unwrap_or_default());
        let classic = Bounds::classic(start, stop, self.reversed());
        Bounds {
            start: Edge { is_included: self.include_start_row(), ..classic.start },
            stop: Edge {
                is_included: self.include_stop_row.unwrap_or(classic.stop.is_included),
                ..classic.stop
            },
            ..classic
        }
    }
}

impl Scanner {
    async fn fill(
        &mut self,
        call: &RowsCall<'_>,
        request: &wire::ScanRequest,
        reply: &mut wire::ScanResponse,
    ) -> Outcome<()> {
        // A partial row or an empty reply loses rows unless the client handles both.
        let is_patient = request.client_handles_partials() && request.client_handles_heartbeats();
        let mut wants = Wants {
            results: request.number_of_rows.unwrap_or((!request.close_scanner()).into()) as usize,
            rows: request
                .limit_of_rows
                .filter(|&rows| rows > 0)
                .map_or(usize::MAX, |rows| rows as usize),
            bytes: self.reply_bytes,
            batch: self.batch,
            takes_pieces: is_patient && !self.keeps_rows_whole,
        };
        let (mut results, mut has_read) = (Vec::new(), false);
        let (mut scanned, mut filtered) = (0, 0);
        call.request.reservation.charge(self.results.weight());
        loop {
            self.results.take(&mut wants, &mut results)?;
            if wants.is_met()
                || self.results.end().is_some()
                || is_patient && (has_read || !results.is_empty())
            {
                break;
            }
            let batch = self.source.next(call, wants.results.min(wants.rows)).await?;
            scanned += i64::from(batch.counts.scanned);
            filtered += i64::from(batch.counts.filtered);
            self.results.add(batch)?;
            has_read = true;
        }
        reply.scan_metrics = request.track_scan_metrics().then(|| {
            let pair = |(name, count): (&str, _)| wire::NameInt64Pair {
                name: Some(name.into()),
                value: Some(count),
            };
            wire::ScanMetrics {
                metrics: [("ROWS_SCANNED", scanned), ("ROWS_FILTERED", filtered)].map(pair).into(),
            }
        });

        if self.keeps_rows_whole && results.iter().any(|(_, is_partial)| *is_partial) {
            return Err(Exception::refusal(
                "a row has more cells than the scan's batch, and the filter judges whole rows",
            ));
        }
        let weight = results.iter().map(|(row, _)| cells::row_weight(row)).sum();
        call.request.reserve_for_copy(weight).await?;
        let end = self.results.end();
        // As in HBase, a filter that ends the whole scan can do so only with an empty reply.
        reply.more_results =
            Some(wants.rows > 0 && !(end == Some(End::OfScan) && results.is_empty()));
        reply.more_results_in_region = Some(end.is_none());
        if is_patient && end.is_none() && !wants.is_met() {
            reply.heartbeat_message = Some(true);
            let row =
                self.results.next_key().or(self.source.position()).filter(|_| self.wants_cursor);
            reply.cursor = row.map(|row| wire::Cursor { row: Some(row) });
        }
        for (row, is_partial) in results {
            let result = call.request.result(row);
            if call.request.has_cell_block() {
                reply.cells_per_result.push(result.cell_count() as u32);
                reply.partial_flag_per_result.push(is_partial);
            } else {
                reply.results.push(wire::RowResult { partial: Some(is_partial), ..result });
            }
        }
        Ok(())
    }
}
