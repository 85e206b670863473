//! `basalt fs`: files and directories.

mod copy;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use basalt_client::{Client, ErrorKind, FileStatus, FileSystem};
use clap::Subcommand;
use futures::TryStreamExt;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::text::Plain;

#[derive(Debug, Subcommand)]
pub enum FsCommand {
    /// Store a local file; it appears only once all of it is on disk
    Put {
        /// Replace an existing file
        #[arg(short, long)]
        force: bool,
        /// The local file, or - for standard input
        local: PathBuf,
        /// The new file, or a directory to put it in; missing parents are made
        path: String,
    },
    /// Copy a file to this machine
    Get {
        /// Replace an existing local file
        #[arg(short, long)]
        force: bool,
        path: String,
        /// The local file, a directory to put it in, or - for standard output
        local: PathBuf,
    },
    /// Write files to standard output
    Cat {
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// List directories: mode, replicas, owner, bytes, time and path
    Ls {
        /// List everything below as well
        #[arg(short = 'R', long)]
        recursive: bool,
        #[arg(default_value = "/", value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Make directories
    Mkdir {
        /// Make missing parents, and accept a directory that exists
        #[arg(short, long)]
        parents: bool,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Rename a file or directory
    Mv {
        /// Replace an existing file or empty directory
        #[arg(short, long)]
        force: bool,
        from: String,
        /// The new path, or a directory to move it into
        to: String,
    },
    /// Delete files and empty directories
    Rm {
        /// Delete directories with everything in them
        #[arg(short, short_alias = 'R', long)]
        recursive: bool,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Describe a file or directory
    Stat { path: String },
    /// Print the bytes in each tree, before replication
    Du {
        #[arg(default_value = "/", value_name = "PATH")]
        paths: Vec<String>,
    },
}

pub async fn run(client: &Client, command: FsCommand) -> Result<()> {
    let fs = &client.files();
    let mut out = BufWriter::new(io::stdout());
    match command {
        FsCommand::Put { force, local, path } => copy::put(fs, &local, &path, force).await?,
        FsCommand::Get { force, path, local } => copy::get(fs, &path, &local, force).await?,
        FsCommand::Cat { paths } => {
            for path in paths {
                copy::cat(fs, &path).await?;
            }
        }
        FsCommand::Ls { recursive, paths } => {
            for path in paths {
                list(fs, &path, recursive, &mut out).await?;
            }
        }
        FsCommand::Mkdir { parents, paths } => {
            for path in paths {
                if parents { fs.mkdir_all(&path).await? } else { fs.mkdir(&path).await? }
            }
        }
        FsCommand::Mv { force, from, mut to } => {
            if means_directory(fs, &to).await? {
                to = inside(&to, last_name(&from));
            }
            if force { fs.rename_over(&from, &to).await? } else { fs.rename(&from, &to).await? }
        }
        FsCommand::Rm { recursive, paths } => {
            for path in paths {
                if recursive { fs.remove_all(&path).await? } else { fs.remove(&path).await? }
            }
        }
        FsCommand::Stat { path } => describe(&fs.stat(&path).await?, &mut out)?,
        FsCommand::Du { paths } => {
            for path in paths {
                let length = fs.summarize(&path).await?.length;
                writeln!(out, "{length}\t{}", escaped(&path))?;
            }
        }
    }
    Ok(out.flush()?)
}

/// Whether a destination is a directory to go inside, as opposed to the new path itself.
async fn means_directory(fs: &FileSystem, path: &str) -> Result<bool> {
    match fs.stat(path).await {
        Ok(status) => Ok(status.is_dir() || path.ends_with('/')),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(path.ends_with('/')),
        Err(error) => Err(error.into()),
    }
}

fn inside(directory: &str, name: &str) -> String {
    format!("{}/{name}", directory.trim_end_matches('/'))
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').find(|name| !name.is_empty()).unwrap_or_default()
}

async fn list(fs: &FileSystem, path: &str, recursive: bool, out: &mut impl Write) -> Result<()> {
    let zone = TimeZone::system();
    let mut listings = vec![fs.list(path)];
    while let Some(listing) = listings.last_mut() {
        match listing.try_next().await {
            Ok(Some(entry)) => {
                let replicas =
                    if entry.is_dir() { "-".into() } else { entry.replication().to_string() };
                let (mode, owner, length) = (mode(&entry), escaped(entry.owner()), entry.len());
                let time = local_time(entry.modified(), &zone, "%F %R");
                let path = escaped(entry.path());
                writeln!(out, "{mode} {replicas:>2} {owner:<13} {length:>12} {time} {path}")?;
                if recursive && entry.is_dir() {
                    listings.push(fs.list(entry.path()));
                }
            }
            Ok(None) => drop(listings.pop()),
            // A directory may be deleted between its own line and its listing.
            Err(error) if error.kind() == ErrorKind::NotFound && listings.len() > 1 => {
                drop(listings.pop())
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn describe(status: &FileStatus, out: &mut impl Write) -> io::Result<()> {
    let mut line = |label: &str, value: &dyn std::fmt::Display| writeln!(out, "{label:<13}{value}");
    line("path", &escaped(status.path()))?;
    if status.is_dir() {
        line("type", &"directory")?;
    } else {
        line("type", &if status.is_open() { "file, being written" } else { "file" })?;
        line("length", &status.len())?;
        line("replication", &status.replication())?;
        line("block size", &status.block_size())?;
    }
    line("owner", &escaped(status.owner()))?;
    line("group", &escaped(status.group()))?;
    line("mode", &mode(status))?;
    line("modified", &local_time(status.modified(), &TimeZone::system(), "%F %T %:z"))?;
    line("id", &status.id())
}

fn mode(status: &FileStatus) -> String {
    let right = |(bit, letter)| if status.mode() & (0o400_u32 >> bit) == 0 { '-' } else { letter };
    let kind = if status.is_dir() { 'd' } else { '-' };
    std::iter::once(kind).chain("rwxrwxrwx".chars().enumerate().map(right)).collect()
}

fn local_time(time: SystemTime, zone: &TimeZone, format: &str) -> String {
    let time = Timestamp::try_from(time).unwrap_or(Timestamp::MAX);
    time.to_zoned_datetime(zone.clone()).strftime(format).to_string()
}

/// Keeps a name on its line and away from the terminal's controls.
fn escaped(name: &str) -> String {
    Plain(name.as_bytes()).to_string()
}
