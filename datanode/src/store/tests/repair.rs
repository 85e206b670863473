//! Corruption, and the calls by which name nodes re-replicate blocks and remove excess replicas.

use basalt_proto::ErrorKind::*;
use basalt_proto::block::ReplicaState::{Damaged, Finalized};

use super::*;
use crate::store::scrub::Bookmark;

fn check(store: &Store, block: Block) -> Option<ErrorKind> {
    kind(store.check(block, |_| Ok(())))
}

fn append(store: &Store, length: u64) -> Result<Writer<'_>> {
    store.resume(BLOCK, BLOCK.gen_stamp, length..=length, Checksum::default(), Owner::User)
}

fn copy(store: &Store, length: usize) -> Result<()> {
    let checksum = Checksum::default();
    let mut copy = store.copy(at(5, length as u64), checksum, Owner::User)?;
    with_packet(checksum, &noise(1, length), 0..length, Then::Flush, |packet| copy.write(packet))?;
    copy.finish(true)
}

#[test]
fn damage_outlasts_a_power_cut_and_bars_appends_until_a_copy_replaces_it() {
    for is_missing in [false, true] {
        let disk = FaultInjectionDisk::default();
        let store = open(&disk);
        let block = finished(&store, BLOCK.id, 1_500_000);
        assert_eq!((check(&store, block), check(&store, at(5, 7))), (None, Some(NotFound)));
        match is_missing {
            true => disk.remove(&Name::Finalized(block).path()).unwrap(),
            false => rot(&disk, block, 1_400_000),
        }
        assert_eq!(check(&store, block), Some(Corrupt));

        disk.cut_power(&mut StdRng::seed_from_u64(0));
        let store = open(&disk);
        assert_eq!((state(&store, block.id), store.usage().failed_disks), (Some(Damaged), 0));
        assert_eq!(kind(append(&store, block.length)), Some(Corrupt));
        assert_eq!(store.hold(1, &[block]), Ok(vec![]));
        copy(&store, 1_500_000).unwrap();
        assert_eq!(disk.list("01").unwrap(), ["300_5_1500000.block"]);
        assert_eq!(check(&store, block), None);
    }
}

#[test]
fn a_copy_replaces_a_shorter_or_abandoned_replica_of_its_stamp() {
    let store = open(&FaultInjectionDisk::default());
    let writer = written(&store, &[Then::Sync]);
    assert_eq!(kind(copy(&store, 1000)), Some(AlreadyExists));
    drop(writer);
    assert_eq!(kind(copy(&store, 999)), Some(AlreadyExists));
    copy(&store, 1000).unwrap();
    copy(&store, 1200).unwrap();
    assert_eq!(kind(copy(&store, 1100)), Some(AlreadyExists));
    assert_eq!(contents(&store), noise(1, 1200));
}

#[test]
fn a_copy_spares_what_was_appended_while_it_was_on_its_way() {
    let (store, checksum) = (open(&FaultInjectionDisk::default()), Checksum::default());
    let mut late = store.copy(at(5, 700), checksum, Owner::User).unwrap();
    with_packet(checksum, &noise(0, 700), 0..700, Then::Flush, |packet| late.write(packet))
        .unwrap();
    finished(&store, BLOCK.id, 700);
    more(&mut append(&store, 700).unwrap(), Then::Sync).unwrap();
    assert_eq!(kind(late.finish(true)), Some(AlreadyExists));
    assert_eq!(contents(&store).len(), 1700);
}

#[test]
fn a_trim_needs_the_latest_ticket_and_takes_only_what_it_names() {
    let disk = FaultInjectionDisk::default();
    let store = open(&disk);
    let [whole, longer, damaged] = [1, 2, 3].map(|id| finished(&store, id, 700));
    rot(&disk, damaged, 4096);
    check(&store, damaged);
    let writer = written(&store, &[Then::Sync]);
    let blocks = [whole, Block { length: 600, ..longer }, damaged, at(5, 1000)];
    let left = || store.page(0, 9).iter().map(|held| held.block.unwrap().id).collect::<Vec<_>>();

    assert_eq!(kind(store.trim(0, &blocks)), Some(Fenced));
    assert_eq!((store.hold(7, &blocks), store.hold(8, &[])), (Ok(vec![1]), Ok(vec![])));
    assert_eq!(kind(store.hold(7, &blocks)), Some(Fenced));
    assert_eq!([7, 9].map(|ticket| kind(store.trim(ticket, &blocks))), [Some(Fenced); 2]);
    store.trim(8, &blocks.map(|block| Block { gen_stamp: 6, ..block })).unwrap();
    assert_eq!(left(), [1, 2, 3, 300]);
    store.trim(8, &blocks).unwrap();
    assert_eq!(left(), [2, 300]);
    drop(writer);
    store.trim(8, &[at(5, 999)]).unwrap();
    assert_eq!(left(), [2, 300]);
    store.trim(8, &blocks).unwrap();
    assert_eq!(left(), [2]);
}

