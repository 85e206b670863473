//! Flushes and compactions: both merge cells into a new file, leaving out those with no effect.

use std::sync::Arc;

use basalt_proto::table::KeyRange;
use basalt_proto::{Result, error};

use crate::cursor::Cursor;
use crate::file::{Caching, FileWriter, Sink};
use crate::memstore::Memstore;
use crate::merge::{Merge, Step};
use crate::share::Share;
use crate::store::Region;
use crate::visibility::{Fate, Visibility};

/// A memstore that takes no more writes.
#[derive(Clone)]
pub struct Frozen {
    pub(crate) region: Arc<Region>,
    pub(crate) memstore: Arc<Memstore>,
}

impl Frozen {
    /// The families that have cells.
    pub fn families(&self) -> Vec<u32> {
        self.memstore.families()
    }

    /// Writes one of the [`families`](Self::families) as a store file, and returns its length. It
    /// may be repeated, with a new sink, after a failure.
    pub async fn write(&self, family: u32, sink: &mut dyn Sink) -> Result<u64> {
        let cursor = Cursor::of_memstore(&self.memstore, family, &KeyRange::default());
        let length = rewrite(&self.region, family, vec![cursor], Markers::Keep, sink).await?;
        length.ok_or_else(|| error!(Internal, "family {family} has no cells to flush"))
    }
}

/// A plan to replace some neighbouring files of one family with one file.
pub struct Compaction {
    pub(crate) region: Arc<Region>,
    pub(crate) family: u32,
    pub(crate) inputs: Vec<Share>,
    pub(crate) markers: Markers,
}

impl Compaction {
    pub fn family(&self) -> u32 {
        self.family
    }

    pub fn inputs(&self) -> &[Share] {
        &self.inputs
    }

    /// Writes the new file and returns its length, or writes nothing if no cell survives.
    pub async fn write(&self, sink: &mut dyn Sink) -> Result<Option<u64>> {
        let cursor = |share| Cursor::of_share(share, &self.region.range, Caching::Bypass);
        let cursors = self.inputs.iter().map(cursor).collect();
        rewrite(&self.region, self.family, cursors, self.markers, sink).await
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Markers {
    Keep,
    /// Right only if no older cell is stored outside the inputs.
    Drop,
}

async fn rewrite(
    region: &Region,
    family: u32,
    cursors: Vec<Cursor>,
    markers: Markers,
    sink: &mut dyn Sink,
) -> Result<Option<u64>> {
    let mut merge = Merge::open(cursors).await?;
    let mut writer = FileWriter::new(sink, region.block_bytes);
    let mut visibility = Visibility::new(region.max_versions(family));
    let mut row = Vec::new();
    while let Some(cell) = merge.cell() {
        let key = cell.key();
        if key.row != row {
            key.row.clone_into(&mut row);
            visibility.start_row();
        }
        match (visibility.judge(&key), markers) {
            (Fate::Live, _) | (Fate::Marker, Markers::Keep) => writer.push(&key, cell.value())?,
            (Fate::Dead, _) | (Fate::Marker, Markers::Drop) => {}
        }
        if writer.is_full() {
            writer.drain().await?;
        }
        if merge.step()? == Step::NeedsBlock {
            merge.refill().await?;
        }
    }
    writer.finish().await
}
