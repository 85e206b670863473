//! Backing files up. An image says what there is, and each file is then read by its id, so no rename
//! can hide one.

use std::cell::Cell;
use std::iter::Peekable;
use std::path::Path;

use anyhow::{Context, Result, bail};
use basalt_client::{Client, ErrorKind};
use basalt_proto::namenode::{FileStatus, GetAcl, GetXattrs, ImageEntry, Stat};
use basalt_proto::text::counted;
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::NamedTempFile;

use super::chunks::Copier;
use super::manifest::{Chunk, Entry, Item, Manifest};
use super::shelf::Shelf;
use super::tables::unless;
use super::{FILES_AT_ONCE, STAGING};
use crate::commands::image;
use crate::commands::output::note;
use crate::commands::records::{Reader, Writer};

/// A file that goes before it is read may have been replaced by others that the image lacks, as when a
/// job rewrites a directory. So the backup is then brought up to date from a new image.
const ROUNDS: usize = 3;
/// At a file that is cut or rewritten while it is read.
const ATTEMPTS: usize = 5;

/// Gives a manifest that starts with `tables`.
pub async fn copy(
    client: &Client,
    shelf: &Shelf,
    copier: &mut Copier,
    tables: &[Entry],
    mut previous: Option<Manifest>,
    skips_unreadable: bool,
) -> Result<NamedTempFile> {
    for rounds_left in (0..ROUNDS).rev() {
        let round = Round { client, copier, skips_unreadable, gone: Cell::new(0) };
        let manifest = round.run(shelf, tables, previous).await?;
        match round.gone.get() {
            0 => return Ok(manifest),
            gone if rounds_left == 0 => {
                note(&format!(
                    "{} went while being backed up, and may be left out",
                    counted(gone, "file")
                ));
                return Ok(manifest);
            }
            _ => (previous, copier.trusts) = (Some(Manifest::open(manifest.path())?), true),
        }
    }
    unreachable!("the last round returns")
}

struct Round<'a> {
    client: &'a Client,
    copier: &'a Copier,
    skips_unreadable: bool,
    gone: Cell<u64>,
}

