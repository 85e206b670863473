//! This machine's files, as commands read and write them.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{OFlags, fcntl_getfl, fstat};
use tempfile::TempPath;

/// Stands for standard input or output.
pub const STDIO: &str = "-";

pub struct Input {
    pub file: File,
    /// For messages.
    pub name: String,
    /// Unknown for a pipe or a device.
    pub length: Option<u64>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let name = if path == STDIO { "standard input".into() } else { path.display().to_string() };
        let unreadable = || format!("cannot read {name}");
        let file = if path == STDIO { duplicate(io::stdin()) } else { File::open(path) };
        let file = file.with_context(unreadable)?;
        ensure!(!fcntl_getfl(&file)?.contains(OFlags::WRONLY), "{name} is not open for reading");
        let metadata = file.metadata().with_context(unreadable)?;
        ensure!(!metadata.is_dir(), "{name} is a directory");
        Ok(Self { file, name, length: metadata.is_file().then_some(metadata.len()) })
    }
}

/// A file that gets its name only when it is kept, or else a pipe or device, which is written directly.
pub struct Draft {
    pub file: File,
    /// For messages.
    pub name: String,
    pending: Option<Pending>,
}

struct Pending {
    temporary: TempPath,
    target: PathBuf,
    replace: bool,
}

impl Draft {
    /// If `path` is a symbolic link, that stays, and what it points to is written.
    pub fn through(path: &Path, replace: bool) -> Result<Self> {
        let name =
            if path == STDIO { "standard output".into() } else { path.display().to_string() };
        let direct = |file: io::Result<File>| {
            let file = file.with_context(|| format!("cannot write {name}"))?;
            Ok(Self { file, name: name.clone(), pending: None })
        };
        match path.metadata() {
            // The standard library's handle would search all the bytes for line ends.
            _ if path == STDIO => direct(duplicate(io::stdout())),
            Ok(it) if is_standard_output(&it) => direct(duplicate(io::stdout())),
            Ok(it) if !it.is_file() && !it.is_dir() => {
                direct(File::options().write(true).open(path))
            }
            Ok(_) if path.is_symlink() => Self::at(&path.canonicalize()?, replace),
            _ => Self::at(path, replace),
        }
    }

    /// It will take the place of whatever has the name, unless that is a directory.
    pub fn at(path: &Path, replace: bool) -> Result<Self> {
        let name = path.display().to_string();
        let unwritable = |cause: io::Error| anyhow!("cannot write {name}: {cause}");
        let permissions = match path.symlink_metadata() {
            Ok(existing) if existing.is_dir() => bail!("{name} is a directory"),
            Ok(_) if !replace => bail!("{name} already exists; -f replaces it"),
            Ok(existing) if existing.is_file() => existing.permissions(),
            _ => Permissions::from_mode(0o666),
        };
        let target = std::path::absolute(path).map_err(unwritable)?;
        let directory = target.parent().unwrap_or(&target);
        directory.metadata().map_err(unwritable)?;
        let made = tempfile::Builder::new()
            .prefix(".basalt-")
            .permissions(permissions)
            .tempfile_in(directory);
        // The whole error would name the temporary file.
        let (file, temporary) = made.map_err(|cause| unwritable(cause.kind().into()))?.into_parts();
        Ok(Self { file, name, pending: Some(Pending { temporary, target, replace }) })
    }

    pub fn is_direct(&self) -> bool {
        self.pending.is_none()
    }

    pub fn keep(self) -> Result<()> {
        let Some(Pending { temporary, target, replace }) = self.pending else { return Ok(()) };
        let kept =
            if replace { temporary.persist(target) } else { temporary.persist_noclobber(target) };
        kept.map_err(|failure| anyhow!("cannot write {}: {}", self.name, failure.error))
    }
}

/// As /dev/stdout is, even when that leads to a file.
fn is_standard_output(file: &Metadata) -> bool {
    fstat(io::stdout())
        .is_ok_and(|output| (output.st_dev, output.st_ino) == (file.dev(), file.ino()))
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}
