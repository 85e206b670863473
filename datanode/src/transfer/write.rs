//! One node's part in a write pipeline. Packets are forwarded before they are stored, so all the
//! nodes write and sync in parallel.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use basalt_proto::transfer::*;
use basalt_proto::{Error, Result, bail, error};

use super::acks::{Acks, Relay};
use super::batch::Batch;
use super::limits::Admission;
use super::peer::{Peer, STALL_TIMEOUT, send_message};
use super::wire::Wire;
use super::{Server, copy, refuse};
use crate::store::{Owner, Writer};

/// The most replicas that a file can ask for.
const MAX_NODES: usize = 512;
/// A user's writer that pauses for so long is parked.
const IDLE_AFTER: Duration = Duration::from_millis(100);

/// Returns whether the connection takes another operation.
pub async fn serve(
    server: &Server,
    upstream: &mut Peer<'_>,
    claim: &mut Admission<'_>,
) -> Result<bool> {
    let wire = upstream.wire;
    let mut write: OpWriteBlockProto = refuse(wire, upstream.message())?;
    let stage = Stage::try_from(write.stage)
        .map_err(|_| error!(Unsupported, "write stage {} is not supported", write.stage));
    let stage = refuse(wire, stage)?;
    if let Stage::CopyOpen | Stage::CopyFinalized = stage {
        refuse(wire, copy::receive(server, upstream, claim, write))?;
        return send_message(wire, &BlockOpResponseProto::default()).map(|()| false);
    }
    refuse(wire, claim.begin_write(&mut write.caller, write.targets.len()))?;
    let (writer, checksum) = refuse(wire, open(server, &write, stage))?;
    let has_packets = stage != Stage::CloseRecovery;
    upstream.set_timeout(STALL_TIMEOUT)?;
    let replica = writer.replica();
    let mut acks = Acks::new(wire, &replica);
    let stays_open = has_packets && write.keep_open();
    // A writer that has sent its packet unasked gets the answer with the ack, and wakes only once.
    let is_waiting = !stays_open || !upstream.has_buffered();
    let accept = |acks: &mut Acks| {
        acks.accept(stays_open);
        if is_waiting { acks.send() } else { Ok(()) }
    };
    let receiver = Receiver {
        upstream,
        writer,
        written_bytes: &server.written_bytes,
        batch: Batch::new(checksum, claim.rooms()),
        claim,
    };

    if write.targets.is_empty() {
        accept(&mut acks)?;
        if has_packets {
            receiver.run_as_last(acks).await?;
        }
        return Ok(stays_open);
    }

    let nodes_below = write.targets.len();
    let next = write.targets.remove(0);
    let blame = |cause: Error, bad_node: &str| {
        receiver.writer.give_back();
        refuse_for(wire, &next, cause, bad_node)
    };
    let timeout = if stage == Stage::Create { setup_timeout } else { resume_timeout };
    write.keep_open = Some(true);
    let extended = server.extend_pipeline(&next, &write, timeout(nodes_below));
    let (below, response) = extended.map_err(|cause| blame(cause, ""))?;
    response.check().map_err(|cause| blame(cause, response.bad_node()))?;
    accept(&mut acks)?;
    if has_packets {
        receiver.run(Relay::new(acks, Peer::new(&below), nodes_below)).await?;
    }
    if response.stays_open() {
        server.keep(&next, below);
    }
    Ok(stays_open)
}

/// Tells the writer that the `next` node failed, or `bad_node` further down.
fn refuse_for(upstream: &Wire, next: &DatanodeInfoProto, cause: Error, bad_node: &str) -> Error {
    let bad_node = Some(if bad_node.is_empty() { next.name() } else { bad_node.to_owned() });
    let _ = send_message(
        upstream,
        &BlockOpResponseProto { bad_node, ..BlockOpResponseProto::refusal(&cause) },
    );
    cause.context(format_args!("data node {}", next.name()))
}

/// Readies this node's replica as `stage` asks.
fn open<'a>(
    server: &'a Server,
    write: &OpWriteBlockProto,
    stage: Stage,
) -> Result<(Writer<'a>, Checksum)> {
    let (block, checksum) = (server.granted_to_write(&write.caller)?, write.checksum.try_into()?);
    if write.targets.len() >= MAX_NODES {
        bail!(InvalidArgument, "a pipeline has at most {MAX_NODES} nodes");
    }
    let (least, owner) = (write.min_length, Owner::of(&write.caller));
    let resume = |most| server.store.resume(block, write.new_stamp, least..=most, checksum, owner);
    let writer = match stage {
        Stage::Create => server.store.create(block, checksum, owner)?,
        Stage::Append | Stage::AppendRecovery => {
            server.store.check_room_to_append(block, owner)?;
            resume(least)?
        }
        Stage::StreamingRecovery => resume(write.max_length)?,
        Stage::CloseRecovery => {
            let mut writer = resume(least)?;
            writer.write(&Packet { offset: writer.length(), last: true, ..Packet::default() })?;
            writer
        }
        _ => bail!(InvalidArgument, "no pipeline starts at stage {} ({stage:?})", write.stage),
    };
    Ok((writer, checksum))
}

struct Receiver<'a, 'b, 'c> {
    upstream: &'a mut Peer<'b>,
    writer: Writer<'a>,
    written_bytes: &'a AtomicU64,
    batch: Batch,
    claim: &'a mut Admission<'c>,
}

impl Receiver<'_, '_, '_> {
    async fn run(mut self, mut relay: Relay<'_>) -> Result<()> {
        while !self.batch.ends_block() {
            relay.until_input(self.upstream)?;
            if relay.is_settled() && self.is_idle() {
                let parked = relay.shrunk(self.park()).await;
                parked.map_err(|cause| relay.fail(cause))?;
            }
            self.batch.receive(self.upstream).map_err(|cause| relay.fail(cause))?;
            relay.forward(&mut self.batch.frames())?;
            self.store().map_err(|cause| relay.fail(cause))?;
            relay.expect(self.batch.stored());
        }
        relay.finish()
    }

    async fn run_as_last(mut self, mut acks: Acks<'_>) -> Result<()> {
        while !self.batch.ends_block() {
            if self.is_idle() {
                self.park().await.map_err(|cause| acks.blame(0, cause))?;
            }
            let stored = self.batch.receive(self.upstream).and_then(|()| self.store());
            stored.map_err(|cause| acks.blame(0, cause))?;
            for stored in self.batch.stored() {
                acks.approve(&stored, &PipelineAckProto::success(stored.sequence))?;
            }
            acks.send()?;
        }
        Ok(())
    }

    /// Waits briefly to see whether a user's writer is idle. WALs are few and never idle for long,
    /// so they are never parked.
    fn is_idle(&self) -> bool {
        let time_limit = if self.batch.is_heartbeat() { Duration::ZERO } else { IDLE_AFTER };
        self.claim.is_users() && self.upstream.has_input_within(time_limit) == Ok(false)
    }

    /// Keeps little but the sockets until the next packet comes.
    async fn park(&mut self) -> Result<()> {
        // Closing would take a sync that the writer has not asked for.
        if !self.writer.has_unsynced_file() || !self.claim.keep_file() {
            self.writer.close_file()?;
        }
        self.batch.shrink();
        self.upstream.shrink();
        let parked = self.claim.park(&self.upstream.wire.socket, &self.writer.replica()).await;
        self.upstream.restore();
        parked
    }

    fn store(&mut self) -> Result<()> {
        self.batch.joined().try_for_each(|packet| {
            self.written_bytes.fetch_add(packet.data.len() as u64, Relaxed);
            self.writer.write(&packet)
        })
    }
}
