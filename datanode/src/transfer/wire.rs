//! A blocking socket that may be encrypted. One thread at a time reads and writes it.

use std::io::{self, IoSlice, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use basalt_proto::{ErrorKind, Result};
use basalt_rpc::security::{Authenticator, Dialer, PeerIdentity, TLS_HANDSHAKE, audit_refusal};
use parking_lot::Mutex;
use rustix::net::{SendAncillaryBuffer, SendFlags};
use rustls::{Connection, ConnectionCommon, SideData};

use super::peer::{Peer, broken};
use super::sasl;
use super::sealed::Sealed;

/// This is less than the upstream node's timeout for setting up a pipeline.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(4);
const CIPHERTEXT_BYTES: usize = 64 << 10;

pub struct Wire {
    pub socket: Arc<TcpStream>,
    layer: Option<Mutex<Layer>>,
}

enum Layer {
    Tls(Box<Tls>),
    Sasl(Sealed),
}

struct Tls {
    session: Connection,
    /// A read buffer. Without it, each TLS record would take a system call.
    ciphertext: Vec<u8>,
    unread: Range<usize>,
}

impl Wire {
    /// Accepts a connection. In secure mode it waits for the first byte, up to the socket's
    /// timeout.
    pub fn accept(
        authenticator: &Authenticator,
        socket: Arc<TcpStream>,
    ) -> Result<(Self, PeerIdentity)> {
        let (from, mut first) = (socket.peer_addr().map_err(broken)?.ip(), [0]);
        if authenticator.is_secure() {
            socket.peek(&mut first).map_err(broken)?;
        }
        if first == sasl::MAGIC[..1] {
            let plain = Self { socket, layer: None };
            let sealed =
                sasl::accept(authenticator, &mut Peer::new(&plain)).inspect_err(|cause| {
                    if cause.kind() == ErrorKind::PermissionDenied {
                        audit_refusal(from, cause);
                    }
                })?;
            let mut peer_identity = PeerIdentity::plain(from);
            peer_identity.has_transfer_key = true;
            let layer = sealed.map(|sealed| Mutex::new(Layer::Sasl(sealed)));
            return Ok((Self { layer, ..plain }, peer_identity));
        }
        match authenticator.session().filter(|_| first == [TLS_HANDSHAKE]).transpose()? {
            None => Ok((Self { socket, layer: None }, PeerIdentity::plain(from))),
            Some(mut session) => {
                shake_hands(&mut session, &socket)?;
                let peer_identity = authenticator.peer_identity(&session, from);
                Ok((Self::encrypted(socket, session.into()), peer_identity))
            }
        }
    }

    pub fn open(dialer: &Dialer, socket: Arc<TcpStream>) -> Result<Self> {
        let Some(mut session) = dialer.session().transpose()? else {
            return Ok(Self { socket, layer: None });
        };
        socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
        shake_hands(&mut session, &socket)?;
        Ok(Self::encrypted(socket, session.into()))
    }

    fn encrypted(socket: Arc<TcpStream>, mut session: Connection) -> Self {
        // The buffer needs no limit, since it never holds more than one write.
        session.set_buffer_limit(None);
        let tls = Tls { session, ciphertext: Vec::new(), unread: 0..0 };
        Self { socket, layer: Some(Mutex::new(Layer::Tls(Box::new(tls)))) }
    }

    /// Whether bytes go on the socket as they are, which `sendfile` needs.
    pub fn is_plain(&self) -> bool {
        self.layer.is_none()
    }

    /// Whether input has arrived that polling the socket would not show.
    pub fn has_buffered(&self) -> bool {
        self.layer.as_ref().is_some_and(|layer| match &*layer.lock() {
            Layer::Tls(tls) => !tls.unread.is_empty() || !tls.session.wants_read(),
            Layer::Sasl(sealed) => sealed.has_buffered(),
        })
    }

    /// Frees its buffer until the next read, unless there is something in it.
    pub fn shrink(&self) {
        match self.layer.as_ref().map(Mutex::lock).as_deref_mut() {
            Some(Layer::Tls(tls)) if tls.unread.is_empty() => {
                (tls.ciphertext, tls.unread) = Default::default();
            }
            Some(Layer::Sasl(sealed)) => sealed.shrink(),
            _ => {}
        }
    }

    pub fn send(&self, bytes: &[u8]) -> Result<()> {
        let sent = match &self.layer {
            None => (&*self.socket).write_all(bytes),
            Some(layer) => layer.lock().send(&[IoSlice::new(bytes)], &mut &*self.socket),
        };
        sent.map_err(broken)
    }

    /// Sends what it can, and removes that from `frames`. After `WouldBlock` it must be called
    /// again, even if `frames` is empty.
    pub fn send_without_waiting(&self, frames: &mut &mut [IoSlice]) -> io::Result<()> {
        let mut socket = Impatient(&self.socket);
        if let Some(layer) = &self.layer {
            return layer.lock().send(&std::mem::take(frames)[..], &mut socket);
        }
        while !frames.is_empty() {
            let sent = socket.write_vectored(frames)?;
            IoSlice::advance_slices(frames, sent);
        }
        Ok(())
    }
}

fn shake_hands<S: SideData>(
    session: &mut ConnectionCommon<S>,
    mut socket: &TcpStream,
) -> Result<()> {
    while session.is_handshaking() {
        if session.complete_io(&mut socket).map_err(broken)? == (0, 0) {
            return Err(broken(io::ErrorKind::UnexpectedEof.into()));
        }
    }
    Ok(())
}

impl Layer {
    fn send(&mut self, frames: &[IoSlice], socket: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Tls(tls) => tls.send(frames, socket),
            Self::Sasl(sealed) => sealed.send(frames, socket),
        }
    }
}

impl Tls {
    fn send(&mut self, frames: &[IoSlice], socket: &mut impl Write) -> io::Result<()> {
        let length: usize = frames.iter().map(|frame| frame.len()).sum();
        if self.session.writer().write_vectored(frames)? < length {
            return Err(io::ErrorKind::WriteZero.into());
        }
        while self.session.wants_write() {
            match self.session.write_tls(socket) {
                Err(cause) if cause.kind() != io::ErrorKind::Interrupted => return Err(cause),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Read for &Wire {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut socket = &*self.socket;
        let Some(mut layer) = self.layer.as_ref().map(Mutex::lock) else { return socket.read(out) };
        let Tls { session, ciphertext, unread } = match &mut *layer {
            Layer::Tls(tls) => &mut **tls,
            Layer::Sasl(sealed) => return sealed.read(&mut socket, out),
        };
        loop {
            match session.reader().read(out) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                read => return read,
            }
            if unread.start == unread.end {
                ciphertext.resize(CIPHERTEXT_BYTES, 0);
                // Every frame has a length, so a close without `close_notify` hides no truncation.
                let length @ 1.. = socket.read(ciphertext)? else { return Ok(0) };
                *unread = 0..length;
            }
            unread.start += session.read_tls(&mut &ciphertext[unread.clone()])?;
            session.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

struct Impatient<'a>(&'a TcpStream);

impl Write for Impatient<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, frames: &[IoSlice]) -> io::Result<usize> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let send =
            || rustix::net::sendmsg(self.0, frames, &mut SendAncillaryBuffer::default(), flags);
        Ok(rustix::io::retry_on_intr(send)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
