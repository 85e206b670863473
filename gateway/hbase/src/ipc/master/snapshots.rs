//! Snapshots of tables.

use std::time::SystemTime;

use basalt_client::Snapshot;
use basalt_proto::ErrorKind::{AlreadyExists, TableNotFound};
use basalt_proto::master::RestoreSnapshot;

use super::{DONE, POLL_MS};
use crate::ipc::MasterCall;
use crate::ipc::exception::{Class, Exception, Outcome, class};
use crate::ipc::wire::snapshot_description::Type;
use crate::ipc::wire::{self, BoolResponse, Empty, ProcedureIdResponse};

/// The layout that every client knows.
const MANIFEST_VERSION: i32 = 2;

impl MasterCall<'_> {
    /// It flushes even if asked not to, which only makes it more complete.
    pub async fn snapshot(&self, of: wire::SnapshotRequest) -> Outcome<wire::SnapshotResponse> {
        if of.snapshot.ttl() > 0 {
            return Err(Exception::unsupported("a snapshot's TTL"));
        }
        let taken = self
            .once(of.nonce_group, of.nonce)?
            .table(of.snapshot.table())
            .snapshot(&of.snapshot.name)
            .await;
        let special =
            [(AlreadyExists, class::SNAPSHOT_EXISTS), (TableNotFound, class::SNAPSHOT_CREATION)];
        taken.map_err(|cause| Exception::among(cause, &special))?;
        Ok(wire::SnapshotResponse { expected_timeout: POLL_MS, proc_id: Some(DONE.proc_id as i64) })
    }

    pub async fn is_snapshot_done(&self, of: wire::SnapshotRequest) -> Outcome<BoolResponse> {
        self.find_snapshot(&of.snapshot.name, class::UNKNOWN_SNAPSHOT)
            .await
            .map(|_| BoolResponse { is_set: true })
    }

    pub async fn get_completed_snapshots(
        &self,
        _: Empty,
    ) -> Outcome<wire::GetCompletedSnapshotsResponse> {
        let describe = |snapshot: &Snapshot| wire::SnapshotDescription {
            name: snapshot.name().to_owned(),
            table: Some(snapshot.schema().name().to_owned()),
            creation_time: snapshot
                .taken()
                .duration_since(SystemTime::UNIX_EPOCH)
                .ok()
                .map(|time| time.as_millis() as i64),
            r#type: Some(
                if snapshot.schema().is_enabled() { Type::Flush } else { Type::Disabled }.into(),
            ),
            version: Some(MANIFEST_VERSION),
            ttl: None,
        };
        // HBase leaves no undo snapshots, so its programs expect none.
        let all = self.client()?.list_snapshots().await?;
        let named = all.iter().filter(|snapshot| snapshot.expires().is_none());
        Ok(wire::GetCompletedSnapshotsResponse { snapshots: named.map(describe).collect() })
    }

    pub async fn delete_snapshot(&self, of: wire::SnapshotRequest) -> Outcome<Empty> {
        self.client()?.drop_snapshot(&of.snapshot.name).await?;
        Ok(Empty {})
    }

    /// Restoring into a table that does not exist clones the snapshot.
    pub async fn restore_snapshot(
        &self,
        of: wire::SnapshotRequest,
    ) -> Outcome<ProcedureIdResponse> {
        let table = match of.snapshot.table() {
            "" => self
                .find_snapshot(&of.snapshot.name, class::SNAPSHOT_NOT_FOUND)
                .await?
                .schema()
                .name()
                .to_owned(),
            named => named.to_owned(),
        };
        let restore = RestoreSnapshot {
            name: of.snapshot.name,
            table: table.clone(),
            only_disabled: true,
            undo: None,
        };
        self.once(of.nonce_group, of.nonce)?.change(restore).await?;
        self.done_once_served(table).await
    }

    async fn find_snapshot(&self, name: &str, missing: Class) -> Outcome<Snapshot> {
        let found = self.client()?.find_snapshot(name).await?;
        found.ok_or_else(|| Exception::new(missing, format_args!("snapshot {name} does not exist")))
    }
}
