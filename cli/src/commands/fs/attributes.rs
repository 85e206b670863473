//! The commands about what a file carries: times, replication, mode, owner and extended attributes.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::SystemTime;

use anyhow::Result;
use basalt_client::internal::XattrEncoding;
use basalt_client::{ErrorKind, FileSystem, XattrWrite};
use clap::Subcommand;
use jiff::Timestamp;

use super::mode::ModeChange;
use super::{Trees, escaped, globs};

#[derive(Debug, Subcommand)]
pub enum AttributeCommand {
    /// Set times, and make an empty file where there is none
    Touch {
        /// Set only the access time
        #[arg(short, long)]
        accessed: bool,
        /// Set only the modification time
        #[arg(short, long)]
        modified: bool,
        /// Use this time and not the present, as in 2024-06-01T12:00:00Z
        #[arg(short, long)]
        time: Option<Timestamp>,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Set how many replicas files ask for
    Setrep {
        replication: u32,
        #[command(flatten)]
        trees: Trees,
    },
    /// Change modes
    Chmod {
        /// Octal, or changes such as u+x,go-w
        #[arg(allow_hyphen_values = true)]
        mode: ModeChange,
        #[command(flatten)]
        trees: Trees,
    },
    /// Change owners or groups
    Chown {
        #[arg(value_name = "[OWNER][:GROUP]", value_parser = ownership)]
        ownership: (Option<String>, Option<String>),
        #[command(flatten)]
        trees: Trees,
    },
    /// Print extended attributes
    Getfattr {
        /// Only this one, as in user.colour
        #[arg(short, long)]
        name: Option<String>,
        /// How to write values: text, hex or base64
        #[arg(short, long, default_value = "text")]
        encoding: XattrEncoding,
        path: String,
    },
    /// Set or remove an extended attribute
    Setfattr {
        /// The one to set, as in user.colour
        #[arg(short, long, required_unless_present = "remove")]
        name: Option<String>,
        /// Text, 0x and hexadecimal, or 0s and base 64
        #[arg(short, long, allow_hyphen_values = true)]
        value: Option<String>,
        /// The one to remove
        #[arg(short = 'x', long, value_name = "NAME", conflicts_with_all = ["name", "value"])]
        remove: Option<String>,
        path: String,
    },
}

impl AttributeCommand {
    pub fn paths(&mut self) -> &mut [String] {
        match self {
            Self::Touch { paths, .. } => paths,
            Self::Setrep { trees, .. } | Self::Chmod { trees, .. } | Self::Chown { trees, .. } => {
                &mut trees.paths
            }
            Self::Getfattr { path, .. } | Self::Setfattr { path, .. } => std::slice::from_mut(path),
        }
    }
}

pub async fn run(fs: &FileSystem, command: AttributeCommand, out: &mut impl Write) -> Result<()> {
    match command {
        AttributeCommand::Touch { accessed, modified, time, paths } => {
            let time = time.map_or(Ok(SystemTime::now()), SystemTime::try_from)?;
            let [modified, accessed] =
                [modified || !accessed, accessed || !modified].map(|set| set.then_some(time));
            for typed in paths {
                let matches = globs::matches(fs, &typed).await?;
                for path in if matches.is_empty() { vec![typed] } else { matches } {
                    create_if_missing(fs, &path).await?;
                    fs.set_times(&path, modified, accessed).await?;
                }
            }
        }
        AttributeCommand::Setrep { replication, trees } => {
            let change =
                trees.change(fs, async |entry| match !entry.is_file() && trees.recursive {
                    true => Ok(()),
                    false => fs.set_replication(entry.path(), replication).await,
                });
            change.await?
        }
        AttributeCommand::Chmod { mode, trees } => {
            let change = trees.change(fs, async |entry| match entry.link_target() {
                Some(_) if trees.recursive => Ok(()),
                _ => fs.set_mode(entry.path(), mode.apply(entry.mode(), entry.is_dir())).await,
            });
            change.await?
        }
        AttributeCommand::Chown { ownership: (owner, group), trees } => {
            let (owner, group) = (owner.as_deref(), group.as_deref());
            trees.change(fs, async |entry| fs.set_owner(entry.path(), owner, group).await).await?
        }
        AttributeCommand::Getfattr { name, encoding, path } => {
            let found = match name {
                Some(name) => BTreeMap::from([(name.clone(), fs.xattr(&path, &name).await?)]),
                None => fs.xattrs(&path).await?,
            };
            for (name, value) in found {
                writeln!(out, "{}={}", escaped(&name), escaped(&encoding.encode(&value)))?;
            }
        }
        AttributeCommand::Setfattr { remove: Some(name), path, .. } => {
            fs.remove_xattr(&path, &name).await?
        }
        AttributeCommand::Setfattr { name, value, path, remove: None } => {
            let value = XattrEncoding::decode(&value.unwrap_or_default())?;
            fs.set_xattr(&path, &name.unwrap_or_default(), value, XattrWrite::CreateOrReplace)
                .await?
        }
    }
    Ok(())
}

/// This checks first, since creating needs write permission on the directory.
async fn create_if_missing(fs: &FileSystem, path: &str) -> basalt_client::Result<()> {
    match fs.stat(path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => match fs.create(path).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            created => created?.close().await,
        },
        found => found.map(drop),
    }
}

fn ownership(typed: &str) -> Result<(Option<String>, Option<String>), &'static str> {
    let (owner, group) = typed.split_once(':').unwrap_or((typed, ""));
    match [owner, group].map(|name| (!name.is_empty()).then(|| name.to_owned())) {
        [None, None] => Err("name an owner, a group or both"),
        [owner, group] => Ok((owner, group)),
    }
}
