//! What a table must do, written for clarity and not for speed, and random operations to hold the
//! engine and whole clusters to it. Only tests use this crate.

mod filter;
mod generate;
mod table;

pub use generate::Generator;
pub use table::Model;

/// The seeds of a property test: `0..count`, or the one in `BASALT_SEED`.
pub fn seeds(count: u64) -> Vec<u64> {
    match std::env::var("BASALT_SEED") {
        Ok(seed) => vec![seed.parse().expect("BASALT_SEED is a number")],
        Err(_) => (0..count).collect(),
    }
}
