//! Flushing, splitting, merging, moving and balancing regions.

use crate::region::RegionName;
use basalt_proto::ErrorKind;
use basalt_proto::master::{GetHealth, Location, TruncateRegion};
use basalt_proto::table::KeyRange;
use rand::seq::IteratorRandom;

use super::servers::find_server;
use super::{DONE, POLL_MS, TOO_SMALL_TO_SPLIT};
use crate::ipc::exception::{Exception, Outcome, class};
use crate::ipc::wire::{self, BoolResponse, Empty, ProcedureIdResponse};
use crate::ipc::{MasterCall, names};

/// How clients before 2.6 flush a table.
const FLUSH_PROCEDURE: &str = "flush-table-proc";

impl MasterCall<'_> {
    pub async fn flush_table(
        &self,
        flush: wire::FlushTableRequest,
    ) -> Outcome<ProcedureIdResponse> {
        self.client()?.table(&flush.table_name.name()?).flush().await?;
        Ok(DONE)
    }

    pub async fn exec_procedure(
        &self,
        request: wire::ProcedureRequest,
    ) -> Outcome<wire::ExecProcedureResponse> {
        self.client()?.table(flushed_table(&request)?).flush().await?;
        Ok(wire::ExecProcedureResponse { expected_timeout: Some(POLL_MS) })
    }

    pub async fn is_procedure_done(
        &self,
        request: wire::ProcedureRequest,
    ) -> Outcome<BoolResponse> {
        flushed_table(&request).map(|_| BoolResponse { is_set: true })
    }

    pub async fn split_region(
        &self,
        split: wire::SplitTableRegionRequest,
    ) -> Outcome<ProcedureIdResponse> {
        let wire::RegionInfo { table_name, start_key, end_key, region_id: id, .. } =
            split.region_info;
        let name = RegionName {
            table: table_name.user_table()?,
            start: start_key.unwrap_or_default(),
            id,
        };
        let (table, named) = (self.client()?.table(&name.table), wire::RegionSpecifier::to(&name));
        if let Some(row) = split.split_row.filter(|row| !row.is_empty()) {
            // Check against the bounds that the client knows, so that a retry finds its work done.
            let range = KeyRange { start: name.start, end: end_key.unwrap_or_default() };
            if range.split_at(&row).is_none() {
                return Err(Exception::refusal(format_args!(
                    "row {} is not inside the region",
                    row.escape_ascii()
                )));
            }
            table.split_at(row).await?;
        } else {
            self.find_region(&named).await?;
            table.halve(&name.start).await?;
            if self.find_region(&named).await.is_ok() {
                return Ok(TOO_SMALL_TO_SPLIT);
            }
        }
        self.done_once_served(name.table).await
    }

    pub async fn merge_table_regions(
        &self,
        merge: wire::MergeTableRegionsRequest,
    ) -> Outcome<ProcedureIdResponse> {
        let mut regions = Vec::new();
        for region in &merge.regions {
            let (table, location) = self.find_region(region).await?;
            regions.push((table, location.range.unwrap_or_default()));
        }
        regions.sort_by_key(|(_, range)| range.start.clone());
        let touch = |(table, lower): &(String, KeyRange), (other, upper): &(String, KeyRange)| {
            table == other && lower.end == upper.start && !lower.end.is_empty()
        };
        if regions.len() < 2 || !regions.is_sorted_by(touch) {
            return Err(Exception::new(
                class::MERGE,
                "only neighbouring regions of one table can be merged",
            ));
        }
        for (table, range) in &regions[1..] {
            self.client()?.table(table).merge_at(&range.start).await?;
        }
        self.done_once_served(regions.remove(0).0).await
    }

    pub async fn truncate_region(
        &self,
        request: wire::TruncateRegionRequest,
    ) -> Outcome<ProcedureIdResponse> {
        let wire::RegionInfo { table_name, start_key, region_id: id, .. } = request.region_info;
        if table_name.name()? == names::META_TABLE {
            // HBase's own tests compare the words.
            return Err(Exception::refusal("Can't truncate region in catalog tables"));
        }
        let name = RegionName {
            table: table_name.user_table()?,
            start: start_key.unwrap_or_default(),
            id,
        };
        let truncate =
            TruncateRegion { table: name.table.clone(), region: name.region(self.cluster()) };
        let truncated = self.once(request.nonce_group, request.nonce)?.change(truncate).await;
        truncated.map_err(|cause| {
            Exception::among(cause, &[(ErrorKind::NotFound, class::UNKNOWN_REGION)])
        })?;
        self.done_once_served(name.table).await
    }

    /// With no destination, the region moves to any other server, if there is one.
    pub async fn move_region(&self, request: wire::MoveRegionRequest) -> Outcome<Empty> {
        let (table, location) = self.find_region(&request.region).await?;
        let servers = self.client()?.ask(GetHealth {}).await?.servers;
        let server = match &request.dest_server_name {
            Some(wanted) => find_server(&servers, wanted)?,
            None => {
                let takers = servers.iter().filter(|server| !server.is_decommissioned);
                let others =
                    takers.filter(|it| it.address != location.server).choose(&mut rand::rng());
                let Some(other) = others else { return Ok(Empty {}) };
                other
            }
        };
        self.client()?
            .table(&table)
            .move_region(location.range.unwrap_or_default().start, &server.address)
            .await?;
        Ok(Empty {})
    }

    /// The balancer runs all the time, unless it is off.
    pub async fn balance(&self, request: wire::BalanceRequest) -> Outcome<BoolResponse> {
        match request.dry_run() {
            true => Err(Exception::unsupported("a dry run of the balancer")),
            false => self.is_balancer_enabled(Empty {}).await,
        }
    }

    pub async fn set_balancer_running(&self, enabled: BoolResponse) -> Outcome<BoolResponse> {
        let before = self.is_balancer_enabled(Empty {}).await?;
        self.client()?.set_balancer(enabled.is_set).await?;
        Ok(before)
    }

    pub async fn is_balancer_enabled(&self, _: Empty) -> Outcome<BoolResponse> {
        Ok(BoolResponse { is_set: !self.client()?.ask(GetHealth {}).await?.balancer_paused })
    }

    /// Finds a region by its full or encoded name, and returns its table too.
    pub(super) async fn find_region(
        &self,
        wanted: &wire::RegionSpecifier,
    ) -> Outcome<(String, Location)> {
        let tables = match RegionName::parse(&wanted.value) {
            Some(name) => vec![name.table],
            None => self
                .client()?
                .list_tables()
                .await?
                .iter()
                .map(|table| table.name().to_owned())
                .collect(),
        };
        let is_named = tables.len() == 1;
        for table in tables {
            let regions = match self.client()?.table(&table).locations().await {
                Err(gone) if gone.kind() == ErrorKind::TableNotFound => continue,
                Err(closed) if closed.kind() == ErrorKind::PermissionDenied && !is_named => {
                    continue;
                }
                found => found?.regions,
            };
            let is_wanted = |region: &Location| {
                let name = names::region_name(self.cluster(), &table, region.region, &region.range);
                name.encoded() == wanted.value || name.full() == wanted.value
            };
            if let Some(region) = regions.into_iter().find(is_wanted) {
                return Ok((table, region));
            }
        }
        Err(Exception::new(
            class::UNKNOWN_REGION,
            format_args!("there is no region {}", wanted.value.escape_ascii()),
        ))
    }
}

fn flushed_table(wire::ProcedureRequest { procedure }: &wire::ProcedureRequest) -> Outcome<&str> {
    match procedure.signature.as_str() {
        FLUSH_PROCEDURE => Ok(procedure.instance()),
        other => Err(Exception::unsupported(format_args!("the procedure {other:?}"))),
    }
}
