//! Proxy users: services that make calls in the name of those whom they serve.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use basalt_proto::rights::{Account, Accounts};
use basalt_proto::rpc::Authentication;
use basalt_proto::{Result, bail};
use ipnet::IpNet;
use quick_cache::sync::Cache;
use tokio::net::lookup_host;
use tokio::time::Instant;

use super::{Authenticator, Subject, check_user};

const ANY: &str = "*";
const CACHED_PERMITS: usize = 4096;
/// How long a change to groups or to hosts' addresses may go unnoticed here.
const CACHE_LIFETIME: Duration = Duration::from_secs(10);

/// Whom one proxy user may act as, and from where. `*` stands for all.
pub struct ProxyGrant {
    pub users: Vec<String>,
    pub groups: Vec<String>,
    /// Addresses, networks and host names.
    pub hosts: Vec<String>,
}

pub struct Proxies {
    /// It may act as anyone, from anywhere.
    superuser: String,
    grants: BTreeMap<String, ProxyGrant>,
    accounts: Option<Arc<dyn Accounts>>,
    /// When each proxy user was last permitted to act as a user from an address.
    permits: Cache<(Arc<str>, Arc<str>, IpAddr), Instant>,
}

impl Default for Proxies {
    fn default() -> Self {
        Self::new(String::new(), BTreeMap::new(), None)
    }
}

impl Proxies {
    pub fn new(
        superuser: String,
        grants: BTreeMap<String, ProxyGrant>,
        accounts: Option<Arc<dyn Accounts>>,
    ) -> Self {
        Self { superuser, grants, accounts, permits: Cache::new(CACHED_PERMITS) }
    }

    pub(super) async fn account(&self, user: &str) -> Result<Account> {
        match &self.accounts {
            Some(accounts) => accounts.look_up(user).await,
            None => Ok(Account { groups: Vec::new(), is_superuser: user == self.superuser }),
        }
    }

    async fn check(&self, real: &str, user: &str, from: IpAddr, is_secure: bool) -> Result<()> {
        let refused = format!("{real:?} may not impersonate {user:?}");
        let Some(ProxyGrant { users, groups, hosts }) = self.grants.get(real) else {
            bail!(PermissionDenied, "{refused}: security.proxy_users does not list {real:?}");
        };
        let has = |list: &[String], name: &str| list.iter().any(|it| it == name);
        if !has(users, user) {
            let Account { groups: own, is_superuser } = self.account(user).await?;
            if !has(users, ANY) && !has(groups, ANY) && !own.iter().any(|it| has(groups, it)) {
                bail!(PermissionDenied, "{refused}, who is not among its users or groups");
            }
            // Otherwise a wildcard would make the proxy user a superuser.
            if is_superuser && is_secure {
                bail!(PermissionDenied, "{refused}, a superuser whom its users do not name");
            }
        }
        for host in hosts {
            if is_at(host, from).await {
                return Ok(());
            }
        }
        bail!(PermissionDenied, "{refused} from {from}, which is not among its hosts")
    }
}

async fn is_at(host: &str, address: IpAddr) -> bool {
    if let Ok(network) = host.parse::<IpNet>() {
        return network.contains(&address);
    }
    let is_caller = |found: SocketAddr| found.ip().to_canonical() == address;
    host == ANY || lookup_host((host, 0)).await.is_ok_and(|mut found| found.any(is_caller))
}

impl Authenticator {
    /// Lets `subject`, who calls from the address `from`, act as `user` if it may.
    pub async fn act_as(&self, subject: &Subject, user: &str, from: IpAddr) -> Result<Subject> {
        if *subject.user == *user {
            return Ok(subject.clone());
        }
        let (proxies, real, user) = (&self.proxies, &subject.user, check_user(user)?);
        let is_delegated = matches!(
            subject.authentication(),
            Authentication::DelegationToken | Authentication::BlockToken
        );
        if is_delegated || !subject.login.real_user.is_empty() {
            bail!(
                PermissionDenied,
                "{real:?} may not impersonate {user:?}: the credential is for one user alone"
            );
        }
        let key = (real.clone(), user.clone(), from.to_canonical());
        let is_fresh = |permitted: Instant| permitted.elapsed() < CACHE_LIFETIME;
        if !subject.is_node()
            && **real != proxies.superuser
            && !proxies.permits.get(&key).is_some_and(is_fresh)
        {
            proxies.check(real, &user, key.2, self.is_secure()).await?;
            proxies.permits.insert(key, Instant::now());
        }
        let mut acting = Subject { user, ..subject.clone() };
        acting.login.real_user = real.to_string().into();
        Ok(acting)
    }
}
