//! The members of a Raft group in one process, each behind its own loopback socket.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use basalt_clock::Backoff;
use basalt_consensus::{Config, Edit, MemberOptions, RaftGroup, StateMachine, Transport, View};
use basalt_proto::node::{self, Identify, Identity, Member, MemberList, Node};
use basalt_proto::rpc::{self, CallId, Header, Service};
use basalt_proto::{Result, bail};
use basalt_rpc::Router;
use bytes::Bytes;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub const CLUSTER: u64 = 7;
pub const SNAPSHOT_INTERVAL: u64 = 5;
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Each command is the name of a counter to increase.
struct Counters;

impl StateMachine for Counters {
    fn apply(&mut self, state: &mut dyn Edit, _: i64, name: &[u8]) -> Result<Bytes> {
        let count = count(state, name)? + 1;
        state.put(name.to_vec(), count.to_string().into());
        match name {
            b"refused" => bail!(PermissionDenied, "not that one"),
            b"fatal" => bail!(NewerFormat, "an unknown command"),
            _ => Ok(count.to_string().into()),
        }
    }
}

pub fn count(view: &dyn View, name: &[u8]) -> Result<u64> {
    Ok(view.get(name)?.map_or(0, |text| str::from_utf8(&text).unwrap().parse().unwrap()))
}

/// Answers with the member that ran the call. A call with an id increases the counter "routed", and
/// one without reads it into the reply's `hadoop_port`.
struct Routed(RaftGroup, Member);

#[async_trait]
impl Service<Node> for Routed {
    async fn serve(&self, header: Header, request: node::Request) -> Result<node::Reply> {
        let identity = || Identity { member: Some(self.1.clone()), ..Identity::default() };
        if header.id.is_none() {
            let local = |_, _| async move {
                let hadoop_port = self.0.read(|view| count(view, b"routed")).await? as u32;
                Ok(node::Reply::of(Identity { hadoop_port, ..identity() }))
            };
            return self.0.route_read::<Node, _>(header, request, local).await;
        }
        let local = |header: Header, _| async move {
            self.0.propose(header.id, b"routed".into()).await?;
            Ok(node::Reply::of(identity()))
        };
        self.0.route::<Node, _>(header, request, local).await
    }
}

pub struct Host {
    pub options: MemberOptions,
    running: Option<RaftGroup>,
    router: Router,
    server: AbortOnDropHandle<std::convert::Infallible>,
}

impl Host {
    async fn listen(id: u64, dir: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let me = Member { id, address: listener.local_addr().unwrap().to_string() };
        let (router, transport) = (Router::default(), Transport::default());
        let routes =
            basalt_rpc::Routes::new(router.grpc_service()).add_service(transport.grpc_service());
        let server = basalt_rpc::serve(listener, routes, Default::default());
        let config = Config { snapshot_interval: SNAPSHOT_INTERVAL, ..Config::default() };
        let options = MemberOptions {
            cluster: CLUSTER,
            me,
            member_list: MemberList::default(),
            version: basalt_proto::version::NEWEST,
            dir,
            watermark_copies: Vec::new(),
            transport,
            config,
        };
        Self {
            options,
            running: None,
            router,
            server: AbortOnDropHandle::new(tokio::spawn(server)),
        }
    }

    pub async fn try_start(&mut self) -> Result<()> {
        let quorum = RaftGroup::open("test", self.options.clone(), Counters).await?;
        self.router.add::<Node>(Arc::new(Routed(quorum.clone(), self.options.me.clone())));
        self.running = Some(quorum);
        Ok(())
    }

    pub async fn start(&mut self) {
        self.try_start().await.unwrap();
    }

    pub async fn stop(&mut self) {
        self.running.take().unwrap().stop().await;
    }

    pub fn wipe(&mut self) {
        std::fs::remove_dir_all(&self.options.dir).unwrap();
        self.options.me.id += 100;
    }

