use std::time::Instant;

use basalt_proto::ErrorKind::*;
use basalt_proto::transfer::FENCE_LIFETIME;

use super::*;

#[test]
fn the_file_is_laid_out_as_documented() {
    let (disk, bytes) = (FaultInjectionDisk::default(), noise(0, 800_000));
    let store = open(&disk);
    let mut writer = store.create(BLOCK, Checksum::default(), Owner::User).unwrap();
    send(&mut writer, Checksum::default(), &bytes, 0..bytes.len(), Then::Finish).unwrap();

    let mut file = vec![0; 1 << 20];
    let size = disk.open("01/300_5_800000.block").unwrap().read_at(&mut file, 0).unwrap();
    assert_eq!(size, 800_000 + 3 * 4096);
    assert_eq!(file[..28], *b"BASALTrp\0\0\0\x01\0\0\0\0\0\0\x01\x2c\0\0\0\x02\0\0\x02\0");
    let sum = |chunk: &[u8]| Checksum::default().of(chunk).to_be_bytes();
    assert_eq!(
        file[512..532],
        [&800_000_u64.to_be_bytes()[..], &[0; 8], &sum(&bytes[799_744..])].concat()
    );
    for (offset, sums_at, data_at) in
        [(0, 2048, 4096), (262_144, 266_240, 270_336), (786_432, 794_624, 798_720)]
    {
        assert_eq!(file[sums_at..][..4], sum(&bytes[offset..][..512]));
        assert_eq!(file[data_at..][..512], bytes[offset..][..512]);
    }
}

#[test]
fn a_sync_costs_one_fdatasync_and_a_flush_none() {
    let disk = FaultInjectionDisk::default();
    let store = open(&disk);
    store.create(Block { id: BLOCK.id - 1, ..BLOCK }, Checksum::default(), Owner::User).unwrap();
    let before = disk.file_syncs();
    written(&store, &[Then::Flush, Then::Sync, Then::Flush, Then::Sync, Then::Finish]);
    assert_eq!(disk.file_syncs() - before, 3);
}

#[test]
fn nothing_is_taken_after_a_failed_sync() {
    let disk = FaultInjectionDisk::default();
    let store = open(&disk);
    let mut writer = written(&store, &[Then::Sync]);
    // The checksums, the data and the slot are written first.
    disk.plan(Some((3, Fault::Error)));
    assert_eq!(kind(more(&mut writer, Then::Sync)), Some(Io));
    assert_eq!(kind(more(&mut writer, Then::Sync)), Some(Io));
    assert_eq!(contents(&store).len(), 1000);
}

#[test]
fn gaps_and_bad_checksums_are_refused() {
    let (store, bytes) = (open(&FaultInjectionDisk::default()), noise(0, 2000));
    let mut writer = written(&store, &[Then::Flush]);
    assert_eq!(
        kind(send(&mut writer, Checksum::default(), &bytes, 1024..2000, Then::Flush)),
        Some(InvalidArgument)
    );
    let mut writer =
        store.create(Block { id: 1, ..BLOCK }, Checksum::default(), Owner::User).unwrap();
    assert_eq!(
        kind(writer.write(&Packet { sums: &[0; 4], data: b"x", ..Packet::default() })),
        Some(Corrupt)
    );
}

#[test]
fn only_acknowledged_bytes_are_visible_until_a_fence() {
    let store = open(&FaultInjectionDisk::default());
    let mut writer = written(&store, &[Then::Flush, Then::Flush]);
    writer.replica().acknowledge(1000).unwrap();
    assert_eq!(store.visible_length(BLOCK), Ok(1000));
    assert_eq!(kind(store.visible_length(at(6, 0))), Some(NotFound));

    assert_eq!(store.fence(BLOCK.id, 6, None).unwrap().replica.unwrap().block, Some(at(5, 2000)));
    assert_eq!(store.visible_length(BLOCK), Ok(2000));
    assert_eq!(kind(writer.replica().acknowledge(2000)), Some(Fenced));
    assert_eq!(kind(more(&mut writer, Then::Finish)), Some(Fenced));
}

