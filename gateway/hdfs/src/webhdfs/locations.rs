//! Where a file's blocks are, in the public form and in the one that older Java clients ask for.

use basalt_client::{BlockHolder, BlockLocation};
use basalt_proto::transfer::pool_id;
use serde_json::{Value, json};

use super::exception::Outcome;
use super::{Call, reply};
use crate::reports::rack_path;

impl Call<'_> {
    pub async fn block_locations(&self) -> Outcome {
        let blocks: Vec<_> = self.blocks_in_range().await?.iter().map(block_location).collect();
        reply(json!({ "BlockLocations": { "BlockLocation": blocks } }))
    }

    pub async fn located_blocks(&self, cluster: u64) -> Outcome {
        let blocks = self.blocks_in_range().await?;
        let status = self.files.stat(&self.path).await?;
        let end = status.len().saturating_sub(1)..u64::MAX;
        let last = self.files.block_locations(&self.path, end).await?.pop();
        let open = last.as_ref().filter(|last| last.is_open);
        let located = |block: &BlockLocation| located_block(block, cluster);
        reply(json!({ "LocatedBlocks": {
            "fileLength": open.map_or(status.len(), |open| open.offset),
            "isLastBlockComplete": last.is_some() && open.is_none(),
            "isUnderConstruction": status.is_open(),
            "lastLocatedBlock": last.as_ref().map(located),
            "locatedBlocks": Value::from_iter(blocks.iter().map(located)),
        }}))
    }

    async fn blocks_in_range(&self) -> Outcome<Vec<BlockLocation>> {
        let offset: u64 = self.query.parsed("offset")?.unwrap_or(0);
        // Even an empty range gets the block that it lies in.
        let length = self.query.parsed("length")?.unwrap_or(u64::MAX).max(1);
        Ok(self.files.block_locations(&self.path, offset..offset.saturating_add(length)).await?)
    }
}

fn block_location(block: &BlockLocation) -> Value {
    let each = |part: fn(&BlockHolder) -> String| Value::from_iter(block.holders.iter().map(part));
    json!({
        "cachedHosts": [],
        "corrupt": false,
        "hosts": each(|holder| holder.host.clone()),
        "length": block.length,
        "names": each(|holder| holder.address.to_string()),
        "offset": block.offset,
        "storageTypes": each(|_| "DISK".into()),
        "topologyPaths": each(|holder| format!("{}/{}", rack_path(&holder.rack), holder.address)),
    })
}

fn located_block(block: &BlockLocation, cluster: u64) -> Value {
    json!({
        "block": {
            "blockId": block.id,
            "blockPoolId": pool_id(cluster),
            "generationStamp": block.generation,
            "numBytes": block.length,
        },
        "blockToken": null,
        "cachedLocations": [],
        "isCorrupt": false,
        "locations": Value::from_iter(block.holders.iter().map(data_node)),
        "startOffset": block.offset,
        "storageTypes": vec!["DISK"; block.holders.len()],
    })
}

fn data_node(holder: &BlockHolder) -> Value {
    json!({
        "adminState": "NORMAL",
        "hostName": holder.host,
        "infoPort": holder.http_port,
        "ipAddr": holder.address.ip().to_string(),
        "ipcPort": holder.rpc_port,
        "name": holder.address.to_string(),
        "networkLocation": rack_path(&holder.rack),
        "storageID": format!("{:016x}", holder.id),
        "xferPort": holder.address.port(),
    })
}
