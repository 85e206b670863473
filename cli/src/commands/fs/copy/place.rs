//! A path on this machine or in the cluster, and what a copy does with either.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use anyhow::{Context, Result, bail, ensure};
use basalt_client::{ErrorKind, FileStatus, FileSystem, MkdirOptions};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use walkdir::WalkDir;

use super::attributes::Attributes;
use crate::commands::fs::names::{inside, last_name, means_directory};
use basalt_local::files::{STDIO, named_file, sync_parent};
use basalt_local::modes::{OWNER, UMASK};

#[derive(Clone)]
pub enum Place {
    /// If the user has typed the path, it may be a pipe or `-`, and a link there is followed.
    Local {
        path: PathBuf,
        is_typed: bool,
    },
    Cluster {
        fs: FileSystem,
        path: String,
    },
}

/// Something to copy.
pub struct Entry {
    pub place: Place,
    pub kind: Kind,
    /// A pipe or a local link has no attributes.
    pub attributes: Option<Attributes>,
    /// That of a file in the cluster.
    pub block_size: Option<u64>,
}

#[derive(PartialEq)]
pub enum Kind {
    File { length: Option<u64> },
    Directory,
    Link { target: String },
}

impl Place {
    pub fn cluster(fs: &FileSystem, path: &str) -> Self {
        Self::Cluster { fs: fs.clone(), path: path.into() }
    }

    pub fn is(&self, typed: &str) -> bool {
        matches!(self, Self::Local { path, is_typed: true } if path == typed)
    }

    /// Returns the last component. `dir/.` has none, so that only its entries are copied.
    pub fn name(&self) -> Result<Option<&str>> {
        Ok(match self {
            Self::Local { path, .. } if self.is(STDIO) || ends_with(path, "/.") => None,
            Self::Local { path, .. } => {
                let name = path.file_name().map(|name| name.to_str());
                name.map(|name| name.with_context(|| format!("the name of {self} is not UTF-8")))
                    .transpose()?
            }
            Self::Cluster { path, .. } if path.ends_with("/.") => None,
            Self::Cluster { path, .. } => Some(last_name(path)).filter(|name| !name.is_empty()),
        })
    }

    pub fn join(&self, name: &str) -> Self {
        match self {
            Self::Local { path, .. } => Self::Local { path: path.join(name), is_typed: false },
            Self::Cluster { fs, path } => Self::cluster(fs, &inside(path, name)),
        }
    }

    /// Whether `other` is this, or is below it.
    pub fn holds(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Cluster { path, .. }, Self::Cluster { path: other, .. })
            if Path::new(other).starts_with(path))
    }

    pub async fn means_directory(&self) -> Result<bool> {
        match self {
            Self::Local { path, .. } => {
                Ok(!self.is(STDIO) && (path.is_dir() || ends_with(path, "/")))
            }
            Self::Cluster { fs, path } => means_directory(fs, path).await,
        }
    }

    pub async fn describe(&self) -> Result<Entry> {
        match self {
            Self::Local { .. } if self.is(STDIO) => {
                let file = named_file(STDIO.as_ref());
                let attributes = file.map(|(path, it)| Attributes::local(path, &it)).transpose()?;
                Ok(Entry { attributes, ..Entry::pipe(self.clone()) })
            }
            Self::Local { path, is_typed } => Entry::local(path.clone(), *is_typed),
            Self::Cluster { fs, path } => {
                let directory = path.strip_suffix('.').filter(|rest| rest.ends_with('/'));
                Entry::cluster(fs, fs.stat(directory.unwrap_or(path)).await?).await
            }
        }
    }

    pub fn entries(&self) -> Result<BoxStream<'static, Result<Entry>>> {
        match self.clone() {
            Self::Local { path, .. } => {
                let unreadable = format!("cannot read {self}");
                let entries = path.read_dir().context(unreadable.clone())?;
                let entry = move |found: io::Result<fs::DirEntry>| {
                    Entry::local(found.with_context(|| unreadable.clone())?.path(), false)
                };
                Ok(stream::iter(entries.map(entry)).boxed())
            }
            Self::Cluster { fs, path } => Ok(fs
                .list(&path)
                .err_into()
                .and_then(move |status| {
                    let fs = fs.clone();
                    async move { Entry::cluster(&fs, status).await }
                })
                .boxed()),
        }
    }

    /// Accepts a directory that exists. The umask applies to `mode`.
    pub async fn make_directory(&self, mode: u32) -> Result<()> {
        match self {
            Self::Local { path, is_typed } => {
                // A link that an earlier copy has left must not lead this one out of the tree.
                ensure!(
                    *is_typed || !path.is_symlink(),
                    "{self} is a symbolic link, not a directory"
                );
                let made = DirBuilder::new().recursive(true).mode(mode).create(path);
                made.and_then(|()| sync_parent(&std::path::absolute(path)?))
                    .with_context(|| format!("cannot make the directory {self}"))
            }
            Self::Cluster { fs, path } => {
                let options = MkdirOptions::new().parents(true).mode(mode).umask(UMASK);
                Ok(fs.mkdir_with(path, options).await?)
            }
        }
    }

    /// Makes a directory writable by its owner again, after an earlier run gave it its final mode.
    pub async fn reopen_directory(&self) -> Result<()> {
        match self {
            Self::Local { path, .. } => match path.metadata()?.permissions().mode() {
                mode if mode & OWNER == OWNER => {}
                mode => fs::set_permissions(path, Permissions::from_mode(mode | OWNER))?,
            },
            Self::Cluster { fs, path } => match fs.stat(path).await?.mode() {
                mode if mode & OWNER == OWNER => {}
                mode => fs.set_mode(path, mode | OWNER).await?,
            },
        }
        Ok(())
    }

    pub async fn make_link(&self, target: &str, replace: bool) -> Result<()> {
        match self {
            Self::Local { .. } if self.is(STDIO) => bail!("a symbolic link has no bytes to print"),
            Self::Local { path, .. } => {
                if replace && path.symlink_metadata().is_ok_and(|existing| !existing.is_dir()) {
                    fs::remove_file(path).with_context(|| format!("cannot replace {self}"))?;
                }
                symlink(target, path).with_context(|| format!("cannot make the link {self}"))
            }
            Self::Cluster { fs, path } => match fs.symlink(target, path).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && replace => {
                    ensure!(!fs.stat(path).await?.is_dir(), "{self} is a directory");
                    fs.remove(path).await?;
                    Ok(fs.symlink(target, path).await.map(drop)?)
                }
                made => Ok(made.map(drop)?),
            },
        }
    }

    /// Applies the attributes of `source` to the existing directory or file.
    pub async fn finish(&self, source: &Attributes, preserve: bool) -> Result<()> {
        match self {
            Self::Local { path, .. } if preserve => File::open(path)
                .and_then(|copy| source.preserve_locally(&copy))
                .with_context(|| format!("cannot set the mode and time of {self}")),
            Self::Cluster { fs, path } if preserve || source.is_for_a_group() => {
                source.finish_in_cluster(fs, &fs.stat(path).await?, preserve).await
            }
            _ => Ok(()),
        }
    }

    /// What is there, if anything.
    pub async fn find(&self) -> Result<Option<Entry>> {
        match self {
            Self::Local { path, .. } if path.symlink_metadata().is_err() => Ok(None),
            Self::Local { .. } => self.describe().await.map(Some),
            Self::Cluster { fs, path } => match fs.stat(path).await {
                Err(missing) if missing.kind() == ErrorKind::NotFound => Ok(None),
                status => Entry::cluster(fs, status?).await.map(Some),
            },
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local { .. } if self.is(STDIO) => f.write_str("standard input"),
            Self::Local { path, .. } => path.display().fmt(f),
            Self::Cluster { path, .. } => f.write_str(path),
        }
    }
}

