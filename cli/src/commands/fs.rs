//! `basalt fs`: files and directories.

mod acl;
mod addresses;
mod attributes;
mod check;
mod copy;
mod globs;
pub mod listing;
mod mode;
mod names;
mod snapshot;
mod tail;
mod transfer;
pub mod usage;
mod walk;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use basalt_client::{ChecksumKind, FileStatus, FileSystem};
use clap::{Args, Subcommand};

use self::copy::CopyOptions;
use self::usage::Figures;
use self::walk::Walk;
use super::Target;
use basalt_local::output::{Aside, Output};
use basalt_local::text::Plain;

#[derive(Debug, Subcommand)]
pub enum FsCommand {
    /// Store local files; each appears only once all of it is on disk
    Put {
        #[command(flatten)]
        options: CopyOptions,
        /// What to store, or - for standard input
        #[arg(required = true, value_name = "LOCAL")]
        locals: Vec<PathBuf>,
        /// The copy, or a directory to put it in; missing parents are made
        path: String,
    },
    /// Add all of a local file to the end of a file, or nothing; a missing file is made
    Append {
        /// The local file, or - for standard input
        local: PathBuf,
        path: String,
    },
    /// Copy files to this machine
    Get {
        #[command(flatten)]
        options: CopyOptions,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
        /// The copy, a directory to put it in, or - for standard output
        local: PathBuf,
    },
    /// Copy files within the cluster; a copy shares its source's blocks
    Cp {
        #[command(flatten)]
        options: CopyOptions,
        /// Rewrite the files that have another block size, as in 128MiB
        #[arg(long, value_name = "SIZE", value_parser = usage::bytes)]
        block_size: Option<u64>,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
        /// The copy, or a directory to put it in; missing parents are made
        to: String,
    },
    /// Print the end of a file
    Tail(tail::TailArgs),
    /// Write files to standard output
    Cat {
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// List directories: mode, replicas, owner, group, bytes, time and path
    Ls {
        /// List everything below as well
        #[arg(short = 'R', long)]
        recursive: bool,
        #[command(flatten)]
        figures: Figures,
        #[arg(default_value = "/", value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Make directories
    Mkdir {
        /// Make missing parents, and accept a directory that exists
        #[arg(short, long)]
        parents: bool,
        /// The mode, in octal
        #[arg(short, long, value_parser = mode::octal)]
        mode: Option<u32>,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Rename files and directories
    Mv {
        /// Replace an existing file or empty directory
        #[arg(short, long)]
        force: bool,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
        /// The new path, or a directory to move it into
        to: String,
    },
    /// Move files and empty directories to the trash, which keeps them for a day
    Rm {
        /// Delete directories with everything in them
        #[arg(short, short_alias = 'R', long)]
        recursive: bool,
        /// Delete for good
        #[arg(long)]
        skip_trash: bool,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Cut files down to a length
    Truncate {
        /// In bytes, or as in 10MiB
        #[arg(value_parser = usage::bytes)]
        length: u64,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Move files' bytes to the end of another in the same directory, and delete them
    Concat {
        target: String,
        #[arg(required = true, value_name = "SOURCE")]
        sources: Vec<String>,
    },
    /// Describe files and directories
    Stat {
        /// Also list the file's blocks and their data nodes
        #[arg(short, long)]
        blocks: bool,
        /// One JSON object a path
        #[arg(long)]
        json: bool,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Print files' checksums, as HDFS would
    Checksum {
        /// The CRC of the bytes, which does not depend on the block size
        #[arg(long)]
        crc: bool,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// List the blocks that are short of replicas; fail if one has none
    Fsck {
        /// Have every replica read and verified first
        #[arg(long)]
        verify: bool,
        #[arg(default_value = "/")]
        path: String,
    },
    /// Take a file from its writer, and wait until it is closed
    RecoverLease { path: String },
    #[command(flatten)]
    Attribute(attributes::AttributeCommand),
    /// Print access control lists
    Getfacl(Trees),
    /// Change access control lists
    Setfacl {
        #[command(flatten)]
        edit: acl::AclEdit,
        #[command(flatten)]
        trees: Trees,
    },
    #[command(flatten)]
    Usage(usage::UsageCommand),
    /// Take, list, compare and drop snapshots of directories
    #[command(subcommand)]
    Snapshot(snapshot::SnapshotCommand),
}

#[derive(Debug, Args)]
pub struct Trees {
    /// Everything below as well
    #[arg(short = 'R', long)]
    recursive: bool,
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl FsCommand {
    /// Every argument that names something in the cluster.
    fn paths(&mut self) -> Vec<&mut String> {
        match self {
            Self::Put { path, .. }
            | Self::Append { path, .. }
            | Self::Tail(tail::TailArgs { path, .. })
            | Self::Fsck { path, .. }
            | Self::RecoverLease { path } => vec![path],
            Self::Get { paths, .. }
            | Self::Cat { paths }
            | Self::Ls { paths, .. }
            | Self::Mkdir { paths, .. }
            | Self::Rm { paths, .. }
            | Self::Truncate { paths, .. }
            | Self::Stat { paths, .. }
            | Self::Checksum { paths, .. }
            | Self::Getfacl(Trees { paths, .. })
            | Self::Setfacl { trees: Trees { paths, .. }, .. } => paths.iter_mut().collect(),
            Self::Cp { paths, to, .. }
            | Self::Mv { paths, to, .. }
            | Self::Concat { sources: paths, target: to } => paths.iter_mut().chain([to]).collect(),
            Self::Attribute(command) => command.paths().iter_mut().collect(),
            Self::Usage(command) => command.paths().iter_mut().collect(),
            Self::Snapshot(command) => Vec::from_iter(command.path()),
        }
    }

    /// Expands globs before anything is changed, so that a command never matches its own results.
    async fn expand_patterns(&mut self, fs: &FileSystem) -> Result<()> {
        match self {
            Self::Get { paths, .. }
            | Self::Cp { paths, .. }
            | Self::Cat { paths }
            | Self::Ls { paths, .. }
            | Self::Mv { paths, .. }
            | Self::Rm { paths, .. }
            | Self::Truncate { paths, .. }
            | Self::Concat { sources: paths, .. }
            | Self::Stat { paths, .. }
            | Self::Checksum { paths, .. } => globs::expand_all(fs, paths).await,
            Self::Tail(tail::TailArgs { path, .. })
            | Self::Fsck { path, .. }
            | Self::RecoverLease { path } => globs::expand_one(fs, path).await,
            _ => Ok(()),
        }
    }
}

impl Trees {
    async fn tops(&self, fs: &FileSystem) -> Result<Vec<String>> {
        let mut paths = self.paths.clone();
        globs::expand_all(fs, &mut paths).await.map(|()| paths)
    }

    async fn change(
        &self,
        fs: &FileSystem,
        change: impl AsyncFn(FileStatus) -> basalt_client::Result<()>,
    ) -> Result<()> {
        for path in self.tops(fs).await? {
            Walk::starting_with(fs, &path, self.recursive).await?.change(&change).await?;
        }
        Ok(())
    }
}

pub async fn run(target: &Target, mut command: FsCommand) -> Result<()> {
    let fs = addresses::connect(target, command.paths()).await?.files();
    let outcome = run_on(&fs, command).await;
    fs.finish_reports().await;
    outcome
}

async fn run_on(fs: &FileSystem, mut command: FsCommand) -> Result<()> {
    let mut out = Output::new();
    command.expand_patterns(fs).await?;
    match command {
        FsCommand::Put { options, locals, path } => copy::put(fs, locals, &path, options).await?,
        FsCommand::Get { options, paths, local } => copy::get(fs, &paths, &local, options).await?,
        FsCommand::Cp { mut options, block_size, paths, to } => {
            options.block_size = block_size;
            copy::within(fs, &paths, &to, options).await?
        }
        FsCommand::Append { local, path } => transfer::append(fs, &local, &path).await?,
        FsCommand::Tail(arguments) => tail::run(fs, arguments).await?,
        FsCommand::Cat { paths } => {
            for path in paths {
                transfer::print(&fs.open(&path).await?, 0).await?;
            }
        }
        FsCommand::Ls { recursive, figures, paths } => {
            for path in paths {
                listing::list(fs, &path, recursive, figures, &mut out).await?;
            }
        }
        FsCommand::Mkdir { parents, mode, paths } => {
            for path in paths {
                names::make_directory(fs, &path, parents, mode).await?;
            }
        }
        FsCommand::Mv { force, paths, to } => names::rename(fs, &paths, &to, force).await?,
        FsCommand::Rm { recursive, skip_trash, paths } => {
            for path in paths {
                names::remove(fs, &path, recursive, skip_trash, &mut out).await?;
            }
        }
        FsCommand::Truncate { length, paths } => {
            for path in paths {
                fs.truncate(&path, length).await?;
            }
        }
        FsCommand::Concat { target, sources } => fs.concat(&target, sources).await?,
        FsCommand::Stat { blocks, json, paths } => {
            for (number, path) in paths.iter().enumerate() {
                if number > 0 && !json {
                    writeln!(out)?;
                }
                listing::describe(fs, path, blocks, json, &mut out).await?;
            }
        }
        FsCommand::Checksum { crc, paths } => {
            let kind = if crc { ChecksumKind::CompositeCrc } else { ChecksumKind::Md5 };
            for path in paths {
                writeln!(out, "{}\t{}", fs.checksum(&path, kind).await?, escaped(&path))?;
            }
        }
        FsCommand::Fsck { verify, path } => {
            check::run(fs, &path, verify, &mut Aside(&mut out)).await?
        }
        FsCommand::RecoverLease { path } => fs.recover_lease(&path).await?,
        FsCommand::Attribute(command) => attributes::run(fs, command, &mut out).await?,
        FsCommand::Getfacl(trees) => acl::show(fs, trees, &mut out).await?,
        FsCommand::Setfacl { edit, trees } => {
            trees.change(fs, async |entry| edit.apply(fs, entry, trees.recursive).await).await?
        }
        FsCommand::Usage(command) => usage::run(fs, command, &mut out).await?,
        FsCommand::Snapshot(command) => snapshot::run(fs, command, &mut out).await?,
    }
    Ok(out.flush()?)
}

/// Escapes a name, so that it cannot break the line or send control codes to the terminal.
fn escaped(name: &str) -> String {
    Plain(name.as_bytes()).to_string()
}
