//! Resolves a principal to its groups on this machine, and to whether it is a superuser.

use std::time::Duration;

use async_trait::async_trait;
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::rights::{Account, Accounts};
use basalt_proto::{Result, error};
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::Config;
use crate::commands::Caller;

const CACHED_USERS: usize = 4096;
/// How long a change to the machine's groups may go unnoticed.
const CACHE_LIFETIME: Duration = Duration::from_secs(60);

pub struct Users {
    pub superuser: String,
    supergroup: String,
    enforced: bool,
    groups: Cache<String, (Instant, Vec<String>)>,
}

impl Users {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            superuser: config.superuser()?,
            supergroup: config.supergroup.clone(),
            enforced: config.permissions,
            groups: Cache::new(CACHED_USERS),
        })
    }

    pub async fn identify(&self, name: String) -> Result<Caller> {
        if !self.enforced || name == self.superuser || name == SYSTEM_PRINCIPAL {
            return Ok(Caller { name, is_superuser: true, ..Caller::default() });
        }
        let groups = self.groups(&name).await?;
        Ok(Caller {
            name,
            is_superuser: groups.contains(&self.supergroup),
            groups,
            ..Caller::default()
        })
    }

    pub async fn groups(&self, name: &str) -> Result<Vec<String>> {
        if let Some((found, groups)) = self.groups.get(name)
            && found.elapsed() < CACHE_LIFETIME
        {
            return Ok(groups);
        }
        // The lookup may block, since the user database may be a directory server.
        let user = name.to_owned();
        let groups = tokio::task::spawn_blocking(move || groups_of(&user)).await;
        let groups = groups.map_err(|_| error!(Unavailable, "the name node is stopping"))?;
        self.groups.insert(name.to_owned(), (Instant::now(), groups.clone()));
        Ok(groups)
    }
}

#[async_trait]
impl Accounts for Users {
    async fn look_up(&self, user: &str) -> Result<Account> {
        let Caller { groups, is_superuser, .. } = self.identify(user.to_owned()).await?;
        // Proxy users are granted by group even if permissions are off.
        let groups = if self.enforced { groups } else { self.groups(user).await? };
        Ok(Account { groups, is_superuser })
    }
}

fn groups_of(user: &str) -> Vec<String> {
    let groups = uzers::get_user_by_name(user).and_then(|user| user.groups()).unwrap_or_default();
    groups.iter().filter_map(|group| group.name().to_str().map(str::to_owned)).collect()
}
