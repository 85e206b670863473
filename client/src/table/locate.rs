//! The META cache: which server has a row.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use basalt_proto::master::{LocateRegions, Location};
use basalt_proto::regionserver::{RegionServer, Request};
use basalt_proto::rpc::{Header, Method, Service};
use basalt_proto::table::KeyRange;
use basalt_proto::{ErrorKind, Result, error};
use basalt_rpc::Connection;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::Table;
use crate::calls::Retry;

/// While a call waits, a master is asked this often whether its region has gone elsewhere.
const MOVE_CHECK: Duration = Duration::from_millis(250);
/// How long a master has to correct a route that failed a call but may still be right.
const SECOND_OPINION: Duration = Duration::from_secs(1);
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
    /// The server has failed a call. The route is still used if no master answers in time.
    is_doubted: AtomicBool,
    /// Set once a master has named another server.
    superseded: OnceCell<()>,
}

/// Picks out a region.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Row(&'a Bytes),
    /// The keys just before this one, or the very last if it is empty.
    Before(&'a Bytes),
}

impl Target<'_> {
    fn is_in(self, range: &KeyRange) -> bool {
        match self {
            Self::Row(row) => range.contains(row),
            Self::Before(end) => range.reaches(end),
        }
    }

    fn request(self, table: &str) -> LocateRegions {
        let (Self::Row(row) | Self::Before(row)) = self;
        let before = matches!(self, Self::Before(_));
        LocateRegions {
            table: table.to_owned(),
            row: row.clone(),
            before,
            ..LocateRegions::default()
        }
    }
}

impl RegionMap {
    pub fn table(&self) -> &str {
        &self.table
    }

    pub fn cached(&self, target: Target) -> Option<Arc<Route>> {
        let by_start = self.by_start.read();
        let last_start = match target {
            Target::Row(row) => Included(row),
            Target::Before(end) if end.is_empty() => Unbounded,
            Target::Before(end) => Excluded(end),
        };
        let (_, route) = by_start.range::<Bytes, _>((Unbounded, last_start)).next_back()?;
        target.is_in(&route.range).then(|| route.clone())
    }

    fn remember(&self, route: Arc<Route>) {
        let mut by_start = self.by_start.write();
        if by_start.len() >= CACHED_REGIONS {
            by_start.clear();
        }
        // A merged region takes the place of several.
        let KeyRange { start, end } = route.range.clone();
        let end = if end.is_empty() { Unbounded } else { Excluded(end) };
        by_start.extract_if((Included(start), end), |_, _| true).for_each(drop);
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
    /// Calls the region that holds `target`, and follows it when it moves. `method` builds the
    /// request for each route.
    pub(super) async fn call<M: Method<Protocol = RegionServer>>(
        &self,
        mut retry: Retry<'_>,
        target: Target<'_>,
        method: impl Fn(&Route) -> M,
    ) -> Result<(Arc<Route>, M::Reply)> {
        loop {
            let attempt = async {
                let route = self.route(target, &retry).await?;
                let reply = self.attempt(&route, retry.header(), method(&route)).await?;
                Ok((route, reply))
            };
            match attempt.await {
                Ok(answered) => return Ok(answered),
                Err(failure) => retry.after(failure).await?,
            }
        }
    }

    /// Makes one attempt, and notes what it shows about the route.
    pub(super) async fn attempt<M: Method<Protocol = RegionServer>>(
        &self,
        route: &Arc<Route>,
        header: Header,
        method: M,
    ) -> Result<M::Reply> {
        let request = Request { region: route.region, ..method.into_request() };
        let superseded = async {
            sleep(MOVE_CHECK).await;
            Box::pin(route.superseded.get_or_init(|| self.until_moved(route))).await;
        };
        let reply = tokio::select! {
            biased;
            reply = Service::<RegionServer>::serve(&*route.server, header, request) => reply,
            () = superseded => {
                self.regions.forget(route);
                Err(error!(Unavailable, "{} has lost its region", route.server.address()))
            }
        };
        M::from_reply(reply.inspect_err(|failure| match failure.kind() {
            ErrorKind::WrongRegion => self.regions.forget(route),
            ErrorKind::Unavailable | ErrorKind::TimedOut => route.is_doubted.store(true, Relaxed),
            _ => {}
        })?)
    }

    /// A frozen server says nothing, so only a master can tell that it has been replaced.
    async fn until_moved(&self, route: &Route) {
        let request =
            LocateRegions { alone: true, ..Target::Row(&route.range.start).request(self.name()) };
        let is_elsewhere =
            |now: &Location| !now.server.is_empty() && now.server != route.server.address();
        let began = Instant::now();
        loop {
            // A call that has already run for long is checked less often.
            sleep(MOVE_CHECK.max(began.elapsed() / 20)).await;
            if self
                .client
                .ask(request.clone())
                .await
                .is_ok_and(|now| now.regions.iter().any(is_elsewhere))
            {
                return;
            }
        }
    }

    /// Finds a region, within the time of one attempt of `retry`.
    pub(super) async fn route(&self, target: Target<'_>, retry: &Retry<'_>) -> Result<Arc<Route>> {
        let is_trusted = |route: &Arc<Route>| !route.is_doubted.load(Relaxed);
        if let Some(route) = self.regions.cached(target).filter(is_trusted) {
            return Ok(route);
        }
        let time_limit = retry.header().timeout();
        let look_up = async {
            let _alone = self.regions.looking_up.lock().await;
            let found = match self.regions.cached(target) {
                Some(route) if is_trusted(&route) => Some(route),
                Some(doubted) => match self.look_up(target, time_limit.min(SECOND_OPINION)).await {
                    Err(silence) if silence.kind() == ErrorKind::TimedOut => {
                        doubted.is_doubted.store(false, Relaxed);
                        Some(doubted)
                    }
                    found => found?,
                },
                None => self.look_up(target, time_limit).await?,
            };
            found.ok_or_else(|| {
                error!(Unavailable, "a region of table {} has no server", self.name())
            })
        };
        // The look-up has its own deadline, but the wait for other calls' look-ups does not.
        let found = tokio::time::timeout(time_limit.saturating_mul(2), Box::pin(look_up)).await;
        found.map_err(|_| error!(TimedOut, "no master has located table {}", self.name()))?
    }

    async fn look_up(
        &self,
        target: Target<'_>,
        time_limit: Duration,
    ) -> Result<Option<Arc<Route>>> {
        let client = self.client.with_timeout(time_limit.max(Duration::from_millis(1)))?;
        let mut wanted = None;
        for Location { region, range, server, table, .. } in
            client.ask(target.request(self.name())).await?.regions
        {
            if !server.is_empty() {
                let (range, server) =
                    (range.unwrap_or_default(), self.client.shared.connections.to(&server));
                let (is_doubted, superseded) = Default::default();
                let route =
                    Arc::new(Route { table, region, range, server, is_doubted, superseded });
                if target.is_in(&route.range) {
                    wanted = Some(route.clone());
                }
                self.regions.remember(route);
            }
        }
        Ok(wanted)
    }
}
