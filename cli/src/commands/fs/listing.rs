//! Walking trees, and showing what is in them.

use std::fmt::Display;
use std::io::Write;
use std::time::SystemTime;

use anyhow::Result;
use basalt_client::{Access, ErrorKind, FileStatus, FileSystem};
use futures::stream::{BoxStream, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::escaped;

pub const STICKY: u32 = 0o1000;
/// Changes that are under way together share the name nodes' syncs.
const CHANGES_AT_ONCE: usize = 64;

/// The entries of a directory, each followed by its own if the walk is recursive. A directory is
/// not listed until the entry after it is asked for.
pub struct Walk {
    fs: FileSystem,
    recursive: bool,
    listings: Vec<BoxStream<'static, basalt_client::Result<FileStatus>>>,
}

impl Walk {
    fn inside(fs: &FileSystem, path: &str, recursive: bool) -> Self {
        Self { fs: fs.clone(), recursive, listings: vec![fs.list(path).boxed()] }
    }

    /// `path` itself and, if recursive, everything below it.
    pub async fn starting_with(fs: &FileSystem, path: &str, recursive: bool) -> Result<Self> {
        let top = futures::stream::iter([Ok(fs.stat(path).await?)]);
        Ok(Self { fs: fs.clone(), recursive, listings: vec![top.boxed()] })
    }

    pub async fn next(&mut self) -> Result<Option<FileStatus>> {
        while let Some(listing) = self.listings.last_mut() {
            match listing.try_next().await {
                Ok(Some(entry)) => {
                    if self.recursive && entry.is_dir() {
                        self.listings.push(self.fs.list(entry.path()).boxed());
                    }
                    return Ok(Some(entry));
                }
                Ok(None) => {}
                // A directory may be deleted between its own entry and its listing.
                Err(error) if error.kind() == ErrorKind::NotFound && self.listings.len() > 1 => {}
                Err(error) => return Err(error.into()),
            }
            self.listings.pop();
        }
        Ok(None)
    }

    /// Changes a directory before listing it, since the change may be what allows that.
    pub async fn change(
        mut self,
        change: impl AsyncFn(FileStatus) -> basalt_client::Result<()>,
    ) -> Result<()> {
        let mut running = FuturesUnordered::new();
        while let Some(entry) = self.next().await? {
            if entry.is_dir() {
                change(entry).await?;
            } else {
                running.push(change(entry));
            }
            if running.len() == CHANGES_AT_ONCE {
                while running.try_next().await?.is_some() {}
            }
        }
        Ok(running.try_collect().await?)
    }
}

pub async fn list(
    fs: &FileSystem,
    path: &str,
    recursive: bool,
    out: &mut impl Write,
) -> Result<()> {
    let (zone, mut walk) = (TimeZone::system(), Walk::inside(fs, path, recursive));
    while let Some(entry) = walk.next().await? {
        let replicas = if entry.is_file() { entry.replication().to_string() } else { "-".into() };
        let (owner, group) = (escaped(entry.owner()), escaped(entry.group()));
        let (mode, length) = (mode(&entry), entry.len());
        let (time, path) = (local_time(entry.modified(), &zone, "%F %R"), escaped(entry.path()));
        let link = entry.link_target().map(|to| format!(" -> {}", escaped(to))).unwrap_or_default();
        writeln!(
            out,
            "{mode:<11} {replicas:>2} {owner:<10} {group:<10} {length:>12} {time} {path}{link}"
        )?;
    }
    Ok(())
}

pub async fn describe(
    fs: &FileSystem,
    path: &str,
    blocks: bool,
    out: &mut impl Write,
) -> Result<()> {
    let status = fs.stat(path).await?;
    let blocks = if blocks { fs.block_locations(path, 0..u64::MAX).await? } else { Vec::new() };
    let time = |time| local_time(time, &TimeZone::system(), "%F %T %:z");
    let mut line = |label: &str, value: &dyn Display| writeln!(out, "{label:<13}{value}");
    line("path", &escaped(status.path()))?;
    if status.is_dir() {
        line("type", &"directory")?;
        line("entries", &status.entries())?;
    } else if let Some(target) = status.link_target() {
        line("type", &"symbolic link")?;
        line("target", &escaped(target))?;
    } else {
        line("type", &if status.is_open() { "file, being written" } else { "file" })?;
        line("length", &status.len())?;
        line("replication", &status.replication())?;
        line("block size", &status.block_size())?;
    }
    line("owner", &escaped(status.owner()))?;
    line("group", &escaped(status.group()))?;
    line("mode", &format_args!("{} ({:o})", mode(&status), status.mode()))?;
    line("modified", &time(status.modified()))?;
    line("accessed", &time(status.accessed()))?;
    line("id", &status.id())?;
    for block in blocks {
        let holders: Vec<_> =
            block.holders.iter().map(|holder| holder.address.to_string()).collect();
        let holders = if holders.is_empty() { "no known node".into() } else { holders.join(", ") };
        let (id, length, offset) = (block.id, block.length, block.offset);
        line("block", &format_args!("{id}: {length} bytes at {offset}, on {holders}"))?;
    }
    Ok(())
}

/// As `ls` shows it, with a plus for an ACL.
fn mode(status: &FileStatus) -> String {
    let [owner, group, other] = [6, 3, 0].map(|shift| Access::from_bits(status.mode() >> shift));
    let kind = status.link_target().map_or(if status.is_dir() { 'd' } else { '-' }, |_| 'l');
    let mut text = format!("{kind}{owner}{group}{other}");
    if status.mode() & STICKY != 0 {
        text.pop();
        text.push(if other.contains(Access::EXECUTE) { 't' } else { 'T' });
    }
    text + if status.has_acl() { "+" } else { "" }
}

fn local_time(time: SystemTime, zone: &TimeZone, format: &str) -> String {
    let time = Timestamp::try_from(time).unwrap_or(Timestamp::MAX);
    time.to_zoned_datetime(zone.clone()).strftime(format).to_string()
}
