//! Moving things to the trash, which is laid out as HDFS's. The name node empties it.

use basalt_clock::{Backoff, now_ms};
use basalt_proto::layout::{MAX_NAME_BYTES, SNAPSHOTS_DIR, SYSTEM_DIR};
use basalt_proto::{ErrorKind, Result, bail};

use super::status::tidy;
use super::{FileSystem, MkdirOptions, RenameOptions};

/// Each attempt may meet one obstacle: a missing directory, a taken name, or a trash checkpoint
/// made meanwhile.
const ATTEMPTS: usize = 10;

impl FileSystem {
    /// The home directory of the client's user, `/user/NAME`. It may not exist.
    pub fn home(&self) -> String {
        format!("/user/{}", self.client.user())
    }

    /// The trash of the client's user, `/user/NAME/.Trash`. It may not exist.
    pub fn trash_root(&self) -> String {
        format!("{}/.Trash", self.home())
    }

    /// Moves a file or a whole tree to its own path under `Current` in the
    /// [trash](Self::trash_root), and returns where it went. A name that is taken there gets the
    /// time as a suffix.
    ///
    /// It does nothing and returns `None` if the cluster has no trash, or `path` is in it already.
    pub async fn move_to_trash(&self, path: &str) -> Result<Option<String>> {
        if self.defaults().await?.trash.is_none() {
            return Ok(None);
        }
        let (source, root) = (self.stat(path).await?, self.trash_root());
        let path = source.path();
        // Deleting one of Basalt's own files, or a snapshot's, is refused, with no trash being made
        // for it.
        let is_read_only = source.snapshot().is_some() || source.name() == SNAPSHOTS_DIR;
        if is_within(path, &root) || is_within(path, SYSTEM_DIR) || is_read_only {
            return Ok(None);
        }
        if is_within(&root, path) {
            bail!(InvalidArgument, "cannot move {path} to the trash, which lies within it");
        }
        let mut target = tidy([&root, "Current", path]);
        match self.stat(&root).await {
            Err(missing) if missing.kind() == ErrorKind::NotFound => {
                let made = self.make_way(path, &target).await;
                made.map_err(|cause| cause.context(format_args!("cannot make the trash {root}")))?
            }
            // Another user who owned the trash could read files moved there from a private
            // directory.
            Ok(trash)
                if trash.owner() != self.client.user()
                    && trash.owner() != self.stat("/").await?.owner() =>
            {
                bail!(PermissionDenied, "the trash {root} belongs to {:?}", trash.owner())
            }
            _ => {}
        }
        let (mut attempts, mut backoff) = (0, Backoff::default());
        loop {
            let moved = self.rename_with(path, &target, RenameOptions::new().trashing(true)).await;
            let Err(obstacle) = moved else { return Ok(Some(target)) };
            attempts += 1;
            let cleared = match obstacle.kind() {
                _ if attempts == ATTEMPTS => Err(obstacle),
                ErrorKind::NotFound => self.make_way(path, &target).await,
                ErrorKind::AlreadyExists | ErrorKind::NotADirectory | ErrorKind::IsADirectory => {
                    // The suffix must differ from that of a move in the same millisecond.
                    backoff.pause().await;
                    self.around_clash(&target).await.map(|free| target = free)
                }
                _ => Err(obstacle),
            };
            cleared
                .map_err(|cause| cause.context(format_args!("cannot move {path} to the trash")))?;
        }
    }

    /// Makes the parents of `target`, unless what is missing is `source`.
    async fn make_way(&self, source: &str, target: &str) -> Result<()> {
        self.stat(source).await?;
        // The name node makes what is missing above the trash, and does not make that private.
        let private = MkdirOptions::new().parents(true).mode(0o700);
        self.mkdir_with(&self.trash_root(), private).await?;
        self.mkdir_with(target.rsplit_once('/').map_or(target, |(parent, _)| parent), private).await
    }

    /// `target` with a suffix on the first component that clashes with a file, or else on its last
    /// component.
    async fn around_clash(&self, target: &str) -> Result<String> {
        let current = format!("{}/Current/", self.trash_root()).len();
        let parents = target.match_indices('/').map(|(end, _)| end).filter(|end| *end > current);
        for end in parents {
            match self.stat(&target[..end]).await {
                // A checkpoint has taken the clash away.
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(target.to_owned()),
                Err(error) => return Err(error),
                Ok(found) if !found.is_dir() => {
                    return Ok(with_suffix(&target[..end]) + &target[end..]);
                }
                Ok(_) => {}
            }
        }
        Ok(with_suffix(target))
    }
}

fn is_within(path: &str, directory: &str) -> bool {
    let rest = path.strip_prefix(directory.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Appends the time to the last name of `path`. A long name is shortened to make room.
fn with_suffix(path: &str) -> String {
    let suffix = now_ms().to_string();
    let name_start = path.rfind('/').map_or(0, |slash| slash + 1);
    let kept = path.floor_char_boundary(name_start + MAX_NAME_BYTES - suffix.len());
    format!("{}{suffix}", &path[..kept])
}
