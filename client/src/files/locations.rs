//! Where a file's blocks are.

use std::net::SocketAddr;
use std::ops::Range;

use basalt_budget::Reservation;
use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock};
use basalt_proto::layout::path_by_ids;
use basalt_proto::namenode::{FileStatus, LocateBlocks, Suspect};
use basalt_proto::{Result, bail, error};

use super::FileSystem;

/// About the memory that a gateway takes to describe a block, or one of its holders.
const DESCRIPTION_BYTES: usize = 1 << 10;

/// One block of a file, and the data nodes that hold it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockLocation {
    /// A number that is never given to another block.
    pub id: i64,
    /// The generation stamp, which grows when the block is reopened or recovered.
    pub generation: u64,
    /// Where it starts in its file.
    pub offset: u64,
    /// Its length, which may lag while it is open.
    pub length: u64,
    /// Whether it is being written.
    pub is_open: bool,
    /// The data nodes that hold the block. The best to read from comes first.
    pub holders: Vec<BlockHolder>,
    /// For a finished block, how many of the holders, from the first, are alive and have a healthy
    /// replica (one with no known fault).
    pub sound: usize,
    /// How many of the other holders have a corrupt replica.
    pub damaged: usize,
}

/// A data node that holds a block.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockHolder {
    /// The node's id.
    pub id: u64,
    /// The host that it was started on, as a name or an address.
    pub host: String,
    /// Where it serves blocks.
    pub address: SocketAddr,
    /// Its rack.
    pub rack: String,
    /// Its port for Hadoop RPC, or 0.
    #[doc(hidden)]
    pub rpc_port: u16,
    /// Its port for HTTP, or 0.
    #[doc(hidden)]
    pub http_port: u16,
}

impl FileSystem {
    /// The blocks that hold any of `range`, in order; `0..u64::MAX` gives all. It needs permission
    /// to read the file.
    pub async fn block_locations(
        &self,
        path: &str,
        range: Range<u64>,
    ) -> Result<Vec<BlockLocation>> {
        let mut locate =
            LocateBlocks { path: path.into(), offset: range.start, ..Default::default() };
        let mut blocks: Vec<BlockLocation> = Vec::new();
        loop {
            // To the name node, 0 would mean no limit.
            locate.length = range.end.saturating_sub(locate.offset).max(1);
            let page = self.client.ask(locate.clone()).await?;
            let status = page.status.unwrap_or_default();
            let finished = page.open_block.as_ref().map_or(status.length, |open| open.offset);
            let start = page.blocks.first().map_or(finished, |first| first.offset);
            if blocks.last().is_some_and(|last| last.end() != start) {
                bail!(FileBusy, "{path} was truncated while its blocks were being listed");
            }
            let holders: usize = page.blocks.iter().map(|block| 1 + block.nodes.len()).sum();
            Reservation::current().grow(holders * DESCRIPTION_BYTES).await?;
            let is_empty = page.blocks.is_empty();
            for located in page.blocks {
                blocks.push(BlockLocation::of(located)?);
            }
            let reached = blocks.last().map_or(finished, BlockLocation::end);
            if is_empty || reached >= range.end.min(finished) {
                blocks.extend(page.open_block.map(BlockLocation::of).transpose()?);
                blocks.retain(|block| block.overlaps(&range));
                return Ok(blocks);
            }
            locate.offset = reached;
            follow(&mut locate, &status);
        }
    }

    /// Has the holders of a finished block read all of it and verify its checksums. Afterwards its
    /// location shows any corrupt replicas, until they have been repaired.
    pub async fn verify_block(&self, block: &BlockLocation) -> Result<()> {
        if block.is_open {
            bail!(FileBusy, "block {} is being written", block.id);
        }
        let block = Some(Block { id: block.id, gen_stamp: block.generation, length: block.length });
        self.client.ask(Suspect { block, nodes: Vec::new(), wait: true }).await.map(drop)
    }
}

/// Aims further calls at this very file, even if it or its snapshot is renamed or replaced.
pub(super) fn follow(locate: &mut LocateBlocks, file: &FileStatus) {
    locate.file = file.id;
    if file.snapshot != 0 {
        locate.path = path_by_ids(file.id, file.snapshot);
    }
}

impl BlockLocation {
    fn of(
        LocatedBlock { block, offset, nodes, open, sound, damaged, .. }: LocatedBlock,
    ) -> Result<Self> {
        let (sound, damaged) = (sound as usize, damaged as usize);
        let Block { id, gen_stamp, length } = block.unwrap_or_default();
        let holders = nodes.into_iter().map(BlockHolder::of).collect::<Result<_>>()?;
        Ok(Self {
            id,
            generation: gen_stamp,
            offset,
            length,
            is_open: open,
            holders,
            sound,
            damaged,
        })
    }

    fn end(&self) -> u64 {
        self.offset + self.length
    }

    /// An open block may reach further than its length says.
    fn overlaps(&self, range: &Range<u64>) -> bool {
        !range.is_empty() && self.offset < range.end && (self.is_open || range.start < self.end())
    }
}

impl BlockHolder {
    fn of(node: DataNodeInfo) -> Result<Self> {
        let DataNodeInfo { id, address, transfer_address, rack, rpc_port, http_port } = node;
        let host = address.rsplit_once(':').map_or(&*address, |(host, _)| host);
        let host = host.trim_matches(['[', ']']).to_owned();
        let address = (transfer_address.parse())
            .map_err(|_| error!(Internal, "a data node has the address {transfer_address:?}"))?;
        let [rpc_port, http_port] = [rpc_port, http_port].map(|port| port.try_into().unwrap_or(0));
        Ok(Self { id, host, address, rack, rpc_port, http_port })
    }
}
