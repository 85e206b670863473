//! Finding a cluster, and the state that all calls to it share.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::node::{Cluster, Identify, Member, QuorumKind};
use basalt_proto::rpc::{self, Connection, Connections, Header, RETRY_WINDOW, Sessions};
use basalt_proto::security::{Credentials, Dialer, check_user};
use basalt_proto::time::Backoff;
use basalt_proto::{Result, bail, error};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::members::{self, Members};
use crate::table::RegionMaps;

const DEFAULT_PORT: u16 = 7420;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection to a cluster. Clones are cheap and share sockets and caches.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    user: Arc<str>,
    /// Where the user is, if a gateway calls for them.
    pub(crate) origin: Bytes,
    timeout: Duration,
    /// The session of its one change, if another system's client has chosen that.
    pub(crate) nonce: Option<[u8; 16]>,
    pub(crate) overrides_modes: bool,
}

pub(crate) struct Shared {
    pub cluster: u64,
    /// Unique to this client. The holders of its files are named after it.
    pub name: String,
    pub name_nodes: Members,
    pub masters: Members,
    pub dialer: Dialer,
    pub connections: Connections,
    pub sessions: Sessions,
    pub regions: RegionMaps,
    pub block_pool: crate::block::Pool,
    pub reputation: crate::block::Reputation,
    pub hedging: crate::block::Hedging,
    pub nearness: crate::block::Nearness,
    pub reports: crate::block::Reports,
    pub lease: crate::files::Lease,
}

impl Client {
    /// Connects with default settings. See [`ClientBuilder::connect`].
    pub async fn connect(hosts: &str) -> Result<Self> {
        Self::builder().connect(hosts).await
    }

    /// Settings for a new connection.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// A handle on the same connection whose calls have another [timeout](ClientBuilder::timeout).
    pub fn with_timeout(&self, timeout: Duration) -> Result<Self> {
        Ok(Self { timeout: check_timeout(timeout)?, ..self.clone() })
    }

    /// A handle on the same connection that acts as another [user](ClientBuilder::user). It costs
    /// no call, so a server can take one for each of its requests.
    pub fn with_user(&self, user: &str) -> Result<Self> {
        Ok(Self { user: check_user(user)?, ..self.clone() })
    }

    /// The same for a gateway, whose caller's address the logs should have.
    #[doc(hidden)]
    pub fn for_caller(&self, user: &str, origin: IpAddr) -> Result<Self> {
        Ok(Self { origin: origin.to_string().into(), ..self.with_user(user)? })
    }

    /// The header of a call that this user makes to a server in this process.
    #[doc(hidden)]
    pub fn local_header(&self) -> Header {
        Header {
            principal: self.user.to_string(),
            origin: self.origin.clone(),
            ..Header::default()
        }
    }

    /// A handle for one change, which takes effect once among all the handles with this nonce.
    #[doc(hidden)]
    pub fn with_nonce(&self, nonce: Option<[u8; 16]>) -> Self {
        Self { nonce, ..self.clone() }
    }

    /// The cluster's id.
    #[doc(hidden)]
    pub fn cluster(&self) -> u64 {
        self.shared.cluster
    }

    /// The user whose rights the calls have, and who owns what they make.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// How long a call may take, retries included.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The cluster's files.
    pub fn files(&self) -> crate::FileSystem {
        crate::FileSystem::new(self.clone())
    }

    fn new(
        cluster: watch::Receiver<Cluster>,
        user: Arc<str>,
        local: &Member,
        dialer: Dialer,
        timeout: Duration,
    ) -> Self {
        let id = cluster.borrow().id;
        let shared = Shared {
            cluster: id,
            name: format!("basalt-{:032x}", rand::random::<u128>()),
            name_nodes: Members::new(
                QuorumKind::NameNode,
                &dialer,
                cluster.clone(),
                &local.address,
            ),
            masters: Members::new(QuorumKind::Master, &dialer, cluster, &local.address),
            connections: Connections::new(&dialer),
            dialer,
            sessions: Sessions::default(),
            regions: RegionMaps::default(),
            block_pool: Default::default(),
            reputation: Default::default(),
            hedging: Default::default(),
            nearness: crate::block::Nearness::new(local.id),
            reports: Default::default(),
            lease: Default::default(),
        };
        Self {
            shared: Arc::new(shared),
            user,
            origin: Bytes::new(),
            timeout,
            nonce: None,
            overrides_modes: false,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.shared.name
    }

    /// What data nodes know a writer by. They let only Basalt's own into the tables' space.
    pub(crate) fn writer_name(&self) -> &str {
        if &*self.user == SYSTEM_PRINCIPAL { SYSTEM_PRINCIPAL } else { self.name() }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client(cluster {:016x})", self.shared.cluster)
    }
}

/// The client of a server on the node `me`, which keeps `cluster` up to date.
pub fn node_client(cluster: watch::Receiver<Cluster>, me: &Member, dialer: Dialer) -> Client {
    Client::new(cluster, SYSTEM_PRINCIPAL.into(), me, dialer, DEFAULT_TIMEOUT)
}

/// The same, for a cluster that is not secure, and whose members never change.
pub fn system_client(cluster: &Cluster, local_node: u64) -> Client {
    node_client(
        watch::channel(cluster.clone()).1,
        &Member { id: local_node, ..Member::default() },
        Dialer::default(),
    )
}

/// Settings for a [`Client`].
#[derive(Clone, Debug)]
pub struct ClientBuilder {
    user: Option<String>,
    credentials: Option<Credentials>,
    timeout: Duration,
    connect_timeout: Duration,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            user: None,
            credentials: None,
            timeout: DEFAULT_TIMEOUT,
            connect_timeout: DEFAULT_CONNECT_TIMEOUT,
        }
    }
}

