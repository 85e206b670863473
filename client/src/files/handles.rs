//! What the mount needs to make files behave as open ones do in POSIX. None of it is in the SDK.

use basalt_proto::Result;
use basalt_proto::namenode::{Abandon, Delete, Rename};

use super::lease::{Lease, Renewal};
use super::{FileSystem, RenameOptions};
use crate::Client;

/// Keeps a deleted file readable for those who have it open (an open-unlinked inode). If this is
/// dropped, its lease expires.
pub struct Kept {
    client: Client,
    abandon: Abandon,
    _renewal: Renewal,
}

impl Kept {
    fn new(client: &Client, file: u64) -> Self {
        let abandon = Abandon { file, holder: Lease::new_holder(client) };
        Self { client: client.clone(), abandon, _renewal: Lease::hold(client, file) }
    }

    /// Releases the file, so that its blocks can be deleted.
    pub async fn release(self) -> Result<()> {
        self.client.change(self.abandon).await.map(drop)
    }
}

#[doc(hidden)]
impl FileSystem {
    /// A handle whose user has every permission on the files that they own. An owner could grant
    /// themselves those anyway.
    pub fn overriding_modes(&self) -> Self {
        let mut client = self.client.clone();
        client.overrides_modes = true;
        Self { client }
    }

    /// Deletes `path`, or renames `replacement` over it, and fails with `Fenced` unless its id is
    /// `only_file`. With `keep`, a closed file stays readable by its id.
    pub async fn unlink(
        &self,
        path: &str,
        replacement: Option<&str>,
        only_file: u64,
        keep: bool,
    ) -> Result<Option<Kept>> {
        let kept = keep.then(|| Kept::new(&self.client, only_file));
        let keeper = kept.iter().map(|kept| &*kept.abandon.holder).collect();
        match replacement {
            Some(from) => {
                let rename = RenameOptions::new().overwrite(true).request(from, path);
                self.client.change(Rename { keeper, only_file, ..rename }).await?
            }
            None => {
                self.client
                    .change(Delete { path: path.into(), recursive: false, keeper, only_file })
                    .await?
            }
        };
        Ok(kept)
    }
}
