//! One node's part in a write pipeline. Packets go down before they are stored, so every node writes
//! and syncs at once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use basalt_proto::net::Intake;
use basalt_proto::transfer::*;
use basalt_proto::{Error, Result, bail, error};

use super::acks::{Acks, Relay};
use super::batch::Batch;
use super::peer::{Peer, STALL_TIMEOUT, send_message};
use super::wire::Wire;
use super::{Server, copy, refuse};
use crate::store::{Owner, Writer};

/// The most replicas that a file can ask for.
const MAX_NODES: usize = 512;

pub fn serve(server: &Server, upstream: &mut Peer) -> Result<()> {
    let wire = upstream.wire;
    let mut write: WriteBlock = refuse(wire, upstream.message())?;
    let stage = Stage::try_from(write.stage)
        .map_err(|_| error!(Unsupported, "write stage {} is not supported", write.stage));
    let stage = refuse(wire, stage)?;
    if let Stage::CopyOpen | Stage::CopyFinalized = stage {
        refuse(wire, copy::receive(server, upstream, &write))?;
        return send_message(wire, &Response::default());
    }
    let (writer, checksum) = refuse(wire, open(server, &write, stage))?;
    let has_packets = stage != Stage::CloseRecovery;
    upstream.set_patience(STALL_TIMEOUT)?;
    let replica = writer.replica();
    let acks = Acks::new(wire, &replica);
    let receiver = Receiver {
        upstream,
        writer,
        written_bytes: &server.written_bytes,
        batch: Batch::new(checksum, [&server.intake, &server.outsize_intake].map(Intake::begin)),
    };

    if write.targets.is_empty() {
        send_message(wire, &Response::default())?;
        return if has_packets { receiver.run_as_last(acks) } else { Ok(()) };
    }

    let nodes_below = write.targets.len();
    let next = write.targets.remove(0);
    let blame = |cause: Error, bad_node: &str| {
        receiver.writer.give_back();
        refuse_for(wire, &next, cause, bad_node)
    };
    let below = server.dial(&next, Op::Write, &write).map_err(|cause| blame(cause, ""))?;
    let mut downstream = Peer::new(&below);
    let timeout = if stage == Stage::Create { setup_timeout } else { resume_timeout };
    downstream.set_patience(timeout(nodes_below))?;
    let response: Response = downstream.message().map_err(|cause| blame(cause, ""))?;
    response.check().map_err(|cause| blame(cause, response.bad_node()))?;
    send_message(wire, &Response::default())?;
    if has_packets { receiver.run(Relay::new(acks, downstream, nodes_below)) } else { Ok(()) }
}

/// Tells the writer that the `next` node failed, or `bad_node` further down.
fn refuse_for(upstream: &Wire, next: &Target, cause: Error, bad_node: &str) -> Error {
    let bad_node = Some(if bad_node.is_empty() { next.name() } else { bad_node.to_owned() });
    let _ = send_message(upstream, &Response { bad_node, ..Response::refusal(&cause) });
    cause.context(format_args!("data node {}", next.name()))
}

/// Readies this node's replica as `stage` asks.
fn open<'a>(
    server: &'a Server,
    write: &WriteBlock,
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

struct Receiver<'a, 'b> {
    upstream: &'a mut Peer<'b>,
    writer: Writer<'a>,
    written_bytes: &'a AtomicU64,
    batch: Batch,
}

impl Receiver<'_, '_> {
    fn run(mut self, mut relay: Relay) -> Result<()> {
        while !self.batch.ends_block() {
            relay.until_input(self.upstream)?;
            self.batch.receive(self.upstream).map_err(|cause| relay.fail(cause))?;
            relay.forward(&mut self.batch.frames())?;
            self.store().map_err(|cause| relay.fail(cause))?;
            relay.expect(self.batch.stored());
        }
        relay.finish()
    }

    fn run_as_last(mut self, mut acks: Acks) -> Result<()> {
        while !self.batch.ends_block() {
            let stored = self.batch.receive(self.upstream).and_then(|()| self.store());
            stored.map_err(|cause| acks.blame(0, cause))?;
            for stored in self.batch.stored() {
                acks.approve(&stored, &Ack::success(stored.sequence))?;
            }
            acks.send()?;
        }
        Ok(())
    }

    fn store(&mut self) -> Result<()> {
        self.batch.joined().try_for_each(|packet| {
            self.written_bytes.fetch_add(packet.data.len() as u64, Relaxed);
            self.writer.write(&packet)
        })
    }
}
