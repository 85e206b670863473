//! Scans, a page at a time.
//!
//! A scanner is kept between pages so that a region is read at one point. It is only a cache: each
//! request says where to start, so a lost scanner is replaced by a new one.

use std::collections::HashMap;
use std::time::Duration;

use basalt_proto::Result;
use basalt_proto::regionserver::{Page, Scan};
use basalt_store::Scanner;
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;

use crate::region::Region;

const MAX_SCANNERS: usize = 1024;
const IDLE_LIMIT: Duration = Duration::from_secs(60);
const PAGE_BYTES: usize = 1 << 20;
/// Hidden rows count too, so that a page takes a bounded time even if it comes out empty.
const PAGE_ROWS: usize = 16_384;
/// Other calls get a turn after this many rows.
const YIELD_ROWS: usize = 256;

#[derive(Default)]
pub struct Scanners(Mutex<HashMap<u64, Parked>>);

struct Parked {
    scanner: Scanner,
    epoch: u64,
    /// The start of the request that continues it.
    resume: Bytes,
    since: Instant,
}

impl Scanners {
    pub async fn next_page(&self, region: &Region, request: Scan) -> Result<Page> {
        region.check_open()?;
        let range = request.range.unwrap_or_default();
        let goes_on = !region.range.end.is_empty() && !range.ends_by(&region.range.end);
        let parked = self.0.lock().remove(&request.scanner);
        let mut scanner = match parked {
            Some(parked) if parked.epoch == region.claim.epoch && parked.resume == range.start => {
                parked.scanner
            }
            _ => region.scan(range, &request.selection.unwrap_or_default()).await?,
        };

        let mut page = Page::default();
        let mut bytes = 0;
        for visited in 1.. {
            let Some(mut row) = scanner.next().await? else {
                page.resume = goes_on.then(|| region.range.end.clone());
                break;
            };
            let key = row.key.clone();
            if !row.cells.is_empty() {
                if request.keys_only {
                    row.cells.clear();
                }
                bytes += row.encoded_len();
                page.rows.push(row);
            }
            if request.limit != 0 && page.rows.len() >= request.limit as usize {
                break;
            }
            if bytes >= PAGE_BYTES || visited >= PAGE_ROWS {
                let resume = Bytes::from([&key[..], &[0]].concat());
                page.resume = Some(resume.clone());
                let (epoch, since) = (region.claim.epoch, Instant::now());
                page.scanner = self.park(Parked { scanner, epoch, resume, since });
                break;
            }
            if visited % YIELD_ROWS == 0 {
                tokio::task::yield_now().await;
            }
        }
        Ok(page)
    }

    fn park(&self, scanner: Parked) -> u64 {
        let mut parked = self.0.lock();
        if parked.len() >= MAX_SCANNERS {
            let oldest = parked.iter().min_by_key(|(_, scanner)| scanner.since).map(|(&id, _)| id);
            oldest.map(|id| parked.remove(&id));
        }
        let id = rand::random_range(1..=u64::MAX);
        parked.insert(id, scanner);
        id
    }

    pub fn close(&self, id: u64) {
        self.0.lock().remove(&id);
    }

    pub fn close_all(&self, epoch: u64) {
        self.0.lock().retain(|_, scanner| scanner.epoch != epoch);
    }

    pub fn expire(&self) {
        self.0.lock().retain(|_, scanner| scanner.since.elapsed() < IDLE_LIMIT);
    }
}
