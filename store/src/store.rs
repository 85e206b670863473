//! The memstores and files of one region, and the changes from one set of them to the next.

use std::cmp::Reverse;
use std::mem;
use std::sync::Arc;

use basalt_proto::table::{Family, KeyRange, Schema, Sequence};
use bytes::Bytes;
use parking_lot::RwLock;

use crate::cell::Write;
use crate::file::BLOCK_BYTES;
use crate::memstore::Memstore;
use crate::policy;
use crate::read::Snapshot;
use crate::rewrite::{Compaction, Frozen, Markers};
use crate::share::{self, Share};

/// The engine of one region.
pub struct Store {
    view: RwLock<Arc<View>>,
}

/// What never changes about a store.
pub(crate) struct Region {
    pub range: KeyRange,
    /// Sorted by name.
    pub families: Vec<FamilyInfo>,
    pub block_bytes: usize,
}

pub(crate) struct FamilyInfo {
    pub id: u32,
    pub name: Bytes,
    pub max_versions: u32,
}

impl Region {
    /// Cells of a family that the schema lacks are never read, and never discarded either.
    pub fn max_versions(&self, family: u32) -> u32 {
        self.families.iter().find(|known| known.id == family).map_or(u32::MAX, |f| f.max_versions)
    }
}

/// Never changed once it is shared.
#[derive(Clone)]
pub(crate) struct View {
    pub region: Arc<Region>,
    pub active: Arc<Memstore>,
    pub frozen: Vec<Arc<Memstore>>,
    /// By family, then oldest first.
    files: Vec<Share>,
}

impl View {
    pub fn shares(&self, family: u32) -> impl Iterator<Item = &Share> {
        self.files.iter().filter(move |share| share.family == family)
    }

    fn families(&self) -> impl Iterator<Item = &[Share]> {
        self.files.chunk_by(|a, b| a.family == b.family)
    }

    fn add_newest(&mut self, files: &[Share]) {
        self.files.extend(files.iter().map(|share| share.narrowed(&self.region.range)));
        self.files.sort_by_key(|share| share.family);
    }
}

impl Store {
    /// Within a family, `files` are oldest first.
    pub fn new(schema: Arc<Schema>, range: KeyRange, files: Vec<Share>) -> Self {
        Self::with_block_bytes(&schema, range, &files, BLOCK_BYTES)
    }

    pub(crate) fn with_block_bytes(
        schema: &Schema,
        range: KeyRange,
        files: &[Share],
        block_bytes: usize,
    ) -> Self {
        let info = |family: &Family| FamilyInfo {
            id: family.id,
            name: family.name.clone().into(),
            max_versions: family.max_versions.max(1),
        };
        let families = schema.families.iter().map(info).collect();
        let region = Arc::new(Region { range, families, block_bytes });
        let mut view =
            View { region, active: Arc::default(), frozen: Vec::new(), files: Vec::new() };
        view.add_newest(files);
        Self { view: RwLock::new(Arc::new(view)) }
    }

    /// Copies in one mutation, whose writes take effect in order. Returns the bytes allocated for
    /// it: memory is taken in chunks, so often none, and never none for a memstore's first.
    ///
    /// The caller serialises `insert` and [`freeze`](Self::freeze), in ascending sequence.
    pub fn insert(&self, sequence: Sequence, row: &[u8], writes: &[Write]) -> usize {
        self.view.read().active.insert(sequence, row, writes)
    }

    /// Take it before choosing a read point: files keep only what their latest write leaves
    /// visible, so a read point must not be older than any file in the snapshot.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.view())
    }

    /// Starts a new memstore. The old one is read until [`finish_flush`](Self::finish_flush).
    pub fn freeze(&self) -> Frozen {
        self.change(|view| {
            let memstore = mem::take(&mut view.active);
            view.frozen.push(memstore.clone());
            Frozen { region: view.region.clone(), memstore }
        })
    }

    /// Swaps a memstore for its files. Every read point chosen from now on must cover its writes.
    pub fn finish_flush(&self, frozen: Frozen, files: Vec<Share>) {
        self.change(|view| {
            view.frozen.retain(|memstore| !Arc::ptr_eq(memstore, &frozen.memstore));
            view.add_newest(&files);
        });
    }

    /// The next compaction to run, if any; a store runs one at a time. A `major` one takes all the
    /// files of a family that has anything to gain from it.
    pub fn plan_compaction(&self, major: bool) -> Option<Compaction> {
        let view = self.view();
        let choose = if major { policy::major } else { policy::minor };
        let mut families: Vec<_> = view.families().collect();
        if !major {
            families.sort_by_key(|files| Reverse(files.len()));
        }
        families.into_iter().find_map(|files| {
            let run = choose(&files.iter().map(Share::candidate).collect::<Vec<_>>())?;
            Some(Compaction {
                region: view.region.clone(),
                family: files[0].family,
                markers: if run.len() == files.len() { Markers::Drop } else { Markers::Keep },
                inputs: files[run].to_vec(),
            })
        })
    }

    /// Puts `output` in the place of the compaction's inputs.
    pub fn finish_compaction(&self, compaction: &Compaction, output: Option<Share>) {
        self.change(|view| {
            let is_input = |share: &Share| compaction.inputs.iter().any(|input| input.is(share));
            let first = view.files.iter().position(is_input).expect("inputs are compacted once");
            view.files.retain(|share| !is_input(share));
            view.files.splice(first..first, output.map(|share| share.narrowed(&view.region.range)));
        });
    }

    /// By family, then oldest first.
    pub fn files(&self) -> Vec<Share> {
        self.view().files.clone()
    }

    /// An estimate of the region's bytes in files.
    pub fn file_bytes(&self) -> u64 {
        self.view().files.iter().map(Share::bytes).sum()
    }

    /// The number of files in the family that has most.
    pub fn most_files(&self) -> usize {
        self.view.read().families().map(<[Share]>::len).max().unwrap_or(0)
    }

    /// A row near the middle of the files' bytes that leaves rows in both halves. It does no I/O.
    pub fn split_row(&self) -> Option<Bytes> {
        share::middle_row(&self.view().files)
    }

    fn view(&self) -> Arc<View> {
        self.view.read().clone()
    }

    fn change<T>(&self, edit: impl FnOnce(&mut View) -> T) -> T {
        edit(Arc::make_mut(&mut self.view.write()))
    }
}