    pub fn quorum(&self) -> &RaftGroup {
        self.running.as_ref().unwrap()
    }

    /// Sends a call to this host, and says which member ran it.
    pub async fn call(&self, header: Header) -> Result<Member> {
        let connection = basalt_rpc::Connection::new(&Default::default(), &self.options.me.address);
        Ok(rpc::call(&connection, header, Identify {}).await?.member.unwrap())
    }

    /// Has this host read the counter "routed". Gives the id of the member that did, and the count.
    pub async fn read(&self, timeout: Duration) -> Result<(u64, u64)> {
        let routed = Routed(self.quorum().clone(), self.options.me.clone());
        let found = rpc::call(&routed, Header::system(CLUSTER, timeout), Identify {}).await?;
        Ok((found.member.unwrap().id, found.hadoop_port.into()))
    }

    /// Leaves the member running, but unable to hear from any other.
    pub fn deafen(&self) {
        self.server.abort();
    }

    pub async fn catches_up(&self, name: &'static str, expected: u64) {
        let read = move |view: &dyn View| count(view, name.as_bytes());
        eventually(async || (self.quorum().read_local(read).await == Ok(expected)).then_some(()))
            .await;
    }
}

pub struct Group {
    pub hosts: Vec<Host>,
    _dir: TempDir,
}

impl Group {
    pub async fn unstarted(size: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut hosts = Vec::new();
        for id in 1..=size {
            hosts.push(Host::listen(id, dir.path().join(id.to_string())).await);
        }
        let initial_members: Vec<_> = hosts.iter().map(|host| host.options.me.clone()).collect();
        hosts.iter_mut().for_each(|host| {
            host.options.member_list = MemberList::of_initial_members(initial_members.clone())
        });
        Self { hosts, _dir: dir }
    }

    pub async fn start(size: u64) -> Self {
        let mut group = Self::unstarted(size).await;
        for host in &mut group.hosts {
            host.start().await;
        }
        group
    }

    pub async fn stop(mut self) {
        for host in self.hosts.iter_mut().filter(|host| host.running.is_some()) {
            host.stop().await;
        }
    }

    /// Offers `attempt` to each member until one takes it, and says which did.
    async fn on_leader<T>(
        &self,
        attempt: impl AsyncFn(&RaftGroup) -> Result<T>,
    ) -> (usize, Result<T>) {
        eventually(async || {
            for (position, host) in self.hosts.iter().enumerate() {
                let Some(quorum) = &host.running else { continue };
                match attempt(quorum).await {
                    Err(error) if error.is_transient() => {}
                    outcome => return Some((position, outcome)),
                }
            }
            None
        })
        .await
    }

    pub async fn leader(&self) -> usize {
        self.on_leader(async |quorum| quorum.read(|_| Ok(())).await).await.0
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl Fn(&dyn View) -> Result<T> + Send + Copy + 'static,
    ) -> T {
        self.on_leader(async |quorum| quorum.read(read).await).await.1.unwrap()
    }

    pub async fn propose(&self, id: CallId, name: &str) -> Result<Bytes> {
        self.on_leader(async |quorum| quorum.propose(Some(id.clone()), name.into()).await).await.1
    }

    pub async fn increase(&self, name: &str, times: u64) {
        for _ in 0..times {
            self.propose(new_id(), name).await.unwrap();
        }
    }
}

pub fn new_id() -> CallId {
    let session = rand::random::<[u8; 16]>();
    CallId {
        session: session.to_vec().into(),
        serial: 1,
        age_ms: 0,
        bucket: u64::from(session[0] % 4),
    }
}

pub fn header() -> Header {
    Header { id: Some(new_id()), ..Header::system(CLUSTER, TIMEOUT) }
}

pub async fn eventually<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let mut backoff = Backoff::default();
    let found = tokio::time::timeout(TIMEOUT, async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => backoff.pause().await,
            }
        }
    });
    found.await.expect("the condition never held")
}
