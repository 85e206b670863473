//! What block transfers may take of the node's threads, descriptors and memory. The cluster's own
//! transfers count against none of the users' limits.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use basalt_clock::Backoff;
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::transfer::ClientOperationHeaderProto;
use basalt_proto::{Result, error};
use basalt_rpc::net::{
    ConnectionLimit, ConnectionPermit, Holder, MAX_CONNECTIONS, MemoryBudget, Occupant, Port,
    RequestMemory,
};
use basalt_rpc::security::{Authenticator, PeerIdentity};
use rustix::net::sockopt;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::timeout;

use super::peer::STALL_TIMEOUT;
use super::threads::Parking;
use crate::store::OpenReplica;

/// The writers' buffers may take so much for each transfer that is allowed.
const BUFFER_BYTES: usize = 512 << 10;
const LEAST_BUFFER_BYTES: usize = 256 << 20;
/// A writer at work has its replica open, and at times a directory. A reader has a socket and a replica.
const WORKING_DESCRIPTORS: usize = 2;
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

pub struct Limits {
    pub port: Port,
    max_connections: usize,
    /// One permit for each user's transfer that has a thread.
    threads: ConnectionLimit,
    /// One permit for each descriptor that a user's writer keeps while it is parked.
    kept: ConnectionLimit,
    request_budget: MemoryBudget,
    /// A separate budget, so that a few outsize packets cannot shut other writers out.
    outsize_budget: MemoryBudget,
    pub own_budget: MemoryBudget,
}

impl Limits {
    pub fn new(max_connections: usize) -> Self {
        let port = Port::new("block transfer", max_connections.max(MAX_CONNECTIONS));
        let buffers =
            || MemoryBudget::new((max_connections * BUFFER_BYTES).max(LEAST_BUFFER_BYTES));
        Self {
            port: port.with_second_descriptor().for_nodes(),
            max_connections,
            // A writer that wakes cannot be refused, so it may go past the limit on new transfers.
            threads: ConnectionLimit::new(2 * max_connections),
            kept: ConnectionLimit::new(usize::MAX),
            request_budget: buffers(),
            outsize_budget: MemoryBudget::new(LEAST_BUFFER_BYTES),
            own_budget: buffers(),
        }
    }

    /// How many descriptors parked writers may keep, and how many transfers the rest is enough for.
    fn room(&self) -> (usize, usize) {
        let all = self.port.room_to_pin();
        let least_for_work = 16 + all / 32;
        let for_work = all.saturating_sub(self.kept.taken()).max(least_for_work);
        (all.saturating_sub(least_for_work), for_work / WORKING_DESCRIPTORS)
    }

    /// The limit on threads in use when a parked writer wakes. A writer keeps its thread until the
    /// downstream nodes answer, so later nodes in a pipeline get a higher limit, to avoid deadlock.
    fn to_wake(&self, nodes_below: usize) -> usize {
        let all = self.room().1.min(2 * self.max_connections);
        let left_for_others = all / 8 * nodes_below.min(2) + nodes_below.saturating_sub(2);
        all.saturating_sub(left_for_others).max(1)
    }
}

/// One connection's share of the [`Limits`].
pub struct Admission<'a> {
    limits: &'a Limits,
    occupant: &'a Occupant,
    parking: Parking,
    /// The user whose certificate the peer has shown.
    certified: Option<Arc<str>>,
    /// Whether the peer's word on its user is trusted: it is a node, or the cluster is not secure.
    is_believed: bool,
    is_certified_node: bool,
    has_begun: bool,
    /// Whom the transfer counts against, or `None` for the cluster's own transfers.
    holder: Option<Holder>,
    user: String,
    thread: Option<ConnectionPermit>,
    sockets: (usize, Option<ConnectionPermit>),
    /// The number of downstream nodes in a writer's pipeline.
    nodes_below: usize,
    /// The permit for the replica's descriptor, if that stays open while the writer is parked.
    file: Option<ConnectionPermit>,
}

impl<'a> Admission<'a> {
    pub fn new(
        limits: &'a Limits,
        occupant: &'a Occupant,
        parking: Parking,
        authenticator: &Authenticator,
        peer_identity: &PeerIdentity,
    ) -> Self {
        let (certified, is_believed) = match authenticator.identify(peer_identity, None) {
            Ok(Some(subject)) if !subject.is_node() => (Some(subject.user), false),
            identified => (None, identified.is_ok()),
        };
        let (has_begun, holder, thread, sockets, file) = Default::default();
        Self {
            limits,
            occupant,
            parking,
            certified,
            is_believed,
            is_certified_node: is_believed && authenticator.is_secure(),
            has_begun,
            holder,
            user: String::new(),
            thread,
            sockets,
            nodes_below: 0,
            file,
        }
    }

    /// Admits a read. Later reads on the same connection keep the permits of the first.
    pub fn begin_read(&mut self, caller: &mut ClientOperationHeaderProto) -> Result<()> {
        self.occupant.note_use();
        if self.has_begun {
            return Ok(());
        }
        // Older nodes do not say who they are. Their certificates identify them, and they
        // re-replicate with an empty caller name.
        if caller.user.is_none() && (self.is_certified_node || caller.name.is_empty()) {
            caller.name = SYSTEM_PRINCIPAL.into();
        }
        self.begin(caller)
    }

    pub fn begin_digest(&mut self) -> Result<()> {
        self.begin(&mut ClientOperationHeaderProto::default())
    }

    /// Admits a copy of a replica, incoming or outgoing.
    pub fn begin_copy(&mut self, caller: &mut ClientOperationHeaderProto) -> Result<()> {
        self.begin(caller)?;
        self.occupant.hold(1 + WORKING_DESCRIPTORS)
    }

