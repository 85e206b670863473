//! The catalog's tables, regions and servers at one revision.

use std::collections::BTreeMap;

use basalt_consensus::View;
use basalt_proto::Result;
use basalt_proto::master::Assignment;

use crate::catalog::{RegionRecord, Root, ServerRecord, ServerState, TableRecord, queries};

pub struct Topology {
    pub root: Root,
    pub tables: BTreeMap<u64, TableRecord>,
    /// Sorted by id.
    pub regions: Vec<RegionRecord>,
    pub servers: BTreeMap<u64, ServerRecord>,
    assignments: BTreeMap<u64, Vec<Assignment>>,
}

impl Topology {
    pub fn load(state: &dyn View) -> Result<Self> {
        let regions = queries::all_regions(state)?;
        let mut assignments = BTreeMap::<_, Vec<_>>::new();
        for (region, owner) in regions.iter().filter_map(|region| Some((region.id, region.owner?)))
        {
            let assignment = Assignment { region, epoch: owner.epoch, intent: owner.intent };
            assignments.entry(owner.server).or_default().push(assignment);
        }
        Ok(Self {
            root: queries::root(state)?,
            tables: queries::all_tables(state)?
                .into_iter()
                .map(|table| (table.id(), table))
                .collect(),
            servers: queries::all_servers(state)?.into_iter().map(|one| (one.id, one)).collect(),
            regions,
            assignments,
        })
    }

    pub fn assignments(&self, server: u64) -> &[Assignment] {
        self.assignments.get(&server).map_or(&[], Vec::as_slice)
    }

    pub fn servers_in(&self, state: ServerState) -> impl Iterator<Item = &ServerRecord> {
        self.servers.values().filter(move |server| server.state() == state)
    }

    pub fn is_live(&self, server: u64) -> bool {
        self.servers.get(&server).is_some_and(|server| server.state() == ServerState::Live)
    }

    pub fn region(&self, id: u64) -> Option<&RegionRecord> {
        self.regions.binary_search_by_key(&id, |region| region.id).ok().map(|at| &self.regions[at])
    }

    /// The regions that should have a server.
    pub fn wanted_regions(&self) -> impl Iterator<Item = &RegionRecord> {
        self.regions.iter().filter(|region| self.tables[&region.table].wants(region).is_some())
    }

    /// The epochs under which the table's regions are owned.
    pub fn epochs(&self, table: u64) -> impl Iterator<Item = u64> {
        let regions = self.regions.iter().filter(move |region| region.table == table);
        regions.filter_map(|region| Some(region.owner?.epoch))
    }

    pub fn has_applied_schema(&self, table: &TableRecord) -> bool {
        self.epochs(table.id()).all(|epoch| epoch > table.altered_at_epoch)
            && self.tables.get(&table.id()).is_none_or(|now| now.saving.is_empty())
    }

    /// Whether the table is fully disabled, or has been enabled or dropped meanwhile.
    pub fn has_disabled(&self, table: u64) -> bool {
        let mut regions = self.regions.iter().filter(|region| region.table == table);
        self.tables.get(&table).is_none_or(|table| !table.is_disabled())
            || regions.all(RegionRecord::is_at_rest)
    }

    /// Whether the region has been emptied, and the undo snapshot is whole.
    pub fn has_truncated(&self, table: u64, region: u64) -> bool {
        self.region(region).is_none_or(|region| !region.is_truncating)
            && self.tables.get(&table).is_none_or(|table| table.saving.is_empty())
    }

    pub fn has_removed(&self, table: u64) -> bool {
        !self.tables.contains_key(&table)
    }
}
