//! One assignment of a region to this server, from opening the region to closing it.

use std::sync::Arc;
use std::time::Duration;

use basalt_clock::Backoff;
use basalt_proto::master::{CommitSplit, Intent, RegionEpoch, Release};
use basalt_proto::table::check_row_key;
use basalt_proto::{Error, ErrorKind, Result, bail, error};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::incarnation::Incarnation;
use crate::region::Region;

/// The least time between warnings about a region that will not open.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct HostedRegion {
    pub claim: RegionEpoch,
    /// Why the region is to close. Only the first request counts.
    departure: SetOnce<Departure>,
    /// Set when the table is being dropped, which overrides any move or split.
    discard: SetOnce<()>,
    /// The table is disabled: the region is opened only to be flushed.
    is_settling: bool,
    /// The region while it is open, or why it is not.
    region: Mutex<Result<Arc<Region>, Option<Error>>>,
    over: SetOnce<()>,
}

#[derive(Clone)]
enum Departure {
    /// Closes the region, so that the master can assign it again.
    HandOver,
    Split(Bytes),
}

impl HostedRegion {
    pub fn new(claim: RegionEpoch, intent: Intent) -> Self {
        Self {
            claim,
            is_settling: intent == Intent::Settle,
            departure: SetOnce::new(),
            discard: SetOnce::new(),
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
        if intent == Intent::Discard {
            let _ = self.discard.set(());
        }
        if matches!(intent, Intent::HandOver | Intent::Discard) {
            let _ = self.departure.set(Departure::HandOver);
        }
    }

    /// Splits at `row`, or near the middle if it is empty.
    pub async fn split(&self, row: Bytes) -> Result<()> {
        let region = self.region()?;
        region.check_split(&row)?;
        if row.is_empty() || row != region.range.start {
            region.check_split_switch().await?;
        }
        let at = if row.is_empty() {
            region.flush().await?;
            region.split_row().unwrap_or_else(|| region.range.start.clone())
        } else {
            check_row_key(&row)?;
            row.clone()
        };
        region.check_holds(&at)?;
        if at == region.range.start {
            return region.check_open();
        }
        let is_ours = self.departure.set(Departure::Split(at)).is_ok();
        self.over().await;
        // A caller that named the row learns the outcome from whichever region has it now.
        if !is_ours || !row.is_empty() {
            bail!(WrongRegion, "region {} has moved or split", self.claim.region);
        }
        Ok(())
    }

    pub fn is_over(&self) -> bool {
        self.over.initialized()
    }

    pub async fn over(&self) {
        self.over.wait().await;
    }

    /// Opens, serves and closes the region. Fails if it may have writes that only this server's WAL
    /// holds.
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
            Departure::HandOver => server.host.insist(Release { claim }).await,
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
        if self.is_settling {
            region.close();
            self.obey(Intent::HandOver);
        }
        *self.region.lock() = Ok(region.clone());
        server.changed.notify_one();
        let serve_and_flush = async {
            tokio::select! {
                _ = self.departure.wait() => {}
                row = region.keep_compacting() => drop(self.departure.set(Departure::Split(row))),
                Err(cause) = region.keep_flushing() => return Err(cause),
            }
            region.close_flushed().await?;
            Ok(self.departure.wait().await.clone())
        };
        let departure = tokio::select! {
            biased;
            _ = self.discard.wait() => Departure::HandOver,
            departure = serve_and_flush => departure?,
        };
        region.discard();
        server.scanners.close_all(self.claim.epoch);
        Ok(departure)
    }
}
