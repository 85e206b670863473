//! The client's side of authentication.

use std::io;
use std::time::Duration;

use basalt_proto::{Error, Result, error};
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConnection};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::credentials::Proof;
use super::{Credentials, NODE_NAME, Socket};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// This timeout is longer, since a frozen process still accepts connections and must not be taken
/// for a dead one.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Opens connections to the nodes of one cluster.
#[derive(Clone, Debug, Default)]
pub struct Dialer(Option<Credentials>);

impl Dialer {
    pub fn new(credentials: Option<Credentials>) -> Self {
        Self(credentials)
    }

    pub async fn connect(&self, address: &str) -> Result<Socket> {
        let connect = async {
            let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
            socket.set_nodelay(true)?;
            let Some(credentials) = &self.0 else { return Ok(Socket::Left(socket)) };
            let handshake = TlsConnector::from(credentials.0.tls.clone()).connect(name(), socket);
            Ok(Socket::Right(Box::new(timeout(HANDSHAKE_TIMEOUT, handshake).await??.into())))
        };
        connect.await.map_err(explain)
    }

    /// Starts a TLS session for a blocking socket. Returns `None` unless the cluster is secure.
    pub fn session(&self) -> Option<Result<ClientConnection>> {
        let session = ClientConnection::new(self.0.as_ref()?.0.tls.clone(), name());
        Some(session.map_err(|cause| error!(Internal, "cannot start TLS: {cause}")))
    }

    /// The token to send with each request, if no certificate identifies the caller.
    pub fn token(&self) -> Option<&str> {
        if let Proof::Token(token) = &self.0.as_ref()?.0.proof { Some(token) } else { None }
    }
}

fn name() -> ServerName<'static> {
    NODE_NAME.try_into().expect("the name is well formed")
}

fn explain(cause: io::Error) -> Error {
    use CertificateError::{BadSignature, UnknownIssuer};
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)) => {
            error!(WrongCluster, "its certificate is from another cluster's authority")
        }
        Some(rustls::Error::InvalidMessage(_)) => {
            error!(Unavailable, "it does not speak TLS, as if it were started without --cert")
        }
        _ => error!(Unavailable, "{cause}"),
    }
}
