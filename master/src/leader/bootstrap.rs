//! Ties the catalog to the namespace, once.
//!
//! An empty catalog beside a namespace that has table files would take them all for garbage.

use basalt_client::FileSystem;
use basalt_consensus::RaftGroup;
use basalt_proto::layout::{CATALOG_DIR, FENCED_DIR, LOG_DIR, STORE_DIR};
use basalt_proto::{Result, bail};
use futures::TryStreamExt;
use futures::future::try_join_all;

use crate::catalog::{Confirm, Found, queries};
use crate::propose;

/// Fails with `WrongCluster` if the namespace belongs with another catalog.
pub async fn confirm(raft_group: &RaftGroup, files: &FileSystem) -> Result<()> {
    if raft_group.read(queries::root).await?.confirmed {
        return Ok(());
    }
    propose::<()>(raft_group, Found { id: rand::random_range(1..=u64::MAX) }).await?;
    let name = format!("{:016x}", raft_group.read(queries::root).await?.id);

    try_join_all([CATALOG_DIR, FENCED_DIR, LOG_DIR, STORE_DIR].map(|dir| files.mkdir_all(dir)))
        .await?;
    if let Some(recorded) = files.list(CATALOG_DIR).try_next().await?
        && recorded.name() != name
    {
        bail!(
            WrongCluster,
            "the masters' data is new, but the tables in the file system belong to catalog {}",
            recorded.name()
        );
    }
    files.mkdir_all(&format!("{CATALOG_DIR}/{name}")).await?;
    propose(raft_group, Confirm {}).await
}
