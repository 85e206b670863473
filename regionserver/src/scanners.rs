//! Scans, a page at a time.
//!
//! A scanner is kept between pages so that a region is read at one point. It is only a cache: each
//! request says where to start, so a lost scanner is replaced by a new one.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use basalt_budget::meter::{self, Terms};
use basalt_budget::{MEDIUM_BYTES, SMALL_BYTES};
use basalt_lsm::{PartialRow, Scanner};
use basalt_proto::Result;
use basalt_proto::regionserver::{Page, Scan};
use basalt_proto::table::{KeyRange, PackedRow};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;

use crate::region::Region;

const MAX_SCANNERS: usize = 1024;
const IDLE_LIMIT: Duration = Duration::from_secs(60);
const PAGE_BYTES: usize = 1 << 20;
/// The memory for a page that may end with the largest cell, and for the blocks behind it.
const LARGE_PAGE_BYTES: usize = 32 << 20;
/// A page ends after this long even if it is empty, so that a filter cannot make a call time out.
const PAGE_TIME: Duration = Duration::from_millis(250);
/// Other calls get a turn after this many stored cells.
const YIELD_STEPS: usize = 2048;

pub struct Scanners {
    parked: Mutex<HashMap<u64, Parked>>,
    limit_bytes: usize,
}

struct Parked {
    scanner: Scanner,
    epoch: u64,
    since: Instant,
    /// The size of the scanner's last page.
    page_bytes: usize,
}

impl Scanners {
    pub fn new(limit_bytes: u64) -> Self {
        Self { parked: Mutex::default(), limit_bytes: limit_bytes as usize }
    }

    /// The memory to reserve for a scanner's next page. A page that runs out of memory loses its
    /// scanner, so it first waits for what it is likely to need.
    pub fn terms(&self, id: u64) -> Terms {
        let (expected, is_firm) = match self.parked.lock().get(&id) {
            // A row that kept restarting would never be finished.
            Some(it) if it.scanner.is_in_row() || it.page_bytes > MEDIUM_BYTES => {
                (LARGE_PAGE_BYTES, true)
            }
            Some(it) if it.page_bytes > SMALL_BYTES => (MEDIUM_BYTES.min(2 * it.page_bytes), false),
            _ => (0, false),
        };
        Terms { expected, is_firm, limit: None }
    }

    pub async fn next_page(
        &self,
        region: &Region,
        request: &Scan,
        timeout: Duration,
    ) -> Result<Page> {
        let page = self.read_page(region, request, timeout).await?;
        region.requests.read.fetch_add((page.rows_scanned - page.rows_filtered).into(), Relaxed);
        region.requests.filtered.fetch_add(page.rows_filtered.into(), Relaxed);
        Ok(page)
    }

    async fn read_page(&self, region: &Region, request: &Scan, timeout: Duration) -> Result<Page> {
        let _turn = region.read_turn().await?;
        let (epoch, began) = (region.claim.epoch, Instant::now());
        let parked = self.parked.lock().remove(&request.scanner);
        let parked = parked.filter(|it| it.epoch == epoch && it.scanner.rest() == request.range);
        let mut page = Page { continues: parked.is_some(), ..Page::default() };
        let mut scanner = match parked {
            Some(parked) => parked.scanner,
            None => region.scan(request).await?,
        };

        let (mut bytes, mut rows, mut steps) = (0, 0, 0);
        let is_full = loop {
            let Some(piece) = scanner.next().await? else { break false };
            page.unfinished = piece.is_match && !piece.is_last;
            rows += u32::from(piece.is_match && piece.is_last);
            page.rows_scanned += u32::from(piece.is_last);
            page.rows_filtered += u32::from(piece.is_last && !piece.is_match);
            steps += piece.steps.max(1);
            bytes += add(&mut page, piece, request.keys_only);
            meter::count_reply(bytes)?;
            if request.limit != 0 && rows == request.limit {
                return Ok(page);
            }
            let has_rows = request.page_rows != 0 && rows == request.page_rows;
            if has_rows || bytes >= PAGE_BYTES || began.elapsed() >= PAGE_TIME.min(timeout / 4) {
                break true;
            }
            if steps >= YIELD_STEPS {
                steps = 0;
                tokio::task::yield_now().await;
            }
        };
        page.resume = scanner
            .rest()
            .map(|KeyRange { start, end }| if request.reversed { end } else { start });
        page.filter_state = scanner.filter_state();
        if is_full && page.resume.is_some() {
            page.scanner =
                self.park(Parked { scanner, epoch, since: Instant::now(), page_bytes: bytes });
        }
        Ok(page)
    }

    fn park(&self, scanner: Parked) -> u64 {
        let id = rand::random_range(1..=u64::MAX);
        self.parked.lock().insert(id, scanner);
        self.expire();
        id
    }

    pub fn close(&self, id: u64) {
        self.parked.lock().remove(&id);
    }

    pub fn close_all(&self, epoch: u64) {
        self.parked.lock().retain(|_, scanner| scanner.epoch != epoch);
    }

    /// Drops idle scanners, and keeps the newest that fit, if need be without their large blocks. A
    /// scanner that has only just been parked always stays, or a scan of a huge row might never
    /// end.
    pub fn expire(&self) {
        let mut parked = self.parked.lock();
        if parked.values().map(|it| it.scanner.held_bytes()).sum::<usize>() > self.limit_bytes {
            parked.values_mut().for_each(|it| it.scanner.shed());
        }
        let mut latest: Vec<_> =
            parked.iter().map(|(&id, it)| (it.since, id, it.scanner.held_bytes())).collect();
        latest.sort_unstable_by_key(|&(since, ..)| Reverse(since));
        let mut room = self.limit_bytes;
        for (place, (since, id, bytes)) in latest.into_iter().enumerate() {
            let (idle, fits) = (since.elapsed(), bytes <= room && place < MAX_SCANNERS);
            if idle < IDLE_LIMIT && (fits || idle < PAGE_TIME) {
                room = room.saturating_sub(bytes);
            } else {
                parked.remove(&id);
            }
        }
    }
}

/// Returns the bytes that it adds to the page.
fn add(page: &mut Page, PartialRow { mut row, .. }: PartialRow, keys_only: bool) -> usize {
    if row.is_empty() {
        return 0;
    }
    if keys_only {
        row = PackedRow::without_cells(row.key);
    }
    let bytes = row.encoded_len();
    match page.rows.last_mut().filter(|last| last.key == row.key) {
        Some(last) => last.append(&mut row),
        None => page.rows.push(row),
    }
    bytes
}
