//! Writes, recovers, truncates and appends to a replica while the disk fails, the process dies and
//! the power goes.

use basalt_proto::transfer::ChecksumProto;
use rand::RngExt;

use super::*;

const MOST_BYTES: usize = 16_000;

struct Trial {
    seed: u64,
    /// Whether small replicas go into packs, which are compacted now and then.
    packs: bool,
    rng: StdRng,
    disk: FaultInjectionDisk,
    bytes: Vec<u8>,
    last_stamp: u64,
    /// The latest generation stamp, fence and finalized replica that were acknowledged.
    gen_stamp: u64,
    fenced: u64,
    finalized: Option<Block>,
    /// What has been acknowledged to the writer.
    flushed: u64,
    synced: u64,
    /// Every seal that was attempted since the block was opened.
    seals: Vec<Block>,
}

#[test]
fn no_crash_loses_what_was_acknowledged() {
    endure_all(0..1500, false);
}

#[test]
fn nor_does_one_of_a_replica_that_starts_in_a_pack() {
    endure_all(0..500, true);
}

fn endure_all(seeds: Range<u64>, packs: bool) {
    for seed in seeds {
        let mut trial = Trial {
            seed,
            packs,
            rng: StdRng::seed_from_u64(seed),
            disk: FaultInjectionDisk::default(),
            bytes: vec![],
            last_stamp: BLOCK.gen_stamp,
            gen_stamp: BLOCK.gen_stamp,
            fenced: 0,
            finalized: None,
            flushed: 0,
            synced: 0,
            seals: vec![],
        };
        trial.open_and_close(Trial::create);
        for _ in 0..2 {
            if trial.finalized.is_some() {
                trial.open_and_close(Trial::append);
            }
        }
    }
}

#[test]
fn truncated_bytes_never_pass_for_a_torn_append() {
    // The append fills the last chunk of one segment and the first of the next.
    let (cut, end) = (4088, 4104);
    let checksum =
        ChecksumProto { chunk_bytes: 8, ..Checksum::default().into() }.try_into().unwrap();
    let bytes = [vec![0; cut], noise(0, end - cut)].concat();
    for seed in 0..500 {
        let (disk, mut rng) = (FaultInjectionDisk::default(), StdRng::seed_from_u64(seed));
        let (store, truncated) = (open(&disk), Block { gen_stamp: 6, length: cut as u64, ..BLOCK });
        let mut writer = store.create(BLOCK, checksum, Owner::User).unwrap();
        send(&mut writer, checksum, &[0; 5000], 0..5000, Then::Finish).unwrap();
        store.fence(BLOCK.id, 6, None).and_then(|_| store.seal(truncated)).unwrap();
        disk.cut_power(&mut rng);

        let store = open(&disk);
        let mut writer = store.resume(truncated, 7, 0..=u64::MAX, checksum, Owner::User).unwrap();
        send(&mut writer, checksum, &bytes, cut..end, Then::Flush).unwrap();
        disk.cut_power(&mut rng);
        let held = contents(&open(&disk));
        assert!(held == bytes || held == bytes[..cut], "seed {seed}");
    }
}

type Step = fn(&mut Trial, &Store) -> Result<()>;

impl Trial {
    /// Takes the block from a writer's first step to the end of its recovery.
    fn open_and_close(&mut self, first: Step) {
        let kept = self.finalized.map_or(0, |block| block.length);
        (self.flushed, self.synced, self.seals) = (kept, kept, vec![]);
        self.bytes.truncate(kept as usize);
        // Zeros are what a torn write leaves too.
        let more = noise(self.rng.random(), MOST_BYTES - kept as usize);
        let mask = if self.rng.random_bool(0.3) { 0 } else { u8::MAX };
        self.bytes.extend(more.iter().map(|byte| byte & mask));

        let mut store = self.endure(self.open(), first, 50);
        for _ in 0..self.rng.random_range(0..3) {
            store = self.endure(store, Self::recover_pipeline, 50);
        }
        for _ in 0..self.rng.random_range(0..4) {
            store = self.endure(store, Self::recover, 24);
        }
        let seed = self.seed;
        self.recover(&store).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
        self.disk.cut_power(&mut self.rng);
        self.check(&open(&self.disk));
    }

    /// Takes `step`, with a fault `within` that many changes to the disk. Then it carries on, restarts
    /// the process, or cuts the power.
    fn endure(&mut self, mut store: Store, step: Step, within: usize) -> Store {
        let fault = if self.rng.random() { Fault::Error } else { Fault::Death };
        self.disk.plan(Some((self.rng.random_range(0..within), fault)));
        let compacts = self.packs && self.rng.random_bool(0.3);
        let compact = |()| if compacts { compact_all(&store, 1) } else { Ok(()) };
        if let Err(failure) = step(self, &store).and_then(compact) {
            assert_eq!(failure.kind(), ErrorKind::Io, "seed {}: {failure}", self.seed);
        }
        let is_alive = self.disk.make_dir("00").is_ok();
        self.disk.plan(None);
        match self.rng.random_range(0..3) {
            0 if is_alive => {}
            0 | 1 => store = self.open(),
            _ => {
                self.disk.cut_power(&mut self.rng);
                self.flushed = self.synced;
                store = self.open();
            }
        }
        self.check(&store);
        store
    }

    fn open(&self) -> Store {
        if self.packs { open_packing(&self.disk) } else { open(&self.disk) }
    }

    fn create(&mut self, store: &Store) -> Result<()> {
        let checksum = self.any_checksum();
        self.write(store.create(BLOCK, checksum, Owner::User)?, checksum)
    }

