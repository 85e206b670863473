//! The SASL handshake with which Hadoop's clients open a connection to a secure cluster.
//!
//! The client sends the magic and an empty message, the node a challenge, the client its response
//! and its ciphers, and the node its proof and the keys of the cipher that it chose.

use basalt_proto::transfer::{
    CipherOptionProto, CipherSuite, DataTransferEncryptorMessageProto as Step, SaslStatus,
};
use basalt_proto::{Error, Result, bail, error};
use basalt_rpc::security::{Authenticator, Protection};
use basalt_sasl::digest::{Challenge, Response};
use basalt_sasl::{AesCtr, SecurityLayer};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::peer::{Peer, send_message};
use super::sealed::Sealed;

pub const MAGIC: [u8; 4] = 0xDEAD_BEEF_u32.to_be_bytes();
/// Hadoop's name for the realm of every data node.
const REALM: &str = "0";

/// Returns what protects the rest of the connection, if anything does. It tells the peer of a
/// failure.
pub fn accept(authenticator: &Authenticator, peer: &mut Peer) -> Result<Option<Sealed>> {
    let mut refusal = Step { status: SaslStatus::Error.into(), ..Step::default() };
    shake_hands(authenticator, peer, &mut refusal).inspect_err(|cause| {
        let _ = send_message(peer.wire, &Step { message: Some(cause.to_string()), ..refusal });
        peer.linger();
    })
}

fn shake_hands(
    authenticator: &Authenticator,
    peer: &mut Peer,
    refusal: &mut Step,
) -> Result<Option<Sealed>> {
    if peer.array()? != MAGIC {
        bail!(PermissionDenied, "this port serves blocks, over TLS or SASL");
    }
    receive(peer)?;
    let challenge = Challenge::new(REALM, authenticator.protection());
    send_message(peer.wire, &Step { payload: Some(challenge.encode().into()), ..Step::default() })?;
    let answer = receive(peer)?;
    let response = challenge.read(answer.payload())?;
    let (proof, session) = response.verify(&password(authenticator, &response, refusal)?)?;
    let mut last = Step { payload: Some(proof.into()), ..Step::default() };
    let offers_aes = answer.ciphers.iter().any(|it| it.suite == CipherSuite::AesCtr as i32);
    let sealed = match session.layer {
        Some(mut layer) if offers_aes && session.protection == Protection::Privacy => {
            let (cipher, sealed) = start_aes(&mut *layer)?;
            last.ciphers.push(cipher);
            Some(sealed)
        }
        layer => layer.map(Sealed::by_layer),
    };
    if peer.has_buffered() {
        bail!(PermissionDenied, "an operation came before the handshake was over");
    }
    send_message(peer.wire, &last).map(|()| sealed)
}

fn receive(peer: &mut Peer) -> Result<Step> {
    let step: Step = peer.message()?;
    match step.status() {
        SaslStatus::Success => Ok(step),
        _ => bail!(PermissionDenied, "the client gave up its handshake: {:.200}", step.message()),
    }
}

/// The user name is an encryption key's id, pool and nonce, or else a block token's identifier.
/// `refusal` is marked so that the client fetches another if this one is no good.
fn password(
    authenticator: &Authenticator,
    response: &Response,
    refusal: &mut Step,
) -> Result<Vec<u8>> {
    match response.username().rsplit_once(' ') {
        Some((_, nonce)) => {
            refusal.set_status(SaslStatus::UnknownKey);
            let malformed =
                |_| -> Error { error!(PermissionDenied, "the key's name is malformed") };
            authenticator.encryption_key(&STANDARD.decode(nonce).map_err(malformed)?)
        }
        None => {
            refusal.is_token_error = Some(true);
            Ok(authenticator.block_password(&response.identifier()?)?.1.into())
        }
    }
}

fn start_aes(layer: &mut dyn SecurityLayer) -> Result<(CipherOptionProto, Sealed)> {
    let [in_key, in_iv, out_key, out_iv]: [[u8; 16]; 4] = rand::random();
    let cipher = CipherOptionProto {
        suite: CipherSuite::AesCtr.into(),
        in_key: Some(layer.wrap(&in_key)?.into()),
        in_iv: Some(in_iv.to_vec().into()),
        out_key: Some(layer.wrap(&out_key)?.into()),
        out_iv: Some(out_iv.to_vec().into()),
    };
    Ok((cipher, Sealed::by_aes(AesCtr::new(in_key, in_iv), AesCtr::new(out_key, out_iv))))
}
