//! Backing files up, from a snapshot of `/`. A cluster at version 1 has no snapshots, so there an
//! fsimage lists the files, and each is then read by its id.

use std::cell::Cell;
use std::collections::HashMap;
use std::iter::Peekable;

use anyhow::{Context, Result, ensure};
use basalt_client::ErrorKind;
use basalt_local::output::note;
use basalt_proto::layout::{path_by_id, path_by_ids};
use basalt_proto::namenode::{FileStatus, ImageEntry, ListSnapshotRoots, SnapshotRoot, Stat};
use futures::{TryStreamExt, stream};
use tempfile::NamedTempFile;

use crate::image::{self, Image};
use crate::manifest::{Chunk, Entry, Item, Manifest};
use crate::records::Writer;
use crate::run::{Run, unless};
use crate::temporary::is_temporary;
use crate::{FILES_AT_ONCE, ROUNDS};

/// The files as they were at one instant.
pub struct Tree {
    image: NamedTempFile,
    /// The snapshot that keeps them so, or 0.
    snapshot: u64,
    /// The copies of the files that were being written, by id.
    open: HashMap<u64, Entry>,
    /// The directories that have to do with users' snapshots, by id.
    roots: HashMap<u64, SnapshotRoot>,
    has_missed: Cell<bool>,
}

/// Gives a manifest that starts with `tables`.
pub async fn copy(
    run: &mut Run<'_>,
    tree: Option<Tree>,
    tables: &[Entry],
    mut previous: Option<Manifest>,
) -> Result<NamedTempFile> {
    if let Some(tree) = tree {
        let manifest = tree.copy(run, tables, previous).await?;
        // Files must not be taken for unreadable because someone has dropped the snapshot.
        let is_kept =
            run.client.files().snapshots("/").await?.iter().any(|it| it.id == tree.snapshot);
        ensure!(is_kept, "the backup's snapshot of / has been dropped");
        return Ok(manifest);
    }
    let mut rounds = 0;
    loop {
        let tree = Tree::list(run, 0).await?;
        let manifest = tree.copy(run, tables, previous).await?;
        rounds += 1;
        if !tree.has_missed.get() || rounds == ROUNDS {
            return Ok(manifest);
        }
        (previous, run.copier.trusts) = (Some(Manifest::open(manifest.path())?), true);
    }
}

impl Tree {
    /// Takes a snapshot. That may lack the ends of open files, so those are copied at once, before
    /// they can be truncated or deleted.
    pub async fn snapshot(run: &Run<'_>) -> Result<Self> {
        let snapshot = run.client.files().create_snapshot("/", &run.names.next()).await?;
        let (roots, tree) = (snapshot_roots(run).await?, Self::list(run, snapshot.id).await?);
        let was_open = |it: &ImageEntry| it.status.as_ref().is_some_and(|it| it.was_open);
        let open = tree.entries()?.filter(|entry| entry.as_ref().map_or(true, was_open));
        let copy =
            async |entry: ImageEntry| anyhow::Ok((id_of(&entry), tree.read(run, entry).await?));
        let copies = stream::iter(open).map_ok(copy).try_buffer_unordered(FILES_AT_ONCE);
        let open = copies.try_collect().await?;
        Ok(Self { open, roots, ..tree })
    }

    async fn list(run: &Run<'_>, snapshot: u64) -> Result<Self> {
        let image = run.repository.draft()?;
        image::save_from(run.client, snapshot, image.as_file()).await?;
        let (open, roots, has_missed) = Default::default();
        Ok(Self { image, snapshot, open, roots, has_missed })
    }

    fn entries(&self) -> Result<impl Iterator<Item = Result<ImageEntry>> + use<>> {
        let strip = |entry: ImageEntry| ImageEntry {
            status: entry.status.map(|status| FileStatus { snapshot: 0, ..status }),
            blocks: Vec::new(),
            ..entry
        };
        Ok(Image::open(self.image.path())?.map(move |entry| entry.map(strip)))
    }

    async fn copy(
        &self,
        run: &Run<'_>,
        tables: &[Entry],
        previous: Option<Manifest>,
    ) -> Result<NamedTempFile> {
        let draft = run.repository.draft()?;
        let mut manifest = Writer::new(draft.reopen()?, run.head)?;
        tables.iter().try_for_each(|entry| manifest.add(entry))?;

        let mut previous = previous.into_iter().flatten().peekable();
        let entries = self.entries()?.map(|entry| {
            let entry = entry?;
            let earlier = unchanged(&mut previous, &entry)?;
            anyhow::Ok(self.entry(run, entry, earlier))
        });
        let mut copies = std::pin::pin!(stream::iter(entries).try_buffered(FILES_AT_ONCE));
        while let Some(copy) = copies.try_next().await? {
            manifest.add(&copy)?;
            if let Some(Item::File(entry)) = copy.item
                && let Some(root) = self.roots.get(&id_of(&entry))
            {
                let root = SnapshotRoot { path: entry.path, ..root.clone() };
                manifest.add(&Entry::of(Item::SnapshotRoot(root), Vec::new()))?;
            }
        }
        manifest.finish().map(|_| draft)
    }

