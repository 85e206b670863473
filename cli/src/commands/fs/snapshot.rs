//! `basalt fs snapshot`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use basalt_client::{
    Difference, DifferenceKind, DirectorySnapshot, FileSystem, SnapshotRoot, SnapshotSchedule,
};
use clap::{Subcommand, value_parser};
use futures::TryStreamExt;
use serde_json::json;

use super::escaped;
use crate::commands::undo::to_the_second;
use basalt_local::text::write_json;

/// In the place of a snapshot's name, this stands for the directory as it is now.
const NOW: &str = ".";

#[derive(Debug, Subcommand)]
pub enum SnapshotCommand {
    /// Take a snapshot of a directory, and print where it can be read
    Create {
        #[arg(value_name = "DIR")]
        path: String,
        /// By default, it is made from the time
        name: Option<String>,
    },
    /// List a directory's snapshots, the oldest first, or the directories that may have any
    List {
        /// One JSON object a line
        #[arg(long)]
        json: bool,
        #[arg(value_name = "DIR")]
        path: Option<String>,
    },
    /// Print what was created (+), deleted (-), modified (M) and renamed (R)
    Diff {
        /// One JSON object a difference
        #[arg(long)]
        json: bool,
        #[arg(value_name = "DIR")]
        path: String,
        /// A snapshot, or . for the directory as it is now
        #[arg(value_name = "FROM")]
        taken: String,
        /// The same
        #[arg(value_name = "TO", default_value = NOW)]
        also_taken: String,
    },
    /// Delete a snapshot for good
    Drop {
        #[arg(value_name = "DIR")]
        path: String,
        #[arg(value_name = "NAME")]
        taken: String,
    },
    /// Rename a snapshot; a schedule that took it will no longer drop it
    Rename {
        #[arg(value_name = "DIR")]
        path: String,
        #[arg(value_name = "NAME")]
        taken: String,
        new_name: String,
    },
    /// Let a directory's owner, and Hadoop's clients, take snapshots of it
    Allow {
        #[arg(value_name = "DIR")]
        path: String,
    },
    /// Take that back, once the directory has no snapshots or schedules
    Disallow {
        #[arg(value_name = "DIR")]
        path: String,
    },
    /// Have the cluster take snapshots regularly, and drop the oldest of them
    Schedule {
        #[arg(value_name = "DIR")]
        path: String,
        /// The start of the snapshots' names; a schedule of this name is replaced
        name: String,
        /// The time between snapshots, as in 15m or 1d
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        every: Duration,
        /// How many snapshots to keep
        #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
        keep: u32,
    },
    /// Remove a schedule, and keep the snapshots that it has taken
    Unschedule {
        #[arg(value_name = "DIR")]
        path: String,
        name: String,
    },
}

impl SnapshotCommand {
    pub fn path(&mut self) -> Option<&mut String> {
        match self {
            Self::List { path, .. } => path.as_mut(),
            Self::Create { path, .. }
            | Self::Diff { path, .. }
            | Self::Drop { path, .. }
            | Self::Rename { path, .. }
            | Self::Allow { path }
            | Self::Disallow { path }
            | Self::Schedule { path, .. }
            | Self::Unschedule { path, .. } => Some(path),
        }
    }
}

pub async fn run(fs: &FileSystem, command: SnapshotCommand, out: &mut impl Write) -> Result<()> {
    use SnapshotCommand::*;
    match command {
        Create { path, name } => {
            let snapshot = fs.create_snapshot(&path, &name.unwrap_or_default()).await?;
            writeln!(out, "{}", escaped(&snapshot.path))?
        }
        List { json, path: Some(path) } => {
            fs.snapshots(&path).await?.iter().try_for_each(|it| write_snapshot(it, json, out))?
        }
        List { json, path: None } => {
            fs.snapshot_roots().await?.iter().try_for_each(|it| write_root(it, json, out))?
        }
        Diff { json, path, taken, also_taken } => {
            let [from, to] =
                [&*taken, &*also_taken].map(|name| if name == NOW { "" } else { name });
            let mut differences = fs.diff_snapshots(&path, from, to);
            while let Some(difference) = differences.try_next().await? {
                write_difference(&difference, json, out)?;
            }
        }
        Drop { path, taken } => fs.drop_snapshot(&path, &taken).await?,
        Rename { path, taken, new_name } => fs.rename_snapshot(&path, &taken, &new_name).await?,
        Allow { path } => fs.allow_snapshots(&path, true).await?,
        Disallow { path } => fs.allow_snapshots(&path, false).await?,
        Schedule { path, name, every, keep } => {
            fs.schedule_snapshots(&path, &name, every, keep).await?
        }
        Unschedule { path, name } => fs.unschedule_snapshots(&path, &name).await?,
    }
    Ok(())
}

fn write_snapshot(snapshot: &DirectorySnapshot, json: bool, out: &mut impl Write) -> Result<()> {
    let DirectorySnapshot { id, name, path, schedule, .. } = snapshot;
    let taken = to_the_second(snapshot.created);
    if json {
        let object = json!({ "snapshot": name, "path": path, "id": id, "taken": taken, "schedule": schedule });
        return Ok(write_json(out, &object)?);
    }
    let schedule = schedule.as_deref().map(|name| format!("\t{}", escaped(name)));
    Ok(writeln!(out, "{}\t{taken}{}", escaped(name), schedule.unwrap_or_default())?)
}

fn write_root(root: &SnapshotRoot, json: bool, out: &mut impl Write) -> Result<()> {
    let SnapshotRoot { path, is_allowed, snapshots, schedules, .. } = root;
    if json {
        let schedules = Vec::from_iter(schedules.iter().map(|it| {
            json!({ "name": it.name, "every_seconds": it.every.as_secs_f64(), "keep": it.keep })
        }));
        let object = json!({ "path": path, "snapshots": snapshots, "allowed": is_allowed, "schedules": schedules });
        return Ok(write_json(out, &object)?);
    }
    write!(out, "{}\t{snapshots}\t{}", escaped(path), if *is_allowed { "allowed" } else { "-" })?;
    for SnapshotSchedule { name, every, keep, .. } in schedules {
        let every = humantime::format_duration(*every);
        write!(out, "\t{}: every {every}, keep {keep}", escaped(name))?;
    }
    Ok(writeln!(out)?)
}

fn write_difference(difference: &Difference, json: bool, out: &mut impl Write) -> Result<()> {
    let Difference { kind, path, is_dir, .. } = difference;
    let (mark, change, to) = match kind {
        DifferenceKind::Created => ('+', "created", None),
        DifferenceKind::Deleted => ('-', "deleted", None),
        DifferenceKind::Renamed(to) => ('R', "renamed", Some(to)),
        _ => ('M', "modified", None),
    };
    if json {
        let object = json!({ "change": change, "path": path, "to": to, "directory": is_dir });
        return Ok(write_json(out, &object)?);
    }
    let shown =
        |path: &str| if path.is_empty() { ".".into() } else { format!("./{}", escaped(path)) };
    let to = to.map(|to| format!(" -> {}", shown(to))).unwrap_or_default();
    Ok(writeln!(out, "{mark}\t{}{to}", shown(path))?)
}
