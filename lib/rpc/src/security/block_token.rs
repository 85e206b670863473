//! A block token, which a name node gives a client to show a data node. It is an expiry (8 bytes,
//! big-endian), and an HMAC-SHA256 of the permission, the block's id and that expiry.

use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::{Result, bail};
use bytes::Bytes;
use ring::hmac;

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

pub(super) struct BlockKey(hmac::Key);

impl BlockKey {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    pub fn grant(&self, right: BlockRight, block: i64, expires_ms: i64) -> Bytes {
        let tag = hmac::sign(&self.0, &terms(right, block, expires_ms));
        [&expires_ms.to_be_bytes(), tag.as_ref()].concat().into()
    }

    pub fn check(&self, token: &[u8], right: BlockRight, block: i64, now_ms: i64) -> Result<()> {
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
        let key = BlockKey::new(b"ours");
        let token = key.grant(Write, 7, 1000);
        assert_eq!(key.check(&token, Write, 7, 1000), Ok(()));

        let prolonged = [&2000_i64.to_be_bytes(), &token[8..]].concat();
        for (token, right, block, now_ms, cause) in [
            (&token[..], Read, 7, 0, "does not grant"),
            (&token, WriteAsSystem, 7, 0, "does not grant"),
            (&token, Write, 8, 0, "does not grant"),
            (&token[..9], Write, 7, 0, "does not grant"),
            (&prolonged, Write, 7, 1500, "does not grant"),
            (&BlockKey::new(b"theirs").grant(Write, 7, 1000), Write, 7, 0, "does not grant"),
            (&token, Write, 7, 1001, "expired"),
            (b"", Write, 7, 0, "only with a token"),
        ] {
            let refusal = key.check(token, right, block, now_ms).unwrap_err();
            assert!(refusal.to_string().contains(cause), "{refusal}");
        }
    }
}
