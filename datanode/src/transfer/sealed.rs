//! A blocking connection's bytes after a SASL handshake that chose integrity or privacy.

use std::io::{self, Cursor, IoSlice, Read, Write};

use basalt_proto::error;
use basalt_rpc::wrapping::PIECE_BYTES;
use basalt_sasl::{AesCtr, SecurityLayer};

/// Java wraps a whole packet at once, which has 64 KiB unless it is told otherwise.
const TOKEN_BYTES: usize = 2 << 20;
const LENGTH_BYTES: usize = 4;

pub struct Sealed {
    method: Method,
    /// What is ready for the socket, from the cursor on.
    unsent: Cursor<Vec<u8>>,
}

enum Method {
    /// The stream itself is encrypted. The first cipher is for what arrives.
    Aes(Box<[AesCtr; 2]>),
    /// The stream is cut into tokens, each with its length before it.
    Tokens { layer: Box<dyn SecurityLayer>, arriving: Vec<u8>, unread: Cursor<Vec<u8>> },
}

impl Sealed {
    pub fn by_aes(incoming: AesCtr, outgoing: AesCtr) -> Self {
        Self { method: Method::Aes(Box::new([incoming, outgoing])), unsent: Cursor::default() }
    }

    pub fn by_layer(layer: Box<dyn SecurityLayer>) -> Self {
        let (arriving, unread, unsent) = Default::default();
        Self { method: Method::Tokens { layer, arriving, unread }, unsent }
    }

    pub fn has_buffered(&self) -> bool {
        matches!(&self.method, Method::Tokens { unread, .. } if !rest(unread).is_empty())
    }

    /// Frees the buffers that have nothing in them.
    pub fn shrink(&mut self) {
        let unread = match &mut self.method {
            Method::Tokens { unread, .. } => Some(unread),
            Method::Aes(_) => None,
        };
        for buffer in unread.into_iter().chain([&mut self.unsent]).filter(|it| rest(it).is_empty())
        {
            *buffer = Cursor::default();
        }
    }

    /// Takes all of `frames`, and keeps what the socket does not take for the next call.
    pub fn send(&mut self, frames: &[IoSlice], socket: &mut impl Write) -> io::Result<()> {
        let unsent = self.unsent.get_mut();
        for frame in frames {
            match &mut self.method {
                Method::Aes(ciphers) => {
                    let start = unsent.len();
                    unsent.extend_from_slice(frame);
                    ciphers[1].apply(&mut unsent[start..]);
                }
                Method::Tokens { layer, .. } => {
                    for piece in frame.chunks(PIECE_BYTES) {
                        let token = layer.wrap(piece)?;
                        unsent.extend((token.len() as u32).to_be_bytes());
                        unsent.extend(token);
                    }
                }
            }
        }
        while !rest(&self.unsent).is_empty() {
            match socket.write(rest(&self.unsent)) {
                Ok(sent) => self.unsent.set_position(self.unsent.position() + sent as u64),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        self.unsent.get_mut().clear();
        self.unsent.set_position(0);
        Ok(())
    }

    pub fn read(&mut self, socket: &mut impl Read, out: &mut [u8]) -> io::Result<usize> {
        match &mut self.method {
            Method::Aes(ciphers) => {
                socket.read(out).inspect(|&length| ciphers[0].apply(&mut out[..length]))
            }
            Method::Tokens { layer, arriving, unread } => {
                while rest(unread).is_empty() {
                    let Some(token) = next_token(socket, arriving)? else { return Ok(0) };
                    *unread = Cursor::new(layer.unwrap(token)?);
                }
                unread.read(out)
            }
        }
    }
}

fn rest(buffer: &Cursor<Vec<u8>>) -> &[u8] {
    &buffer.get_ref()[buffer.position() as usize..]
}

/// Reads no further than the token's end, so that polling the socket shows whether more has come.
/// After a timeout, `arriving` has what came so far.
fn next_token(socket: &mut impl Read, arriving: &mut Vec<u8>) -> io::Result<Option<Vec<u8>>> {
    loop {
        let length = arriving.first_chunk().map(|length| u32::from_be_bytes(*length) as usize);
        if let Some(length @ TOKEN_BYTES..) = length {
            let limit = format_args!("the limit of {TOKEN_BYTES} without AES");
            return Err(
                error!(InvalidArgument, "a packet of {length} bytes is over {limit}").into()
            );
        }
        match LENGTH_BYTES + length.unwrap_or(0) - arriving.len() {
            0 => return Ok(Some(std::mem::take(arriving).split_off(LENGTH_BYTES))),
            missing if socket.take(missing as u64).read_to_end(arriving)? < missing => {
                return Ok(None);
            }
            _ => {}
        }
    }
}
