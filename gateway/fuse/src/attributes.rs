//! Reading and setting what `stat` shows, and extended attributes.

use std::ffi::{OsStr, OsString};
use std::time::{Duration, SystemTime};

use basalt_client::{Access, FileStatus, FileSystem, XattrWrite};
use fuser::asynchronous::{AttrResponse, EntryResponse, Result, SetAttr};
use fuser::{
    Errno, FileAttr, FileHandle, FileType, Generation, INodeNo, Mode, TimeOrNow, XattrFlags,
};

use crate::acl::Scope;
use crate::cache::Edition;
use crate::errno::OrErrno;
use crate::volume::Volume;

/// Programs size their buffers by this.
const PREFERRED_IO_BYTES: u32 = 1 << 20;
/// How long `stat` waits for data nodes to report the length of a file that is being written.
const LENGTH_TIMEOUT: Duration = Duration::from_secs(2);

impl Volume {
    /// Returns a file's attributes in the cluster, adjusted for this mount's unsaved writes.
    pub fn attributes(&self, id: u64, status: &FileStatus) -> FileAttr {
        let (mut size, mut mtime, mut ctime) = (status.len(), status.modified(), status.changed());
        let mut nlink = 1;
        self.rights.note(id, status);
        if let Some(file) = self.open_file(id) {
            let view = file.learn(status);
            (size, nlink) = (view.length(), u32::from(!view.is_unlinked));
            if let Some(unsaved) = view.unsaved {
                (mtime, ctime) = (unsaved.time, ctime.max(unsaved.time));
            }
        } else if let Some(known) = self.cache.edition(id) {
            // The status may be stale, if it was in flight while the file was closed.
            size = known.max(Edition::of(status)).length;
        }
        let (kind, size) = match status.link_target() {
            Some(target) => (FileType::Symlink, target.len() as u64),
            None if status.is_dir() => (FileType::Directory, 0),
            None => (FileType::RegularFile, size),
        };
        FileAttr {
            ino: self.inode(id),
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

    pub fn entry(
        &self,
        parent: INodeNo,
        status: &FileStatus,
        lifetime: Duration,
    ) -> Result<EntryResponse> {
        let id = self.ids.of_entry(self.id(parent), status)?;
        // The kernel shows a name that it has cached to every user.
        let is_public = !self.options.allow_other
            || self.rights.get(self.id(parent)).is_some_and(|rights| rights.lets_all_search);
        let name_lifetime = if is_public { lifetime } else { Duration::ZERO };
        if !status.is_dir() {
            self.names.note(id, format!("{}/{}", self.path(parent), status.name()));
        }
        let (attributes, lifetime) =
            (self.attributes(id, status), self.unless_outdated(id, lifetime));
        Ok(EntryResponse::new(lifetime, name_lifetime, attributes, Generation(0)))
    }

    pub async fn look_up(
        &self,
        files: &FileSystem,
        parent: INodeNo,
        name: &OsStr,
    ) -> Result<EntryResponse> {
        let status = self.stat(files, &self.entry_path(parent, name)?).await.or_errno()?;
        if self.options.allow_other && self.rights.get(self.id(parent)).is_none() {
            self.rights.note(self.id(parent), &files.stat(&self.path(parent)).await.or_errno()?);
        }
        self.entry(parent, &status, self.options.cache)
    }

    pub fn attribute_reply(&self, id: u64, status: &FileStatus) -> AttrResponse {
        let attributes = self.attributes(id, status);
        AttrResponse::new(self.unless_outdated(id, self.options.cache), attributes)
    }

    /// Returns zero if the file has an outdated reader, so that the kernel asks before each read.
    fn unless_outdated(&self, id: u64, lifetime: Duration) -> Duration {
        let is_outdated = self.open_file(id).is_some_and(|it| it.has_outdated_readers());
        if is_outdated { Duration::ZERO } else { lifetime }
    }

    pub async fn check_access(
        &self,
        files: &FileSystem,
        inode: INodeNo,
        wanted: Access,
    ) -> Result<()> {
        if wanted.contains(Access::WRITE) && self.snapshot_root(inode).is_none() {
            self.check_writable(inode)?;
        }
        let path = &self.path(inode);
        files.check_access(path, wanted).await.or_stale()?;
        // Unlike HDFS, Linux lets not even a superuser execute a file that nobody else may.
        if wanted.contains(Access::EXECUTE) {
            let status = files.stat(path).await.or_stale()?;
            if !status.is_dir() && status.mode() & 0o111 == 0 {
                return Err(Errno::EACCES);
            }
        }
        Ok(())
    }

    /// If another client is writing the file, this asks the data nodes for its flushed length.
    pub async fn stat(&self, files: &FileSystem, path: &str) -> basalt_client::Result<FileStatus> {
        let status = files.stat(path).await?;
        let is_ours = self.open_file(status.id()).is_some_and(|file| file.view().unsaved.is_some());
        if status.is_open() && !is_ours {
            let by_id = status.path_by_id();
            if let Ok(Ok(reader)) = tokio::time::timeout(LENGTH_TIMEOUT, files.open(&by_id)).await {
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
        Ok(self.attribute_reply(self.id(inode), &status))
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
            // Several names may map to one uid or gid, so setting the same id must keep the name.
            let now = self.attributes(self.id(inode), &files.stat(path).await.or_stale()?);
            let (uid, gid) =
                (changes.uid.filter(|&it| it != now.uid), changes.gid.filter(|&it| it != now.gid));
            let owner = uid.map(|uid| self.users.name_to_store(uid)).transpose()?;
            let group = gid.map(|gid| self.groups.name_to_store(gid)).transpose()?;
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
        // A resize comes with the current time, and has already set the modification time.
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
        if let Some(scope) = Scope::named(name) {
            return self.acl(files, inode, scope).await;
        }
        Ok(files.xattr(&self.path(inode), xattr_name(name)?).await.or_stale()?.into())
    }

    pub async fn xattr_names(&self, files: &FileSystem, inode: INodeNo) -> Result<Vec<OsString>> {
        let names = match files.overriding_modes().xattr_names(&self.path(inode)).await.or_stale() {
            // Unlike HDFS, Linux lists the attributes of a file that cannot be read.
            Err(Errno::EACCES) => Vec::new(),
            names => names?,
        };
        let acls = self.acl_names(files, inode).await?.into_iter().map(OsString::from);
        Ok(names.into_iter().map(OsString::from).chain(acls).collect())
    }

    pub async fn set_xattr(
        &self,
        files: &FileSystem,
        inode: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: XattrFlags,
    ) -> Result<()> {
        if let Some(scope) = Scope::named(name) {
            return self.set_acl(files, inode, scope, value).await;
        }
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

    pub async fn remove_xattr(
        &self,
        files: &FileSystem,
        inode: INodeNo,
        name: &OsStr,
    ) -> Result<()> {
        match Scope::named(name) {
            Some(scope) => self.remove_acl(files, inode, scope).await,
            None => files.remove_xattr(&self.path(inode), xattr_name(name)?).await.or_stale(),
        }
    }
}

/// Returns the mode's bits. The cluster has no set-id bits, so those fail with `EPERM`.
pub fn bits(mode: Mode) -> Result<u32> {
    Some(u32::from(mode.bits())).filter(|bits| bits & 0o6000 == 0).ok_or(Errno::EPERM)
}

fn xattr_name(name: &OsStr) -> Result<&str> {
    let is_kept = |name: &&str| name.starts_with("user.") || name.starts_with("trusted.");
    name.to_str().filter(is_kept).ok_or(Errno::EOPNOTSUPP)
}

/// What only an owner or a superuser may do fails with `EPERM`.
pub fn for_owners(outcome: basalt_client::Result<()>) -> Result<()> {
    outcome.or_stale().map_err(|errno| if errno == Errno::EACCES { Errno::EPERM } else { errno })
}
