//! Writes and recovers a replica while the disk fails, the process dies and the power goes.

use basalt_proto::transfer::ChecksumSpec;
use rand::RngExt;

use super::*;

struct Trial {
    seed: u64,
    rng: StdRng,
    disk: FragileDisk,
    bytes: Vec<u8>,
    /// What has been acknowledged under the writer's stamp.
    flushed: u64,
    synced: u64,
    /// The latest fence and the latest finalized replica that were acknowledged.
    fenced: u64,
    finalized: Option<Block>,
    /// Every seal that was attempted.
    seals: Vec<Block>,
}

#[test]
fn no_crash_loses_what_was_acknowledged() {
    for seed in 0..2500 {
        let (rng, disk, bytes) =
            (StdRng::seed_from_u64(seed), FragileDisk::default(), noise(seed, 24_000));
        let mut trial = Trial {
            seed,
            rng,
            disk,
            bytes,
            flushed: 0,
            synced: 0,
            fenced: 0,
            finalized: None,
            seals: vec![],
        };
        let mut store = open(&trial.disk);
        trial.plan_fault(60);
        let _ = trial.write(&store);
        for stamp in 10..14 {
            store = trial.interrupt(store);
            trial.check(&store);
            trial.plan_fault(14);
            let _ = trial.recover(&store, stamp);
        }
        store = trial.interrupt(store);
        trial.recover(&store, 20).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
        trial.disk.cut_power(&mut trial.rng);
        trial.check(&open(&trial.disk));
    }
}

impl Trial {
    fn plan_fault(&mut self, within: usize) {
        let fault = if self.rng.random() { Fault::Error } else { Fault::Death };
        self.disk.plan(Some((self.rng.random_range(0..within), fault)));
    }

    fn write(&mut self, store: &Store) -> Result<()> {
        // Small chunks make small segments, so that writes cross them.
        let chunk_bytes = [3, 8, 512][self.rng.random_range(0..3)];
        let algorithm = self.rng.random_range(0..3);
        let checksum = Checksum::try_from(ChecksumSpec { algorithm, chunk_bytes })?;
        let mut writer = store.create(BLOCK, checksum)?;
        for _ in 0..self.rng.random_range(0..12) {
            let length = writer.length();
            // Java resends a partial chunk and may replay packets; Go carries on from mid-chunk.
            let replay = checksum.chunk_start(self.rng.random_range(0..=length));
            let start = [checksum.chunk_start(length), length, replay][self.rng.random_range(0..3)];
            let most = [1, 20, 2000][self.rng.random_range(0..3)];
            let end = length + self.rng.random_range(0..most);
            let then = if self.rng.random_bool(0.3) { Then::Sync } else { Then::Flush };
            send(&mut writer, checksum, &self.bytes, start as usize..end as usize, then)?;
            self.flushed = end;
            self.synced = if then == Then::Sync { end } else { self.synced };
        }
        if self.rng.random_bool(0.3) {
            let length = writer.length();
            send(
                &mut writer,
                checksum,
                &self.bytes,
                length as usize..length as usize,
                Then::Finish,
            )?;
            (self.synced, self.finalized) = (length, Some(Block { length, ..BLOCK }));
        }
        Ok(())
    }

    fn recover(&mut self, store: &Store, stamp: u64) -> Result<()> {
        let replica = store.fence(BLOCK.id, stamp)?;
        self.fenced = stamp;
        let Some(held) = replica.and_then(|replica| replica.block) else { return Ok(()) };
        let length = if self.rng.random_bool(0.7) {
            held.length
        } else {
            self.rng.random_range(0..=held.length)
        };
        let sealed = Block { stamp, length, ..BLOCK };
        self.seals.push(sealed);
        store.seal(sealed)?;
        self.finalized = Some(sealed);
        Ok(())
    }

    /// Carries on, restarts the process, or cuts the power.
    fn interrupt(&mut self, store: Store) -> Store {
        let is_alive = self.disk.make_dir("00").is_ok();
        self.disk.plan(None);
        match self.rng.random_range(0..3) {
            0 if is_alive => return store,
            0 | 1 => {}
            _ => {
                self.disk.cut_power(&mut self.rng);
                self.flushed = self.synced;
            }
        }
        open(&self.disk)
    }

    fn check(&self, store: &Store) {
        let seed = self.seed;
        if self.fenced > 0 {
            let late = store.fence(BLOCK.id, self.fenced - 1).map_err(|refusal| refusal.kind());
            assert_eq!(late, Err(basalt_proto::ErrorKind::Fenced), "seed {seed}");
        }
        let Some(replica) = store.describe(BLOCK.id) else {
            return assert_eq!((self.flushed, self.finalized), (0, None), "seed {seed}");
        };
        let held = replica.block.unwrap();
        assert!(contents(store) == self.bytes[..held.length as usize], "seed {seed}");
        if held.stamp == BLOCK.stamp {
            assert!(held.length >= self.flushed, "seed {seed}: {held:?} lacks {}", self.flushed);
        } else {
            assert!(self.seals.contains(&held), "seed {seed}");
        }
        if let Some(finalized) = self.finalized {
            assert_eq!(replica.state(), ReplicaState::Finalized, "seed {seed}");
            assert!(held == finalized || held.stamp > finalized.stamp, "seed {seed}");
        }
    }
}
