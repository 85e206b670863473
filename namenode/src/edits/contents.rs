//! Copying a file, replacing its contents in place, and keeping a deleted file readable (open-unlinked).

use basalt_proto::namenode::{EventKind, FileStatus};
use basalt_proto::{Result, bail};

use super::totals::{self, UsageDelta};
use super::{Change, Effect, blocks, events, files, links, owners, reclaim, reservations};
use crate::access::{READ, WRITE};
use crate::commands::CopyFile;
use crate::path::Path;
use crate::records::inode::Kind;
use crate::records::{Destination, File, Inode, OpenFile};
use crate::state::{Walk, keys};

pub fn copy(change: &mut Change, op: CopyFile) -> Result<FileStatus> {
    let walk = change.read().walk(&Path::parse(&op.from)?, change.caller)?;
    let (source, id) = (walk.file()?, walk.existing()?.id);
    change.caller.require_on(READ, &walk)?;
    if source.open || source.was_open {
        bail!(FileBusy, "{} cannot share its blocks: it was being written", walk.path);
    }
    let extents = change.read().at(walk.place.moment(), |it| it.extents_from(id, 0, usize::MAX))?;
    let (replication, block_size) = (op.replication, source.block_size);
    let mut file = File { replication, block_size, version: 1, ..File::default() };
    let mut inode = change.new_inode(Kind::File(file));
    for (_, extent) in extents {
        blocks::attach(change, inode.id, &mut file, extent);
        owners::share(change, extent.id, replication)?;
    }
    inode.kind = Some(Kind::File(file));
    files::put_in_place(change, &op.destination.unwrap_or_default(), inode).map(Inode::into_status)
}

/// The walk to a file that is still at `version`, if the caller may give it contents of this `length`.
pub fn walk_to_rewrite(
    change: &Change,
    path: &str,
    version: u64,
    length: u64,
    holder: &str,
) -> Result<Walk> {
    let walk = change.walk(path)?;
    change.caller.require_on(WRITE, &walk)?;
    reservations::require_free_for(change, &walk, holder)?;
    let file = walk.file()?;
    if file.version != version {
        bail!(Fenced, "{} has been changed by another writer", walk.path);
    }
    UsageDelta { before: file.totals(), after: File { length, slack: 0, ..file }.totals() }
        .check_replacing(&walk)?;
    Ok(walk)
}

/// Replaces the blocks of the walk's file with those of the unlinked inode `draft`.
pub fn rewrite(change: &mut Change, mut walk: Walk, draft: Inode) -> Result<Inode> {
    let (mut inode, mut file) = (walk.existing()?.clone(), walk.file()?);
    for (_, extent) in change.read().extents_from(inode.id, 0, usize::MAX)?.into_iter().rev() {
        blocks::drop_last(change, inode.id, &mut file, extent)?;
    }
    file.block_size = draft.file().map_or(file.block_size, |draft| draft.block_size);
    file.rewrites += 1;
    reservations::end(change, inode.id, &mut file)?;
    absorb(change, inode.id, &mut file, draft)?;
    inode.modify(change.now_ms);
    totals::store_file(change, &mut walk.ancestors, &mut inode, file)?;
    change.note(|| events::of(EventKind::Truncate, &walk.path));
    change.note(|| events::of(EventKind::Append, &walk.path));
    change.note(|| events::closed(&walk.path, &inode));
    Ok(inode)
}

/// Moves the blocks of the unlinked inode `source` to the end of a file, and discards `source`.
pub fn absorb(change: &mut Change, id: u64, file: &mut File, source: Inode) -> Result<()> {
    let replication = source.file().map_or(0, |source| source.replication);
    for (start, extent) in change.read().extents_from(source.id, 0, usize::MAX)? {
        change.delete_versioned(source.id, keys::file_block(source.id, start + extent.length()))?;
        blocks::attach(change, id, file, extent);
        owners::replace(change, extent.id, replication, id, file.replication)?;
    }
    file.version += 1;
    reclaim::discard(change, source)
}

/// Deletes the walk's target. If that is a closed file and `keeper` names a lease holder, the file
/// stays readable by its id (open-unlinked) until that lease ends.
pub fn remove_for(change: &mut Change, walk: Walk, keeper: String) -> Result<()> {
    let Some(file) = walk.file().ok().filter(|file| !file.open && !keeper.is_empty()) else {
        return links::remove(change, walk);
    };
    let destination = Some(Destination { path: walk.path.clone().into(), ..Default::default() });
    let rights = |Inode { owner, group, mode, acl, .. }| Inode {
        owner,
        group,
        mode,
        acl,
        ..Inode::default()
    };
    let former_ancestors = walk.ancestors.iter().cloned().map(rights).collect();
    let inode = links::unlink(change, walk)?;
    let open = OpenFile {
        holder: keeper,
        destination,
        is_kept: true,
        former_ancestors,
        ..OpenFile::default()
    };
    change.add_versioned(keys::open_file(inode.id), &open);
    change.effects.push(Effect::Opened { file: inode.id, holder: open.holder });
    change.put_inode(&Inode { kind: Some(Kind::File(File { open: true, ..file })), ..inode })
}
