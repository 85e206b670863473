//! Writes one block through a chain of data nodes.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::transfer::*;
use basalt_proto::{Result, error};
use basalt_rpc::security::halves;
use bytes::{Buf, Bytes};
use futures::future::Either;
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use super::link::{Link, broken, silent, within};
use super::{Chain, Fault, probe};
use crate::Client;

/// The most new data in one packet.
pub(crate) const PACKET_BYTES: usize = 512 << 10;
/// How many packets may await their acks.
const WINDOW: usize = 16;
/// How long an idle pipeline waits before a heartbeat. Data nodes give up on a writer after a
/// minute.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// How long to wait for a final ack that may explain why the connection closed.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// A timer that is this late shows that the writer was paused, and the nodes may have been too.
const OVERSLEPT: Duration = Duration::from_secs(1);

/// What a writer waits for.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    /// Everything has been sent, and the window has room for another packet.
    Room,
    /// Every node has acknowledged everything.
    Acknowledged,
}

/// A packet that has not been acknowledged, as it goes on the wire.
struct InFlight {
    sequence: i64,
    /// The block's length with this packet.
    end: u64,
    pieces: Vec<Bytes>,
}

/// The writer's end of a pipeline. Queued packets are sent only while the pipeline is being
/// awaited. After a fault it must be [resumed](Self::resume) or dropped.
pub(crate) struct Pipeline {
    client: Client,
    link: Link,
    located: Arc<LocatedBlock>,
    /// How many bytes have been queued, and how many of those every node has.
    length: u64,
    acknowledged: u64,
    checksum: Checksum,
    /// The bytes of a partial last chunk, except any that were there before an append. Packets
    /// start on a chunk boundary if they can, so these bytes are sent again.
    partial: Vec<u8>,
    next_sequence: i64,
    unacknowledged: VecDeque<InFlight>,
    unsent: VecDeque<Bytes>,
    /// When the last ack came, or if none was due then, when the next packet was sent.
    waiting_since: Instant,
    /// The time of the first fault since the last ack.
    failing_since: Option<Instant>,
}

impl Pipeline {
    /// Goes on from the `length` bytes that the chain's replicas have.
    pub fn new(client: &Client, Chain { link, located }: Chain, length: u64) -> Self {
        Self {
            client: client.clone(),
            link,
            located: Arc::new(located),
            length,
            acknowledged: length,
            checksum: Checksum::default(),
            partial: Vec::new(),
            next_sequence: 0,
            unacknowledged: VecDeque::new(),
            unsent: VecDeque::new(),
            waiting_since: Instant::now(),
            failing_since: None,
        }
    }

    /// Moves to another chain, and queues again whatever was not acknowledged.
    pub fn resume(&mut self, Chain { link, located }: Chain) {
        (self.link, self.located) = (link, Arc::new(located));
        self.unsent = self.unacknowledged.iter().flat_map(|packet| packet.pieces.clone()).collect();
        self.waiting_since = Instant::now();
    }

    pub fn located(&self) -> &LocatedBlock {
        &self.located
    }

    /// The block, with a length that counts all queued bytes.
    pub fn block(&self) -> Block {
        Block { length: self.length, ..self.located.block.unwrap_or_default() }
    }

    /// The lengths that a replica may have.
    pub fn lengths(&self) -> RangeInclusive<u64> {
        self.acknowledged..=self.length
    }

    /// How long an ack has been awaited.
    pub fn silence(&self) -> Duration {
        self.waiting_since.elapsed()
    }

    /// When the current run of faults began. A recovery that leads to no ack does not reset it.
    pub fn failing_since(&mut self) -> Instant {
        *self.failing_since.get_or_insert_with(Instant::now)
    }

    /// The most bytes that the next packet may add. An append first fills the chunk that it found.
    pub fn packet_room(&self) -> usize {
        let chunk = self.checksum.chunk_bytes();
        match (self.length % chunk as u64) as usize {
            used if used == self.partial.len() => PACKET_BYTES,
            used => chunk - used,
        }
    }

