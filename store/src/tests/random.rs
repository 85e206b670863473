//! Random histories against the model. `BASALT_SEED=n` replays one.

use basalt_proto::table::Columns;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::model::Model;
use super::*;

const SEEDS: u64 = 60;
const STEPS: usize = 1000;

#[tokio::test]
async fn every_history_agrees_with_the_model() {
    let seeds = match std::env::var("BASALT_SEED") {
        Ok(seed) => vec![seed.parse().expect("BASALT_SEED is a number")],
        Err(_) => (0..SEEDS).collect(),
    };
    for seed in seeds {
        if tokio::spawn(World::new(seed).run()).await.is_err() {
            panic!("replay with BASALT_SEED={seed}");
        }
    }
}

struct Shard {
    range: KeyRange,
    store: Store,
    frozen: Option<Frozen>,
    compaction: Option<Compaction>,
}

/// The state of a shard at one read point, and what the model said then.
struct Past {
    range: KeyRange,
    snapshot: Snapshot,
    read_point: Sequence,
    model: Model,
}

/// A scan that goes on, a row at a time, while the store changes.
struct SlowScan {
    scanner: Scanner,
    expected: std::vec::IntoIter<Row>,
}

struct World {
    rng: StdRng,
    disk: Disk,
    // Each history has its own shape: few rows make deep columns, many make long files.
    rows: u32,
    columns: u32,
    block_bytes: usize,
    upkeep_chance: f64,
    delete_chance: f64,

