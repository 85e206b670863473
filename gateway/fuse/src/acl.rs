//! ACLs as the extended attributes through which Linux's tools read, set and copy them. A tool that
//! found none would copy the mode alone, and so give the whole group the mask's permissions.

use std::ffi::OsStr;

use basalt_client::{Access, AclEntry, AclKey, AclSubject, FileSystem};
use bytes::{Buf, BufMut};
use fuser::asynchronous::Result;
use fuser::{Errno, INodeNo};

use crate::attributes::for_owners;
use crate::errno::OrErrno;
use crate::volume::Volume;

const ACCESS: &str = "system.posix_acl_access";
const DEFAULT: &str = "system.posix_acl_default";

// The layout is that of `linux/posix_acl_xattr.h`, and the tags are those of `linux/posix_acl.h`.
const VERSION: u32 = 2;
const ENTRY_BYTES: usize = 8;
const NO_ID: u32 = u32::MAX;
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHER: u16 = 0x20;

/// Selects a file's access ACL or its default ACL.
#[derive(Clone, Copy)]
pub struct Scope {
    is_default: bool,
}

impl Scope {
    pub fn named(name: &OsStr) -> Option<Self> {
        (name == ACCESS || name == DEFAULT).then(|| Self { is_default: name == DEFAULT })
    }
}

impl Volume {
    pub async fn acl_names(&self, files: &FileSystem, inode: INodeNo) -> Result<Vec<&'static str>> {
        let entries = self.stored_entries(files, inode).await?;
        let name = |entry: &AclEntry| if entry.key.is_default { DEFAULT } else { ACCESS };
        let mut names: Vec<_> = entries.iter().map(name).collect();
        names.dedup();
        Ok(names)
    }

    pub async fn acl(&self, files: &FileSystem, inode: INodeNo, scope: Scope) -> Result<Vec<u8>> {
        let entries = self.stored_entries(files, inode).await?;
        let entries = entries.iter().filter(|entry| entry.key.is_default == scope.is_default);
        let mut fields = entries.map(|entry| self.fields(entry)).collect::<Result<Vec<_>>>()?;
        if fields.is_empty() {
            return Err(Errno::NO_XATTR);
        }
        fields.sort_unstable();
        let mut value = VERSION.to_le_bytes().to_vec();
        for (tag, id, access) in fields {
            value.put_u16_le(tag);
            value.put_u16_le(access);
            value.put_u32_le(id);
        }
        Ok(value)
    }

    pub async fn set_acl(
        &self,
        files: &FileSystem,
        inode: INodeNo,
        scope: Scope,
        value: &[u8],
    ) -> Result<()> {
        let entries = value.strip_prefix(&VERSION.to_le_bytes()).ok_or(Errno::EINVAL)?;
        let entries = entries.chunks(ENTRY_BYTES).map(|fields| self.acl_entry(scope, fields));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        if entries.is_empty() {
            return self.remove_acl(files, inode, scope).await;
        }
        for_owners(files.set_acl(&self.path(inode), &entries).await)?;
        self.show_new_rights(files, inode).await
    }

    pub async fn remove_acl(&self, files: &FileSystem, inode: INodeNo, scope: Scope) -> Result<()> {
        let path = &self.path(inode);
        if scope.is_default {
            for_owners(files.remove_default_acl(path).await)?;
        } else {
            // The group keeps only what the mask let through.
            let acl = files.acl(path).await.or_stale()?;
            let is_kept = |entry: &&AclEntry| {
                use AclSubject::{Other, Owner, OwningGroup};
                !entry.key.is_default && matches!(entry.key.subject, Owner | OwningGroup | Other)
            };
            let masked =
                |entry: &AclEntry| AclEntry { access: acl.effective(entry), ..entry.clone() };
            let kept: Vec<_> = acl.entries().iter().filter(is_kept).map(masked).collect();
            for_owners(files.set_acl(path, &kept).await)?;
        }
        self.show_new_rights(files, inode).await
    }

    /// The entries of each ACL that says more than the mode.
    async fn stored_entries(&self, files: &FileSystem, inode: INodeNo) -> Result<Vec<AclEntry>> {
        // `ls -l` asks this of every file.
        if self.rights.get(self.id(inode)).is_some_and(|rights| !rights.has_acl) {
            return Ok(Vec::new());
        }
        let acl = files.acl(&self.path(inode)).await.or_stale()?;
        let has_access_acl = acl.extended_entries().any(|entry| !entry.key.is_default);
        let entries = acl.entries().iter().filter(|entry| entry.key.is_default || has_access_acl);
        Ok(entries.cloned().collect())
    }

    async fn show_new_rights(&self, files: &FileSystem, inode: INodeNo) -> Result<()> {
        self.rights.note(self.id(inode), &files.stat(&self.path(inode)).await.or_stale()?);
        self.cache.discard_attributes(inode.0);
        Ok(())
    }

    /// Returns an entry's tag, id and permission bits.
    fn fields(&self, entry: &AclEntry) -> Result<(u16, u32, u16)> {
        let (tag, id) = match &entry.key.subject {
            AclSubject::Owner => (OWNER, Some(NO_ID)),
            AclSubject::User(name) => (USER, self.users.exact_number(name)),
            AclSubject::OwningGroup => (OWNING_GROUP, Some(NO_ID)),
            AclSubject::Group(name) => (GROUP, self.groups.exact_number(name)),
            AclSubject::Mask => (MASK, Some(NO_ID)),
            AclSubject::Other => (OTHER, Some(NO_ID)),
            _ => return Err(Errno::EIO),
        };
        Ok((tag, id.ok_or(Errno::EOVERFLOW)?, entry.access.bits() as u16))
    }

    fn acl_entry(&self, Scope { is_default }: Scope, mut fields: &[u8]) -> Result<AclEntry> {
        if fields.len() != ENTRY_BYTES {
            return Err(Errno::EINVAL);
        }
        let (tag, access, id) = (fields.get_u16_le(), fields.get_u16_le(), fields.get_u32_le());
        let subject = match tag {
            OWNER => AclSubject::Owner,
            USER => AclSubject::User(self.users.name_to_store(id)?),
            OWNING_GROUP => AclSubject::OwningGroup,
            GROUP => AclSubject::Group(self.groups.name_to_store(id)?),
            MASK => AclSubject::Mask,
            OTHER => AclSubject::Other,
            _ => return Err(Errno::EINVAL),
        };
        Ok(AclEntry {
            key: AclKey { is_default, subject },
            access: Access::from_bits(access.into()),
        })
    }
}
