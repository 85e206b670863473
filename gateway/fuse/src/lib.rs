//! A cluster's files as a FUSE mount. `docs/mount.md` says how it behaves.
//!
//! An inode's number is its file's id, and every call names files by id. So there is no table of
//! inodes to keep, and only files that are open have any state here. In a snapshot, the number
//! names the snapshot too.

mod acl;
mod attributes;
mod cache;
mod cached_names;
mod calls;
mod errno;
mod file;
mod handles;
mod listing;
mod locks;
mod names;
mod opening;
mod read_ahead;
mod rights;
mod snapshots;
mod users;
mod volume;
mod write_back;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use basalt_client::{Client, Error, ErrorKind, Result};
use fuser::asynchronous::AsyncAdapter;
use fuser::{MountOption, Session, SessionACL, SessionUnmounter};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::volume::Volume;

pub struct Options {
    /// The cluster's directory that the mount shows.
    pub root: String,
    pub read_only: bool,
    /// Whether other users may use the mount, each under their own name.
    pub allow_other: bool,
    /// How long the kernel may trust a name or an attribute.
    pub cache: Duration,
    /// Where files that are changed in the middle are copied to.
    pub staging: PathBuf,
}

pub struct Mount {
    volume: Arc<Volume>,
    unmounter: SessionUnmounter,
    session: JoinHandle<std::io::Result<()>>,
}

impl Mount {
    /// Mounts on the local `directory`, and serves in the background.
    pub async fn start(client: Client, directory: &Path, options: Options) -> Result<Self> {
        let root = client.files().stat(&options.root).await?;
        if !root.is_dir() {
            let message = format!("{} is not a directory", options.root);
            return Err(Error::new(ErrorKind::NotADirectory, message));
        }
        let staging = options.staging.display();
        tempfile::tempfile_in(&options.staging).map_err(|cause| {
            Error::from(cause).context(format_args!("cannot stage in {staging}"))
        })?;

        let mut config = fuser::Config::default();
        config.acl = if options.allow_other { SessionACL::All } else { SessionACL::Owner };
        config.mount_options = vec![
            MountOption::FSName(format!("basalt:{}", root.path())),
            MountOption::Subtype("basalt".into()),
            MountOption::NoAtime,
            if options.read_only { MountOption::RO } else { MountOption::RW },
        ];
        let volume = Arc::new(Volume::new(client, &root, options).await?);
        let adapter = AsyncAdapter::with_runtime(calls::Calls(volume.clone()), Handle::current());
        let directory = directory.to_owned();
        let mounting = spawn_blocking(move || Session::new(adapter, directory, &config));
        let mut session = mounting.await.map_err(std::io::Error::from)??;
        volume.cache.connect(session.notifier());
        let unmounter = session.unmount_callable();
        Ok(Self { volume, unmounter, session: spawn_blocking(|| session.run()) })
    }

    /// Serves until `stop` resolves or the directory is unmounted. Then it saves whatever has been
    /// written to files that are still open, and fails if it cannot.
    pub async fn serve_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let write_back = tokio::spawn(self.volume.clone().write_back());
        let ended = tokio::select! {
            ended = &mut self.session => ended,
            () = stop => {
                self.volume.collect_pages().await;
                spawn_blocking(move || self.unmounter.unmount()).await
            }
        };
        write_back.abort();
        let closed = self.volume.close_all().await;
        self.volume.unlock_all().await;
        closed?;
        Ok(ended.map_err(std::io::Error::from)??)
    }
}
