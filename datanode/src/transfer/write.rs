//! One node's part in a write pipeline. Packets go down before they are stored, so every node writes
//! and syncs at once; an ack goes up only when this node and all below it have done so.

use std::net::{Shutdown, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use basalt_proto::transfer::*;
use basalt_proto::{Error, Result, bail, error};

use super::peer::{Peer, broken, send, send_message};
use super::{Server, Tracked, refuse, thread};
use crate::store::{OpenReplica, Writer};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The most replicas that a file can ask for.
const MAX_NODES: usize = 512;
/// How many stored packets may await their acks from below.
const MAX_PENDING: usize = 1024;

/// A packet that this node has stored.
struct Stored {
    sequence: i64,
    /// The replica's length after it.
    length: u64,
}

pub fn serve(server: &Server, mut upstream: Peer) -> Result<()> {
    let socket = upstream.socket;
    let mut write: WriteBlock = refuse(socket, upstream.message())?;
    let (writer, checksum) = refuse(socket, create(server, &write))?;
    let replica = writer.replica();
    let mut receiver = Receiver { upstream, writer, checksum };

    if write.targets.is_empty() {
        send_message(socket, &Response::default())?;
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
        let bad_node = Some(if bad_node.is_empty() { next.name() } else { bad_node.to_owned() });
        let _ = send_message(socket, &Response { bad_node, ..Response::refusal(&cause) });
        cause.context(format_args!("data node {}", next.name()))
    };
    let below = connect(server, &next, &write).map_err(|cause| blame(cause, ""))?;
    let mut downstream = Peer::new(&below)?;
    downstream.set_patience(setup_timeout(nodes_below))?;
    let response: Response = downstream.message().map_err(|cause| blame(cause, ""))?;
    response.check().map_err(|cause| blame(cause, response.bad_node()))?;
    downstream.set_patience(ack_timeout(nodes_below))?;
    below.set_write_timeout(Some(ack_timeout(nodes_below)))?;

    std::thread::scope(|scope| {
        let (pending, queue) = mpsc::sync_channel(MAX_PENDING);
        let relay = thread("acks").spawn_scoped(scope, || {
            let outcome = relay_acks(queue, &mut downstream, nodes_below, &replica, socket);
            // Wakes the receiver, wherever it waits.
            let _ = (socket.shutdown(Shutdown::Read), below.shutdown(Shutdown::Both));
            outcome
        });
        let relay = refuse(socket, relay.map_err(Error::from))?;
        send_message(socket, &Response::default())?;
        receiver.run(Some(&below), move |stored| pending.send(stored).is_ok());
        relay.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn create<'a>(server: &'a Server, write: &WriteBlock) -> Result<(Writer<'a>, Checksum)> {
    let block = write.caller.block(server.cluster)?;
    match Stage::try_from(write.stage) {
        Ok(Stage::Create) => {}
        Ok(stage) => bail!(Unsupported, "write stage {} ({stage:?}) is not supported", write.stage),
        Err(_) => bail!(Unsupported, "write stage {} is not supported", write.stage),
    }
    if write.targets.len() >= MAX_NODES {
        bail!(InvalidArgument, "a pipeline has at most {MAX_NODES} nodes");
    }
    let checksum = write.checksum.try_into()?;
    Ok((server.store.create(block, checksum)?, checksum))
}

fn connect<'a>(server: &'a Server, next: &Target, write: &WriteBlock) -> Result<Tracked<'a>> {
    let socket = TcpStream::connect_timeout(&next.address()?, CONNECT_TIMEOUT).map_err(broken)?;
    let socket = server.track(socket)?;
    let mut request = Vec::new();
    Op::Write.put(write, &mut request);
    send(&socket, &request)?;
    Ok(socket)
}

struct Receiver<'a> {
    upstream: Peer<'a>,
    writer: Writer<'a>,
    checksum: Checksum,
}

impl Receiver<'_> {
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
        Ok((
            Stored { sequence: packet.sequence, length: self.writer.length() },
            forwarded && !packet.last,
        ))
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
    replica.acknowledge(stored.length).map(|()| ack)
}

/// Sends the ack, or this node's own failure.
fn answer(upstream: &TcpStream, ack: Result<Ack>) -> Result<()> {
    let ack = ack.inspect_err(|failure| {
        let _ = send_message(upstream, &Ack::failure(NO_PACKET, failure.clone()));
    })?;
    send_message(upstream, &ack)
}
