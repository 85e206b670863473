//! A scan's calls, from one page and one region to the next.

use std::sync::Arc;

use basalt_budget::{Portion, Reservation};
use basalt_proto::regionserver::{CloseScanner, Page, Scan};
use basalt_proto::table::PackedRow;
use basalt_proto::{Result, bail};

use super::locate::{Route, Target};
use super::reserved::{Answered, Room};
use super::{Select, Table, Wire, owned};
use crate::calls::Retry;

/// The position of a scan. A clone can read the same pages again, at a later read point.
#[derive(Clone)]
pub struct Pages {
    table: Table,
    request: Scan,
    /// The route of the last page.
    route: Option<Arc<Route>>,
    rooms: &'static [Room],
    is_over: bool,
}

impl Pages {
    /// Prepares a scan, without making a call.
    pub fn new(table: Table, request: Scan) -> Self {
        let rooms = &[Room::Free, Room::Page, Room::Most];
        Self { table, request, route: None, rooms, is_over: false }
    }

    /// The next page, and the part of the memory reservation that counts it. The whole scan wants
    /// at most `rows` more rows. If this is cancelled, no page is lost.
    pub async fn next(
        &mut self,
        rows: u64,
        reservation: &Reservation,
    ) -> Result<Option<(Page, Portion)>> {
        if self.is_over {
            return Ok(None);
        }
        if let (None, Some(selection)) = (&self.route, &self.request.selection) {
            Select::from_wire(selection.clone()).checked(&self.table.client)?;
        }
        let Self { table, request, .. } = self;
        request.limit = rows.try_into().unwrap_or(0);
        let mut range = request.range.clone().unwrap_or_default();
        let target =
            if request.reversed { Target::Before(&range.end) } else { Target::Row(&range.start) };
        let Answered { route, reply: mut page, portion, room } =
            table.read_reserved(reservation, self.rooms, target, |_| request.clone()).await?;
        if self.route.as_ref().is_some_and(|last| last.table != route.table) {
            bail!(TableNotFound, "table {} was dropped or replaced during the scan", table.name());
        }
        page.rows.iter().try_for_each(PackedRow::check)?;

        // Reserving too little would lose the scanner, and its place within a row.
        self.rooms = if room == Room::Most { &[Room::Most] } else { &[Room::Page, Room::Most] };
        (self.route, self.is_over) = (Some(route), page.resume.is_none());
        // A slice would keep the whole page in memory.
        let edge = page.resume.as_ref().map(owned).unwrap_or_default();
        *(if request.reversed { &mut range.end } else { &mut range.start }) = edge;
        (request.range, request.scanner, request.filter_state) =
            (Some(range), page.scanner, std::mem::take(&mut page.filter_state));
        Ok(Some((page, portion)))
    }

    /// Tells the server that no more is wanted. That is only a courtesy: an idle scanner expires.
    pub fn close(&self) -> Option<impl Future<Output = ()> + use<>> {
        let (table, scanner) = (self.table.clone(), self.request.scanner);
        let route = self.route.clone().filter(|_| scanner != 0)?;
        Some(async move {
            let header = Retry::new(&table.client).header();
            let _ = table.attempt(&route, header, CloseScanner { scanner }).await;
        })
    }
}
