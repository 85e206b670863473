//! Delegation tokens in the layouts that Hadoop's clients decode.

use basalt_proto::namenode::{DelegationToken, TokenKind};
use basalt_proto::rpc::Authentication;
use basalt_proto::transfer::TokenProto;
use basalt_proto::writable::{put_number, put_text, take_number, take_text};
use basalt_proto::{Result, bail, error};
use basalt_rpc::security::Authenticator;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;

const VERSION: u8 = 0;
/// An id is spread over two of Java's `int`s: the sequence number, and the key's id.
const SEQUENCE_BITS: u32 = 31;

/// Whether a caller who asks for a token is given none, and so goes on as before. A caller with a
/// delegation token is not among these, since it must be refused.
pub(crate) fn is_left_without(authentication: Authentication) -> bool {
    !matches!(authentication, Authentication::Kerberos | Authentication::DelegationToken)
}

pub(crate) fn for_client(token: DelegationToken, kind: &str, service: &str) -> TokenProto {
    let (kind, service) = (kind.to_owned(), service.to_owned());
    TokenProto { identifier: identifier(&token).into(), password: token.password, kind, service }
}

fn identifier(token: &DelegationToken) -> Vec<u8> {
    let mut out = vec![VERSION];
    for name in [&token.owner, &token.renewer, &token.real_user] {
        put_text(&mut out, name);
    }
    let [sequence, key] = [token.id % (1 << SEQUENCE_BITS), token.id >> SEQUENCE_BITS];
    for number in [token.issued_ms, token.max_ms, sequence as i64, key as i64] {
        put_number(&mut out, number);
    }
    out
}

pub fn id_in(identifier: &[u8]) -> Option<u64> {
    let input = &mut identifier.strip_prefix(&[VERSION])?;
    let _names = [take_text(input)?, take_text(input)?, take_text(input)?];
    let _dates = [take_number(input)?, take_number(input)?];
    let (sequence, key) = (take_number(input)? as u64, take_number(input)? as u64);
    Some(key << SEQUENCE_BITS | sequence)
}

/// Finds the live token that has this identifier. The caller must still check the password.
pub(crate) async fn find(authenticator: &Authenticator, sent: &[u8]) -> Result<DelegationToken> {
    authenticator.delegation_token(TokenKind::Files, id_in(sent), sent, identifier).await
}

/// Finds a live token that was sent whole.
pub(crate) async fn verify(
    authenticator: &Authenticator,
    sent: &TokenProto,
) -> Result<DelegationToken> {
    const PURPOSE: &str = "a comparison";
    let token = find(authenticator, &sent.identifier).await?;
    // Comparing HMACs takes a time that says nothing about the password.
    if !authenticator.is_signed(
        PURPOSE,
        &sent.password,
        &authenticator.sign(PURPOSE, &token.password)?,
    ) {
        bail!(Expired, "the delegation token's password is wrong");
    }
    Ok(token)
}

/// Spells a token for a URL.
pub(crate) fn to_text(token: &TokenProto) -> String {
    let mut out = Vec::new();
    for part in
        [&token.identifier, &token.password, token.kind.as_bytes(), token.service.as_bytes()]
    {
        put_text(&mut out, part);
    }
    URL_SAFE_NO_PAD.encode(out)
}

/// Reads a token from a URL, without its kind and service, which are the client's own business.
pub fn from_text(text: &str) -> Result<TokenProto> {
    let read = || {
        let bytes = URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()?;
        let input = &mut &bytes[..];
        let [identifier, password] =
            [take_text(input)?, take_text(input)?].map(Bytes::copy_from_slice);
        Some(TokenProto { identifier, password, ..TokenProto::default() })
    };
    read().ok_or_else(|| error!(Expired, "the delegation token is malformed"))
}
