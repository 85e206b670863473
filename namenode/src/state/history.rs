//! The namespace as a snapshot sees it.
//!
//! Taking a snapshot copies nothing. Each record says after which snapshot it was written, and the
//! first change to a record that a snapshot has moves the old value to the history. So a snapshot
//! reads a key's first history from its own id on, or else the live record, and ignores either if
//! it was written later.

use std::ops::ControlFlow;

use basalt_consensus::{View, Visitor};
use basalt_proto::{Result, bail};
use bytes::Bytes;
use prost::Message;

use super::Namespace;
use super::keys::{self, Key, Versioned};
use crate::records::inode::Kind;
use crate::records::{Birth, Entry, Inode, OpenBlock, OpenFile};

/// A snapshot, and the directory that it is of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub root: u64,
    pub snapshot: u64,
}

impl Namespace<'_> {
    /// Runs `query` on a snapshot, or on the live namespace if there is no `moment`. Only what lies
    /// under the snapshot's directory is sure to be there.
    pub fn at<T>(
        self,
        moment: Option<Moment>,
        query: impl FnOnce(Namespace) -> Result<T>,
    ) -> Result<T> {
        let Some(moment) = moment else { return query(self) };
        if self.snapshot(moment.snapshot)?.is_none() {
            bail!(NotFound, "the snapshot has been dropped");
        }
        query(Namespace(&Past { live: self, moment }))
    }
}

struct Past<'a> {
    live: Namespace<'a>,
    moment: Moment,
}

impl Past<'_> {
    fn sees(&self, value: &[u8]) -> Result<bool> {
        Ok(Birth::decode(value)?.born < self.moment.snapshot)
    }

    fn first_history(&self, from: &[u8], to: &[u8]) -> Result<Option<(Key, Bytes)>> {
        let mut first = None;
        self.live.0.scan(from, to, &mut |key, value| {
            first = Some((key.to_vec(), Bytes::copy_from_slice(value)));
            Ok(ControlFlow::Break(()))
        })?;
        Ok(first)
    }

    /// The value that was stored under `key` when the snapshot was taken.
    fn stored(&self, key: &[u8]) -> Result<Option<Bytes>> {
        if let Some(value) = self.live.0.get(key)?
            && self.sees(&value)?
        {
            return Ok(Some(value));
        }
        self.preserved(key)
    }

    fn preserved(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let Moment { root, snapshot } = self.moment;
        let (from, to) = (keys::history(root, key, snapshot), keys::history(root, key, u64::MAX));
        match self.first_history(&from, &to)? {
            Some((_, value)) if self.sees(&value)? => Ok(Some(value)),
            _ => Ok(None),
        }
    }

    /// The first key from `from` on, and before `to`, that has any history. It seeks, since a key
    /// may have a value for each of thousands of snapshots.
    fn next_changed(&self, from: &[u8], to: &[u8]) -> Result<Option<Key>> {
        let root = self.moment.root;
        let (mut start, end) = (keys::history_from(root, from), keys::history_from(root, to));
        while let Some((found, _)) = self.first_history(&start, &end)? {
            let (key, _) = keys::split_history(&found)?;
            if key >= from {
                return Ok(Some(key.to_vec()));
            }
            start = keys::history(root, key, u64::MAX);
        }
        Ok(None)
    }

    /// Shows `visit` the preserved values of the `changed` keys up to `last`, or of all of them.
    fn catch_up(
        &self,
        changed: &mut Option<Key>,
        last: Option<&[u8]>,
        to: &[u8],
        visit: &mut Visitor,
    ) -> Result<ControlFlow<()>> {
        while let Some(mut key) = changed.take_if(|key| last.is_none_or(|last| key[..] <= *last)) {
            if let Some(value) = self.preserved(&key)?
                && visit(&key, &self.present(&key, value)?)?.is_break()
            {
                return Ok(ControlFlow::Break(()));
            }
            key.push(0);
            *changed = self.next_changed(&key, to)?;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Turns a stored value into what readers see.
    fn present(&self, key: &[u8], value: Bytes) -> Result<Bytes> {
        let encoded = match keys::versioned(key) {
            Some(Versioned::Inode) => {
                self.settle(keys::number(key)?, Inode::decode(value)?)?.encode_to_vec()
            }
            Some(Versioned::Entry) => {
                let mut entry = Entry::decode(value)?;
                entry.attributes =
                    entry.attributes.map(|inode| self.settle(entry.inode, inode)).transpose()?;
                entry.encode_to_vec()
            }
            Some(Versioned::OpenFile) => {
                let block = self.block_now(OpenFile::decode(value)?.block)?;
                OpenFile { block, ..OpenFile::default() }.encode_to_vec()
            }
            _ => return Ok(value),
        };
        Ok(encoded.into())
    }

    /// Marks an inode as the snapshot's, and shows a file that was being written as closed.
    fn settle(&self, id: u64, mut inode: Inode) -> Result<Inode> {
        inode.snapshot = self.moment.snapshot;
        if let Some(Kind::File(file)) = &mut inode.kind
            && file.open
        {
            (file.open, file.was_open) = (false, true);
            // Recovery may have found fewer bytes than the writer had reported.
            let most = match Namespace(self).open_file(id)?.and_then(|open| open.block) {
                Some(finished) if finished.pipeline.is_empty() => finished.min_length,
                Some(_) => u64::MAX,
                None => 0,
            };
            file.open_length = file.open_length.map(|length| length.min(most));
        }
        Ok(inode)
    }

    /// What has become of a block that was open. A finished one has no pipeline, and its length is
    /// its `min_length`.
    fn block_now(&self, then: Option<OpenBlock>) -> Result<Option<OpenBlock>> {
        let Some(OpenBlock { id, .. }) = then else { return Ok(None) };
        let Some(record) = self.live.block(id)? else { return Ok(None) };
        if record.finished(id).is_none() {
            return Ok(self.live.open_file(record.file)?.and_then(|open| open.block));
        }
        let (gen_stamp, min_length) = (record.gen_stamp, record.length);
        Ok(Some(OpenBlock { id, gen_stamp, min_length, ..OpenBlock::default() }))
    }
}

impl View for Past<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        if keys::versioned(key).is_none() {
            return self.live.0.get(key);
        }
        self.stored(key)?.map(|value| self.present(key, value)).transpose()
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        if keys::versioned(from).is_none() {
            return self.live.0.scan(from, to, visit);
        }
        let (mut changed, mut flow) = (self.next_changed(from, to)?, ControlFlow::Continue(()));
        self.live.0.scan(from, to, &mut |key, value| {
            flow = self.catch_up(&mut changed, Some(key), to, visit)?;
            if flow.is_continue() && self.sees(value)? {
                flow = visit(key, &self.present(key, Bytes::copy_from_slice(value))?)?;
            }
            Ok(flow)
        })?;
        if flow.is_continue() {
            let _ = self.catch_up(&mut changed, None, to, visit)?;
        }
        Ok(())
    }
}
