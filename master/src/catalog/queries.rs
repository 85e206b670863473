//! Reading the catalog.

use basalt_consensus::View;
use basalt_proto::master::{
    Export, LocateRegions, Location, Locations, Namespace, RegionEpoch, RegionState, Snapshot,
    Snapshots, Tables,
};
use basalt_proto::table::{DEFAULT_NAMESPACE, FileId};
use basalt_proto::{Error, Result, bail, error};

use super::names::stored_name;
use super::{Owner, RegionRecord, Root, ServerRecord, SnapshotRecord, TableRecord, keys};

const TABLES_PER_PAGE: usize = 256;
const LOCATIONS_PER_PAGE: usize = 128;

pub fn root(state: &dyn View) -> Result<Root> {
    Ok(keys::root().get(state)?.unwrap_or_default())
}

/// The table of this name, even if it is being dropped.
pub fn any_table(state: &dyn View, name: &str) -> Result<Option<TableRecord>> {
    keys::name(stored_name(name)).get(state)?.map(|id| keys::table(id).require(state)).transpose()
}

pub fn table(state: &dyn View, name: &str) -> Result<TableRecord> {
    match any_table(state, name)? {
        Some(table) if !table.dropping => Ok(table),
        Some(table) if table.replacement != 0 => {
            bail!(Unavailable, "table {name} is being truncated or restored")
        }
        _ => bail!(TableNotFound, "table {name} does not exist"),
    }
}

pub fn namespace(state: &dyn View, name: &str) -> Result<Namespace> {
    if name != DEFAULT_NAMESPACE && keys::namespace(name).get(state)?.is_none() {
        bail!(NamespaceNotFound, "namespace {name} does not exist");
    }
    let bare = || Namespace { name: name.to_owned(), ..Namespace::default() };
    Ok(keys::namespace_attributes(name).get(state)?.unwrap_or_else(bare))
}

/// The names of all namespaces, sorted.
pub fn namespaces(state: &dyn View) -> Result<Vec<String>> {
    let mut names = keys::namespace("").all(state)?;
    names.insert(
        names.partition_point(|name| name.as_str() < DEFAULT_NAMESPACE),
        DEFAULT_NAMESPACE.into(),
    );
    Ok(names)
}

pub fn snapshot(state: &dyn View, name: &str) -> Result<SnapshotRecord> {
    let record = keys::snapshot(name).get(state)?;
    record.ok_or_else(|| error!(SnapshotNotFound, "snapshot {name} does not exist"))
}

/// Like `snapshot`, but fails with `Busy` until the snapshot has all its regions.
pub fn whole_snapshot(state: &dyn View, name: &str) -> Result<SnapshotRecord> {
    let record = snapshot(state, name)?;
    if record.missing_regions > 0 { Err(still_saving(name)) } else { Ok(record) }
}

pub fn still_saving(snapshot: &str) -> Error {
    error!(
        Busy,
        "snapshot {snapshot} waits for its table to be flushed; \
         `basalt snapshot drop {snapshot}` goes on without it"
    )
}

/// The first `limit` undo snapshots to expire.
pub fn oldest_undo(state: &dyn View, limit: usize) -> Result<Vec<Snapshot>> {
    let names = keys::expiry(0, "").list(state, limit)?;
    let find =
        |name: &String| Ok(keys::snapshot(name).require(state)?.snapshot.unwrap_or_default());
    names.iter().map(find).collect()
}

pub fn export(state: &dyn View, name: &str) -> Result<Export> {
    let SnapshotRecord { snapshot, id, last_family, .. } = whole_snapshot(state, name)?;
    let mut regions = keys::image(id, 0).all(state)?;
    // No retry reaches another cluster, so the retry caches are left out.
    regions.iter_mut().flat_map(|it| &mut it.checkpoint).for_each(|it| it.retry_cache.clear());
    Ok(Export { snapshot, last_family, regions, last_epoch: root(state)?.last_epoch })
}

pub fn list_snapshots(state: &dyn View, after: &str) -> Result<Snapshots> {
    let records = keys::snapshot(&format!("{after}\0")).list(state, TABLES_PER_PAGE)?;
    let more = records.len() == TABLES_PER_PAGE;
    Ok(Snapshots {
        snapshots: records.into_iter().filter_map(|record| record.snapshot).collect(),
        more,
    })
}

