mod crashes;
mod disks;
mod pack_crashes;
mod packs;
mod repair;
mod rules;

use std::ops::Range;

use basalt_proto::ErrorKind;
use basalt_proto::block::ReplicaState;
use basalt_proto::transfer::Packet;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::disk::Disk;
use crate::disk::fault_injection::{Fault, FaultInjectionDisk};
use crate::replica::Contents;

const NODE: u64 = 1;
const BLOCK: Block = Block { id: 300, gen_stamp: 5, length: 0 };

fn open(disk: &FaultInjectionDisk) -> Store {
    try_open(disk, Reserves::default()).unwrap()
}

fn open_packing(disk: &FaultInjectionDisk) -> Store {
    let store = open(disk);
    store.allow_packs();
    store
}

/// Moves every packed replica to a new pack, `at_once` at a time.
fn compact_all(store: &Store, at_once: usize) -> Result<()> {
    let volume = &store.home;
    volume.packs.retire_current();
    volume.close_packs()?;
    let mut closed = volume.packs.closed().into_iter();
    closed.try_for_each(|pack| store.compact(volume, pack, at_once, |_| Ok(())))
}

fn try_open(disk: &FaultInjectionDisk, reserves: Reserves) -> Result<Store> {
    Store::open(NODE, mount("home", disk), &[mount("home", disk)], reserves)
}

fn mount(path: &str, disk: &FaultInjectionDisk) -> Mount {
    Mount { path: path.to_owned(), disk: Arc::new(disk.clone()) }
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

#[derive(Clone, Copy, PartialEq)]
enum Then {
    Flush,
    Sync,
    Finish,
}

/// Sends `range` of `bytes` as one packet.
fn send(
    writer: &mut Writer,
    checksum: Checksum,
    bytes: &[u8],
    range: Range<usize>,
    then: Then,
) -> Result<()> {
    with_packet(checksum, bytes, range, then, |packet| writer.write(packet))
}

fn with_packet(
    checksum: Checksum,
    bytes: &[u8],
    range: Range<usize>,
    then: Then,
    take: impl FnOnce(&Packet) -> Result<()>,
) -> Result<()> {
    let (offset, data, mut sums) = (range.start as u64, &bytes[range], Vec::new());
    checksum.put_sums(data, &mut sums);
    let (sync, last) = (then == Then::Sync, then == Then::Finish);
    take(&Packet { sequence: 0, offset, last, sync, sums: &sums, data })
}

/// A finalized replica of block `id`.
fn finished(store: &Store, id: i64, length: usize) -> Block {
    let (block, checksum) = (Block { id, length: length as u64, ..BLOCK }, Checksum::default());
    let mut writer = store.create(block, checksum, Owner::User).unwrap();
    send(&mut writer, checksum, &noise(0, length), 0..length, Then::Finish).unwrap();
    block
}

fn rot(disk: &FaultInjectionDisk, block: Block, position: u64) {
    disk.open(&Name::Finalized(block).path()).unwrap().write_at(b"rot", position).unwrap();
}

fn state(store: &Store, id: i64) -> Option<ReplicaState> {
    store.describe(id).map(|replica| replica.state())
}

/// All of the replica, verified as a reader would.
fn contents(store: &Store) -> Vec<u8> {
    verified(&store.read(BLOCK, 0).unwrap())
}

fn verified(reader: &Reader) -> Vec<u8> {
    let (mut bytes, mut sums) = (Vec::new(), Vec::new());
    for span in reader.spans(0..reader.length()) {
        reader.read_sums(span, &mut sums).unwrap();
        reader.read_data(span, &mut bytes).unwrap();
        let data = &bytes[span.offset as usize..];
        assert_eq!(reader.checksum().verified_length(data, &sums), span.length);
    }
    bytes
}

fn kind<T>(outcome: Result<T>) -> Option<ErrorKind> {
    outcome.err().map(|failure| failure.kind())
}

fn at(gen_stamp: u64, length: u64) -> Block {
    Block { gen_stamp, length, ..BLOCK }
}

/// A writer that has sent a thousand bytes at a time, each followed by one of `steps`.
fn written<'a>(store: &'a Store, steps: &[Then]) -> Writer<'a> {
    let mut writer = store.create(BLOCK, Checksum::default(), Owner::User).unwrap();
    steps.iter().for_each(|then| more(&mut writer, *then).unwrap());
    writer
}

fn more(writer: &mut Writer, then: Then) -> Result<()> {
    let length = writer.length() as usize;
    send(writer, Checksum::default(), &noise(0, 10_000), length / 512 * 512..length + 1000, then)
}
