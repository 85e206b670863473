//! Writes one block through a chain of data nodes.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::time::Duration;

use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock};
use basalt_proto::transfer::*;
use basalt_proto::{Error, Result, error};
use bytes::{Buf, Bytes};
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use super::link::{Link, broken, silent, within};
use crate::Client;

/// The most new data in one packet.
pub(crate) const PACKET_BYTES: usize = 512 << 10;
/// How many packets may await their acks.
const WINDOW: usize = 16;
/// How long a pipeline stays silent. Data nodes give up on a writer after a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// How long the ack that explains a closed connection may take to be read.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// Why a pipeline failed, and at which node.
pub(crate) struct Fault {
    pub node: u64,
    pub cause: Error,
}

impl Fault {
    fn at(node: &DataNodeInfo, cause: Error) -> Self {
        Self {
            node: node.id,
            cause: cause.context(format_args!("data node {}", node.transfer_address)),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.cause
    }
}

/// A packet that has not been acknowledged, as it goes on the wire.
struct InFlight {
    sequence: i64,
    pieces: Vec<Bytes>,
}

/// Only [`idle`](Self::idle) may be cancelled. After a fault, nothing more may be sent.
pub(crate) struct Pipeline {
    link: Link,
    nodes: Vec<DataNodeInfo>,
    /// Its length counts what has been sent.
    block: Block,
    checksum: Checksum,
    /// The bytes of a last chunk that is not full, but for any that came before an append. Packets
    /// start on a chunk if they can, so these are sent again.
    partial: Vec<u8>,
    next_sequence: i64,
    unacknowledged: VecDeque<InFlight>,
    unsent: VecDeque<Bytes>,
    /// When the last ack came, or if none was due then, when the next packet was sent.
    waiting_since: Instant,
    patience: Duration,
}

impl Pipeline {
    /// Creates the block's replicas on its nodes, of which there must be at least one.
    pub async fn create(client: &Client, located: &LocatedBlock) -> Result<Self, Fault> {
        let block = Block { length: 0, ..located.block.unwrap_or_default() };
        Self::open(client, located, Stage::Create, block, setup_timeout(located.nodes.len())).await
    }

    /// Opens the replicas that the block's nodes have, and gives them `stamp`.
    pub async fn append(
        client: &Client,
        located: &LocatedBlock,
        stamp: u64,
    ) -> Result<Self, Fault> {
        let block = Block { stamp, ..located.block.unwrap_or_default() };
        let patience = resume_timeout(located.nodes.len());
        // Unlike a plain append, this stage also takes a replica that an earlier attempt has opened.
        Self::open(client, located, Stage::AppendRecovery, block, patience).await
    }

    async fn open(
        client: &Client,
        located: &LocatedBlock,
        stage: Stage,
        block: Block,
        patience: Duration,
    ) -> Result<Self, Fault> {
        let nodes = located.nodes.clone();
        let target = |node| Target::new(node).map_err(|cause| Fault::at(node, cause));
        let checksum = Checksum::default();
        let write = WriteBlock {
            caller: Caller::new(client.shared.cluster, located, client.holder()),
            targets: nodes[1..].iter().map(target).collect::<Result<_, _>>()?,
            stage: stage.into(),
            pipeline_size: nodes.len() as u32,
            min_length: block.length,
            max_length: block.length,
            new_stamp: block.stamp,
            checksum: checksum.into(),
        };
        let mut request = Vec::new();
        Op::Write.put(&write, &mut request);

        let setup = within(patience.min(client.timeout()), async {
            let mut link = Link::connect(&nodes[0].transfer_address).await?;
            let response: Response = link.ask(&request, 0).await?;
            Ok((link, response))
        });
        let (link, response) = setup.await.map_err(|cause| Fault::at(&nodes[0], cause))?;
        if let Err(cause) = response.check() {
            let blamed =
                write.targets.iter().position(|target| target.name() == response.bad_node());
            return Err(Fault::at(&nodes[blamed.map_or(0, |target| target + 1)], cause));
        }
        Ok(Self {
            link,
            nodes,
            block,
            checksum,
            partial: Vec::new(),
            next_sequence: 0,
            unacknowledged: VecDeque::new(),
            unsent: VecDeque::new(),
            waiting_since: Instant::now(),
            patience: client.timeout(),
        })
    }

    pub fn block(&self) -> Block {
        self.block
    }

    /// The most bytes that the next packet may add. An append first fills the chunk that it found.
    pub fn packet_room(&self) -> usize {
        let chunk = self.checksum.chunk_bytes();
        match (self.block.length % chunk as u64) as usize {
            used if used == self.partial.len() => PACKET_BYTES,
            used => chunk - used,
        }
    }

