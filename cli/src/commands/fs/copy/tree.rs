//! One task walks the trees and makes directories, and others each copy a file.

use anyhow::{Context, Result, bail};
use basalt_client::{CreateOptions, ErrorKind, FileStatus, FileSystem};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::CopyOptions;
use super::attributes::Attributes;
use super::place::{Entry, Kind, Place};
use super::resume::{Mark, are_equal, share_all_blocks};
use crate::commands::fs::transfer::{self, Pieces};
use basalt_local::files::{Draft, Input, PRIVATE_MODE, USUAL_MODE};
use basalt_local::interrupt::until_stopped;
use basalt_local::modes::UMASK;

/// A directory gets its mode and time once its files are copied. This many are batched for that.
const WAITING_DIRECTORIES: usize = 1024;

#[derive(Clone)]
pub struct Copier {
    pub options: CopyOptions,
    pub progress: ProgressBar,
    pub stop: CancellationToken,
}

/// What the directory at the top of a copy was when the command began.
#[derive(Clone, Copy, PartialEq)]
enum Top {
    New,
    /// An earlier run of the same copy made it.
    Unfinished,
    /// An existing directory is merged into, and keeps its permissions unless `--preserve` is
    /// given.
    Other,
}

struct OpenDirectory {
    entries: BoxStream<'static, Result<Entry>>,
    copy: Place,
    /// This is `None` if the attributes are to be left as they are.
    attributes: Option<Attributes>,
}

#[derive(Default)]
struct Underway {
    /// The running file copies. Each returns its destination if that was already copied.
    files: JoinSet<Result<Option<Place>>>,
    directories: Vec<(Place, Attributes)>,
    found: Option<Place>,
    has_written: bool,
}

impl Copier {
    /// At the first failure, the files under way are given up. Those that are finished stay.
    pub async fn copy_all(self, tops: Vec<(Entry, Place)>) -> Result<()> {
        let (mut underway, mut marks, mut last) = (Underway::default(), Vec::new(), Vec::new());
        let copy = async {
            for (entry, target) in tops {
                let Some(attributes) = entry.attributes.clone().filter(|_| entry.is_dir()) else {
                    let start = self.start_file(entry, target, Top::Other, &mut underway);
                    until_stopped(&self.stop, start).await?;
                    continue;
                };
                let mark = Mark::of(&entry.place)?;
                let top = self.make_top(&mark, &target, &attributes).await?;
                until_stopped(&self.stop, self.walk(&entry, &target, top, &mut underway)).await?;
                marks.extend((top != Top::Other).then(|| (mark, target.clone())));
                last.extend(
                    (top != Top::Other || self.options.preserve).then_some((target, attributes)),
                );
            }
            until_stopped(&self.stop, self.finish(&mut underway)).await?;
            let is_repeat = marks.is_empty() && !underway.has_written;
            if let Some(found) = underway.found.as_ref().filter(|_| is_repeat) {
                bail!("{found} already exists, as does all the rest; -f replaces them");
            }
            // The marks are removed as late as possible. Removing a local one needs a writable
            // directory, and changes the directory's time.
            let is_local = |(top, _): &(Place, _)| matches!(top, Place::Local { .. });
            let local = last.extract_if(.., |it| is_local(it)).collect();
            underway.directories = last;
            self.finish(&mut underway).await?;
            for (mark, top) in marks {
                mark.remove_from(&top).await.with_context(|| format!("cannot finish {top}"))?;
            }
            underway.directories = local;
            self.finish(&mut underway).await
        };
        let outcome = copy.await;
        self.stop.cancel();
        while underway.files.join_next().await.is_some() {}
        outcome
    }

    async fn make_top(&self, mark: &Mark, target: &Place, source: &Attributes) -> Result<Top> {
        let mode = source.first_mode(true, self.options.preserve);
        if mark.make_directory(target, mode).await? {
            return Ok(Top::New);
        }
        target.make_directory(mode).await?;
        Ok(if mark.is_on(target).await? { Top::Unfinished } else { Top::Other })
    }

