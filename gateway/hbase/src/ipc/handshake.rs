//! What comes before a connection's first call: the preamble, any SASL handshake, and the header.

use basalt_proto::layout::ANONYMOUS;
use basalt_proto::{Error, ErrorKind, Result, bail};
use basalt_rpc::multiplex::{Reply, closed, short_name};
use basalt_rpc::security::{
    HANDSHAKE_BYTES, Protection, SaslChannel, Service, Subject, audit_login, audit_refusal,
    read_token,
};
use basalt_rpc::wrapping::{Envelope, Wrapping};
use basalt_sasl::Session;
use basalt_sasl::digest::Challenge;
use bytes::{BufMut, Bytes};
use prost::Message;
use tokio::io::AsyncReadExt;

use super::connection::{End, FRAME_BYTES, Reader, refuse};
use super::exception::{Exception, class};
use super::peer::Peer;
use super::rpc::{self, NO_CALL, ServiceName};
use super::tokens;
use super::wire::connection_header::User;
use super::wire::{ClusterId, ConnectionHeader, SecurityPreamableResponse};
use crate::semantics::cluster_id;

/// The ways to authenticate, as the preamble's last byte names them.
const SIMPLE: u8 = 80;
const KERBEROS: u8 = 81;
const TOKEN: u8 = 82;
const DIGEST_REALM: &str = "default";
const SUCCESS: u32 = 0;
const FAILURE: u32 = 1;
/// In the place of a token's length, it tells the client to go on without SASL.
const SWITCH_TO_SIMPLE: i32 = -88;
const INVALID_TOKEN: &str = "org.apache.hadoop.security.token.SecretManager$InvalidToken";

