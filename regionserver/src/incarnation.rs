//! One life of a region server: its WAL, its regions, and its heartbeats to the master.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use basalt_client::Client;
use basalt_clock::Backoff;
use basalt_proto::layout::log_dir;
use basalt_proto::master::{
    Assignment, Assignments, Heartbeat, Intent, RegionEpoch, Register, Retire,
};
use basalt_proto::{Error, ErrorKind, Result, error};
use parking_lot::RwLock;
use tokio::sync::{Notify, SetOnce};

use crate::cut::Cuts;
use crate::host::ServerContext;
use crate::hosted::HostedRegion;
use crate::region::{Recovery, Region};
use crate::room::DiskSpaceGuard;
use crate::scanners::Scanners;
use crate::store_files::StoreFiles;
use crate::wal::LogWriter;
use crate::{Config, housekeeping};

/// This is short, so that the server tries another master before a frozen one makes it look dead.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Incarnation {
    id: u64,
    pub host: Arc<ServerContext>,
    pub recovery: Recovery,
    pub scanners: Scanners,
    pub cuts: Cuts,
    /// Prompts a heartbeat.
    pub changed: Notify,
    /// The latest assignment of each region, by region id.
    hosted_regions: RwLock<HashMap<u64, Arc<HostedRegion>>>,
    leaving: AtomicBool,
    failure: SetOnce<Error>,
}

impl Incarnation {
    pub async fn begin(
        config: &Config,
        me: &Register,
        client: &Client,
        files: &Arc<StoreFiles>,
    ) -> Result<Arc<Self>> {
        let id = client.change(me.clone()).await?.server;
        let prepare = async {
            let writer =
                LogWriter::create(client.files(), log_dir(id), config.roll_bytes()).await?;
            // Only once the WAL exists is the name node sure to have heard from enough data nodes.
            Ok::<_, Error>((writer, DiskSpaceGuard::measure(client).await?))
        };
        let (writer, room) = tokio::select! {
            prepared = prepare => prepared?,
            Err(cause) = keep_place(id, client, files) => return Err(cause),
        };
        let server = Arc::new(Self {
            id,
            host: Arc::new(ServerContext::new(config.clone(), client.clone(), files.clone(), room)),
            recovery: Recovery::new(client.files()),
            scanners: Scanners::new(config.scanner_bytes()),
            cuts: Cuts::default(),
            changed: Notify::new(),
            hosted_regions: RwLock::default(),
            leaving: AtomicBool::new(false),
            failure: SetOnce::new(),
        });
        server.spawn(async |server| Err(writer.run(&server.host.log).await));
        server.spawn(async |server| server.recovery.run().await);
        server.spawn(async |server| housekeeping::run(&server).await);
        server.spawn(async |server| server.host.room.keep_measuring(&server.host.client).await);
        server.spawn(async |server| server.cuts.supervise().await);
        server.spawn(async |server| server.keep_in_touch().await);
        Ok(server)
    }

    /// Resolves when the incarnation cannot go on.
    pub async fn failure(&self) -> Error {
        self.failure.wait().await.clone()
    }

    pub async fn hand_over_all(&self) {
        self.leaving.store(true, Ordering::SeqCst);
        self.changed.notify_one();
        let hosted_regions = self.hosted_regions();
        hosted_regions.iter().for_each(|hosted| hosted.obey(Intent::HandOver));
        for hosted in hosted_regions {
            hosted.over().await;
        }
    }

    /// Stops serving without a flush. Unflushed writes are recovered from the WAL.
    pub async fn end(&self) {
        self.regions().iter().for_each(|region| region.close());
        self.host.end().await;
    }

    /// Tells the master that this server has stopped, so that it need not wait for the heartbeat
    /// timeout or the read lease.
    pub async fn retire(&self) -> Result<()> {
        self.host.client.ask(Retire { server: self.id }).await.map(drop)
    }

    pub fn hosted(&self, region: u64) -> Result<Arc<HostedRegion>> {
        let hosted = self.hosted_regions.read().get(&region).cloned();
        hosted.ok_or_else(|| error!(WrongRegion, "region {region} is not on this server"))
    }