#[test]
fn a_seal_is_idempotent_and_yields_to_a_later_fence() {
    let store = open(&FaultInjectionDisk::default());
    written(&store, &[Then::Sync, Then::Flush]);
    assert_eq!(kind(store.seal(at(6, 700))), Some(InvalidArgument));
    store.fence(BLOCK.id, 6, None).unwrap();
    store.fence(BLOCK.id, 7, None).unwrap();
    assert_eq!(kind(store.seal(at(6, 700))), Some(Fenced));
    assert_eq!(kind(store.seal(at(7, 2001))), Some(InvalidArgument));
    assert_eq!((store.seal(at(7, 700)), store.seal(at(7, 700))), (Ok(()), Ok(())));
    assert_eq!(contents(&store), noise(0, 10_000)[..700]);
    assert_eq!(kind(store.seal(at(7, 600))), Some(InvalidArgument));
    store.fence(BLOCK.id, 8, None).unwrap();
    assert_eq!(kind(store.seal(at(7, 700))), Some(Fenced));
}

#[test]
fn a_fence_with_no_replica_outlasts_a_power_cut_and_a_deletion() {
    let disk = FaultInjectionDisk::default();
    assert_eq!(open(&disk).fence(BLOCK.id, 6, None).unwrap().replica, None);
    disk.cut_power(&mut StdRng::seed_from_u64(0));
    let store = open(&disk);
    store.delete(at(u64::MAX, 0)).unwrap();
    store.expire_fences(Instant::now()).unwrap();
    assert_eq!(kind(store.create(BLOCK, Checksum::default(), Owner::User)), Some(Fenced));
    store.expire_fences(Instant::now() + 2 * FENCE_LIFETIME).unwrap();
    assert_eq!(disk.list("01").unwrap(), [""; 0]);
}

#[test]
fn a_deletion_spares_a_later_stamp() {
    let disk = FaultInjectionDisk::default();
    let store = open(&disk);
    written(&store, &[Then::Finish]);
    assert_eq!(kind(store.create(BLOCK, Checksum::default(), Owner::User)), Some(AlreadyExists));
    store.fence(BLOCK.id, 6, None).unwrap();
    store.delete(at(4, 0)).unwrap();
    assert_eq!(store.usage().used, 1000);
    store.delete(BLOCK).unwrap();
    assert_eq!((store.usage().used, disk.list("01").unwrap().len()), (0, 0));
}

#[test]
fn damage_to_synced_bytes_is_an_error_and_not_a_shorter_replica() {
    for position in [3, 4096 + 10, 4096 + 1990] {
        let disk = FaultInjectionDisk::default();
        written(&open(&disk), &[Then::Sync, Then::Sync, Then::Flush]);
        disk.open("01/300_5.open").unwrap().write_at(b"rot", position).unwrap();
        assert_eq!(kind(open(&disk).fence(BLOCK.id, 6, None)), Some(Corrupt), "at {position}");
    }
}

#[test]
fn damage_to_the_last_sync_is_flagged_and_a_torn_flush_is_not() {
    let (data, slot) = (4096 + 1990, 1024);
    for (last, position, doubtful) in
        [(Then::Sync, data, true), (Then::Sync, slot, true), (Then::Flush, data, false)]
    {
        let disk = FaultInjectionDisk::default();
        written(&open(&disk), &[Then::Sync, last]);
        disk.open("01/300_5.open").unwrap().write_at(b"rot", position).unwrap();
        let store = open(&disk);
        assert_eq!(store.visible_length(BLOCK).ok(), (!doubtful).then_some(1000));
        let fenced = store.fence(BLOCK.id, 6, None).unwrap();
        assert_eq!((fenced.replica.unwrap().block, fenced.doubtful), (Some(at(5, 1000)), doubtful));
    }
}

#[test]
fn a_fence_verifies_a_finalized_replica() {
    let disk = FaultInjectionDisk::default();
    let store = open(&disk);
    written(&store, &[Then::Finish]);
    disk.open("01/300_5_1000.block").unwrap().write_at(b"rot", 4096 + 10).unwrap();
    assert_eq!(kind(store.fence(BLOCK.id, 6, None)), Some(Corrupt));
    assert_eq!(
        kind(store.resume(BLOCK, 5, 1000..=1000, Checksum::default(), Owner::User)),
        Some(Fenced)
    );
}

