//! Serves a range of a replica: one packet for each segment, with the checksums as they were stored.

use std::io;
use std::net::TcpStream;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use basalt_proto::transfer::*;
use basalt_proto::{Error, Result};
use basalt_rpc::security::BlockRight;
use rustix::net::SendFlags;

use super::limits::Admission;
use super::peer::{Peer, broken};
use super::wire::Wire;
use super::{Server, refuse};
use crate::replica::{Reader, Span};
use crate::store::CutWatch;

/// Up to this size, copying the data into one write is faster than three calls with `sendfile`.
const COPIED_BYTES: usize = 64 << 10;

pub fn serve(server: &Server, peer: &mut Peer, claim: &mut Admission) -> Result<()> {
    let opened = peer.message().and_then(|mut read: OpReadBlockProto| {
        claim.begin_read(&mut read.caller)?;
        let range = read.offset..read.offset.saturating_add(read.length);
        let block = server.granted(&read.caller.access, BlockRight::Read)?;
        let watch = server.store.watch_for_cuts(block.id);
        Ok((block.id, watch, server.store.read(block, range.end)?, range, read.send_checksums()))
    });
    let (id, watch, reader, range, with_sums) = refuse(peer.wire, opened)?;
    let stored = reader.checksum();
    let checksum = if with_sums { stored } else { stored.with_algorithm(Algorithm::Null) };
    let offset = checksum.chunk_start(range.start);
    let read_start = Some(ReadOpChecksumInfoProto {
        checksum: checksum.into(),
        offset,
        gen_stamp: watch.gen_stamp,
    });
    let mut out = Vec::new();
    put_message(&BlockOpResponseProto { read_start, ..BlockOpResponseProto::default() }, &mut out);
    send_packets(server, peer.wire, &reader, &watch, range, with_sums, out)
        .inspect_err(|cause| server.store.suspect(id, cause))
}

/// Sends `out`, and then `range` in whole chunks, and then the packet that ends it.
pub fn send_packets(
    server: &Server,
    wire: &Wire,
    reader: &Reader,
    watch: &CutWatch,
    range: Range<u64>,
    with_sums: bool,
    mut out: Vec<u8>,
) -> Result<()> {
    let (mut sequence, mut offset) = (0, reader.checksum().chunk_start(range.start));
    let mut sums = Vec::new();
    for span in reader.spans(range) {
        if with_sums {
            reader.read_sums(span, &mut sums)?;
        }
        watch.check()?;
        Packet { sequence, offset, sums: &sums, ..Packet::default() }.put(span.length, &mut out);
        if out.len() + span.length <= COPIED_BYTES {
            reader.read_data(span, &mut out)?;
        } else if !wire.is_plain() {
            // A reader that stalls keeps one step in memory, and not a whole packet.
            for start in (0..span.length).step_by(COPIED_BYTES) {
                let length = COPIED_BYTES.min(span.length - start);
                let (offset, data_at) = (span.offset + start as u64, span.data_at + start as u64);
                reader.read_data(Span { offset, length, data_at, ..span }, &mut out)?;
                wire.send(&out)?;
                out.clear();
            }
        } else {
            send_ahead(&wire.socket, &out)?;
            out.clear();
            reader.send_data(span, &wire.socket).map_err(blame)?;
        }
        server.read_bytes.fetch_add(span.length as u64, Relaxed);
        (sequence, offset) = (sequence + 1, span.end());
    }
    Packet { sequence, offset, last: true, ..Packet::default() }.put(0, &mut out);
    wire.send(&out)
}

/// Tells a socket's error from a file's, since `sendfile` reports both in the same way.
fn blame(cause: io::Error) -> Error {
    use io::ErrorKind::*;
    match cause.kind() {
        BrokenPipe | ConnectionReset | ConnectionAborted | NotConnected | HostUnreachable
        | NetworkUnreachable | WouldBlock | TimedOut => broken(cause),
        _ => cause.into(),
    }
}

/// Queues `bytes` to leave with whatever is sent next.
fn send_ahead(socket: &TcpStream, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
        let sent = rustix::io::retry_on_intr(|| rustix::net::send(socket, bytes, flags));
        bytes = &bytes[sent.map_err(|cause| broken(cause.into()))?..];
    }
    Ok(())
}
