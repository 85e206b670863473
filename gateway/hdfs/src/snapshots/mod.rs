//! Snapshots in HDFS's terms, which Hadoop RPC and WebHDFS share. Every path and name here is one
//! that clients are [shown](crate::names).

pub mod diff;

use basalt_budget::Reservation;
use basalt_proto::layout::{SNAPSHOTS_DIR, path_by_id, path_by_ids};
use basalt_proto::namenode::{
    CreateSnapshot, FileStatus, ListSnapshotRoots, ListSnapshots, NameNode, RenameSnapshot,
    Snapshot, SnapshotRoot, Stat,
};
use basalt_proto::rpc::Method;
use basalt_proto::{ErrorKind, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};

use crate::names::check_new_path;

const STATUSES_AT_ONCE: usize = 32;
/// About the memory that it takes to describe a directory, besides its path.
const DESCRIPTION_BYTES: usize = 2 << 10;

/// Calls the name node as one of the gateway's users.
pub trait Caller: Sync {
    fn read<M: Method<Protocol = NameNode, Reply: Send>>(
        &self,
        method: M,
    ) -> impl Future<Output = Result<M::Reply>> + Send;

    /// Makes a change that must take effect once.
    fn write<M: Method<Protocol = NameNode, Reply: Send>>(
        &self,
        method: M,
    ) -> impl Future<Output = Result<M::Reply>> + Send;
}

/// An entry in a listing of snapshots, or of the directories that may have them.
pub struct Listed {
    pub parent: String,
    pub status: FileStatus,
    /// A snapshot's id, or how many snapshots a directory has.
    pub number: u32,
}

/// Returns the new snapshot's path.
pub async fn create(caller: &impl Caller, directory: &str, name: &str) -> Result<String> {
    check_new_path(name)?;
    let create =
        CreateSnapshot { path: directory.into(), name: name.into(), must_be_allowed: true };
    Ok(path_of(directory, &caller.write(create).await?.name))
}

pub async fn rename(caller: &impl Caller, directory: &str, from: &str, to: &str) -> Result<()> {
    check_new_path(to)?;
    let rename = RenameSnapshot { path: directory.into(), from: from.into(), to: to.into() };
    caller.write(rename).await.map(drop)
}

pub fn path_of(directory: &str, name: &str) -> String {
    format!("{}/{SNAPSHOTS_DIR}/{name}", directory.trim_end_matches('/'))
}

/// The directories that may have snapshots, in the order of their parents and then their names.
pub async fn roots(caller: &impl Caller) -> Result<Vec<Listed>> {
    let describe = |root: SnapshotRoot| async move {
        let (parent, name) = root.path.rsplit_once('/').unwrap_or_default();
        let parent = if parent.is_empty() && !name.is_empty() { "/" } else { parent };
        listed(caller, path_by_id(root.directory), parent, name, root.snapshots).await
    };
    let (mut all, mut after) = (Vec::new(), 0);
    loop {
        let page = caller.read(ListSnapshotRoots { after }).await?;
        let bytes = page.roots.iter().map(|root| DESCRIPTION_BYTES + 2 * root.path.len()).sum();
        Reservation::current().grow(bytes).await?;
        all.extend(gather(page.roots.into_iter().map(describe).collect()).await?);
        after = page.resume;
        if after == 0 {
            return Ok(in_order(all));
        }
    }
}

/// A directory's snapshots, in the order of their names. Each has the time at which it was taken.
pub async fn list(caller: &impl Caller, directory: &str) -> Result<Vec<Listed>> {
    let describe = |snapshot: Snapshot| async move {
        // Java reads the id as a signed number.
        let id = snapshot.id.min(i32::MAX as u64) as u32;
        let path = path_by_ids(snapshot.directory, snapshot.id);
        let mut found = listed(caller, path, directory, &snapshot.name, id).await?;
        found.iter_mut().for_each(|it| it.status.modified_ms = snapshot.created_ms);
        Ok(found)
    };
    let (mut all, mut after) = (Vec::new(), 0);
    loop {
        let page = caller.read(ListSnapshots { path: directory.into(), after }).await?;
        let bytes = page.snapshots.len() * (DESCRIPTION_BYTES + 2 * directory.len());
        Reservation::current().grow(bytes).await?;
        after = page.snapshots.last().map_or(after, |last| last.id);
        all.extend(gather(page.snapshots.into_iter().map(describe).collect()).await?);
        if !page.more {
            break;
        }
    }
    if after == 0 && !caller.read(Stat { path: directory.into() }).await?.is_snapshottable {
        bail!(SnapshotConflict, "{directory} is not a snapshottable directory");
    }
    Ok(in_order(all))
}

/// Returns nothing for a directory that has just gone.
async fn listed(
    caller: &impl Caller,
    path: String,
    parent: &str,
    name: &str,
    number: u32,
) -> Result<Option<Listed>> {
    let status = match caller.read(Stat { path }).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        status => status?,
    };
    // HDFS sets no flags in these listings.
    let status =
        FileStatus { name: name.into(), has_acl: false, is_snapshottable: false, ..status };
    Ok(Some(Listed { parent: parent.into(), status, number }))
}

async fn gather(entries: Vec<impl Future<Output = Result<Option<Listed>>>>) -> Result<Vec<Listed>> {
    let found: Vec<_> = stream::iter(entries).buffered(STATUSES_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

fn in_order(mut all: Vec<Listed>) -> Vec<Listed> {
    all.sort_by(|a, b| (&a.parent, &a.status.name).cmp(&(&b.parent, &b.status.name)));
    all
}
