//! Scans that last over several calls.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use basalt_proto::{Result, bail};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::cursor::Cursor;

const MAX_SCANNERS: usize = 512;
const IDLE_LIMIT: Duration = Duration::from_secs(10 * 60);
/// When the gateway is full, a scanner that has been idle this long is dropped for a new one.
const CROWDED_IDLE_LIMIT: Duration = Duration::from_secs(60);

pub struct Scanner<T> {
    pub cursor: Cursor,
    /// The most cells in one result or reply.
    pub batch: usize,
    /// What else its protocol remembers.
    pub options: T,
}

/// A limit on rows or cells. Clients write 0 or -1 for none.
pub fn most(asked: Option<i64>) -> usize {
    asked.filter(|&count| count > 0).map_or(usize::MAX, |count| count as usize)
}

type Shared<T> = Arc<tokio::sync::Mutex<Scanner<T>>>;

struct Open<T> {
    scanner: Shared<T>,
    used: Instant,
    _shedding: AbortOnDropHandle<Infallible>,
}

/// The open scanners, by user and id.
pub struct Scanners<T>(Mutex<HashMap<(String, i32), Open<T>>>);

impl<T> Default for Scanners<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Send + 'static> Scanners<T> {
    /// Ids are random, so that one from before a restart names no other scan.
    pub fn open(&self, user: &str, scanner: Scanner<T>) -> Result<i32> {
        let mut all = self.0.lock();
        if all.len() >= MAX_SCANNERS {
            all.retain(|_, open| open.used.elapsed() < CROWDED_IDLE_LIMIT);
        }
        if all.len() >= MAX_SCANNERS {
            bail!(Busy, "{MAX_SCANNERS} scanners are open on this gateway: close some");
        }
        let mut ids = std::iter::repeat_with(|| rand::random_range(1..i32::MAX));
        let id = ids.find(|id| !all.contains_key(&(user.into(), *id))).expect("the ids never end");
        let recipient = scanner.cursor.reservation().recipient();
        let scanner: Shared<T> = Arc::new(scanner.into());
        let idle = scanner.clone();
        let _shedding = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                recipient.fell_behind().await;
                if let Ok(mut idle) = idle.try_lock() {
                    idle.cursor.shed();
                }
            }
        }));
        all.insert((user.into(), id), Open { scanner, used: Instant::now(), _shedding });
        Ok(id)
    }

    pub fn get(&self, user: &str, id: i32) -> Option<Shared<T>> {
        let mut all = self.0.lock();
        let Open { scanner, used, .. } = all.get_mut(&(user.into(), id))?;
        *used = Instant::now();
        Some(scanner.clone())
    }

    pub fn close(&self, user: &str, id: i32) -> Option<()> {
        self.0.lock().remove(&(user.into(), id)).map(drop)
    }

    pub async fn keep_expiring(&self) -> Infallible {
        loop {
            tokio::time::sleep(IDLE_LIMIT / 10).await;
            self.0.lock().retain(|_, open| open.used.elapsed() < IDLE_LIMIT);
        }
    }
}
