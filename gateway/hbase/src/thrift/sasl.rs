//! Thrift's SASL transport. A message of its handshake is a status byte, a length and a token.

use std::net::IpAddr;

use basalt_proto::{ErrorKind, Result, bail};
use basalt_rpc::security::{
    Authenticator, SaslChannel, Service, Subject, audit_login, audit_refusal, read_token,
};
use basalt_rpc::wrapping::{Envelope, Wrapping};
use basalt_sasl::SecurityLayer;
use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::connection::Link;
use crate::tables::REQUEST_BYTES;

const START: u8 = 1;
const OK: u8 = 2;
const BAD: u8 = 3;
const COMPLETE: u8 = 5;

/// Whether a connection's first bytes open a handshake. A frame of 16 MiB begins alike, but what
/// follows its length has the top bit set.
pub fn is_start(bytes: &[u8]) -> bool {
    bytes.iter().zip([START, 0, 0, 0]).all(|(byte, wanted)| *byte == wanted)
        && bytes.get(4).is_none_or(|length| *length < 0x80)
}

/// The transport cuts its stream into frames even if they are not protected.
struct Unprotected;

impl SecurityLayer for Unprotected {
    fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        Ok(message.to_vec())
    }

    fn unwrap(&mut self, token: Vec<u8>) -> Result<Vec<u8>> {
        Ok(token)
    }
}

impl Link<'_> {
    /// Runs the handshake, and tells the client if it fails.
    pub async fn log_in(&mut self, authenticator: &Authenticator, from: IpAddr) -> Result<Subject> {
        let caller = self.shake_hands(authenticator, from).await;
        if let Some(refusal) =
            caller.as_ref().err().filter(|it| it.kind() == ErrorKind::PermissionDenied)
        {
            audit_refusal(from, refusal);
            self.send_step(BAD, refusal.to_string().as_bytes()).await?;
        }
        caller
    }

    async fn shake_hands(
        &mut self,
        authenticator: &Authenticator,
        from: IpAddr,
    ) -> Result<Subject> {
        let mechanism = self.read_step().await?;
        if mechanism != "GSSAPI" {
            bail!(
                PermissionDenied,
                "the SASL mechanism must be GSSAPI, not {:.20}",
                mechanism.escape_ascii().to_string()
            );
        }
        let (ticket, terms) =
            (self.read_step().await?, (Service::Tables, authenticator.protection()));
        let (caller, session) = authenticator.accept_gssapi(self, terms, ticket, from).await?;
        self.send_step(COMPLETE, &[]).await?;
        let wrapping =
            Wrapping::new(session.layer.unwrap_or(Box::new(Unprotected)), Envelope::NONE);
        self.wrapping.insert(wrapping).unwrap_input(&mut self.input, REQUEST_BYTES);
        audit_login(&caller, from, "Thrift", session.protection.name());
        Ok(caller)
    }

    async fn read_step(&mut self) -> Result<Bytes> {
        match (self.input.read_u8().await?, read_token(&mut self.input).await?) {
            (START | OK | COMPLETE, token) => Ok(token),
            (_, why) => bail!(
                PermissionDenied,
                "the client gave up its handshake: {:.200}",
                why.escape_ascii().to_string()
            ),
        }
    }

    async fn send_step(&mut self, status: u8, token: &[u8]) -> Result<()> {
        let step = [&[status][..], &(token.len() as u32).to_be_bytes(), token].concat();
        Ok(self.output.write_all(&step).await?)
    }
}

impl SaslChannel for Link<'_> {
    async fn challenge(&mut self, token: Vec<u8>) -> Result<Bytes> {
        self.send_step(OK, &token).await?;
        self.read_step().await
    }
}
