//! The kernel's calls.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use basalt_client::{Access, CreateOptions, MkdirOptions};
use bytes::Bytes;
use fuser::asynchronous::*;
use fuser::{
    AccessFlags, Errno, FileHandle, FileType, FopenFlags, INodeNo, InitFlags, KernelConfig,
    LockOwner, LockType, Mode, OpenFlags, Owner, RenameFlags, WriteFlags, XattrFlags,
};

use crate::attributes::bits;
use crate::errno::OrErrno;
use crate::listing::Listing;
use crate::locks::Lock;
use crate::volume::{Volume, name_of};

const WRITE_BYTES: u32 = 1 << 20;
const READS_AHEAD_AT_ONCE: u16 = 64;

pub struct Calls(pub Arc<Volume>);

impl AsyncFilesystem for Calls {
    async fn init(&self, config: &mut KernelConfig) -> io::Result<()> {
        // A default ACL overrides the umask. With no set-id bits, a write has none to clear.
        let needed = InitFlags::FUSE_DO_READDIRPLUS | InitFlags::FUSE_DONT_MASK;
        // Without this, reads of a file that stays open never ask whether it has changed.
        let needed = needed | InitFlags::FUSE_AUTO_INVAL_DATA;
        let needed = needed | InitFlags::FUSE_POSIX_LOCKS | InitFlags::FUSE_FLOCK_LOCKS;
        let faster = InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_CACHE_SYMLINKS
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2;
        (config.add_capabilities(needed | faster & config.capabilities()))
            .map_err(|missing| io::Error::other(format!("the kernel lacks {missing:?}")))?;
        let _ = config.set_max_write(WRITE_BYTES);
        let _ = config.set_max_background(READS_AHEAD_AT_ONCE);
        let _ = config.set_time_granularity(Duration::from_millis(1));
        Ok(())
    }

    async fn lookup(
        &self,
        caller: &RequestContext,
        parent: INodeNo,
        name: &OsStr,
    ) -> Result<EntryResponse> {
        self.0.look_up(&self.0.files(caller)?, parent, name).await
    }

    async fn getattr(
        &self,
        caller: &RequestContext,
        inode: INodeNo,
        handle: Option<FileHandle>,
    ) -> Result<AttrResponse> {
        let attributes = self.0.get_attributes(&self.0.files(caller)?, inode).await;
        let Some(open) = handle.and_then(|handle| self.0.descriptors.get(handle).ok()) else {
            return attributes;
        };
        open.file.check_cached_read(&open.opener).await?;
        match attributes {
            // A process that has a file open needs no permission on its directories.
            Err(Errno::EACCES) => {
                Ok(self.0.attribute_reply(open.file.id, &open.file.view().status))
            }
            attributes => attributes,
        }
    }

    async fn setattr(
        &self,
        caller: &RequestContext,
        inode: INodeNo,
        changes: SetAttr,
        handle: Option<FileHandle>,
        _: bool,
    ) -> Result<AttrResponse> {
        self.0.check_writable(inode)?;
        let files = self.0.files(caller)?;
        self.0.change(self.0.set_attributes(&files, inode, changes, handle)).await?;
        self.0.get_attributes(&files.overriding_modes(), inode).await
    }

    async fn access(
        &self,
        caller: &RequestContext,
        inode: INodeNo,
        wanted: AccessFlags,
    ) -> Result<()> {
        let wanted = Access::from_bits(wanted.bits() as u32);
        self.0.check_access(&self.0.files(caller)?, inode, wanted).await
    }

    async fn readlink(&self, caller: &RequestContext, inode: INodeNo) -> Result<PathBuf> {
        let status = self.0.files(caller)?.stat(&self.0.path(inode)).await.or_stale()?;
        status.link_target().map(PathBuf::from).ok_or(Errno::EINVAL)
    }

    async fn mknod(
        &self,
        caller: &RequestContext,
        parent: INodeNo,
        name: &OsStr,
        kind: FileType,
        mode: Mode,
        umask: Mode,
        _: u32,
        _: Owner,
    ) -> Result<EntryResponse> {
        if kind != FileType::RegularFile {
            return Err(Errno::EPERM);
        }
        let (files, path) = (self.0.files(caller)?, self.0.path_to_change(parent, name)?);
        let options = CreateOptions::new().parents(false).mode(bits(mode)?).umask(bits(umask)?);
        let writer = self.0.change(files.create_with(&path, options)).await.or_errno()?;
        self.0.entry(parent, &writer.finish().await.or_errno()?, self.0.options.cache)
    }

