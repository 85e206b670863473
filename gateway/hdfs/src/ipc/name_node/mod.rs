//! `ClientProtocol`, and the protocols of `haadmin` and `groups`. This file makes the calls to the
//! name node; the others translate.

mod admin;
mod attributes;
mod cluster;
mod events;
mod exclusions;
mod locations;
pub(crate) mod paths;
mod policies;
mod reading;
mod snapshots;
mod tokens;
mod tree;
mod writing;

use std::sync::Arc;
use std::time::Duration;

use basalt_clock::Backoff;
use basalt_proto::namenode::{DataNodeHealth, FileStatus, GetHealth, NameNode, Stat};
use basalt_proto::rpc::{Header, Method, Service};
use basalt_proto::{Result, error};
use basalt_rpc::{Session, Sessions};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

pub use self::admin::{HaServiceCall, LocalMember, OpenFile, UserMappingsCall};
use super::Options;
use super::exception::Outcome;
use super::rpc::{Protocol, Request};

const CLIENT: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
const HA_SERVICE: &str = "org.apache.hadoop.ha.HAServiceProtocol";
const USER_MAPPINGS: &str = "org.apache.hadoop.tools.GetUserMappingsProtocol";

/// How long a call is held through elections and other passing trouble, since several clients
/// never retry.
const HOLD: Duration = Duration::from_secs(30);
/// How old a list of data nodes may be when it only guides a choice.
const NODES_LIFETIME: Duration = Duration::from_secs(1);
/// How many of a client's consecutive calls share a bucket of the retry cache. A retry may reach a
/// node of another release, so neither this nor the hashes of a call may ever change.
const CALLS_PER_BUCKET: u32 = 32;

pub struct NameNodeProtocol {
    service: Arc<dyn Service<NameNode>>,
    member: Arc<dyn LocalMember>,
    options: Options,
    sessions: Sessions,
    recent_nodes: Mutex<Option<(Instant, Arc<[DataNodeHealth]>)>>,
}

impl NameNodeProtocol {
    pub fn new(
        service: Arc<dyn Service<NameNode>>,
        member: Arc<dyn LocalMember>,
        options: Options,
    ) -> Self {
        Self {
            service,
            member,
            options,
            sessions: Sessions::default(),
            recent_nodes: Mutex::default(),
        }
    }
}

impl Protocol for NameNodeProtocol {
    const NAMES: &[&str] = &[CLIENT, HA_SERVICE, USER_MAPPINGS];

    async fn answer(&self, request: &Request) -> Outcome<Vec<u8>> {
        let call = NameNodeCall { protocol: self, request };
        match request.protocol.as_str() {
            HA_SERVICE => HaServiceCall(call).dispatch(request).await,
            USER_MAPPINGS => UserMappingsCall(&*self.member).dispatch(request).await,
            _ => call.dispatch(request).await,
        }
    }
}

pub struct NameNodeCall<'a> {
    protocol: &'a NameNodeProtocol,
    request: &'a Request,
}

/// How one call to the name node is made.
struct Terms<'a> {
    /// Makes a change take effect once, however often it is sent.
    session: Option<Session<'a>>,
    attempt: Duration,
    total: Duration,
}

impl<'a> Terms<'a> {
    fn read() -> Self {
        Self { session: None, attempt: HOLD, total: HOLD }
    }

    fn change(session: Session<'a>) -> Self {
        Self { session: Some(session), ..Self::read() }
    }
}

trait NameNodeMethod: Method<Protocol = NameNode> {}

impl<M: Method<Protocol = NameNode>> NameNodeMethod for M {}

impl NameNodeCall<'_> {
    async fn ask<M: NameNodeMethod>(&self, method: M) -> Result<M::Reply> {
        self.call(Terms::read(), method).await
    }

    /// A change that is made anew if the client sends it again.
    async fn change<M: NameNodeMethod>(&self, method: M) -> Result<M::Reply> {
        self.call(Terms::change(self.protocol.sessions.begin()), method).await
    }

    /// Makes a change whose first result is returned again if the client resends it, to any member.
    /// A client's calls overlap, and the retry cache has one entry a session, so each call is a
    /// session.
    async fn change_once<M: NameNodeMethod>(&self, method: M) -> Result<M::Reply> {
        let Request { caller, client, call, method: name, body, .. } = self.request;
        if client.is_empty() {
            return self.change(method).await;
        }
        // Hashing the whole call keeps a client that reuses its ids from getting another's result.
        let mut hash = Xxh3::new();
        for part in [client, &call.to_be_bytes()[..], caller.user.as_bytes(), name.as_bytes(), body]
        {
            hash.update(&(part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        // A client numbers its calls in order, so its buckets are also stored side by side.
        let of_client = xxh3_64_with_seed(client, xxh3_64(caller.user.as_bytes()));
        let bucket = (of_client << u32::BITS) | u64::from(call.cast_unsigned() / CALLS_PER_BUCKET);
        let session = Session::in_bucket(hash.digest128().to_be_bytes(), bucket);
        self.call(Terms::change(session), method).await
    }

    async fn call<M: NameNodeMethod>(&self, terms: Terms<'_>, method: M) -> Result<M::Reply> {
        let (mut request, started) = (method.into_request(), Instant::now());
        paths::to_stored(&mut request);
        let (deadline, mut backoff) = (started + terms.total, Backoff::default());
        loop {
            let id = terms.session.as_ref().map(|session| session.call_id(started.elapsed()));
            let (principal, cluster) = (self.request.caller.user.to_string(), self.cluster());
            let origin = self.request.origin.clone();
            let login = Some(self.request.caller.login.clone());
            let header = Header { principal, id, cluster, origin, login, ..Header::default() }
                .with_timeout(terms.attempt.min(deadline - Instant::now()));
            match self.protocol.service.serve(header, request.clone()).await {
                Err(failure) if failure.is_transient() => {
                    let paused = timeout_at(deadline, backoff.pause()).await;
                    paused.map_err(|_| {
                        error!(Unavailable, "no answer within {:?}: {failure}", terms.total)
                    })?;
                }
                answer => return M::from_reply(paths::to_shown(answer?)),
            }
        }
    }

    async fn stat(&self, path: &str) -> Result<FileStatus> {
        self.ask(Stat { path: path.to_owned() }).await
    }

    async fn recent_nodes(&self) -> Result<Arc<[DataNodeHealth]>> {
        let cached = self.protocol.recent_nodes.lock().clone();
        if let Some((_, nodes)) = cached.filter(|(taken, _)| taken.elapsed() < NODES_LIFETIME) {
            return Ok(nodes);
        }
        let nodes: Arc<[_]> = self.ask(GetHealth {}).await?.data_nodes.into();
        *self.protocol.recent_nodes.lock() = Some((Instant::now(), nodes.clone()));
        Ok(nodes)
    }

    fn cluster(&self) -> u64 {
        self.protocol.options.cluster
    }
}