    shards: Vec<Shard>,
    model: Model,
    sequence: Sequence,
    clock: i64,
    pasts: Vec<Past>,
    slow_scan: Option<SlowScan>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut world = Self {
            disk: Disk::new(*[0, 4 << 10, 1 << 20].choose(&mut rng).unwrap()),
            rows: *[1, 4, 20, 200].choose(&mut rng).unwrap(),
            columns: *[1, 3, 40].choose(&mut rng).unwrap(),
            block_bytes: *[1, 100, 1000, 16 << 10].choose(&mut rng).unwrap(),
            upkeep_chance: *[0.005, 0.05, 0.25].choose(&mut rng).unwrap(),
            delete_chance: *[0.01, 0.1, 0.4].choose(&mut rng).unwrap(),
            rng,
            shards: Vec::new(),
            model: Model::default(),
            sequence: sequence(0),
            clock: 10,
            pasts: Vec::new(),
            slow_scan: None,
        };
        world.add_shard(KeyRange::default(), &[]);
        world
    }

    async fn run(mut self) {
        for _ in 0..STEPS {
            if self.rng.random_bool(self.upkeep_chance) {
                self.upkeep().await;
            }
            match self.rng.random_range(0..100) {
                0..70 => self.mutate(),
                70..85 => self.check_get().await,
                85..88 => self.check_scan().await,
                88..96 => self.advance_slow_scan().await,
                96..98 => self.check_past().await,
                _ => self.remember(),
            }
        }
        for index in 0..self.shards.len() {
            self.settle(index).await;
            let Shard { range, store, .. } = &self.shards[index];
            while let Some(compaction) = store.plan_compaction(true) {
                self.disk.compact(store, compaction).await;
            }
            assert!(store.most_files() <= 1);
            // Nothing dead is left, so no row comes without cells.
            let all = Selection { columns: Vec::new(), versions: u32::MAX };
            assert_eq!(scan_all(store).await.unwrap(), self.model.scan(range, &all));
        }
    }

    fn add_shard(&mut self, range: KeyRange, files: &[Share]) {
        let store = Store::with_block_bytes(&schema(), range.clone(), files, self.block_bytes);
        self.shards.push(Shard { range, store, frozen: None, compaction: None });
    }

    /// Short names over a few awkward bytes, many of them prefixes of others. Number 0 is empty.
    fn name(mut number: u32) -> Bytes {
        let mut name = Vec::new();
        while number > 0 {
            name.push([0, b'k', 0xff][(number as usize - 1) % 3]);
            number = (number - 1) / 3;
        }
        name.into()
    }

    fn row(&mut self) -> Bytes {
        Self::name(self.rng.random_range(1..=self.rows))
    }

    fn qualifier(&mut self) -> Bytes {
        Self::name(self.rng.random_range(0..self.columns))
    }

    fn range(&mut self) -> KeyRange {
        let mut edge = || if self.rng.random_bool(0.4) { Bytes::new() } else { self.row() };
        KeyRange { start: edge(), end: edge() }
    }

    fn selection(&mut self) -> (Selection, Query) {
        let mut columns = Vec::new();
        for _ in 0..self.rng.random_range(0..4u32).saturating_sub(1) {
            let family = ["a", "b"].choose(&mut self.rng).unwrap().to_string();
            let qualifiers = (0..self.rng.random_range(0..4)).map(|_| self.qualifier()).collect();
            columns.push(Columns { family, qualifiers });
        }
        let selection = Selection { columns, versions: self.rng.random_range(0..5) };
        let query = Query::new(&schema(), &selection).unwrap();
        (selection, query)
    }

    fn write(&mut self) -> Write {
        let kind = match self.rng.random_bool(self.delete_chance) {
            false => Kind::Put,
            true if self.rng.random_bool(0.7) => Kind::DeleteColumn,
            true => Kind::DeleteFamily,
        };
        let timestamp = match self.rng.random_range(0..200) {
            0 => *[0, i64::MAX].choose(&mut self.rng).unwrap(),
            1..80 => self.clock + self.rng.random_range(-8..4),
            _ => self.clock,
        };
        let length = *[0, 2, 2, 8, 8, 150].choose(&mut self.rng).unwrap();
        let value = (0..length).map(|_| self.rng.random::<u8>()).collect();
        let family = self.rng.random_range(1..=2);
        Write { family, kind, qualifier: self.qualifier(), timestamp, value }
    }

    fn owner(&self, row: &[u8]) -> &Store {
        &self.shards.iter().find(|shard| shard.range.contains(row)).unwrap().store
    }

    fn mutate(&mut self) {
        self.clock += self.rng.random_range(0..2);
        self.sequence.counter += 1;
        let count = *[1, 1, 2, 4, 12].choose(&mut self.rng).unwrap();
        let (row, writes) = (self.row(), (0..count).map(|_| self.write()).collect::<Vec<_>>());
        self.owner(&row).insert(self.sequence, &row, &writes);
        self.model.apply(&row, &writes);
    }

    /// Flushes and compactions start and finish in separate steps, so that they overlap.
    async fn upkeep(&mut self) {
        let index = self.rng.random_range(0..self.shards.len());
        let shard = &mut self.shards[index];
        match self.rng.random_range(0..100) {
            0..65 => match shard.frozen.take() {
                Some(frozen) => self.disk.finish_flush(&shard.store, frozen).await,
                None => shard.frozen = Some(shard.store.freeze()),
            },
            choice @ 65..97 => match shard.compaction.take() {
                Some(compaction) => self.disk.compact(&shard.store, compaction).await,
                None if choice < 80 => shard.compaction = any_run(&shard.store, &mut self.rng),
                None => shard.compaction = shard.store.plan_compaction(choice > 92),
            },
            _ => self.split(index).await,
        }
    }

    async fn settle(&mut self, index: usize) {
        let shard = &mut self.shards[index];
        shard.compaction = None;
        if let Some(frozen) = shard.frozen.take() {
            self.disk.finish_flush(&shard.store, frozen).await;
        }
        self.disk.flush(&shard.store).await;
    }

    async fn split(&mut self, index: usize) {
        self.settle(index).await;
        let chosen = self.shards[index].store.split_row().filter(|_| self.rng.random_bool(0.7));
        let row = chosen.clone().unwrap_or_else(|| self.row());
        let Some(halves) = self.shards[index].range.split_at(&row) else {
            return assert_eq!(chosen, None, "the chosen row is not inside the region");
        };
        let files = self.shards.remove(index).store.files();
        self.sequence = Sequence { epoch: self.sequence.epoch + 1, counter: 0 };
        for half in halves {
            self.add_shard(half, &files);
            let rows = scan_all(&self.shards.last().unwrap().store).await.unwrap();
            assert!(chosen.is_none() || !rows.is_empty(), "the chosen row leaves a half empty");
        }
    }

    async fn check_get(&mut self) {
        let (row, (selection, query)) = (self.row(), self.selection());
        let found = self.owner(&row).snapshot().get(&row, &query, self.sequence).await.unwrap();
        assert_eq!(found, self.model.get(&row, &selection), "{selection:?}");
    }

    fn now(&mut self) -> Past {
        let Shard { range, store, .. } = self.shards.choose(&mut self.rng).unwrap();
        let (range, snapshot, model) = (range.clone(), store.snapshot(), self.model.clone());
        Past { range, snapshot, read_point: self.sequence, model }
    }

    fn start_scan(&mut self, past: &Past) -> SlowScan {
        let (range, (selection, query)) = (self.range(), self.selection());
        let expected = past.model.scan(&range.intersect(&past.range), &selection).into_iter();
        SlowScan { scanner: past.snapshot.scan(range, query, past.read_point), expected }
    }

    async fn check_scan(&mut self) {
        let now = self.now();
        let mut scan = self.start_scan(&now);
        while scan.check_row().await {}
    }

    async fn advance_slow_scan(&mut self) {
        let mut scan = self.slow_scan.take().unwrap_or_else(|| {
            let now = self.now();
            self.start_scan(&now)
        });
        self.slow_scan = scan.check_row().await.then_some(scan);
    }

    fn remember(&mut self) {
        let now = self.now();
        self.pasts.push(now);
    }

    async fn check_past(&mut self) {
        if self.pasts.is_empty() {
            return;
        }
        let past = self.pasts.swap_remove(self.rng.random_range(0..self.pasts.len()));
        let mut scan = self.start_scan(&past);
        while scan.check_row().await {}

        let (row, (selection, query)) = (self.row(), self.selection());
        let mut expected = past.model.get(&row, &selection);
        expected.cells.retain(|_| past.range.contains(&row));
        assert_eq!(past.snapshot.get(&row, &query, past.read_point).await.unwrap(), expected);
    }
}

impl SlowScan {
    /// Returns whether there may be more.
    async fn check_row(&mut self) -> bool {
        let row = self.scanner.next().await.unwrap();
        if row.as_ref().is_none_or(|row| !row.cells.is_empty()) {
            assert_eq!(row, self.expected.next());
        }
        row.is_some()
    }
}

/// A compaction of some neighbouring files. On files this small, the policy takes all or none.
fn any_run(store: &Store, rng: &mut StdRng) -> Option<Compaction> {
    let mut compaction = store.plan_compaction(true)?;
    let end = rng.random_range(1..=compaction.inputs.len());
    compaction.inputs = compaction.inputs[rng.random_range(0..end)..end].to_vec();
    compaction.markers = crate::rewrite::Markers::Keep;
    Some(compaction)
}