    pub fn regions(&self) -> Vec<Arc<Region>> {
        self.hosted_regions.read().values().filter_map(|hosted| hosted.open_region()).collect()
    }

    fn hosted_regions(&self) -> Vec<Arc<HostedRegion>> {
        self.hosted_regions.read().values().cloned().collect()
    }

    /// The failure of any task ends the incarnation.
    fn spawn<W: Future<Output = Result<()>> + Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> W,
    ) {
        let (server, work) = (self.clone(), work(self.clone()));
        drop(self.host.spawn(async move {
            work.await.inspect_err(|cause| drop(server.failure.set(cause.clone())))
        }));
    }

    async fn keep_in_touch(self: &Arc<Self>) -> Result<()> {
        let client = self.host.client.with_timeout(HEARTBEAT_TIMEOUT)?;
        let mut last = Assignments::default();
        let mut backoff = Backoff::default();
        for number in 1.. {
            let reply = tokio::select! {
                reply = client.ask(self.heartbeat(number, &last)) => reply,
                () = self.changed.notified() => continue,
            };
            match reply {
                Ok(reply) => {
                    self.follow(&reply.assignments);
                    (last, backoff) = (reply, Backoff::default());
                }
                Err(cause) if cause.kind() == ErrorKind::Fenced => return Err(cause),
                // The server keeps serving its regions, with or without a master.
                Err(cause) => {
                    tracing::debug!("no answer to a heartbeat: {cause}");
                    backoff.pause().await;
                }
            }
        }
        Ok(())
    }

    fn heartbeat(&self, number: u64, last: &Assignments) -> Heartbeat {
        let problem = self.hosted_regions().iter().find_map(|hosted| hosted.problem());
        Heartbeat {
            server: self.id,
            number,
            known: last.assignments.clone(),
            serving: self.regions().iter().map(|region| region.claim.epoch).collect(),
            unused: self.host.files.unused(&last.condemned),
            leaving: self.leaving.load(Ordering::SeqCst),
            problem: problem.map(|cause| cause.to_string()).unwrap_or_default(),
        }
    }

    /// Applies the master's assignments. A stale one is harmless: the catalog refuses to open it.
    fn follow(self: &Arc<Self>, assignments: &[Assignment]) {
        let mut hosted_regions = self.hosted_regions.write();
        let leaving = self.leaving.load(Ordering::SeqCst);
        for assignment @ &Assignment { region, epoch, .. } in assignments {
            // A later epoch proves that the earlier assignment has committed its close.
            let is_new =
                hosted_regions.get(&region).is_none_or(|hosted| hosted.claim.epoch < epoch);
            if is_new {
                hosted_regions.insert(
                    region,
                    Arc::new(HostedRegion::new(RegionEpoch { region, epoch }, assignment.intent())),
                );
            }
            let hosted = hosted_regions[&region].clone();
            if hosted.claim.epoch == epoch {
                hosted.obey(if leaving { Intent::HandOver } else { assignment.intent() });
            }
            if is_new {
                self.spawn(async move |server| hosted.run(&server).await);
            }
        }
        hosted_regions.retain(|_, hosted| !hosted.is_over());
    }
}

/// Sends heartbeats that ask for no regions. Without them, a server whose first WAL file is slow to
/// create would be declared dead each time that it started.
async fn keep_place(server: u64, client: &Client, files: &StoreFiles) -> Result<()> {
    let client = client.with_timeout(HEARTBEAT_TIMEOUT)?;
    let mut heartbeat = Heartbeat { server, leaving: true, ..Heartbeat::default() };
    let mut backoff = Backoff::default();
    loop {
        match client.ask(heartbeat.clone()).await {
            Ok(reply) => heartbeat.unused = files.unused(&reply.condemned),
            Err(cause) if cause.kind() == ErrorKind::Fenced => return Err(cause),
            Err(_) => backoff.pause().await,
        }
    }
}
