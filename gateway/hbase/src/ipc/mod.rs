//! HBase RPC, and the ZooKeeper look-ups that come before it.
//!
//! `protos/hbase_*.proto` list the methods that are served. Each is a method of the same name on its
//! service's `Call`. Rows are served by this node's region server. Everything else goes to whichever
//! master leads, so every listener can tell clients that it is the master and has `hbase:meta`.

mod cells;
mod connection;
mod decode;
mod endpoints;
mod exception;
mod filter;
mod handshake;
mod master;
mod meta;
mod multi;
mod mutation;
mod names;
mod peer;
mod regions;
mod registry;
mod rows;
mod rpc;
mod scan;
mod selection;
mod snappy;
mod spark;
mod tokens;
mod zookeeper;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use basalt_client::Client;
use basalt_clock::now_ms;
use basalt_proto::regionserver::{self, RegionServer};
use basalt_proto::rights::Authorizer;
use basalt_proto::rpc::{Method, Service};
use basalt_proto::{Result, error};
use basalt_rpc::net::{Listener, Networks};
use basalt_rpc::security::Authenticator;

use self::connection::Budgets;
use self::exception::Outcome;
use self::rpc::{Request, ServiceName};
use self::scan::Leases;
pub use self::zookeeper::serve_zookeeper;

mod wire {
    include!(concat!(env!("OUT_DIR"), "/basalt.hbase.rs"));
}

/// What a listener serves.
#[derive(Clone)]
pub struct Options {
    /// Where clients reach it, as `HOST:PORT`.
    pub address: String,
    pub client: Client,
    pub region_server: Option<Arc<dyn Service<RegionServer>>>,
    /// How long a scanner outlasts its last call.
    pub scanner_lease: Duration,
    pub authenticator: Authenticator,
    pub authorizer: Authorizer,
}

/// Dropping the future closes the listener and its connections.
pub async fn serve(listener: impl Into<Listener>, options: Options) -> Infallible {
    let listener = listener.into();
    let server = Server {
        trusted: listener.trusted.clone(),
        me: names::server_name(&options.address, now_ms() as u64),
        scanners: Leases::new(options.scanner_lease),
        budgets: Budgets::default(),
        options,
    };
    let server = Arc::new(server);
    tokio::select! {
        never = connection::serve(listener, &server) => never,
        never = server.scanners.keep_expiring() => never,
    }
}

/// Decodes a filter's message, which the second Thrift interface carries too.
pub(crate) fn decode_filter(message: bytes::Bytes) -> Result<basalt_proto::filter::Filter> {
    let translate = || filter::translate(&<wire::Filter as prost::Message>::decode(message)?);
    translate().map_err(|refusal| error!(InvalidArgument, "{}", refusal.message))
}

struct Server {
    options: Options,
    trusted: Networks,
    me: wire::ServerName,
    scanners: Leases,
    budgets: Budgets,
}

/// One request to a service.
struct Call<'a, const SERVICE: u8> {
    server: &'a Server,
    request: &'a Request,
}

type RowsCall<'a> = Call<'a, 0>;
type RegionsCall<'a> = Call<'a, 1>;
type MasterCall<'a> = Call<'a, 2>;
type RegistryCall<'a> = Call<'a, 3>;

impl Server {
    async fn answer(&self, service: ServiceName, request: &Request) -> Outcome<Vec<u8>> {
        let dispatch = || self.dispatch(service, request);
        // Calls for rows reserve as they read. Of the others, only reads have large replies.
        let is_read = ["Get", "List"].iter().any(|verb| request.method.starts_with(verb));
        if matches!(service, ServiceName::Rows) || !is_read {
            return request.reservation.scope(dispatch()).await;
        }
        let size = |outcome: &Outcome<Vec<u8>>| outcome.as_ref().map_or(0, Vec::len);
        request.reservation.build(dispatch, size).await?
    }

    async fn dispatch(&self, service: ServiceName, request: &Request) -> Outcome<Vec<u8>> {
        let server = self;
        match service {
            ServiceName::Rows => RowsCall { server, request }.dispatch(request).await,
            ServiceName::Regions => RegionsCall { server, request }.dispatch(request).await,
            ServiceName::Master => MasterCall { server, request }.dispatch(request).await,
            ServiceName::Registry => RegistryCall { server, request }.dispatch(request).await,
        }
    }
}

impl<const SERVICE: u8> Call<'_, SERVICE> {
    fn cluster(&self) -> u64 {
        self.server.options.client.cluster()
    }

    /// Returns a client that times out just before the caller does.
    fn client(&self) -> Result<Client> {
        self.request.client.with_timeout(self.request.time_left()?)
    }

    /// Calls a region on this node.
    async fn ask_region<M: Method<Protocol = RegionServer>>(
        &self,
        region: u64,
        method: M,
    ) -> Result<M::Reply> {
        let service = self.server.options.region_server.as_ref();
        let service = service.ok_or_else(|| error!(WrongRegion, "no region server runs here"))?;
        let header = self.request.client.local_header().with_timeout(self.request.time_left()?);
        let request = regionserver::Request { region, ..method.into_request() };
        M::from_reply(service.serve(header, request).await?)
    }
}
