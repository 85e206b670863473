//! Directories as prefixes.

use std::future::ready;
use std::time::{Duration, SystemTime};

use basalt_client::FileStatus;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::{self, Path, PathPart};
use object_store::{Error, ObjectMeta, Result};

use crate::errors::AtPath;
use crate::{BasaltStore, describe};

/// The end of the year 9999. Times much later than that do not fit an object's.
const LATEST: Duration = Duration::from_secs(253_402_300_799);

impl BasaltStore {
    /// The files and directories directly under `prefix`, which may be a file or missing.
    pub(crate) fn entries(&self, prefix: Path) -> BoxStream<'static, Result<(Path, FileStatus)>> {
        let directory = self.path(&prefix);
        let depth = |path: &str| path.split('/').filter(|name| !name.is_empty()).count();
        let listing = self.files.list(&directory).filter_map(move |entry| {
            ready(match entry.at(&prefix) {
                Ok(entry) if entry.link_target().is_some() => None,
                // A file lists as itself.
                Ok(entry) if depth(entry.path()) == depth(&directory) => None,
                Ok(entry) => Some(inside(&prefix, entry.name()).map(|location| (location, entry))),
                Err(Error::NotFound { .. }) => None,
                Err(error) => Some(Err(error)),
            })
        });
        listing.boxed()
    }

    pub(crate) fn objects_under(&self, prefix: Path) -> BoxStream<'static, Result<ObjectMeta>> {
        let start = (self.clone(), vec![self.entries(prefix)]);
        let objects = stream::try_unfold(start, |(store, mut listings)| async move {
            while let Some(listing) = listings.last_mut() {
                match listing.try_next().await? {
                    Some((prefix, entry)) if entry.is_dir() => listings.push(store.entries(prefix)),
                    Some((at, file)) => return Ok(Some((describe(at, &file), (store, listings)))),
                    None => drop(listings.pop()),
                }
            }
            Ok(None)
        });
        objects.boxed()
    }
}

fn inside(prefix: &Path, name: &str) -> Result<Path> {
    let bad = |source| path::Error::BadSegment { path: format!("{prefix}/{name}"), source };
    Ok(prefix.clone().join(PathPart::parse(name).map_err(bad)?))
}

pub fn modified(status: &FileStatus) -> SystemTime {
    status.modified().min(SystemTime::UNIX_EPOCH + LATEST)
}
