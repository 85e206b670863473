//! What the SASL handshakes of Hadoop RPC, HBase RPC and Thrift share.

use std::net::IpAddr;

use basalt_proto::{Error, Result, bail, error};
use basalt_sasl::{Protection, Session};
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{AUDIT, Authenticator, Service, Subject};
use crate::net::read_in_steps;

/// The largest message that is read from a caller who has not yet been authenticated. Active
/// Directory's tickets reach 48,000 bytes.
pub const HANDSHAKE_BYTES: usize = 64 << 10;

/// One protocol's way to carry a handshake.
pub trait SaslChannel: Send {
    /// Sends a challenge, and returns the client's response.
    fn challenge(&mut self, token: Vec<u8>) -> impl Future<Output = Result<Bytes>> + Send;
}

impl Authenticator {
    /// Runs the GSSAPI mechanism from the client's first token on.
    pub async fn accept_gssapi(
        &self,
        channel: &mut impl SaslChannel,
        (service, least): (Service, Protection),
        ticket: Bytes,
        from: IpAddr,
    ) -> Result<(Subject, Session)> {
        let (subject, accepted) = self.accept_ticket(service, ticket).await?;
        let mut context = accepted.context;
        if !accepted.reply.is_empty() {
            channel.challenge(accepted.reply).await?;
        }
        let choice = channel.challenge(context.offer(least)?).await?;
        let (session, wanted) = context.agree(least, &choice)?;
        let Some(wanted) = wanted else { return Ok((subject, session)) };
        Ok((self.act_as(&subject, &self.user_named(&wanted).await?, from).await?, session))
    }
}

/// Reads a message of a handshake, after its length in four bytes.
pub async fn read_token(input: &mut (impl AsyncRead + Unpin)) -> Result<Bytes> {
    let broken = |cause| -> Error { error!(Unavailable, "the handshake broke off: {cause}") };
    let length = input.read_u32().await.map_err(broken)? as usize;
    if length > HANDSHAKE_BYTES {
        bail!(
            PermissionDenied,
            "a message of {length} bytes is over the limit of {HANDSHAKE_BYTES} for a handshake"
        );
    }
    read_in_steps(input, length, |_| Ok(())).await.map_err(broken)
}

/// Audits a connection that has been authenticated, since its reads of tables are not.
pub fn audit_login(subject: &Subject, from: IpAddr, protocol: &str, protection: &str) {
    let (user, login) = (&*subject.user, &subject.login);
    let (auth, credential, real_user) = super::audited(login);
    let detail = format!("{protocol} with {protection}");
    tracing::info!(
        target: AUDIT,
        user, %from, auth, credential, real_user, call = "Connect", detail, outcome = "Ok"
    );
}