#[test]
fn a_deletion_with_a_length_takes_only_that_finalized_replica() {
    let store = open(&FaultInjectionDisk::default());
    let mut writer = written(&store, &[Then::Sync]);
    store.delete(at(5, 1000)).unwrap();
    more(&mut writer, Then::Finish).unwrap();
    [at(5, 1000), at(6, 2000)].into_iter().for_each(|other| store.delete(other).unwrap());
    assert_eq!(state(&store, BLOCK.id), Some(Finalized));
    store.delete(at(5, 2000)).unwrap();
    assert_eq!(state(&store, BLOCK.id), None);
}

#[test]
fn an_evicted_writer_is_not_told_that_it_has_lost_its_file() {
    let store = open(&FaultInjectionDisk::default());
    let mut writer = written(&store, &[Then::Sync]);
    store.evict_writer(BLOCK.id);
    assert_eq!(kind(writer.replica().acknowledge(1000)), Some(Unavailable));
    assert_eq!(kind(more(&mut writer, Then::Sync)), Some(Unavailable));
    assert_eq!(contents(&store).len(), 1000);
}

#[test]
fn an_append_that_keeps_the_stamp_and_comes_to_nothing_does_not_block_the_next() {
    let disk = FaultInjectionDisk::default();
    let store = open(&disk);
    finished(&store, BLOCK.id, 1000);
    drop(append(&store, 1000).unwrap());
    assert_eq!(state(&store, BLOCK.id), Some(Finalized));

    // The process dies with the replica open.
    std::mem::forget(append(&store, 1000).unwrap());
    let store = open(&disk);
    assert_eq!(kind(append(&store, 999)), Some(AlreadyExists));
    more(&mut append(&store, 1000).unwrap(), Then::Finish).unwrap();
    assert_eq!(contents(&store), noise(0, 10_000)[..2000]);
}

#[test]
fn a_damaged_tail_can_be_cut_off_and_a_damaged_head_cannot_be_kept() {
    let disk = FaultInjectionDisk::default();
    let store = open(&disk);
    rot(&disk, finished(&store, BLOCK.id, 9000), 4096 + 8000);
    assert_eq!(kind(store.fence(BLOCK.id, 6, Some(8500))), Some(Corrupt));
    assert_eq!(kind(store.seal(at(6, 8500))), Some(Corrupt));
    store.fence(BLOCK.id, 7, Some(7000)).unwrap();
    store.seal(at(7, 7000)).unwrap();
    assert_eq!(state(&store, BLOCK.id), Some(Finalized));
    assert_eq!(contents(&store), noise(0, 9000)[..7000]);
}

#[test]
fn a_fence_that_is_sent_again_does_not_read_the_replica_again() {
    let disk = FaultInjectionDisk::default();
    let store = open(&disk);
    finished(&store, BLOCK.id, 5 << 20);
    let fence = || {
        let before = disk.bytes_read();
        (store.fence(BLOCK.id, 6, None).unwrap(), disk.bytes_read() - before)
    };
    let ((verdict, first), (again, second)) = (fence(), fence());
    assert!(verdict == again && first > 5 << 20 && second < 10_000, "{first}, {second}");
}

#[test]
fn a_scrub_goes_on_after_a_restart_where_it_had_stopped() {
    let disk = FaultInjectionDisk::default();
    let store = open(&disk);
    let blocks = [1, 2, 3, 4].map(|id| finished(&store, id, id as usize));
    rot(&disk, blocks[3], 4096);
    let scrub = |stop_at: u64| {
        let (store, mut lengths) = (open(&disk), Vec::new());
        let _ = store.scrub_pass(&store.home, &mut Bookmark::of(&store.home), |length| {
            if length == stop_at {
                bail!(Unavailable, "stopping");
            }
            lengths.push(length);
            Ok(())
        });
        (lengths, state(&store, 4))
    };
    assert_eq!(scrub(3), (vec![1, 2], Some(Finalized)));
    assert_eq!(scrub(0), (vec![3, 4], Some(Damaged)));
    assert_eq!(scrub(2).0, [1]);
}