    async fn mkdir(
        &self,
        caller: &RequestContext,
        parent: INodeNo,
        name: &OsStr,
        mode: Mode,
        umask: Mode,
        _: Owner,
    ) -> Result<EntryResponse> {
        let files = self.0.files(caller)?;
        if let Some(directory) = self.0.snapshot_root(parent) {
            return self.0.create_snapshot(&files, &directory, parent, name).await;
        }
        let path = self.0.path_to_change(parent, name)?;
        let options = MkdirOptions::new().mode(bits(mode)?).umask(bits(umask)?);
        let status = self.0.change(files.mkdir_for_status(&path, options)).await.or_errno()?;
        self.0.entry(parent, &status, self.0.options.cache)
    }

    async fn symlink(
        &self,
        caller: &RequestContext,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
    ) -> Result<EntryResponse> {
        let (files, path) = (self.0.files(caller)?, self.0.path_to_change(parent, name)?);
        let link = files.symlink(target.to_str().ok_or(Errno::EILSEQ)?, &path);
        self.0.entry(parent, &self.0.change(link).await.or_errno()?, self.0.options.cache)
    }

    async fn link(
        &self,
        _: &RequestContext,
        _: INodeNo,
        _: INodeNo,
        _: &OsStr,
    ) -> Result<EntryResponse> {
        Err(Errno::EPERM)
    }

    async fn unlink(&self, caller: &RequestContext, parent: INodeNo, name: &OsStr) -> Result<()> {
        let (files, path) = (self.0.files(caller)?, self.0.path_to_change(parent, name)?);
        self.0.change(self.0.unlink(&files, &path)).await
    }

    async fn rmdir(&self, caller: &RequestContext, parent: INodeNo, name: &OsStr) -> Result<()> {
        let files = self.0.files(caller)?;
        if let Some(directory) = self.0.snapshot_root(parent) {
            return self.0.change(files.drop_snapshot(&directory, name_of(name)?)).await.or_errno();
        }
        self.0.change(files.remove(&self.0.path_to_change(parent, name)?)).await.or_errno()
    }

    async fn rename(
        &self,
        caller: &RequestContext,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
    ) -> Result<()> {
        let files = self.0.files(caller)?;
        if let Some(directory) = self.0.snapshot_root(parent).filter(|_| new_parent == parent) {
            return self.0.rename_snapshot(&files, &directory, [name, new_name], flags).await;
        }
        let (from, to) =
            (self.0.path_to_change(parent, name)?, self.0.path_to_change(new_parent, new_name)?);
        self.0.change(self.0.rename(&files, &from, &to, flags)).await
    }

    async fn create(
        &self,
        caller: &RequestContext,
        parent: INodeNo,
        name: &OsStr,
        mode: Mode,
        umask: Mode,
        flags: OpenFlags,
        _: bool,
        _: Owner,
    ) -> Result<(EntryResponse, OpenResponse)> {
        let path = self.0.path_to_change(parent, name)?;
        let options = CreateOptions::new().mode(bits(mode)?).umask(bits(umask)?);
        let creation = self.0.create(caller, &path, options, flags);
        let (status, handle) = match self.0.change(creation).await {
            // Another machine has just created it. `ESTALE` makes the kernel look it up and open
            // it.
            Err(Errno::EEXIST | Errno::EBUSY) if flags.0 & libc::O_EXCL == 0 => Err(Errno::ESTALE),
            Err(Errno::EBUSY) => Err(Errno::EEXIST),
            created => created,
        }?;
        let opened = OpenResponse::new(handle, FopenFlags::FOPEN_KEEP_CACHE);
        Ok((self.0.entry(parent, &status, self.0.options.cache)?, opened))
    }

    async fn open(
        &self,
        caller: &RequestContext,
        inode: INodeNo,
        flags: OpenFlags,
        _: bool,
    ) -> Result<OpenResponse> {
        self.0.open(caller, inode, flags).await
    }

    async fn read(
        &self,
        _: &RequestContext,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
    ) -> Result<ReadResponse> {
        let open = self.0.descriptors.get(handle)?;
        open.file.read(&open.opener, &open.read_ahead, offset, size).await.map(ReadResponse::new)
    }