    fn append(&mut self, store: &Store) -> Result<()> {
        let gen_stamp = if self.rng.random() { self.gen_stamp } else { self.new_stamp() };
        self.resume(store, gen_stamp)
    }

    fn recover_pipeline(&mut self, store: &Store) -> Result<()> {
        let gen_stamp = self.new_stamp();
        store.describe(BLOCK.id).map_or(Ok(()), |_| self.resume(store, gen_stamp))
    }

    fn resume(&mut self, store: &Store, gen_stamp: u64) -> Result<()> {
        let (known, checksum) = (Block { gen_stamp: self.gen_stamp, ..BLOCK }, self.any_checksum());
        self.finalized = None;
        let writer =
            store.resume(known, gen_stamp, self.flushed..=u64::MAX, checksum, Owner::User)?;
        (self.gen_stamp, self.flushed, self.synced) = (gen_stamp, writer.length(), writer.length());
        self.write(writer, checksum)
    }

    fn write(&mut self, mut writer: Writer, checksum: Checksum) -> Result<()> {
        for _ in 0..self.rng.random_range(0..if self.packs { 4 } else { 8 }) {
            let length = writer.length();
            // Java resends a partial chunk and may replay packets; Go carries on from mid-chunk.
            let replay = checksum.chunk_start(self.rng.random_range(0..=length));
            let start = [checksum.chunk_start(length), length, replay][self.rng.random_range(0..3)];
            let end = self.beyond(length);
            let then = if self.rng.random_bool(0.3) { Then::Sync } else { Then::Flush };
            send(&mut writer, checksum, &self.bytes, start as usize..end as usize, then)?;
            self.flushed = end;
            self.synced = if then == Then::Sync { end } else { self.synced };
        }
        if self.rng.random_bool(0.3) {
            let length = writer.length();
            writer.write(&Packet { offset: length, last: true, ..Packet::default() })?;
            self.synced = length;
            self.finalized = Some(Block { gen_stamp: self.gen_stamp, length, ..BLOCK });
        }
        Ok(())
    }

    /// Seals the replica as it is, cut short, caught up with a longer one, or copied afresh.
    fn recover(&mut self, store: &Store) -> Result<()> {
        let (gen_stamp, checksum) = (self.new_stamp(), self.any_checksum());
        let replica = store.fence(BLOCK.id, gen_stamp, None)?.replica;
        self.fenced = gen_stamp;
        let Some(held) = replica.and_then(|replica| replica.block) else { return Ok(()) };
        let lengths =
            [held.length, self.rng.random_range(0..=held.length), self.beyond(held.length)];
        let sealed = Block { gen_stamp, length: lengths[self.rng.random_range(0..3)], ..BLOCK };
        self.seals.push(sealed);

        let (start, end) = (checksum.chunk_start(held.length) as usize, sealed.length as usize);
        if self.rng.random_bool(0.1) {
            let mut copy = store.copy(sealed, checksum, Owner::User)?;
            with_packet(checksum, &self.bytes, 0..end, Then::Flush, |packet| copy.write(packet))?;
            copy.finish(true)?;
        } else if sealed.length > held.length {
            self.finalized = None;
            let mut writer = store.catch_up(BLOCK.id, gen_stamp, checksum)?;
            send(&mut writer, checksum, &self.bytes, start..end, Then::Flush)?;
        }
        store.seal(sealed)?;
        (self.gen_stamp, self.finalized) = (gen_stamp, Some(sealed));
        Ok(())
    }

    fn new_stamp(&mut self) -> u64 {
        self.last_stamp += 1;
        self.last_stamp
    }

    /// Small chunks make small segments, so that writes cross them.
    fn any_checksum(&mut self) -> Checksum {
        let chunk_bytes = [3, 8, 512][self.rng.random_range(0..3)];
        ChecksumProto { algorithm: self.rng.random_range(0..3), chunk_bytes }.try_into().unwrap()
    }

    fn beyond(&mut self, length: u64) -> u64 {
        let most = [1, 20, 2000][self.rng.random_range(0..3)];
        (length + self.rng.random_range(0..most)).min(MOST_BYTES as u64)
    }

    fn check(&self, store: &Store) {
        let seed = self.seed;
        if self.fenced > 0 {
            let late =
                store.fence(BLOCK.id, self.fenced - 1, None).map_err(|refusal| refusal.kind());
            assert_eq!(late, Err(ErrorKind::Fenced), "seed {seed}");
        }
        let Some(replica) = store.describe(BLOCK.id) else {
            let promised = (self.gen_stamp, self.flushed, self.finalized);
            return assert_eq!(promised, (BLOCK.gen_stamp, 0, None), "seed {seed}");
        };
        let (held, is_finalized) =
            (replica.block.unwrap(), replica.state() == ReplicaState::Finalized);
        assert!(contents(store) == self.bytes[..held.length as usize], "seed {seed}");
        assert!(held.gen_stamp >= self.gen_stamp, "seed {seed}");
        match self.seals.iter().find(|sealed| sealed.gen_stamp == held.gen_stamp) {
            Some(sealed) if is_finalized => assert_eq!(held, *sealed, "seed {seed}"),
            Some(sealed) => assert!(held.length >= sealed.length, "seed {seed}"),
            None => assert!(held.length >= self.flushed, "seed {seed}: {held:?} is short"),
        }
        if let Some(finalized) = self.finalized {
            assert!(is_finalized, "seed {seed}");
            assert!(held == finalized || held.gen_stamp > finalized.gen_stamp, "seed {seed}");
        }
    }
}
