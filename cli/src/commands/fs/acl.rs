//! `getfacl` and `setfacl`.

use std::io::Write;

use anyhow::Result;
use basalt_client::{AclEntry, AclKey, AclSubject, FileStatus, FileSystem};
use clap::Args;

use super::listing::STICKY;
use super::walk::Walk;
use super::{Trees, escaped};

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub struct AclEdit {
    /// Add or change entries, as in user:ann:rw-,default:group::r-x
    #[arg(short, long, value_name = "ENTRIES", value_delimiter = ',')]
    modify: Vec<AclEntry>,
    /// Remove entries, as in user:ann
    #[arg(short = 'x', long, value_name = "ENTRIES", value_delimiter = ',')]
    remove: Vec<AclKey>,
    /// Replace the ACL; name the owner, the group and others too
    #[arg(long, value_name = "ENTRIES", value_delimiter = ',')]
    set: Vec<AclEntry>,
    /// Remove all that the mode does not show
    #[arg(short = 'b', long)]
    remove_all: bool,
    /// Remove the default entries
    #[arg(short = 'k', long)]
    remove_default: bool,
}

pub async fn show(fs: &FileSystem, trees: Trees, out: &mut impl Write) -> Result<()> {
    for path in trees.tops(fs).await? {
        let mut walk = Walk::starting_with(fs, &path, trees.recursive).await?;
        while let Some(found) = walk.next().await? {
            let acl = fs.acl(found.path()).await?;
            let status = acl.status();
            for (label, name) in
                [("file", status.path()), ("owner", status.owner()), ("group", status.group())]
            {
                writeln!(out, "# {label}: {}", escaped(name))?;
            }
            if status.mode() & STICKY != 0 {
                writeln!(out, "# flags: --t")?;
            }
            for entry in acl.entries() {
                let (text, effective) = (escaped(&entry.to_string()), acl.effective(entry));
                match effective == entry.access {
                    true => writeln!(out, "{text}")?,
                    false => writeln!(out, "{text}\t#effective:{effective}")?,
                }
            }
            writeln!(out)?;
        }
    }
    Ok(())
}

impl AclEdit {
    /// In a recursive change, default entries are for the directories alone.
    pub async fn apply(
        &self,
        fs: &FileSystem,
        target: FileStatus,
        recursive: bool,
    ) -> basalt_client::Result<()> {
        let path = target.path();
        let suits = |key: &AclKey| !(key.is_default && recursive && !target.is_dir());
        let [modify, set] = [&self.modify, &self.set].map(|entries| {
            Vec::from_iter(entries.iter().filter(|entry| suits(&entry.key)).cloned())
        });
        let remove = Vec::from_iter(self.remove.iter().filter(|key| suits(key)).cloned());
        match self {
            Self { remove_all: true, .. } => remove_all(fs, path).await,
            Self { remove_default: true, .. } => fs.remove_default_acl(path).await,
            _ if !modify.is_empty() => fs.modify_acl(path, &modify).await,
            _ if !set.is_empty() => fs.set_acl(path, &set).await,
            _ if !remove.is_empty() => fs.remove_acl_entries(path, &remove).await,
            _ => Ok(()),
        }
    }
}

/// HDFS gives the group all that its entry says once the mask is gone. As with setfacl(1), the entry
/// is first cut down to what the mask allowed.
async fn remove_all(fs: &FileSystem, path: &str) -> basalt_client::Result<()> {
    let acl = fs.acl(path).await?;
    let find = |subject| {
        let key = AclKey { is_default: false, subject };
        acl.entries().iter().find(|entry| entry.key == key)
    };
    if let (Some(group), Some(mask)) = (find(AclSubject::OwningGroup), find(AclSubject::Mask)) {
        let narrowed = AclEntry { access: acl.effective(group), ..group.clone() };
        fs.modify_acl(path, &[narrowed, mask.clone()]).await?;
    }
    fs.remove_acl(path).await
}
