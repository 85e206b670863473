//! Reading rows by key.

use std::sync::atomic::{AtomicUsize, Ordering};

use basalt_budget::{MEDIUM_BYTES, Reservation};
use basalt_proto::regionserver::{Get, GetMany};
use basalt_proto::table::{self, check_batch_length, check_row_key};
use basalt_proto::{Result, bail};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;

use super::locate::{Route, Target};
use super::reserved::{Answered, Room};
use super::{Row, Select, Table, owned};
use crate::calls::Retry;

const REQUEST_ROWS: usize = 512;
const CONCURRENT_REQUESTS: usize = 16;

impl Table {
    /// The newest version of each column of a row, or `None` if the row has no cells.
    pub async fn get(&self, row: impl AsRef<[u8]>) -> Result<Option<Row>> {
        self.get_with(row, Select::all()).await
    }

    /// The selected cells of a row, or `None` if there are none.
    pub async fn get_with(&self, row: impl AsRef<[u8]>, select: Select) -> Result<Option<Row>> {
        let row = owned(row);
        check_row_key(&row)?;
        let get = Get { row: row.clone(), selection: Some(select.checked(&self.client)?) };
        let (_, found) =
            self.call(Retry::new(&self.client), Target::Row(&row), |_| get.clone()).await?;
        if_any(found)
    }

    /// Reads up to 100,000 rows from all their regions at once, and returns them in the order
    /// given. Each row is read at one instant, but not all at the same instant.
    pub async fn get_many(
        &self,
        rows: impl IntoIterator<Item: AsRef<[u8]>>,
        select: Select,
    ) -> Result<Vec<Option<Row>>> {
        self.get_many_within(rows, select, usize::MAX).await
    }

    /// Like [`get_many`](Self::get_many), but gives up as soon as it has read more than
    /// `max_bytes`. On a gateway, the rows stay counted in the current reservation.
    #[doc(hidden)]
    pub async fn get_many_within(
        &self,
        rows: impl IntoIterator<Item: AsRef<[u8]>>,
        select: Select,
        max_bytes: usize,
    ) -> Result<Vec<Option<Row>>> {
        let (mut keys, selection): (Vec<_>, _) =
            (rows.into_iter().map(owned).zip(0..).collect(), select.checked(&self.client)?);
        check_batch_length(keys.len())?;
        keys.iter().try_for_each(|(key, _)| check_row_key(key))?;
        keys.sort_unstable();

        let region = |(key, _): &(Bytes, usize)| {
            self.regions.cached(Target::Row(key)).map(|route| route.region)
        };
        let shares = keys
            .chunk_by(|a, b| region(a) == region(b))
            .flat_map(|share| share.chunks(REQUEST_ROWS));
        let room = AtomicUsize::new(max_bytes);
        let reads: Vec<_> = shares.map(|share| self.get_sorted(share, &selection, &room)).collect();
        let read: Vec<_> = stream::iter(reads).buffered(CONCURRENT_REQUESTS).try_concat().await?;
        let mut found = vec![None; keys.len()];
        for ((_, place), row) in keys.iter().zip(read) {
            found[*place] = if_any(row)?;
        }
        Ok(found)
    }

    async fn get_sorted(
        &self,
        keys: &[(Bytes, usize)],
        selection: &table::Selection,
        room: &AtomicUsize,
    ) -> Result<Vec<table::PackedRow>> {
        let mut rows = Vec::with_capacity(keys.len());
        let (reservation, mut is_large) = (Reservation::current(), false);
        while let Some((first, _)) = keys.get(rows.len()) {
            let request = |route: &Route| {
                let left = keys[rows.len()..].iter().map(|(key, _)| key.clone());
                let rows = left.take_while(|key| route.range.contains(key)).collect();
                GetMany { rows, selection: Some(selection.clone()) }
            };
            let rooms: &[_] = if is_large { &[Room::Most] } else { &[Room::Free, Room::Most] };
            let Answered { reply, mut portion, .. } =
                self.read_reserved(&reservation, rooms, Target::Row(first), request).await?;
            if reply.rows.is_empty() {
                bail!(Internal, "a get of several rows was answered with none");
            }
            let bytes = reply.encoded_len();
            if room.fetch_sub(bytes, Ordering::Relaxed) < bytes {
                bail!(InvalidArgument, "the rows are over the limit of size for one get");
            }
            is_large = bytes / reply.rows.len() > MEDIUM_BYTES;
            portion.keep();
            rows.extend(reply.rows);
        }
        Ok(rows)
    }
}

fn if_any(row: table::PackedRow) -> Result<Option<Row>> {
    row.check()?;
    Ok((!row.is_empty()).then_some(Row(row)))
}
