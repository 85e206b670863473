//! The server's side of authentication.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use basalt_proto::{Error, Result, bail, error};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, ServerConfig, ServerConnection,
    SignatureScheme,
};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::cluster_key::ClusterKey;
use super::credentials::{Parts, Proof, Trust, parse, roots};
use super::revocation::Withdrawn;
use super::validity::by_either_clock;
use super::{
    Credentials, Dialer, Kerberos, Protection, Proxies, Socket, Subject, ciphers, token, unusable,
};
use crate::net::Networks;

/// The first byte that a TLS client sends, and no other client of ours does.
pub const TLS_HANDSHAKE: u8 = 0x16;
/// Words by which a client without credentials learns that it may use Kerberos.
pub const ASKS_FOR_A_TICKET: &str = "a Kerberos ticket, ";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Policy {
    /// The serial numbers of revoked certificates and tokens.
    pub revoked: Vec<u64>,
    pub block_token_lifetime: Duration,
    /// The networks that may read and write blocks without TLS, as Hadoop's clients do.
    pub plain_transfer: Networks,
    pub kerberos: Option<Kerberos>,
    /// The weakest protection that a client may choose through SASL.
    pub protection: Protection,
    /// How long a delegation token lasts between renewals, and how long at most.
    pub token_renewal: Duration,
    pub token_lifetime: Duration,
}

/// Authenticates a node's callers.
#[derive(Clone, Default)]
pub struct Authenticator {
    pub(super) secure: Option<Arc<Secure>>,
    pub(super) proxies: Arc<Proxies>,
}

pub(super) struct Secure {
    credentials: Credentials,
    pub policy: Policy,
    pub withdrawn: Withdrawn,
    tls: Arc<ServerConfig>,
    tls_from_1_2: Arc<ServerConfig>,
    verifier: Arc<dyn ClientCertVerifier>,
    authority_key: Vec<u8>,
    authority: CertificateDer<'static>,
    pub key: ClusterKey,
}

/// What a connection's handshake showed about its peer.
#[derive(Clone)]
pub struct PeerIdentity {
    pub address: IpAddr,
    pub is_encrypted: bool,
    /// The peer has shown a block token or an encryption key, through SASL.
    pub has_transfer_key: bool,
    /// Whom its certificate or its Kerberos login names.
    pub(super) proven: Option<Result<Subject>>,
}

impl PeerIdentity {
    pub fn plain(address: IpAddr) -> Self {
        let address = address.to_canonical();
        Self { address, is_encrypted: false, has_transfer_key: false, proven: None }
    }

    pub fn has_certificate(&self) -> bool {
        self.proven.is_some()
    }
}

impl Authenticator {
    pub fn new(credentials: Credentials, policy: Policy) -> Result<Self> {
        let Parts { subject, proof, trust } = &*credentials.0;
        let (
            Proof::Certificate { certificate, key, block_key: Some(secret) },
            Some(Trust { authority, .. }),
        ) = (proof, trust)
        else {
            bail!(
                InvalidArgument,
                "it is the certificate of user {:?}, not a node's",
                subject.user
            );
        };
        let verifier = WebPkiClientVerifier::builder_with_provider(roots(authority)?, ciphers());
        let verifier = verifier.build().map_err(unusable)?;
        let tls = |versions| {
            let builder = ServerConfig::builder_with_provider(ciphers());
            let mut tls = (builder.with_protocol_versions(versions))
                .map_err(unusable)?
                .with_client_cert_verifier(Arc::new(Deferred(verifier.clone())))
                .with_single_cert(vec![certificate.clone()], key.clone_key())
                .map_err(unusable)?;
            (tls.session_storage, tls.send_tls13_tickets) =
                (Arc::new(NoServerSessionStorage {}), 0);
            Ok::<_, Error>(Arc::new(tls))
        };
        let secure = Secure {
            authority_key: parse(authority)?.public_key().subject_public_key.data.to_vec(),
            authority: authority.clone(),
            key: ClusterKey::new(secret),
            credentials: credentials.clone(),
            tls: tls(&[&TLS13])?,
            tls_from_1_2: tls(&[&TLS13, &TLS12])?,
            withdrawn: Withdrawn::default(),
            verifier,
            policy,
        };
        let own = secure.verify(certificate)?;
        let authenticator = Self { secure: Some(Arc::new(secure)), ..Self::default() };
        authenticator.check_current(&own).map(|()| authenticator)
    }

    pub fn with_proxies(self, proxies: Proxies) -> Self {
        Self { proxies: Arc::new(proxies), ..self }
    }

    /// It is absent unless the cluster is secure.
    pub fn policy(&self) -> Option<&Policy> {
        self.secure.as_ref().map(|secure| &secure.policy)
    }

    pub fn kerberos(&self) -> Option<&Kerberos> {
        self.policy()?.kerberos.as_ref()
    }

    /// The weakest protection that a client may choose through SASL.
    pub fn protection(&self) -> Protection {
        self.policy().map(|policy| policy.protection).unwrap_or_default()
    }

    pub(super) fn authority(&self) -> Vec<u8> {
        self.secure.as_ref().map(|secure| secure.authority.to_vec()).unwrap_or_default()
    }

    /// The serial number of the node's own certificate.
    pub fn serial(&self) -> Option<u64> {
        Some(self.secure.as_ref()?.credentials.0.subject.serial)
    }

    pub fn is_secure(&self) -> bool {
        self.secure.is_some()
    }

