//! Scans that last over several calls.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use basalt_client::Rows;
use basalt_client::internal::Wire;
use basalt_proto::table::{Cell, Row};
use basalt_proto::{Error, Result, bail};
use bytes::Bytes;
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Each reads a few MiB ahead.
const MAX_SCANNERS: usize = 512;
const IDLE_LIMIT: Duration = Duration::from_secs(10 * 60);
/// One that has been idle this long gives way to a new one.
const CROWDED_IDLE_LIMIT: Duration = Duration::from_secs(60);

pub struct Cursor {
    rows: Rows,
    /// What is left of a row that was cut.
    rest: Option<(Bytes, std::vec::IntoIter<Cell>)>,
    /// Kept, or a later call would pass for the end of the scan.
    failure: Option<Error>,
}

impl Cursor {
    pub fn new(rows: Rows) -> Self {
        Self { rows, rest: None, failure: None }
    }

    /// Up to this many cells of the next row.
    pub async fn next(&mut self, cells: usize) -> Result<Option<Row>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let (key, mut rest) = match self.rest.take() {
            Some(rest) => rest,
            None => match self
                .rows
                .try_next()
                .await
                .inspect_err(|cause| self.failure = Some(cause.clone()))?
            {
                Some(row) => {
                    let Row { key, cells } = row.into_wire();
                    (key, cells.into_iter())
                }
                None => return Ok(None),
            },
        };
        let piece = Row { key: key.clone(), cells: rest.by_ref().take(cells).collect() };
        self.rest = (rest.len() > 0).then_some((key, rest));
        Ok(Some(piece))
    }
}

type Shared<T> = Arc<tokio::sync::Mutex<T>>;

type Key = (String, i32);

/// By user and id, with when each was last used.
pub struct Scanners<T>(Mutex<HashMap<Key, (Shared<T>, Instant)>>);

impl<T> Default for Scanners<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Scanners<T> {
    /// Ids are random, so that one from before a restart names no other scan.
    pub fn open(&self, user: &str, scanner: impl FnOnce() -> T) -> Result<i32> {
        let mut all = self.0.lock();
        if all.len() >= MAX_SCANNERS {
            all.retain(|_, (_, used)| used.elapsed() < CROWDED_IDLE_LIMIT);
        }
        if all.len() >= MAX_SCANNERS {
            bail!(Busy, "{MAX_SCANNERS} scanners are open on this gateway: close some");
        }
        let mut ids = std::iter::repeat_with(|| rand::random_range(1..i32::MAX));
        let id = ids.find(|id| !all.contains_key(&(user.into(), *id))).expect("the ids never end");
        all.insert((user.into(), id), (Arc::new(scanner().into()), Instant::now()));
        Ok(id)
    }

    pub fn get(&self, user: &str, id: i32) -> Option<Shared<T>> {
        let mut all = self.0.lock();
        let (scanner, used) = all.get_mut(&(user.into(), id))?;
        *used = Instant::now();
        Some(scanner.clone())
    }

    pub fn close(&self, user: &str, id: i32) -> Option<()> {
        self.0.lock().remove(&(user.into(), id)).map(drop)
    }

    pub async fn keep_expiring(&self) -> Infallible {
        loop {
            tokio::time::sleep(IDLE_LIMIT / 10).await;
            self.0.lock().retain(|_, (_, used)| used.elapsed() < IDLE_LIMIT);
        }
    }
}
