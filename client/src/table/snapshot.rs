//! Snapshots of tables, which share store files and copy nothing.

use std::time::SystemTime;

use basalt_proto::master::{
    self, CloneSnapshot, CreateSnapshot, DropSnapshot, ListSnapshots, RestoreSnapshot,
};
use basalt_proto::{ErrorKind, Result};

use super::{Schema, Table};
use crate::Client;
use crate::files::time_of;

/// A table as it once was.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    name: String,
    schema: Schema,
    taken: SystemTime,
    expires: Option<SystemTime>,
}

impl Snapshot {
    fn new(master::Snapshot { name, schema, time_ms, expires_ms, .. }: master::Snapshot) -> Self {
        let (taken, expires) = (time_of(time_ms), (expires_ms != 0).then(|| time_of(expires_ms)));
        Self { name, schema: Schema(schema.unwrap_or_default()), taken, expires }
    }

    /// The snapshot's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The table's name and families at the time.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// When it was taken.
    pub fn taken(&self) -> SystemTime {
        self.taken
    }

    /// When it is deleted, if it is an *undo snapshot*: one that the cluster took before a drop, a
    /// truncation, a restore or an alteration discarded cells. It goes sooner if disks run short.
    pub fn expires(&self) -> Option<SystemTime> {
        self.expires
    }
}

impl Table {
    /// Takes a snapshot while the table serves. It has every write acknowledged before this call,
    /// and each later one whole or not at all.
    pub async fn snapshot(&self, name: &str) -> Result<Snapshot> {
        let table = self.name().to_owned();
        loop {
            let is_flushed = match self.flush().await {
                Err(cause) if cause.kind() == ErrorKind::TableDisabled => false,
                flushed => flushed.map(|()| true)?,
            };
            let create = CreateSnapshot { name: name.to_owned(), table: table.clone(), is_flushed };
            match self.client.change(create).await {
                // The table was enabled again between the flush and the snapshot.
                Err(cause) if cause.kind() == ErrorKind::Fenced => {}
                taken => return taken.map(Snapshot::new),
            }
        }
    }
}

impl Client {
    /// Every snapshot, by name.
    pub async fn list_snapshots(&self) -> Result<Vec<Snapshot>> {
        let mut snapshots: Vec<Snapshot> = Vec::new();
        loop {
            let after = snapshots.last().map(Snapshot::name).unwrap_or_default().to_owned();
            let page = self.ask(ListSnapshots { after }).await?;
            snapshots.extend(page.snapshots.into_iter().map(Snapshot::new));
            if !page.more {
                return Ok(snapshots);
            }
        }
    }

    /// The snapshot of this name, if there is one.
    pub async fn find_snapshot(&self, name: &str) -> Result<Option<Snapshot>> {
        // The list has no way to start at a name, only after one.
        let mut after = name.to_owned();
        after.pop();
        loop {
            let page = self.ask(ListSnapshots { after }).await?;
            after = page.snapshots.last().map(|last| last.name.clone()).unwrap_or_default();
            if !page.more || after.as_str() >= name {
                return Ok(page
                    .snapshots
                    .into_iter()
                    .find(|it| it.name == name)
                    .map(Snapshot::new));
            }
        }
    }

    /// Makes a new table from a snapshot.
    pub async fn clone_snapshot(&self, snapshot: &str, table: &str) -> Result<Table> {
        self.change(CloneSnapshot { name: snapshot.to_owned(), table: table.to_owned() }).await?;
        Ok(self.table(table))
    }

    /// Puts the snapshot's table back as it was, even if it has been dropped. Later writes are
    /// then only in an [undo snapshot](Snapshot::expires).
    pub async fn restore_snapshot(&self, snapshot: &str) -> Result<()> {
        self.change(RestoreSnapshot {
            name: snapshot.to_owned(),
            undo: self.undo(),
            ..Default::default()
        })
        .await
        .map(drop)
    }

    /// Deletes a snapshot. Tables made from it keep their rows.
    pub async fn drop_snapshot(&self, snapshot: &str) -> Result<()> {
        self.change(DropSnapshot { name: snapshot.to_owned() }).await.map(drop)
    }
}
