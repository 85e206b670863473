//! Small replicas in packs.

use basalt_proto::ErrorKind::*;
use basalt_proto::block::ReplicaState::{Damaged, Finalized};

use super::*;
use crate::pack::DATA_AT;
use crate::store::record::Record;
use crate::store::volume::Label;

fn packs(disk: &FaultInjectionDisk) -> Vec<String> {
    disk.list("packs").unwrap().iter().map(|file| format!("packs/{file}")).collect()
}

fn overwrite(disk: &FaultInjectionDisk, position: u64, bytes: &[u8]) {
    disk.open(&packs(disk)[0]).unwrap().write_at(bytes, position).unwrap();
}

fn read(store: &Store, block: Block) -> Vec<u8> {
    verified(&store.read(block, 0).unwrap())
}

fn used(disk: &FaultInjectionDisk) -> u64 {
    disk.space().map(|space| space.capacity - space.free).unwrap()
}

/// Does what the background thread does, until nothing more is due.
fn tend(store: &Store) {
    (0..4).for_each(|_| store.tend_packs(&store.home, |_| Ok(())).unwrap());
}

#[test]
fn a_pack_is_laid_out_as_documented_and_its_disk_is_refused_by_the_first_release() {
    let disk = FaultInjectionDisk::default();
    let label_version = || Label::read_with_version(&disk, "label").unwrap().unwrap().1;
    finished(&open(&disk), 1, 10);
    assert_eq!((packs(&disk).len(), label_version()), (0, 1));

    let store = open_packing(&disk);
    finished(&store, BLOCK.id, 600);
    store.close().unwrap();
    assert_eq!((disk.list("01").unwrap().len(), label_version()), (0, 2));
    let (mut file, bytes) = (vec![0; 1 << 20], noise(0, 600));
    let size = disk.open(&packs(&disk)[0]).unwrap().read_at(&mut file, 0).unwrap();
    assert_eq!(file[..19], *b"BASALTpk\0\0\0\x01\0\x01\0\0\x02\x60\x01");
    let slot = [
        &300_u64.to_be_bytes()[..],
        &5_u64.to_be_bytes(),
        b"\0\0\x02\x58\0\0\0\0\0\0\x02\0\x02\x05",
    ];
    assert_eq!(file[64..94], slot.concat());
    let mut record = bytes.clone();
    Checksum::default().put_sums(&bytes, &mut record);
    assert_eq!(file[256 << 10..size], record);
    assert_eq!(size_of::<Entry>(), 32);

    file[11] = 2;
    overwrite(&disk, 0, &crate::replica::guarded(&[&file[..60]]));
    assert_eq!(kind(try_open(&disk, Reserves::default())), Some(NewerFormat));
}

#[test]
fn one_sync_covers_every_writer_that_has_written() {
    let disk = FaultInjectionDisk::default();
    let store = open_packing(&disk);
    finished(&store, 1, 10);
    let add = |id| {
        let (block, contents) = (Block { id, ..BLOCK }, Contents::empty(Checksum::default()));
        store.home.add_packed(None, crate::pack::State::Finalized, block, &contents).unwrap()
    };
    let (before, added) = (disk.file_syncs(), [2, 3, 4].map(add));
    std::thread::scope(|scope| {
        added.iter().for_each(|it| _ = scope.spawn(|| it.tail.sync().unwrap()))
    });
    assert_eq!(disk.file_syncs() - before, 1);
}

#[test]
fn a_replica_stays_packed_unless_it_is_large_or_grows_twice() {
    let (disk, bytes) = (FaultInjectionDisk::default(), noise(0, 10_000));
    let store = open_packing(&disk);
    let mut writer = written(&store, &[Then::Sync]);
    // Java's client sends a partial chunk again when it closes the file.
    send(&mut writer, Checksum::default(), &bytes, 512..1000, Then::Flush).unwrap();
    send(&mut writer, Checksum::default(), &bytes, 1000..1000, Then::Finish).unwrap();
    finished(&store, 301, 60 << 10);
    assert_eq!(disk.list("01").unwrap(), [""; 0]);

    let reader = store.read(BLOCK, 1000).unwrap();
    let mut writer = store.resume(BLOCK, 5, 1000..=1000, Checksum::default(), Owner::User).unwrap();
    more(&mut writer, Then::Finish).unwrap();
    assert!(verified(&reader) == bytes[..1000] && contents(&store) == bytes[..2000]);
    finished(&store, 302, (60 << 10) + 1);
    let mut writer =
        store.create(Block { id: 303, ..BLOCK }, Checksum::default(), Owner::User).unwrap();
    (0..2).for_each(|_| more(&mut writer, Then::Flush).unwrap());
    assert_eq!(disk.list("01").unwrap(), ["300_5_2000.block", "302_5_61441.block", "303_5.open"]);
    assert_eq!(open(&disk).usage().replicas, 4);
}

