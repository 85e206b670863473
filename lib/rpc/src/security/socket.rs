//! A connection that may be encrypted.

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

/// A plain or TLS socket. Writes to a TLS socket may stay buffered until it is flushed.
pub type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Splits a socket for reading and writing at once. A plain socket needs no lock for that.
pub fn halves(
    socket: &mut Socket,
) -> (impl AsyncRead + Send + Unpin, impl AsyncWrite + Send + Unpin) {
    match socket {
        Either::Left(plain) => {
            let (input, output) = plain.split();
            (Either::Left(input), Either::Left(output))
        }
        Either::Right(encrypted) => {
            let (input, output) = tokio::io::split(encrypted);
            (Either::Right(input), Either::Right(output))
        }
    }
}
