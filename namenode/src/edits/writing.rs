//! An open file, while an edit changes it.

use basalt_proto::ErrorKind::{NotADirectory, PermissionDenied};
use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::{Result, bail, error};

use super::totals::{self, UsageDelta};
use super::{Change, Effect, blocks, contents, events, files, links, reclaim, reshape};
use crate::commands::Caller;
use crate::path::Path;
use crate::records::inode::Kind;
use crate::records::{File, Inode, OpenBlock, OpenFile};
use crate::state::{Namespace, SYSTEM_ROOT, Walk, keys};

pub struct Writing {
    /// The inode as it is stored, until `save` or `close` copies `file` into it.
    pub(super) inode: Inode,
    /// None if the file has no name: it is atomic, or lies in a deleted tree.
    pub(super) ancestors: Option<Vec<Inode>>,
    pub file: File,
    pub open: OpenFile,
}

impl Writing {
    pub(super) fn find(namespace: Namespace, id: u64) -> Result<Option<Self>> {
        let Some(open) = namespace.open_file(id)? else { return Ok(None) };
        let inode = namespace.inode(id)?;
        let file = *inode.file().ok_or_else(|| error!(Corrupt, "directory {id} is open"))?;
        Ok(Some(Self { ancestors: namespace.ancestors(&inode)?, inode, file, open }))
    }

    /// Opens the closed file at the end of a walk. Nothing is stored yet.
    pub(super) fn reopen(walk: Walk, holder: String) -> Result<Self> {
        let file = File { open: true, recovered: false, ..walk.file()? };
        let open = OpenFile { holder, opened_at: file.length, ..OpenFile::default() };
        Ok(Self { inode: walk.existing()?.clone(), ancestors: Some(walk.ancestors), file, open })
    }

    /// The open file, if `holder` still holds its lease and may write it.
    pub fn held(namespace: Namespace, id: u64, holder: &str, caller: &Caller) -> Result<Self> {
        let Some(writing) = Self::find(namespace, id)? else {
            match namespace.find_inode(id)? {
                Some(inode) if inode.file().is_some_and(|file| file.recovered) => {
                    bail!(Fenced, "the file was taken from its writer and closed")
                }
                Some(_) => bail!(Fenced, "the file is closed"),
                None => bail!(Fenced, "the file was deleted or replaced, or its lease ran out"),
            }
        };
        if !caller.holds(&writing.open, holder) {
            bail!(Fenced, "the file is held by another writer");
        }
        if writing.open.recovery_stamp != 0 {
            bail!(Fenced, "the file was taken from its writer and is being recovered");
        }
        if writing.open.is_kept || writing.ancestors.is_none() && writing.open.destination.is_none()
        {
            bail!(Fenced, "the file was deleted");
        }
        writing.require_outside_system(caller)?;
        Ok(writing)
    }

    /// Like `held`, for the file whose open block is `block`.
    pub fn with_block(
        namespace: Namespace,
        block: i64,
        holder: &str,
        caller: &Caller,
    ) -> Result<Self> {
        let record = namespace.block(block)?;
        let record = record.ok_or_else(|| error!(Fenced, "block {block} belongs to no file"))?;
        let writing = Self::held(namespace, record.file, holder, caller)?;
        if writing.open.block.as_ref().is_none_or(|open| open.id != block) {
            bail!(InvalidArgument, "block {block} is not the file's open block");
        }
        Ok(writing)
    }

    pub(super) fn require_outside_system(&self, caller: &Caller) -> Result<()> {
        caller.require_outside_system(self.is_system()?)
    }

    pub fn is_system(&self) -> Result<bool> {
        Ok(match &self.open.destination {
            Some(destination) => Path::parse(&destination.path)?.is_system(),
            None => {
                self.ancestors.iter().flatten().next().is_some_and(|root| root.id == SYSTEM_ROOT)
            }
        })
    }

    pub fn located(&self) -> Option<LocatedBlock> {
        self.open.block.as_ref().map(|open| open.located_in(&self.file))
    }

    /// The open block, if it is the one after `previous`: the answer to a repeated `AddBlock`.
    pub fn block_after(
        &self,
        namespace: Namespace,
        previous: Option<Block>,
    ) -> Result<Option<LocatedBlock>> {
        let is_new = |open: &OpenBlock| {
            open.min_length == 0 && previous.is_none_or(|previous| previous.id != open.id)
        };
        let follows =
            self.open.block.as_ref().is_some_and(is_new) && self.ends_with(namespace, previous)?;
        Ok(self.located().filter(|_| follows))
    }

    /// Whether `last` is the last finished block. An appender that has added none may pass `None`.
    fn ends_with(&self, namespace: Namespace, last: Option<Block>) -> Result<bool> {
        match last {
            None => Ok(self.file.length == self.open.opened_at),
            last => Ok(last == namespace.last_finished_block(&self.inode)?),
        }
    }

    pub(super) fn start_block(&mut self, block: OpenBlock) {
        self.file.open_length = Some(0);
        self.open.block = Some(block);
    }

    pub(super) fn take_block(&mut self) -> Option<OpenBlock> {
        self.file.open_length = None;
        self.open.block.take()
    }

