//! Where a file's blocks are.

use std::ops::Range;

use basalt_budget::Reservation;
use basalt_proto::block::{DataNodeInfo, LocatedBlock};
use basalt_proto::layout::path_by_ids;
use basalt_proto::namenode::{FileBlocks, FileStatus, LocateBlocks, Suspect};
use basalt_proto::{Result, bail};
use basalt_rpc::security::BlockRight;

use super::NameNodeCall;
use super::reading::if_present;
use crate::ipc::exception::{Exception, Outcome, class};
use crate::ipc::{convert, wire};

/// About the memory that it takes to describe a block, or one of its nodes.
const DESCRIPTION_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Read,
    /// Only lists the locations, which needs no permission to read the file.
    Describe,
}

impl NameNodeCall<'_> {
    pub async fn get_block_locations(
        &self,
        call: wire::GetBlockLocationsRequestProto,
    ) -> Outcome<wire::GetBlockLocationsResponseProto> {
        let (Ok(offset), Ok(length)) = (u64::try_from(call.offset), u64::try_from(call.length))
        else {
            let message = format!("{}: an offset or a length cannot be negative", call.path);
            return Err(Exception::new(class::ILLEGAL_ARGUMENT, message));
        };
        // Even an empty range gets the block that it lies in.
        let range = offset..offset + length.max(1);
        let (_, blocks) = self.locate(&call.path, 0, range, Purpose::Read).await?;
        Ok(wire::GetBlockLocationsResponseProto { blocks: Some(blocks) })
    }

    /// The data nodes verify the reported replicas, so a reader's report alone marks none corrupt.
    pub async fn report_bad_blocks(
        &self,
        call: wire::ReportBadBlocksRequestProto,
    ) -> Outcome<wire::Empty> {
        for bad in call.blocks {
            let block = Some(convert::block_from(&bad.block, self.cluster())?);
            let nodes = bad.nodes.iter().map(|node| convert::node_id_from(&node.endpoint));
            self.ask(Suspect { block, nodes: nodes.collect::<Result<_>>()?, wait: false }).await?;
        }
        Ok(wire::Empty {})
    }

    /// The status with all of a file's blocks, unless the file has just been deleted.
    pub(super) async fn with_blocks(
        &self,
        path: &str,
        status: FileStatus,
        purpose: Purpose,
    ) -> Result<Option<wire::HdfsFileStatusProto>> {
        if status.is_directory || !status.link.is_empty() {
            return Ok(Some(convert::status(status)));
        }
        let pinned = path_in_snapshot(&status);
        let path = pinned.as_deref().unwrap_or(path);
        let found = if_present(self.locate(path, status.id, 0..u64::MAX, purpose).await)?;
        Ok(found.map(|(status, blocks)| wire::HdfsFileStatusProto {
            blocks: Some(blocks),
            ..convert::status(status)
        }))
    }

    async fn locate(
        &self,
        path: &str,
        file: u64,
        range: Range<u64>,
        purpose: Purpose,
    ) -> Result<(FileStatus, wire::LocatedBlocksProto)> {
        let page = |path: &str, file, range: Range<u64>| {
            self.ask(LocateBlocks {
                path: path.to_owned(),
                file,
                offset: range.start,
                length: range.end - range.start,
                metadata_only: purpose == Purpose::Describe,
            })
        };
        let mut found = page(path, file, range.clone()).await?;
        reserve_for(&found.blocks).await?;
        let id = found.status.as_ref().map_or(file, |status| status.id);
        let pinned = found.status.as_ref().and_then(path_in_snapshot);
        let path = pinned.as_deref().unwrap_or(path);
        while let Some(reached) = found.blocks.last().map(end)
            && reached < range.end.min(finished_length(&found))
        {
            let next = page(path, id, reached..range.end).await?;
            if next.blocks.first().map_or(finished_length(&next), |first| first.offset) != reached {
                bail!(Busy, "{path} was truncated while its blocks were being listed");
            }
            reserve_for(&next.blocks).await?;
            found.blocks.extend(next.blocks);
            found = FileBlocks { blocks: found.blocks, ..next };
        }

        let length = finished_length(&found);
        let FileBlocks { status, mut blocks, open_block } = found;
        let last = match &open_block {
            Some(open) => Some(open.clone()),
            None if length == 0 => None,
            None => match blocks.last().filter(|last| end(last) == length) {
                Some(last) => Some(last.clone()),
                None => page(path, id, length - 1..length).await?.blocks.pop(),
            },
        };
        let last_is_finished = open_block.is_none() && last.is_some();
        blocks.extend(open_block.filter(|open| {
            open.offset < range.end && range.start < end(open).max(open.offset + 1)
        }));

        let nodes = self.recent_nodes().await?;
        let mut nodes = nodes.iter().filter_map(|health| health.node.as_ref());
        let rack =
            nodes.find(|node| convert::runs_at(node, self.request.peer)).map(|node| &*node.rack);
        let status = status.unwrap_or_default();
        let blocks = wire::LocatedBlocksProto {
            length,
            blocks: blocks
                .into_iter()
                .map(|block| self.for_reader(block, rack))
                .collect::<Result<_>>()?,
            is_open: status.is_open,
            last: last.map(|block| self.for_reader(block, rack)).transpose()?,
            last_is_finished,
        };
        Ok((status, blocks))
    }

    /// Clients read from the first node, so one on their own machine goes first, then their rack.
    fn for_reader(
        &self,
        mut block: LocatedBlock,
        rack: Option<&str>,
    ) -> Result<wire::LocatedBlockProto> {
        let distance = |node: &DataNodeInfo| {
            (!convert::runs_at(node, self.request.peer), rack != Some(&node.rack))
        };
        block.nodes.get_mut(..block.sound as usize).unwrap_or_default().sort_by_key(distance);
        self.located(block, BlockRight::Read)
    }
}

/// A file has the same id in every snapshot, so only this path is sure to lead to the same blocks.
fn path_in_snapshot(status: &FileStatus) -> Option<String> {
    (status.snapshot != 0).then(|| path_by_ids(status.id, status.snapshot))
}

async fn reserve_for(blocks: &[LocatedBlock]) -> Result<()> {
    let descriptions: usize = blocks.iter().map(|block| 1 + block.nodes.len()).sum();
    Reservation::current().grow(descriptions * DESCRIPTION_BYTES).await
}

fn end(located: &LocatedBlock) -> u64 {
    located.offset + located.block.map_or(0, |block| block.length)
}

fn finished_length(found: &FileBlocks) -> u64 {
    match &found.open_block {
        Some(open) => open.offset,
        None => found.status.as_ref().map_or(0, |status| status.length),
    }
}
