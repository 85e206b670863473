//! Credentials that end early: revoked certificates and tokens, and cancelled delegation tokens.

use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use basalt_clock::now_ms;
use basalt_proto::namenode::{DelegationToken, Revocations, TokenKind};
use basalt_proto::rpc::Authentication;
use basalt_proto::{ErrorKind, Result, bail, error};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Authenticator, Subject};

/// The pause before a token is looked up again, when the name nodes have not said that it is over.
const RECHECK: Duration = Duration::from_secs(1);
/// A timer does not follow a step of the cluster's time, so none is set for longer.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// The name nodes, which keep the delegation tokens.
#[async_trait]
pub trait TokenStore: Send + Sync {
    async fn look_up(&self, id: u64) -> Result<DelegationToken>;
}

/// What a node has heard from the name nodes.
#[derive(Default)]
pub(super) struct Withdrawn {
    /// It is `None` from the node's start until they first answer.
    latest: watch::Sender<Option<Revocations>>,
    store: OnceLock<Arc<dyn TokenStore>>,
}

impl Authenticator {
    pub fn attach(&self, store: Arc<dyn TokenStore>) {
        self.secure.iter().for_each(|secure| drop(secure.withdrawn.store.set(store.clone())));
    }

    pub fn learn(&self, revocations: Revocations) {
        let Some(secure) = &self.secure else { return };
        let news = Some(revocations);
        if *secure.withdrawn.latest.borrow() != news {
            secure.withdrawn.latest.send_replace(news);
        }
    }

    /// Whether the node knows which credentials are revoked. An insecure one has none.
    pub fn is_informed(&self) -> bool {
        self.secure.as_ref().is_none_or(|secure| secure.withdrawn.latest.borrow().is_some())
    }

    /// Holds off a caller whose credential may have been revoked while the node was down.
    pub fn require_informed(&self, authentication: Authentication) -> Result<()> {
        if matches!(authentication, Authentication::Certificate | Authentication::Token)
            && !self.is_informed()
        {
            bail!(Unavailable, "the node has not heard from a leading name node since it started");
        }
        Ok(())
    }

    /// Refuses a credential that has expired or been revoked since it was verified.
    pub fn check_current(&self, subject: &Subject) -> Result<()> {
        let Some(secure) = &self.secure else { return Ok(()) };
        let Subject { user, serial, .. } = subject;
        let is_listed = |it: &Revocations| it.serials.binary_search(serial).is_ok();
        if secure.policy.revoked.contains(serial)
            || subject.is_revocable()
                && secure.withdrawn.latest.borrow().as_ref().is_some_and(is_listed)
        {
            bail!(PermissionDenied, "the credential {serial:016x} of {user:?} has been revoked");
        }
        subject.check_current()
    }

    /// Finds the live token of `kind` that has the id `id`, if `encode` gives the `identifier` that
    /// the client sent. A token that is not to be had fails with `Expired`.
    pub async fn delegation_token(
        &self,
        kind: TokenKind,
        id: Option<u64>,
        identifier: &[u8],
        encode: fn(&DelegationToken) -> Vec<u8>,
    ) -> Result<DelegationToken> {
        let foreign = || error!(Expired, "the delegation token is not one of this cluster's");
        let token = self.look_up_token(id.ok_or_else(foreign)?).await?;
        (token.kind() == kind && encode(&token) == identifier).then_some(token).ok_or_else(foreign)
    }

    async fn look_up_token(&self, id: u64) -> Result<DelegationToken> {
        let store = self.secure.as_ref().and_then(|secure| secure.withdrawn.store.get());
        store.ok_or_else(|| error!(Unavailable, "the node is starting"))?.look_up(id).await
    }

    /// Resolves once the credential with which a connection logged in is no longer good.
    pub async fn until_lapsed(&self, subject: &Subject) {
        let Some(secure) = &self.secure else { return pending().await };
        let mut latest = secure.withdrawn.latest.subscribe();
        if subject.is_revocable() {
            while self.check_current(subject).is_ok() {
                let _ = timeout(time_until(subject.expires_ms), latest.changed()).await;
            }
            return;
        }
        if subject.authentication() != Authentication::DelegationToken {
            return pending().await;
        }
        let (id, mut expires_ms, mut seen) = (subject.serial, subject.expires_ms, None);
        loop {
            let is_suspect = latest.borrow_and_update().as_ref().is_some_and(|news| {
                let missed = news.cancellations.saturating_sub(seen.unwrap_or(news.cancellations));
                seen = Some(news.cancellations);
                missed > news.latest_cancelled.len() as u64 || news.latest_cancelled.contains(&id)
            });
            if is_suspect || now_ms() >= expires_ms {
                match self.look_up_token(id).await {
                    Ok(token) => expires_ms = token.expires_ms,
                    Err(cause) if cause.kind() == ErrorKind::Expired => return,
                    Err(_) => expires_ms = 0,
                }
                sleep(RECHECK).await;
            } else {
                let _ = timeout(time_until(expires_ms), latest.changed()).await;
            }
        }
    }
}

fn time_until(expires_ms: i64) -> Duration {
    Duration::from_millis(expires_ms.saturating_sub(now_ms()).max(0) as u64 + 1).min(LONGEST_WAIT)
}
