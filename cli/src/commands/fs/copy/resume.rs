//! Marks a directory as an unfinished copy, so that repeating the command resumes it and does not
//! start another copy inside it.
//!
//! In the cluster the mark is an extended attribute. On this machine it is an empty file, which every
//! file system can hold.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use basalt_client::{BlockLocation, ErrorKind, FileSystem, MkdirOptions, XattrWrite};
use bytes::{Buf, Bytes};
use futures::TryStreamExt;
use xxhash_rust::xxh3::xxh3_64;

use super::place::Place;
use crate::commands::fs::transfer::Pieces;
use basalt_local::files::sync_parent;
use basalt_local::modes::UMASK;

const ATTRIBUTE: &str = "user.basalt.unfinished-copy";

/// The mark of an unfinished copy, which identifies the copy's source.
#[derive(Clone)]
pub struct Mark(String);

impl Mark {
    pub fn of(source: &Place) -> Result<Self> {
        let path = match source {
            Place::Local { path, .. } => path.canonicalize()?,
            Place::Cluster { path, .. } => Path::new(path).components().collect(),
        };
        Ok(Self(format!(
            ".basalt-unfinished-{:016x}",
            xxh3_64(path.as_os_str().as_encoded_bytes())
        )))
    }

    pub async fn is_on(&self, place: &Place) -> Result<bool> {
        match place {
            Place::Local { path, .. } => Ok(path.join(&self.0).is_file()),
            Place::Cluster { fs, path } => match fs.xattr(path, ATTRIBUTE).await {
                Err(passing) if passing.is_transient() => Err(passing.into()),
                found => Ok(found.is_ok_and(|mark| mark == self.0)),
            },
        }
    }

    /// Makes a marked directory and its parents, unless something is there. Says whether it did.
    /// The directory gets its name last, so it is never there without the mark.
    pub async fn make_directory(&self, place: &Place, mode: u32) -> Result<bool> {
        let draft = format!(".basalt-{:016x}", rand::random::<u64>());
        match place {
            Place::Local { path, .. } if path.symlink_metadata().is_ok() => Ok(false),
            Place::Local { path, .. } => {
                let make = || {
                    let path =
                        std::path::absolute(path)?.components().collect::<std::path::PathBuf>();
                    let draft = path.with_file_name(draft);
                    draft.parent().map_or(Ok(()), fs::create_dir_all)?;
                    DirBuilder::new().mode(mode).create(&draft)?;
                    File::create(draft.join(&self.0))?;
                    File::open(&draft)?.sync_all()?;
                    fs::rename(&draft, &path).and_then(|()| sync_parent(&path))
                };
                make().map(|()| true).with_context(|| format!("cannot make the directory {place}"))
            }
            Place::Cluster { fs, path } => match fs.stat(path).await {
                Err(missing) if missing.kind() == ErrorKind::NotFound => {
                    let made = self.make_in_cluster(fs, path, &draft, mode).await;
                    made.with_context(|| format!("cannot make the directory {place}"))
                }
                found => Ok(found.map(|_| false)?),
            },
        }
    }

    async fn make_in_cluster(
        &self,
        fs: &FileSystem,
        path: &str,
        draft: &str,
        mode: u32,
    ) -> Result<bool> {
        let parent = path.trim_end_matches('/').rsplit_once('/').map_or("", |(parent, _)| parent);
        let draft = format!("{parent}/{draft}");
        fs.mkdir_all(&format!("{parent}/")).await?;
        fs.mkdir_with(&draft, MkdirOptions::new().mode(mode).umask(UMASK)).await?;
        let name = async {
            let own = fs.overriding_modes();
            own.set_xattr(&draft, ATTRIBUTE, self.0.clone(), XattrWrite::Create).await?;
            fs.rename(&draft, path).await
        };
        let Err(cause) = name.await else { return Ok(true) };
        let _ = fs.remove(&draft).await;
        // Another copy may have made it meanwhile.
        if cause.kind() == ErrorKind::AlreadyExists { Ok(false) } else { Err(cause.into()) }
    }

    pub async fn remove_from(&self, place: &Place) -> Result<()> {
        match place {
            Place::Local { path, .. } => {
                let removed = fs::remove_file(path.join(&self.0));
                removed.and_then(|()| File::open(path)?.sync_all())?
            }
            Place::Cluster { fs, path } => {
                fs.overriding_modes().remove_xattr(path, ATTRIBUTE).await?
            }
        }
        Ok(())
    }
}

/// Whether two files consist of the very same finished blocks, so that neither needs to be read.
pub async fn share_all_blocks(a: &Place, b: &Place) -> Result<bool> {
    let (Place::Cluster { fs, path: a }, Place::Cluster { path: b, .. }) = (a, b) else {
        return Ok(false);
    };
    let (a, b) =
        tokio::try_join!(fs.block_locations(a, 0..u64::MAX), fs.block_locations(b, 0..u64::MAX))?;
    let identity = |block: &BlockLocation| (block.id, block.generation, block.length);
    let are_finished = a.iter().chain(&b).all(|block| !block.is_open);
    Ok(are_finished && a.iter().map(identity).eq(b.iter().map(identity)))
}

/// Whether two files have the same bytes, in whatever pieces those come.
pub async fn are_equal(mut files: [Pieces; 2]) -> Result<bool> {
    let mut held = [Bytes::new(), Bytes::new()];
    loop {
        for (held, file) in held.iter_mut().zip(&mut files) {
            while held.is_empty()
                && let Some(piece) = file.try_next().await?
            {
                *held = piece;
            }
        }
        let common = held[0].len().min(held[1].len());
        if common == 0 || held[0][..common] != held[1][..common] {
            return Ok(held.iter().all(Bytes::is_empty));
        }
        held.iter_mut().for_each(|held| held.advance(common));
    }
}