impl ClientBuilder {
    /// What a secure cluster needs. All connections are then encrypted, and the client acts as the
    /// user whom they name.
    ///
    /// ```no_run
    /// # async fn example() -> basalt_client::Result<()> {
    /// use basalt_client::{Client, Credentials};
    ///
    /// let credentials = Credentials::from_file("alice.pem")?;
    /// let client = Client::builder().credentials(credentials).connect("a,b,c").await?;
    /// # Ok(()) }
    /// ```
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self { credentials: Some(credentials), ..self }
    }

    /// The user to act as: unless set, that of the credentials, or else this process's. A secure
    /// cluster lets only its superuser act as another. Any other takes the client's word.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// How long a call may take, retries included: a minute unless set, and at most five.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long [`connect`](Self::connect) keeps trying: two seconds unless set.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// Connects through any of `hosts`, a comma-separated list of `HOST` or `HOST:PORT`. One live
    /// node of any role is enough: it names the others, and the client follows their changes.
    pub async fn connect(self, hosts: &str) -> Result<Client> {
        let timeout = check_timeout(self.timeout)?;
        let proven = self.credentials.as_ref().map(|credentials| credentials.user().to_owned());
        let dialer = Dialer::new(self.credentials);
        let seed =
            |host: &str| Ok(Connection::new(&dialer, &rpc::with_port(host.trim(), DEFAULT_PORT)?));
        let seeds = hosts.split(',').map(seed).collect::<Result<Vec<_>>>()?;
        let user = (self.user.or(proven).map_or_else(whoami::username, Ok))
            .map_err(|cause| error!(Io, "cannot tell which user this is: {cause}"))?;
        let user = check_user(&user)?;
        let cluster =
            discover_any(&seeds, self.connect_timeout).await.map_err(|cause| {
                match cause.is_transient() {
                    true => error!(Unavailable, "no Basalt cluster answers at {hosts}: {cause}"),
                    false => cause,
                }
            })?;
        let (updates, cluster) = watch::channel(cluster);
        let seeds = seeds.iter().map(|seed| seed.address().to_owned()).collect();
        tokio::spawn(members::follow(updates, seeds, dialer.clone()));
        Ok(Client::new(cluster, user, &Member::default(), dialer, timeout))
    }
}

fn check_timeout(timeout: Duration) -> Result<Duration> {
    if timeout.is_zero() || timeout > RETRY_WINDOW {
        bail!(InvalidArgument, "a timeout must be above zero and at most {RETRY_WINDOW:?}");
    }
    Ok(timeout)
}

/// Of the seeds' failures, a refusal says more than a silence.
async fn discover_any(seeds: &[Connection], patience: Duration) -> Result<Cluster> {
    let mut attempts: FuturesUnordered<_> = seeds.iter().map(|it| discover(it, patience)).collect();
    let mut failure = error!(Unavailable, "no host is named");
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok(cluster) => return Ok(cluster),
            Err(cause) if failure.is_transient() => failure = cause,
            Err(_) => {}
        }
    }
    Err(failure)
}

async fn discover(seed: &Connection, patience: Duration) -> Result<Cluster> {
    let started = Instant::now();
    let mut backoff = Backoff::default();
    loop {
        let header = Header::default().with_timeout(DEFAULT_CONNECT_TIMEOUT);
        let failure = match rpc::call(seed, header, Identify {}).await.map(|node| node.cluster) {
            Ok(Some(cluster)) => return Ok(cluster),
            Ok(None) => error!(Unavailable, "{} is waiting for its peers", seed.address()),
            Err(failure) => failure,
        };
        if started.elapsed() >= patience || !failure.is_transient() {
            return Err(failure);
        }
        backoff.pause().await;
    }
}
