//! Snapshots that come from another cluster, as a restore brings them.

use basalt_proto::master::{BeginImport, Export, Import, RegionImage};
use basalt_proto::{Result, bail};

use super::{Change, keys, next};

/// This limit on imported epochs leaves so many that the counter never overflows.
const MAX_EPOCH: u64 = 1 << 62;

impl Change<'_> {
    pub(super) fn begin_import(&mut self, begin: BeginImport) -> Result<Import> {
        if begin.last_epoch > MAX_EPOCH {
            bail!(InvalidArgument, "no cluster has reached epoch {}", begin.last_epoch);
        }
        self.root.last_epoch = self.root.last_epoch.max(begin.last_epoch);
        self.root.import_epoch = next(&mut self.root.last_epoch);
        Ok(Import { epoch: self.root.import_epoch })
    }

    pub(super) fn import(&mut self, export: Export) -> Result<()> {
        let Export { snapshot, last_family, regions, last_epoch } = export;
        let (snapshot, epoch) = (snapshot.unwrap_or_default(), self.root.import_epoch);
        if last_epoch >= epoch {
            bail!(Fenced, "the import has ended, or began at too early an epoch");
        }
        if snapshot.schema.as_ref().is_none_or(|it| it.families.is_empty()) || !cover_all(&regions)
        {
            bail!(InvalidArgument, "snapshot {} is not a whole table", snapshot.name);
        }
        for id in regions.iter().flat_map(|region| &region.files).map(|file| file.file_id()) {
            if id.epoch != epoch || keys::condemned(id).get(self.state)?.is_some() {
                bail!(Fenced, "{id:?} is no file of the import that is under way");
            }
        }
        self.add_snapshot(snapshot, last_family, regions)
    }
}

fn cover_all(regions: &[RegionImage]) -> bool {
    let ranges: Vec<_> = regions.iter().map(|it| it.range.clone().unwrap_or_default()).collect();
    ranges.first().is_some_and(|first| first.start.is_empty())
        && ranges.last().is_some_and(|last| last.end.is_empty())
        && ranges.windows(2).all(|pair| pair[0].start < pair[0].end && pair[0].end == pair[1].start)
}
