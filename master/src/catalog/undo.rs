//! Undo snapshots, which a change takes before it discards cells.
//!
//! The snapshot is named in the change's own entry, and each region adds its files to it when it
//! next has no owner and no pending WAL. So the snapshot has every write that the old table
//! acknowledged, with no pause to flush first. Until then the region opens only under the old
//! schema, and only to replay its WALs.

use basalt_proto::master::{Intent, Snapshot, Undo};
use basalt_proto::table::undo_name;
use basalt_proto::{Result, bail};

use super::{
    Change, ExpireUndo, RegionImage, RegionRecord, SnapshotRecord, TableRecord, keys, queries,
};

/// The most undo snapshots that one Raft entry drops.
const EXPIRIES_AT_ONCE: usize = 64;

impl Change<'_> {
    /// Starts the undo snapshot of `old`, and returns its name, which is empty if none is taken.
    /// The caller must store that as the table's `saving`, and recall its regions.
    pub(super) fn start_saving(
        &mut self,
        old: &TableRecord,
        undo: Option<Undo>,
        undoes_drop: bool,
    ) -> Result<String> {
        let Undo { mut name, skip } = undo.unwrap_or_default();
        if !old.saving.is_empty() {
            return Err(queries::still_saving(&old.saving));
        }
        if skip || self.undo_ms == 0 {
            return Ok(String::new());
        }
        let mut tag = self.root.last_table;
        while name.is_empty() {
            tag += 1;
            let free = undo_name(old.name(), tag);
            if keys::snapshot(&free).get(self.state)?.is_none() {
                name = free;
            }
        }
        let regions = self.regions_of(old)?;
        let snapshot = Snapshot {
            name: name.clone(),
            schema: old.schema.clone(),
            time_ms: self.now_ms,
            expires_ms: self.now_ms.saturating_add_unsigned(self.undo_ms),
            undoes_drop,
        };
        self.add_snapshot(snapshot, old.last_family, vec![RegionImage::default(); regions.len()])?;
        let record = queries::snapshot(self.state, &name)?;
        let missing_regions = regions.len() as u64;
        keys::snapshot(&name).put(self.state, &SnapshotRecord { missing_regions, ..record });
        for (number, region) in (0..).zip(regions) {
            let region = RegionRecord { saving_as: Some(number), ..region };
            keys::region(region.id).put(self.state, &region);
        }
        Ok(name)
    }

    /// Gives the region's files to the snapshot that waits for them, if they hold all its rows. The
    /// caller must store the region.
    pub(super) fn save(&mut self, region: &mut RegionRecord) -> Result<()> {
        let is_flushed = region.pending_logs.is_empty();
        let Some(number) = region.saving_as.take_if(|_| is_flushed) else { return Ok(()) };
        let mut table = keys::table(region.table).require(self.state)?;
        let mut record = keys::snapshot(&table.saving).require(self.state)?;
        let image = self.image_of(region)?;
        self.hold(&image.files)?;
        keys::image(record.id, number).put(self.state, &image);
        record.missing_regions -= 1;
        keys::snapshot(&table.saving).put(self.state, &record);
        if record.missing_regions == 0 {
            table.saving.clear();
            self.revise(keys::table(region.table), &table);
        }
        Ok(())
    }

    /// Lets a change go on without its undo snapshot.
    pub(super) fn stop_saving(&mut self, table: u64) -> Result<()> {
        let table =
            TableRecord { saving: String::new(), ..keys::table(table).require(self.state)? };
        let intent = if table.dropping { Intent::Discard } else { Intent::HandOver };
        self.revise(keys::table(table.id()), &table);
        for region in self.regions_of(&table)?.into_iter().filter(|it| it.saving_as.is_some()) {
            self.recall(RegionRecord { saving_as: None, ..region }, intent)?;
        }
        Ok(())
    }

    /// Adds a snapshot to the index by expiry time, or removes it.
    pub(super) fn track_expiry(&mut self, snapshot: &Snapshot, exists: bool) -> Result<()> {
        let key = keys::expiry(snapshot.expires_ms, &snapshot.name);
        match (snapshot.expires_ms, exists) {
            (0, _) => return Ok(()),
            (..0, _) => bail!(InvalidArgument, "snapshot {} expired before 1970", snapshot.name),
            (_, true) => key.put(self.state, &snapshot.name),
            (_, false) => key.delete(self.state),
        }
        let step = if exists { 1 } else { -1 };
        self.root.undo_snapshots = self.root.undo_snapshots.saturating_add_signed(step);
        self.root.revision += 1;
        Ok(())
    }

    pub(super) fn expire_undo(&mut self, expire: ExpireUndo) -> Result<()> {
        // A restore may yet import a table that shares files with one of these.
        self.spared_epoch = Some(self.root.import_epoch).filter(|&epoch| epoch != 0);
        let mut is_sated = false;
        for snapshot in queries::oldest_undo(self.state, EXPIRIES_AT_ONCE)? {
            if snapshot.expires_ms > self.now_ms {
                is_sated |= self.freed_bytes >= expire.wanted_bytes;
                if is_sated || snapshot.time_ms >= expire.taken_before_ms {
                    break;
                }
                // What an unfinished snapshot frees is unknown until its regions are discarded.
                is_sated = queries::snapshot(self.state, &snapshot.name)?.missing_regions > 0;
                self.root.undo_evictions += 1;
                self.root.undo_evicted_ms = self.now_ms;
            }
            self.drop_snapshot(&snapshot.name)?;
        }
        Ok(())
    }
}
