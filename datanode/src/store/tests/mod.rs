mod crashes;
mod rules;

use std::ops::Range;

use basalt_proto::ErrorKind;
use basalt_proto::block::ReplicaState;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::disk::fragile::{Fault, FragileDisk};

const BLOCK: Block = Block { id: 300, stamp: 5, length: 0 };

fn open(disk: &FragileDisk) -> Store {
    Store::open(Arc::new(disk.clone()), 0).unwrap()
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
