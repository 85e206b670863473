//! The client's side of authentication.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use basalt_proto::{Error, Result, bail, error};
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig, ClientConnection};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::credentials::{Proof, Trust};
use super::{Credentials, NODE_NAME, Socket, check_user, login};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// This timeout is longer, since a frozen process still accepts connections and must not be taken
/// for a dead one.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const OTHER_AUTHORITY: &str = "its certificate is from another cluster's authority";

/// Opens connections to the nodes of one cluster.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    credentials: Option<Credentials>,
    trust: Arc<OnceLock<Trust>>,
}

impl Dialer {
    pub fn new(credentials: Option<Credentials>) -> Self {
        let trust = credentials.as_ref().and_then(|it| it.0.trust.clone());
        Self { credentials, trust: Arc::new(trust.map_or_else(OnceLock::new, OnceLock::from)) }
    }

    /// The user whom the credentials name. That of a Kerberos ticket is known after a first call.
    pub fn user(&self) -> Option<&str> {
        self.trust.get().map(|trust| &*trust.user)
    }

    pub async fn connect(&self, address: &str) -> Result<Socket> {
        connect(address, self.tls()?).await
    }

    /// Connects to a gRPC port, where a client with a Kerberos ticket logs in first.
    pub(crate) async fn connect_for_calls(&self, address: &str) -> Result<Socket> {
        let Some(Proof::Kerberos) = self.proof() else { return self.connect(address).await };
        let (known, unverified) = (self.trust.get(), login::unverified_tls);
        let tls = known.map_or_else(unverified, |trust| Ok(trust.tls.clone()))?;
        let mut socket = connect(address, Some(tls)).await?;
        let unverified_host = known.is_none().then(|| crate::host_and_port(address).0);
        let welcome = timeout(HANDSHAKE_TIMEOUT, login::log_in(&mut socket, unverified_host)).await;
        let welcome = welcome.map_err(|_| error!(Unavailable, "the login took too long"))??;
        let (authority, user) = (welcome.authority.into(), check_user(&welcome.user)?);
        let found = Trust::new(authority, &Proof::Kerberos, user)?;
        if self.trust.get_or_init(|| found.clone()).authority != found.authority {
            bail!(WrongCluster, "{OTHER_AUTHORITY}");
        }
        Ok(socket)
    }

    /// Starts a TLS session for a blocking socket. Returns `None` unless the cluster is secure.
    pub fn session(&self) -> Option<Result<ClientConnection>> {
        let session = self.tls().transpose()?.map(|tls| ClientConnection::new(tls, name()));
        Some(
            session
                .and_then(|it| it.map_err(|cause| error!(Internal, "cannot start TLS: {cause}"))),
        )
    }

    /// The token to send with each request, if no certificate identifies the caller.
    pub fn token(&self) -> Option<&str> {
        if let Proof::Token(token) = self.proof()? { Some(token) } else { None }
    }

    fn proof(&self) -> Option<&Proof> {
        self.credentials.as_ref().map(|credentials| &credentials.0.proof)
    }

    fn tls(&self) -> Result<Option<Arc<ClientConfig>>> {
        match (self.trust.get(), &self.credentials) {
            (None, Some(_)) => bail!(Unavailable, "the client has not logged in yet"),
            (trust, _) => Ok(trust.map(|trust| trust.tls.clone())),
        }
    }
}

async fn connect(address: &str, tls: Option<Arc<ClientConfig>>) -> Result<Socket> {
    let connect = async {
        let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
        socket.set_nodelay(true)?;
        let Some(tls) = tls else { return Ok(Socket::Left(socket)) };
        let handshake = TlsConnector::from(tls).connect(name(), socket);
        Ok(Socket::Right(Box::new(timeout(HANDSHAKE_TIMEOUT, handshake).await??.into())))
    };
    connect.await.map_err(explain)
}

fn name() -> ServerName<'static> {
    NODE_NAME.try_into().expect("the name is well formed")
}

fn explain(cause: io::Error) -> Error {
    use CertificateError::{BadSignature, UnknownIssuer};
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)) => {
            error!(WrongCluster, "{OTHER_AUTHORITY}")
        }
        Some(rustls::Error::InvalidMessage(_)) => {
            error!(Unavailable, "it does not speak TLS, as if it were started without --cert")
        }
        _ => error!(Unavailable, "{cause}"),
    }
}