impl Entry {
    fn pipe(place: Place) -> Self {
        Self { place, kind: Kind::File { length: None }, attributes: None, block_size: None }
    }

    fn local(path: PathBuf, is_typed: bool) -> Result<Self> {
        let unreadable = || format!("cannot read {}", path.display());
        let metadata = if is_typed { path.metadata() } else { path.symlink_metadata() };
        let metadata = metadata.with_context(unreadable)?;
        let place = Place::Local { path: path.clone(), is_typed };
        let kind = if metadata.is_dir() {
            Kind::Directory
        } else if metadata.is_file() {
            Kind::File { length: Some(metadata.len()) }
        } else if metadata.is_symlink() {
            let target = path.read_link().with_context(unreadable)?.into_os_string().into_string();
            Kind::Link {
                target: target
                    .ok()
                    .with_context(|| format!("the target of {place} is not UTF-8"))?,
            }
        } else {
            ensure!(is_typed, "{place} is a pipe, a socket or a device, which cannot be copied");
            return Ok(Self::pipe(place));
        };
        let attributes = (!metadata.is_symlink()).then(|| Attributes::local(&path, &metadata));
        let attributes = attributes.transpose().with_context(unreadable)?;
        Ok(Self { place, kind, attributes, block_size: None })
    }

    async fn cluster(fs: &FileSystem, status: FileStatus) -> Result<Self> {
        let kind = match status.link_target() {
            Some(target) => Kind::Link { target: target.into() },
            None if status.is_dir() => Kind::Directory,
            None => Kind::File { length: Some(status.len()) },
        };
        let attributes = Some(Attributes::cluster(fs, &status).await?);
        let block_size = status.is_file().then(|| status.block_size());
        Ok(Self { place: Place::cluster(fs, status.path()), kind, attributes, block_size })
    }

    pub fn is_dir(&self) -> bool {
        matches!(self.kind, Kind::Directory)
    }

    /// Returns the total size for a progress bar, if it is known.
    pub async fn total_bytes(&self) -> Option<u64> {
        match (&self.kind, &self.place) {
            (Kind::File { length }, _) => *length,
            (Kind::Link { .. }, _) => Some(0),
            (Kind::Directory, Place::Cluster { fs, path }) => {
                Some(fs.summarize(path).await.ok()?.length)
            }
            (Kind::Directory, Place::Local { path, .. }) => {
                let found = WalkDir::new(path).into_iter().flatten().flat_map(|it| it.metadata());
                Some(found.filter(Metadata::is_file).map(|file| file.len()).sum())
            }
        }
    }
}

fn ends_with(path: &Path, end: &str) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes())
}
