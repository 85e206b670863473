//! This server's part in a consistent cut of all tables. `docs/formats/backup.md` has the protocol.
//!
//! A cut is only a set of locks in memory. Dropping it at any stage leaves the regions as they would
//! be after an ordinary flush, and fails the caller's next step.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use basalt_proto::regionserver::{AdvanceCut, CutStep};
use basalt_proto::{Result, bail, error, version};
use futures::future::{BoxFuture, Shared, join_all, try_join_all};
use futures::{FutureExt, TryFutureExt};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::host::ServerContext;
use crate::incarnation::Incarnation;
use crate::region::FlushLock;

/// The longest that one cut keeps writes waiting, whatever its caller asks for.
const MAX_PATIENCE: Duration = Duration::from_secs(4);
/// A cut whose caller has been silent for this long is given up.
const IDLE_LIMIT: Duration = Duration::from_secs(10);
/// How long a step waits before it answers that it is not done.
const MOMENT: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Cuts {
    current: Mutex<Option<Cut>>,
    begun: Notify,
}

struct Cut {
    id: u64,
    stage: Stage,
    /// The pinned regions, by epoch.
    pins: HashMap<u64, Arc<FlushLock>>,
    heard: Instant,
    /// How much longer it may keep writes waiting.
    patience: Duration,
}

enum Stage {
    Pinning,
    Holding { _hold: Hold },
    Flushing(Shared<BoxFuture<'static, Result<()>>>),
    Flushed,
}

impl Cuts {
    /// Takes a step, and returns whether it is done.
    pub async fn advance(&self, server: &Incarnation, request: &AdvanceCut) -> Result<bool> {
        let host = &server.host;
        host.client.require_version(version::SECOND, "a consistent cut")?;
        let step = CutStep::try_from(request.step)
            .map_err(|_| error!(Unsupported, "unknown step {} of a cut", request.step))?;
        match step {
            CutStep::Pin => self.pin(server, request).await,
            CutStep::Hold => self.find(request.cut)?.hold(host, &request.epochs).map(|()| true),
            CutStep::Freeze => self.find(request.cut)?.freeze().map(|()| true),
            CutStep::Wait => self.wait(host, request.cut).await,
            CutStep::End => {
                let mut current = self.current.lock();
                let ended = current.take_if(|cut| cut.id == request.cut);
                Ok(ended.is_some_and(|cut| matches!(cut.stage, Stage::Flushed)))
            }
        }
    }

    /// Gives up any cut that has lost its caller, or has kept writes waiting for too long.
    pub async fn supervise(&self) -> ! {
        loop {
            self.begun.notified().await;
            while self.current.lock().is_some() {
                let since = Instant::now();
                sleep(TICK).await;
                if self.current.lock().take_if(|cut| !cut.may_go_on(since.elapsed())).is_some() {
                    tracing::warn!("a backup's cut of the tables took too long, and is given up");
                }
            }
        }
    }

    fn find(&self, id: u64) -> Result<MappedMutexGuard<'_, Cut>> {
        let found = MutexGuard::try_map(self.current.lock(), |current| {
            current.as_mut().filter(|cut| cut.id == id)
        });
        let mut cut = found.map_err(|_| {
            error!(Expired, "the region server gave the cut up, since it took too long")
        })?;
        cut.heard = Instant::now();
        Ok(cut)
    }

    fn begin(&self, request: &AdvanceCut) -> Result<()> {
        let new = || Cut {
            id: request.cut,
            stage: Stage::Pinning,
            pins: HashMap::new(),
            heard: Instant::now(),
            patience: Duration::from_millis(request.patience_ms.into()).min(MAX_PATIENCE),
        };
        if self.current.lock().get_or_insert_with(new).id != request.cut {
            bail!(Busy, "another backup is taking its cut");
        }
        self.begun.notify_one();
        Ok(())
    }

    async fn pin(&self, server: &Incarnation, request: &AdvanceCut) -> Result<bool> {
        self.begin(request)?;
        let (wanted, mut regions) = (HashSet::<_>::from_iter(&request.epochs), server.regions());
        {
            let cut = self.find(request.cut)?;
            let is_lacking = |epoch| wanted.contains(&epoch) && !cut.pins.contains_key(&epoch);
            regions.retain(|region| is_lacking(region.claim.epoch));
        }
        let locks = regions.into_iter().map(|region| timeout(MOMENT, FlushLock::take(region)));
        let locks = join_all(locks).await.into_iter().flatten();

        let mut cut = self.find(request.cut)?;
        if !matches!(cut.stage, Stage::Pinning) {
            bail!(InvalidArgument, "the cut has its regions already");
        }
        cut.pins.extend(locks.map(|lock| (lock.region.claim.epoch, Arc::new(lock))));
        // A departing region may have stopped serving, or another may be waiting to merge with it.
        cut.pins.retain(|epoch, pin| wanted.contains(epoch) && !pin.region.is_departing());
        Ok(cut.has(&request.epochs))
    }

    async fn wait(&self, host: &ServerContext, id: u64) -> Result<bool> {
        let flushes = match &self.find(id)?.stage {
            Stage::Flushing(flushes) => flushes.clone(),
            stage => return Ok(matches!(stage, Stage::Flushed)),
        };
        let Ok(flushed) = timeout(MOMENT, host.room.await_flush(flushes)).await else {
            return Ok(false);
        };
        flushed?;
        let mut cut = self.find(id)?;
        if matches!(cut.stage, Stage::Flushing(_)) {
            cut.stage = Stage::Flushed;
        }
        Ok(matches!(cut.stage, Stage::Flushed))
    }
}

impl Cut {
    fn has(&self, epochs: &[u64]) -> bool {
        epochs.iter().all(|epoch| self.pins.contains_key(epoch))
    }

    fn hold(&mut self, host: &Arc<ServerContext>, epochs: &[u64]) -> Result<()> {
        if !matches!(self.stage, Stage::Pinning) || !self.has(epochs) {
            bail!(InvalidArgument, "a cut holds writes once, after it has pinned its regions");
        }
        self.stage = Stage::Holding { _hold: Hold::new(host.clone()) };
        Ok(())
    }

    fn freeze(&mut self) -> Result<()> {
        if !matches!(self.stage, Stage::Holding { .. }) {
            bail!(InvalidArgument, "a cut freezes its regions only while it holds writes");
        }
        let flushes = Vec::from_iter(self.pins.values().cloned().map(FlushLock::flush));
        // This ends the hold, now that every memstore is frozen.
        self.stage = Stage::Flushing(try_join_all(flushes).map_ok(drop).boxed().shared());
        Ok(())
    }

    /// Counts the time that has `passed` against the cut, if writes were waiting for it.
    fn may_go_on(&mut self, passed: Duration) -> bool {
        let is_in_the_way = match &self.stage {
            Stage::Holding { .. } => true,
            // Writes would wait for these flushes with or without a cut.
            Stage::Flushing(flushes) if flushes.clone().now_or_never().is_none() => false,
            _ => self.pins.values().any(|pin| pin.region.is_full()),
        };
        if is_in_the_way {
            self.patience = self.patience.saturating_sub(passed);
        }
        !self.patience.is_zero() && self.heard.elapsed() < IDLE_LIMIT
    }
}

/// Keeps new writes waiting until it is dropped. Those that have begun go on.
struct Hold(Arc<ServerContext>);

impl Hold {
    fn new(host: Arc<ServerContext>) -> Self {
        host.holds_writes.store(true, Ordering::SeqCst);
        Self(host)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds_writes.store(false, Ordering::SeqCst);
        self.0.memory.relief.notify_waiters();
    }
}
