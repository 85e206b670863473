//! What a client proves itself with: a certificate, a token or a Kerberos ticket.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use basalt_clock::now_ms;
use basalt_proto::rpc::Authentication;
use basalt_proto::{Result, bail, error};
use basalt_sasl::gss;
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use x509_parser::prelude::{X509Certificate, parse_x509_certificate};

use super::validity::ServerVerifier;
use super::{Subject, ciphers, token, unusable};

/// Every node's certificate has this name, and no user's does. Nodes are all trusted alike, so it is
/// the name that Basalt's own connections verify.
pub const NODE_NAME: &str = "node.basalt.invalid";
/// The PEM tag of the key, in a node's certificate file, that signs and checks block tokens.
pub const BLOCK_KEY_TAG: &str = "BASALT BLOCK KEY";

/// Proof of who a client is, for a cluster in secure mode: a certificate or a token from
/// `basalt certs`, either of which also says which cluster to trust, or a Kerberos ticket. Clones
/// are cheap.
#[derive(Clone)]
pub struct Credentials(pub(super) Arc<Parts>);

pub(super) struct Parts {
    pub subject: Subject,
    pub proof: Proof,
    /// A client with a Kerberos ticket learns this when it first logs in.
    pub trust: Option<Trust>,
}

/// The cluster whose nodes a client talks to.
#[derive(Clone, Debug)]
pub(super) struct Trust {
    pub authority: CertificateDer<'static>,
    pub tls: Arc<ClientConfig>,
    /// The client's name there.
    pub user: Arc<str>,
}

pub(super) enum Proof {
    Certificate {
        certificate: CertificateDer<'static>,
        key: PrivateKeyDer<'static>,
        block_key: Option<Vec<u8>>,
    },
    Token(String),
    Kerberos,
}

impl Credentials {
    /// Reads a certificate file, such as `alice.pem`.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let read = || Self::from_pem(&std::fs::read(&path)?);
        read().map_err(|cause| cause.context(path.as_ref().display()))
    }

    /// Takes the contents of a certificate file: a key, its certificate, and the authority's.
    pub fn from_pem(contents: &[u8]) -> Result<Self> {
        let blocks = pem::parse_many(contents).map_err(unusable)?;
        let tagged = |tag| {
            let found = blocks.iter().filter(move |block| block.tag() == tag);
            found.map(|block| block.contents().to_vec()).collect::<Vec<_>>()
        };
        let (Ok([key]), Ok([certificate, authority])) =
            (<[_; 1]>::try_from(tagged("PRIVATE KEY")), <[_; 2]>::try_from(tagged("CERTIFICATE")))
        else {
            bail!(
                InvalidArgument,
                "it is not a node's or a user's file from `basalt certs`, \
                 which holds a key, its certificate and the authority's"
            );
        };
        let subject = Subject::of_certificate(&certificate)?;
        let (certificate, key) = (certificate.into(), PrivateKeyDer::Pkcs8(key.into()));
        let block_key = tagged(BLOCK_KEY_TAG).pop();
        Self::new(subject, authority.into(), Proof::Certificate { certificate, key, block_key })
    }

    /// Takes a token, as `basalt certs --token` prints it.
    pub fn from_token(token: &str) -> Result<Self> {
        let claims = token::read(token.trim())?;
        Self::new(claims.subject()?, claims.authority.into(), Proof::Token(token.trim().into()))
    }

    /// Uses the Kerberos ticket that `kinit` left, or the keytab in `KRB5_CLIENT_KTNAME`. Each new
    /// connection uses whichever ticket is there by then. This reads files, and may ask the KDC.
    pub fn from_kerberos() -> Result<Self> {
        let (principal, lifetime) = gss::own_ticket()?;
        let name = principal.to_string();
        let expires_ms = now_ms().saturating_add(lifetime.as_millis() as i64);
        let subject = Subject::issued(name.into(), Authentication::Kerberos, 0, expires_ms);
        Ok(Self(Arc::new(Parts { subject, proof: Proof::Kerberos, trust: None })))
    }

    /// The user whom they name, or a ticket's principal.
    pub fn user(&self) -> &str {
        &self.0.subject.user
    }

    /// When clusters stop accepting them.
    pub fn expires(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.0.subject.expires_ms.max(0) as u64)
    }

    fn new(subject: Subject, authority: CertificateDer<'static>, proof: Proof) -> Result<Self> {
        let trust = Some(Trust::new(authority, &proof, subject.user.clone())?);
        Ok(Self(Arc::new(Parts { subject, proof, trust })))
    }
}

impl Trust {
    pub fn new(authority: CertificateDer<'static>, proof: &Proof, user: Arc<str>) -> Result<Self> {
        let verifier = WebPkiServerVerifier::builder_with_provider(roots(&authority)?, ciphers());
        let verifier = ServerVerifier(verifier.build().map_err(unusable)?);
        Ok(Self { authority, tls: client_tls(Arc::new(verifier), proof)?, user })
    }
}

pub(super) fn client_tls(
    verifier: Arc<dyn ServerCertVerifier>,
    proof: &Proof,
) -> Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(ciphers());
    let builder = builder.with_protocol_versions(&[&rustls::version::TLS13]).map_err(unusable)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    let mut tls = match proof {
        Proof::Certificate { certificate, key, .. } => builder
            .with_client_auth_cert(vec![certificate.clone()], key.clone_key())
            .map_err(unusable)?,
        Proof::Token(_) | Proof::Kerberos => builder.with_no_client_auth(),
    };
    tls.resumption = Resumption::disabled();
    Ok(Arc::new(tls))
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Credentials({:?})", self.user())
    }
}

pub(super) fn roots(authority: &CertificateDer) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.clone()).map_err(unusable)?;
    Ok(Arc::new(roots))
}

pub(super) fn parse(der: &[u8]) -> Result<X509Certificate<'_>> {
    let parsed = parse_x509_certificate(der).map(|(_, certificate)| certificate);
    parsed.map_err(|cause| error!(InvalidArgument, "the certificate is malformed: {cause}"))
}
