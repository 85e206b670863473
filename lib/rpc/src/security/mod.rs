//! Secure mode: who is at the other end of a connection, and which blocks they may touch.
//!
//! A [`Dialer`] is the calling end and an [`Authenticator`] the serving end. The default of each
//! uses plain TCP and trusts its peer.

mod authenticator;
mod block_token;
mod cluster_key;
mod credentials;
mod dialer;
mod kerberos;
pub(crate) mod login;
mod proxies;
mod revocation;
mod sasl;
mod socket;
mod subject;
pub mod token;
mod validity;

use std::sync::Arc;

pub use authenticator::{ASKS_FOR_A_TICKET, Authenticator, PeerIdentity, Policy, TLS_HANDSHAKE};
use basalt_proto::Error;
use basalt_proto::rpc::Login;
pub use basalt_sasl::Protection;
pub use block_token::{BlockRight, block_identifier};
pub use credentials::{BLOCK_KEY_TAG, Credentials, NODE_NAME};
pub use dialer::Dialer;
pub use kerberos::{Kerberos, Service};
pub use proxies::{Proxies, ProxyGrant};
pub use revocation::TokenStore;
use rustls::crypto::{CryptoProvider, ring};
pub use sasl::{HANDSHAKE_BYTES, SaslChannel, audit_login, read_token};
pub use socket::{Socket, halves};
pub use subject::{Subject, check_user};

/// The target of the events that make the audit log.
pub const AUDIT: &str = "audit";

/// The audit log's `auth`, `credential` and `real_user`.
pub fn audited(login: &Login) -> (&'static str, Option<&str>, Option<&str>) {
    let [credential, real_user] = [&login.credential, &login.real_user]
        .map(|text| str::from_utf8(text).ok().filter(|text| !text.is_empty()));
    (login.authentication().name(), credential, real_user)
}

/// Audits a caller who was refused before any call was made.
pub fn audit_refusal(origin: impl std::fmt::Display, cause: &Error) {
    let (call, outcome) = ("Connect", format_args!("{:?}", cause.kind()));
    tracing::info!(target: AUDIT, from = %origin, call, %outcome, %cause);
}

/// Returns the TLS provider, with the faster cipher first.
#[allow(
    deprecated,
    reason = "the provider with post-quantum key exchange takes minutes to compile"
)]
fn ciphers() -> Arc<CryptoProvider> {
    let mut provider = ring::default_provider();
    provider.cipher_suites.sort_by_key(|it| *it != ring::cipher_suite::TLS13_AES_128_GCM_SHA256);
    // A server that has P-384 insists on it, which costs half its time when it receives small
    // files. These two groups are as strong as the certificates.
    provider.kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1];
    Arc::new(provider)
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    basalt_proto::error!(InvalidArgument, "the certificate cannot be used: {cause}")
}
