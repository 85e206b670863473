//! Owners, modes, times, replication and quotas.

use std::time::SystemTime;

use basalt_proto::namenode::{CheckAccess, Quota, SetAttributes, SetQuota};
use basalt_proto::{Result, error};

use super::access::check_mode;
use super::{Access, FileSystem};

/// The quotas that [`FileSystem::set_quota`] changes. One that is not named stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct QuotaChange {
    names: Option<Option<u64>>,
    space: Option<Option<u64>>,
}

impl QuotaChange {
    /// No change.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most files and directories in the tree, its top included. `None` lifts the limit.
    pub fn names(self, limit: Option<u64>) -> Self {
        Self { names: Some(limit), ..self }
    }

    /// The most bytes in the tree, counting every replica. `None` lifts the limit.
    pub fn space(self, limit: Option<u64>) -> Self {
        Self { space: Some(limit), ..self }
    }
}

impl FileSystem {
    /// Sets the permission bits and the sticky bit, `0o1000`.
    pub async fn set_mode(&self, path: &str, mode: u32) -> Result<()> {
        self.set(path, SetAttributes { mode: Some(check_mode(mode)?), ..Default::default() }).await
    }

    /// Sets the owner, the group or both. Only the superuser may give a file away.
    pub async fn set_owner(
        &self,
        path: &str,
        owner: Option<&str>,
        group: Option<&str>,
    ) -> Result<()> {
        let (owner, group) = (owner.map(Into::into), group.map(Into::into));
        self.set(path, SetAttributes { owner, group, ..Default::default() }).await
    }

    /// Sets either time or both, to the millisecond. Neither may be before 1970.
    pub async fn set_times(
        &self,
        path: &str,
        modified: Option<SystemTime>,
        accessed: Option<SystemTime>,
    ) -> Result<()> {
        let modified_ms = modified.map(milliseconds).transpose()?;
        let accessed_ms = accessed.map(milliseconds).transpose()?;
        self.set(path, SetAttributes { modified_ms, accessed_ms, ..Default::default() }).await
    }

    /// Sets how many replicas a file asks for. It does not wait for any to be made or removed.
    pub async fn set_replication(&self, path: &str, replication: u32) -> Result<()> {
        self.set(path, SetAttributes { replication: Some(replication), ..Default::default() }).await
    }

    /// Changes a directory's quotas, which only the superuser may do.
    /// [`summarize`](Self::summarize) shows them, and what counts against them.
    pub async fn set_quota(&self, path: &str, change: QuotaChange) -> Result<()> {
        let [names, space] =
            [change.names, change.space].map(|quota| quota.map(|limit| Quota { limit }));
        self.client.change(SetQuota { path: path.into(), names, space }).await.map(drop)
    }

    /// Fails with `PermissionDenied` unless the client's user has all these permissions.
    pub async fn check_access(&self, path: &str, access: Access) -> Result<()> {
        self.client.ask(CheckAccess { path: path.into(), access: access.bits() }).await.map(drop)
    }

    async fn set(&self, path: &str, attributes: SetAttributes) -> Result<()> {
        self.client.change(SetAttributes { path: path.into(), ..attributes }).await.map(drop)
    }
}

fn milliseconds(time: SystemTime) -> Result<i64> {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).ok();
    let ms = since.and_then(|since| since.as_millis().try_into().ok());
    ms.ok_or_else(|| {
        error!(InvalidArgument, "a file's time cannot be before 1970, or that far ahead")
    })
}
