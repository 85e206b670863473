//! A region server's log. An input is read as it is, and again with its checksums put right.

use basalt_proto::Result;
use basalt_regionserver::Frames;
use futures::executor::block_on;

use crate::protobuf::*;

const START: &[u8] = b"BSLT-LOG\x01\0\0\0";
const HEAD_BYTES: usize = 12;

pub fn run(input: &[u8]) -> bool {
    let _ = block_on(records(input));
    block_on(records(&mended(input.to_vec()))).is_ok_and(|records| records > 0)
}

async fn records(file: &[u8]) -> Result<usize> {
    let (mut frames, mut records) = (Frames::new(file, file.len() as u64), 0);
    if frames.preamble().await?.is_some() {
        while frames.record().await?.is_some() {
            records += 1;
        }
    }
    assert!(frames.whole <= file.len() as u64);
    Ok(records)
}

fn mended(mut file: Vec<u8>) -> Vec<u8> {
    let mut rest = file.get_mut(START.len()..).unwrap_or_default();
    while let Some((head, tail)) = rest.split_first_chunk_mut::<HEAD_BYTES>() {
        let [length, length_sum, sum] = head.as_chunks_mut().0 else { unreachable!() };
        let payload;
        (payload, rest) = tail.split_at_mut(tail.len().min(u32::from_le_bytes(*length) as usize));
        [*length_sum, *sum] = [&length[..], payload].map(|it| crc32fast::hash(it).to_le_bytes());
    }
    file
}

pub fn seeds() -> Vec<Vec<u8>> {
    let frame = |fields: &[Vec<u8>]| {
        let payload = fields.concat();
        [&(payload.len() as u32).to_le_bytes()[..], &[0; 8], &payload].concat()
    };
    let cell = message(3, &[number(1, 1), number(2, 1), bytes(3, "q")]);
    let entry = message(6, &[message(1, &[number(1, 0)]), bytes(2, "row"), cell]);
    let record = frame(&[number(1, 1), message(2, &[number(1, 1)]), bytes(4, [7; 16]), entry]);
    vec![mended([START, &frame(&[number(1, 1)]), &record, &record].concat())]
}
