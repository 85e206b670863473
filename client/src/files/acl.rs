//! Access control lists, and HDFS's way of writing them.

use std::fmt;
use std::str::FromStr;

use basalt_proto::namenode::{self, AclChange, AclKind, ChangeAcl, GetAcl};
use basalt_proto::{Error, Result, bail, error};

use super::{Access, FileStatus, FileSystem};

/// Whom an ACL entry applies to. Subjects sort in the order of an ACL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum AclSubject {
    /// The file's owner.
    Owner,
    /// A user by name.
    User(String),
    /// The file's group.
    OwningGroup,
    /// A group by name.
    Group(String),
    /// The most that named users and all groups are allowed.
    Mask,
    /// Everyone else.
    Other,
}

/// What tells one entry of an ACL from the others, written as in `user:ann` or `default:mask:`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AclKey {
    /// Whether this is a default entry, which a directory passes on to what is created in it.
    pub is_default: bool,
    /// Whom it is about.
    pub subject: AclSubject,
}

/// One entry of an ACL, written as in `user:ann:rw-` or `default:group::r-x`.
///
/// ```
/// use basalt_client::{Access, AclEntry};
///
/// let entry: AclEntry = "default:user:ann:r-x".parse()?;
/// assert!(entry.key.is_default && entry.access.contains(Access::READ));
/// # Ok::<(), basalt_client::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AclEntry {
    /// Whom it is about.
    pub key: AclKey,
    /// What it allows, before the mask.
    pub access: Access,
}

/// The ACL of a file or directory. One that has been given none has the three entries of its mode.
#[derive(Clone, Debug, PartialEq)]
pub struct Acl {
    status: FileStatus,
    entries: Vec<AclEntry>,
}

impl Acl {
    fn of(status: FileStatus, mut entries: Vec<AclEntry>) -> Self {
        let has_mask = entries.iter().any(|entry| !entry.key.is_default);
        let middle = if has_mask { AclSubject::Mask } else { AclSubject::OwningGroup };
        for (subject, shift) in [(AclSubject::Owner, 6), (middle, 3), (AclSubject::Other, 0)] {
            let access = Access::from_bits(status.mode() >> shift);
            entries.push(AclEntry { key: AclKey { is_default: false, subject }, access });
        }
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        Self { status, entries }
    }

    /// The status of the file or directory, read at the same moment as the ACL.
    pub fn status(&self) -> &FileStatus {
        &self.status
    }

    /// All entries, in the order that `getfacl` prints them.
    pub fn entries(&self) -> &[AclEntry] {
        &self.entries
    }

    /// The entries that the mode does not show.
    pub fn extended_entries(&self) -> impl Iterator<Item = &AclEntry> {
        let has_mask = self.mask(false).is_some();
        self.entries
            .iter()
            .filter(move |AclEntry { key, .. }| key.is_default || has_mask && key.is_masked())
    }

    /// What `entry` allows once the mask has been applied.
    pub fn effective(&self, entry: &AclEntry) -> Access {
        let mask = self.mask(entry.key.is_default).filter(|_| entry.key.is_masked());
        entry.access & mask.unwrap_or(Access::ALL)
    }

    fn mask(&self, is_default: bool) -> Option<Access> {
        let key = AclKey { is_default, subject: AclSubject::Mask };
        self.entries.iter().find(|entry| entry.key == key).map(|entry| entry.access)
    }
}

impl FileSystem {
    /// The ACL of a file or directory.
    pub async fn acl(&self, path: &str) -> Result<Acl> {
        let acl = self.client.ask(GetAcl { path: path.into() }).await?;
        let entries = acl.entries.into_iter().map(AclEntry::of).collect::<Result<_>>()?;
        Ok(Acl::of(FileStatus::of(path, acl.status.unwrap_or_default()), entries))
    }

    /// Replaces the access entries if `entries` has any, and likewise the default entries. Access
    /// entries must include the owner, the owning group and others.
    pub async fn set_acl(&self, path: &str, entries: &[AclEntry]) -> Result<()> {
        self.change_acl(path, AclChange::Set, entries.iter().map(AclEntry::record).collect()).await
    }

    /// Adds or changes `entries`, and keeps the others. The mask is worked out again unless given.
    pub async fn modify_acl(&self, path: &str, entries: &[AclEntry]) -> Result<()> {
        self.change_acl(path, AclChange::Modify, entries.iter().map(AclEntry::record).collect())
            .await
    }

    /// Removes the entries that have these keys.
    pub async fn remove_acl_entries(&self, path: &str, keys: &[AclKey]) -> Result<()> {
        self.change_acl(path, AclChange::RemoveEntries, keys.iter().map(AclKey::record).collect())
            .await
    }

    /// Removes a directory's default entries.
    pub async fn remove_default_acl(&self, path: &str) -> Result<()> {
        self.change_acl(path, AclChange::RemoveDefault, Vec::new()).await
    }

    /// Removes all entries but those of the owner, the owning group and others.
    pub async fn remove_acl(&self, path: &str) -> Result<()> {
        self.change_acl(path, AclChange::RemoveAll, Vec::new()).await
    }

    async fn change_acl(
        &self,
        path: &str,
        change: AclChange,
        entries: Vec<namenode::AclEntry>,
    ) -> Result<()> {
        let change = ChangeAcl { path: path.into(), change: change.into(), entries };
        self.client.change(change).await.map(drop)
    }
}

