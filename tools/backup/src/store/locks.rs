//! An advisory lock in an object store. It keeps runs from wasting each other's work, and a backup
//! from being deleted during its restore. That finished backups stay whole does not depend on it.

use std::time::Duration;

use anyhow::{Result, ensure};
use basalt_local::output::note;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStoreExt, PutPayload};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Access;
use super::remote::Remote;

pub const LOCKS: &str = "locks";
const RENEW_EVERY: Duration = Duration::from_secs(10);
/// A lock that has not been renewed for this long is a killed run's.
const LIFETIME_SECONDS: i64 = 60;

/// One object under `locks/`, which a task rewrites until it is released or dropped.
pub struct Lock {
    held: DropGuard,
    keeper: JoinHandle<()>,
}

impl Lock {
    /// Gives `None` to a reader that may not write.
    pub async fn take(remote: &Remote, access: Access) -> Result<Option<Self>> {
        let kind = if access == Access::Add { "adding" } else { "reading" };
        let own = Path::from(format!("{LOCKS}/{kind}-{:016x}", rand::random::<u64>()));
        match remote.objects.put(&own, PutPayload::new()).await {
            Ok(_) => {}
            Err(Error::PermissionDenied { .. }) if access == Access::Read => {
                let name = remote.name("");
                note(&format!("{name} is read without a lock, since it may not be written"));
                return Ok(None);
            }
            Err(cause) => return Err(remote.failure("write", LOCKS, cause)),
        }
        let released = CancellationToken::new();
        let keeper = tokio::spawn(keep(remote.clone(), own.clone(), released.clone()));
        let lock = Self { held: released.drop_guard(), keeper };
        match check_others(remote, &own, access).await {
            Ok(()) => Ok(Some(lock)),
            Err(cause) => {
                lock.release().await;
                Err(cause)
            }
        }
    }

    pub async fn release(self) {
        drop(self.held);
        let _ = self.keeper.await;
    }
}

/// Failures are ignored: a lock that is not renewed or not deleted lapses.
async fn keep(remote: Remote, own: Path, released: CancellationToken) {
    while released.run_until_cancelled(tokio::time::sleep(RENEW_EVERY)).await.is_some() {
        let _ = remote.objects.put(&own, PutPayload::new()).await;
    }
    let _ = remote.objects.delete(&own).await;
}

async fn check_others(remote: &Remote, own: &Path, access: Access) -> Result<()> {
    let listed = remote.objects.list(Some(&LOCKS.into())).try_collect::<Vec<ObjectMeta>>().await;
    let locks = listed.map_err(|cause| remote.failure("list", LOCKS, cause))?;
    // The time is the store's own, so that this machine's clock plays no part.
    let now = locks.iter().find(|lock| lock.location == *own).map(|lock| lock.last_modified);
    let name = remote.name("");
    for lock in locks.iter().filter(|lock| lock.location != *own) {
        if now.is_some_and(|now| (now - lock.last_modified).num_seconds() > LIFETIME_SECONDS) {
            let _ = remote.objects.delete(&lock.location).await;
            continue;
        }
        let is_reader = lock.location.filename().is_some_and(|it| it.starts_with("reading"));
        ensure!(
            is_reader && access == Access::Read,
            "{name} is in use by another backup or restore, or one was killed in the last minute"
        );
    }
    Ok(())
}
