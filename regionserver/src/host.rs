//! What the regions of one incarnation share.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use basalt_client::Client;
use basalt_clock::Backoff;
use basalt_proto::master::Master;
use basalt_proto::rpc::Method;
use basalt_proto::{ErrorKind, Result, error};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Config;
use crate::memory::{Memory, Requests};
use crate::room::DiskSpaceGuard;
use crate::store_files::StoreFiles;
use crate::wal::Log;

const CONCURRENT_FLUSHES: usize = 4;

pub struct ServerContext {
    pub config: Config,
    pub client: Client,
    pub files: Arc<StoreFiles>,
    pub log: Log,
    pub memory: Memory,
    pub requests: Requests,
    /// Counts reads and writes, so that compaction can tell when it is in their way.
    pub calls: AtomicU64,
    /// Whether a cut keeps new writes waiting.
    pub holds_writes: AtomicBool,
    pub room: Arc<DiskSpaceGuard>,
    pub flushes: Semaphore,
    pub compactions: Semaphore,
    ended: CancellationToken,
    tasks: TaskTracker,
}

impl ServerContext {
    pub fn new(
        config: Config,
        client: Client,
        files: Arc<StoreFiles>,
        room: DiskSpaceGuard,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            log: Log::default(),
            memory: Memory::new(config.memstore_bytes()),
            requests: Requests::new(config.request_bytes()),
            calls: AtomicU64::new(0),
            holds_writes: AtomicBool::new(false),
            room: Arc::new(room),
            flushes: Semaphore::new(CONCURRENT_FLUSHES),
            compactions: Semaphore::new(cores.div_ceil(2)),
            ended: CancellationToken::new(),
            tasks: TaskTracker::new(),
            config,
            client,
            files,
        }
    }

    /// Runs `work` until it finishes or the incarnation ends, whether or not the result is awaited.
    pub fn spawn<T: Send + 'static, W: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T>> + use<T, W> {
        let task = self.tasks.spawn(self.ended.clone().run_until_cancelled_owned(work));
        async { task.await.ok().flatten().unwrap_or_else(|| Err(ended())) }
    }

    /// Runs heavy `work` on a thread of its own. Its sockets stay with the main runtime, so they
    /// do not wait for it. Dropping the future cancels the work.
    pub async fn on_own_thread<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let cancel = self.ended.child_token();
        let _cancel_on_drop = cancel.clone().drop_guard();
        let runtime = Handle::current();
        let thread =
            self.tasks.spawn_blocking(move || runtime.block_on(cancel.run_until_cancelled(work)));
        thread.await.ok().flatten().unwrap_or_else(|| Err(ended()))
    }

    /// Repeats a call until the master decides it, since nothing may be built on an unknown outcome.
    pub async fn insist<M: Method<Protocol = Master> + Clone>(
        &self,
        method: M,
    ) -> Result<M::Reply> {
        let mut backoff = Backoff::default();
        loop {
            match self.client.ask(method.clone()).await {
                Err(cause)
                    if !matches!(cause.kind(), ErrorKind::Fenced | ErrorKind::InvalidArgument) =>
                {
                    tracing::warn!("still waiting for a master: {cause}");
                    backoff.pause().await;
                }
                decided => return decided,
            }
        }
    }

    /// Fails every caller that is waiting for the WAL, and stops every task.
    pub async fn end(&self) {
        self.log.close();
        self.ended.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

pub fn ended() -> basalt_proto::Error {
    error!(WrongRegion, "the region server has given up its regions")
}
