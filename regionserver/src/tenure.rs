//! One region's stay on this server, from opening it to letting it go.

use std::sync::Arc;
use std::time::Duration;

use basalt_proto::master::{Claim, CommitSplit, Intent, Release};
use basalt_proto::time::Backoff;
use basalt_proto::{Error, ErrorKind, Result, bail, error};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::incarnation::Incarnation;
use crate::region::Region;

/// The least time between warnings about a region that will not open.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Tenure {
    pub claim: Claim,
    /// The first order to leave is the one that counts.
    departure: SetOnce<Departure>,
    /// The region while it is open, or why it is not.
    region: Mutex<Result<Arc<Region>, Option<Error>>>,
    over: SetOnce<()>,
}

#[derive(Clone, PartialEq)]
enum Departure {
    HandOver,
    Discard,
    Split(Bytes),
}

impl Tenure {
    pub fn new(claim: Claim) -> Self {
        Self {
            claim,
            departure: SetOnce::new(),
            region: Mutex::new(Err(None)),
            over: SetOnce::new(),
        }
    }

    pub fn region(&self) -> Result<Arc<Region>> {
        self.region.lock().clone().map_err(|cause| match cause {
            Some(cause) => error!(Unavailable, "{cause}"),
            None => error!(WrongRegion, "region {} is not open", self.claim.region),
        })
    }

    pub fn open_region(&self) -> Option<Arc<Region>> {
        self.region.lock().as_ref().ok().cloned()
    }

    pub fn problem(&self) -> Option<Error> {
        self.region.lock().as_ref().err().cloned().flatten()
    }

    pub fn obey(&self, intent: Intent) {
        let _ = match intent {
            Intent::Serve => return,
            Intent::HandOver => self.departure.set(Departure::HandOver),
            Intent::Discard => self.departure.set(Departure::Discard),
        };
    }

    /// Splits at `row`, or near the middle if it is empty.
    pub async fn split(&self, row: Bytes) -> Result<()> {
        let region = self.region()?;
        let row = if row.is_empty() {
            region.flush().await?;
            region.split_row().unwrap_or_else(|| region.range.start.clone())
        } else {
            row
        };
        region.check_holds(&row)?;
        if row == region.range.start {
            return region.check_open();
        }
        if self.departure.set(Departure::Split(row)).is_err() {
            bail!(WrongRegion, "region {} is already moving or splitting", self.claim.region);
        }
        self.over().await;
        Ok(())
    }

    pub fn is_over(&self) -> bool {
        self.over.initialized()
    }

    pub async fn over(&self) {
        self.over.wait().await;
    }

    /// Fails if the region may have writes that only this server's log holds.
    pub async fn run(&self, server: &Incarnation) -> Result<()> {
        let opened = tokio::select! {
            biased;
            _ = self.departure.wait() => None,
            region = self.open(server) => region,
        };
        let departure = match opened {
            Some(region) => self.serve(server, region).await?,
            None => Departure::HandOver,
        };
        let claim = Some(self.claim);
        let committed = match departure {
            Departure::Split(row) => server.host.insist(CommitSplit { claim, row }).await,
            _ => server.host.insist(Release { claim }).await,
        };
        match committed {
            // An earlier attempt went through, or the server has been fenced.
            Err(cause) if cause.kind() != ErrorKind::Fenced => return Err(cause),
            _ => *self.region.lock() = Err(None),
        }
        let _ = self.over.set(());
        Ok(())
    }

    /// Tries until the region opens or is no longer this server's.
    async fn open(&self, server: &Incarnation) -> Option<Arc<Region>> {
        let mut backoff = Backoff::default();
        let mut quiet_until = tokio::time::Instant::now();
        loop {
            let cause = match Region::open(server.host.clone(), &server.recovery, self.claim).await
            {
                Ok(region) => return Some(region),
                Err(cause) if cause.kind() == ErrorKind::Fenced => return None,
                Err(cause) => cause.context(format!("cannot open region {}", self.claim.region)),
            };
            if quiet_until <= tokio::time::Instant::now() {
                tracing::warn!("{cause}");
                quiet_until = tokio::time::Instant::now() + WARNING_INTERVAL;
            }
            *self.region.lock() = Err(Some(cause));
            backoff.pause().await;
        }
    }

    async fn serve(&self, server: &Incarnation, region: Arc<Region>) -> Result<Departure> {
        *self.region.lock() = Ok(region.clone());
        server.news.notify_one();
        tokio::select! {
            _ = self.departure.wait() => {}
            row = region.keep_compacting() => drop(self.departure.set(Departure::Split(row))),
            Err(cause) = region.keep_flushing() => return Err(cause),
        }
        let departure = self.departure.wait().await.clone();
        if departure != Departure::Discard {
            // Most of the work is done while still serving, so the pause is short.
            region.flush().await?;
            region.close();
            region.flush().await?;
        }
        region.close();
        server.scanners.close_all(self.claim.epoch);
        Ok(departure)
    }
}
