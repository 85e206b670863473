//! The CRC of two runs of bytes together, from the CRC of each.
//!
//! A CRC is a polynomial over GF(2), here with the constant term in the top bit. Adding `n` bytes
//! multiplies what went before by x^(8n).

use super::{Algorithm, Checksum};

const ONE: u32 = 1 << 31;

/// Extends CRCs by runs of one length.
#[derive(Clone, Copy)]
pub struct Joiner {
    modulus: u32,
    shift: u32,
}

impl Joiner {
    pub fn new(checksum: Checksum, run_bytes: u64) -> Self {
        let modulus = match checksum.algorithm() {
            Algorithm::Crc32 => 0xEDB8_8320,
            Algorithm::Crc32c | Algorithm::Null => 0x82F6_3B78,
        };
        let (mut shift, mut power) = (ONE, ONE >> 8);
        for bit in 0..u64::BITS - run_bytes.leading_zeros() {
            if run_bytes >> bit & 1 == 1 {
                shift = multiply(shift, power, modulus);
            }
            power = multiply(power, power, modulus);
        }
        Self { modulus, shift }
    }

    /// The CRC of the bytes whose CRC is `before`, followed by a run whose CRC is `run`.
    pub fn join(self, before: u32, run: u32) -> u32 {
        multiply(before, self.shift, self.modulus) ^ run
    }
}

fn multiply(left: u32, mut right: u32, modulus: u32) -> u32 {
    let mut product = 0;
    for term in (0..u32::BITS).rev() {
        product ^= right * (left >> term & 1);
        right = (right >> 1) ^ (modulus * (right & 1));
    }
    product
}
