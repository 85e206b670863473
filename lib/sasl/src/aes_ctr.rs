//! The cipher that replaces DIGEST-MD5's own on a block transfer.

use aes::Aes128;
use ctr::Ctr128BE;
use ctr::cipher::{KeyIvInit, StreamCipher};

/// One direction of a connection.
pub struct AesCtr(Ctr128BE<Aes128>);

impl AesCtr {
    pub fn new(key: [u8; 16], iv: [u8; 16]) -> Self {
        Self(Ctr128BE::new(&key.into(), &iv.into()))
    }

    /// Encrypts or decrypts the next bytes of the stream.
    pub fn apply(&mut self, bytes: &mut [u8]) {
        self.0.apply_keystream(bytes);
    }
}
