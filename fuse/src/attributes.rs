//! Reading and setting what `stat` shows, and extended attributes.

use std::ffi::{OsStr, OsString};
use std::time::{Duration, SystemTime};

use basalt_client::{FileStatus, FileSystem, XattrWrite};
use basalt_proto::layout::path_by_id;
use fuser::asynchronous::{AttrResponse, EntryResponse, Result, SetAttr};
use fuser::{
    Errno, FileAttr, FileHandle, FileType, Generation, INodeNo, Mode, TimeOrNow, XattrFlags,
};

use crate::cache::Edition;
use crate::errno::OrErrno;
use crate::volume::Volume;

/// Programs size their buffers by this.
const PREFERRED_IO_BYTES: u32 = 1 << 20;
/// `stat` is not held up for longer by the data nodes of a file that another is writing.
const LENGTH_PATIENCE: Duration = Duration::from_secs(2);

impl Volume {
    /// A file as the cluster has it, with what this mount has written since.
    pub fn attributes(&self, status: &FileStatus) -> FileAttr {
        let (mut size, mut mtime, mut ctime) = (status.len(), status.modified(), status.changed());
        let mut nlink = 1;
        if let Some(file) = self.open_file(status.id()) {
            let view = file.learn(status);
            (size, nlink) = (view.length(), u32::from(!view.is_unlinked));
            if let Some(unsaved) = view.unsaved {
                (mtime, ctime) = (unsaved.time, ctime.max(unsaved.time));
            }
        } else if let Some(known) = self.cache.edition(status.id()) {
            // The status may have been on its way while the file was closed.
            size = known.max(Edition::of(status)).length;
        }
        let (kind, size) = match status.link_target() {
            Some(target) => (FileType::Symlink, target.len() as u64),
            None if status.is_dir() => (FileType::Directory, 0),
            None => (FileType::RegularFile, size),
        };
        FileAttr {
            ino: self.inode(status.id()),
            size,
            blocks: size.div_ceil(512),
            atime: status.accessed(),
            mtime,
            ctime,
            crtime: SystemTime::UNIX_EPOCH,
            kind,
            perm: status.mode() as u16,
            nlink,
            uid: self.users.number(status.owner()),
            gid: self.groups.number(status.group()),
            rdev: 0,
            blksize: PREFERRED_IO_BYTES,
            flags: 0,
        }
    }

    pub fn entry(&self, status: &FileStatus, lifetime: Duration) -> EntryResponse {
        EntryResponse::new(lifetime, lifetime, self.attributes(status), Generation(0))
    }

    /// Of a file that another is writing, only the data nodes know how much has been flushed.
    pub async fn stat(&self, files: &FileSystem, path: &str) -> basalt_client::Result<FileStatus> {
        let status = files.stat(path).await?;
        let is_ours = self.open_file(status.id()).is_some_and(|file| file.view().unsaved.is_some());
        if status.is_open() && !is_ours {
            let by_id = path_by_id(status.id());
            if let Ok(Ok(reader)) = tokio::time::timeout(LENGTH_PATIENCE, files.open(&by_id)).await
            {
                return Ok(reader.status());
            }
        }
        Ok(status)
    }

    pub async fn get_attributes(&self, files: &FileSystem, inode: INodeNo) -> Result<AttrResponse> {
        let view = self.open_file(self.id(inode)).map(|file| file.view());
        let status = match view {
            Some(view) if view.is_unlinked => view.status,
            _ => self.stat(files, &self.path(inode)).await.or_stale()?,
        };
        Ok(AttrResponse::new(self.options.cache, self.attributes(&status)))
    }

    pub async fn set_attributes(
        &self,
        files: &FileSystem,
        inode: INodeNo,
        changes: SetAttr,
        handle: Option<FileHandle>,
    ) -> Result<()> {
        let path = &self.path(inode);
        let mode = changes.mode.map(bits).transpose()?;
        if let Some(size) = changes.size {
            self.resize(files, inode, size, handle).await?;
        }
        if changes.uid.is_some() || changes.gid.is_some() {
            // A number may stand for several names, and to set it again must change none of them.
            let now = self.attributes(&files.stat(path).await.or_stale()?);
            let owner = changes.uid.filter(|&uid| uid != now.uid).map(|uid| self.users.name(uid));
            let group = changes.gid.filter(|&gid| gid != now.gid).map(|gid| self.groups.name(gid));
            if owner.is_some() || group.is_some() {
                for_owners(files.set_owner(path, owner.as_deref(), group.as_deref()).await)?;
            }
        }
        if let Some(mode) = mode {
            for_owners(files.set_mode(path, mode).await)?;
        }
        let [modified, accessed] = [changes.mtime, changes.atime].map(|time| match time? {
            TimeOrNow::SpecificTime(time) => Some(time),
            TimeOrNow::Now => Some(SystemTime::now()),
        });
        // A change of size comes with the present time, and has set that itself.
        let modified = modified.filter(|_| changes.size.is_none());
        if modified.or(accessed).is_some() {
            // Saving the file later would set its time again.
            if let Some(file) = self.open_file(self.id(inode)).filter(|_| modified.is_some()) {
                file.save().await?;
            }
            files.overriding_modes().set_times(path, modified, accessed).await.or_stale()?;
        }
        Ok(())
    }

    pub async fn xattr(&self, files: &FileSystem, inode: INodeNo, name: &OsStr) -> Result<Vec<u8>> {
        Ok(files.xattr(&self.path(inode), xattr_name(name)?).await.or_stale()?.into())
    }

    pub async fn xattr_names(&self, files: &FileSystem, inode: INodeNo) -> Result<Vec<OsString>> {
        match files.overriding_modes().xattr_names(&self.path(inode)).await.or_stale() {
            // Unlike HDFS, Linux lists the attributes of a file that cannot be read.
            Err(Errno::EACCES) => Ok(Vec::new()),
            names => Ok(names?.into_iter().map(OsString::from).collect()),
        }
    }

    pub async fn set_xattr(
        &self,
        files: &FileSystem,
        inode: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: XattrFlags,
    ) -> Result<()> {
        let write = match flags {
            _ if flags.contains(XattrFlags::XATTR_CREATE) => XattrWrite::Create,
            _ if flags.contains(XattrFlags::XATTR_REPLACE) => XattrWrite::Replace,
            _ => XattrWrite::CreateOrReplace,
        };
        files
            .set_xattr(&self.path(inode), xattr_name(name)?, value.to_vec(), write)
            .await
            .or_stale()
    }
}

/// There are no set-id bits.
pub fn bits(mode: Mode) -> Result<u32> {
    Some(u32::from(mode.bits())).filter(|bits| bits & 0o6000 == 0).ok_or(Errno::EPERM)
}

pub fn xattr_name(name: &OsStr) -> Result<&str> {
    let is_kept = |name: &&str| name.starts_with("user.") || name.starts_with("trusted.");
    name.to_str().filter(is_kept).ok_or(Errno::EOPNOTSUPP)
}

/// What only an owner or a superuser may do fails with `EPERM`.
fn for_owners(outcome: basalt_client::Result<()>) -> Result<()> {
    outcome.or_stale().map_err(|errno| if errno == Errno::EACCES { Errno::EPERM } else { errno })
}
