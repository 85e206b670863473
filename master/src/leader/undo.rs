//! Drops undo snapshots when they expire, or when disk space is low.

use std::time::Duration;

use basalt_clock::now_ms;
use basalt_proto::Result;
use basalt_proto::layout::ROOM_DELAY;
use basalt_proto::master::Switch;
use basalt_proto::namenode::{OfferUndo, UndoEviction};
use tokio::time::{Instant, sleep};

use super::{Leader, MOMENT};
use crate::catalog::{ExpireUndo, queries};

/// How long a file that a scan still reads may hold up further evictions.
const COLLECTION_TIMEOUT: Duration = Duration::from_secs(30);

impl Leader {
    pub(super) async fn expire_undo(&self) {
        // The name node must also learn that the last undo snapshot has gone.
        let mut had_any = false;
        loop {
            sleep(MOMENT).await;
            let has_any = self.topology().root.undo_snapshots > 0;
            if (has_any | std::mem::replace(&mut had_any, has_any))
                && let Err(cause) = self.expire_oldest().await
            {
                tracing::debug!("cannot drop undo snapshots: {cause}");
            }
        }
    }

    async fn expire_oldest(&self) -> Result<()> {
        let switches = self.topology().root.switches();
        let oldest =
            self.raft_group.read_local(|state| queries::oldest_undo(state, 1)).await?.pop();
        let oldest = oldest.filter(|_| switches.is_on(Switch::SnapshotCleanup));
        if oldest.as_ref().is_some_and(|it| it.expires_ms <= now_ms()) {
            return self.commit(ExpireUndo::default()).await.map(drop);
        }
        // While no file is deleted, dropping a snapshot early would free nothing.
        let oldest = oldest.filter(|_| switches.deletes_files());
        let offer = OfferUndo { oldest_ms: oldest.as_ref().map(|it| it.time_ms) };
        let UndoEviction { wanted_bytes, taken_before_ms } = self.client.ask(offer).await?;
        let Some(oldest) = oldest.filter(|it| wanted_bytes > 0 && it.time_ms < taken_before_ms)
        else {
            return Ok(());
        };
        self.commit(ExpireUndo { wanted_bytes, taken_before_ms }).await?;
        tracing::warn!("disks are short of room: dropped undo snapshots from {}", oldest.name);
        let deadline = Instant::now() + COLLECTION_TIMEOUT;
        while Instant::now() < deadline
            && !self.raft_group.read(|state| queries::condemned(state, 1)).await?.is_empty()
        {
            sleep(MOMENT).await;
        }
        sleep(ROOM_DELAY).await;
        Ok(())
    }
}
