//! `put`, `get` and `cp`: copying files and trees between this machine and the cluster.

mod attributes;
mod place;
mod resume;
mod tree;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use basalt_client::FileSystem;
use clap::{Args, value_parser};
use indicatif::ProgressBar;
use tokio_util::sync::CancellationToken;

use self::place::Place;
use self::resume::Mark;
use self::tree::Copier;
use super::names::check_destination;
use basalt_local::files::STDIO;
use basalt_local::interrupt::unless_interrupted;
use basalt_local::output::progress_in_bytes;

#[derive(Args, Clone, Copy, Debug)]
pub struct CopyOptions {
    /// Replace existing files
    #[arg(short, long)]
    force: bool,
    /// Copy directories with everything in them
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    /// Keep modes, ACLs and modification times
    #[arg(short, long)]
    preserve: bool,
    /// How many files to copy at once
    #[arg(short, long, value_name = "N", default_value_t = 16)]
    #[arg(value_parser = value_parser!(u16).range(1..=256))]
    jobs: u16,
    /// What `cp` was asked to give its copies.
    #[arg(skip)]
    pub block_size: Option<u64>,
}

pub async fn put(
    fs: &FileSystem,
    locals: Vec<PathBuf>,
    path: &str,
    options: CopyOptions,
) -> Result<()> {
    let sources = locals.into_iter().map(|local| Place::Local { path: local, is_typed: true });
    copy(sources.collect(), Place::cluster(fs, path), options).await
}

pub async fn get(
    fs: &FileSystem,
    paths: &[String],
    local: &Path,
    options: CopyOptions,
) -> Result<()> {
    ensure!(local != STDIO || paths.len() == 1, "cat writes several files to standard output");
    let sources = paths.iter().map(|path| Place::cluster(fs, path));
    copy(sources.collect(), Place::Local { path: local.into(), is_typed: true }, options).await
}

pub async fn within(
    fs: &FileSystem,
    paths: &[String],
    to: &str,
    options: CopyOptions,
) -> Result<()> {
    let sources = paths.iter().map(|path| Place::cluster(fs, path));
    copy(sources.collect(), Place::cluster(fs, to), options).await
}

async fn copy(sources: Vec<Place>, destination: Place, options: CopyOptions) -> Result<()> {
    let mut goes_inside = destination.means_directory().await?;
    if let ([source], true) = (&sources[..], goes_inside && options.recursive) {
        let is_unfinished = async || match Mark::of(source) {
            Ok(mark) => mark.is_on(&destination).await,
            // The error is reported below, when the source is described.
            Err(_) => Ok(false),
        };
        goes_inside = !is_unfinished().await?;
    }
    // What can be refused is refused before anything is copied.
    let names = sources.iter().map(Place::name).collect::<Result<Vec<_>>>()?;
    check_destination(&destination, goes_inside, names.iter().copied())?;
    let mut tops = Vec::new();
    for (source, name) in sources.iter().zip(names) {
        let entry = source.describe().await?;
        let target = match name {
            Some(name) if goes_inside => destination.join(name),
            None if goes_inside && !entry.is_dir() => {
                bail!("{destination} is a directory, and {source} has no name that a file can take")
            }
            _ => destination.clone(),
        };
        ensure!(options.recursive || !entry.is_dir(), "{source} is a directory; -r copies it");
        ensure!(
            !entry.is_dir() || !target.is(STDIO),
            "{source} is a directory, which needs a place to go"
        );
        ensure!(!source.holds(&target), "cannot copy {source} into itself");
        tops.push((entry, target));
    }

    let mut progress =
        if destination.is(STDIO) { ProgressBar::hidden() } else { progress_in_bytes(None) };
    if !progress.is_hidden() {
        let mut total = Some(0);
        for (entry, _) in &tops {
            total = total.zip(entry.total_bytes().await).map(|(total, more)| total + more);
        }
        progress = progress_in_bytes(total);
    }
    let stop = CancellationToken::new();
    unless_interrupted(&stop, Copier { options, progress, stop: stop.clone() }.copy_all(tops)).await
}
