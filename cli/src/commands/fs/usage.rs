//! The commands about space: `du`, `quota` and `df`.

use std::io::Write;

use anyhow::Result;
use basalt_client::{FileSystem, QuotaChange, Space, Summary};
use bytesize::ByteSize;
use clap::{ArgAction, Args, Subcommand};
use serde_json::json;

use super::{escaped, globs};
use basalt_local::text::write_json;

#[derive(Args, Clone, Copy, Debug)]
#[command(disable_help_flag = true)]
pub struct Figures {
    /// Print sizes as in 1.5 GiB
    #[arg(short, long, conflicts_with = "json")]
    human: bool,
    /// One JSON object a line
    #[arg(long)]
    pub json: bool,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
}

impl Figures {
    pub fn size(self, bytes: u64) -> String {
        if self.human { ByteSize(bytes).to_string() } else { bytes.to_string() }
    }
}

#[derive(Debug, Subcommand)]
pub enum UsageCommand {
    /// Print the bytes in each tree, before replication
    Du {
        /// Also print the bytes with replicas, the files and the directories
        #[arg(short, long)]
        long: bool,
        /// Also print the bytes that only snapshots hold
        #[arg(long)]
        snapshots: bool,
        #[command(flatten)]
        figures: Figures,
        #[arg(default_value = "/", value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Show a directory's quotas and their use, or set them
    Quota {
        /// The most files and directories, or none
        #[arg(long, value_name = "COUNT", value_parser = count)]
        names: Option<Limit>,
        /// The most bytes with replicas, as in 10GiB, or none
        #[arg(long, value_name = "SIZE", value_parser = size)]
        space: Option<Limit>,
        path: String,
    },
    /// Show the room on each data node, and on all that are alive
    Df {
        /// Print exact numbers of bytes
        #[arg(short, long, conflicts_with = "human")]
        bytes: bool,
        #[command(flatten)]
        figures: Figures,
    },
}

impl UsageCommand {
    pub fn paths(&mut self) -> &mut [String] {
        match self {
            Self::Du { paths, .. } => paths,
            Self::Quota { path, .. } => std::slice::from_mut(path),
            Self::Df { .. } => &mut [],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limit(Option<u64>);

fn count(typed: &str) -> Result<Limit> {
    Ok(Limit(if typed == "none" { None } else { Some(typed.parse()?) }))
}

fn size(typed: &str) -> Result<Limit, String> {
    Ok(Limit(if typed == "none" { None } else { Some(bytes(typed)?) }))
}

/// A plain number is exact, however large.
pub fn bytes(typed: &str) -> Result<u64, String> {
    typed.parse().or_else(|_| typed.parse().map(|ByteSize(bytes)| bytes))
}

pub async fn run(fs: &FileSystem, command: UsageCommand, out: &mut impl Write) -> Result<()> {
    match command {
        UsageCommand::Du { long, snapshots, figures, mut paths } => {
            globs::expand_all(fs, &mut paths).await?;
            for path in paths {
                let tree = fs.summarize(&path).await?;
                let Summary { length, replicated_length, files, directories, .. } = tree;
                if figures.json {
                    let object = json!({
                        "path": path,
                        "length": length,
                        "replicated_length": replicated_length,
                        "files": files,
                        "directories": directories,
                        "snapshot_length": tree.snapshot_length,
                        "snapshot_space": tree.snapshot_space,
                    });
                    write_json(out, &object)?;
                    continue;
                }
                write!(out, "{}\t", figures.size(length))?;
                if long {
                    write!(out, "{}\t{files}\t{directories}\t", figures.size(replicated_length))?;
                }
                if snapshots {
                    write!(out, "{}\t", figures.size(tree.snapshot_length))?;
                }
                writeln!(out, "{}", escaped(&path))?;
            }
        }
        UsageCommand::Quota { names: None, space: None, path } => {
            let tree = fs.summarize(&path).await?;
            let names = ("names", tree.files + tree.directories, tree.name_quota);
            let space = ("space", tree.replicated_length + tree.snapshot_space, tree.space_quota);
            for (label, used, quota) in [names, space] {
                let quota = quota.map_or("none".into(), |quota| quota.to_string());
                writeln!(out, "{label}\t{used}\t{quota}")?;
            }
            if tree.snapshot_space > 0 {
                writeln!(out, "snapshots\t{}", tree.snapshot_space)?;
            }
        }
        UsageCommand::Quota { names, space, path } => {
            let change =
                names.into_iter().fold(QuotaChange::new(), |change, names| change.names(names.0));
            let change = space.into_iter().fold(change, |change, space| change.space(space.0));
            fs.set_quota(&path, change).await?;
        }
        UsageCommand::Df { bytes, figures } => {
            disk_free(fs, Figures { human: !bytes, ..figures }, out).await?
        }
    }
    Ok(())
}

async fn disk_free(fs: &FileSystem, figures: Figures, out: &mut impl Write) -> Result<()> {
    let (nodes, total) = tokio::try_join!(fs.data_nodes(), fs.space())?;
    if figures.json {
        let nodes = nodes.iter().map(|node| {
            let [capacity, used, available] = [node.capacity, node.used, node.available].map(|it| node.alive.then_some(it));
            json!({ "address": node.address, "capacity": capacity, "used": used, "available": available })
        });
        let (nodes, Space { capacity, used, available, .. }) = (Vec::from_iter(nodes), total);
        let object = json!({ "capacity": capacity, "used": used, "available": available, "data_nodes": nodes });
        return Ok(write_json(out, &object)?);
    }
    let size = |bytes| figures.size(bytes);
    let mut row = |name: &str, [capacity, used, available]: [String; 3]| {
        writeln!(out, "{name:<24} {capacity:>15} {used:>15} {available:>15}")
    };
    row("data node", ["capacity", "used", "available"].map(String::from))?;
    for node in nodes {
        let known = [node.capacity, node.used, node.available].map(size);
        row(&escaped(&node.address), if node.alive { known } else { ["-"; 3].map(String::from) })?;
    }
    Ok(row("total", [total.capacity, total.used, total.available].map(size))?)
}
