//! Many replicas share packs, and are written, deleted, replaced and compacted, while the disk
//! fails, the process dies and the power goes.

use std::collections::BTreeMap;

use rand::RngExt;

use super::*;

const IDS: i64 = 12;

/// What has been acknowledged of one block.
#[derive(Clone, Copy, Default)]
struct Promise {
    /// The least that its replica has, if it must have one.
    kept: Option<Block>,
    /// No replica may be older than this, even after a deletion.
    floor: (u64, u64),
    stamp: u64,
}

#[test]
fn no_crash_loses_a_packed_replica_or_brings_back_one_that_was_replaced() {
    for seed in 0..250 {
        let (disk, mut rng) = (FaultInjectionDisk::default(), StdRng::seed_from_u64(seed));
        let (mut store, mut promises) = (open_packing(&disk), BTreeMap::<i64, Promise>::new());
        for _ in 0..8 {
            let fault = if rng.random() { Fault::Error } else { Fault::Death };
            disk.plan(Some((rng.random_range(0..90), fault)));
            for _ in 0..10 {
                let id = rng.random_range(0..IDS);
                let outcome = change(&store, id, promises.entry(id).or_default(), &mut rng);
                let is_expected = matches!(kind(outcome.clone()), None | Some(ErrorKind::Io));
                assert!(is_expected, "seed {seed}: {outcome:?}");
            }
            let is_alive = disk.make_dir("00").is_ok();
            if !is_alive || rng.random() {
                // The next start is cut short too.
                for plan in [Some((rng.random_range(0..40), fault)), None] {
                    if rng.random() {
                        disk.cut_power(&mut rng);
                    }
                    disk.plan(plan);
                    store = try_open(&disk, Reserves::default()).unwrap_or(store);
                }
                store.allow_packs();
            }
            disk.plan(None);
            promises.iter().for_each(|(id, promise)| check(&store, *id, *promise, seed));
        }
    }
}

fn bytes_of(id: i64) -> Vec<u8> {
    noise(id as u64, 8000)
}

fn change(store: &Store, id: i64, promise: &mut Promise, rng: &mut StdRng) -> Result<()> {
    let (checksum, bytes, more) = (Checksum::default(), bytes_of(id), rng.random_range(1..700));
    let held = store.describe(id).and_then(|replica| replica.block);
    promise.stamp += 1;
    let next = Block { id, gen_stamp: promise.stamp, length: more };
    let block = match (held, promise.kept, rng.random_range(0..6)) {
        (_, _, 0) => return compact_all(store, rng.random_range(1..4)),
        (None, ..) if store.find(id).1.is_none() => {
            let mut writer = store.create(next, checksum, Owner::User)?;
            let (first, length) =
                ([Then::Flush, Then::Sync][rng.random_range(0..2)], more as usize);
            send(&mut writer, checksum, &bytes, 0..length, first)?;
            if rng.random_bool(0.2) {
                compact_all(store, 2)?;
            }
            send(&mut writer, checksum, &bytes, length..length, Then::Finish)?;
            next
        }
        (Some(_), _, 1 | 2) => {
            promise.kept = None;
            return store.delete(Block { length: 0, ..next });
        }
        // An append that keeps the generation stamp, as some clients' do.
        (Some(held), Some(kept), 3) if held == kept && store.find(id).1.is_none() => {
            let (start, end) = (held.length, held.length + more);
            let mut writer =
                store.resume(held, held.gen_stamp, start..=start, checksum, Owner::User)?;
            send(&mut writer, checksum, &bytes, start as usize..end as usize, Then::Finish)?;
            Block { length: end, ..held }
        }
        (Some(held), _, 4) => {
            let sealed = Block { length: held.length / 2, ..next };
            store.fence(id, sealed.gen_stamp, None).and_then(|_| store.seal(sealed))?;
            sealed
        }
        _ => {
            let mut copy = store.copy(next, checksum, Owner::User)?;
            with_packet(checksum, &bytes, 0..more as usize, Then::Flush, |it| copy.write(it))?;
            copy.finish(true)?;
            next
        }
    };
    // Like a file, a replica that a copy has replaced may come back under its own, stale stamp.
    if held.is_some_and(|held| held.gen_stamp == block.gen_stamp) {
        promise.floor = (block.gen_stamp, block.length);
    }
    promise.kept = Some(block);
    Ok(())
}

fn check(store: &Store, id: i64, Promise { kept, floor, .. }: Promise, seed: u64) {
    let Some(replica) = store.describe(id) else {
        return assert_eq!(kept, None, "seed {seed}");
    };
    let held = replica.block.unwrap();
    let read =
        verified(&store.read(held, 0).unwrap_or_else(|cause| panic!("seed {seed}: {cause}")));
    assert!(read == bytes_of(id)[..held.length as usize], "seed {seed}: {held:?}");
    let kept = kept.unwrap_or_default();
    assert!(
        (held.gen_stamp, held.length) >= (kept.gen_stamp, kept.length),
        "seed {seed}: {held:?}"
    );
    let is_outgrown = held.gen_stamp == floor.0 && held.length < floor.1;
    assert!(!is_outgrown || replica.state() != ReplicaState::Finalized, "seed {seed}: {held:?}");
}