#[test]
fn a_start_reads_only_the_tables_of_closed_packs() {
    let disk = FaultInjectionDisk::default();
    let store = open_packing(&disk);
    (0..5000).for_each(|id| _ = finished(&store, id, 1024));
    store.close().unwrap();
    assert!(packs(&disk).len() == 2 && used(&disk) < 5000 * 1024 * 5 / 4, "{}", used(&disk));
    let before = disk.bytes_read();
    assert_eq!(open(&disk).usage().replicas, 5000);
    assert!(disk.bytes_read() - before < 3 * DATA_AT as usize);
}

#[test]
fn damage_to_a_record_is_told_from_a_torn_one_and_spares_the_others() {
    let disk = FaultInjectionDisk::default();
    let store = open_packing(&disk);
    let [first, second, last] = [1, 2, 3].map(|id| finished(&store, id, 1000));
    [10, 2 * 1008 + 10].into_iter().for_each(|at| overwrite(&disk, DATA_AT + at, b"rot"));

    // Nothing on the disk says that the last sync completed.
    let store = open_packing(&disk);
    let fenced = store.fence(last.id, 6, None).unwrap();
    assert!(fenced.doubtful && fenced.replica.unwrap().block.unwrap().length == 0);
    assert_eq!(kind(store.check(first, |_| Ok(()))), Some(Corrupt));
    disk.cut_power(&mut StdRng::seed_from_u64(0));
    let store = open_packing(&disk);
    assert_eq!([1, 2].map(|id| state(&store, id)), [Some(Damaged), Some(Finalized)]);
    assert_eq!(read(&store, second), noise(0, 1000));

    compact_all(&store, 1).unwrap();
    let store = open_packing(&disk);
    assert_eq!(state(&store, first.id), Some(Damaged));
    assert_eq!(kind(store.visible_length(Block { id: last.id, ..BLOCK })), Some(Unavailable));
    let mut copy = store.copy(first, Checksum::default(), Owner::User).unwrap();
    with_packet(Checksum::default(), &noise(0, 1000), 0..1000, Then::Flush, |it| copy.write(it))
        .unwrap();
    copy.finish(true).unwrap();
    assert_eq!(open(&disk).check(first, |_| Ok(())), Ok(()));
}

#[test]
fn an_idle_pack_comes_to_say_that_its_last_sync_completed() {
    let disk = FaultInjectionDisk::default();
    let store = open_packing(&disk);
    let block = finished(&store, BLOCK.id, 9000);
    tend(&store);
    overwrite(&disk, DATA_AT + 8000, b"rot");
    let store = open(&disk);
    assert_eq!(kind(store.check(block, |_| Ok(()))), Some(Corrupt));
    store.fence(BLOCK.id, 6, Some(7000)).and_then(|_| store.seal(at(6, 7000))).unwrap();
    assert_eq!(contents(&open(&disk)), noise(0, 9000)[..7000]);
}

#[test]
fn a_damaged_slot_hides_no_other_and_is_never_taken_for_no_replica() {
    for (position, damage, lost) in [(128 + 3, &b"rot"[..], 1), (128, &[0; 64], 1), (3, b"rot", 0)]
    {
        let disk = FaultInjectionDisk::default();
        let store = open_packing(&disk);
        let blocks = [1, 2, 3].map(|id| finished(&store, id, 1000));
        store.close().unwrap();
        overwrite(&disk, position, damage);
        let store = open(&disk);
        tend(&store);
        let store = open(&disk);
        assert_eq!(store.usage().replicas, 3 - lost);
        assert_eq!(kind(store.fence(2, 6, None)), (lost > 0).then_some(Corrupt));
        assert!([0, 2].iter().all(|it| read(&store, blocks[*it]) == noise(0, 1000)));
        let set_aside = packs(&disk).iter().filter(|path| path.ends_with(".damaged")).count();
        assert_eq!(set_aside as u64, lost);
    }
}

