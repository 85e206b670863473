//! Single gets and mutations, and the steps that batches share with them.

use std::cmp::Reverse;

use crate::region::RegionName;
use basalt_budget::SMALL_BYTES;
use basalt_proto::Error;
use basalt_proto::regionserver::{Get, Mutate};
use basalt_proto::table::{self, PackedRow, Row};
use prost::Message;

use super::exception::{Exception, Outcome, class};
use super::mutation::Write;
use super::{RowsCall, cells, meta, names, wire};

/// Cells repeat their row's key here, so a row may be much larger than the store counts it.
pub const MAX_ROW_BYTES: usize = 128 << 20;

/// An action's result, before it is put in a reply.
pub enum Answer {
    Row(PackedRow),
    Exists(bool),
    /// Its condition did not hold.
    Skipped,
}

impl RowsCall<'_> {
    pub async fn get(&self, request: wire::GetRequest) -> Outcome<wire::GetResponse> {
        let answer = self.read(self.region(&request.region).await?, request.get).await?;
        Ok(wire::GetResponse { result: Some(self.result(answer)) })
    }

    pub async fn mutate(&self, request: wire::MutateRequest) -> Outcome<wire::MutateResponse> {
        let cells = cells::take(&mut self.request.cells.clone(), request.mutation.cell_count())?;
        let write =
            Write::new(request.mutation, cells, request.nonce_group)?.finish(request.condition)?;
        let changes = &write.mutation.changes;
        let has_result = changes.iter().any(|change| change.kind().builds_on_value());
        let answer =
            self.write(self.region(&request.region).await?, vec![write]).await?.remove(0)?;
        let is_applied = !matches!(answer, Answer::Skipped);
        // Clients tell an empty result from none.
        let result = (is_applied && has_result).then(|| self.result(answer));
        Ok(wire::MutateResponse { processed: Some(is_applied), result })
    }

    /// The catalog's id for a region. That of `hbase:meta` is `None`.
    pub async fn region(&self, region: &wire::RegionSpecifier) -> Outcome<Option<u64>> {
        match RegionName::parse(&region.value) {
            _ if region.is_meta() => Ok(None),
            Some(name) => Ok(Some(name.region(self.cluster()))),
            None => Ok(Some(self.local_region(region).await?.1.region)),
        }
    }

    pub async fn read(&self, region: Option<u64>, get: wire::Get) -> Outcome<Answer> {
        if get.closest_row_before() {
            let message = "closest_row_before is gone since HBase 2: use a reversed scan";
            return Err(Exception::new(class::UNKNOWN_PROTOCOL, message));
        }
        let (selection, row) = (get.selection()?, get.row.clone());
        let row = match region {
            Some(region) => {
                self.ask_region(region, Get { row, selection: Some(selection) }).await?
            }
            None => meta::get(self, row, selection).await?,
        };
        let weight = cells::row_weight(&row);
        if get.existence_only() || weight > MAX_ROW_BYTES {
            self.request.reservation.release(row.encoded_len());
            let exists = get.existence_only().then_some(Answer::Exists(!row.is_empty()));
            return exists.ok_or_else(|| too_big(&row));
        }
        self.request.reserve_for_copy(weight).await?;
        Ok(Answer::Row(row))
    }

    /// Applies writes of one durability in order, and gives an outcome for each.
    pub async fn write(
        &self,
        region: Option<u64>,
        writes: Vec<Write>,
    ) -> Outcome<Vec<Outcome<Answer>>> {
        let region = names::writable(region)?;
        // An append's result size is known too late to refuse it, so it waits while memory is low.
        let mut turn = self.request.reservation.portion();
        if writes.iter().any(Write::appends) {
            turn.grow(2 * SMALL_BYTES).await?;
        }
        let keys: Vec<_> = writes.iter().map(|write| write.mutation.row.clone()).collect();
        let mutate = Mutate {
            durability: writes.first().map_or(0, |write| write.durability.into()),
            indexes: (0..writes.len() as u32).collect(),
            mutations: writes.into_iter().map(|write| write.mutation).collect(),
        };
        let mut outcomes = self.ask_region(region, mutate).await?.outcomes.into_iter().peekable();
        let answer = |(index, key)| {
            let table::Outcome { failure, skipped, mut cells, .. } =
                outcomes.next_if(|outcome| outcome.index == index).unwrap_or_default();
            // Clients binary-search a result, and take a column's first cell as its newest.
            cells.reverse();
            cells.sort_by_key(|cell| {
                (cell.family.clone(), cell.qualifier.clone(), Reverse(cell.timestamp))
            });
            match failure.map(Error::from) {
                Some(failure) => Err(failure.into()),
                None if skipped => Ok(Answer::Skipped),
                None => Ok(Answer::Row(Row { key, cells }.pack())),
            }
        };
        Ok((0..).zip(keys).map(answer).collect())
    }

    pub fn result(&self, answer: Answer) -> wire::RowResult {
        match answer {
            Answer::Row(row) if !row.is_empty() => self.request.result(row),
            Answer::Exists(exists) => {
                wire::RowResult { exists: Some(exists), ..Default::default() }
            }
            Answer::Row(_) | Answer::Skipped => wire::RowResult::default(),
        }
    }
}

impl Answer {
    pub fn weight(&self) -> usize {
        match self {
            Self::Row(row) => cells::row_weight(row),
            Self::Exists(_) | Self::Skipped => 0,
        }
    }
}

pub fn too_big(row: &PackedRow) -> Exception {
    let (limit, key) = (MAX_ROW_BYTES >> 20, row.key.escape_ascii());
    Exception::new(
        class::ROW_TOO_BIG,
        format_args!("a row is over the limit of {limit} MiB for one result: {key}"),
    )
}
