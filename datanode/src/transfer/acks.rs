//! A pipeline's acks. A packet is acked only when this node and all downstream have stored it.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use basalt_clock::awake_between;
use basalt_proto::transfer::*;
use basalt_proto::{Error, Result, error};
use rustix::event::{PollFd, PollFlags};

use super::batch::Stored;
use super::peer::{Peer, broken, poll, silent};
use super::wire::Wire;
use crate::store::OpenReplica;

/// How many stored packets may await their acks from downstream.
const MAX_PENDING: usize = 1024;

/// Sends acks upstream.
pub struct Acks<'a> {
    upstream: &'a Wire,
    replica: &'a OpenReplica,
    unsent: Vec<u8>,
}

impl<'a> Acks<'a> {
    pub fn new(upstream: &'a Wire, replica: &'a OpenReplica) -> Self {
        Self { upstream, replica, unsent: Vec::new() }
    }

    /// Queues the answer that the pipeline is set up. HDFS names the bad node even when there is
    /// none, and older Go clients wait for all five bytes of that.
    pub fn accept(&mut self, stays_open: bool) {
        let (bad_node, stays_open) = (Some(String::new()), stays_open.then_some(true));
        let response = BlockOpResponseProto { bad_node, stays_open, ..Default::default() };
        put_message(&response, &mut self.unsent);
    }

    /// Queues `ack` unless the replica has been fenced. Region servers' read leases rest on this.
    pub fn approve(&mut self, stored: &Stored, ack: &PipelineAckProto) -> Result<()> {
        self.replica.acknowledge(stored.end).map_err(|fenced| self.blame(0, fenced))?;
        put_message(ack, &mut self.unsent);
        Ok(())
    }

    pub fn send(&mut self) -> Result<()> {
        let sent = self.upstream.send(&self.unsent);
        self.unsent.clear();
        sent
    }

    /// Tells the writer of a failure `depth` nodes downstream, where 0 is this node.
    pub fn blame(&mut self, depth: usize, cause: Error) -> Error {
        let ack = (0..depth)
            .fold(PipelineAckProto::failure(NO_PACKET, cause.clone()), |ack, _| ack.relayed());
        put_message(&ack, &mut self.unsent);
        let _ = self.send();
        match depth {
            0 => cause,
            _ => error!(Unavailable, "a node further down the pipeline failed: {cause}"),
        }
    }
}

/// Forwards packets downstream and relays their acks. A failure that it returns has already been
/// reported to the writer.
pub struct Relay<'a> {
    acks: Acks<'a>,
    downstream: Peer<'a>,
    nodes_below: usize,
    pending: VecDeque<Stored>,
    /// When the last ack came, or if none was due then, when one fell due.
    waiting_since: Instant,
}

impl<'a> Relay<'a> {
    pub fn new(acks: Acks<'a>, downstream: Peer<'a>, nodes_below: usize) -> Self {
        let (pending, waiting_since) = (VecDeque::new(), Instant::now());
        Self { acks, downstream, nodes_below, pending, waiting_since }
    }

    pub fn forward(&mut self, mut frames: &mut [IoSlice]) -> Result<()> {
        self.start_waiting();
        let wire = self.downstream.wire;
        while let Err(cause) = wire.send_without_waiting(&mut frames) {
            if cause.kind() != io::ErrorKind::WouldBlock {
                return Err(self.hear_out(broken(cause)));
            }
            self.wait(Some((wire, PollFlags::OUT)))?;
        }
        Ok(())
    }

    pub fn expect(&mut self, stored: impl Iterator<Item = Stored>) {
        self.start_waiting();
        self.pending.extend(stored);
    }

    /// Relays acks until none is due, or there is another packet to take.
    pub fn until_input(&mut self, upstream: &Peer) -> Result<()> {
        while !self.pending.is_empty() {
            let has_room = self.pending.len() < MAX_PENDING;
            if has_room && upstream.has_buffered() {
                let has_ack = self.downstream.has_input_within(Duration::ZERO);
                return if has_ack == Ok(false) { Ok(()) } else { self.relay() };
            }
            if self.wait(has_room.then_some((upstream.wire, PollFlags::IN)))? {
                break;
            }
        }
        Ok(())
    }

    pub fn is_settled(&self) -> bool {
        self.pending.is_empty()
    }

    /// Awaits `parked`, with the relay's buffers freed meanwhile.
    pub async fn shrunk<T>(&mut self, parked: impl Future<Output = T>) -> T {
        self.pending.shrink_to_fit();
        self.downstream.shrink();
        let outcome = parked.await;
        self.downstream.restore();
        outcome
    }

    pub fn finish(&mut self) -> Result<()> {
        while !self.pending.is_empty() {
            self.wait(None)?;
        }
        Ok(())
    }

    /// Tells the writer of this node's own failure, after the acks that are due.
    pub fn fail(&mut self, cause: Error) -> Error {
        self.finish().err().unwrap_or_else(|| self.acks.blame(0, cause))
    }

    /// Reads the next node's remaining acks before blaming it, since they may blame a later node.
    fn hear_out(&mut self, cause: Error) -> Error {
        let heard = self.finish().and_then(|()| {
            loop {
                let Ok(ack) = self.downstream.message::<PipelineAckProto>() else { return Ok(()) };
                self.check(&ack, ack.sequence)?;
            }
        });
        heard.err().unwrap_or_else(|| self.acks.blame(1, cause))
    }

    fn start_waiting(&mut self) {
        if self.pending.is_empty() {
            self.waiting_since = Instant::now();
        }
    }

    /// Waits for acks, which it relays, or for `other`. Returns whether `other` is ready.
    fn wait(&mut self, other: Option<(&Wire, PollFlags)>) -> Result<bool> {
        let is_due = !self.pending.is_empty();
        let has_ack = is_due && self.downstream.has_buffered();
        let timeout = match has_ack {
            true => Duration::ZERO,
            false => self.timeout(),
        };
        let below = (self.downstream.wire, if is_due { PollFlags::IN } else { PollFlags::empty() });
        let mut sockets =
            [below, other.unwrap_or(below)].map(|(wire, event)| PollFd::new(&wire.socket, event));
        poll(&mut sockets, timeout).map_err(|cause| self.acks.blame(0, cause))?;
        let [has_news, is_ready] = sockets.map(|socket| !socket.revents().is_empty());
        if has_ack || is_due && has_news {
            self.relay()?;
        } else if !is_ready && self.timeout().is_zero() {
            return Err(self.acks.blame(1, silent()));
        }
        Ok(is_ready && other.is_some())
    }

    /// The time left for the next node to ack. Time for which this node was paused does not count.
    fn timeout(&self) -> Duration {
        let waited = awake_between(self.waiting_since.into(), Instant::now().into());
        ack_timeout(self.nodes_below).saturating_sub(waited)
    }

    /// Passes on the acks that have arrived.
    fn relay(&mut self) -> Result<()> {
        while let Some(stored) = self.pending.pop_front() {
            let ack = self.downstream.message().map_err(|cause| self.acks.blame(1, cause))?;
            self.check(&ack, stored.sequence)?;
            self.acks.approve(&stored, &ack.relayed())?;
            if !self.downstream.has_buffered() {
                break;
            }
        }
        self.waiting_since = Instant::now();
        self.acks.send()
    }

    fn check(&mut self, ack: &PipelineAckProto, sequence: i64) -> Result<()> {
        let checked = ack.check(sequence, self.nodes_below);
        checked.map_err(|(place, cause)| self.acks.blame(place + 1, cause))
    }
}
