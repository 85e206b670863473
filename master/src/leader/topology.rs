//! The catalog's tables, regions and servers at one revision.

use std::collections::BTreeMap;

use basalt_consensus::View;
use basalt_proto::Result;
use basalt_proto::master::Assignment;

use crate::catalog::{RegionRecord, Root, ServerRecord, ServerState, TableRecord, queries};

pub struct Topology {
    pub root: Root,
    pub tables: BTreeMap<u64, TableRecord>,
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

    /// The regions of tables that are not being dropped.
    pub fn wanted_regions(&self) -> impl Iterator<Item = &RegionRecord> {
        let is_wanted = |table| self.tables.get(table).is_some_and(|table| !table.dropping);
        self.regions.iter().filter(move |region| is_wanted(&region.table))
    }

    /// The epochs under which the table's regions are owned.
    pub fn epochs(&self, table: u64) -> impl Iterator<Item = u64> {
        let regions = self.regions.iter().filter(move |region| region.table == table);
        regions.filter_map(|region| Some(region.owner?.epoch))
    }

    pub fn has_applied_schema(&self, table: &TableRecord) -> bool {
        self.epochs(table.id()).all(|epoch| epoch > table.altered_at_epoch)
    }

    pub fn has_removed(&self, table: u64) -> bool {
        !self.tables.contains_key(&table)
    }
}