impl AclSubject {
    fn of(kind: AclKind, name: &str) -> Result<Self> {
        Ok(match (kind, name) {
            (AclKind::User, "") => Self::Owner,
            (AclKind::User, name) => Self::User(name.into()),
            (AclKind::Group, "") => Self::OwningGroup,
            (AclKind::Group, name) => Self::Group(name.into()),
            (AclKind::Mask, "") => Self::Mask,
            (AclKind::Other, "") => Self::Other,
            _ => bail!(
                InvalidAcl,
                "only an entry for a user or a group can have a name, as {name:?}"
            ),
        })
    }

    fn kind_and_name(&self) -> (AclKind, &str) {
        match self {
            Self::Owner => (AclKind::User, ""),
            Self::User(name) => (AclKind::User, name),
            Self::OwningGroup => (AclKind::Group, ""),
            Self::Group(name) => (AclKind::Group, name),
            Self::Mask => (AclKind::Mask, ""),
            Self::Other => (AclKind::Other, ""),
        }
    }
}

fn word(kind: AclKind) -> &'static str {
    match kind {
        AclKind::User => "user",
        AclKind::Group => "group",
        AclKind::Mask => "mask",
        AclKind::Other => "other",
    }
}

impl AclKey {
    fn is_masked(&self) -> bool {
        matches!(self.subject, AclSubject::User(_) | AclSubject::OwningGroup | AclSubject::Group(_))
    }

    fn record(&self) -> namenode::AclEntry {
        let ((kind, name), is_default) = (self.subject.kind_and_name(), self.is_default);
        namenode::AclEntry { kind: kind.into(), name: name.into(), access: 0, is_default }
    }
}

impl AclEntry {
    fn of(record: namenode::AclEntry) -> Result<Self> {
        let kind = AclKind::try_from(record.kind).map_err(|_| {
            error!(NewerFormat, "an ACL entry is of the unknown kind {}", record.kind)
        })?;
        let key =
            AclKey { is_default: record.is_default, subject: AclSubject::of(kind, &record.name)? };
        Ok(Self { key, access: Access::from_bits(record.access) })
    }

    fn record(&self) -> namenode::AclEntry {
        namenode::AclEntry { access: self.access.bits(), ..self.key.record() }
    }
}

impl fmt::Display for AclKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = self.subject.kind_and_name();
        write!(f, "{}{}:{name}", if self.is_default { "default:" } else { "" }, word(kind))
    }
}

impl fmt::Display for AclEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.key, self.access)
    }
}

impl FromStr for AclKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let scoped = text.strip_prefix("default:");
        let rest = scoped.unwrap_or(text).trim_end_matches(':');
        let (kind, name) = rest.split_once(':').unwrap_or((rest, ""));
        let mut kinds = [AclKind::User, AclKind::Group, AclKind::Mask, AclKind::Other].into_iter();
        match kinds.find(|known| word(*known).eq_ignore_ascii_case(kind)) {
            Some(kind) if !name.contains([':', ',']) => {
                Ok(Self { is_default: scoped.is_some(), subject: AclSubject::of(kind, name)? })
            }
            _ => bail!(InvalidAcl, "{text:?} is not [default:]user|group|mask|other:[NAME]"),
        }
    }
}

impl FromStr for AclEntry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts =
            text.rsplit_once(':').and_then(|(key, access)| Some((key, access.parse().ok()?)));
        let (key, access) = parts
            .ok_or_else(|| error!(InvalidAcl, "{text:?} does not end in rights such as :r-x"))?;
        Ok(Self { key: key.parse()?, access })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled<'a>(entries: impl IntoIterator<Item = &'a AclEntry>) -> String {
        entries.into_iter().map(AclEntry::to_string).collect::<Vec<_>>().join(",")
    }

    #[test]
    fn entries_are_printed_as_they_were_parsed() {
        for text in ["user::rwx", "user:zoë:-w-", "group::---", "default:mask::r-x", "other::r--"]
        {
            assert_eq!(text.parse::<AclEntry>().unwrap().to_string(), text);
        }
        for text in ["", "user", "user:ann", "user:a:b:rwx", "user::wr-", "mask:m:rwx", "me::rwx"] {
            assert!(text.parse::<AclEntry>().is_err(), "{text}");
        }
        assert_eq!("mask::".parse::<AclKey>().unwrap().subject, AclSubject::Mask);
        assert!("user:ann:rwx".parse::<AclKey>().is_err());
    }

    #[test]
    fn the_group_bits_are_the_mask_only_beside_access_entries() {
        let acl = |extended: &str| {
            let status = namenode::FileStatus { mode: 0o750, ..Default::default() };
            let entries = extended.split(',').map(|entry| entry.parse().unwrap()).collect();
            let acl = Acl::of(FileStatus::of("/", status), entries);
            assert_eq!(spelled(acl.extended_entries()), extended);
            acl
        };
        let masked = acl("user:ann:rw-,group::--x");
        assert_eq!(
            spelled(masked.entries()),
            "user::rwx,user:ann:rw-,group::--x,mask::r-x,other::---"
        );
        let effective = [0, 1].map(|place| masked.effective(&masked.entries()[place]));
        assert_eq!(effective, [Access::ALL, Access::READ]);
        let plain = acl("default:user::rwx");
        assert_eq!(spelled(plain.entries()), "user::rwx,group::r-x,other::---,default:user::rwx");
    }
}
