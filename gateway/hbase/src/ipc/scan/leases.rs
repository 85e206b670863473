//! Scanners between their calls. Any may be dropped: its client opens another after its last row.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Scanner;
use crate::ipc::exception::{Exception, Outcome, class};

/// Above this total, the scanners that have been idle longest are dropped.
const HELD_BYTES: usize = 128 << 20;
const OPEN_BYTES: usize = 16 << 10;
/// Finished scanners are remembered apart, so that they do not crowd out the others.
const MAX_FINISHED: usize = 4096;

pub struct Leases {
    lease: Duration,
    open: Mutex<ScannerTable>,
    /// Some clients go on calling a finished scanner, and expect empty replies.
    finished: Mutex<ScannerTable>,
}

/// A scanner's user and its id. Its rows were read with that user's permissions.
pub type Key = (Arc<str>, u64);

#[derive(Default)]
struct ScannerTable {
    by_key: HashMap<Key, Idle>,
    by_age: BTreeMap<(Instant, Key), usize>,
    weight: usize,
}

struct Idle {
    scanner: Option<Box<Scanner>>,
    /// The number that its next call must have.
    calls: u64,
    since: Instant,
}

impl Leases {
    pub fn new(lease: Duration) -> Self {
        Self { lease, open: Mutex::default(), finished: Mutex::default() }
    }

    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// The scanner, unless it has finished, and the number of the call after this one.
    pub fn take(&self, key: &Key, call: Option<u64>) -> Outcome<(Option<Box<Scanner>>, u64)> {
        let (_, id) = key;
        let idle = [&self.open, &self.finished]
            .into_iter()
            .find_map(|scanners| scanners.lock().remove(key));
        match (idle, call) {
            (None, _) => {
                let message = format_args!(
                    "scanner {id} is unknown: it may have been idle for over {:?}",
                    self.lease
                );
                Err(Exception::new(class::UNKNOWN_SCANNER, message))
            }
            // The client missed a reply, and going on would lose its rows.
            (Some(Idle { calls, .. }), Some(call)) if call != calls => Err(Exception::new(
                class::OUT_OF_ORDER,
                format_args!("scanner {id} expected call {calls}, not {call}"),
            )),
            (Some(idle), _) => Ok((idle.scanner, idle.calls + u64::from(call.is_some()))),
        }
    }

    pub fn put(&self, key: Key, scanner: Option<Box<Scanner>>, calls: u64) {
        let (scanners, weight, limit) = match &scanner {
            Some(scanner) => (
                &self.open,
                OPEN_BYTES + scanner.source.weight() + scanner.results.weight(),
                HELD_BYTES,
            ),
            None => (&self.finished, 1, MAX_FINISHED),
        };
        let (mut scanners, since) = (scanners.lock(), Instant::now());
        scanners.drop_while(|scanners, _| scanners.weight + weight > limit);
        scanners.by_key.insert(key.clone(), Idle { scanner, calls, since });
        scanners.by_age.insert((since, key), weight);
        scanners.weight += weight;
    }

    pub async fn keep_expiring(&self) -> Infallible {
        loop {
            tokio::time::sleep(self.lease / 10).await;
            for scanners in [&self.open, &self.finished] {
                scanners.lock().drop_while(|_, since| since.elapsed() > self.lease);
            }
        }
    }
}

impl ScannerTable {
    fn remove(&mut self, key: &Key) -> Option<Idle> {
        let idle = self.by_key.remove(key)?;
        self.weight -= self.by_age.remove(&(idle.since, key.clone()))?;
        Some(idle)
    }

    /// Drops scanners while `must_go` holds, starting with the one that has been idle longest.
    fn drop_while(&mut self, must_go: impl Fn(&Self, Instant) -> bool) {
        while let Some((since, key)) = self.by_age.keys().next().cloned()
            && must_go(self, since)
        {
            self.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scanner_is_only_its_users() {
        let (leases, key) = (Leases::new(Duration::MAX), |user: &str| (user.into(), 7));
        leases.put(key("alice"), None, 0);
        assert!(leases.take(&key("bob"), None).is_err_and(|it| it.class == class::UNKNOWN_SCANNER));
        assert!(leases.take(&key("alice"), None).is_ok());
    }
}
