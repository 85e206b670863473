//! One task walks the trees and makes directories, and others each copy a file.

use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use basalt_client::CreateOptions;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::CopyOptions;
use super::place::{Attributes, Entry, Kind, Place};
use crate::commands::fs::transfer::{self, Pieces};
use crate::commands::interrupt::until_stopped;
use crate::commands::local::{Draft, Input};

/// A directory gets its mode and time once its files are there. This many wait for that together.
const WAITING_DIRECTORIES: usize = 1024;

#[derive(Clone)]
pub struct Copier {
    pub options: CopyOptions,
    pub progress: ProgressBar,
    pub stop: CancellationToken,
}

struct OpenDirectory {
    entries: BoxStream<'static, Result<Entry>>,
    copy: Place,
    attributes: Option<Attributes>,
}

#[derive(Default)]
struct Underway {
    files: JoinSet<Result<()>>,
    directories: Vec<(Place, Attributes)>,
}

impl Copier {
    /// At the first failure, the files under way are given up. Those that are finished stay.
    pub async fn copy_all(self, tops: Vec<(Entry, Place)>) -> Result<()> {
        let mut underway = Underway::default();
        let walk = async {
            for (entry, target) in tops {
                self.walk(entry, target, &mut underway).await?;
            }
            underway.finish().await
        };
        let outcome = until_stopped(&self.stop, walk).await;
        self.stop.cancel();
        while underway.files.join_next().await.is_some() {}
        outcome
    }

    async fn walk(&self, top: Entry, target: Place, underway: &mut Underway) -> Result<()> {
        let mut open = Vec::from_iter(self.begin(top, target, underway).await?);
        while let Some(directory) = open.last_mut() {
            if let Some(entry) = directory.entries.try_next().await? {
                let target =
                    directory.copy.join(entry.place.name()?.context("an entry has no name")?);
                open.extend(self.begin(entry, target, underway).await?);
            } else if let Some(OpenDirectory { copy, attributes: Some(attributes), .. }) =
                open.pop()
            {
                underway.directories.push((copy, attributes));
                if underway.directories.len() == WAITING_DIRECTORIES {
                    underway.finish().await?;
                }
            }
        }
        Ok(())
    }

    async fn begin(
        &self,
        entry: Entry,
        copy: Place,
        underway: &mut Underway,
    ) -> Result<Option<OpenDirectory>> {
        let attributes = entry.attributes.filter(|_| self.options.preserve);
        if entry.is_dir() {
            copy.make_directory(attributes.map(|kept| kept.mode)).await?;
            return Ok(Some(OpenDirectory { entries: entry.place.entries()?, copy, attributes }));
        }
        underway.wait_for_fewer_than(self.options.jobs.into()).await?;
        let copier = self.clone();
        underway.files.spawn(async move {
            match entry.kind {
                Kind::Link { target } => copy.make_link(&target, copier.options.force).await,
                _ => copier.write(copier.read(entry.place).await?, copy, attributes).await,
            }
        });
        Ok(None)
    }

    async fn read(&self, place: Place) -> Result<Pieces> {
        let open = async {
            Ok(match place {
                // Opening a pipe waits for its writer.
                Place::Local { path, .. } => transfer::of_local(
                    tokio::task::spawn_blocking(move || Input::open(&path)).await??,
                ),
                Place::Cluster { fs, path } => transfer::of_cluster(&fs.open(&path).await?, 0),
            })
        };
        let (pieces, progress) = (until_stopped(&self.stop, open).await?, self.progress.clone());
        Ok(pieces.inspect_ok(move |piece| progress.inc(piece.len() as u64)).boxed())
    }

    async fn write(
        &self,
        pieces: Pieces,
        place: Place,
        attributes: Option<Attributes>,
    ) -> Result<()> {
        let replace = self.options.force;
        match place {
            Place::Cluster { fs, path } => {
                let options = CreateOptions::new().atomic(true).overwrite(replace);
                let options = attributes.map_or(options, |kept| options.mode(kept.mode));
                transfer::upload(pieces, fs.create_with(&path, options).await?, &self.stop).await?;
                if let Some(kept) = attributes {
                    fs.overriding_modes().set_times(&path, Some(kept.modified), None).await?;
                }
                Ok(())
            }
            Place::Local { path, is_typed } => {
                let start = if is_typed { Draft::through } else { Draft::at };
                let started = tokio::task::spawn_blocking(move || start(&path, replace));
                let draft = until_stopped(&self.stop, async { started.await? }).await?;
                let attributes = attributes.filter(|_| !draft.is_direct());
                let unwritable = || format!("cannot set the mode and time of {}", draft.name);
                if attributes.is_some() {
                    draft
                        .file
                        .set_permissions(PermissionsExt::from_mode(0o600))
                        .with_context(unwritable)?;
                }
                until_stopped(&self.stop, transfer::download(pieces, &draft)).await?;
                attributes
                    .map_or(Ok(()), |kept| kept.give_to(&draft.file))
                    .with_context(unwritable)?;
                draft.keep()
            }
        }
    }
}

impl Underway {
    async fn wait_for_fewer_than(&mut self, files: usize) -> Result<()> {
        while self.files.len() >= files
            && let Some(copied) = self.files.join_next().await
        {
            copied??;
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        self.wait_for_fewer_than(1).await?;
        for (directory, attributes) in std::mem::take(&mut self.directories) {
            directory.give_directory(attributes).await?;
        }
        Ok(())
    }
}
