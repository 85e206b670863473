//! One connection: its greeting, then calls that run side by side and are answered in any order.

use std::io;
use std::sync::Arc;

use basalt_budget::{OTHER_PORTS, Owner, Recipient, Reservation};
use basalt_rpc::InlineExecutor;
use basalt_rpc::multiplex::{self, Reply, closed};
use basalt_rpc::net::Occupant;
use basalt_rpc::security::{Socket, Subject};
use basalt_rpc::wrapping::Input;
use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::frame::{MAGIC, VERSION, bad_header, reply, reply_to_http, take_message};
use super::{Protocol, Request, Server};
use crate::ipc::exception::{Exception, Outcome, class};
use crate::ipc::wire::{Encoding, Fault, RequestHeaderProto, RpcRequestHeaderProto};

const AUTH_NONE: u8 = 0;
const AUTH_SASL: u8 = 0xDF;

/// Call ids that mark a frame as something other than a call.
const NO_CALL: i32 = -1;
pub const CONTEXT: i32 = -3;
pub const PING: i32 = -4;
pub const SASL: i32 = -33;

/// The least that a call counts for, which bounds how many run at once.
const CALL_BYTES: usize = 8 << 10;

/// Why no more frames are read.
enum End {
    Socket(io::Error),
    Refused(Reply),
}

impl<E: Into<io::Error>> From<E> for End {
    fn from(error: E) -> Self {
        Self::Socket(error.into())
    }
}

pub async fn run<P: Protocol>(
    server: Arc<Server<P>>,
    socket: TcpStream,
    occupant: Occupant,
) -> io::Result<()> {
    let limits = server.limits;
    let read = async |input: Input<'_>, replies, recipient| {
        let executor = InlineExecutor::open();
        let origin = occupant.address.to_string().into();
        Reader { server, input, occupant, origin, replies, recipient, executor }.run().await
    };
    multiplex::serve(Socket::Left(socket), limits.calls_per_connection, limits.stall, read).await
}

pub struct Reader<'a, P> {
    pub server: Arc<Server<P>>,
    pub input: Input<'a>,
    pub occupant: Occupant,
    origin: Bytes,
    /// The reply queue, in which a call reserves a slot before it starts.
    pub replies: mpsc::Sender<Reply>,
    recipient: Recipient,
    executor: InlineExecutor,
}

