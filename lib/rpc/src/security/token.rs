//! A user's token: `basalt1.CLAIMS.SIGNATURE`, in URL-safe Base64. The authority signs all that
//! comes before the last dot.

use basalt_proto::rpc::Authentication;
use basalt_proto::{Error, Result, bail, error};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::Message;
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};

use super::{Subject, check_user};

const PREFIX: &str = "basalt1.";
const MAX_BYTES: usize = 8 << 10;

#[derive(Clone, PartialEq, Message)]
pub struct Claims {
    #[prost(string, tag = "1")]
    pub user: String,
    #[prost(fixed64, tag = "2")]
    pub serial: u64,
    #[prost(int64, tag = "3")]
    pub expires_ms: i64,
    /// The authority's certificate, so that the holder needs nothing else to trust the cluster.
    #[prost(bytes = "vec", tag = "4")]
    pub authority: Vec<u8>,
}

impl Claims {
    pub fn sign<E>(&self, sign: impl FnOnce(&[u8]) -> Result<Vec<u8>, E>) -> Result<String, E> {
        let signed = format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(self.encode_to_vec()));
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(sign(signed.as_bytes())?)))
    }

    pub(super) fn subject(&self) -> Result<Subject> {
        let user = check_user(&self.user)?;
        Ok(Subject::issued(user, Authentication::Token, self.serial, self.expires_ms))
    }
}

/// Decodes a token's claims, without verifying them.
pub(super) fn read(token: &str) -> Result<Claims> {
    let claims = split(token)?.0.strip_prefix(PREFIX).ok_or_else(malformed)?;
    let claims = URL_SAFE_NO_PAD.decode(claims).map_err(|_| malformed())?;
    Claims::decode(&*claims).map_err(|_| malformed())
}

pub(super) fn verify(token: &str, authority_key: &[u8]) -> Result<Subject> {
    let (signed, signature) = split(token)?;
    let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, authority_key);
    if key.verify(signed.as_bytes(), &signature).is_err() {
        bail!(PermissionDenied, "the token is not from this cluster's authority");
    }
    read(token)?.subject()
}

fn split(token: &str) -> Result<(&str, Vec<u8>)> {
    let parts = token.rsplit_once('.').filter(|_| token.len() <= MAX_BYTES);
    let (signed, signature) = parts.ok_or_else(malformed)?;
    Ok((signed, URL_SAFE_NO_PAD.decode(signature).map_err(|_| malformed())?))
}

fn malformed() -> Error {
    error!(PermissionDenied, "the token is not one from `basalt certs --token`, or is cut short")
}
