//! The key in every node's certificate file, by which one node checks what another has handed out.

use basalt_proto::{Result, error};
use ring::hmac;

use super::Authenticator;

pub(super) struct ClusterKey(pub hmac::Key);

impl ClusterKey {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }
}

impl Authenticator {
    /// Returns an HMAC of `terms`, which is good for no other `purpose`. A purpose is a few words,
    /// so none begins as a block token's terms do.
    pub fn sign(&self, purpose: &str, terms: &[u8]) -> Result<Vec<u8>> {
        let secure = self
            .secure
            .as_ref()
            .ok_or_else(|| error!(Unsupported, "{purpose} needs secure mode"))?;
        Ok(hmac::sign(&secure.key.0, &labelled(purpose, terms)).as_ref().to_vec())
    }

    pub fn is_signed(&self, purpose: &str, terms: &[u8], signature: &[u8]) -> bool {
        let verify = |key| hmac::verify(key, &labelled(purpose, terms), signature).is_ok();
        self.secure.as_ref().is_some_and(|secure| verify(&secure.key.0))
    }
}

fn labelled(purpose: &str, terms: &[u8]) -> Vec<u8> {
    [purpose.as_bytes(), b"\0", terms].concat()
}
