//! Deletes the store files and WALs that the catalog no longer needs.

use std::collections::HashSet;
use std::time::Duration;

use basalt_clock::now_ms;
use basalt_consensus::View;
use basalt_proto::layout::{FENCED_DIR, LOG_DIR, STORE_DIR, parse_store_file, store_file};
use basalt_proto::{ErrorKind, Result};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep};

use super::topology::Topology;
use super::{Leader, MOMENT};
use crate::catalog::{Condemn, Deleted, queries};

const FILES_AT_ONCE: usize = 512;
/// The time between searches for orphaned files. Removing a server's record starts one sooner.
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

impl Leader {
    pub(super) async fn collect(&self) {
        let mut last_sweep = None;
        loop {
            sleep(MOMENT).await;
            let topology = self.topology();
            if !topology.root.switches().deletes_files() {
                continue;
            }
            let forgotten = topology.root.last_server - topology.servers.len() as u64;
            let round = async {
                if last_sweep.is_none_or(|(seen, due)| seen != forgotten || due < Instant::now()) {
                    self.delete_forgotten_logs(&topology).await?;
                    self.condemn_orphans(&topology).await?;
                    last_sweep = Some((forgotten, Instant::now() + SWEEP_INTERVAL));
                }
                self.delete_condemned().await
            };
            if let Err(cause) = round.await {
                tracing::warn!("cannot collect unused table files: {cause}");
            }
        }
    }

    async fn delete_condemned(&self) -> Result<()> {
        let files = {
            let view = self.view.borrow();
            view.reports.deletable(&view.topology)
        };
        if !files.is_empty() {
            try_join_all(files.iter().map(|&file| self.delete(store_file(file)))).await?;
            self.commit(Deleted { files }).await?;
        }
        let condemned =
            self.raft_group.read_local(|state| queries::condemned(state, FILES_AT_ONCE)).await?;
        self.view.send_if_modified(|view| {
            view.reports.condemned = condemned;
            false
        });
        Ok(())
    }

    /// Server ids are never reused, so one that was given out and has no record is gone for good.
    async fn delete_forgotten_logs(&self, topology: &Topology) -> Result<()> {
        let (_, spared) = topology.root.spared(now_ms());
        let given_out = spared + 1..=topology.root.last_server;
        let is_forgotten = |id| given_out.contains(&id) && !topology.servers.contains_key(&id);
        for parent in [FENCED_DIR, LOG_DIR] {
            let mut dirs = self.client.files().list(parent);
            while let Some(dir) = dirs.try_next().await? {
                if dir.name().parse().is_ok_and(is_forgotten) {
                    self.delete(dir.path().to_owned()).await?;
                }
            }
        }
        Ok(())
    }

    /// Finds files whose writers died before committing them. The catalog checks each again.
    async fn condemn_orphans(&self, topology: &Topology) -> Result<()> {
        let owners = topology.regions.iter().filter_map(|region| region.owner);
        let live: HashSet<_> = owners.map(|owner| owner.epoch).collect();
        let (spared, _) = topology.root.spared(now_ms());
        let mut pages = self.client.files().list(STORE_DIR).chunks(FILES_AT_ONCE);
        while let Some(page) = pages.next().await {
            let page = page.into_iter().collect::<Result<Vec<_>>>()?;
            let ids = page.iter().filter_map(|file| parse_store_file(file.name()));
            let ids: Vec<_> =
                ids.filter(|id| id.epoch > spared && !live.contains(&id.epoch)).collect();
            let unknown = move |state: &dyn View| {
                let check =
                    |&id| queries::knows_file(state, id).map(|known| (!known).then_some(id));
                ids.iter().map(check).filter_map(Result::transpose).collect::<Result<Vec<_>>>()
            };
            let files = self.raft_group.read_local(unknown).await?;
            if !files.is_empty() {
                self.commit(Condemn { files }).await?;
            }
        }
        Ok(())
    }

    async fn delete(&self, path: String) -> Result<()> {
        match self.client.files().remove_all(&path).await {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}
