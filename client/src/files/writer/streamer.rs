//! The task that takes a file from block to block. Running apart from the caller, it keeps an idle
//! pipeline alive, and a cancelled call cannot leave it half way through anything.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use basalt_clock::{Backoff, now_ms};
use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::namenode::{
    Abandon, AbandonBlock, AddBlock, Complete, FileStatus, GetHealth, SetOpenLength,
};
use basalt_proto::transfer::FENCE_LIFETIME;
use basalt_proto::{Error, ErrorKind, Result, bail};
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::handover::{self, Finished, Handover};
use super::{OpenFile, recovery};
use crate::block::{Chain, ExcludedNodes, Fault, Pipeline, Until};
use crate::files::lease::{Lease, Renewal};

/// How often a writer on a lone data node asks whether another has joined.
const GROWTH_CHECK: Duration = Duration::from_secs(1);
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// Bytes to write, and perhaps something to wait for after them.
pub(super) struct Order {
    pub data: VecDeque<Bytes>,
    pub barrier: Option<(Barrier, Pass)>,
}

/// Answers a barrier with the room that is left in the open block, or with the refusal of a
/// [`Barrier::Reserve`].
pub(super) type Pass = oneshot::Sender<Result<u64>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Barrier {
    Flush,
    Sync,
    Heartbeat,
    /// Opens a block, unless one is open.
    Reserve,
    /// Tells the name node how long the open block is. It must follow a sync.
    Report,
    Close,
}

/// A node that is excluded from a new block's pipeline.
struct Excluded {
    node: u64,
    /// The error, if it was final, so that asking the node again would not help.
    refusal: Option<Error>,
}

pub(super) struct Streamer {
    file: Arc<OpenFile>,
    /// The last block that was finished.
    previous: Option<Block>,
    /// The partly filled block that an append found, until there is something to add to it.
    reopened: Option<LocatedBlock>,
    pipeline: Option<Pipeline>,
    /// While this is present, `previous` lags, and the file does not have the pipeline's block yet.
    handover: Option<Handover>,
    growth_checked: Instant,
    _renewal: Renewal,
}

impl Streamer {
    pub fn new(file: OpenFile, last: Option<Block>, reopened: Option<LocatedBlock>) -> Self {
        Self {
            previous: reopened.as_ref().map_or(last, |reopened| reopened.block),
            reopened,
            pipeline: None,
            handover: None,
            growth_checked: Instant::now(),
            _renewal: Lease::hold(&file.client, file.id),
            file: file.into(),
        }
    }

    pub async fn run(
        mut self,
        mut orders: mpsc::Receiver<Order>,
        abandoned: CancellationToken,
        outcome: Arc<OnceLock<Result<FileStatus>>>,
    ) {
        // Outlives `stream`, so that a waiting caller wakes only when the outcome is there to read.
        let mut waiter = None;
        let streamed = abandoned.run_until_cancelled(self.stream(&mut orders, &mut waiter)).await;
        let closed = matches!(streamed, Some(Ok(_)));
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
        (self.pipeline, self.handover) = (None, None);
        let abandon = Abandon { file: self.file.id, holder: self.holder() };
        if let Err(failure) = self.file.client.change(abandon).await {
            tracing::debug!("file {} is left to its lease: {failure}", self.file.id);
        }
    }

    /// Succeeds when the file is closed.
    async fn stream(
        &mut self,
        orders: &mut mpsc::Receiver<Order>,
        waiter: &mut Option<Pass>,
    ) -> Result<FileStatus> {
        loop {
            let order = match (&mut self.handover, &mut self.pipeline) {
                (None, None) => orders.recv().await,
                (Some(handover), _) => tokio::select! {
                    biased;
                    order = orders.recv() => order,
                    finished = handover.finished() => {
                        self.end_handover(finished).await?;
                        continue;
                    }
                },
                (None, Some(pipeline)) => tokio::select! {
                    biased;
                    order = orders.recv() => order,
                    fault = pipeline.idle() => {
                        self.recover(fault).await?;
                        continue;
                    }
                },
            };
            let Some(Order { data, barrier }) = order else {
                bail!(Unavailable, "the writer was dropped");
            };
            let barrier = barrier.map(|(barrier, pass)| {
                *waiter = Some(pass);
                barrier
            });
            if barrier.is_some() {
                self.await_handover().await?;
                self.follow_growth().await?;
            }
            self.write(data, barrier == Some(Barrier::Sync)).await?;
            if barrier.is_some() {
                self.await_handover().await?;
            }
            match barrier {
                Some(Barrier::Close) => return self.close().await,
                Some(Barrier::Heartbeat) => self.pipeline().await?.queue_heartbeat(),
                Some(Barrier::Reserve) => {
                    if let Err(refusal) = self.reserve().await? {
                        let _ = waiter.take().map(|pass| pass.send(Err(refusal)));
                    }
                }
                Some(Barrier::Report) => self.report_length().await?,
                Some(Barrier::Flush | Barrier::Sync) => {}
                None => continue,
            }
            self.wait(Until::Acknowledged).await?;
            if let Some(pass) = waiter.take() {
                let filled = self.pipeline.as_ref().map(|pipeline| pipeline.block().length);
                let _ =
                    pass.send(Ok(filled.map_or(0, |it| self.file.block_size.saturating_sub(it))));
            }
        }
    }