#[test]
fn a_replica_is_resumed_only_as_its_writer_knows_it() {
    let store = open(&FaultInjectionDisk::default());
    let resume = |old, new, lengths| {
        store.resume(at(old, 0), new, lengths, Checksum::default(), Owner::User)
    };
    assert_eq!(kind(resume(5, 5, 0..=0)), Some(NotFound));
    written(&store, &[Then::Finish]);
    assert_eq!(kind(resume(6, 7, 1000..=1000)), Some(NotFound));
    assert_eq!(kind(resume(4, 4, 1000..=1000)), Some(Fenced));
    assert_eq!(kind(resume(5, 5, 999..=999)), Some(InvalidArgument));
    assert_eq!(kind(resume(5, 5, 1001..=2000)), Some(InvalidArgument));

    let mut first = resume(5, 5, 1000..=1000).unwrap();
    assert_eq!(kind(resume(5, 5, 1000..=1000)), Some(AlreadyExists));
    more(&mut first, Then::Flush).unwrap();
    let mut second = resume(5, 6, 1000..=2000).unwrap();
    assert_eq!(kind(more(&mut first, Then::Flush)), Some(Fenced));
    assert_eq!(store.visible_length(at(6, 0)), Ok(1000));
    more(&mut second, Then::Finish).unwrap();
    assert_eq!(contents(&store), noise(0, 10_000)[..3000]);
}

#[test]
fn readers_keep_their_bytes_through_an_append() {
    let (store, bytes) = (open(&FaultInjectionDisk::default()), noise(0, 10_000));
    written(&store, &[Then::Finish]);
    let mut readers = vec![store.read(BLOCK, 1000).unwrap()];
    let mut writer = store.resume(BLOCK, 6, 1000..=1000, Checksum::default(), Owner::User).unwrap();
    for then in [Then::Flush, Then::Sync, Then::Finish] {
        readers.push(store.read(BLOCK, 1000).unwrap());
        more(&mut writer, then).unwrap();
    }
    let read: Vec<_> = readers.iter().map(verified).collect();
    assert!(read == [1000, 1000, 2000, 3000].map(|length| &bytes[..length]));
}

#[test]
fn a_copy_replaces_only_a_stale_replica_and_only_when_whole() {
    let (disk, bytes) = (FaultInjectionDisk::default(), noise(1, 700));
    let store = open(&disk);
    written(&store, &[Then::Finish]);
    let copy = |block| {
        let (checksum, mut copy) =
            (Checksum::default(), store.copy(block, Checksum::default(), Owner::User)?);
        with_packet(checksum, &bytes, 0..700, Then::Flush, |packet| copy.write(packet))?;
        copy.finish(true)
    };
    assert_eq!(kind(copy(at(5, 700))), Some(AlreadyExists));
    assert_eq!(kind(copy(at(6, 701))), Some(InvalidArgument));
    assert_eq!(disk.list("01").unwrap(), ["300_5_1000.block"]);
    store.fence(BLOCK.id, 7, None).unwrap();
    assert_eq!(kind(copy(at(6, 700))), Some(Fenced));
    copy(at(7, 700)).unwrap();
    assert_eq!(disk.list("01").unwrap(), ["300_7_700.block"]);
    assert_eq!(contents(&store), bytes);
}

#[test]
fn a_newer_format_is_refused() {
    let disk = FaultInjectionDisk::default();
    written(&open(&disk), &[Then::Sync]);
    let (file, mut header) = (disk.open("01/300_5.open").unwrap(), [0; 28]);
    file.read_at(&mut header, 0).unwrap();
    header[11] = 2;
    file.write_at(&[&header[..], &crc32fast::hash(&header).to_be_bytes()].concat(), 0).unwrap();
    assert_eq!(kind(try_open(&disk, Reserves::default())), Some(NewerFormat));
}

#[test]
fn users_leave_room_for_tables_and_tables_for_raft() {
    let disk = FaultInjectionDisk::default();
    let for_raft = disk.space().unwrap().free - 7000;
    let store = try_open(&disk, Reserves { for_raft, for_tables: 3000 }).unwrap();
    written(&store, &[Then::Finish]);
    let create = |id, owner| kind(store.create(Block { id, ..BLOCK }, Checksum::default(), owner));
    let usage = store.usage();
    assert!(usage.available == 0 && (1..3000).contains(&usage.available_to_system));
    assert_eq!(create(1, Owner::User), Some(NoSpace));
    assert_eq!(kind(store.check_room_to_append(BLOCK, Owner::User)), Some(NoSpace));

    let mut log =
        store.create(Block { id: 2, ..BLOCK }, Checksum::default(), Owner::System).unwrap();
    more(&mut log, Then::Sync).unwrap();
    assert_eq!(create(3, Owner::System), Some(NoSpace));
    [2, BLOCK.id].into_iter().for_each(|id| store.delete(Block { id, ..BLOCK }).unwrap());
    assert_eq!(create(1, Owner::User), None);
}