    async fn write(
        &self,
        _: &RequestContext,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: WriteData,
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
    ) -> Result<u32> {
        let open = self.0.descriptors.get(handle)?;
        let appends = flags.0 & libc::O_APPEND != 0 && !how.contains(WriteFlags::FUSE_WRITE_CACHE);
        let _serving = self.0.while_serving().await?;
        open.locks.confirm().await.or_errno()?;
        Ok(open.file.write(&open.opener, offset, appends, Bytes::from_owner(data)).await? as u32)
    }

    async fn flush(
        &self,
        _: &RequestContext,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
    ) -> Result<()> {
        self.0.flush(handle, owner).await
    }

    async fn getlk(
        &self,
        _: &RequestContext,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        first: u64,
        last: u64,
        kind: LockType,
    ) -> Result<Option<LockResponse>> {
        let lock = Lock { owner, is_flock: false, first, last, kind, pid: 0 };
        self.0.test_lock(&*self.0.descriptors.get(handle)?, lock).await
    }

    async fn setlk(
        &self,
        caller: &RequestContext,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        first: u64,
        last: u64,
        kind: LockType,
        pid: u32,
        non_blocking: bool,
    ) -> Result<()> {
        let lock = Lock { owner, is_flock: false, first, last, kind, pid };
        self.0.lock(caller, &*self.0.descriptors.get(handle)?, lock, !non_blocking).await
    }

    async fn flock(
        &self,
        caller: &RequestContext,
        _: INodeNo,
        handle: FileHandle,
        _: LockOwner,
        kind: LockType,
        pid: u32,
        non_blocking: bool,
    ) -> Result<()> {
        // The owner is the handle, because the kernel reuses its own number for an open file.
        let lock = Lock::of_whole_file(LockOwner(handle.0), true, kind, pid);
        self.0.lock(caller, &*self.0.descriptors.get(handle)?, lock, !non_blocking).await
    }

    async fn fsync(
        &self,
        _: &RequestContext,
        _: INodeNo,
        handle: FileHandle,
        _: bool,
    ) -> Result<()> {
        let open = self.0.descriptors.get(handle)?;
        open.file.sync(&open.opener).await
    }

    async fn release(
        &self,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
    ) -> Result<()> {
        self.0.release(handle).await
    }

    async fn opendir(
        &self,
        caller: &RequestContext,
        inode: INodeNo,
        _: OpenFlags,
    ) -> Result<OpenResponse> {
        let listing = Listing::open(&self.0, self.0.files(caller)?, inode).await;
        let listing =
            listing.map_err(|errno| if errno == Errno::ENOENT { Errno::ESTALE } else { errno })?;
        Ok(OpenResponse::new(self.0.listings.add(listing.into()), FopenFlags::empty()))
    }

    async fn readdirplus(
        &self,
        _: &RequestContext,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        reply: DirEntPlusListBuilder,
    ) -> Result<DirEntPlusList> {
        self.0.listings.get(handle)?.lock().await.read(&self.0, offset, reply).await
    }

    async fn releasedir(&self, _: INodeNo, handle: FileHandle, _: OpenFlags) -> Result<()> {
        self.0.listings.remove(handle).map(drop)
    }

    /// Each change to a directory is on disk before it returns.
    async fn fsyncdir(&self, _: &RequestContext, _: INodeNo, _: FileHandle, _: bool) -> Result<()> {
        Ok(())
    }

    async fn statfs(&self, _: &RequestContext, _: INodeNo) -> Result<StatfsResponse> {
        self.0.room().await
    }

    async fn getxattr(
        &self,
        caller: &RequestContext,
        inode: INodeNo,
        name: &OsStr,
    ) -> Result<Vec<u8>> {
        self.0.xattr(&self.0.files(caller)?, inode, name).await
    }

    async fn listxattr(&self, caller: &RequestContext, inode: INodeNo) -> Result<Vec<OsString>> {
        self.0.xattr_names(&self.0.files(caller)?, inode).await
    }

    async fn setxattr(
        &self,
        caller: &RequestContext,
        inode: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: XattrFlags,
    ) -> Result<()> {
        self.0.check_writable(inode)?;
        self.0.change(self.0.set_xattr(&self.0.files(caller)?, inode, name, value, flags)).await
    }

    async fn removexattr(
        &self,
        caller: &RequestContext,
        inode: INodeNo,
        name: &OsStr,
    ) -> Result<()> {
        self.0.check_writable(inode)?;
        self.0.change(self.0.remove_xattr(&self.0.files(caller)?, inode, name)).await
    }
}