#[test]
fn a_replica_whose_slot_is_damaged_in_service_is_reported_and_keeps_its_pack() {
    let disk = FaultInjectionDisk::default();
    let store = open_packing(&disk);
    let [damaged, sound] = [1, 2].map(|id| finished(&store, id, 1000));
    overwrite(&disk, 64 + 3, b"rot");
    compact_all(&store, 1).unwrap();
    assert_eq!((state(&open(&disk), damaged.id), packs(&disk).len()), (Some(Damaged), 2));
    store.delete(damaged).unwrap();
    tend(&store);
    assert_eq!((read(&store, sound), packs(&disk).len()), (noise(0, 1000), 1));
}

#[test]
fn compaction_gets_space_back_and_needs_little_itself() {
    let disk = FaultInjectionDisk::default();
    let store = open_packing(&disk);
    let blocks: Vec<_> = (0..400).map(|id| finished(&store, id, 20_000)).collect();
    let mut writer =
        store.create(Block { id: 400, ..BLOCK }, Checksum::default(), Owner::User).unwrap();
    more(&mut writer, Then::Flush).unwrap();
    let (full, feed, mut peak) = (used(&disk), store.subscribe(), 0);
    blocks.iter().step_by(2).for_each(|block| store.delete(*block).unwrap());
    feed.take(400);
    for _ in 0..4 {
        let note_peak = |_| {
            peak = used(&disk).max(peak);
            Ok(())
        };
        store.tend_packs(&store.home, note_peak).unwrap();
    }
    assert!(peak <= full + DATA_AT && used(&disk) < full * 55 / 100, "{full}, {peak}");
    assert_eq!(feed.take(1), Some(vec![]));
    assert!(blocks.iter().skip(1).step_by(2).all(|block| read(&store, *block) == noise(0, 20_000)));
    more(&mut writer, Then::Finish).unwrap();
    assert_eq!(read(&open(&disk), Block { id: 400, ..BLOCK }), noise(0, 10_000)[..2000]);

    blocks.iter().for_each(|block| store.delete(*block).unwrap());
    tend(&store);
    assert_eq!(packs(&disk), [""; 0]);
}

#[test]
fn packs_respect_the_reserves_and_the_list_of_disks() {
    let disk = FaultInjectionDisk::default();
    finished(&open_packing(&disk), 1, 10);
    let store = try_open(&disk, Reserves { for_raft: 0, for_tables: 1 << 30 }).unwrap();
    store.allow_packs();
    assert_eq!(kind(store.create(BLOCK, Checksum::default(), Owner::User)), Some(NoSpace));
    let other = [mount("other", &FaultInjectionDisk::default())];
    let refusal =
        Store::open(NODE, mount("home", &disk), &other, Reserves::default()).err().unwrap();
    assert!(refusal.to_string().contains("datanode.disks must list it"), "{refusal}");
}

#[test]
fn a_slot_that_was_unreadable_only_at_the_start_is_not_taken_for_garbage() {
    let disk = FaultInjectionDisk::default();
    let store = open_packing(&disk);
    let blocks = [1, 2].map(|id| finished(&store, id, 1000));
    store.close().unwrap();
    overwrite(&disk, 64, &[1]);
    let store = open(&disk);
    overwrite(&disk, 64, &[0]);
    tend(&store);
    assert!(blocks.iter().all(|block| read(&open(&disk), *block) == noise(0, 1000)));
}

#[test]
fn a_pack_whose_first_page_is_wiped_is_not_taken_for_an_empty_one() {
    let disk = FaultInjectionDisk::default();
    finished(&open_packing(&disk), 1, 1000);
    overwrite(&disk, 0, &[0; 4096]);
    let store = open(&disk);
    tend(&store);
    assert_eq!(kind(store.fence(1, 6, None)), Some(Corrupt));
    assert!(packs(&disk)[0].ends_with(".damaged"));
}

#[test]
fn a_pipeline_is_set_up_again_on_a_disk_that_has_no_room_for_users() {
    let disk = FaultInjectionDisk::default();
    written(&open_packing(&disk), &[Then::Sync]);
    let store = try_open(&disk, Reserves { for_raft: 0, for_tables: 1 << 30 }).unwrap();
    assert_eq!(kind(store.check_room_to_append(BLOCK, Owner::User)), Some(NoSpace));
    let resumed = store.resume(BLOCK, 6, 1000..=1000, Checksum::default(), Owner::User);
    assert_eq!(kind(resumed), None);
}
