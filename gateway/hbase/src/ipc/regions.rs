//! What `Admin` asks of a region server.

use crate::region::RegionName;
use basalt_clock::now_ms;
use basalt_proto::regionserver::{Compact, Flush, ListRegions, RegionReport};

use super::exception::{Exception, Outcome, class};
use super::wire::{self, CompactionState, Empty};
use super::{Call, RegionsCall, names};

impl<const SERVICE: u8> Call<'_, SERVICE> {
    async fn local_regions(&self) -> Outcome<Vec<(RegionName, RegionReport)>> {
        let named = |report: RegionReport| (name_of(self.cluster(), &report), report);
        Ok(self.ask_region(0, ListRegions {}).await?.regions.into_iter().map(named).collect())
    }

    /// Finds a region on this server by its full or encoded name.
    pub async fn local_region(
        &self,
        wanted: &wire::RegionSpecifier,
    ) -> Outcome<(RegionName, RegionReport)> {
        let parsed = RegionName::parse(&wanted.value);
        let is_wanted = |name: &RegionName| {
            parsed.as_ref().map_or_else(|| name.encoded() == wanted.value, |it| it == name)
        };
        let found = self.local_regions().await?.into_iter().find(|(name, _)| is_wanted(name));
        let name = wanted.value.escape_ascii();
        found.ok_or_else(|| {
            Exception::new(class::NOT_SERVING, format_args!("region {name} is not on this server"))
        })
    }
}

impl RegionsCall<'_> {
    pub async fn get_online_region(&self, _: Empty) -> Outcome<wire::GetOnlineRegionResponse> {
        let mut regions = self.local_regions().await?;
        regions.sort_by_key(|(name, _)| (name.table.clone(), name.start.clone()));
        let infos = regions.iter().map(|(name, report)| names::region_info(name, &report.range));
        Ok(wire::GetOnlineRegionResponse { region_info: infos.collect() })
    }

    pub async fn get_region_info(
        &self,
        request: wire::RegionRequest,
    ) -> Outcome<wire::GetRegionInfoResponse> {
        if request.region.is_meta() {
            return Ok(wire::GetRegionInfoResponse {
                region_info: names::meta_region(),
                compaction_state: None,
            });
        }
        let (name, report) = self.local_region(&request.region).await?;
        let compaction_state = Some(compaction_state(&report).into());
        Ok(wire::GetRegionInfoResponse {
            region_info: names::region_info(&name, &report.range),
            compaction_state,
        })
    }

    pub async fn get_region_load(
        &self,
        request: wire::GetRegionLoadRequest,
    ) -> Outcome<wire::GetRegionLoadResponse> {
        let table = request.table_name.map(|table| table.name()).transpose()?;
        let mut regions = self.ask_region(0, ListRegions {}).await?.regions;
        regions.retain(|report| table.as_ref().is_none_or(|table| *table == report.table));
        Ok(wire::GetRegionLoadResponse {
            region_loads: regions.iter().map(|report| load(self.cluster(), report)).collect(),
        })
    }

    pub async fn flush_region(
        &self,
        request: wire::RegionRequest,
    ) -> Outcome<wire::FlushRegionResponse> {
        let (_, report) = self.local_region(&request.region).await?;
        self.ask_region(report.region, Flush {}).await?;
        Ok(wire::FlushRegionResponse {
            last_flush_time: now_ms() as u64,
            flushed: Some(report.memstore_bytes > 0),
        })
    }

    /// Minor compactions run automatically, so a requested one always rewrites every file.
    pub async fn compact_region(&self, request: wire::CompactRegionRequest) -> Outcome<Empty> {
        let (_, report) = self.local_region(&request.region).await?;
        self.ask_region(
            report.region,
            Compact { in_background: true, keeps_tombstones: !request.major() },
        )
        .await?;
        Ok(Empty {})
    }
}

fn name_of(cluster: u64, report: &RegionReport) -> RegionName {
    names::region_name(cluster, &report.table, report.region, &report.range)
}

pub fn load(cluster: u64, report: &RegionReport) -> wire::RegionLoad {
    // Rounded up, since MapReduce may pass over a region of size 0.
    let mebibytes = |bytes: u64| Some(bytes.div_ceil(1 << 20) as u32);
    wire::RegionLoad {
        region_specifier: wire::RegionSpecifier::to(&name_of(cluster, report)),
        stores: Some(report.families),
        storefiles: Some(report.files),
        storefile_size_mb: mebibytes(report.file_bytes),
        mem_store_size_mb: mebibytes(report.memstore_bytes),
        read_requests_count: Some(report.rows_read),
        write_requests_count: Some(report.rows_written),
        filtered_read_requests_count: Some(report.rows_filtered),
        last_major_compaction_ts: Some(report.major_compacted_ms as u64),
        compaction_state: Some(compaction_state(report).into()),
    }
}

fn compaction_state(report: &RegionReport) -> CompactionState {
    match report {
        RegionReport { is_compacting_fully: true, .. } => CompactionState::Major,
        RegionReport { is_compacting: true, .. } => CompactionState::Minor,
        _ => CompactionState::None,
    }
}
