use basalt_proto::ErrorKind::{self, *};

use super::*;

fn kind<T>(outcome: Result<T>) -> Option<ErrorKind> {
    outcome.err().map(|failure| failure.kind())
}

fn at(stamp: u64, length: u64) -> Block {
    Block { stamp, length, ..BLOCK }
}

/// A writer that has sent a thousand bytes at a time, each followed by one of `steps`.
fn written<'a>(store: &'a Store, steps: &[Then]) -> Writer<'a> {
    let mut writer = store.create(BLOCK, Checksum::default()).unwrap();
    steps.iter().for_each(|then| more(&mut writer, *then).unwrap());
    writer
}

fn more(writer: &mut Writer, then: Then) -> Result<()> {
    let length = writer.length() as usize;
    send(writer, Checksum::default(), &noise(0, 10_000), length / 512 * 512..length + 1000, then)
}

#[test]
fn the_file_is_laid_out_as_documented() {
    let (disk, bytes) = (FragileDisk::default(), noise(0, 800_000));
    let store = open(&disk);
    let mut writer = store.create(BLOCK, Checksum::default()).unwrap();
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
    let disk = FragileDisk::default();
    written(&open(&disk), &[Then::Flush, Then::Sync, Then::Flush, Then::Sync, Then::Finish]);
    assert_eq!(disk.file_syncs(), 3);
}

#[test]
fn nothing_is_taken_after_a_failed_sync() {
    let disk = FragileDisk::default();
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
    let (store, bytes) = (open(&FragileDisk::default()), noise(0, 2000));
    let mut writer = written(&store, &[Then::Flush]);
    assert_eq!(
        kind(send(&mut writer, Checksum::default(), &bytes, 1024..2000, Then::Flush)),
        Some(InvalidArgument)
    );
    let mut writer = store.create(Block { id: 1, ..BLOCK }, Checksum::default()).unwrap();
    assert_eq!(
        kind(writer.write(&Packet { sums: &[0; 4], data: b"x", ..Packet::default() })),
        Some(Corrupt)
    );
}

#[test]
fn only_acknowledged_bytes_are_visible_until_a_fence() {
    let store = open(&FragileDisk::default());
    let mut writer = written(&store, &[Then::Flush, Then::Flush]);
    writer.replica().acknowledge(1000).unwrap();
    assert_eq!(store.visible_length(BLOCK), Ok(1000));
    assert_eq!(kind(store.visible_length(at(6, 0))), Some(NotFound));

    assert_eq!(store.fence(BLOCK.id, 6).unwrap().unwrap().block, Some(at(5, 2000)));
    assert_eq!(store.visible_length(BLOCK), Ok(2000));
    assert_eq!(kind(writer.replica().acknowledge(2000)), Some(Fenced));
    assert_eq!(kind(more(&mut writer, Then::Finish)), Some(Fenced));
}

#[test]
fn a_seal_is_idempotent_and_yields_to_a_later_fence() {
    let store = open(&FragileDisk::default());
    written(&store, &[Then::Sync, Then::Flush]);
    assert_eq!(kind(store.seal(at(6, 700))), Some(InvalidArgument));
    store.fence(BLOCK.id, 6).unwrap();
    store.fence(BLOCK.id, 7).unwrap();
    assert_eq!(kind(store.seal(at(6, 700))), Some(Fenced));
    assert_eq!(kind(store.seal(at(7, 2001))), Some(InvalidArgument));
    assert_eq!((store.seal(at(7, 700)), store.seal(at(7, 700))), (Ok(()), Ok(())));
    assert_eq!(contents(&store), noise(0, 10_000)[..700]);
    assert_eq!(kind(store.seal(at(7, 600))), Some(InvalidArgument));
    store.fence(BLOCK.id, 8).unwrap();
    assert_eq!(kind(store.seal(at(7, 700))), Some(Fenced));
}

#[test]
fn a_fence_with_no_replica_outlasts_a_power_cut_and_a_deletion() {
    let disk = FragileDisk::default();
    assert_eq!(open(&disk).fence(BLOCK.id, 6), Ok(None));
    disk.cut_power(&mut StdRng::seed_from_u64(0));
    let store = open(&disk);
    store.delete(at(u64::MAX, 0)).unwrap();
    store.expire_fences(Instant::now()).unwrap();
    assert_eq!(kind(store.create(BLOCK, Checksum::default())), Some(Fenced));
    store.expire_fences(Instant::now() + 2 * FENCE_LIFETIME).unwrap();
    assert_eq!(disk.list("01").unwrap(), [""; 0]);
}

#[test]
fn a_deletion_spares_a_later_stamp() {
    let disk = FragileDisk::default();
    let store = open(&disk);
    written(&store, &[Then::Finish]);
    assert_eq!(kind(store.create(BLOCK, Checksum::default())), Some(AlreadyExists));
    store.fence(BLOCK.id, 6).unwrap();
    store.delete(at(4, 0)).unwrap();
    assert_eq!(store.usage().unwrap().used, 1000);
    store.delete(BLOCK).unwrap();
    assert_eq!((store.usage().unwrap().used, disk.list("01").unwrap().len()), (0, 0));
}

#[test]
fn damage_to_synced_bytes_is_an_error_and_not_a_shorter_replica() {
    for position in [3, 4096 + 10, 4096 + 1990] {
        let disk = FragileDisk::default();
        written(&open(&disk), &[Then::Sync, Then::Sync, Then::Flush]);
        disk.open("01/300_5.open").unwrap().write_at(b"rot", position).unwrap();
        assert_eq!(kind(open(&disk).fence(BLOCK.id, 6)), Some(Corrupt), "at {position}");
    }
}

#[test]
fn a_newer_format_is_refused() {
    let disk = FragileDisk::default();
    written(&open(&disk), &[Then::Sync]);
    let (file, mut header) = (disk.open("01/300_5.open").unwrap(), [0; 28]);
    file.read_at(&mut header, 0).unwrap();
    header[11] = 2;
    file.write_at(&[&header[..], &crc32fast::hash(&header).to_be_bytes()].concat(), 0).unwrap();
    assert_eq!(kind(Store::open(Arc::new(disk), 0)), Some(NewerFormat));
}

#[test]
fn the_reserve_is_kept() {
    let disk = FragileDisk::default();
    let store = Store::open(Arc::new(disk.clone()), disk.space().unwrap().free - 100).unwrap();
    written(&store, &[Then::Finish]);
    assert_eq!(store.usage().unwrap().available, 0);
    assert_eq!(kind(store.create(Block { id: 1, ..BLOCK }, Checksum::default())), Some(NoSpace));
}