impl Reader<'_> {
    /// Says which service is wanted, by whom, and what kind of client it is.
    pub async fn read_greeting(&mut self) -> Result<(ServiceName, Subject, Peer), End> {
        let login = match self.read_preamble().await? {
            SIMPLE => None,
            method => self.negotiate(method).await.map_err(|cause| self.refuse_sasl(&cause))?,
        };
        let length = self.read_length(HANDSHAKE_BYTES).await?;
        let frame = self.server.budgets.greetings.begin().read(&mut self.input, length).await?;
        let greeting = match ConnectionHeader::decode(frame) {
            Ok(greeting) => greeting,
            Err(cause) => {
                return refuse(
                    class::FATAL,
                    format_args!("a malformed connection header: {cause}"),
                );
            }
        };
        let peer = Peer::new(&greeting)?;
        let caller = self.identify(login, greeting.user.clone().unwrap_or_default()).await;
        let caller = caller.map_err(|cause| {
            self.audit(&cause);
            Exception::new(
                if cause.is_transient() { class::PLEASE_HOLD } else { class::FATAL },
                cause,
            )
        })?;
        Ok((ServiceName::parse(greeting.service_name())?, caller, peer))
    }

    /// Returns the way in which the client authenticates.
    async fn read_preamble(&mut self) -> Result<u8, End> {
        let server = self.server.clone();
        let answer = |message: Vec<u8>| rpc::reply(NO_CALL, Ok(message), Default::default());
        loop {
            let mut preamble = [0; 6];
            self.input.read_exact(&mut preamble).await?;
            return match &preamble {
                [b'H', b'B', b'a', b's', 0, method @ (SIMPLE | KERBEROS | TOKEN)] => Ok(*method),
                [b'H', b'B', b'a', b's', 0, method] => refuse(
                    class::BAD_AUTH,
                    format_args!("Basalt has no way to authenticate numbered {method}"),
                ),
                [b'H', b'B', b'a', b's', version, _] => refuse(
                    class::WRONG_VERSION,
                    format_args!("Basalt speaks version 0 of HBase RPC, not {version}"),
                ),
                b"Regist" => {
                    let id = ClusterId { cluster_id: cluster_id(server.options.client.cluster()) };
                    Err(End::LastWord(answer(id.encode_length_delimited_to_vec())))
                }
                b"Securi" => {
                    let kerberos = server.options.authenticator.require_kerberos();
                    let principal = kerberos.and_then(|it| it.principal(Service::Tables));
                    let principal =
                        principal.map_err(|cause| Exception::new(class::BAD_AUTH, cause))?;
                    let named = SecurityPreamableResponse { principal: principal.to_string() };
                    self.replies
                        .send(answer(named.encode_length_delimited_to_vec()))
                        .await
                        .map_err(closed)?;
                    continue;
                }
                // Clients look for these first words.
                _ => refuse(class::FATAL, "Expected HEADER=HBas: this port speaks HBase RPC"),
            };
        }
    }

    /// Returns whom SASL authenticated, unless the client is told to go on without it.
    async fn negotiate(&mut self, method: u8) -> Result<Option<(Subject, Protection)>> {
        let (server, from) = (self.server.clone(), self.peer_identity.address);
        let (authenticator, first) =
            (&server.options.authenticator, read_token(&mut self.input).await?);
        if authenticator.kerberos().is_none() && server.trusted.has(from) {
            let switch = [SUCCESS.to_be_bytes(), SWITCH_TO_SIMPLE.to_be_bytes()].concat();
            return self.send(switch, None).await.map(|()| None);
        }
        authenticator.require_kerberos()?;
        // Nothing binds SASL to TLS, so a relay could put a client's weak login within its own.
        let least = authenticator.protection();
        // No message ends GSSAPI's handshake.
        let (subject, last, Session { protection, layer }) = if method == KERBEROS {
            let (subject, session) =
                authenticator.accept_gssapi(self, (Service::Tables, least), first, from).await?;
            (subject, Vec::new(), session)
        } else {
            let challenge = Challenge::new(DIGEST_REALM, least);
            let response = self.challenge(challenge.encode()).await?;
            let response = challenge.read(&response)?;
            let token = tokens::find(authenticator, &response.identifier()?).await?;
            let (proof, session) = response.verify(&token.password)?;
            (Subject::of_delegation(&token)?, sasl_reply(SUCCESS, &[&proof]), session)
        };
        let wrapping = layer.map(|layer| Wrapping::new(layer, Envelope::NONE));
        wrapping.iter().for_each(|it| it.unwrap_input(&mut self.input, FRAME_BYTES));
        self.send(last, wrapping).await.map(|()| Some((subject, protection)))
    }

    /// The user is the one that SASL names, or else the certificate's, or else the one claimed.
    async fn identify(
        &mut self,
        login: Option<(Subject, Protection)>,
        claimed: User,
    ) -> Result<Subject> {
        let (authenticator, peer) = (&self.server.options.authenticator, &self.peer_identity);
        let (effective, real) = (claimed.effective.as_str(), claimed.real());
        let protection = login.as_ref().map_or("TLS", |(_, it)| it.name());
        let (proven, wanted) = match login {
            Some((subject, _)) => (subject, authenticator.user_named(effective).await?),
            None if peer.has_certificate() => {
                let subject = authenticator
                    .identify(peer, None)?
                    .map_or_else(|| Subject::unproven(ANONYMOUS), Ok)?;
                authenticator.require_informed(subject.authentication())?;
                // Every client names its local user, who is of no account unless it is a proxy.
                (subject, if real.is_empty() { "" } else { short_name(effective) }.into())
            }
            None if self.server.trusted.has(peer.address) => {
                let user = if effective.is_empty() { ANONYMOUS } else { short_name(effective) };
                let caller =
                    Subject::unproven(if real.is_empty() { user } else { short_name(real) })?;
                return authenticator.act_as(&caller, user, peer.address).await;
            }
            None if authenticator.kerberos().is_some() => bail!(
                PermissionDenied,
                "the cluster is secure: set hbase.security.authentication to kerberos, or use TLS with a certificate"
            ),
            None => {
                bail!(PermissionDenied, "the cluster is secure, and needs TLS with a certificate")
            }
        };
        let caller = match &*wanted {
            "" => proven,
            user => authenticator.act_as(&proven, user, peer.address).await?,
        };
        audit_login(&caller, peer.address, "HBase RPC", protection);
        Ok(caller)
    }

    fn refuse_sasl(&self, cause: &Error) -> End {
        self.audit(cause);
        let class = match cause.kind() {
            ErrorKind::Expired => INVALID_TOKEN.to_owned(),
            kind => class::of(kind).name(),
        };
        let bytes = sasl_reply(FAILURE, &[class.as_bytes(), cause.to_string().as_bytes()]);
        End::LastWord(Reply { bytes, ..Reply::default() })
    }

    fn audit(&self, cause: &Error) {
        if matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::Expired) {
            audit_refusal(self.peer_identity.address, cause);
        }
    }

    async fn send(&mut self, bytes: Vec<u8>, then_wrap: Option<Wrapping>) -> Result<()> {
        Ok(self
            .replies
            .send(Reply { bytes, then_wrap, ..Reply::default() })
            .await
            .map_err(closed)?)
    }
}

impl SaslChannel for Reader<'_> {
    async fn challenge(&mut self, token: Vec<u8>) -> Result<Bytes> {
        self.send(sasl_reply(SUCCESS, &[&token]), None).await?;
        read_token(&mut self.input).await
    }
}

fn sasl_reply(status: u32, parts: &[&[u8]]) -> Vec<u8> {
    let mut out = status.to_be_bytes().to_vec();
    for part in parts {
        out.put_u32(part.len() as u32);
        out.put_slice(part);
    }
    out
}
