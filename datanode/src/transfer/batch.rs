//! Packets that are forwarded, stored and acknowledged together. A stream from Java comes in packets
//! of 63 KiB, and each call to the kernel costs as much as several KiB do.

use std::io::IoSlice;
use std::ops::Range;
use std::time::Duration;

use basalt_proto::transfer::*;
use basalt_proto::{Result, bail};
use basalt_rpc::net::RequestMemory;

use super::peer::Peer;

/// A batch stops growing here, so that it stays in the processor's cache.
const FULL_BYTES: usize = 448 << 10;
/// After so many large packets of one size the writer is streaming, and more are worth a wait.
const STREAMING_PACKETS: usize = 16;
const LARGE_BYTES: usize = 32 << 10;
/// No client sends larger packets unless it is told to.
const USUAL_BYTES: usize = 1 << 20;
const LINGER: Duration = Duration::from_millis(1);

pub struct Batch {
    checksum: Checksum,
    parts: Vec<Part>,
    /// The packets' heads, checksums and data, in a buffer each. They grow until the writer is
    /// idle.
    buffers: [Vec<u8>; 3],
    /// The length of the latest packets' data, and how many in a row have had it.
    streak: (usize, usize),
    /// The buffers' shares of the node's budgets: for usual packets, and for larger ones.
    rooms: [RequestMemory; 2],
}

struct Part {
    packet: Packet<'static>,
    /// The packet's range in each of the buffers.
    places: [Range<usize>; 3],
}

/// A packet that this node has stored.
pub struct Stored {
    pub sequence: i64,
    /// Where it ends in the block. A packet that is sent again may end before the replica does.
    pub end: u64,
}

const HEADS: usize = 0;
const SUMS: usize = 1;
const DATA: usize = 2;

impl Batch {
    pub fn new(checksum: Checksum, rooms: [RequestMemory; 2]) -> Self {
        Self { checksum, parts: Vec::new(), buffers: Default::default(), streak: (0, 0), rooms }
    }

    /// Receives the next batch of packets, which replaces the last.
    pub fn receive(&mut self, upstream: &mut Peer) -> Result<()> {
        self.parts.clear();
        loop {
            let Part { packet, places } = self.receive_one(upstream)?;
            let (length, has_room) = (places[DATA].len(), places[DATA].end < FULL_BYTES);
            let is_plain = length >= LARGE_BYTES && !packet.sync && !packet.last;
            let count = if is_plain && length == self.streak.0 { self.streak.1 + 1 } else { 0 };
            self.streak = (length, count);
            if count < STREAMING_PACKETS || !has_room {
                return Ok(());
            }
            if !upstream.has_input_within(LINGER)? {
                self.streak.1 = 0;
                return Ok(());
            }
        }
    }

    fn receive_one(&mut self, upstream: &mut Peer) -> Result<&Part> {
        let prefix = upstream.array()?;
        packet_length(prefix)?;
        let head = self.reserve(HEADS, head_length(&prefix))?;
        let (start, rest) = self.buffers[HEADS][head.clone()].split_at_mut(prefix.len());
        start.copy_from_slice(&prefix);
        upstream.fill(rest)?;
        let (packet, length) =
            Packet::parse_head(&self.buffers[HEADS][head.clone()], self.checksum)?;
        if packet.sequence == HEARTBEAT && (packet.last || packet.sync || length > 0) {
            bail!(InvalidArgument, "a heartbeat packet must be empty");
        }
        let (sums, data) =
            (self.reserve(SUMS, self.checksum.sums_length(length))?, self.reserve(DATA, length)?);
        upstream.fill(&mut self.buffers[SUMS][sums.clone()])?;
        upstream.fill(&mut self.buffers[DATA][data.clone()])?;
        Ok(self.parts.push_mut(Part { packet, places: [head, sums, data] }))
    }

    fn reserve(&mut self, kind: usize, length: usize) -> Result<Range<usize>> {
        let start = self.parts.last().map_or(0, |last| last.places[kind].end);
        if let Some(more @ 1..) = (start + length).checked_sub(self.buffers[kind].len()) {
            self.rooms[usize::from(length > USUAL_BYTES)].add(more)?;
            self.buffers[kind].resize(start + length, 0);
        }
        Ok(start..start + length)
    }

    /// Forgets the packets, and frees their memory.
    pub fn shrink(&mut self) {
        (self.parts, self.buffers, self.streak) = Default::default();
        self.rooms.iter_mut().for_each(RequestMemory::clear);
    }

    pub fn is_heartbeat(&self) -> bool {
        matches!(&self.parts[..], [only] if only.packet.sequence == HEARTBEAT)
    }

    pub fn ends_block(&self) -> bool {
        self.parts.last().is_some_and(|part| part.packet.last)
    }

    /// The packets as they were received, for forwarding.
    pub fn frames(&self) -> Vec<IoSlice<'_>> {
        let pieces = self.parts.iter().flat_map(|part| self.buffers.iter().zip(&part.places));
        pieces.map(|(buffer, place)| IoSlice::new(&buffer[place.clone()])).collect()
    }

    /// What there is to store, with neighbours joined into one packet.
    pub fn joined(&self) -> impl Iterator<Item = Packet<'_>> {
        let joins = |a: &Part, b: &Part| {
            a.places[DATA].len().is_multiple_of(self.checksum.chunk_bytes())
                && a.end() == b.packet.offset
                && b.packet.sequence != HEARTBEAT
        };
        let runs = self.parts.chunk_by(joins).filter(|run| run[0].packet.sequence != HEARTBEAT);
        runs.map(|run| {
            let (first, last) = (&run[0], &run[run.len() - 1]);
            let [sums, data] = [SUMS, DATA]
                .map(|kind| &self.buffers[kind][first.places[kind].start..last.places[kind].end]);
            Packet { offset: first.packet.offset, sums, data, ..last.packet }
        })
    }

    pub fn stored(&self) -> impl Iterator<Item = Stored> {
        self.parts.iter().map(|part| Stored { sequence: part.packet.sequence, end: part.end() })
    }
}

impl Part {
    fn end(&self) -> u64 {
        match self.packet.sequence {
            HEARTBEAT => 0,
            _ => self.packet.offset + self.places[DATA].len() as u64,
        }
    }
}
