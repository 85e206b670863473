//! A socket to a data node, and the frames that arrive on it. Callers bound the waits.

use std::io;
use std::time::Duration;

use basalt_clock::timeout_awake;
use basalt_proto::transfer::{PACKET_PREFIX_BYTES, message_span, packet_length};
use basalt_proto::{Error, Result, bail, error};
use basalt_rpc::security::Socket;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Client;

/// How far past a frame a read may go. It is enough for a short frame or the next frame's length,
/// and small enough to be cheap to copy.
const LOOK_AHEAD: usize = 256;

pub(super) struct Link {
    pub socket: Socket,
    pub inbox: Inbox,
    /// The node takes another operation after the write that is under way.
    pub stays_open: bool,
}

impl Link {
    pub async fn connect(client: &Client, address: &str) -> Result<Self> {
        let socket = client.shared.dialer.connect(address).await;
        socket.map(Self::over).map_err(|cause| error!(Unavailable, "{cause}"))
    }

    pub fn over(socket: Socket) -> Self {
        Self { socket, inbox: Inbox::default(), stays_open: false }
    }

    /// Sends `request` and takes the first message back, with up to `expected` bytes that follow it.
    pub async fn ask<M: Message + Default>(
        &mut self,
        request: &[u8],
        expected: usize,
    ) -> Result<M> {
        self.socket.write_all(request).await.map_err(broken)?;
        self.socket.flush().await.map_err(broken)?;
        self.inbox.message(&mut self.socket, expected).await
    }
}

/// A buffer of received bytes. Its methods are cancel-safe.
#[derive(Default)]
pub(super) struct Inbox(BytesMut);

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub async fn message<M: Message + Default>(
        &mut self,
        socket: &mut (impl AsyncReadExt + Unpin),
        expected: usize,
    ) -> Result<M> {
        loop {
            match message_span(&self.0)? {
                Some(span) if span.end <= self.0.len() => {
                    let message = M::decode(&self.0[span.clone()]);
                    self.0.advance(span.end);
                    return message.map_err(|cause| error!(Unavailable, "a bad reply: {cause}"));
                }
                _ => self.receive(socket, expected).await?,
            }
        }
    }

    /// The next packet, whole.
    pub async fn packet(&mut self, socket: &mut Socket) -> Result<Bytes> {
        loop {
            let length = match self.0.first_chunk() {
                Some(prefix) => packet_length(*prefix)?,
                None => PACKET_PREFIX_BYTES,
            };
            if length <= self.0.len() {
                return Ok(self.0.split_to(length).freeze());
            }
            self.receive(socket, length - self.0.len()).await?;
        }
    }

    async fn receive(
        &mut self,
        socket: &mut (impl AsyncReadExt + Unpin),
        wanted: usize,
    ) -> Result<()> {
        self.0.reserve(wanted + LOOK_AHEAD);
        match socket.read_buf(&mut (&mut self.0).limit(wanted + LOOK_AHEAD)).await {
            Ok(0) => bail!(Unavailable, "the connection closed"),
            Ok(_) => Ok(()),
            Err(cause) => Err(broken(cause)),
        }
    }
}

pub(super) fn broken(cause: io::Error) -> Error {
    error!(Unavailable, "{cause}")
}

pub(super) fn silent(timeout: Duration) -> Error {
    error!(TimedOut, "no answer within {timeout:.1?}")
}

pub(super) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout_awake(timeout, work).await.unwrap_or_else(|| Err(silent(timeout)))
}
