//! A block token, which a name node gives a client to show a data node. It is an expiry (8 bytes,
//! big-endian), and an HMAC-SHA256 of the permission, the block's id and that expiry.

use std::sync::Arc;

use basalt_clock::now_ms;
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::transfer::DataEncryptionKeyProto;
use basalt_proto::writable::{put_number, put_text, take_number, take_text};
use basalt_proto::{Result, bail};
use bytes::Bytes;
use ring::hmac;

use super::Authenticator;
use super::authenticator::Secure;
use super::cluster_key::ClusterKey;

const ENCRYPTION_KEY: &str = "a key for block transfers";
/// A zero, and two empty strings whose lengths take four bytes each.
const NO_KEY_USER_OR_POOL: [u8; 9] = [0; 9];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BlockRight {
    Read = 1,
    Write = 2,
    /// Permits writing even into the space that is reserved for tables.
    WriteAsSystem = 3,
}

impl BlockRight {
    pub fn to_write_as(name: &str) -> Self {
        if name == SYSTEM_PRINCIPAL { Self::WriteAsSystem } else { Self::Write }
    }
}

impl Authenticator {
    pub fn grant_block(&self, right: BlockRight, block: i64) -> Bytes {
        let grant = |secure: &Arc<Secure>| secure.key.grant(right, block, secure.next_expiry_ms());
        self.secure.as_ref().map(grant).unwrap_or_default()
    }

    pub fn check_block(&self, token: &[u8], right: BlockRight, block: i64) -> Result<()> {
        self.secure.iter().try_for_each(|secure| secure.key.check(token, right, block, now_ms()))
    }

    /// Returns the block that a [`block_identifier`] names, and the token that is its password.
    pub fn block_password(&self, identifier: &[u8]) -> Result<(i64, Bytes)> {
        let terms = self.secure.as_ref().zip(read_identifier(identifier));
        let Some((secure, (right, block, expires_ms))) = terms else {
            bail!(PermissionDenied, "the block token is not one of this cluster's");
        };
        let token = secure.key.grant(right, block, expires_ms);
        self.check_block(&token, right, block).map(|()| (block, token))
    }

    /// Makes a key with which a client opens encrypted connections. It grants no block.
    pub fn grant_encryption_key(&self, pool: String) -> Result<DataEncryptionKeyProto> {
        let expires_ms = self.secure.as_ref().map_or(0, |secure| secure.next_expiry_ms());
        let nonce = [&expires_ms.to_be_bytes()[..], &rand::random::<[u8; 16]>()].concat();
        let key = self.sign(ENCRYPTION_KEY, &nonce)?.into();
        Ok(DataEncryptionKeyProto {
            id: 0,
            pool,
            nonce: nonce.into(),
            key,
            expires_ms: expires_ms as u64,
        })
    }

    /// Returns the key that was granted with `nonce`.
    pub fn encryption_key(&self, nonce: &[u8]) -> Result<Vec<u8>> {
        if nonce.first_chunk().is_none_or(|expiry| i64::from_be_bytes(*expiry) < now_ms()) {
            bail!(PermissionDenied, "the key for block transfers has expired");
        }
        self.sign(ENCRYPTION_KEY, nonce)
    }
}

impl Secure {
    fn next_expiry_ms(&self) -> i64 {
        now_ms().saturating_add(self.policy.block_token_lifetime.as_millis() as i64)
    }
}

/// A token's public terms, in the layout that Hadoop's clients parse: the expiry, a key's id, a
/// user, a pool, the block, and its one permission. Three empty lists end it.
pub fn block_identifier(token: &[u8], right: BlockRight, block: i64) -> Vec<u8> {
    let Some(expiry) = token.first_chunk() else { return Vec::new() };
    let mut out = Vec::new();
    put_number(&mut out, i64::from_be_bytes(*expiry));
    out.extend(NO_KEY_USER_OR_POOL);
    put_number(&mut out, block);
    put_number(&mut out, 1);
    put_text(&mut out, if right == BlockRight::Read { "READ" } else { "WRITE" });
    out.extend([0; 3]);
    out
}

fn read_identifier(mut identifier: &[u8]) -> Option<(BlockRight, i64, i64)> {
    let expires_ms = take_number(&mut identifier)?;
    identifier = identifier.strip_prefix(&NO_KEY_USER_OR_POOL)?;
    let block = take_number(&mut identifier)?;
    match (take_number(&mut identifier)?, take_text(&mut identifier)?) {
        (1, b"READ") => Some((BlockRight::Read, block, expires_ms)),
        (1, b"WRITE") => Some((BlockRight::Write, block, expires_ms)),
        _ => None,
    }
}

impl ClusterKey {
    fn grant(&self, right: BlockRight, block: i64, expires_ms: i64) -> Bytes {
        let tag = hmac::sign(&self.0, &terms(right, block, expires_ms));
        [&expires_ms.to_be_bytes(), tag.as_ref()].concat().into()
    }

    fn check(&self, token: &[u8], right: BlockRight, block: i64, now_ms: i64) -> Result<()> {
        let Some((&expiry, tag)) = token.split_first_chunk() else {
            bail!(PermissionDenied, "block {block} is served only with a token from a name node");
        };
        let expires_ms = i64::from_be_bytes(expiry);
        if hmac::verify(&self.0, &terms(right, block, expires_ms), tag).is_err() {
            bail!(PermissionDenied, "the token does not grant {right:?} of block {block}");
        }
        if now_ms > expires_ms {
            bail!(PermissionDenied, "the token for block {block} has expired");
        }
        Ok(())
    }
}

fn terms(right: BlockRight, block: i64, expires_ms: i64) -> Vec<u8> {
    [&[right as u8][..], &block.to_be_bytes(), &expires_ms.to_be_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::BlockRight::*;
    use super::*;

    #[test]
    fn a_token_grants_one_right_to_one_block_for_a_time() {
        let key = ClusterKey::new(b"ours");
        let token = key.grant(Write, 7, 1000);
        assert_eq!(key.check(&token, Write, 7, 1000), Ok(()));

        let prolonged = [&2000_i64.to_be_bytes(), &token[8..]].concat();
        for (token, right, block, now_ms, cause) in [
            (&token[..], Read, 7, 0, "does not grant"),
            (&token, WriteAsSystem, 7, 0, "does not grant"),
            (&token, Write, 8, 0, "does not grant"),
            (&token[..9], Write, 7, 0, "does not grant"),
            (&prolonged, Write, 7, 1500, "does not grant"),
            (&ClusterKey::new(b"theirs").grant(Write, 7, 1000), Write, 7, 0, "does not grant"),
            (&token, Write, 7, 1001, "expired"),
            (b"", Write, 7, 0, "only with a token"),
        ] {
            let refusal = key.check(token, right, block, now_ms).unwrap_err();
            assert!(refusal.to_string().contains(cause), "{refusal}");
        }
    }
}
