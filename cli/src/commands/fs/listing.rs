//! `ls` and `stat`.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::SystemTime;

use anyhow::Result;
use basalt_client::{Access, BlockLocation, FileStatus, FileSystem};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::escaped;
use super::usage::Figures;
use super::walk::Walk;
use basalt_local::text::write_json;

pub const STICKY: u32 = 0o1000;

pub async fn list(
    fs: &FileSystem,
    path: &str,
    recursive: bool,
    figures: Figures,
    out: &mut impl Write,
) -> Result<()> {
    let (zone, mut walk) = (TimeZone::system(), Walk::inside(fs, path, recursive));
    while let Some(entry) = walk.next().await? {
        write_entry(&entry, figures, &zone, out)?;
    }
    Ok(())
}

pub fn write_entry(
    entry: &FileStatus,
    figures: Figures,
    zone: &TimeZone,
    out: &mut impl Write,
) -> io::Result<()> {
    if figures.json {
        return write_json(out, &to_json(entry));
    }
    let replicas = if entry.is_file() { entry.replication().to_string() } else { "-".into() };
    let (owner, group) = (escaped(entry.owner()), escaped(entry.group()));
    let (mode, length) = (mode(entry), figures.size(entry.len()));
    let (time, path) = (local_time(entry.modified(), zone, "%F %R"), escaped(entry.path()));
    let link = entry.link_target().map(|to| format!(" -> {}", escaped(to))).unwrap_or_default();
    writeln!(
        out,
        "{mode:<11} {replicas:>2} {owner:<10} {group:<10} {length:>12} {time} {path}{link}"
    )
}

pub async fn describe(
    fs: &FileSystem,
    path: &str,
    with_blocks: bool,
    json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let status = fs.stat(path).await?;
    let blocks =
        if with_blocks { fs.block_locations(path, 0..u64::MAX).await? } else { Vec::new() };
    if json {
        let mut object = to_json(&status);
        if with_blocks {
            let block = |it: &BlockLocation| json!({ "id": it.id, "offset": it.offset, "length": it.length, "holders": holders(it) });
            object["blocks"] = blocks.iter().map(block).collect();
        }
        return Ok(write_json(out, &object)?);
    }
    let time = |time| local_time(time, &TimeZone::system(), "%F %T %:z");
    let mut line = |label: &str, value: &dyn Display| writeln!(out, "{label:<13}{value}");
    line("path", &escaped(status.path()))?;
    if status.is_dir() {
        line(
            "type",
            &if status.is_snapshottable() { "directory, snapshottable" } else { "directory" },
        )?;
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
        let holders = holders(&block);
        let holders = if holders.is_empty() { "no known node".into() } else { holders.join(", ") };
        let (id, length, offset) = (block.id, block.length, block.offset);
        line("block", &format_args!("{id}: {length} bytes at {offset}, on {holders}"))?;
    }
    Ok(())
}

fn holders(block: &BlockLocation) -> Vec<String> {
    block.holders.iter().map(|holder| holder.address.to_string()).collect()
}

fn to_json(status: &FileStatus) -> Value {
    let time = |time| Timestamp::try_from(time).unwrap_or(Timestamp::MAX).to_string();
    let kind =
        status.link_target().map_or(if status.is_dir() { "directory" } else { "file" }, |_| "link");
    json!({
        "path": status.path(),
        "type": kind,
        "id": status.id(),
        "length": status.len(),
        "owner": status.owner(),
        "group": status.group(),
        "mode": format!("{:o}", status.mode()),
        "acl": status.has_acl(),
        "modified": time(status.modified()),
        "accessed": time(status.accessed()),
        "replication": status.is_file().then(|| status.replication()),
        "block_size": status.is_file().then(|| status.block_size()),
        "open": status.is_open(),
        "entries": status.is_dir().then(|| status.entries()),
        "target": status.link_target(),
        "snapshottable": status.is_snapshottable(),
    })
}

/// Formats the mode as `ls` does, with a plus for an ACL.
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
