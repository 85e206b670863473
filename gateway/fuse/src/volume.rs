//! The state that all calls share, and how the kernel's names become the cluster's.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use basalt_client::internal::LockHolder;
use basalt_client::{Client, FileStatus, FileSystem};
use basalt_proto::layout::{MAX_NAME_BYTES, SNAPSHOTS_DIR};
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
use crate::snapshots::{PackedIds, is_read_only};
use crate::users::Accounts;

const BLOCK_BYTES: u32 = 4096;

pub struct Volume {
    pub client: Client,
    pub options: Options,
    root: u64,
    pub ids: PackedIds,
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
    pub async fn new(
        client: Client,
        root: &FileStatus,
        options: Options,
    ) -> basalt_client::Result<Self> {
        let (ids, mut parent) = (PackedIds::default(), 0);
        if let Some(directory) =
            root.path().strip_suffix(SNAPSHOTS_DIR).filter(|it| it.ends_with('/'))
        {
            parent = client.files().stat(directory).await?.id();
        }
        let root = ids
            .of_entry(parent, root)
            .map_err(|errno| io::Error::from_raw_os_error(errno.code()))?;
        Ok(Self {
            users: Accounts::users(client.user()),
            groups: Accounts::groups(),
            rights: RecentRights::new(options.cache),
            names: CachedNames::new(options.cache),
            lock_holders: Mutex::default(),
            client,
            options,
            root,
            ids,
            cache: Arc::new(KernelCache::new()),
            open_files: Mutex::default(),
            descriptors: Handles::new(),
            listings: Handles::new(),
            changes: AtomicU64::new(0),
            has_ended: RwLock::new(false),
            has_lost_unheard: AtomicBool::new(false),
        })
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
        self.ids.path(self.id(inode))
    }

    pub fn entry_path(&self, parent: INodeNo, name: &OsStr) -> Result<String> {
        Ok(format!("{}/{}", self.path(parent), name_of(name)?))
    }

    pub fn check_writable(&self, inode: INodeNo) -> Result<()> {
        if is_read_only(self.id(inode)) { Err(Errno::EROFS) } else { Ok(()) }
    }

    /// The path of an entry that is to be made, renamed or deleted.
    pub fn path_to_change(&self, parent: INodeNo, name: &OsStr) -> Result<String> {
        self.check_writable(parent)?;
        self.entry_path(parent, name)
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

pub fn name_of(name: &OsStr) -> Result<&str> {
    if name.len() > MAX_NAME_BYTES {
        return Err(Errno::ENAMETOOLONG);
    }
    name.to_str().ok_or(Errno::EILSEQ)
}