    /// Queues `data` as one packet, without copying it.
    pub fn queue(&mut self, data: Vec<Bytes>, sync: bool) {
        let length = data.iter().map(Bytes::len).sum();
        let sequence = self.take_sequence();
        let resent = if length == 0 { Vec::new() } else { self.partial.clone() };
        let sums = if length == 0 { Vec::new() } else { self.sum(&data, length) };
        let offset = self.length - resent.len() as u64;
        self.length += length as u64;
        if self.checksum.chunk_start(self.length) == self.length {
            self.partial.clear();
        }
        self.enqueue(
            Packet { sequence, offset, last: false, sync, sums: &sums, data: &resent },
            data,
        );
    }

    /// Queues a packet that every node answers, unless its replica has been fenced.
    pub fn queue_heartbeat(&mut self) {
        self.enqueue(Packet { sequence: HEARTBEAT, ..Packet::default() }, Vec::new());
    }

    /// Queues the end of the block, whose ack says that it is on every node's disk.
    pub fn queue_end(&mut self) {
        let (sequence, offset) = (self.take_sequence(), self.length);
        let last = Packet { sequence, offset, last: true, sync: true, ..Packet::default() };
        self.enqueue(last, Vec::new());
    }

    /// Sends packets and takes acks until `until` is reached. It is cancel-safe.
    pub async fn wait(&mut self, until: Until) -> Result<(), Fault> {
        let (client, located) = (self.client.clone(), self.located.clone());
        while !self.has_reached(until) {
            tokio::select! {
                biased;
                moved = self.advance_one_ack(until) => moved?,
                fault = probe::watch(&client, &located.nodes) => return Err(fault),
            }
        }
        Ok(())
    }

    /// Sends what is queued and takes no acks, so that every packet can still go to another block.
    /// Returns whether there is room for more. It is cancel-safe, and leaves a failure for
    /// [`Self::wait`] to find.
    pub async fn send_ahead(&mut self) -> bool {
        while !self.unsent.is_empty() {
            let slices: Vec<_> = self.unsent.iter().map(|piece| IoSlice::new(piece)).collect();
            let Ok(sent @ 1..) = self.link.socket.write_vectored(&slices).await else {
                return false;
            };
            self.advance(sent);
        }
        self.has_reached(Until::Room)
    }

    /// Keeps the connection of a block whose end has been acknowledged, and returns the block.
    pub fn release(self) -> Block {
        let block = self.block();
        self.link.keep_after_write(&self.client, &self.located.nodes[0].transfer_address);
        block
    }

    /// Takes acks and keeps the pipeline alive, until it fails. It is cancel-safe.
    pub async fn idle(&mut self) -> Fault {
        loop {
            if let Err(fault) = self.wait(Until::Acknowledged).await {
                return fault;
            }
            tokio::time::sleep_until(self.waiting_since + KEEP_ALIVE).await;
            self.queue_heartbeat();
        }
    }

    fn has_reached(&self, until: Until) -> bool {
        match until {
            Until::Room => self.unsent.is_empty() && self.unacknowledged.len() < WINDOW,
            Until::Acknowledged => self.unacknowledged.is_empty(),
        }
    }

    async fn advance_one_ack(&mut self, until: Until) -> Result<(), Fault> {
        let due = self.unacknowledged.len();
        while self.unacknowledged.len() == due && !self.has_reached(until) {
            self.step().await?;
        }
        Ok(())
    }

    fn take_sequence(&mut self) -> i64 {
        self.next_sequence += 1;
        self.next_sequence - 1
    }

    /// Returns the checksums of the partial chunk followed by `data`, and keeps the remainder as
    /// the new partial chunk.
    fn sum(&mut self, data: &[Bytes], length: usize) -> Vec<u8> {
        let (checksum, partial) = (self.checksum, &mut self.partial);
        let chunk = checksum.chunk_bytes();
        let mut sums = Vec::with_capacity(checksum.sums_length(partial.len() + length));
        for piece in data {
            let (filling, rest) = piece.split_at(piece.len().min((chunk - partial.len()) % chunk));
            partial.extend_from_slice(filling);
            if partial.len() == chunk {
                checksum.put_sums(partial, &mut sums);
                partial.clear();
            }
            let (whole, remainder) = rest.split_at(rest.len() - rest.len() % chunk);
            checksum.put_sums(whole, &mut sums);
            partial.extend_from_slice(remainder);
        }
        checksum.put_sums(partial, &mut sums);
        sums
    }

