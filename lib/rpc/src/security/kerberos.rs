//! Which Kerberos tickets a node accepts, and whose they are.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use basalt_proto::rpc::Authentication;
use basalt_proto::{Result, bail, error};
use basalt_sasl::auth_to_local::{Mapping, Rules};
use basalt_sasl::gss::{Accepted, Acceptor};
use basalt_sasl::{Principal, keytab};
use bytes::Bytes;
use tokio::sync::Semaphore;

use super::{Authenticator, Subject};
use crate::blocking;

/// Checking a ticket takes a thread, and strangers must not take those that the disks need.
const TICKETS_AT_ONCE: usize = 4;

/// What a ticket is for. One for HTTP proves its holder by itself, so the others, which may cross
/// the network unencrypted, must not pass for one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Files,
    Tables,
    Http,
}

impl Service {
    /// The first component of its principals.
    pub fn name(self) -> &'static str {
        match self {
            Self::Files => "nn",
            Self::Tables => "hbase",
            Self::Http => "HTTP",
        }
    }
}

pub struct Kerberos {
    acceptor: Arc<Acceptor>,
    /// The principals that it answers as. The first of each service is the one that it announces.
    principals: Vec<Principal>,
    rules: Rules,
    turns: Arc<Semaphore>,
}

impl Kerberos {
    /// `hosts` are this node's names, the main one first.
    pub fn new(file: &Path, services: &[Service], hosts: &[&str], rules: Rules) -> Result<Self> {
        let all = keytab::principals(&fs::read(file)?)?;
        let mut principals = Vec::new();
        for service in services {
            principals.extend(own_principals(&all, *service, hosts)?);
        }
        let (acceptor, turns) = (Acceptor::new(file)?, Semaphore::new(TICKETS_AT_ONCE));
        Ok(Self { acceptor: Arc::new(acceptor), principals, rules, turns: Arc::new(turns) })
    }

    pub fn principal(&self, service: Service) -> Result<&Principal> {
        let found = self.principals.iter().find(|it| it.host_of(service.name()).is_some());
        found.ok_or_else(|| error!(PermissionDenied, "the node has no key for {}/", service.name()))
    }

    /// The node's own realm, which is the one that the rule `DEFAULT` takes.
    pub fn realm(&self) -> &str {
        self.principals.first().map_or("", |principal| &principal.realm)
    }
}

/// A keytab may hold the keys of many nodes. Each has a replay cache of its own, so each must take
/// only its own tickets. A browser's may name a load balancer, though.
fn own_principals(all: &[Principal], service: Service, hosts: &[&str]) -> Result<Vec<Principal>> {
    let name = service.name();
    let of_service = Vec::from_iter(all.iter().filter(|it| it.host_of(name).is_some()));
    let is_at = |principal: &Principal, host: &str| {
        let full = principal.host_of(name).unwrap_or_default();
        let short = full.split('.').next().unwrap_or_default();
        full.eq_ignore_ascii_case(host) || short.eq_ignore_ascii_case(host)
    };
    let at_each = hosts.iter().flat_map(|host| of_service.iter().filter(|it| is_at(it, host)));
    let mut own: Vec<_> = at_each.collect();
    if own.is_empty() {
        let (host, held) = (hosts.first().unwrap_or(&""), all.iter().take(10));
        let held = Vec::from_iter(held.map(Principal::to_string)).join(", ");
        bail!(InvalidArgument, "it has no key for {name}/{host}, but only for [{held}]");
    }
    if service == Service::Http {
        let nodes = Vec::from_iter(all.iter().filter_map(|it| it.host_of(Service::Files.name())));
        own.extend(of_service.iter().filter(|it| !nodes.iter().any(|node| is_at(it, node))));
    }
    Ok(own.into_iter().map(|&it| it.clone()).collect())
}

impl Authenticator {
    pub fn require_kerberos(&self) -> Result<&Kerberos> {
        let none =
            || error!(PermissionDenied, "this node has no Kerberos: see security.kerberos_keytab");
        self.kerberos().ok_or_else(none)
    }

    /// Verifies a client's first token, which can be used only once.
    pub async fn accept_ticket(
        &self,
        service: Service,
        token: Bytes,
    ) -> Result<(Subject, Accepted)> {
        let kerberos = self.require_kerberos()?;
        let (acceptor, turn) =
            (kerberos.acceptor.clone(), kerberos.turns.clone().acquire_owned().await);
        let accepted = blocking(move || {
            let _turn = turn;
            acceptor.accept(&token)
        });
        let accepted = accepted.await?;
        let named = &accepted.service;
        if named.host_of(service.name()).is_none() || !kerberos.principals.contains(named) {
            let wanted = kerberos.principal(service)?;
            bail!(PermissionDenied, "the ticket is for {named}, and this port is {wanted}");
        }
        Ok((self.subject_of(&accepted.client).await?, accepted))
    }

    /// The user whom a verified principal stands for.
    pub async fn subject_of(&self, principal: &Principal) -> Result<Subject> {
        let kerberos = self.require_kerberos()?;
        let Mapping { user, is_named } = kerberos.rules.map(principal, kerberos.realm())?;
        let is_plain = principal.realm == kerberos.realm() && principal.components == [&*user];
        let subject = Subject::new(&user, Authentication::Kerberos, principal.to_string())?;
        if !is_plain && !is_named && self.proxies.account(&user).await?.is_superuser {
            bail!(
                PermissionDenied,
                "{principal} would become the superuser {user:?}, which takes a rule of \
                 security.auth_to_local that spells out that name"
            );
        }
        Ok(subject)
    }

    /// The user whom a client means by `name`, which may be a principal.
    pub async fn user_named(&self, name: &str) -> Result<Arc<str>> {
        match self.kerberos() {
            Some(_) if name.contains('@') => {
                Ok(self.subject_of(&Principal::parse(name)?).await?.user)
            }
            _ => Ok(name.into()),
        }
    }
}