    /// Sends `data` as one packet, without copying it or waiting for its ack.
    pub async fn write(&mut self, data: Vec<Bytes>, sync: bool) -> Result<(), Fault> {
        let length = data.iter().map(Bytes::len).sum();
        let sequence = self.take_sequence();
        let resent = if length == 0 { Vec::new() } else { self.partial.clone() };
        let sums = if length == 0 { Vec::new() } else { self.sum(&data, length) };
        let offset = self.block.length - resent.len() as u64;
        self.block.length += length as u64;
        if self.checksum.chunk_start(self.block.length) == self.block.length {
            self.partial.clear();
        }
        self.enqueue(
            Packet { sequence, offset, last: false, sync, sums: &sums, data: &resent },
            data,
        );
        while !self.unsent.is_empty() || self.unacknowledged.len() >= WINDOW {
            self.step().await?;
        }
        Ok(())
    }

    /// Waits until every node has acknowledged everything.
    pub async fn drain(&mut self) -> Result<(), Fault> {
        while !self.unacknowledged.is_empty() {
            self.step().await?;
        }
        Ok(())
    }

    /// A round trip that every node answers, unless its replica has been fenced.
    pub async fn heartbeat(&mut self) -> Result<(), Fault> {
        self.enqueue_heartbeat();
        self.drain().await
    }

    /// Ends the block, and waits until it is on every node's disk.
    pub async fn finish(mut self) -> Result<Block, Fault> {
        let (sequence, offset) = (self.take_sequence(), self.block.length);
        let last = Packet { sequence, offset, last: true, sync: true, ..Packet::default() };
        self.enqueue(last, Vec::new());
        self.drain().await?;
        Ok(self.block)
    }

    /// Takes acks and keeps the pipeline alive, until it fails.
    pub async fn idle(&mut self) -> Fault {
        loop {
            if let Err(fault) = self.drain().await {
                return fault;
            }
            tokio::time::sleep_until(self.waiting_since + KEEP_ALIVE).await;
            self.enqueue_heartbeat();
        }
    }

    fn take_sequence(&mut self) -> i64 {
        self.next_sequence += 1;
        self.next_sequence - 1
    }

    /// The checksums of the partial chunk followed by `data`, whose own remainder then replaces it.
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

    fn enqueue_heartbeat(&mut self) {
        self.enqueue(Packet { sequence: HEARTBEAT, ..Packet::default() }, Vec::new());
    }

    fn enqueue(&mut self, packet: Packet, mut pieces: Vec<Bytes>) {
        let mut head = Vec::new();
        packet.put(pieces.iter().map(Bytes::len).sum(), &mut head);
        pieces.insert(0, head.into());
        if self.unacknowledged.is_empty() {
            self.waiting_since = Instant::now();
        }
        self.unsent.extend(pieces.iter().cloned());
        self.unacknowledged.push_back(InFlight { sequence: packet.sequence, pieces });
    }

    /// Takes one ack or sends some bytes, whichever can be done first.
    async fn step(&mut self) -> Result<(), Fault> {
        let (mut incoming, mut outgoing) = self.link.socket.split();
        let slices: Vec<_> = self.unsent.iter().map(|piece| IoSlice::new(piece)).collect();
        let failure = tokio::select! {
            biased;
            ack = self.link.inbox.message::<Ack>(&mut incoming, 0) => match ack {
                Ok(ack) => return self.acknowledge(&ack),
                Err(failure) => failure,
            },
            sent = outgoing.write_vectored(&slices), if !slices.is_empty() => match sent {
                Ok(sent) => {
                    self.advance(sent);
                    return Ok(());
                }
                Err(failure) => {
                    self.hear_out().await?;
                    broken(failure)
                }
            },
            () = tokio::time::sleep_until(self.waiting_since + self.patience) => silent(self.patience),
        };
        Err(Fault::at(&self.nodes[0], failure))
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
            let Link { socket, inbox } = &mut self.link;
            match within(LAST_WORDS, inbox.message::<Ack>(socket, 0)).await {
                Ok(ack) => self.acknowledge(&ack)?,
                Err(_) => return Ok(()),
            }
        }
    }

    fn acknowledge(&mut self, ack: &Ack) -> Result<(), Fault> {
        let due = self.unacknowledged.front().map_or(NO_PACKET, |packet| packet.sequence);
        let checked = ack.check(due, self.nodes.len());
        checked.map_err(|(place, cause)| Fault::at(&self.nodes[place], cause))?;
        self.unacknowledged.pop_front();
        let outstanding = self.unacknowledged.iter().map(|packet| packet.pieces.len()).sum();
        if self.unsent.len() > outstanding {
            let early = error!(Unavailable, "acknowledged a packet before it was sent");
            return Err(Fault::at(&self.nodes[0], early));
        }
        self.waiting_since = Instant::now();
        Ok(())
    }
}
