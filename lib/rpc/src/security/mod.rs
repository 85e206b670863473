//! Secure mode: who is at the other end of a connection, and which blocks they may touch.
//!
//! A [`Dialer`] is the calling end and an [`Authenticator`] the serving end. The default of each
//! uses plain TCP and trusts its peer.

mod authenticator;
mod block_token;
mod credentials;
mod dialer;
mod socket;
pub mod token;
mod validity;

use std::sync::Arc;

pub use authenticator::{Authenticator, PeerIdentity, Policy, TLS_HANDSHAKE};
use basalt_proto::Error;
pub use block_token::BlockRight;
pub use credentials::{BLOCK_KEY_TAG, Credentials, NODE_NAME, Subject, check_user};
pub use dialer::Dialer;
use rustls::crypto::{CryptoProvider, ring};
pub use socket::{Socket, halves};

/// The target of the events that make the audit log.
pub const AUDIT: &str = "audit";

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
