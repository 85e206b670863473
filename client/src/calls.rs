//! Retries inside a deadline.

use std::time::Duration;

use basalt_clock::{Backoff, now_ms};
use basalt_proto::block::DataNodeInfo;
use basalt_proto::datanode::{self, DataNode};
use basalt_proto::master::Master;
use basalt_proto::namenode::NameNode;
use basalt_proto::node::{Node, QuorumKind};
use basalt_proto::rpc::{self, Header, Login, Method, Protocol, Service};
use basalt_proto::{Error, ErrorKind, Result, bail};
use basalt_rpc::Session;
use bytes::Bytes;
use tokio::time::Instant;

use crate::Client;
use crate::client::Shared;
use crate::members::Members;

/// How long a first attempt waits on a server that may be frozen. It doubles each time it runs out,
/// so that a call which is merely slow still finishes.
const FIRST_ATTEMPT: Duration = Duration::from_secs(4);

/// A protocol that any member of a Raft group answers.
#[doc(hidden)]
pub trait Quorate: Protocol {
    fn members(client: &Client) -> &Members;
}

impl Quorate for NameNode {
    fn members(client: &Client) -> &Members {
        &client.shared.name_nodes
    }
}

impl Quorate for Master {
    fn members(client: &Client) -> &Members {
        &client.shared.masters
    }
}

impl Client {
    /// Calls a name node or a master with something that is safe to repeat.
    #[doc(hidden)]
    pub async fn ask<M: Method<Protocol: Quorate>>(&self, method: M) -> Result<M::Reply> {
        M::Protocol::members(self).call(Retry::new(self), method).await
    }

    /// Calls a name node or a master with a change that must take effect once.
    #[doc(hidden)]
    pub async fn change<M: Method<Protocol: Quorate>>(&self, method: M) -> Result<M::Reply> {
        M::Protocol::members(self).call(Retry::once_only(self), method).await
    }

    /// Calls the node of any member of `quorum` with something that is safe to repeat.
    #[doc(hidden)]
    pub async fn ask_about<M: Method<Protocol = Node>>(
        &self,
        quorum: QuorumKind,
        method: M,
    ) -> Result<M::Reply> {
        let members = match quorum {
            QuorumKind::NameNode => &self.shared.name_nodes,
            QuorumKind::Master => &self.shared.masters,
        };
        members.call(Retry::new(self), method).await
    }

    /// Makes one attempt at a call to the node at `address`.
    #[doc(hidden)]
    pub async fn ask_at<M: Method>(&self, address: &str, method: M) -> Result<M::Reply> {
        rpc::call(&*self.shared.connections.to(address), Retry::new(self).header(), method).await
    }

    /// Makes one attempt at a call to a data node.
    #[doc(hidden)]
    pub async fn ask_data_node<M: Method<Protocol = DataNode>>(
        &self,
        node: &DataNodeInfo,
        method: M,
    ) -> Result<M::Reply> {
        let request = datanode::Request { recipient: node.id, ..method.into_request() };
        let connection = self.shared.connections.to(&node.address);
        let header = Retry::new(self).header();
        M::from_reply(Service::<DataNode>::serve(&*connection, header, request).await?)
    }
}

/// The retry state of one call.
pub(crate) struct Retry<'a> {
    shared: &'a Shared,
    user: &'a str,
    origin: &'a Bytes,
    login: &'a Option<Login>,
    overrides_modes: bool,
    lock_session: u64,
    started: Instant,
    /// Unlike `started`, this counts time for which the machine was suspended.
    started_ms: i64,
    timeout: Duration,
    attempt: Duration,
    backoff: Backoff,
    session: Option<Session<'a>>,
    /// The latest failure other than a timeout.
    cause: Option<Error>,
}

impl<'a> Retry<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self {
            shared: &client.shared,
            user: client.user(),
            origin: &client.origin,
            login: &client.login,
            overrides_modes: client.overrides_modes,
            lock_session: client.fence.session(),
            started: Instant::now(),
            started_ms: now_ms(),
            timeout: client.timeout(),
            attempt: FIRST_ATTEMPT,
            backoff: Backoff::default(),
            session: None,
            cause: None,
        }
    }

    /// For a change that must take effect once: every attempt carries the same call id.
    pub fn once_only(client: &'a Client) -> Self {
        let mut retry = Self::new(client);
        retry.session = Some(match client.nonce {
            Some(nonce) => Session::single(nonce),
            None => client.shared.sessions.begin(),
        });
        retry
    }

    /// For work that is slow by nature: one attempt may take all of `timeout`.
    pub fn patient(client: &'a Client, timeout: Duration) -> Self {
        let mut retry = Self::new(client);
        (retry.timeout, retry.attempt) = (timeout, timeout);
        retry
    }

    /// The header of the next attempt.
    pub fn header(&self) -> Header {
        let age = self.started.elapsed();
        let true_age =
            || age.max(Duration::from_millis((now_ms() - self.started_ms).max(0) as u64));
        let id = self.session.as_ref().map(|session| session.call_id(true_age()));
        let (principal, cluster) = (self.user.to_owned(), self.shared.cluster);
        Header {
            principal,
            id,
            cluster,
            overrides_modes: self.overrides_modes,
            lock_session: self.lock_session,
            origin: self.origin.clone(),
            login: self.login.clone(),
            newest_version: basalt_proto::version::NEWEST,
            ..Header::default()
        }
        .with_timeout(self.attempt.min(self.timeout.saturating_sub(age)))
    }

    /// Pauses before another attempt, or fails if `failure` is final or the time is up.
    pub async fn after(&mut self, failure: Error) -> Result<()> {
        if !failure.is_transient() {
            return Err(failure);
        }
        if failure.kind() == ErrorKind::TimedOut {
            self.attempt = self.attempt.saturating_mul(2);
        } else {
            self.cause = Some(failure.clone());
        }
        let deadline = self.started + self.timeout;
        let _ = tokio::time::timeout_at(deadline, self.backoff.pause()).await;
        if Instant::now() >= deadline {
            // The last attempt may have had too little time to learn anything.
            let cause = self.cause.take().unwrap_or(failure);
            bail!(TimedOut, "gave up after {:?}: {cause}", self.timeout);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use basalt_proto::error;

    use super::*;

    #[test]
    fn a_change_ages_while_the_machine_is_suspended() {
        let client = crate::client::system_client(&Default::default(), 0);
        let mut retry = Retry::once_only(&client);
        retry.started_ms -= 3_600_000;
        assert_eq!(retry.header().id.unwrap().check().unwrap_err().kind(), ErrorKind::Expired);
    }

    #[tokio::test]
    async fn giving_up_names_the_cause_and_not_the_last_silence() {
        let client = crate::client::system_client(&Default::default(), 0);
        let client = client.with_timeout(Duration::from_millis(20)).unwrap();
        let mut retry = Retry::new(&client);
        let mut outcome = retry.after(error!(Unavailable, "too few data nodes")).await;
        while outcome.is_ok() {
            outcome = retry.after(error!(TimedOut, "no answer")).await;
        }
        assert_eq!(outcome, Err(error!(TimedOut, "gave up after 20ms: too few data nodes")));
    }
}
