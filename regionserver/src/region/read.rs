//! The read path: take a snapshot, choose a read point, and check the read lease.

use std::sync::atomic::Ordering;

use basalt_budget::meter;
use basalt_lsm::{Query, ReadPoint, Scanner, Snapshot};
use basalt_proto::regionserver::{Get, GetMany, Rows, Scan};
use basalt_proto::table::{PackedRow, Sequence, check_batch_length, check_row_key};
use basalt_proto::{ErrorKind, Result, bail};
use prost::Message;
use tokio::sync::SemaphorePermit;

use super::Region;

/// A reply takes no further row once it is this large.
const REPLY_BYTES: usize = 4 << 20;
/// The most rows in a reply, which bounds the time that it takes.
const REPLY_ROWS: usize = 1024;

impl Region {
    pub async fn get(&self, Get { row, selection }: &Get) -> Result<PackedRow> {
        check_row_key(row)?;
        self.check_holds(row)?;
        let query = Query::new(&self.schema, selection.as_ref().unwrap_or(&Default::default()))?;
        let _turn = self.read_turn().await?;
        let (snapshot, at) = self.read_point().await?;
        self.requests.read.fetch_add(1, Ordering::Relaxed);
        snapshot.get(row, &query, at).await
    }

    pub async fn get_many(&self, GetMany { rows: keys, selection }: &GetMany) -> Result<Rows> {
        check_batch_length(keys.len())?;
        keys.iter().try_for_each(|row| check_row_key(row).and_then(|()| self.check_holds(row)))?;
        let query = Query::new(&self.schema, selection.as_ref().unwrap_or(&Default::default()))?;
        let _turn = self.read_turn().await?;
        let (snapshot, at) = self.read_point().await?;
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for key in keys.iter().take(REPLY_ROWS) {
            let counted = snapshot.get(key, &query, at).await.and_then(|row| {
                bytes += row.encoded_len();
                meter::count_reply(bytes).map(|()| row)
            });
            match counted {
                Err(full) if full.kind() == ErrorKind::Busy && !rows.is_empty() => break,
                row => rows.push(row?),
            }
            if bytes >= REPLY_BYTES {
                break;
            }
        }
        self.requests.read.fetch_add(rows.len() as u64, Ordering::Relaxed);
        Ok(Rows { rows })
    }

    pub async fn scan(&self, request: &Scan) -> Result<Scanner> {
        let range = request.range.clone().unwrap_or_default();
        match (request.clipped, request.reversed) {
            (false, false) => self.check_holds(&range.start)?,
            (false, true) if !self.range.reaches(&range.end) => {
                let end = range.end.escape_ascii();
                bail!(WrongRegion, "the rows before {end} are in another region")
            }
            _ => {}
        }
        let selection = request.selection.clone().unwrap_or_default();
        let query = Query::directed(&self.schema, &selection, request.reversed)?;
        let (snapshot, at) = self.read_point().await?;
        Ok(snapshot.scan(range, query.resuming(&request.filter_state), at))
    }

    pub async fn read_turn(&self) -> Result<SemaphorePermit<'_>> {
        let turn = self.reads.acquire().await.expect("the semaphore is never closed");
        self.check_open().map(|()| turn)
    }

    /// The snapshot comes first: a flush after the read point may drop versions that it needs.
    async fn read_point(&self) -> Result<(Snapshot, ReadPoint)> {
        let snapshot = self.store.snapshot();
        let counter = self.visible.load(Ordering::SeqCst);
        let sequence = Sequence { epoch: self.claim.epoch, counter };
        let at = ReadPoint { sequence, now_ms: self.now_ms() };
        self.host.log.hold_lease().await?;
        Ok((snapshot, at))
    }
}
