//! The state that all calls share, and how the kernel's names become the cluster's.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use basalt_client::internal::LockHolder;
use basalt_client::{Client, FileSystem};
use basalt_proto::layout::{MAX_NAME_BYTES, path_by_id};
use fuser::asynchronous::{RequestContext, Result, StatfsResponse};
use fuser::{Errno, INodeNo};
use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::Options;
use crate::cache::KernelCache;
use crate::cached_names::CachedNames;
use crate::errno::OrErrno;
use crate::file::OpenFile;
use crate::handles::Handles;
use crate::listing::Listing;
use crate::opening::Descriptor;
use crate::rights::RecentRights;
use crate::users::Accounts;

const BLOCK_BYTES: u32 = 4096;

pub struct Volume {
    pub client: Client,
    pub options: Options,
    root: u64,
    pub users: Accounts,
    pub groups: Accounts,
    pub cache: Arc<KernelCache>,
    pub rights: RecentRights,
    pub names: CachedNames,
    /// A lock holder for each uid that has made a call.
    pub lock_holders: Mutex<HashMap<u32, Arc<LockHolder>>>,
    /// The open files by id, each with its reference count.
    pub open_files: Mutex<HashMap<u64, (Arc<OpenFile>, usize)>>,
    pub descriptors: Handles<Descriptor>,
    pub listings: Handles<tokio::sync::Mutex<Listing>>,
    /// Counts the changes to names and attributes that this mount has made.
    changes: AtomicU64,
    pub has_ended: RwLock<bool>,
    pub has_lost_unheard: AtomicBool,
}

impl Volume {
    pub fn new(client: Client, root: u64, options: Options) -> Self {
        Self {
            users: Accounts::users(client.user()),
            groups: Accounts::groups(),
            rights: RecentRights::new(options.cache),
            names: CachedNames::new(options.cache),
            lock_holders: Mutex::default(),
            client,
            options,
            root,
            cache: Arc::new(KernelCache::new()),
            open_files: Mutex::default(),
            descriptors: Handles::new(),
            listings: Handles::new(),
            changes: AtomicU64::new(0),
            has_ended: RwLock::new(false),
            has_lost_unheard: AtomicBool::new(false),
        }
    }

    /// Returns a client that acts as the caller, whose permissions the name node checks.
    pub fn files(&self, caller: &RequestContext) -> Result<FileSystem> {
        Ok(self.locks(caller)?.files().clone())
    }

    pub fn locks(&self, caller: &RequestContext) -> Result<Arc<LockHolder>> {
        let uid = caller.uid().ok_or(Errno::EACCES)?;
        if let Some(holder) = self.lock_holders.lock().get(&uid) {
            return Ok(holder.clone());
        }
        let client = self.client.with_user(&self.users.name(uid)).or_errno()?;
        Ok(self.lock_holders.lock().entry(uid).or_insert_with(|| LockHolder::new(&client)).clone())
    }

    pub fn user(&self, caller: &RequestContext) -> Result<String> {
        Ok(self.users.name(caller.uid().ok_or(Errno::EACCES)?))
    }

    /// Hold this guard through each change to a file's bytes, so that the final save comes after
    /// every change that succeeds.
    pub async fn while_serving(&self) -> Result<RwLockReadGuard<'_, bool>> {
        Some(self.has_ended.read().await).filter(|has_ended| !**has_ended).ok_or(Errno::ENOTCONN)
    }

    pub fn id(&self, inode: INodeNo) -> u64 {
        if inode == INodeNo::ROOT { self.root } else { inode.0 }
    }

    pub fn inode(&self, id: u64) -> INodeNo {
        if id == self.root { INodeNo::ROOT } else { INodeNo(id) }
    }

    pub fn path(&self, inode: INodeNo) -> String {
        path_by_id(self.id(inode))
    }

    pub fn entry_path(&self, parent: INodeNo, name: &OsStr) -> Result<String> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Errno::ENAMETOOLONG);
        }
        Ok(format!("{}/{}", self.path(parent), name.to_str().ok_or(Errno::EILSEQ)?))
    }

    pub fn open_file(&self, id: u64) -> Option<Arc<OpenFile>> {
        self.open_files.lock().get(&id).map(|(file, _)| file.clone())
    }

    /// Runs a change, and marks the cached directory listings as outdated.
    pub async fn change<T>(&self, change: impl Future<Output = T>) -> T {
        let outcome = change.await;
        self.changes.fetch_add(1, Ordering::Relaxed);
        outcome
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Relaxed)
    }

    pub async fn room(&self) -> Result<StatfsResponse> {
        let space = self.client.files().space().await.or_errno()?;
        let blocks = |bytes: u64| bytes / u64::from(BLOCK_BYTES);
        let mut room = StatfsResponse::default();
        (room.bsize, room.frsize, room.namelen) = (BLOCK_BYTES, BLOCK_BYTES, MAX_NAME_BYTES as u32);
        room.blocks = blocks(space.capacity);
        room.bfree = blocks(space.capacity.saturating_sub(space.used));
        room.bavail = blocks(space.available);
        Ok(room)
    }
}
