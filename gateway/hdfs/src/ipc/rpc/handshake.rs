//! What comes before a connection's first call: any SASL handshake, and then the context.

use basalt_proto::rpc::Authentication;
use basalt_proto::{Error, ErrorKind, Result, bail, error};
use basalt_rpc::multiplex::{Reply, closed, take_message};
use basalt_rpc::security::{SaslChannel, Service, Subject, audit_login, audit_refusal, read_token};
use basalt_rpc::wrapping::{Envelope, Wrapping};
use basalt_sasl::Session;
use basalt_sasl::digest::Challenge;
use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::connection::{CONTEXT, PING, Reader, SASL};
use super::frame::reply;
use super::{Protocol, Tokens, identity};
use crate::ipc::exception::{Exception, class};
use crate::ipc::wire::rpc_sasl_proto::SaslAuth;
use crate::ipc::wire::{
    Fault, RpcRequestHeaderProto, RpcResponseHeaderProto, RpcSaslProto, SaslStep,
};
use crate::{delegation, java};

const TOKEN: &str = "TOKEN";
const KERBEROS: &str = "KERBEROS";
const SIMPLE: &str = "SIMPLE";
/// The realm and the host of DIGEST-MD5, whatever the server's name.
const DIGEST_REALM: &str = "default";
/// The protobuf field number of `RpcSaslProto.token`.
const TOKEN_FIELD: u32 = 3;

impl<P: Protocol> Reader<'_, P> {
    /// Says who is calling. `negotiates` is whether the client's preamble asked for SASL.
    pub async fn read_greeting(&mut self, negotiates: bool) -> Result<Subject, Reply> {
        let (from, mut call) = (self.occupant.address, if negotiates { SASL } else { CONTEXT });
        let greeted = async {
            let login = if negotiates { self.negotiate().await? } else { None };
            if login.is_none() && !self.server.trusted.has(from) {
                // Operators know these first words.
                bail!(
                    PermissionDenied,
                    "SIMPLE authentication is not enabled: set hadoop.security.authentication to kerberos"
                );
            }
            call = CONTEXT;
            let (proven, protection) = login.unzip();
            let context = self.read_step(CONTEXT).await?;
            let caller =
                identity::caller_of(&self.server.authenticator, proven, context, from).await;
            Ok::<_, Error>((caller, protection))
        };
        let (cause, class) = match greeted.await {
            Ok((Ok(caller), protection)) => {
                protection.iter().for_each(|it| audit_login(&caller, from, "Hadoop RPC", it));
                return Ok(caller);
            }
            Ok((Err(cause), _)) => (cause, class::AUTHORIZATION),
            Err(cause) => {
                let class = java::class_of_token(cause.kind());
                (cause, class)
            }
        };
        let exception = match cause.kind() {
            ErrorKind::InvalidArgument => {
                Exception::of_rpc(Fault::BadHeader, class::RPC_SERVER, &cause)
            }
            _ => Exception::of_rpc(Fault::Unauthorized, class, &cause),
        };
        if matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::Expired) {
            audit_refusal(from, &cause);
        }
        Err(reply(&header_of(call), Err(exception)))
    }

    /// Returns whom SASL authenticated, and the name of the protection, unless the client goes on
    /// without it.
    async fn negotiate(&mut self) -> Result<Option<(Subject, &'static str)>> {
        let (server, from) = (self.server.clone(), self.occupant.address);
        let (authenticator, least) = (&server.authenticator, server.authenticator.protection());
        let opening: RpcSaslProto = self.read_step(SASL).await?;
        if opening.step() != SaslStep::Negotiate {
            bail!(PermissionDenied, "a SASL handshake must begin by asking for the mechanisms");
        }
        let Some(kerberos) = authenticator.kerberos() else {
            // Success at once tells the client to go on without SASL.
            return self.send(step(SaslStep::Success, None), None).await.map(|()| None);
        };
        let (challenge, service) = (Challenge::new(DIGEST_REALM, least), Service::Files);
        let host = kerberos.principal(service)?.host_of(service.name()).unwrap_or_default();
        let mut auths = vec![
            SaslAuth {
                challenge: Some(challenge.encode().into()),
                ..auth(TOKEN, "DIGEST-MD5", "", DIGEST_REALM)
            },
            auth(KERBEROS, "GSSAPI", service.name(), host),
        ];
        auths.extend(server.trusted.has(from).then(|| auth(SIMPLE, "", "", "")));
        self.send(RpcSaslProto { auths, ..step(SaslStep::Negotiate, None) }, None).await?;

        let RpcSaslProto { token, auths, .. } = self.read_step(SASL).await?;
        let token = token.unwrap_or_default();
        let (subject, proof, Session { protection, layer }) =
            match auths.first().map_or("", |it| &it.method) {
                SIMPLE => return Ok(None),
                KERBEROS => {
                    let (subject, session) =
                        authenticator.accept_gssapi(self, (service, least), token, from).await?;
                    (subject, None, session)
                }
                TOKEN => {
                    let response = challenge.read(&token)?;
                    let (subject, password) = self.holder_of(&response.identifier()?).await?;
                    let (proof, session) = response.verify(&password)?;
                    (subject, Some(proof), session)
                }
                other => bail!(PermissionDenied, "the method {other:.40?} was not offered"),
            };
        let wrapping = layer.map(|layer| Wrapping::new(layer, Envelope { head, strip }));
        wrapping.iter().for_each(|it| it.unwrap_input(&mut self.input, server.limits.frame_bytes));
        self.send(step(SaslStep::Success, proof), wrapping).await?;
        Ok(Some((subject, protection.name())))
    }

    /// Whom a token names, and its password.
    async fn holder_of(&mut self, identifier: &[u8]) -> Result<(Subject, Bytes)> {
        let authenticator = &self.server.authenticator;
        if P::TOKENS == Tokens::Delegation {
            let token = delegation::find(authenticator, identifier).await?;
            return Ok((Subject::of_delegation(&token)?, token.password));
        }
        // A client that is told that its token has expired fetches another.
        let (block, password) =
            authenticator.block_password(identifier).map_err(|it| error!(Expired, "{it}"))?;
        let holder = Subject::new(
            &self.occupant.address.to_string(),
            Authentication::BlockToken,
            block.to_string(),
        );
        Ok((holder?, password))
    }

    /// Reads the next frame but for pings, which must be of the kind `call`.
    async fn read_step<M: Message + Default>(&mut self, call: i32) -> Result<M> {
        loop {
            let mut frame = read_token(&mut self.input).await?;
            match take_message::<RpcRequestHeaderProto>(&mut frame).map_err(malformed)?.call {
                PING => {}
                found if found == call => return take_message(&mut frame).map_err(malformed),
                _ if call == SASL => bail!(InvalidArgument, "the SASL handshake must come first"),
                _ => bail!(InvalidArgument, "the connection's context must come first"),
            }
        }
    }

    async fn send(&mut self, message: RpcSaslProto, then_wrap: Option<Wrapping>) -> Result<()> {
        let frame = reply(&header_of(SASL), Ok(message.encode_length_delimited_to_vec()));
        Ok(self.replies.send(Reply { then_wrap, ..frame }).await.map_err(closed)?)
    }
}