    /// When the node's own certificate expires.
    pub fn expires_ms(&self) -> Option<i64> {
        Some(self.secure.as_ref()?.credentials.0.subject.expires_ms)
    }

    /// Returns a dialer for the node's own calls.
    pub fn dialer(&self) -> Dialer {
        Dialer::new(self.secure.as_ref().map(|secure| secure.credentials.clone()))
    }

    /// Accepts any peer, so that one who is refused later can be told why in its own protocol.
    pub async fn accept(
        &self,
        socket: TcpStream,
        from: IpAddr,
    ) -> io::Result<(Socket, PeerIdentity)> {
        self.accept_with(socket, from, |secure| &secure.tls).await
    }

    /// Like [`accept`](Self::accept), but also takes TLS 1.2, which HBase's clients default to.
    pub async fn accept_from_tls_1_2(
        &self,
        socket: TcpStream,
        from: IpAddr,
    ) -> io::Result<(Socket, PeerIdentity)> {
        self.accept_with(socket, from, |secure| &secure.tls_from_1_2).await
    }

    async fn accept_with(
        &self,
        socket: TcpStream,
        from: IpAddr,
        tls: fn(&Secure) -> &Arc<ServerConfig>,
    ) -> io::Result<(Socket, PeerIdentity)> {
        let open = async {
            let mut first = [0];
            match &self.secure {
                Some(secure) if socket.peek(&mut first).await? == 1 && first == [TLS_HANDSHAKE] => {
                    let socket = TlsAcceptor::from(tls(secure).clone()).accept(socket).await?;
                    let peer_identity = self.peer_identity(socket.get_ref().1, from);
                    Ok((Socket::Right(Box::new(socket.into())), peer_identity))
                }
                _ => Ok((Socket::Left(socket), PeerIdentity::plain(from))),
            }
        };
        timeout(HANDSHAKE_TIMEOUT, open).await?
    }

    /// Starts a TLS session for a blocking socket. Returns `None` unless the cluster is secure.
    pub fn session(&self) -> Option<Result<ServerConnection>> {
        let session = ServerConnection::new(self.secure.as_ref()?.tls.clone());
        Some(session.map_err(|cause| error!(Internal, "cannot start TLS: {cause}")))
    }

    /// Identifies the peer of a TLS session whose handshake is over.
    pub fn peer_identity(&self, session: &ServerConnection, from: IpAddr) -> PeerIdentity {
        let shown = session.peer_certificates().and_then(<[_]>::first);
        let proven = self.secure.as_ref().zip(shown).map(|(secure, shown)| secure.verify(shown));
        PeerIdentity { is_encrypted: true, proven, ..PeerIdentity::plain(from) }
    }

    /// Authenticates a request. Unless the cluster is secure, it admits anyone and returns `None`.
    pub fn identify(
        &self,
        peer_identity: &PeerIdentity,
        token: Option<&str>,
    ) -> Result<Option<Subject>> {
        let Some(secure) = &self.secure else { return Ok(None) };
        let ticket = if self.kerberos().is_some() { ASKS_FOR_A_TICKET } else { "" };
        if !peer_identity.is_encrypted {
            bail!(
                PermissionDenied,
                "the cluster is secure, and needs {ticket}a certificate or a token, over TLS"
            );
        }
        let subject = match (token, self.proven(peer_identity)?) {
            (Some(token), _) => token::verify(token, &secure.authority_key)?,
            (None, Some(subject)) => subject,
            (None, None) => {
                bail!(PermissionDenied, "the cluster needs {ticket}a certificate or a token")
            }
        };
        self.check_current(&subject).map(|()| Some(subject))
    }

    fn proven(&self, peer_identity: &PeerIdentity) -> Result<Option<Subject>> {
        let subject = peer_identity.proven.clone().transpose()?;
        subject.iter().try_for_each(|subject| self.check_current(subject)).map(|()| subject)
    }

    /// Checks a peer on the block-transfer port, where a block token is the only credential needed.
    pub fn check_transfer(&self, peer_identity: &PeerIdentity) -> Result<()> {
        match &self.secure {
            Some(secure)
                if !peer_identity.is_encrypted
                    && !peer_identity.has_transfer_key
                    && !secure.policy.plain_transfer.has(peer_identity.address) =>
            {
                let sasl = if self.kerberos().is_some() {
                    ", or with dfs.data.transfer.protection"
                } else {
                    ""
                };
                bail!(
                    PermissionDenied,
                    "the cluster is secure, and serves blocks only over TLS{sasl}"
                )
            }
            _ => self.proven(peer_identity).map(drop),
        }
    }
}

impl Secure {
    fn verify(&self, certificate: &CertificateDer) -> Result<Subject> {
        use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
        let verify = |now| self.verifier.verify_client_cert(certificate, &[], now);
        let fault = match by_either_clock(verify) {
            Ok(_) => return Subject::of_certificate(certificate),
            Err(rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. })) => {
                "has expired"
            }
            Err(rustls::Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. })) => {
                "is not valid yet by this node's clock"
            }
            Err(_) => "is not from this cluster's authority",
        };
        bail!(PermissionDenied, "the certificate {fault}")
    }
}

/// The handshake proves only that the client has its certificate's key. [`Secure::verify`] judges
/// the certificate afterwards, since a TLS alert reaches most users as a broken connection.
#[derive(Debug)]
struct Deferred(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for Deferred {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
