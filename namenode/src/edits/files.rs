//! Edits to a file, from its creation until it is closed by its writer or by recovery.

use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::namenode::FileStatus;
use basalt_proto::{Result, bail, error};

use super::{Change, Effect, blocks, check_may_change, reclaim, tree};
use crate::commands::{
    Abandon, AbandonBlock, AddBlock, Complete, Create, FinishRecovery, StartRecovery,
};
use crate::path::Path;
use crate::records::inode::Kind;
use crate::records::{BlockRecord, Destination, File, Inode, OpenFile};
use crate::state::{Namespace, SYSTEM_ROOT, Walk, keys};

/// The records of an open file.
pub struct Writing {
    inode: Inode,
    pub file: File,
    open: OpenFile,
}

impl Writing {
    fn find(namespace: Namespace, id: u64) -> Result<Option<Self>> {
        let Some(open) = namespace.open_file(id)? else { return Ok(None) };
        let inode = namespace.inode(id)?;
        let file = *inode.file().ok_or_else(|| error!(Corrupt, "directory {id} is open"))?;
        Ok(Some(Self { inode, file, open }))
    }

    /// The file, if `holder` still has the right to write it.
    pub fn held(namespace: Namespace, id: u64, holder: &str, principal: &str) -> Result<Self> {
        let Some(writing) = Self::find(namespace, id)? else {
            match namespace.find_inode(id)? {
                Some(inode) if inode.file().is_some_and(|file| file.recovered) => {
                    bail!(Fenced, "the file was taken from its writer and closed")
                }
                Some(_) => bail!(Fenced, "the file is closed"),
                None => bail!(Fenced, "the file was deleted or replaced, or its lease ran out"),
            }
        };
        if writing.open.holder != holder {
            bail!(Fenced, "the file is held by another writer");
        }
        if writing.open.recovery_stamp != 0 {
            bail!(Fenced, "the file was taken from its writer and is being recovered");
        }
        if !writing.check_linked(namespace, principal)? {
            bail!(Fenced, "the file was deleted");
        }
        Ok(writing)
    }

    /// Whether the file has a name or is due one. Refuses a principal who may not change it.
    fn check_linked(&self, namespace: Namespace, principal: &str) -> Result<bool> {
        let is_system = match &self.open.destination {
            Some(destination) => Some(Path::parse(&destination.path)?.is_system()),
            None => namespace.root_of(&self.inode)?.map(|root| root == SYSTEM_ROOT),
        };
        check_may_change(principal, is_system == Some(true))?;
        Ok(is_system.is_some())
    }

    /// The open block, if it is the one after `previous`: the answer to a repeated `AddBlock`.
    pub fn block_after(
        &self,
        namespace: Namespace,
        previous: Option<Block>,
    ) -> Result<Option<LocatedBlock>> {
        match &self.open.block {
            Some(open)
                if previous.is_none_or(|previous| previous.id != open.id)
                    && previous == namespace.last_finished_block(&self.inode)? =>
            {
                Ok(Some(open.located_at(self.file.length)))
            }
            _ => Ok(None),
        }
    }

    /// Ends the file with `last` as the writer describes it. An empty block is dropped.
    fn finish_block(&mut self, change: &mut Change, last: Option<Block>) -> Result<()> {
        match (self.open.block.take(), last) {
            (None, last) if last == change.read().last_finished_block(&self.inode)? => {}
            (Some(open), Some(last)) if last == open.with_length(last.length) => {
                match last.length {
                    0 => blocks::remove(change, last.id, open.members()),
                    length if length <= self.file.block_size => {
                        blocks::finish(change, self.inode.id, &mut self.file, last, open.members());
                    }
                    length => {
                        bail!(InvalidArgument, "{length} bytes do not fit the file's block size")
                    }
                }
            }
            _ => bail!(InvalidArgument, "the writer did not name the file's last block"),
        }
        Ok(())
    }

    fn save(mut self, change: &mut Change) {
        if self.inode.file() != Some(&self.file) {
            self.inode.kind = Some(Kind::File(self.file));
            change.put_inode(&self.inode);
        }
        change.put(keys::open_file(self.inode.id), &self.open);
    }

    /// Closes a file that has no open block.
    fn close(self, change: &mut Change, recovered: bool) -> Result<Inode> {
        change.delete(keys::open_file(self.inode.id));
        change.effects.push(Effect::Released { file: self.inode.id });
        let kind = Some(Kind::File(File { open: false, recovered, ..self.file }));
        let inode = Inode { kind, modified_ms: change.now_ms, ..self.inode };
        match &self.open.destination {
            Some(destination) => put_in_place(change, destination, inode),
            None => {
                change.put_inode(&inode);
                Ok(inode)
            }
        }
    }

    /// Takes the file from its holder, or from an earlier recovery.
    fn take_over(mut self, change: &mut Change) -> Result<()> {
        if self.open.destination.is_some() {
            return reclaim::discard(change, self.inode);
        }
        if self.open.block.is_none() {
            return self.close(change, true).map(drop);
        }
        self.open.recovery_stamp = change.new_stamp();
        change.effects.push(Effect::RecoveryStarted { file: self.inode.id });
        self.save(change);
        Ok(())
    }
}

