//! Permissions ("rights") on tables.

use std::sync::Arc;

use async_trait::async_trait;

use crate::layout::SYSTEM_PRINCIPAL;
use crate::table::Schema;
use crate::{Result, bail};

pub const READ: u32 = 1;
pub const WRITE: u32 = 2;
/// This includes the other permissions, which its holder could grant themselves anyway.
pub const ADMIN: u32 = 4;
pub const ALL: u32 = READ | WRITE | ADMIN;
/// Any permission at all. It is needed to see a table's regions, whose bounds are row keys. A
/// writer needs those bounds to route its calls.
pub const ANY: u32 = 0;
/// The prefix that marks a grantee as a group.
pub const GROUP_MARK: char = '@';

pub fn names(rights: u32) -> impl Iterator<Item = &'static str> {
    let all = [(READ, "read"), (WRITE, "write"), (ADMIN, "admin")];
    all.into_iter().filter(move |(bit, _)| rights & bit != 0).map(|(_, name)| name)
}

pub fn require(user: &str, groups: &[String], wanted: u32, table: &Schema) -> Result<()> {
    if !holds(user, groups, wanted, table) {
        let (wanted, table) = (names(wanted).collect::<Vec<_>>().join(" and "), &table.name);
        let wanted = if wanted.is_empty() { "read or write" } else { &wanted };
        bail!(PermissionDenied, "permission denied: {user:?} needs {wanted} on table {table}");
    }
    Ok(())
}

fn holds(user: &str, groups: &[String], wanted: u32, table: &Schema) -> bool {
    let applies = |grantee: &str| match grantee.strip_prefix(GROUP_MARK) {
        Some(group) => groups.iter().any(|mine| mine == group),
        None => grantee == user,
    };
    let grants = table.grants.iter().filter(|grant| applies(&grant.grantee));
    let held = grants.fold(0, |held, grant| held | grant.rights);
    held & ADMIN != 0 || held != 0 && held & wanted == wanted
}

pub struct Account {
    pub groups: Vec<String>,
    pub is_superuser: bool,
}

/// Looks up a user's groups, and whether the user is a superuser.
#[async_trait]
pub trait Accounts: Send + Sync {
    async fn look_up(&self, user: &str) -> Result<Account>;
}

#[derive(Clone)]
pub struct Authorizer {
    pub accounts: Arc<dyn Accounts>,
    /// Tables are open to all unless the cluster is secure, as they are in HBase.
    pub enforces: bool,
}

impl Authorizer {
    pub async fn require(&self, user: &str, wanted: u32, table: &Schema) -> Result<()> {
        if holds(user, &[], wanted, table) {
            return Ok(());
        }
        let groups = self.groups_if_bound(user).await?;
        groups.map_or(Ok(()), |groups| require(user, &groups, wanted, table))
    }

    /// The user's groups, unless they may do anything to any table.
    pub async fn groups_if_bound(&self, user: &str) -> Result<Option<Vec<String>>> {
        if !self.enforces || user == SYSTEM_PRINCIPAL {
            return Ok(None);
        }
        let Account { groups, is_superuser } = self.accounts.look_up(user).await?;
        Ok((!is_superuser).then_some(groups))
    }

    /// Requires a superuser, whether or not the cluster is secure.
    pub async fn require_superuser(&self, user: &str, action: &str) -> Result<()> {
        if !self.accounts.look_up(user).await?.is_superuser {
            bail!(
                PermissionDenied,
                "permission denied: only a superuser may {action}, and {user:?} is none"
            );
        }
        Ok(())
    }
}
