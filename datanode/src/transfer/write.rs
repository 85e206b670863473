//! One node's part in a write pipeline. Packets go down before they are stored, so every node writes
//! and syncs at once; an ack goes up only when this node and all below it have done so.

use std::net::{Shutdown, TcpStream};
use std::sync::mpsc;

use basalt_proto::transfer::*;
use basalt_proto::{Error, Result, bail, error};

use super::peer::{Peer, STALL_TIMEOUT, send, send_message};
use super::{Server, copy, refuse, thread};
use crate::store::{OpenReplica, Owner, Writer};

/// The most replicas that a file can ask for.
const MAX_NODES: usize = 512;
/// How many stored packets may await their acks from below.
const MAX_PENDING: usize = 1024;

/// A packet that this node has stored.
struct Stored {
    sequence: i64,
    /// Where it ends in the block. A packet that is sent again may end before the replica does.
    end: u64,
}

pub fn serve(server: &Server, upstream: &mut Peer) -> Result<()> {
    let socket = upstream.socket;
    let mut write: WriteBlock = refuse(socket, upstream.message())?;
    let stage = Stage::try_from(write.stage)
        .map_err(|_| error!(Unsupported, "write stage {} is not supported", write.stage));
    let stage = refuse(socket, stage)?;
    if let Stage::CopyOpen | Stage::CopyFinalized = stage {
        refuse(socket, copy::receive(server, upstream, &write))?;
        return send_message(socket, &Response::default());
    }
    let (writer, checksum) = refuse(socket, open(server, &write, stage))?;
    let has_packets = stage != Stage::CloseRecovery;
    upstream.set_patience(STALL_TIMEOUT)?;
    let replica = writer.replica();
    let mut receiver = Receiver { upstream, writer, checksum };

    if write.targets.is_empty() {
        send_message(socket, &Response::default())?;
        if !has_packets {
            return Ok(());
        }
        let mut outcome = Ok(());
        receiver.run(None, |stored| {
            let ack =
                stored.and_then(|stored| approve(&replica, &stored, Ack::success(stored.sequence)));
            outcome = answer(socket, ack);
            outcome.is_ok()
        });
        return outcome;
    }

    let nodes_below = write.targets.len();
    let next = write.targets.remove(0);
    let blame = |cause: Error, bad_node: &str| {
        receiver.writer.give_back();
        let bad_node = Some(if bad_node.is_empty() { next.name() } else { bad_node.to_owned() });
        let _ = send_message(socket, &Response { bad_node, ..Response::refusal(&cause) });
        cause.context(format_args!("data node {}", next.name()))
    };
    let below = server.dial(&next, Op::Write, &write).map_err(|cause| blame(cause, ""))?;
    let mut downstream = Peer::new(&below)?;
    let timeout = if stage == Stage::Create { setup_timeout } else { resume_timeout };
    downstream.set_patience(timeout(nodes_below))?;
    let response: Response = downstream.message().map_err(|cause| blame(cause, ""))?;
    response.check().map_err(|cause| blame(cause, response.bad_node()))?;
    if !has_packets {
        return send_message(socket, &Response::default());
    }
    downstream.set_patience(ack_timeout(nodes_below))?;
    below.set_write_timeout(Some(ack_timeout(nodes_below)))?;

    std::thread::scope(|scope| {
        let (pending, queue) = mpsc::sync_channel(MAX_PENDING);
        let relay = thread("acks").spawn_scoped(scope, || {
            let outcome = relay_acks(queue, &mut downstream, nodes_below, &replica, socket);
            // The receiver stops at its next packet, or when the writer hangs up in turn.
            let _ = (socket.shutdown(Shutdown::Write), below.shutdown(Shutdown::Both));
            outcome
        });
        let relay = refuse(socket, relay.map_err(Error::from))?;
        send_message(socket, &Response::default())?;
        receiver.run(Some(&below), move |stored| pending.send(stored).is_ok());
        relay.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Readies this node's replica as `stage` asks.
fn open<'a>(
    server: &'a Server,
    write: &WriteBlock,
    stage: Stage,
) -> Result<(Writer<'a>, Checksum)> {
    let (block, checksum) = (write.caller.block(server.cluster)?, write.checksum.try_into()?);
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
    checksum: Checksum,
}

impl Receiver<'_, '_> {
    /// Shows `report` the fate of each packet, until the last one, a failure, or `report` says to stop.
    fn run(&mut self, below: Option<&TcpStream>, mut report: impl FnMut(Result<Stored>) -> bool) {
        let mut buffer = Vec::new();
        loop {
            let received = self.receive(below, &mut buffer);
            let more = matches!(received, Ok((_, true)));
            if !(report(received.map(|(stored, _)| stored)) && more) {
                return;
            }
        }
    }

    /// Takes one packet, and says whether to take another.
    fn receive(
        &mut self,
        below: Option<&TcpStream>,
        buffer: &mut Vec<u8>,
    ) -> Result<(Stored, bool)> {
        let frame = self.upstream.packet(buffer)?;
        let packet = Packet::parse(frame, self.checksum)?;
        let is_heartbeat = packet.sequence == HEARTBEAT;
        if is_heartbeat && (packet.last || packet.sync || !packet.data.is_empty()) {
            bail!(InvalidArgument, "a heartbeat packet must be empty");
        }
        // A packet that did not go down gets no good ack from below, and that is how the failure is told.
        let forwarded = below.is_none_or(|below| send(below, frame).is_ok());
        if forwarded && !is_heartbeat {
            self.writer.write(&packet)?;
        }
        let end = if is_heartbeat { 0 } else { packet.offset + packet.data.len() as u64 };
        Ok((Stored { sequence: packet.sequence, end }, forwarded && !packet.last))
    }
}

fn relay_acks(
    queue: mpsc::Receiver<Result<Stored>>,
    downstream: &mut Peer,
    nodes_below: usize,
    replica: &OpenReplica,
    upstream: &TcpStream,
) -> Result<()> {
    for stored in queue {
        let stored = match stored {
            Ok(stored) => stored,
            Err(failure) => return answer(upstream, Err(failure)),
        };
        let ack = downstream.message().unwrap_or_else(|failure| Ack::failure(NO_PACKET, failure));
        if let Err((place, cause)) = ack.check(stored.sequence, nodes_below) {
            let blame =
                (0..=place).fold(Ack::failure(NO_PACKET, cause.clone()), |ack, _| ack.relayed());
            send_message(upstream, &blame)?;
            return Err(error!(Unavailable, "a node further down the pipeline failed: {cause}"));
        }
        answer(upstream, approve(replica, &stored, ack.relayed()))?;
    }
    Ok(())
}

/// Lets `ack` go unless the replica has been fenced. Region servers' read leases rest on this.
fn approve(replica: &OpenReplica, stored: &Stored, ack: Ack) -> Result<Ack> {
    replica.acknowledge(stored.end).map(|()| ack)
}

/// Sends the ack, or this node's own failure.
fn answer(upstream: &TcpStream, ack: Result<Ack>) -> Result<()> {
    let ack = ack.inspect_err(|failure| {
        let _ = send_message(upstream, &Ack::failure(NO_PACKET, failure.clone()));
    })?;
    send_message(upstream, &ack)
}
