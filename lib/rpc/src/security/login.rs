//! How Basalt's own clients log in with a Kerberos ticket: within TLS, before HTTP/2 begins.
//!
//! | From | Message |
//! |---|---|
//! | client | [`PREFACE`] |
//! | node | its principal |
//! | client | a ticket |
//! | node | Kerberos's reply |
//! | client | the TLS session's channel binding (RFC 9266), wrapped |
//! | node | a [`Welcome`], wrapped |
//!
//! The binding shows that nobody stands between the two. So a client needs no certificate to trust
//! its first node, and that node tells it the authority by which to trust the others.

use std::io;
use std::sync::Arc;

use basalt_proto::rpc::Answer;
use basalt_proto::{Error, ErrorKind, Result, bail, error};
use basalt_sasl::gss::{Initiator, Target};
use bytes::Bytes;
use prost::Message;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::AsyncWriteExt;
use tokio_rustls::TlsStream;

use super::credentials::{Proof, client_tls};
use super::sasl::read_token;
use super::{Authenticator, PeerIdentity, Service, Socket, Subject, audit_refusal, ciphers};
use crate::blocking;

/// It is as long as HTTP/2's preface, which it comes before.
pub const PREFACE: &[u8; 24] = b"BASALT KERBEROS LOGIN 1\n";

#[derive(Clone, PartialEq, Message)]
pub struct Welcome {
    #[prost(string, tag = "1")]
    pub user: String,
    /// The certificate of the cluster's authority.
    #[prost(bytes = "vec", tag = "2")]
    pub authority: Vec<u8>,
}

/// The client's side. A node that TLS has not verified must hold the key for the host that was
/// dialled, whatever principal it names.
pub async fn log_in(socket: &mut Socket, unverified_host: Option<&str>) -> Result<Welcome> {
    socket.write_all(PREFACE).await.map_err(broken)?;
    socket.flush().await.map_err(broken)?;
    let named = String::from_utf8_lossy(&receive(socket).await?).into_owned();
    let target = match unverified_host {
        Some(host) => Target::Host { service: Service::Files.name(), host: host.to_owned() },
        None => Target::Principal(named),
    };
    let (initiator, ticket) = blocking(move || Initiator::start(&target)).await?;
    let mut context = initiator.finish(&exchange(socket, ticket).await?)?;
    let binding = context.wrap(&channel_binding(socket)?, true)?;
    Ok(Welcome::decode(&*context.unwrap(&exchange(socket, binding).await?, true)?)?)
}

impl Authenticator {
    /// The node's side, once the preface has come.
    pub(crate) async fn accept_login(
        &self,
        socket: &mut Socket,
        peer_identity: &mut PeerIdentity,
    ) -> Result<()> {
        match self.welcome(socket).await {
            Ok(subject) => {
                peer_identity.proven = Some(Ok(subject));
                Ok(())
            }
            Err(cause) => {
                if cause.kind() == ErrorKind::PermissionDenied {
                    audit_refusal(peer_identity.address, &cause);
                }
                send(socket, Err(cause.clone())).await.and(Err(cause))
            }
        }
    }

    async fn welcome(&self, socket: &mut Socket) -> Result<Subject> {
        let principal = self.require_kerberos()?.principal(Service::Files)?.to_string();
        let ticket = exchange(socket, principal.into()).await?;
        let (subject, mut accepted) = self.accept_ticket(Service::Files, ticket).await?;
        let binding = exchange(socket, accepted.reply).await?;
        if accepted.context.unwrap(&binding, true)? != channel_binding(socket)? {
            bail!(PermissionDenied, "something between the client and the node ends TLS");
        }
        let welcome = Welcome { user: subject.user.to_string(), authority: self.authority() };
        send(socket, Ok(accepted.context.wrap(&welcome.encode_to_vec(), true)?)).await?;
        Ok(subject)
    }
}

fn channel_binding(socket: &Socket) -> Result<[u8; 32]> {
    const LABEL: &[u8] = b"EXPORTER-Channel-Binding";
    let Socket::Right(tls) = socket else { bail!(PermissionDenied, "a login needs TLS") };
    let binding = match &**tls {
        TlsStream::Client(it) => it.get_ref().1.export_keying_material([0; 32], LABEL, None),
        TlsStream::Server(it) => it.get_ref().1.export_keying_material([0; 32], LABEL, None),
    };
    binding.map_err(|cause| error!(Internal, "TLS gives no channel binding: {cause}"))
}

async fn exchange(socket: &mut Socket, message: Vec<u8>) -> Result<Bytes> {
    send(socket, Ok(message)).await?;
    receive(socket).await
}

async fn send(socket: &mut Socket, message: Result<Vec<u8>>) -> Result<()> {
    let answer = match message {
        Ok(message) => Answer { reply: message.into(), ..Answer::default() },
        Err(cause) => Answer { failure: Some(cause.into()), ..Answer::default() },
    };
    let length = (answer.encoded_len() as u32).to_be_bytes();
    socket.write_all(&[&length[..], &answer.encode_to_vec()].concat()).await.map_err(broken)?;
    socket.flush().await.map_err(broken)
}

async fn receive(socket: &mut Socket) -> Result<Bytes> {
    let Answer { reply, failure, .. } = Answer::decode(read_token(socket).await?)?;
    failure.map_or(Ok(reply), |failure| Err(failure.into()))
}

fn broken(cause: io::Error) -> Error {
    error!(Unavailable, "{cause}")
}

/// TLS for a first login, and nothing else.
pub fn unverified_tls() -> Result<Arc<ClientConfig>> {
    let verifier = AnyCertificate(ciphers().signature_verification_algorithms);
    client_tls(Arc::new(verifier), &Proof::Kerberos)
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