    async fn walk(
        &self,
        source: &Entry,
        copy: &Place,
        top: Top,
        underway: &mut Underway,
    ) -> Result<()> {
        let (entries, preserve) = (source.place.entries()?, self.options.preserve);
        let mut open = vec![OpenDirectory { entries, copy: copy.clone(), attributes: None }];
        while let Some(directory) = open.last_mut() {
            if let Some(entry) = directory.entries.try_next().await? {
                let copy =
                    directory.copy.join(entry.place.name()?.context("an entry has no name")?);
                let Some(attributes) = entry.attributes.clone().filter(|_| entry.is_dir()) else {
                    self.start_file(entry, copy, top, underway).await?;
                    continue;
                };
                copy.make_directory(attributes.first_mode(true, preserve)).await?;
                if preserve && top != Top::New {
                    copy.reopen_directory().await?;
                }
                let attributes = (preserve || top != Top::Other).then_some(attributes);
                open.push(OpenDirectory { entries: entry.place.entries()?, copy, attributes });
            } else if let Some(OpenDirectory { copy, attributes: Some(attributes), .. }) =
                open.pop()
            {
                underway.directories.push((copy, attributes));
                if underway.directories.len() == WAITING_DIRECTORIES {
                    self.finish(underway).await?;
                }
            }
        }
        Ok(())
    }

    async fn start_file(
        &self,
        entry: Entry,
        copy: Place,
        top: Top,
        underway: &mut Underway,
    ) -> Result<()> {
        underway.wait_for_fewer_than(self.options.jobs.into()).await?;
        let copier = self.clone();
        underway.files.spawn(async move {
            let CopyOptions { force, preserve, recursive, .. } = copier.options;
            if recursive && top != Top::New && !force && copier.is_copied(&entry, &copy).await? {
                if let (Kind::File { .. }, Some(source)) = (&entry.kind, &entry.attributes)
                    && (preserve || top == Top::Unfinished)
                {
                    copy.finish(source, preserve).await?;
                }
                return Ok(Some(copy));
            }
            match entry.kind {
                Kind::Link { target } => copy.make_link(&target, force).await?,
                _ => copier.write(entry, copy).await?,
            }
            Ok(None)
        });
        Ok(())
    }

    /// Whether `copy` already matches `source`. Anything else under that name may be someone's
    /// work, and only `-f` replaces it.
    async fn is_copied(&self, source: &Entry, copy: &Place) -> Result<bool> {
        // A pipe can be read only once.
        let is_pipe = source.kind == Kind::File { length: None };
        if is_pipe || copy.find().await?.is_none_or(|found| found.kind != source.kind) {
            return Ok(false);
        }
        if let Kind::Link { .. } = source.kind {
            return Ok(true);
        }
        if share_all_blocks(&source.place, copy).await? {
            self.progress.inc(source.total_bytes().await.unwrap_or(0));
            return Ok(true);
        }
        let both = [self.read_counted(source.place.clone()).await?, self.read(copy.clone()).await?];
        until_stopped(&self.stop, are_equal(both)).await
    }

    async fn read(&self, place: Place) -> Result<Pieces> {
        let open = async {
            Ok(match place {
                // Opening a pipe waits for its writer.
                Place::Local { path, .. } => {
                    transfer::of_local(spawn_blocking(move || Input::open(&path)).await??)
                }
                Place::Cluster { fs, path } => transfer::of_cluster(&fs.open(&path).await?, 0),
            })
        };
        until_stopped(&self.stop, open).await
    }

    async fn read_counted(&self, place: Place) -> Result<Pieces> {
        let progress = self.progress.clone();
        Ok(self.read(place).await?.inspect_ok(move |it| progress.inc(it.len() as u64)).boxed())
    }

