//! Listings. A page's size is known only once it is built, so few long ones are built at once.

use basalt_budget::Reservation;
use basalt_proto::Result;
use basalt_proto::namenode::{List, Listing};
use tokio::sync::Semaphore;

use crate::journal::{Call, Journal};
use crate::queries;

/// A page of up to this many entries needs no permit from `turns`.
const FEW_ENTRIES: u64 = 64;

pub struct Listings {
    turns: Semaphore,
}

impl Default for Listings {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { turns: Semaphore::new(2 * cores) }
    }
}

impl Listings {
    pub async fn page(&self, journal: &Journal, call: &Call, list: List) -> Result<Listing> {
        let mut turn = None;
        loop {
            // The servers' own listings never wait behind users' listings.
            let may_be_long = turn.is_some() || !Reservation::current().is_counted();
            let (path, list) = (&list.path, list.clone());
            let page = journal.look(call, path, move |at, who, walk| {
                let limit = if list.limit == 0 { u64::MAX } else { list.limit.into() };
                let may_build = may_be_long || limit.min(walk.existing()?.entries()) <= FEW_ENTRIES;
                may_build.then(|| queries::list(at, who, walk, &list)).transpose()
            });
            match page.await? {
                Some(page) => return Ok(page),
                None => turn = Some(self.turns.acquire().await),
            }
        }
    }
}