    /// Opens a block. If there is no space for a new one, the file stays as it was, with every byte
    /// in a finished block.
    async fn reserve(&mut self) -> Result<Result<()>> {
        let is_new = self.reopened.is_none();
        let lacks_room = [ErrorKind::SpaceQuotaExceeded, ErrorKind::NoSpace];
        match self.pipeline().await {
            Err(refusal) if is_new && lacks_room.contains(&refusal.kind()) => Ok(Err(refusal)),
            opened => opened.map(|_| Ok(())),
        }
    }

    /// The bytes are already durable, so an unreachable name node does not hold up the writer.
    async fn report_length(&self) -> Result<()> {
        let Some(length) = self.pipeline.as_ref().map(|pipeline| pipeline.block().length) else {
            return Ok(());
        };
        let report = SetOpenLength { file: self.file.id, holder: self.holder(), length };
        match self.file.client.with_timeout(REPORT_TIMEOUT)?.change(report).await {
            Err(away) if away.is_transient() => Ok(()),
            reported => reported.map(drop),
        }
    }

    /// A block may stay open for days, and must not stay on one node once the cluster has two.
    async fn follow_growth(&mut self) -> Result<()> {
        let is_lone = |it: &&mut Pipeline| it.located().nodes.len() == 1;
        if let Some(pipeline) = self.pipeline.as_mut().filter(is_lone)
            && self.file.replication > 1
            && self.growth_checked.elapsed() >= GROWTH_CHECK
        {
            Box::pin(recovery::widen(&self.file, pipeline)).await?;
            self.growth_checked = Instant::now();
        }
        Ok(())
    }

    async fn write(&mut self, mut data: VecDeque<Bytes>, sync: bool) -> Result<()> {
        if let (true, Some(pipeline)) = (sync && data.is_empty(), &mut self.pipeline) {
            pipeline.queue(Vec::new(), true);
        }
        while !data.is_empty() {
            let block_size = self.file.block_size;
            let pipeline = self.pipeline().await?;
            let room = block_size.saturating_sub(pipeline.block().length);
            let packet = take(&mut data, room.min(pipeline.packet_room() as u64) as usize);
            pipeline.queue(packet, sync && data.is_empty());
            let is_full = pipeline.block().length >= block_size;
            self.wait(Until::Room).await?;
            if is_full && Handover::suits(&self.file) {
                self.await_handover().await?;
                let begin = |full| Handover::begin(self.file.clone(), full);
                self.handover = self.pipeline.take().map(begin);
            } else if is_full {
                self.finish_block().await?;
            }
        }
        Ok(())
    }

    /// With no block open there is nothing to wait for: every byte is in a finished one, on disk.
    async fn wait(&mut self, until: Until) -> Result<()> {
        if let (Some(handover), Some(pipeline), Until::Room) =
            (&mut self.handover, &mut self.pipeline, until)
        {
            tokio::select! {
                biased;
                finished = handover.finished() => self.end_handover(finished).await?,
                true = pipeline.send_ahead() => return Ok(()),
            }
        }
        while let Some(pipeline) = &mut self.pipeline
            && let Err(fault) = pipeline.wait(until).await
        {
            self.recover(fault).await?;
        }
        Ok(())
    }

    async fn recover(&mut self, fault: Fault) -> Result<()> {
        let Some(pipeline) = &mut self.pipeline else { return Err(fault.into()) };
        Box::pin(recovery::recover(&self.file, pipeline, fault)).await
    }

    async fn await_handover(&mut self) -> Result<()> {
        let Some(handover) = &mut self.handover else { return Ok(()) };
        let finished = handover.finished().await;
        self.end_handover(finished).await
    }

    async fn end_handover(&mut self, finished: Result<Finished>) -> Result<()> {
        self.handover = None;
        let Finished { block, is_next_refused } = finished?;
        self.previous = Some(block);
        if let Some(mut pipeline) = self.pipeline.take_if(|_| is_next_refused) {
            pipeline.resume(Box::pin(self.open_block()).await?);
            self.pipeline = Some(pipeline);
        }
        Ok(())
    }