    fn enqueue(&mut self, packet: Packet, mut pieces: Vec<Bytes>) {
        let mut head = Vec::new();
        packet.put(pieces.iter().map(Bytes::len).sum(), &mut head);
        pieces.insert(0, head.into());
        if self.unacknowledged.is_empty() {
            self.waiting_since = Instant::now();
        }
        self.unsent.extend(pieces.iter().cloned());
        let (sequence, end) = (packet.sequence, self.length);
        self.unacknowledged.push_back(InFlight { sequence, end, pieces });
    }

    /// Takes one ack or sends some bytes, whichever can be done first.
    async fn step(&mut self) -> Result<(), Fault> {
        // A node that hangs but answers probes is blamed by the node upstream of it. This timeout
        // does the same for the first node.
        let time_limit = ack_timeout(self.located.nodes.len()).min(self.client.timeout());
        let (mut incoming, mut outgoing) = halves(&mut self.link.socket);
        let slices: Vec<_> = self.unsent.iter().map(|piece| IoSlice::new(piece)).collect();
        let send = async {
            if slices.is_empty() {
                // TLS may still be buffering the last bytes that were written.
                outgoing.flush().await?;
                return std::future::pending().await;
            }
            outgoing.write_vectored(&slices).await
        };
        let deadline = self.waiting_since + time_limit;
        let event = tokio::select! {
            biased;
            ack = self.link.inbox.message::<PipelineAckProto>(&mut incoming, 0) => Either::Left(ack),
            sent = send => Either::Right(sent),
            () = tokio::time::sleep_until(deadline) => {
                if deadline.elapsed() > OVERSLEPT {
                    self.waiting_since = Instant::now();
                    return Ok(());
                }
                Either::Left(Err(silent(time_limit)))
            }
        };
        drop((incoming, outgoing));
        let failure = match event {
            Either::Left(Ok(ack)) => return self.acknowledge(&ack),
            Either::Left(Err(failure)) => failure,
            Either::Right(Ok(sent)) => {
                self.advance(sent);
                return Ok(());
            }
            Either::Right(Err(failure)) => {
                self.hear_out().await?;
                broken(failure)
            }
        };
        Err(Fault::at(&self.located.nodes[0], failure))
    }

    fn advance(&mut self, mut sent: usize) {
        while let Some(piece) = self.unsent.pop_front_if(|piece| piece.len() <= sent) {
            sent -= piece.len();
        }
        if let Some(piece) = self.unsent.front_mut() {
            piece.advance(sent);
        }
    }

    /// Reads the remaining acks, the last of which may blame a node further down.
    async fn hear_out(&mut self) -> Result<(), Fault> {
        loop {
            let Link { socket, inbox, .. } = &mut self.link;
            match within(LAST_WORDS, inbox.message::<PipelineAckProto>(socket, 0)).await {
                Ok(ack) => self.acknowledge(&ack)?,
                Err(_) => return Ok(()),
            }
        }
    }

    fn acknowledge(&mut self, ack: &PipelineAckProto) -> Result<(), Fault> {
        let due = self.unacknowledged.front().map_or(NO_PACKET, |packet| packet.sequence);
        let checked = ack.check(due, self.located.nodes.len());
        checked.map_err(|(place, cause)| Fault::at(&self.located.nodes[place], cause))?;
        let outstanding =
            self.unacknowledged.iter().skip(1).map(|packet| packet.pieces.len()).sum();
        if self.unsent.len() > outstanding {
            let early = error!(Unavailable, "acknowledged a packet before it was sent");
            return Err(Fault::at(&self.located.nodes[0], early));
        }
        if let Some(packet) = self.unacknowledged.pop_front() {
            self.acknowledged = packet.end;
        }
        (self.waiting_since, self.failing_since) = (Instant::now(), None);
        Ok(())
    }
}
