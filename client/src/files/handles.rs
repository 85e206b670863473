//! What the mount needs to make files behave as open ones do in POSIX. None of it is in the SDK.

use basalt_proto::Result;
use basalt_proto::namenode::{Abandon, Delete, Rename};

use super::lease::{Lease, Renewal};
use super::{FileSystem, RenameOptions};
use crate::Client;

/// Keeps a deleted file's bytes for the readers that it has. If dropped, its lease runs out.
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

    /// Lets the bytes go.
    pub async fn release(self) -> Result<()> {
        self.client.change(self.abandon).await.map(drop)
    }
}

#[doc(hidden)]
impl FileSystem {
    /// A handle whose user has every right to what they own, which they could give themselves anyway.
    pub fn overriding_modes(&self) -> Self {
        let mut client = self.client.clone();
        client.overrides_modes = true;
        Self { client }
    }

    /// Deletes `path`, or renames `replacement` over it, and fails with `Fenced` unless its id is
    /// `only_file`. With `keep`, a closed file's bytes stay.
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
