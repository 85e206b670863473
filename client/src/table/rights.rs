//! Who may do what to a table in a secure cluster.

use std::fmt;
use std::ops::BitOr;

use basalt_proto::master::ChangeGrant;
use basalt_proto::{Result, rights};

use super::{Schema, Table};

/// Permissions on a table. They combine with `|`, and show as `read,write`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rights(u32);

impl Rights {
    /// Permission to get and scan.
    pub const READ: Self = Self(rights::READ);
    /// Permission to put and delete. Conditions, increments and appends reveal what a row holds, so
    /// they need [`READ`](Self::READ) too.
    pub const WRITE: Self = Self(rights::WRITE);
    /// Permission to read and write, to alter, maintain, snapshot and drop the table, and to grant
    /// permissions on it.
    pub const ADMIN: Self = Self(rights::ADMIN);
    /// All three permissions.
    pub const ALL: Self = Self(rights::ALL);

    /// Whether these permissions include all of `other`.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&rights::names(self.0).collect::<Vec<_>>().join(","))
    }
}

/// What has been granted to one user or group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grant {
    /// A user, or `@` and a group.
    pub grantee: String,
    /// The permissions, which are never empty.
    pub rights: Rights,
}

impl Schema {
    /// Who has permissions on the table besides the superusers, sorted by name.
    pub fn grants(&self) -> Vec<Grant> {
        let grants = self.0.grants.iter();
        grants.map(|it| Grant { grantee: it.grantee.clone(), rights: Rights(it.rights) }).collect()
    }
}

impl Table {
    /// Adds to the permissions of `grantee`, which is a user, or `@` and a group. A cluster that is
    /// not secure refuses, since its tables are open to all.
    pub async fn grant(&self, grantee: &str, rights: Rights) -> Result<()> {
        self.change_grant(grantee, rights, false).await
    }

    /// Takes permissions away. Once it returns, no new call has them.
    pub async fn revoke(&self, grantee: &str, rights: Rights) -> Result<()> {
        self.change_grant(grantee, rights, true).await
    }

    async fn change_grant(&self, grantee: &str, rights: Rights, revokes: bool) -> Result<()> {
        let (table, grantee) = (self.name().to_owned(), grantee.to_owned());
        self.client
            .change(ChangeGrant { table, grantee, rights: rights.0, revokes })
            .await
            .map(drop)
    }
}
