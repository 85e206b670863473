//! The SDK's side of a contest. One thread makes the calls and serves their sockets, as in a program
//! with a runtime for each core.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use basalt_client::Client;
use basalt_workload::{Driver, Figures, Level, Sizes, Workload};
use tokio::sync::Mutex;
use tokio_util::task::LocalPoolHandle;

pub struct SdkClient {
    thread: LocalPoolHandle,
    driver: Arc<Mutex<Driver>>,
}

impl SdkClient {
    /// It shares the Java client's tables.
    pub async fn start(hosts: String, sizes: Sizes) -> Result<Self> {
        let thread = LocalPoolHandle::new(1);
        let client = thread.spawn_pinned(async move || Client::connect(&hosts).await).await??;
        let driver = Arc::new(Mutex::new(Driver::new(&client, "/sdk", "bench", sizes)));
        Ok(Self { thread, driver })
    }

    pub async fn prepare(&self, workload: Workload) -> Result<()> {
        let mut driver = self.driver.clone().lock_owned().await;
        self.thread.spawn_pinned(async move || driver.prepare(workload).await).await?
    }

    pub async fn run(
        &self,
        workload: Workload,
        level: Level,
        time: Duration,
        lanes: usize,
    ) -> Result<Figures> {
        let mut driver = self.driver.clone().lock_owned().await;
        driver.lanes = lanes;
        self.thread.spawn_pinned(async move || driver.run(workload, level, time).await).await?
    }
}
