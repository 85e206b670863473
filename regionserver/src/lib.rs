//! Basalt's region server: regions, the write-ahead log, flushes and recovery.
//!
//! A server lives as a series of incarnations. Each has its own WAL; when that is fenced, the
//! incarnation drops every region and the next one starts empty.

mod config;
mod cut;
mod host;
mod hosted;
mod housekeeping;
mod incarnation;
mod memory;
mod region;
mod room;
mod scanners;
mod service;
mod store_files;
mod wal;

use std::sync::Arc;
use std::time::Duration;

use basalt_client::Client;
use basalt_clock::Backoff;
use basalt_proto::Result;
use basalt_proto::master::Register;
use basalt_proto::regionserver::RegionReport;
use basalt_proto::rights::Authorizer;
pub use config::Config;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub use wal::Frames;

use crate::incarnation::Incarnation;
use crate::store_files::StoreFiles;

/// How long a stopping server tries to close its regions. The rest are recovered from its WAL.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(5);
const RETIRE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct RegionServer {
    current: RwLock<Option<Arc<Incarnation>>>,
    authorizer: Authorizer,
    stopping: CancellationToken,
    life: TaskTracker,
}

impl RegionServer {
    pub fn start(
        config: Config,
        me: Register,
        client: Client,
        authorizer: Authorizer,
    ) -> Result<Arc<Self>> {
        config.check()?;
        let server = Arc::new(Self {
            current: RwLock::default(),
            authorizer,
            stopping: CancellationToken::new(),
            life: TaskTracker::new(),
        });
        server.life.spawn(server.clone().live(config, me, client));
        server.life.close();
        Ok(server)
    }

    /// Reports on the regions that are open.
    pub fn regions(&self) -> Vec<RegionReport> {
        let server = self.current.read().clone();
        server.iter().flat_map(|server| server.regions()).map(|region| region.report()).collect()
    }

    /// The name of the region's table, if the region is open.
    pub fn table_of(&self, region: u64) -> Option<String> {
        let server = self.current.read().clone()?;
        Some(server.hosted(region).ok()?.region().ok()?.schema.name.clone())
    }

    /// Closes the regions, so that other servers can open them, and stops.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.life.wait().await;
    }

    async fn live(self: Arc<Self>, config: Config, me: Register, client: Client) {
        let files = Arc::new(StoreFiles::new(&client, config.block_cache_bytes()));
        let mut backoff = Backoff::default();
        let begin =
            || self.stopping.run_until_cancelled(Incarnation::begin(&config, &me, &client, &files));
        while let Some(begun) = begin().await {
            match begun {
                Ok(incarnation) => self.serve_as(incarnation).await,
                Err(cause) => tracing::warn!("the region server cannot join yet: {cause}"),
            }
            backoff.pause().await;
        }
    }

    async fn serve_as(&self, incarnation: Arc<Incarnation>) {
        *self.current.write() = Some(incarnation.clone());
        let leave = async {
            self.stopping.cancelled().await;
            tokio::time::timeout(HAND_OVER_TIMEOUT, incarnation.hand_over_all()).await
        };
        tokio::select! {
            cause = incarnation.failure() => tracing::warn!("the region server starts afresh: {cause}"),
            _ = leave => {}
        }
        *self.current.write() = None;
        incarnation.end().await;
        let _ = tokio::time::timeout(RETIRE_TIMEOUT, incarnation.retire()).await;
    }
}
