//! Tables: their speed, and how they fare through failures, upheavals and a large load.

pub mod failover;
pub mod large;
pub mod regions;
pub mod speed;

use basalt_client::Mutation;
use rand::prelude::*;

/// Multiplying by an odd number scatters the rows without repeating any.
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;

fn key(row: u64) -> String {
    format!("{:016x}", row.wrapping_mul(SCATTER))
}

/// Bytes that do not compress, and that the key determines.
fn value(key: &str, length: usize) -> Vec<u8> {
    let mut value = vec![0; length];
    SmallRng::seed_from_u64(u64::from_str_radix(key, 16).unwrap_or_default()).fill(&mut value[..]);
    value
}

fn put_row(row: u64, length: usize) -> Mutation {
    let key = key(row);
    Mutation::new(&key).put("f", "q", value(&key, length))
}

/// The first keys of all but the first of `regions` equal ranges.
fn edges(regions: u64) -> impl Iterator<Item = String> {
    (1..regions).map(move |region| format!("{:016x}", region * (u64::MAX / regions + 1)))
}