impl<P: Protocol> SaslChannel for Reader<'_, P> {
    async fn challenge(&mut self, token: Vec<u8>) -> Result<Bytes> {
        self.send(step(SaslStep::Challenge, Some(token)), None).await?;
        Ok(self.read_step::<RpcSaslProto>(SASL).await?.token.unwrap_or_default())
    }
}

fn header_of(call: i32) -> RpcRequestHeaderProto {
    RpcRequestHeaderProto { call, ..RpcRequestHeaderProto::default() }
}

fn step(step: SaslStep, token: Option<Vec<u8>>) -> RpcSaslProto {
    RpcSaslProto { step: step.into(), token: token.map(Bytes::from), auths: Vec::new() }
}

fn auth(method: &str, mechanism: &str, service: &str, host: &str) -> SaslAuth {
    let (service, host) = (Some(service.to_owned()), Some(host.to_owned()));
    SaslAuth { method: method.into(), mechanism: mechanism.into(), service, host, challenge: None }
}

/// All of a frame that carries a token of `length` bytes, but for the token itself.
fn head(length: usize) -> Vec<u8> {
    let header = RpcResponseHeaderProto { call: SASL as u32, ..RpcResponseHeaderProto::default() };
    let (mut head, mut start) =
        (header.encode_length_delimited_to_vec(), step(SaslStep::Wrap, None).encode_to_vec());
    encode_key(TOKEN_FIELD, WireType::LengthDelimited, &mut start);
    encode_varint(length as u64, &mut start);
    encode_varint((start.len() + length) as u64, &mut head);
    [head, start].concat()
}

fn strip(mut frame: Bytes) -> Result<Bytes> {
    let header: RpcRequestHeaderProto = take_message(&mut frame).map_err(malformed)?;
    match take_message::<RpcSaslProto>(&mut frame) {
        Ok(message) if header.call == SASL && message.step() == SaslStep::Wrap => {
            Ok(message.token.unwrap_or_default())
        }
        _ => bail!(PermissionDenied, "a frame came unwrapped, after protection was agreed"),
    }
}

fn malformed(cause: String) -> Error {
    error!(InvalidArgument, "a malformed frame: {cause}")
}