pub fn list_tables(state: &dyn View, after: &str) -> Result<Tables> {
    let mut page = Tables::default();
    let mut from = format!("{after}\0");
    // A page of tables that are all being dropped would give the caller no place to resume.
    loop {
        let ids = keys::name(&from).list(state, TABLES_PER_PAGE)?;
        page.more = ids.len() == TABLES_PER_PAGE;
        for id in ids {
            let table = keys::table(id).require(state)?;
            let schema = table.schema.unwrap_or_default();
            from = format!("{}\0", schema.name);
            page.tables.extend((!table.dropping || table.replacement != 0).then_some(schema));
        }
        if !page.more || !page.tables.is_empty() {
            return Ok(page);
        }
    }
}

pub fn all_tables(state: &dyn View) -> Result<Vec<TableRecord>> {
    keys::table(0).all(state)
}

pub fn all_regions(state: &dyn View) -> Result<Vec<RegionRecord>> {
    keys::region(0).all(state)
}

pub fn all_servers(state: &dyn View) -> Result<Vec<ServerRecord>> {
    keys::server(0).all(state)
}

/// Up to `limit` of a table's regions in row order, starting with the one that holds `row`.
pub fn regions(
    state: &dyn View,
    table: u64,
    row: &[u8],
    limit: usize,
) -> Result<Vec<RegionRecord>> {
    let ids = keys::meta_after(table, row).list(state, limit)?;
    ids.into_iter().map(|id| keys::region(id).require(state)).collect()
}

pub fn locate(state: &dyn View, request: &LocateRegions) -> Result<Locations> {
    let record = table(state, &request.table)?;
    if record.is_disabled() && !request.even_disabled {
        bail!(TableDisabled, "table {} is disabled", request.table);
    }
    let table = record.id();
    let locate = |region: RegionRecord| {
        let server = region.owner.map(|owner| keys::server(owner.server).require(state));
        let server = server.transpose()?.unwrap_or_default();
        Ok(Location {
            region: region.id,
            range: region.range,
            server: server.address().to_owned(),
            table,
            hbase_address: server.hbase_address,
            incarnation: server.id,
            epoch: region.owner.map_or(0, |owner| owner.epoch),
        })
    };
    let first = if request.before { keys::meta } else { keys::meta_after }(table, &request.row);
    let ids = first.list(state, if request.alone { 1 } else { LOCATIONS_PER_PAGE })?;
    Ok(Locations {
        disabled: record.is_disabled(),
        regions: ids
            .into_iter()
            .map(|id| locate(keys::region(id).require(state)?))
            .collect::<Result<_>>()?,
    })
}

/// The region and its owner, if the claim's epoch is still the region's current one.
pub fn claimed(state: &dyn View, claim: Option<RegionEpoch>) -> Result<(RegionRecord, Owner)> {
    let RegionEpoch { region: id, epoch } = claim.unwrap_or_default();
    match keys::region(id).get(state)? {
        Some(region @ RegionRecord { owner: Some(owner), .. }) if owner.epoch == epoch => {
            Ok((region, owner))
        }
        _ => bail!(Fenced, "epoch {epoch} of region {id} has ended"),
    }
}

pub fn region_state(state: &dyn View, claim: Option<RegionEpoch>) -> Result<RegionState> {
    let (region, owner) = claimed(state, claim)?;
    let table = keys::table(region.table).require(state)?;
    // This owner's writes would be mistaken for writes under the old schema.
    if owner.epoch <= table.altered_at_epoch {
        bail!(Fenced, "table {} was altered after epoch {} began", table.name(), owner.epoch);
    }
    let schema = match region.saving_as {
        // The new schema would drop some of what the region's pending WALs hold.
        Some(_) => keys::snapshot(&table.saving).require(state)?.snapshot.and_then(|it| it.schema),
        None => table.schema,
    };
    let held = keys::region_files(region.id).require(state)?;
    Ok(RegionState {
        schema,
        range: region.range,
        files: held.files,
        major_compacted_ms: held.major_compacted_ms,
        checkpoint: Some(keys::checkpoint(region.id).require(state)?),
        pending_logs: region.pending_logs,
    })
}

/// Whether the file is held, or already condemned.
pub fn knows_file(state: &dyn View, id: FileId) -> Result<bool> {
    Ok(keys::file(id).get(state)?.is_some() || keys::condemned(id).get(state)?.is_some())
}

pub fn condemned(state: &dyn View, limit: usize) -> Result<Vec<FileId>> {
    keys::condemned(FileId::default()).list(state, limit)
}
