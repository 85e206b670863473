//! Reads a range of one replica, and verifies it.

use std::ops::Range;
use std::time::Duration;

use basalt_proto::block::{DataNodeInfo, LocatedBlock};
use basalt_proto::transfer::*;
use basalt_proto::{Error, Result, bail, error};
use bytes::Bytes;

use super::link::{Link, within};
use crate::Client;

/// The longest that one node may stall while another might serve.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for a read's final packet. The data has arrived by then, so keeping the
/// connection is not worth a longer wait.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(50);
/// A range this short is received into one buffer, along with the reply that announces it.
const SHORT_READ: u64 = 64 << 10;

pub(crate) struct BlockReader {
    /// The replica's generation stamp, if its node reported it.
    pub gen_stamp: Option<u64>,
    link: Link,
    address: String,
    checksum: Checksum,
    time_limit: Duration,
    /// What has yet to be returned.
    wanted: Range<u64>,
    /// Where the next packet must start.
    received: u64,
    /// A checksum error, held back so that the good chunks before it are returned first.
    damage: Option<Error>,
}

impl BlockReader {
    /// Asks `node` for `wanted`, a non-empty range of offsets in the block.
    pub async fn open(
        client: &Client,
        located: &LocatedBlock,
        node: &DataNodeInfo,
        wanted: Range<u64>,
    ) -> Result<Self> {
        let (address, time_limit) =
            (node.transfer_address.clone(), TIMEOUT.min(client.timeout() / 3));
        let caller = client.caller(located);
        let length = wanted.end - wanted.start;
        let read = OpReadBlockProto { caller, offset: wanted.start, length, send_checksums: None };
        let (link, response) = within(time_limit, request(client, &address, &read)).await?;
        response.check()?;

        let Some(ReadOpChecksumInfoProto { checksum, offset, gen_stamp }) = response.read_start
        else {
            bail!(Unavailable, "the reply does not say where the data starts");
        };
        let checksum = Checksum::try_from(checksum)?;
        if checksum.algorithm() == Algorithm::Null || offset != checksum.chunk_start(wanted.start) {
            bail!(Unavailable, "the reply offers data that cannot be verified");
        }
        Ok(Self {
            gen_stamp,
            link,
            address,
            checksum,
            time_limit,
            wanted,
            received: offset,
            damage: None,
        })
    }

    pub fn is_done(&self) -> bool {
        self.wanted.is_empty()
    }

    /// The next verified bytes of the range. The result is never empty.
    pub async fn next(&mut self) -> Result<Bytes> {
        if let Some(damage) = &self.damage {
            return Err(damage.clone());
        }
        let frame = self.frame().await?;
        let packet = Packet::parse(&frame, self.checksum)?;
        let skipped = (self.wanted.start - self.received) as usize;
        if packet.offset != self.received || packet.data.len() <= skipped {
            bail!(Unavailable, "the data stopped at offset {}", self.wanted.start);
        }
        let verified = self.checksum.verified_length(packet.data, packet.sums);
        self.received += verified as u64;
        if verified < packet.data.len() {
            let damage = error!(Corrupt, "a checksum is wrong at offset {}", self.received);
            if verified == 0 {
                return Err(damage);
            }
            self.damage = Some(damage);
        }
        self.wanted.start = self.received.min(self.wanted.end);
        let end = (self.wanted.start - packet.offset) as usize;
        Ok(frame.slice_ref(&packet.data[skipped..end]))
    }

    /// Keeps the connection for another read, if the empty packet that ends this one follows.
    pub async fn release(mut self, client: &Client) {
        self.time_limit = RELEASE_TIMEOUT;
        let Ok(frame) = self.frame().await else { return };
        let ended = Packet::parse(&frame, self.checksum).is_ok_and(|packet| packet.last);
        if ended {
            self.link.keep_after_read(client, self.address);
        }
    }

    async fn frame(&mut self) -> Result<Bytes> {
        within(self.time_limit, self.link.inbox.packet(&mut self.link.socket)).await
    }
}

async fn request(
    client: &Client,
    address: &str,
    read: &OpReadBlockProto,
) -> Result<(Link, BlockOpResponseProto)> {
    // Allows for the checksums, and for rounding out to whole chunks.
    let expected = match read.length {
        length @ ..=SHORT_READ => length as usize * 129 / 128 + 1024,
        _ => 0,
    };
    let mut bytes = Vec::with_capacity(160);
    Op::Read.put(read, &mut bytes);
    Link::start(client, address, &bytes, expected).await
}