impl Round<'_> {
    async fn run(
        &self,
        shelf: &Shelf,
        tables: &[Entry],
        previous: Option<Manifest>,
    ) -> Result<NamedTempFile> {
        let (saved, draft) = (shelf.draft()?, shelf.draft()?);
        image::save(self.client, saved.as_file()).await?;
        let image = Reader::<ImageEntry>::open(saved.path())?;
        let mut manifest = Writer::new(draft.reopen()?, image.head)?;
        tables.iter().try_for_each(|entry| manifest.add(entry))?;

        let mut previous = previous.into_iter().flatten().peekable();
        let is_staged = |entry: &ImageEntry| Path::new(&entry.path).starts_with(STAGING);
        let entries = image.filter(|entry| !entry.as_ref().is_ok_and(is_staged)).map(|entry| {
            let entry = ImageEntry { blocks: Vec::new(), ..entry? };
            let earlier = unchanged(&mut previous, &entry)?;
            anyhow::Ok(self.entry(entry, earlier))
        });
        let mut copies = std::pin::pin!(stream::iter(entries).try_buffered(FILES_AT_ONCE));
        while let Some(copy) = copies.next().await {
            copy?.iter().try_for_each(|entry| manifest.add(entry))?;
        }
        manifest.finish().map(|_| draft)
    }

    async fn entry(&self, entry: ImageEntry, earlier: Option<Vec<Chunk>>) -> Result<Option<Entry>> {
        let status = entry.status.clone().unwrap_or_default();
        let chunks = match earlier {
            _ if status.length == 0 && !status.is_open => Some(Vec::new()),
            Some(chunks) if self.copier.still_has(&chunks).await => Some(chunks),
            _ => None,
        };
        if let Some(chunks) = chunks {
            return Ok(Some(Entry::of(Item::File(entry), chunks)));
        }
        let path = entry.path.clone();
        match self.copy_or_successor(entry).await {
            Err(cause) if self.skips_unreadable && cause.is::<basalt_client::Error>() => {
                note(&format!("{path} is left out: {cause:#}"));
                Ok(Some(Entry::of(Item::Unreadable(path), Vec::new())))
            }
            copied => copied.with_context(|| format!("cannot back up {path}")),
        }
    }

    async fn copy_or_successor(&self, mut entry: ImageEntry) -> Result<Option<Entry>> {
        for _ in 0..ATTEMPTS {
            let status = entry.status.get_or_insert_default();
            let path = by_id(status.id);
            match self.read(&path).await? {
                Reading::Whole(read, chunks) => {
                    let FileStatus { length, version, is_open, modified_ms, .. } = *read;
                    *status =
                        FileStatus { length, version, is_open, modified_ms, ..status.clone() };
                    return Ok(Some(Entry::of(Item::File(entry), chunks)));
                }
                Reading::Changed => {}
                Reading::Gone => {
                    self.gone.set(self.gone.get() + 1);
                    let Some(successor) = self.file_at(entry.path).await? else { return Ok(None) };
                    entry = successor;
                }
            }
        }
        bail!("it was cut or replaced each of the {ATTEMPTS} times that it was read")
    }

    async fn read(&self, path: &str) -> Result<Reading> {
        let Some(reader) = unless(ErrorKind::NotFound, self.client.files().open(path).await)?
        else {
            return Ok(Reading::Gone);
        };
        let (before, copied) = (reader.status().into_record(), self.copier.copy(&reader).await);
        // Appends leave what has been read as it was.
        Ok(match unless(ErrorKind::NotFound, self.client.ask(Stat { path: path.into() }).await)? {
            None => Reading::Gone,
            Some(now) if (now.cuts, now.rewrites) != (before.cuts, before.rewrites) => {
                Reading::Changed
            }
            Some(_) => Reading::Whole(before.into(), copied?),
        })
    }

    async fn file_at(&self, path: String) -> Result<Option<ImageEntry>> {
        let describe = async {
            let acl = self.client.ask(GetAcl { path: path.clone() }).await?;
            let Some(status) = acl.status.filter(|it| !it.is_directory && it.link.is_empty())
            else {
                return Ok(None);
            };
            let xattrs = self
                .client
                .ask(GetXattrs { path: path.clone(), ..GetXattrs::default() })
                .await?
                .xattrs;
            Ok(Some(ImageEntry {
                path,
                status: Some(status),
                acl: acl.entries,
                xattrs,
                ..ImageEntry::default()
            }))
        };
        describe.await.or_else(|cause: basalt_client::Error| match cause.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(None),
            _ => Err(cause.into()),
        })
    }
}

enum Reading {
    Whole(Box<FileStatus>, Vec<Chunk>),
    Changed,
    Gone,
}

fn by_id(id: u64) -> String {
    format!("/.reserved/.inodes/{id}")
}

/// The chunks of `entry` in the previous manifest, which is in the same order, if they are still right.
fn unchanged(
    previous: &mut Peekable<impl Iterator<Item = Result<Entry>>>,
    entry: &ImageEntry,
) -> Result<Option<Vec<Chunk>>> {
    let is_ahead = |earlier: &Result<Entry>| matches!(earlier, Ok(Entry { item: Some(Item::File(it)), .. }) if it.path.split('/').gt(entry.path.split('/')));
    let contents = |it: &ImageEntry| {
        it.status.as_ref().filter(|it| !it.is_open).map(|it| (it.id, it.version, it.length))
    };
    while let Some(earlier) = previous.next_if(|earlier| !is_ahead(earlier)) {
        if let (Item::File(earlier), chunks) = earlier?.into_parts()?
            && contents(entry).is_some_and(|now| contents(&earlier) == Some(now))
        {
            return Ok(Some(chunks));
        }
    }
    Ok(None)
}