    /// Admits a writer. Its connection is never closed for another, since the writer may not survive that.
    pub fn begin_write(
        &mut self,
        caller: &mut ClientOperationHeaderProto,
        nodes_below: usize,
    ) -> Result<()> {
        self.begin(caller)?;
        let sockets = if nodes_below == 0 { 1 } else { 2 };
        (self.sockets, self.nodes_below) = ((sockets, None), nodes_below);
        if let Some(holder) = self.holder {
            let (Limits { kept, .. }, (room, _)) = (self.limits, self.limits.room());
            let cause = "its limit on open files allows this user no more files open for writing";
            let place = kept.take_within(holder, sockets, room);
            self.sockets.1 = Some(place.ok_or_else(|| error!(Busy, "{cause}"))?);
            self.occupant.pin();
        }
        self.occupant.hold(sockets + WORKING_DESCRIPTORS)
    }

    /// Gives back what a writer held. Its connection stays, and may be closed for another.
    pub fn end_write(&mut self) -> Result<()> {
        (self.has_begun, self.thread, self.sockets, self.file) = Default::default();
        if self.holder.is_some() {
            self.occupant.belongs_to(&self.user);
        }
        self.occupant.note_use();
        self.occupant.hold(WORKING_DESCRIPTORS)
    }

    /// Admits a transfer, and sets in `caller` the user whom the next node is to count it against.
    fn begin(&mut self, caller: &mut ClientOperationHeaderProto) -> Result<()> {
        (self.has_begun, self.holder, self.thread) = (true, None, None);
        if self.is_believed && caller.name == SYSTEM_PRINCIPAL {
            self.occupant.belongs_to_a_node();
            return Ok(());
        }
        let named = caller.user.take().filter(|_| self.is_believed);
        let user = self.certified.as_deref().map(str::to_owned).or(named);
        let user = caller.user.insert(user.unwrap_or_else(|| self.occupant.address.to_string()));
        self.occupant.belongs_to(user);
        self.user.clone_from(user);
        let holder = *self.holder.insert(Holder::new(user, &caller.name));
        let (allowed, fitting) = (self.limits.max_connections, self.limits.room().1 * 3 / 4);
        let limit = allowed.min(fitting);
        let setting =
            if allowed == limit { "datanode.max_connections" } else { "its limit on open files" };
        let busy = || {
            error!(Busy, "{setting} allows {limit} transfers at once, and no more of this user's")
        };
        self.thread = Some(self.limits.threads.take_within(holder, 1, limit).ok_or_else(busy)?);
        Ok(())
    }

    pub fn is_users(&self) -> bool {
        self.holder.is_some()
    }

    /// Its shares of the budgets for usual packets, and for larger ones.
    pub fn rooms(&self) -> [RequestMemory; 2] {
        let Limits { request_budget, outsize_budget, own_budget, .. } = self.limits;
        if self.is_users() { [request_budget, outsize_budget] } else { [own_budget; 2] }
            .map(MemoryBudget::begin)
    }

    /// Lets the writer keep its replica open when it is next parked, if descriptors are plentiful.
    pub fn keep_file(&mut self) -> bool {
        let (Limits { kept, .. }, (room, _)) = (self.limits, self.limits.room());
        self.file = self.holder.and_then(|holder| kept.take_within(holder, 1, room / 2));
        self.file.is_some()
    }

    /// Gives up the thread until `socket` has input for `replica`.
    pub async fn park(&mut self, socket: &Arc<TcpStream>, replica: &OpenReplica) -> Result<()> {
        self.thread = None;
        self.occupant.hold(self.sockets.0 + usize::from(self.file.is_some()))?;
        let parking = self.parking.clone();
        let woken = async {
            await_packet(socket, replica).await?;
            let turn = timeout(STALL_TIMEOUT, self.await_turn()).await;
            turn.map_err(|_| error!(Busy, "it has too many transfers under way"))
        };
        parking.park(woken).await
    }

    async fn await_turn(&mut self) {
        let mut backoff = Backoff::default();
        while let Some(holder) = self.holder {
            let thread =
                self.limits.threads.take_within(holder, 1, self.limits.to_wake(self.nodes_below));
            self.thread =
                thread.filter(|_| self.occupant.hold(self.sockets.0 + WORKING_DESCRIPTORS).is_ok());
            if self.thread.is_some() {
                break;
            }
            backoff.pause().await;
        }
        self.file = None;
    }
}

/// Silence alone is no fault: Java's heartbeats come at half of whatever timeout it is given, and
/// libhdfs3 sends none. The wait ends if the writer loses the replica, as when its lease expires, or
/// if its machine stops answering the kernel's probes.
async fn await_packet(socket: &Arc<TcpStream>, replica: &OpenReplica) -> Result<()> {
    loop {
        if let Ok(ready) = timeout(STALL_TIMEOUT, has_input(socket.clone())).await {
            return Ok(ready?);
        }
        replica.check_writable()?;
        keep_alive(socket)?;
    }
}

fn keep_alive(socket: &TcpStream) -> io::Result<()> {
    sockopt::set_tcp_keepidle(socket, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(socket, KEEPALIVE_INTERVAL)?;
    Ok(sockopt::set_socket_keepalive(socket, true)?)
}

#[allow(unsafe_code, reason = "tokio has no safe way to watch a socket that blocks")]
async fn has_input(socket: Arc<TcpStream>) -> io::Result<()> {
    // SAFETY: the `AsyncFd` owns the `Arc`, which keeps the one descriptor open.
    let socket = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?;
    socket.readable().await.map(drop)
}