impl<P: Protocol> Reader<'_, P> {
    async fn run(mut self) -> io::Result<()> {
        match self.converse().await {
            Ok(()) => Ok(()),
            Err(End::Socket(cause)) => Err(cause),
            Err(End::Refused(refusal)) => self.replies.send(refusal).await.map_err(closed),
        }
    }

    async fn converse(&mut self) -> Result<(), End> {
        let server = self.server.clone();
        let greeting = async {
            let negotiates = self.read_preamble().await? == AUTH_SASL;
            self.read_greeting(negotiates).await.map_err(End::Refused)
        };
        let caller = Arc::new(timeout(server.limits.stall, greeting).await??);
        self.occupant.belongs_to(&caller.user);
        tokio::select! {
            biased;
            // The client connects again, with a newer token if it has one, and is told then.
            () = server.authenticator.until_lapsed(&caller) => Ok(()),
            end = self.read_calls(&caller) => end,
        }
    }

    async fn read_calls(&mut self, caller: &Arc<Subject>) -> Result<(), End> {
        let stall = self.server.limits.stall;
        while self.has_more().await? {
            let (header, rest) = match self.take_buffered_frame().await? {
                Some(frame) => split_header(frame)?,
                None => timeout(stall, self.read_frame()).await??,
            };
            match header.call {
                PING => {}
                0.. => self.start(header, rest, caller.clone()).await?,
                other => {
                    let message = format!("a frame of kind {other} cannot follow the context");
                    return Err(refuse(&header, bad_header(message)));
                }
            }
        }
        Ok(())
    }

    /// Gives the kind of authentication that the client asks for.
    async fn read_preamble(&mut self) -> Result<u8, End> {
        let mut preamble = [0; 7];
        self.input.read_exact(&mut preamble).await?;
        let [magic @ .., version, _service_class, auth] = preamble;
        let exception = if matches!(&magic, b"GET " | b"PUT " | b"POST" | b"HEAD" | b"DELE") {
            return Err(End::Refused(reply_to_http()));
        } else if magic != *MAGIC {
            bad_header("this port speaks Hadoop RPC")
        } else if version != VERSION {
            let message = format!("Basalt speaks version {VERSION} of Hadoop RPC, not {version}");
            Exception::of_rpc(Fault::RpcVersion, class::VERSION_MISMATCH, message)
        } else if auth != AUTH_NONE && auth != AUTH_SASL {
            bad_header(format!("unknown kind of authentication {auth}"))
        } else {
            return Ok(auth);
        };
        Err(refuse_unread(exception))
    }

    /// Waits for a frame to begin. Returns false if the peer has finished, or is idle while over
    /// half of the port's connections are in use.
    async fn has_more(&mut self) -> io::Result<bool> {
        let limits = self.server.limits;
        loop {
            if let Ok(input) = timeout(limits.stall, self.input.fill_buf()).await {
                return Ok(!input?.is_empty());
            }
            let is_idle = self.replies.capacity() == self.replies.max_capacity();
            if is_idle && self.server.connections.is_crowded() {
                return Ok(false);
            }
        }
    }

    /// Takes the next frame if all of it has been read already, as is usual. Some of it must have.
    async fn take_buffered_frame(&mut self) -> io::Result<Option<Bytes>> {
        let limit = self.server.limits.frame_bytes.min(CALL_BYTES);
        let frame = self.input.fill_buf().await?.split_first_chunk().and_then(|(length, rest)| {
            rest.get(..u32::from_be_bytes(*length) as usize).filter(|frame| frame.len() <= limit)
        });
        let frame = frame.map(Bytes::copy_from_slice);
        Ok(frame.inspect(|frame| self.input.consume(size_of::<u32>() + frame.len())))
    }

    async fn read_frame(&mut self) -> Result<(RpcRequestHeaderProto, Bytes), End> {
        let (length, limit) =
            (self.input.read_u32().await? as usize, self.server.limits.frame_bytes);
        if length > limit {
            let message = format!("a frame of {length} bytes is over the limit of {limit}");
            return Err(refuse_unread(bad_header(message)));
        }
        split_header(self.server.request_budget.begin().read(&mut self.input, length).await?)
    }

    async fn start(
        &mut self,
        header: RpcRequestHeaderProto,
        mut body: Bytes,
        caller: Arc<Subject>,
    ) -> Result<(), End> {
        if header.encoding != Some(Encoding::Protobuf.into()) {
            return Err(refuse(&header, bad_header("calls must be encoded as protocol buffers")));
        }
        let weight = (header.client.len() + body.len()).max(CALL_BYTES) as u32;
        let named: RequestHeaderProto =
            take_message(&mut body, "method header").map_err(|bad| refuse(&header, bad))?;
        let place = self.replies.clone().reserve_owned().await.map_err(closed)?;
        let server = self.server.clone();
        let room = server.running_bytes.clone().acquire_many_owned(weight).await.map_err(closed)?;

        let (peer, client, call) = (self.occupant.address, header.client.clone(), header.call);
        let origin = self.origin.clone();
        let reservation = self.recipient.reserve(&OTHER_PORTS, Owner::of(&caller.user, peer), None);
        self.executor.start(body.len(), async move {
            let outcome = async {
                check_protocol::<P>(&named)?;
                let RequestHeaderProto { protocol, method, .. } = named;
                let request =
                    Request { caller, peer, origin, client, call, protocol, method, body };
                answer(&server.protocol, &request, &reservation).await
            };
            let outcome = outcome.await;
            reservation.settle(outcome.as_ref().map_or(0, Vec::len));
            place.send(Reply { reservation, ..reply(&header, outcome) });
            drop(room);
        });
        Ok(())
    }
}

fn split_header(mut frame: Bytes) -> Result<(RpcRequestHeaderProto, Bytes), End> {
    let header = take_message(&mut frame, "header").map_err(refuse_unread)?;
    Ok((header, frame))
}

/// Only reads have large replies, and they are safe to repeat.
async fn answer(
    protocol: &impl Protocol,
    request: &Request,
    reservation: &Reservation,
) -> Outcome<Vec<u8>> {
    if !["get", "list"].iter().any(|verb| request.method.starts_with(verb)) {
        return protocol.answer(request).await;
    }
    let size = |outcome: &Outcome<Vec<u8>>| outcome.as_ref().map_or(0, Vec::len);
    reservation.build(|| protocol.answer(request), size).await?
}

fn check_protocol<P: Protocol>(named: &RequestHeaderProto) -> Outcome<()> {
    let RequestHeaderProto { protocol, version, method } = named;
    if !P::NAMES.contains(&protocol.as_str()) {
        let message = format!("this port serves {}, not {protocol:?}", P::NAMES.join(", "));
        let refusal = Exception::of_rpc(Fault::NoSuchProtocol, class::NO_SUCH_PROTOCOL, message);
        return Err(refusal.advising_on(method));
    }
    if *version != 1 {
        let message = format!("Basalt serves version 1 of {protocol}, not {version}");
        return Err(Exception::of_rpc(Fault::ProtocolVersion, class::VERSION_MISMATCH, message));
    }
    Ok(())
}

fn refuse(header: &RpcRequestHeaderProto, exception: Exception) -> End {
    End::Refused(reply(header, Err(exception)))
}

/// A refusal that comes before any header could be read.
fn refuse_unread(exception: Exception) -> End {
    refuse(&RpcRequestHeaderProto { call: NO_CALL, ..RpcRequestHeaderProto::default() }, exception)
}
