//! The task that takes a file from block to block. Running apart from the caller, it keeps an idle
//! pipeline alive, and a cancelled call cannot leave it half way through anything.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::namenode::{Abandon, AbandonBlock, AddBlock, Appending, Complete, GetHealth};
use basalt_proto::time::Backoff;
use basalt_proto::transfer::FENCE_LIFETIME;
use basalt_proto::{ErrorKind, Result, bail};
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::reopen::Reopened;
use crate::Client;
use crate::block::{Fault, Pipeline};
use crate::files::lease::{Lease, Renewal};

/// How long a node that failed is kept out of this file's pipelines.
const EXCLUSION: Duration = Duration::from_secs(60);

/// Bytes to write, and perhaps something to wait for after them.
pub(super) struct Order {
    pub data: VecDeque<Bytes>,
    pub barrier: Option<(Barrier, oneshot::Sender<()>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Barrier {
    Flush,
    Sync,
    Heartbeat,
    Close,
}

pub(super) struct Streamer {
    client: Client,
    file: u64,
    block_size: u64,
    replication: u32,
    /// The last block that was finished.
    previous: Option<Block>,
    /// The partly filled block that an append found, until there is something to add to it.
    reopened: Option<LocatedBlock>,
    pipeline: Option<Pipeline>,
    /// Oldest first.
    excluded: VecDeque<(Fault, Instant)>,
    _renewal: Renewal,
}

impl Streamer {
    pub fn new(client: Client, Appending { status, reopened, last }: Appending) -> Self {
        let status = status.unwrap_or_default();
        Self {
            file: status.id,
            block_size: status.block_size.max(1),
            replication: status.replication,
            previous: reopened.as_ref().map_or(last, |reopened| reopened.block),
            reopened,
            pipeline: None,
            excluded: VecDeque::new(),
            _renewal: Lease::hold(&client, status.id),
            client,
        }
    }

    pub async fn run(
        mut self,
        mut orders: mpsc::Receiver<Order>,
        abandoned: CancellationToken,
        outcome: Arc<OnceLock<Result<()>>>,
    ) {
        // Outlives `stream`, so that a waiting caller wakes only when the outcome is there to read.
        let mut waiter = None;
        let streamed = abandoned.run_until_cancelled(self.stream(&mut orders, &mut waiter)).await;
        let closed = streamed == Some(Ok(()));
        if let Some(streamed) = streamed {
            outcome.get_or_init(|| streamed);
        }
        // Orders are drained as well as refused, since the writer may hold a place in the queue.
        drop(waiter);
        orders.close();
        let refuse = async { while orders.recv().await.is_some() {} };
        let give_up = async {
            if !closed {
                self.abandon().await;
            }
        };
        tokio::join!(abandoned.run_until_cancelled(refuse), give_up);
    }

    async fn abandon(mut self) {
        self.pipeline = None;
        let abandon = Abandon { file: self.file, holder: self.holder() };
        if let Err(failure) = self.client.change(abandon).await {
            tracing::debug!("file {} is left to its lease: {failure}", self.file);
        }
    }

    /// Succeeds when the file is closed.
    async fn stream(
        &mut self,
        orders: &mut mpsc::Receiver<Order>,
        waiter: &mut Option<oneshot::Sender<()>>,
    ) -> Result<()> {
        loop {
            let order = match &mut self.pipeline {
                None => orders.recv().await,
                Some(pipeline) => tokio::select! {
                    biased;
                    order = orders.recv() => order,
                    fault = pipeline.idle() => return Err(fault.into()),
                },
            };
            let Some(Order { data, barrier }) = order else {
                bail!(Unavailable, "the writer was dropped");
            };
            let barrier = barrier.map(|(barrier, pass)| {
                *waiter = Some(pass);
                barrier
            });
            self.write(data, barrier == Some(Barrier::Sync)).await?;
            match (barrier, &mut self.pipeline) {
                (Some(Barrier::Close), _) => return self.close().await,
                (Some(Barrier::Heartbeat), _) => self.pipeline().await?.heartbeat().await?,
                (Some(Barrier::Flush | Barrier::Sync), Some(pipeline)) => pipeline.drain().await?,
                // With no block open, every byte is in a finished one, and so on disk.
                (None, _) | (_, None) => {}
            }
            if let Some(pass) = waiter.take() {
                let _ = pass.send(());
            }
        }
    }

    async fn write(&mut self, mut data: VecDeque<Bytes>, sync: bool) -> Result<()> {
        if let (true, Some(pipeline)) = (sync && data.is_empty(), &mut self.pipeline) {
            pipeline.write(Vec::new(), true).await?;
        }
        while !data.is_empty() {
            let block_size = self.block_size;
            let pipeline = self.pipeline().await?;
            let room = block_size.saturating_sub(pipeline.block().length);
            let packet = take(&mut data, room.min(pipeline.packet_room() as u64) as usize);
            pipeline.write(packet, sync && data.is_empty()).await?;
            if let Some(full) = self.pipeline.take_if(|open| open.block().length >= block_size) {
                // The name node takes a block's length on trust, so it hears of it only once it is safe.
                self.previous = Some(full.finish().await?);
            }
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        match self.pipeline.take() {
            Some(empty) if empty.block().length == 0 => self.abandon_block(empty.block()).await?,
            Some(pipeline) => self.previous = Some(pipeline.finish().await?),
            None => {}
        }
        let complete = Complete { file: self.file, holder: self.holder(), last: self.previous };
        self.client.change(complete).await.map(drop)
    }

    async fn pipeline(&mut self) -> Result<&mut Pipeline> {
        let pipeline = match (self.pipeline.take(), self.reopened.take()) {
            (Some(pipeline), _) => pipeline,
            (None, Some(located)) => {
                let Self { ref client, file, replication, .. } = *self;
                Reopened { client, file, replication, located }.pipeline().await?
            }
            (None, None) => self.open_block().await?,
        };
        Ok(self.pipeline.insert(pipeline))
    }

    async fn open_block(&mut self) -> Result<Pipeline> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        self.excluded
            .retain(|(fault, since)| fault.cause.is_transient() && since.elapsed() < EXCLUSION);
        loop {
            self.readmit_if_short().await?;
            let asked = SystemTime::now();
            let add = AddBlock {
                file: self.file,
                holder: self.holder(),
                previous: self.previous,
                excluded: self.excluded.iter().map(|(fault, _)| fault.node).collect(),
                local_node: self.client.shared.local_node,
            };
            let located = self.client.change(add).await?;
            let (Some(block), false) = (located.block, located.nodes.is_empty()) else {
                bail!(Internal, "the name node placed a block nowhere");
            };
            let fault = match Pipeline::create(&self.client, &located).await {
                Ok(_) if asked.elapsed().is_ok_and(|took| took > FENCE_LIFETIME / 2) => {
                    bail!(Fenced, "the writer was stopped for too long to trust its lease");
                }
                Ok(pipeline) => return Ok(pipeline),
                Err(fault) => fault,
            };
            if fault.cause.kind() == ErrorKind::Fenced || started.elapsed() >= self.client.timeout()
            {
                return Err(fault.into());
            }
            self.excluded.push_back((fault, Instant::now()));
            self.abandon_block(block).await?;
            backoff.pause().await;
        }
    }

    /// Gives excluded nodes another chance when no pipeline can be made without them, as when the
    /// only node is restarting. Fails if it takes a node whose refusal was final.
    async fn readmit_if_short(&mut self) -> Result<()> {
        if self.excluded.is_empty() {
            return Ok(());
        }
        let nodes = self.client.ask(GetHealth {}).await?.data_nodes;
        let needed = fewest_nodes(nodes.len(), self.replication);
        let alive = nodes.iter().filter(|node| node.alive).filter_map(|node| node.node.as_ref());
        let is_excluded = |id| self.excluded.iter().any(|(fault, _)| fault.node == id);
        let usable = alive.filter(|node| !is_excluded(node.id)).count();
        for _ in usable..needed {
            let hopeful = self.excluded.iter().position(|(fault, _)| fault.cause.is_transient());
            match self.excluded.remove(hopeful.unwrap_or(0)) {
                Some((fault, _)) if hopeful.is_none() => return Err(fault.into()),
                _ => {}
            }
        }
        Ok(())
    }

    async fn abandon_block(&self, block: Block) -> Result<()> {
        let abandon = AbandonBlock { file: self.file, holder: self.holder(), block: block.id };
        self.client.change(abandon).await.map(drop)
    }

    fn holder(&self) -> String {
        self.client.holder().to_owned()
    }
}

/// How many nodes a pipeline must have in a cluster of `enrolled` data nodes.
pub(super) fn fewest_nodes(enrolled: usize, replication: u32) -> usize {
    if enrolled >= 3 && replication > 1 { 2 } else { 1 }
}

/// Up to `limit` bytes from the front of `data`.
fn take(data: &mut VecDeque<Bytes>, mut limit: usize) -> Vec<Bytes> {
    let mut taken = Vec::new();
    while let Some(piece) = data.pop_front_if(|piece| piece.len() <= limit) {
        limit -= piece.len();
        taken.push(piece);
    }
    if let (Some(piece), 1..) = (data.front_mut(), limit) {
        taken.push(piece.split_to(limit));
    }
    taken
}
