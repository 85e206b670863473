//! Empty files that a node deletes in order to start on a disk with no inode left. The Raft groups'
//! databases cannot open without making files, and no user's file can be deleted until they do.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

const DIR: &str = "spare-inodes";
const SPARES: u64 = 40;
/// The most inodes that a start takes, including the first flushes after it.
const NEEDED: u64 = 24;
const RESTOCK_EVERY: Duration = Duration::from_secs(10);

/// Deletes spares until `data` has enough free inodes for a start, or none is left.
pub fn release(data: &Path) {
    let Some(free @ ..NEEDED) = free_inodes(data) else { return };
    let released = spares(data).filter(|spare| fs::remove_file(spare).is_ok());
    let released = released.take((NEEDED - free) as usize).count();
    tracing::warn!(
        "the disk of {} has {free} inodes left, so the node gives up {released} that it had kept",
        data.display()
    );
}

/// Adds to `failure` that the disk is out of inodes, which "no space left on device" does not say.
pub fn explain(failure: anyhow::Error, data: &Path) -> anyhow::Error {
    match free_inodes(data) {
        Some(0) => failure.context(format!("the disk of {} is out of inodes", data.display())),
        _ => failure,
    }
}

/// Makes the spares, and makes them again whenever there are inodes enough.
pub async fn keep_stocked(data: &Path) -> Infallible {
    loop {
        let data = data.to_owned();
        if let Ok(Err(cause)) = tokio::task::spawn_blocking(move || stock(&data)).await {
            tracing::debug!("cannot keep spare inodes: {cause}");
        }
        tokio::time::sleep(RESTOCK_EVERY).await;
    }
}

fn stock(data: &Path) -> io::Result<()> {
    let is_ample = || free_inodes(data).is_some_and(|free| free > 2 * NEEDED);
    for spare in spares(data).filter(|spare| !spare.exists()).take_while(|_| is_ample()) {
        fs::create_dir_all(data.join(DIR))?;
        File::create(spare)?;
    }
    Ok(())
}

fn spares(data: &Path) -> impl Iterator<Item = PathBuf> {
    (0..SPARES).map(move |number| data.join(format!("{DIR}/{number}")))
}

/// Counts free inodes. Returns `None` on a file system with no fixed number, such as btrfs.
fn free_inodes(data: &Path) -> Option<u64> {
    let stats = rustix::fs::statvfs(data).ok()?;
    (stats.f_files > 0).then_some(stats.f_favail)
}
