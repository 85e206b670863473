//! The state that all calls to a cluster share.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use basalt_proto::block::LocatedBlock;
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::master::Undo;
use basalt_proto::node::{Cluster, Member, QuorumKind};
use basalt_proto::rpc::{Authentication, Header, Login, RETRY_WINDOW};
use basalt_proto::transfer::ClientOperationHeaderProto;
use basalt_proto::{Result, bail};
use basalt_rpc::security::{Dialer, Subject, check_user};
use basalt_rpc::{Connections, Sessions};
use bytes::Bytes;
use tokio::sync::watch;

use crate::ClientBuilder;
use crate::members::Members;
use crate::table::RegionMaps;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection to a cluster. Clones are cheap and share sockets and caches.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    user: Arc<str>,
    /// The user's IP address, if a gateway calls on their behalf.
    pub(crate) origin: Bytes,
    /// How that user was authenticated.
    pub(crate) login: Option<Login>,
    timeout: Duration,
    /// The session id for this handle's one change, if an HBase client has supplied a nonce.
    pub(crate) nonce: Option<[u8; 16]>,
    pub(crate) overrides_modes: bool,
    undo: Option<Arc<Undo>>,
    /// The lock session that this handle's changes rely on, if it belongs to a user of a mount.
    pub(crate) fence: crate::files::Fence,
}

pub(crate) struct Shared {
    pub cluster: u64,
    /// A name unique to this client. Its lease holders' names are derived from it.
    pub name: String,
    pub name_nodes: Members,
    pub masters: Members,
    pub dialer: Dialer,
    pub connections: Connections,
    pub sessions: Sessions,
    pub regions: RegionMaps,
    pub block_pool: crate::block::Pool,
    pub excluded_nodes: crate::block::ExcludedNodes,
    pub hedging: crate::block::Hedging,
    pub locality: crate::block::Locality,
    pub reports: crate::block::Reports,
    pub lease: crate::files::Lease,
    pub batches: crate::files::Batches,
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

    /// A handle whose drops, truncations, restores and alterations leave no
    /// [undo snapshot](crate::Snapshot::expires), so that what they discard is gone for good.
    pub fn without_undo(&self) -> Self {
        Self { undo: Some(Undo { skip: true, ..Undo::default() }.into()), ..self.clone() }
    }

    /// A handle for one change, whose undo snapshot gets this name.
    #[doc(hidden)]
    pub fn naming_undo(&self, name: &str) -> Self {
        Self { undo: Some(Undo { name: name.into(), skip: false }.into()), ..self.clone() }
    }

    pub(crate) fn undo(&self) -> Option<Undo> {
        self.undo.as_deref().cloned()
    }

    /// Refuses a `feature` that needs cluster `version`, unless the cluster is known to have
    /// reached it.
    #[doc(hidden)]
    pub fn require_version(&self, version: u32, feature: &str) -> Result<()> {
        basalt_proto::version::require(self.shared.name_nodes.cluster_version(), version, feature)
    }

    /// Like [`with_user`](Self::with_user), but for a gateway: the caller's address and login
    /// are passed on.
    #[doc(hidden)]
    pub fn for_caller(&self, caller: &Subject, origin: IpAddr) -> Result<Self> {
        let (origin, login) = (origin.to_string().into(), Some(caller.login.clone()));
        Ok(Self { origin, login, ..self.with_user(&caller.user)? })
    }

    /// How the caller for whom a gateway made this handle was authenticated.
    #[doc(hidden)]
    pub fn authentication(&self) -> Authentication {
        self.login.as_ref().map_or(Authentication::None, Login::authentication)
    }

    /// Whether the cluster is secure.
    #[doc(hidden)]
    pub fn is_secure(&self) -> bool {
        self.shared.dialer.user().is_some()
    }

    /// The addresses of a Raft group's members, as far as the client knows.
    #[doc(hidden)]
    pub fn members_of(&self, quorum: QuorumKind) -> Vec<String> {
        match quorum {
            QuorumKind::NameNode => self.shared.name_nodes.addresses(),
            QuorumKind::Master => self.shared.masters.addresses(),
        }
    }

    /// The header of a call that this user makes to a server in this process.
    #[doc(hidden)]
    pub fn local_header(&self) -> Header {
        Header {
            principal: self.user.to_string(),
            origin: self.origin.clone(),
            login: self.login.clone(),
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

    /// The user whose permissions the calls have, and who owns what they create.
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

    pub(crate) fn new(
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
            excluded_nodes: Default::default(),
            hedging: Default::default(),
            locality: crate::block::Locality::new(local.id),
            reports: Default::default(),
            lease: Default::default(),
            batches: Default::default(),
        };
        Self {
            shared: Arc::new(shared),
            user,
            origin: Bytes::new(),
            login: None,
            timeout,
            nonce: None,
            overrides_modes: false,
            undo: None,
            fence: Default::default(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.shared.name
    }

    /// How this client identifies itself to data nodes. They reserve space and connections for
    /// Basalt's own servers.
    pub(crate) fn caller(&self, located: &LocatedBlock) -> ClientOperationHeaderProto {
        let name = if &*self.user == SYSTEM_PRINCIPAL { SYSTEM_PRINCIPAL } else { self.name() };
        ClientOperationHeaderProto {
            user: Some(self.user.to_string()),
            ..ClientOperationHeaderProto::new(self.shared.cluster, located, name)
        }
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

/// Like [`node_client`], for a cluster that is not secure and whose membership never changes.
pub fn system_client(cluster: &Cluster, local_node: u64) -> Client {
    node_client(
        watch::channel(cluster.clone()).1,
        &Member { id: local_node, ..Member::default() },
        Dialer::default(),
    )
}

pub(crate) fn check_timeout(timeout: Duration) -> Result<Duration> {
    if timeout.is_zero() || timeout > RETRY_WINDOW {
        bail!(InvalidArgument, "a timeout must be above zero and at most {RETRY_WINDOW:?}");
    }
    Ok(timeout)
}
