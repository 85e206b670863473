//! The META cache: which server has a row.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use basalt_proto::master::{LocateRegions, Location};
use basalt_proto::regionserver::{RegionServer, Request};
use basalt_proto::rpc::{Connection, Header, Method, Service};
use basalt_proto::table::KeyRange;
use basalt_proto::{Result, bail, error};
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::Table;
use crate::calls::Retry;

const CACHED_TABLES: usize = 1024;
const CACHED_REGIONS: usize = 65_536;

#[derive(Default)]
pub(crate) struct RegionMaps(Mutex<HashMap<String, Arc<RegionMap>>>);

impl RegionMaps {
    pub(super) fn of(&self, table: &str) -> Arc<RegionMap> {
        let mut maps = self.0.lock();
        if maps.len() >= CACHED_TABLES {
            maps.clear();
        }
        let new = || Arc::new(RegionMap { table: table.to_owned(), ..RegionMap::default() });
        maps.entry(table.to_owned()).or_insert_with(new).clone()
    }
}

/// What is known of one table's regions. An entry may be stale: its server then says so.
#[derive(Default)]
pub(super) struct RegionMap {
    table: String,
    by_start: RwLock<BTreeMap<Bytes, Arc<Route>>>,
    /// Lets one look-up serve all the calls that miss together.
    looking_up: tokio::sync::Mutex<()>,
}

/// A region and the way to its server.
pub(super) struct Route {
    pub table: u64,
    pub region: u64,
    pub range: KeyRange,
    server: Arc<Connection>,
}

impl RegionMap {
    pub fn table(&self) -> &str {
        &self.table
    }

    fn cached(&self, row: &[u8]) -> Option<Arc<Route>> {
        let by_start = self.by_start.read();
        let (_, route) = by_start.range::<[u8], _>((Unbounded, Included(row))).next_back()?;
        route.range.contains(row).then(|| route.clone())
    }

    fn remember(&self, route: Arc<Route>) {
        let mut by_start = self.by_start.write();
        if by_start.len() >= CACHED_REGIONS {
            by_start.clear();
        }
        by_start.insert(route.range.start.clone(), route);
    }

    fn forget(&self, route: &Arc<Route>) {
        let mut by_start = self.by_start.write();
        if by_start.get(&route.range.start).is_some_and(|cached| Arc::ptr_eq(cached, route)) {
            by_start.remove(&route.range.start);
        }
    }
}

impl Table {
    /// Calls the region that holds `row`, following it wherever it goes.
    pub(super) async fn call<M: Method<Protocol = RegionServer> + Clone>(
        &self,
        mut retry: Retry<'_>,
        row: &Bytes,
        method: M,
    ) -> Result<(Arc<Route>, M::Reply)> {
        loop {
            let attempt = async {
                let route = self.route(row, &retry).await?;
                let reply = self.attempt(&route, retry.header(), method.clone()).await?;
                Ok((route, reply))
            };
            match attempt.await {
                Ok(answered) => return Ok(answered),
                Err(failure) => retry.after(failure).await?,
            }
        }
    }

    /// Makes one attempt, and forgets the route if it may be stale.
    pub(super) async fn attempt<M: Method<Protocol = RegionServer>>(
        &self,
        route: &Arc<Route>,
        header: Header,
        method: M,
    ) -> Result<M::Reply> {
        let request = Request { region: route.region, ..method.into_request() };
        let reply = Service::<RegionServer>::serve(&*route.server, header, request).await;
        M::from_reply(reply.inspect_err(|failure| {
            if failure.is_transient() {
                self.regions.forget(route);
            }
        })?)
    }

    /// Finds the region of `row`, within the time of one attempt of `retry`.
    pub(super) async fn route(&self, row: &Bytes, retry: &Retry<'_>) -> Result<Arc<Route>> {
        if let Some(route) = self.regions.cached(row) {
            return Ok(route);
        }
        let patience = retry.header().timeout();
        let look_up = async {
            let _alone = self.regions.looking_up.lock().await;
            match self.regions.cached(row) {
                Some(route) => Ok(route),
                None => self.look_up(row, patience).await,
            }
        };
        // The look-up has a deadline of its own, but waiting for others' does not.
        let found = tokio::time::timeout(patience.saturating_mul(2), Box::pin(look_up)).await;
        found.map_err(|_| error!(TimedOut, "no master has located table {}", self.name()))?
    }

    async fn look_up(&self, row: &Bytes, patience: std::time::Duration) -> Result<Arc<Route>> {
        let request = LocateRegions { table: self.name().to_owned(), row: row.clone() };
        let locations = self.client.with_timeout(patience)?.ask(request).await?;
        let mut wanted = None;
        for Location { region, range, server, table } in locations.regions {
            if !server.is_empty() {
                let server = self.client.shared.connections.to(&server);
                let route =
                    Arc::new(Route { table, region, range: range.unwrap_or_default(), server });
                if route.range.contains(row) {
                    wanted = Some(route.clone());
                }
                self.regions.remember(route);
            }
        }
        match wanted {
            Some(route) => Ok(route),
            None => bail!(Unavailable, "a region of table {} has no server", self.name()),
        }
    }
}
