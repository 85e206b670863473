//! One connection: any SASL handshake, and then calls that are answered one at a time.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use basalt_budget::{Owner, Reservation};
use basalt_client::Client;
use basalt_proto::error;
use basalt_proto::rpc::STALL;
use basalt_rpc::net::{self, MAX_CONNECTIONS, MemoryBudget, Networks, Occupant, Port};
use basalt_rpc::security::{Authenticator, HANDSHAKE_BYTES, audit_refusal};
use basalt_rpc::wrapping::{Input, Wrapping};
use futures::{StreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::WriteHalf;
use tokio::time::{sleep, timeout};

use super::read::{Head, Reader};
use super::rows::Shape;
use super::{Answer, Gateway, Outcome, exception, reply, sasl};
use crate::scanners::Scanners;
use crate::tables::ALL_REQUESTS_BYTES;

/// Closing a socket with unread input resets it, which can destroy the reply that says why.
const LINGER: Duration = Duration::from_secs(1);
/// Until a read has taken this long, a caller that has half-closed is assumed to be listening.
const SLOW_READ: Duration = Duration::from_secs(5);
const PROTOCOL_ERROR: i32 = 7;

struct Server {
    client: Client,
    authenticator: Authenticator,
    trusted: Networks,
    scanners: Arc<Scanners<Shape>>,
    port: Port,
    request_budget: MemoryBudget,
}

pub struct Link<'a> {
    pub input: Input<'a>,
    pub output: WriteHalf<'a>,
    pub wrapping: Option<Wrapping>,
}

/// Serves until it is dropped. A caller who does not use SASL names no user, and is `client`'s.
pub async fn serve_thrift(
    listener: impl Into<net::Listener>,
    client: Client,
    authenticator: Authenticator,
) -> Infallible {
    let listener = listener.into();
    let server = Arc::new(Server {
        client,
        authenticator,
        trusted: listener.trusted.clone(),
        scanners: Arc::default(),
        port: Port::new("Thrift", MAX_CONNECTIONS),
        request_budget: MemoryBudget::new(ALL_REQUESTS_BYTES),
    });
    let converse = |socket, occupant| server.clone().converse(socket, occupant);
    tokio::select! {
        never = net::serve(listener, &server.port, converse) => never,
        never = server.scanners.keep_expiring() => never,
    }
}

impl Server {
    async fn converse(
        self: Arc<Self>,
        mut socket: TcpStream,
        occupant: Occupant,
    ) -> io::Result<()> {
        let (input, output) = socket.split();
        let link = Link { input: Box::pin(BufReader::new(input)), output, wrapping: None };
        let served = self.serve(link, &occupant).await;
        if served.is_err() {
            socket.shutdown().await?;
            timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await??;
        }
        served
    }

    async fn serve(&self, mut link: Link<'_>, occupant: &Occupant) -> io::Result<()> {
        let (from, start) = (occupant.address, self.port.bear_with(link.input.fill_buf()).await??);
        let (client, owner) = if self.authenticator.kerberos().is_some() && sasl::is_start(start) {
            let caller = timeout(STALL, link.log_in(&self.authenticator, from)).await??;
            occupant.belongs_to(&caller.user);
            (self.client.for_caller(&caller, from)?, Owner::of(&caller.user, from))
        } else if self.trusted.has(from) {
            (self.client.clone(), Owner::of("", from))
        } else {
            let refusal = error!(
                PermissionDenied,
                "the cluster is secure, and Thrift needs SASL with Kerberos"
            );
            audit_refusal(from, &refusal);
            let mut memory = self.request_budget.begin();
            let mut reader =
                Reader::new((&mut link.input).take(HANDSHAKE_BYTES as u64), &mut memory);
            let head = timeout(STALL, reader.head()).await??;
            return link.refuse(&head, refusal.into()).await;
        };
        self.answer_calls(&Gateway { client, scanners: self.scanners.clone() }, link, owner).await
    }

    async fn answer_calls(
        &self,
        gateway: &Gateway,
        mut link: Link<'_>,
        owner: Owner,
    ) -> io::Result<()> {
        let mut is_second = false;
        // Pools never check a connection that they have kept, so an idle one is left open.
        while !self.port.bear_with(link.input.fill_buf()).await??.is_empty() {
            let mut memory = self.request_budget.begin();
            let mut reader = Reader::new(&mut link.input, &mut memory);
            let head = timeout(STALL, reader.head()).await??;
            match timeout(STALL, reader.arguments(&head)).await? {
                Ok(arguments) => {
                    let reservation = Reservation::alone(owner);
                    let answer = gateway.answer(&head.method, &arguments, &mut is_second);
                    let outcome = tokio::select! {
                        biased;
                        outcome = reservation.scope(answer) => outcome,
                        () = link.until_abandoned(&head) => return Ok(()),
                    };
                    link.send(&head, outcome, reservation).await?;
                }
                Err(cause) => {
                    // Free the memory now, or refused calls would keep it from calls that fit.
                    drop(memory);
                    return link.refuse(&head, cause).await;
                }
            }
        }
        Ok(())
    }
}

impl Link<'_> {
    /// Resolves if the caller of a slow read hangs up. Reads that wait for memory would otherwise
    /// each be built for nobody, while their callers try again behind them.
    async fn until_abandoned(&mut self, head: &Head) {
        if head.method.starts_with(b"get") || head.method.starts_with(b"scannerGet") {
            sleep(SLOW_READ).await;
            if !self.input.fill_buf().await.is_ok_and(|input| !input.is_empty()) {
                return;
            }
        }
        std::future::pending().await
    }

    /// Tells the caller why the connection ends, and returns that.
    async fn refuse(&mut self, head: &Head, cause: io::Error) -> io::Result<()> {
        let mut bytes = exception(head, PROTOCOL_ERROR, cause.to_string());
        if let Some(wrapping) = &self.wrapping {
            bytes = wrapping.wrap(&bytes).await?.into();
        }
        timeout(STALL, self.output.write_all(&bytes)).await?.and(Err(cause))
    }

    async fn send(
        &mut self,
        head: &Head,
        outcome: Outcome<Answer>,
        reservation: Reservation,
    ) -> io::Result<()> {
        let whole = |outcome| {
            let (bytes, mut portion) = (reply(head, outcome), reservation.portion());
            portion.resize(bytes.len());
            let chunk = stream::iter([Ok(bytes.into())]);
            (reservation.recipient(), Some(portion), chunk.left_stream())
        };
        let (recipient, _held, chunks) = match outcome {
            Ok(Answer::Rows(rows)) => {
                (rows.portion.reservation().recipient(), None, rows.reply(head).right_stream())
            }
            Ok(Answer::Value(value)) => whole(Ok(value)),
            Err(failure) => whole(Err(failure)),
        };
        let chunks = match &self.wrapping {
            Some(wrapping) => wrapping.wrap_all(chunks).boxed().left_stream(),
            None => chunks.right_stream(),
        };
        tokio::select! {
            biased;
            written = recipient.write(&mut self.output, chunks) => written,
            cause = recipient.fell_behind() => Err(cause.into()),
        }
    }
}