    async fn write(&self, entry: Entry, copy: Place) -> Result<()> {
        let CopyOptions { force, preserve, .. } = self.options;
        let (path, is_typed) = match copy {
            Place::Cluster { fs, path } => return self.store(&entry, &fs, &path).await,
            Place::Local { path, is_typed } => (path, is_typed),
        };
        let (pieces, attributes) = (self.read_counted(entry.place).await?, entry.attributes);
        let mode = match &attributes {
            Some(_) if preserve => PRIVATE_MODE,
            Some(source) => source.first_mode(false, false),
            None => USUAL_MODE,
        };
        let start = if is_typed { Draft::through_as } else { Draft::at };
        let started = spawn_blocking(move || start(&path, force, mode));
        let draft = until_stopped(&self.stop, async { started.await? }).await?;
        until_stopped(&self.stop, transfer::download(pieces, &draft)).await?;
        let keep = move || {
            if let Some(source) = attributes.filter(|_| preserve && !draft.is_direct()) {
                let unwritable = || format!("cannot set the mode and time of {}", draft.name);
                source.preserve_locally(&draft.file).with_context(unwritable)?;
            }
            draft.keep()
        };
        spawn_blocking(keep).await?
    }

    async fn store(&self, entry: &Entry, fs: &FileSystem, path: &str) -> Result<()> {
        let CopyOptions { force, preserve, block_size, .. } = self.options;
        let (source, mut options) =
            (entry.attributes.as_ref(), CreateOptions::new().atomic(true).overwrite(force));
        if let Some(bytes) = block_size.or(entry.block_size) {
            options = options.block_size(bytes);
        }
        let (mut creator, mut replaced) = (fs.clone(), None);
        match source {
            Some(source) if preserve => {
                options = options.mode(source.first_mode(false, true));
                // An earlier run may have left a copy that is read-only.
                creator = fs.overriding_modes();
            }
            Some(source) => {
                if force && source.is_for_a_group() {
                    replaced = fs.stat(path).await.ok();
                }
                let kept = source.allowed_in(replaced.as_ref());
                options =
                    options.mode(source.first_mode(false, false)).umask(UMASK).keeping_rights(kept);
            }
            None => {}
        }
        let copy = match self.share(entry, &creator, path, options).await? {
            Some(copy) => copy,
            None => {
                let pieces = self.read_counted(entry.place.clone()).await?;
                let writer = creator.create_with(path, options).await?;
                transfer::upload(pieces, source.is_none(), writer, &self.stop).await?
            }
        };
        match source.filter(|_| replaced.is_none()) {
            Some(source) => source.finish_in_cluster(fs, &copy, preserve).await,
            None => Ok(()),
        }
    }

    /// Makes a copy that shares its source's blocks, unless the bytes have to be copied.
    async fn share(
        &self,
        source: &Entry,
        fs: &FileSystem,
        to: &str,
        options: CreateOptions,
    ) -> Result<Option<FileStatus>> {
        use ErrorKind::{FileBusy, RecoveryInProgress, Unsupported};
        let Place::Cluster { path: from, .. } = &source.place else { return Ok(None) };
        if self.options.block_size.is_some_and(|wanted| Some(wanted) != source.block_size) {
            return Ok(None);
        }
        let copy = match fs.copy(from, to, options).await {
            // The source is being written, or the cluster's upgrade is not finished.
            Err(refusal)
                if matches!(refusal.kind(), FileBusy | RecoveryInProgress | Unsupported) =>
            {
                return Ok(None);
            }
            copy => copy?,
        };
        self.progress.inc(copy.len());
        Ok(Some(copy))
    }

    async fn finish(&self, underway: &mut Underway) -> Result<()> {
        underway.wait_for_fewer_than(1).await?;
        for (directory, attributes) in std::mem::take(&mut underway.directories) {
            directory.finish(&attributes, self.options.preserve).await?;
        }
        Ok(())
    }
}

impl Underway {
    async fn wait_for_fewer_than(&mut self, files: usize) -> Result<()> {
        while self.files.len() >= files
            && let Some(copied) = self.files.join_next().await
        {
            let found = copied??;
            self.has_written |= found.is_none();
            self.found = self.found.take().or(found);
        }
        Ok(())
    }
}