pub fn create(change: &mut Change, op: Create) -> Result<FileStatus> {
    let Create { destination, holder, replication, block_size, atomic } = op;
    let destination = destination.unwrap_or_default();
    let file = File { replication, block_size, open: true, ..File::default() };
    let mut inode = change.new_inode(Kind::File(file));
    if atomic {
        let path = Path::parse(&destination.path)?;
        check_destination(&change.walk(&path)?, &destination)?;
        inode.name = path.name().to_owned();
        change.put_inode(&inode);
    } else {
        inode = put_in_place(change, &destination, inode)?;
    }
    let destination = atomic.then_some(destination);
    let open = OpenFile { holder, destination, ..OpenFile::default() };
    change.put(keys::open_file(inode.id), &open);
    change.effects.push(Effect::Opened { file: inode.id, holder: open.holder });
    Ok(inode.into_status())
}

fn check_destination(walk: &Walk, destination: &Destination) -> Result<()> {
    let path = walk.path;
    match walk.target.as_ref().map(Inode::file) {
        None if destination.parents => Ok(()),
        None => walk.require_parent(),
        Some(None) => bail!(IsADirectory, "{path} is a directory"),
        Some(Some(_)) if destination.overwrite => Ok(()),
        Some(Some(file)) if file.open => bail!(FileBusy, "{path} exists and is being written"),
        Some(Some(_)) => bail!(AlreadyExists, "{path} already exists"),
    }
}

fn put_in_place(change: &mut Change, destination: &Destination, inode: Inode) -> Result<Inode> {
    let path = Path::parse(&destination.path)?;
    let mut walk = change.walk(&path)?;
    check_destination(&walk, destination)?;
    if walk.target.is_some() {
        tree::remove(change, walk)?;
        walk = change.walk(&path)?;
    }
    tree::link(change, walk, inode)
}

pub fn add_block(change: &mut Change, op: AddBlock) -> Result<LocatedBlock> {
    let mut writing = Writing::held(change.read(), op.file, &op.holder, change.principal)?;
    if let Some(added) = writing.block_after(change.read(), op.previous)? {
        return Ok(added);
    }
    if op.previous.is_some_and(|previous| previous.length == 0) {
        bail!(InvalidArgument, "an empty block must be abandoned before another is added");
    }
    writing.finish_block(change, op.previous)?;
    let block = writing.open.block.insert(blocks::open(change, op.file, op.pipeline));
    let located = block.located_at(writing.file.length);
    writing.save(change);
    Ok(located)
}

pub fn abandon_block(change: &mut Change, op: AbandonBlock) -> Result<()> {
    let mut writing = Writing::held(change.read(), op.file, &op.holder, change.principal)?;
    if let Some(open) = writing.open.block.take_if(|open| open.id == op.block) {
        blocks::remove(change, open.id, open.members());
        writing.save(change);
    } else if block_exists(change, op.block)? {
        bail!(InvalidArgument, "block {} is not the file's open block", op.block);
    }
    Ok(())
}

pub fn complete(change: &mut Change, op: Complete) -> Result<FileStatus> {
    if let Some(inode) = already_completed(change, &op)? {
        return Ok(inode.into_status());
    }
    let mut writing = Writing::held(change.read(), op.file, &op.holder, change.principal)?;
    writing.finish_block(change, op.last)?;
    writing.close(change, false).map(Inode::into_status)
}

/// The file, if its writer has closed it just as `op` asks.
fn already_completed(change: &Change, op: &Complete) -> Result<Option<Inode>> {
    let namespace = change.read();
    let completed = |inode: &Inode| inode.file().is_some_and(|file| !file.open && !file.recovered);
    let Some(inode) = namespace.find_inode(op.file)?.filter(completed) else { return Ok(None) };
    let same_end = match op.last {
        Some(dropped) if dropped.length == 0 => !block_exists(change, dropped.id)?,
        last => last == namespace.last_finished_block(&inode)?,
    };
    Ok((same_end && namespace.root_of(&inode)?.is_some()).then_some(inode))
}

fn block_exists(change: &Change, id: i64) -> Result<bool> {
    Ok(change.read().get::<BlockRecord>(&keys::block(id))?.is_some())
}

/// Does nothing if the holder has lost the file already.
pub fn abandon(change: &mut Change, op: Abandon) -> Result<()> {
    take_over_if(change, op.file, |open| open.holder == op.holder && open.recovery_stamp == 0)
}

pub fn start_recovery(change: &mut Change, op: StartRecovery) -> Result<()> {
    take_over_if(change, op.file, |open| open.recovery_stamp == op.replaces)
}

fn take_over_if(change: &mut Change, id: u64, due: impl Fn(&OpenFile) -> bool) -> Result<()> {
    match Writing::find(change.read(), id)? {
        Some(writing) if due(&writing.open) => {
            writing.check_linked(change.read(), change.principal)?;
            writing.take_over(change)
        }
        _ => Ok(()),
    }
}

pub fn finish_recovery(change: &mut Change, op: FinishRecovery) -> Result<()> {
    let block = op.block.unwrap_or_default();
    let overtaken = || error!(Fenced, "this recovery of block {} has been overtaken", block.id);
    let mut writing = Writing::find(change.read(), op.file)?
        .filter(|writing| writing.open.recovery_stamp == block.stamp && block.stamp != 0)
        .ok_or_else(overtaken)?;
    let open = writing.open.block.take_if(|open| open.id == block.id).ok_or_else(overtaken)?;
    if block.length == 0 {
        // The writer may not have set up its pipeline yet. Only reported replicas are deleted, so
        // a member that has nothing but the fence keeps it, and turns that writer away.
        blocks::remove(change, block.id, Vec::new());
    } else {
        let mut left_behind = open.members();
        left_behind.retain(|member| !op.sealed.contains(member));
        blocks::finish(change, op.file, &mut writing.file, block, op.sealed);
        blocks::retire(change, block.id, block.stamp - 1, left_behind);
    }
    writing.close(change, true).map(drop)
}