    async fn finish_block(&mut self) -> Result<()> {
        if let Some(pipeline) = self.pipeline.take() {
            self.previous = Some(handover::finish(&self.file, pipeline).await?);
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<FileStatus> {
        match self.pipeline.take_if(|pipeline| pipeline.block().length == 0) {
            Some(empty) => self.abandon_block(empty.block()).await?,
            None => self.finish_block().await?,
        }
        let complete = Complete { file: self.file.id, holder: self.holder(), last: self.previous };
        self.file.client.change(complete).await
    }

    async fn pipeline(&mut self) -> Result<&mut Pipeline> {
        let pipeline = match (self.pipeline.take(), self.reopened.take()) {
            (Some(pipeline), _) => pipeline,
            (None, Some(located)) => Box::pin(recovery::reopen(&self.file, &located)).await?,
            (None, None) => {
                let chain = self.next_block().await?;
                Pipeline::new(&self.file.client, chain, 0)
            }
        };
        Ok(self.pipeline.insert(pipeline))
    }

    async fn next_block(&mut self) -> Result<Chain> {
        if let Some(handover) = &self.handover
            && let Some(chain) = Box::pin(handover.open_next(&self.file)).await?
        {
            let next = chain.located.block.unwrap_or_default();
            self.handover = self.handover.take().map(|it| it.then_adopt(self.file.clone(), next));
            return Ok(chain);
        }
        self.await_handover().await?;
        self.open_block().await
    }

    async fn open_block(&self) -> Result<Chain> {
        let (client, started, mut backoff) =
            (&self.file.client, Instant::now(), Backoff::default());
        let local_node = client.shared.locality.local_node(client).await?;
        let shunned = client.shared.excluded_nodes.shunned().into_iter();
        let mut excluded = shunned.map(|node| Excluded { node, refusal: None }).collect();
        loop {
            self.readmit_if_short(&mut excluded).await?;
            let asked = now_ms();
            let add = AddBlock {
                file: self.file.id,
                holder: self.holder(),
                previous: self.previous,
                excluded: excluded.iter().map(|excluded| excluded.node).collect(),
                local_node,
            };
            let located = client.change(add).await?;
            let (Some(block), false) = (located.block, located.nodes.is_empty()) else {
                bail!(Internal, "the name node placed a block nowhere");
            };
            let fault = match Chain::create(client, located).await {
                Ok(_) if now_ms() - asked > FENCE_LIFETIME.as_millis() as i64 / 2 => {
                    bail!(Fenced, "the writer was stopped for too long to trust its lease");
                }
                Ok(chain) => return Ok(chain),
                Err(fault) => fault,
            };
            if fault.cause.kind() == ErrorKind::Fenced || started.elapsed() >= client.timeout() {
                return Err(fault.into());
            }
            ExcludedNodes::exclude(client, &fault);
            let refusal = Some(fault.cause).filter(|cause| !cause.is_transient());
            excluded.push(Excluded { node: fault.node.id, refusal });
            self.abandon_block(block).await?;
            backoff.pause().await;
        }
    }

    /// Gives excluded nodes another chance when no pipeline can be made without them, as when the
    /// only node is restarting. Fails if that would need a node whose refusal was final.
    async fn readmit_if_short(&self, excluded: &mut Vec<Excluded>) -> Result<()> {
        if excluded.is_empty() {
            return Ok(());
        }
        let nodes = self.file.client.ask(GetHealth {}).await?.data_nodes;
        let needed = self.file.fewest_nodes(&nodes);
        let alive = nodes.iter().filter(|node| node.alive).filter_map(|node| node.node.as_ref());
        let alive: Vec<_> = alive.map(|node| node.id).collect();
        // The name node skips dead nodes by itself, and readmitting one would not help.
        excluded.retain(|excluded| alive.contains(&excluded.node));
        while !excluded.is_empty() && alive.len() < needed + excluded.len() {
            let hopeful = excluded.iter().position(|excluded| excluded.refusal.is_none());
            if let Some(refusal) = excluded.remove(hopeful.unwrap_or(0)).refusal {
                return Err(refusal);
            }
        }
        Ok(())
    }

    async fn abandon_block(&self, block: Block) -> Result<()> {
        let abandon = AbandonBlock { file: self.file.id, holder: self.holder(), block: block.id };
        self.file.client.change(abandon).await.map(drop)
    }

    fn holder(&self) -> String {
        self.file.holder.clone()
    }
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
