//! Edits to what an inode carries: owner, mode, times, replication, quotas, ACL and attributes.

use basalt_proto::namenode::{Event, EventKind, Xattr, Xattrs};
use basalt_proto::{Result, bail, error};

use super::totals::{self, UsageDelta};
use super::{Change, events, owners};
use crate::access::{STICKY, WRITE, acl};
use crate::commands::{ChangeAcl, ChangeXattr, SetAttributes, SetQuota};
use crate::records::File;
use crate::state::keys;

const MAX_XATTRS: usize = 32;

pub fn set(change: &mut Change, op: SetAttributes) -> Result<()> {
    let SetAttributes { path, mode, owner, group, modified_ms, accessed_ms, replication } = op;
    let (mut walk, caller) = (change.walk(&path)?, change.caller);
    let sets_rights = mode.is_some() || owner.is_some() || group.is_some();
    if sets_rights {
        caller.require_owner(&walk)?;
    }
    if !sets_rights || modified_ms.or(accessed_ms).is_some() || replication.is_some() {
        caller.require_on(WRITE, &walk)?;
    }
    if owner.as_ref().is_some_and(|owner| *owner != caller.name) {
        caller.require_superuser("give a file to another user")?;
    }
    if group.as_ref().is_some_and(|group| !caller.is_in(group)) {
        caller.require_superuser("give a file to a group without being in it")?;
    }

    let kinds = [
        (EventKind::Mode, mode.is_some()),
        (EventKind::Owner, owner.is_some() || group.is_some()),
        (EventKind::Times, modified_ms.or(accessed_ms).is_some()),
        (EventKind::Replication, replication.is_some()),
    ];
    let mut inode = walk.existing()?.clone();
    inode.changed_ms = change.now_ms;
    inode.mode = mode.unwrap_or(inode.mode);
    inode.owner = owner.unwrap_or(inode.owner);
    inode.group = group.unwrap_or(inode.group);
    inode.modified_ms = modified_ms.unwrap_or(inode.modified_ms);
    inode.accessed_ms = accessed_ms.unwrap_or(inode.accessed_ms);
    match replication {
        Some(replication) => {
            let file = File { replication, ..walk.file()? };
            UsageDelta { before: inode.totals(), after: file.totals() }.check(&walk, 0)?;
            let before = walk.file()?.replication;
            if before != replication {
                for (start, extent) in change.read().extents_from(inode.id, 0, usize::MAX)? {
                    // A snapshot that has the extent becomes an owner, and so keeps its replicas.
                    let key = keys::file_block(inode.id, start + extent.length());
                    if replication < before && change.is_in_snapshot(inode.id, &key)? {
                        change.put_versioned(inode.id, key, &extent)?;
                    }
                    owners::replace(change, extent.id, before, inode.id, replication)?;
                }
            }
            totals::store_file(change, &mut walk.ancestors, &mut inode, file)?;
        }
        None => change.put_inode(&inode)?,
    }
    for (kind, _) in kinds.into_iter().filter(|(_, is_set)| *is_set) {
        change.note(|| events::describing(kind, &walk.path, &inode));
    }
    Ok(())
}

pub fn set_quota(change: &mut Change, op: SetQuota) -> Result<()> {
    change.caller.require_superuser("set a quota")?;
    let walk = change.walk(&op.path)?;
    let mut inode = walk.existing()?.clone();
    let is_file =
        || error!(NotADirectory, "{} is a file, and only directories have quotas", walk.path);
    let directory = inode.directory_mut().ok_or_else(is_file)?;
    directory.name_quota = op.names.map_or(directory.name_quota, |quota| quota.limit);
    directory.space_quota = op.space.map_or(directory.space_quota, |quota| quota.limit);
    change.put_inode(&inode)
}

pub fn change_acl(change: &mut Change, op: ChangeAcl) -> Result<()> {
    let walk = change.walk(&op.path)?;
    change.caller.require_owner(&walk)?;
    let mut inode = walk.existing()?.clone();
    acl::change(&mut inode, op.change(), &op.entries)
        .map_err(|error| error.context(format_args!("invalid ACL for {}", walk.path)))?;
    inode.changed_ms = change.now_ms;
    change.note(|| Event {
        acl: inode.acl.clone(),
        ..events::describing(EventKind::Acl, &walk.path, &inode)
    });
    change.put_inode(&inode)
}

pub fn change_xattr(change: &mut Change, op: ChangeXattr) -> Result<()> {
    let ChangeXattr { path, name, value, may_create, may_replace } = op;
    let walk = change.walk(&path)?;
    let (path, mut inode) = (&walk.path, walk.existing()?.clone());
    match inode.is_directory() && inode.mode & STICKY != 0 {
        true => change.caller.require_owner(&walk)?,
        false => change.caller.require_on(WRITE, &walk)?,
    }
    change.note(|| Event {
        xattr: Some(Xattr { name: name.clone(), value: value.clone().unwrap_or_default().into() }),
        flag: value.is_none(),
        ..events::of(EventKind::Xattr, path)
    });
    let mut xattrs = change.read().xattrs(&inode)?;
    match (xattrs.binary_search_by(|xattr| xattr.name.cmp(&name)), value) {
        (Ok(at), None) => drop(xattrs.remove(at)),
        (Ok(at), Some(value)) if may_replace => xattrs[at].value = value.into(),
        (Ok(_), Some(_)) => bail!(AlreadyExists, "{path} already has the attribute {name:?}"),
        (Err(at), Some(value)) if may_create => {
            xattrs.insert(at, Xattr { name, value: value.into() })
        }
        (Err(_), _) => bail!(NoSuchAttribute, "{path} has no attribute {name:?}"),
    }
    if xattrs.len() > MAX_XATTRS {
        bail!(InvalidArgument, "{path} may have at most {MAX_XATTRS} extended attributes");
    }
    (inode.has_xattrs, inode.changed_ms) = (!xattrs.is_empty(), change.now_ms);
    match inode.has_xattrs {
        true => change.put_versioned(inode.id, keys::xattrs(inode.id), &Xattrs { xattrs })?,
        false => change.delete_versioned(inode.id, keys::xattrs(inode.id))?,
    }
    change.put_inode(&inode)
}
