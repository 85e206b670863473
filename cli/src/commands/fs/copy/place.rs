//! A path on this machine or in the cluster, and what a copy does with either.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fmt, io};

use anyhow::{Context, Result, bail, ensure};
use basalt_client::{ErrorKind, FileStatus, FileSystem, MkdirOptions};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use walkdir::WalkDir;

use crate::commands::fs::names::{inside, last_name, means_directory};
use crate::commands::local::STDIO;

/// The cluster has no set-id bits.
const MODE_BITS: u32 = 0o1777;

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
    /// A pipe has none.
    pub attributes: Option<Attributes>,
}

pub enum Kind {
    File { length: Option<u64> },
    Directory,
    Link { target: String },
}

#[derive(Clone, Copy)]
pub struct Attributes {
    pub mode: u32,
    pub modified: SystemTime,
}

impl Place {
    pub fn cluster(fs: &FileSystem, path: &str) -> Self {
        Self::Cluster { fs: fs.clone(), path: path.into() }
    }

    pub fn is(&self, typed: &str) -> bool {
        matches!(self, Self::Local { path, is_typed: true } if path == typed)
    }

    /// `dir/.` has none, so that its entries are copied and not the directory.
    pub fn name(&self) -> Result<Option<&str>> {
        Ok(match self {
            Self::Local { path, .. } if self.is(STDIO) || ends_with(path, "/.") => None,
            Self::Local { path, .. } => {
                let name = path.file_name().map(|name| name.to_str());
                name.map(|name| name.with_context(|| format!("the name of {self} is not UTF-8")))
                    .transpose()?
            }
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
            Self::Local { .. } if self.is(STDIO) => Ok(Entry::pipe(self.clone())),
            Self::Local { path, is_typed } => Entry::local(path.clone(), *is_typed),
            Self::Cluster { fs, path } => Ok(Entry::cluster(fs, &fs.stat(path).await?)),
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
                .map_ok(move |status| Entry::cluster(&fs, &status))
                .err_into()
                .boxed()),
        }
    }

    /// Accepts a directory that exists. With a `mode`, others get no more than that while it is filled.
    pub async fn make_directory(&self, mode: Option<u32>) -> Result<()> {
        let mode = mode.map(|mode| mode | 0o700);
        match self {
            Self::Local { path, is_typed } => {
                // A link that an earlier copy has left must not lead this one out of the tree.
                ensure!(
                    *is_typed || !path.is_symlink(),
                    "{self} is a symbolic link, not a directory"
                );
                let made =
                    DirBuilder::new().recursive(true).mode(mode.unwrap_or(0o777)).create(path);
                made.with_context(|| format!("cannot make the directory {self}"))
            }
            Self::Cluster { fs, path } => {
                let options =
                    mode.into_iter().fold(MkdirOptions::new().parents(true), MkdirOptions::mode);
                Ok(fs.mkdir_with(path, options).await?)
            }
        }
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

    pub async fn give_directory(&self, attributes: Attributes) -> Result<()> {
        match self {
            Self::Local { path, .. } => File::open(path)
                .and_then(|directory| attributes.give_to(&directory))
                .with_context(|| format!("cannot set the mode and time of {self}")),
            Self::Cluster { fs, path } => {
                fs.set_times(path, Some(attributes.modified), None).await?;
                Ok(fs.set_mode(path, attributes.mode).await?)
            }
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
        Self { place, kind: Kind::File { length: None }, attributes: None }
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
        let (mode, modified) = (metadata.permissions().mode() & MODE_BITS, metadata.modified()?);
        Ok(Self { place, kind, attributes: Some(Attributes { mode, modified }) })
    }

    fn cluster(fs: &FileSystem, status: &FileStatus) -> Self {
        let kind = match status.link_target() {
            Some(target) => Kind::Link { target: target.into() },
            None if status.is_dir() => Kind::Directory,
            None => Kind::File { length: Some(status.len()) },
        };
        let attributes = Some(Attributes { mode: status.mode(), modified: status.modified() });
        Self { place: Place::cluster(fs, status.path()), kind, attributes }
    }

    pub fn is_dir(&self) -> bool {
        matches!(self.kind, Kind::Directory)
    }

    /// For a progress bar, if it can be told.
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

impl Attributes {
    pub fn give_to(self, file: &File) -> io::Result<()> {
        file.set_modified(self.modified)?;
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}

fn ends_with(path: &Path, end: &str) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes())
}
