//! Copies between data nodes: pushed to a node that joins a pipeline, and pulled by one that is behind
//! when its block is recovered.

use std::ops::Range;
use std::time::Duration;

use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock, ReplicaState};
use basalt_proto::datanode::SealReplica;
use basalt_proto::transfer::*;
use basalt_proto::{Result, bail, error};

use super::peer::{Peer, STALL_TIMEOUT, send_message};
use super::{Server, read, refuse};

/// A source that is silent for this long is given up, while the name node still waits for the seal.
const SOURCE_PATIENCE: Duration = Duration::from_secs(4);

pub fn serve_transfer(server: &Server, peer: &mut Peer) -> Result<()> {
    let pushed = peer.message().and_then(|transfer| push(server, transfer));
    refuse(peer.socket, pushed)?;
    send_message(peer.socket, &Response::default())
}

fn push(server: &Server, TransferBlock { mut caller, targets }: TransferBlock) -> Result<()> {
    let [target] = &targets[..] else {
        bail!(InvalidArgument, "a replica is copied to one node, not to {}", targets.len());
    };
    let block = caller.block(server.cluster)?;
    let state = server.store.describe(block.id).map(|replica| replica.state());
    let reader = server.store.read(block, 0)?;
    let stage = match state {
        Some(ReplicaState::Finalized) => Stage::CopyFinalized,
        _ => Stage::CopyOpen,
    };
    caller.access.block.length = Some(reader.length());
    let checksum = reader.checksum().into();
    let write = WriteBlock { caller, stage: stage.into(), checksum, ..WriteBlock::default() };
    let copied = server.dial(target, Op::Write, &write).and_then(|socket| {
        let mut peer = Peer::new(&socket)?;
        read::send_packets(&socket, &reader, 0..reader.length(), true, Vec::new())?;
        peer.set_patience(STALL_TIMEOUT)?;
        peer.message::<Response>()?.check()
    });
    copied.map_err(|cause| cause.context(format_args!("cannot copy to {}", target.name())))
}

/// Takes what [`push`] sends.
pub fn receive(server: &Server, peer: &mut Peer, write: &WriteBlock) -> Result<()> {
    let (Some(length), []) = (write.caller.access.block.length, &write.targets[..]) else {
        bail!(InvalidArgument, "a copy has a length and no pipeline");
    };
    let (block, checksum) = (write.caller.block(server.cluster)?, write.checksum.try_into()?);
    let (mut copy, mut buffer) =
        (server.store.copy(Block { length, ..block }, checksum)?, Vec::new());
    peer.set_patience(STALL_TIMEOUT)?;
    loop {
        let packet = Packet::parse(peer.packet(&mut buffer)?, checksum)?;
        copy.write(&packet)?;
        if packet.last {
            return copy.finish(write.stage() == Stage::CopyFinalized);
        }
    }
}

/// Brings the replica up to `block`'s length, from the first source that serves.
pub fn catch_up(server: &Server, block: Block, seal: &SealReplica) -> Result<()> {
    let mut outcome = Ok(());
    for source in &seal.sources {
        let held = server.store.describe(block.id).and_then(|replica| replica.block);
        let start = match held.unwrap_or_default() {
            held if held == block => block.length,
            _ if seal.rebuild => 0,
            held => held.length,
        };
        if start >= block.length {
            return Ok(());
        }
        let from = format!("cannot copy from {}", source.transfer_address);
        outcome = pull(server, block, seal, source, start).map_err(|cause| cause.context(from));
    }
    outcome
}

fn pull(
    server: &Server,
    block: Block,
    seal: &SealReplica,
    source: &DataNodeInfo,
    start: u64,
) -> Result<()> {
    let theirs = Some(Block { stamp: seal.source_stamp, ..block });
    let located = LocatedBlock { block: theirs, token: seal.token.clone(), ..Default::default() };
    let caller = Caller::new(server.cluster, &located, "");
    let read =
        ReadBlock { caller, offset: start, length: block.length - start, send_checksums: None };
    let socket = server.dial(&Target::new(source)?, Op::Read, &read)?;
    let mut peer = Peer::new(&socket)?;
    peer.set_patience(SOURCE_PATIENCE)?;
    let response: Response = peer.message()?;
    response.check()?;
    let ReadStart { checksum, offset } =
        response.read_start.ok_or_else(|| error!(Unavailable, "it offers no data"))?;
    let (checksum, range) = (checksum.try_into()?, offset..block.length);
    if seal.rebuild {
        let mut copy = server.store.copy(block, checksum)?;
        each_packet(&mut peer, checksum, range, |packet| copy.write(packet))?;
        copy.finish(true)
    } else {
        let mut writer = server.store.catch_up(block.id, block.stamp, checksum)?;
        each_packet(&mut peer, checksum, range, |packet| writer.write(packet))
    }
}

/// Gives `store` the packets of a read, cut to end exactly where `range` does.
fn each_packet(
    peer: &mut Peer,
    checksum: Checksum,
    mut range: Range<u64>,
    mut store: impl FnMut(&Packet) -> Result<()>,
) -> Result<()> {
    let (mut buffer, mut cut_sums) = (Vec::new(), Vec::new());
    while !range.is_empty() {
        let Packet { offset, mut sums, mut data, .. } =
            Packet::parse(peer.packet(&mut buffer)?, checksum)?;
        if offset != range.start || data.is_empty() {
            bail!(Unavailable, "the data stopped at offset {}", range.start);
        }
        // A longer source rounds up to a chunk. If that is damaged, `store` says so.
        let wanted = range.end - offset;
        if data.len() as u64 > wanted && checksum.verified_length(data, sums) == data.len() {
            data = &data[..wanted as usize];
            checksum.put_sums(data, &mut cut_sums);
            sums = &cut_sums;
        }
        store(&Packet { offset, sums, data, ..Packet::default() })?;
        range.start += data.len() as u64;
    }
    Ok(())
}
