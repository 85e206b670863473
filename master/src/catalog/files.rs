//! Which regions hold which store files.

use std::collections::HashSet;

use basalt_proto::master::CommitFiles;
use basalt_proto::table::{FileId, FileRef, Schema, Sequence};
use basalt_proto::{Result, bail};

use super::{Change, FileRecord, keys, queries};

impl Change<'_> {
    pub(super) fn commit_files(&mut self, commit: CommitFiles) -> Result<()> {
        let (mut region, owner) = queries::claimed(self.state, commit.claim)?;
        let mut held = keys::region_files(region.id).require(self.state)?;
        let this_commit = Some(Sequence { epoch: owner.epoch, counter: commit.number });
        if this_commit <= held.last_commit {
            return Ok(());
        }
        held.last_commit = this_commit;
        held.major_compacted_ms = held.major_compacted_ms.max(commit.major_compacted_ms);

        for file in &commit.added {
            let id = file.file_id();
            if id.epoch != owner.epoch || queries::knows_file(self.state, id)? {
                bail!(InvalidArgument, "{id:?} is not a new file of epoch {}", owner.epoch);
            }
            self.hold([file])?;
        }
        let is_removed = |file: &FileRef| {
            commit.removed.iter().any(|gone| (gone.id, &gone.range) == (file.id, &file.range))
        };
        if held.files.iter().filter(|file| is_removed(file)).count() != commit.removed.len() {
            bail!(InvalidArgument, "region {} does not hold {:?}", region.id, commit.removed);
        }
        let place = held.files.iter().position(is_removed).unwrap_or(held.files.len());
        held.files.retain(|file| !is_removed(file));
        held.files.splice(place..place, commit.added);
        self.let_go(&commit.removed)?;
        keys::region_files(region.id).put(self.state, &held);

        if let Some(checkpoint) = commit.checkpoint {
            keys::checkpoint(region.id).put(self.state, &checkpoint);
            // An owner replays every pending WAL before it can flush.
            if !std::mem::take(&mut region.pending_logs).is_empty() {
                self.revise(keys::region(region.id), &region);
            }
        }
        Ok(())
    }

    pub(super) fn hold<'a>(
        &mut self,
        file_refs: impl IntoIterator<Item = &'a FileRef>,
    ) -> Result<()> {
        for id in file_refs.into_iter().map(FileRef::file_id) {
            let holders = keys::file(id).get(self.state)?.unwrap_or_default().holders + 1;
            keys::file(id).put(self.state, &FileRecord { holders });
        }
        Ok(())
    }

    pub(super) fn let_go(&mut self, file_refs: &[FileRef]) -> Result<()> {
        for file_ref in file_refs {
            let id = file_ref.file_id();
            match keys::file(id).require(self.state)?.holders {
                0 | 1 => {
                    keys::file(id).delete(self.state);
                    // A spared file counts too, or eviction would go on to drop every snapshot.
                    self.freed_bytes += file_ref.length;
                    if self.spared_epoch != Some(id.epoch) {
                        keys::condemned(id).put(self.state, &id);
                    }
                }
                holders => keys::file(id).put(self.state, &FileRecord { holders: holders - 1 }),
            }
        }
        Ok(())
    }

    /// Releases the files of dropped families. The region must be between owners.
    pub(super) fn prune_files(&mut self, region: u64, schema: &Schema) -> Result<()> {
        let mut held = keys::region_files(region).require(self.state)?;
        let kept: HashSet<_> = schema.stored_families().map(|family| family.id).collect();
        let is_dropped = |file: &mut FileRef| !kept.contains(&file.family);
        let dropped: Vec<_> = held.files.extract_if(.., is_dropped).collect();
        if !dropped.is_empty() {
            keys::region_files(region).put(self.state, &held);
        }
        self.let_go(&dropped)
    }

    /// Condemns the uncommitted files whose epoch has ended. Only that epoch could commit them.
    pub(super) fn condemn_orphans(&mut self, files: &[FileId]) -> Result<()> {
        let regions = queries::all_regions(self.state)?;
        let live: HashSet<_> = regions
            .iter()
            .filter_map(|region| Some(region.owner?.epoch))
            .chain([self.root.import_epoch])
            .collect();
        for &id in files {
            let ended = id.epoch <= self.root.last_epoch && !live.contains(&id.epoch);
            if ended && !queries::knows_file(self.state, id)? {
                keys::condemned(id).put(self.state, &id);
            }
        }
        Ok(())
    }

    pub(super) fn forget_files(&mut self, files: &[FileId]) {
        files.iter().for_each(|&id| keys::condemned(id).delete(self.state));
    }
}
