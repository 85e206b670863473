//! YCSB's rows, and its ways of choosing among them.

use basalt_client::Mutation;
use rand::prelude::*;
use rand_distr::Zipf;

pub const FAMILY: &str = "f";
const FIELDS: [&str; 10] = [
    "field0", "field1", "field2", "field3", "field4", "field5", "field6", "field7", "field8",
    "field9",
];
const FIELD_BYTES: usize = 100;
const SKEW: f64 = 0.99;
/// YCSB ranks this many items, whatever the table's size, and hashes the ranks onto the rows.
const RANKS: f64 = 1e10;

/// FNV-1a, made positive as a signed number.
fn hash(number: u64) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    (number.to_le_bytes().into_iter().fold(0xcbf2_9ce4_8422_2325, step) as i64).unsigned_abs()
}

pub fn key(row: u64) -> String {
    format!("user{}", hash(row))
}

/// The first keys of all but the first of six regions of about one size.
pub fn edges() -> [&'static str; 5] {
    ["user237", "user374", "user511", "user648", "user785"]
}

/// From 0, which is the likeliest.
fn rank(among: f64) -> u64 {
    Zipf::new(among, SKEW).expect("there is a row").sample(&mut rand::rng()) as u64 - 1
}

pub fn popular(rows: u64) -> u64 {
    hash(rank(RANKS)) % rows
}

pub fn recent(rows: u64) -> u64 {
    rows - 1 - rank(rows as f64)
}

fn put(row: u64, fields: &[&str]) -> Mutation {
    let (mut value, mut random) = ([0; FIELD_BYTES], rand::rng());
    fields.iter().fold(Mutation::new(key(row)), |mutation, field| {
        random.fill_bytes(&mut value);
        mutation.put(FAMILY, field, value)
    })
}

pub fn insert(row: u64) -> Mutation {
    put(row, &FIELDS)
}

pub fn update(row: u64) -> Mutation {
    put(row, &[FIELDS[rand::random_range(0..FIELDS.len())]])
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_are_those_of_ycsb() {
        assert_eq!([0, 1].map(super::key), ["user6284781860667377211", "user8517097267634966620"]);
    }
}