    async fn entry(
        &self,
        run: &Run<'_>,
        entry: ImageEntry,
        earlier: Option<Vec<Chunk>>,
    ) -> Result<Entry> {
        if let Some(copy) = self.open.get(&id_of(&entry)) {
            return Ok(copy.clone());
        }
        let is_empty = entry.status.as_ref().is_none_or(|it| it.length == 0 && !it.is_open);
        match earlier {
            _ if is_empty => Ok(Entry::of(Item::File(entry), Vec::new())),
            Some(chunks) if run.copier.still_has(&chunks).await => {
                Ok(Entry::of(Item::File(entry), chunks))
            }
            _ => self.read(run, entry).await,
        }
    }

    async fn read(&self, run: &Run<'_>, mut entry: ImageEntry) -> Result<Entry> {
        let status = entry.status.get_or_insert_default();
        let live = match self.snapshot == 0 || status.was_open {
            true => read_live(run, status).await?,
            false => None,
        };
        let copied = match live {
            Some(copied) => {
                // A manifest keeps `was_open` only for a file whose end it may lack.
                status.is_open |= std::mem::take(&mut status.was_open);
                copied
            }
            None if self.snapshot == 0 => {
                self.has_missed.set(true);
                return Ok(Entry::of(Item::Vanished(entry.path), Vec::new()));
            }
            None => match run.client.files().open(&path_by_ids(status.id, self.snapshot)).await {
                Ok(reader) => run.copier.copy(&reader).await,
                Err(cause) => Err(cause.into()),
            },
        };
        match copied {
            Ok(chunks) => {
                status.length = chunks.iter().map(|chunk| chunk.length).sum();
                Ok(Entry::of(Item::File(entry), chunks))
            }
            Err(cause) => (run.leave_out(entry.path.clone(), cause))
                .with_context(|| format!("cannot back up {}", entry.path)),
        }
    }
}

/// Copies a file as far as it is flushed now, unless it has been deleted, truncated or rewritten
/// since it was `listed`. The outer error is the name nodes', and says nothing about the file.
async fn read_live(run: &Run<'_>, listed: &FileStatus) -> Result<Option<Result<Vec<Chunk>>>> {
    let path = path_by_id(listed.id);
    let continues = |now: FileStatus| (now.cuts, now.rewrites) == (listed.cuts, listed.rewrites);
    let copied = match run.client.files().open(&path).await {
        Ok(reader) if !continues(reader.status().into_record()) => return Ok(None),
        Ok(reader) => run.copier.copy(&reader).await,
        Err(cause) => Err(cause.into()),
    };
    let now = unless(ErrorKind::NotFound, run.client.ask(Stat { path }).await)?;
    Ok(now.map_or(copied.is_ok(), continues).then_some(copied))
}

/// The directories that allow snapshots, or have schedules or snapshots other than backups' own.
async fn snapshot_roots(run: &Run<'_>) -> Result<HashMap<u64, SnapshotRoot>> {
    let (mut roots, mut after) = (HashMap::new(), 0);
    loop {
        let page = run.client.ask(ListSnapshotRoots { after }).await?;
        for mut root in page.roots {
            if root.path == "/" {
                root.snapshots = 0;
                for snapshot in run.client.files().snapshots("/").await? {
                    if !is_temporary(&snapshot.name) {
                        root.snapshots += 1;
                    } else if !snapshot.name.starts_with(run.names.own()) {
                        note(&format!("another backup is using, or has left, {}", snapshot.path));
                    }
                }
            }
            if root.is_allowed || root.snapshots > 0 || !root.schedules.is_empty() {
                roots.insert(root.directory, root);
            }
        }
        after = page.resume;
        if after == 0 {
            return Ok(roots);
        }
    }
}

fn id_of(entry: &ImageEntry) -> u64 {
    entry.status.as_ref().map_or(0, |status| status.id)
}

/// Returns the chunks of `entry` from the previous manifest, if the file is unchanged. Both are in
/// the same order.
fn unchanged(
    previous: &mut Peekable<impl Iterator<Item = Result<Entry>>>,
    entry: &ImageEntry,
) -> Result<Option<Vec<Chunk>>> {
    let is_ahead = |earlier: &Result<Entry>| match earlier {
        Ok(Entry { item: Some(Item::File(it)), .. }) => {
            it.path.split('/').gt(entry.path.split('/'))
        }
        _ => false,
    };
    let contents = |it: &ImageEntry| {
        it.status
            .as_ref()
            .filter(|it| !it.is_open && !it.was_open)
            .map(|it| (it.id, it.version, it.length, it.changed_ms))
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