    /// Ends the file with `last` as the writer describes it. An empty block is dropped.
    pub(super) fn finish_block(&mut self, change: &mut Change, last: Option<Block>) -> Result<()> {
        let (open, last) = match (self.take_block(), last) {
            (None, last) if self.ends_with(change.read(), last)? => return Ok(()),
            (Some(open), Some(last)) if last == open.with_length(last.length) => (open, last),
            // The writer reopened the block to append, and has written nothing.
            (Some(open), None) if open.min_length > 0 && !open.restamped => {
                let untouched = open.with_length(open.min_length);
                (open, untouched)
            }
            _ => bail!(InvalidArgument, "the writer did not name the file's last block"),
        };
        self.check_final_length(change, &open, last.length)?;
        if last.length == 0 {
            blocks::remove(change, last.id, open.members());
            return Ok(());
        }
        blocks::finish(change, self.inode.id, &mut self.file, last, open.members())?;
        if open.restamped {
            blocks::retire(change, last.id, last.gen_stamp - 1, Vec::new());
        }
        Ok(())
    }

    /// Like `check_length`. Nor may a writer take back flushed bytes that a snapshot has.
    pub(super) fn check_final_length(
        &self,
        change: &mut Change,
        open: &OpenBlock,
        length: u64,
    ) -> Result<()> {
        let flushed = self.inode.file().map_or(0, File::open_length);
        if length < flushed && reclaim::has_snapshot_bytes(change, &self.inode, open.id)? {
            bail!(
                InvalidArgument,
                "block {} cannot shrink to {length}: a snapshot has more of it",
                open.id
            );
        }
        self.check_length(open, length)
    }

    pub(super) fn check_length(&self, open: &OpenBlock, length: u64) -> Result<()> {
        if length > self.file.block_size {
            bail!(InvalidArgument, "{length} bytes do not fit the file's block size");
        }
        if length < open.min_length {
            bail!(
                InvalidArgument,
                "block {} had {} bytes, and cannot shrink to {length}",
                open.id,
                open.min_length
            );
        }
        Ok(())
    }

    /// Refuses the changed file if it would exceed a quota.
    pub(super) fn check_quotas(&self, change: &Change) -> Result<()> {
        let has_quota = |above: &Inode| above.directory().is_some_and(|d| d.space_quota.is_some());
        if let Some(destination) = &self.open.destination {
            // Other problems with the path may be gone by the time the file is closed.
            match change.walk(&destination.path) {
                Err(error) if matches!(error.kind(), NotADirectory | PermissionDenied) => {}
                walk => links::check_room(&walk?, self.file.totals())?,
            }
        } else if self.ancestors.iter().flatten().any(has_quota)
            && let Some(walk) = change.read().walk_to(self.inode.id)?
        {
            UsageDelta { before: self.inode.totals(), after: self.file.totals() }
                .check(&walk, 0)?;
        }
        Ok(())
    }

    fn store(&mut self, change: &mut Change) -> Result<()> {
        let ancestors = self.ancestors.as_deref_mut().unwrap_or_default();
        totals::store_file(change, ancestors, &mut self.inode, self.file)
    }

    pub(super) fn save(mut self, change: &mut Change) -> Result<()> {
        self.store(change)?;
        change.put_versioned(self.inode.id, keys::open_file(self.inode.id), &self.open)
    }

    /// Closes a file that has no open block.
    pub(super) fn close(mut self, change: &mut Change, recovered: bool) -> Result<Inode> {
        change.delete_versioned(self.inode.id, keys::open_file(self.inode.id))?;
        change.effects.push(Effect::Released { file: self.inode.id });
        let version = self.file.version + 1;
        self.file = File {
            open: false,
            recovered,
            version,
            reserved: None,
            committed_length: None,
            ..self.file
        };
        self.inode.modify(change.now_ms);
        match &self.open.destination {
            Some(destination) => {
                let inode = Inode { kind: Some(Kind::File(self.file)), ..self.inode };
                let Some(version) = destination.rewrites else {
                    return files::put_in_place(change, destination, inode);
                };
                let (path, length) = (&destination.path, self.file.length);
                let walk =
                    contents::walk_to_rewrite(change, path, version, length, &self.open.holder)?;
                contents::rewrite(change, walk, inode)
            }
            None => {
                self.store(change)?;
                // A truncation that needs no recovery has never shown the file as open.
                let was_seen_open = !self.open.holder.is_empty() || self.open.recovery_stamp != 0;
                if self.open.is_deleted {
                    reclaim::discard(change, self.inode.clone())?;
                } else if let Some(above) = self.ancestors.as_ref().filter(|_| was_seen_open) {
                    let names = above.iter().chain([&self.inode]).map(|inode| &*inode.name);
                    change.note(|| events::closed(&Path::of(names), &self.inode));
                }
                Ok(self.inode)
            }
        }
    }

    /// Starts lease recovery, taking the file from its holder or from an earlier recovery.
    pub(super) fn take_over(mut self, change: &mut Change) -> Result<()> {
        if self.open.destination.is_some() {
            return reclaim::discard(change, self.inode);
        }
        if let Some(length) = self.file.committed_length.take() {
            reshape::roll_back(change, &mut self, length)?;
        }
        if self.open.block.is_none() {
            return self.close(change, true).map(drop);
        }
        self.open.recovery_stamp = change.new_stamp();
        change.effects.push(Effect::RecoveryStarted { file: self.inode.id });
        self.save(change)
    }

    /// Has recovery finish the open block of an unlinked file, and then discard the file.
    pub(super) fn recover_deleted(change: &mut Change, inode: &Inode) -> Result<()> {
        change.put_inode(inode)?;
        let Some(mut writing) = Self::find(change.read(), inode.id)? else { return Ok(()) };
        writing.open.is_deleted = true;
        writing.take_over(change)
    }
}
