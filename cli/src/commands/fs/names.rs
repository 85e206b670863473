//! `mkdir`, `mv` and `rm`, and what a destination means.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use basalt_client::{Error, ErrorKind, FileSystem, MkdirOptions, RenameOptions};

use super::escaped;

pub async fn make_directory(
    fs: &FileSystem,
    path: &str,
    parents: bool,
    mode: Option<u32>,
) -> Result<()> {
    // As with mkdir(1), the mode does not apply to the parents.
    let parent = Path::new(path).parent().and_then(Path::to_str);
    if let Some(parent) = parent.filter(|it| parents && mode.is_some() && !it.is_empty()) {
        fs.mkdir_all(parent).await?;
    }
    let options = mode.into_iter().fold(MkdirOptions::new().parents(parents), MkdirOptions::mode);
    Ok(fs.mkdir_with(path, options).await?)
}

pub async fn rename(fs: &FileSystem, paths: &[String], to: &str, force: bool) -> Result<()> {
    let goes_inside = means_directory(fs, to).await?;
    check_destination(to, goes_inside, paths.iter().map(|path| Some(last_name(path))))?;
    for from in paths {
        let to = if goes_inside { inside(to, last_name(from)) } else { to.to_owned() };
        fs.rename_with(from, &to, RenameOptions::new().overwrite(force)).await?;
    }
    Ok(())
}

/// Refuses sources with these names if one would take another's place.
pub fn check_destination<'a>(
    destination: impl Display,
    is_directory: bool,
    names: impl ExactSizeIterator<Item = Option<&'a str>>,
) -> Result<()> {
    let (count, mut seen) = (names.len(), HashSet::new());
    ensure!(
        is_directory || count == 1,
        "{destination} is not a directory, and there are {count} sources"
    );
    for name in names.flatten() {
        ensure!(seen.insert(name), "two of the sources are called {name}");
    }
    Ok(())
}

pub async fn remove(
    fs: &FileSystem,
    path: &str,
    recursive: bool,
    skip_trash: bool,
    out: &mut impl Write,
) -> Result<()> {
    // Without -r, a directory with entries is left for the delete to refuse.
    if !skip_trash && (fs.stat(path).await?.entries() == 0 || recursive) {
        let moved = fs.move_to_trash(path).await;
        let moved = moved.map_err(|cause| match cause.kind() {
            ErrorKind::SnapshotConflict => with_advice(cause),
            _ => anyhow!("{cause}; --skip-trash deletes for good"),
        })?;
        if let Some(place) = moved {
            // A closed pipe must not end the deleting early. Other failures show at the last flush.
            let _ = writeln!(out, "moved to {}", escaped(&place));
            return Ok(());
        }
    }
    if recursive { fs.remove_all(path).await } else { fs.remove(path).await }.map_err(with_advice)
}

/// Says what to do about snapshots that stop a delete.
fn with_advice(cause: Error) -> anyhow::Error {
    match cause.kind() {
        ErrorKind::SnapshotConflict => anyhow!(
            "{cause}; see `basalt fs snapshot list`, and first remove any schedule with \
             `basalt fs snapshot unschedule` and each snapshot with `basalt fs snapshot drop`"
        ),
        ErrorKind::ReadOnly => {
            anyhow!("{cause}; `basalt fs snapshot drop` deletes a whole snapshot")
        }
        _ => cause.into(),
    }
}

/// Whether a destination is a directory to go inside, as opposed to the new path itself.
pub async fn means_directory(fs: &FileSystem, path: &str) -> Result<bool> {
    match fs.stat(path).await {
        Ok(status) => Ok(status.is_dir() || path.ends_with('/')),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(path.ends_with('/')),
        Err(error) => Err(error.into()),
    }
}

pub fn inside(directory: &str, name: &str) -> String {
    format!("{}/{name}", directory.trim_end_matches('/'))
}

pub fn last_name(path: &str) -> &str {
    path.rsplit('/').find(|name| !name.is_empty()).unwrap_or_default()
}
