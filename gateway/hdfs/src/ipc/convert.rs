//! Statuses, blocks and nodes, between Basalt's messages and Hadoop's.

use std::net::{IpAddr, SocketAddr};

use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock};
use basalt_proto::namenode::FileStatus;
use basalt_proto::transfer::{self, DatanodeIdProto, ExtendedBlockProto, TokenProto, pool_id};
use basalt_proto::{Result, bail, error};

use super::wire;
use crate::names;
use crate::reports::{rack_path, storage_id};

const HAS_ACL: u32 = 1;
const IS_SNAPSHOTTABLE: u32 = 8;
/// The mode bit in which clients older than Hadoop 3 look for the ACL flag.
const MODE_HAS_ACL: u32 = 1 << 12;

/// Converts a status, leaving its name empty. Only a directory listing's entries have names.
pub fn status(status: FileStatus) -> wire::HdfsFileStatusProto {
    let link =
        (!status.link.is_empty()).then(|| names::shown_target(&status.link).into_owned().into());
    let kind = match link {
        Some(_) => wire::Kind::Link,
        None if status.is_directory => wire::Kind::Directory,
        None => wire::Kind::File,
    };
    wire::HdfsFileStatusProto {
        kind: kind.into(),
        name: Default::default(),
        length: status.length,
        mode: mode(&status),
        owner: status.owner,
        group: status.group,
        modified_ms: status.modified_ms,
        accessed_ms: status.accessed_ms,
        replication: Some(status.replication),
        block_size: Some(status.block_size),
        link,
        blocks: None,
        id: Some(status.id),
        entries: Some(status.entries.try_into().unwrap_or(i32::MAX)),
        flags: Some(
            u32::from(status.has_acl) * HAS_ACL
                + u32::from(status.is_snapshottable) * IS_SNAPSHOTTABLE,
        ),
    }
}

fn mode(status: &FileStatus) -> wire::FsPermissionProto {
    wire::FsPermissionProto { bits: status.mode | if status.has_acl { MODE_HAS_ACL } else { 0 } }
}

/// The permissions and the sticky bit, which are all that HDFS keeps of a mode.
pub fn mode_from(mode: wire::FsPermissionProto) -> u32 {
    mode.bits & 0o1777
}

pub fn located_block(located: LocatedBlock, cluster: u64) -> Result<wire::LocatedBlockProto> {
    let LocatedBlock { block, offset, nodes, token, sound, damaged, .. } = located;
    let Block { id, gen_stamp, length } = block.unwrap_or_default();
    Ok(wire::LocatedBlockProto {
        block: ExtendedBlockProto { pool: pool_id(cluster), id, gen_stamp, length: Some(length) },
        offset,
        corrupt: sound == 0 && damaged > 0,
        token: TokenProto { identifier: token, ..TokenProto::default() },
        cached: vec![false; nodes.len()],
        media: vec![wire::Medium::Disk.into(); nodes.len()],
        storages: nodes.iter().map(|node| storage_id(node.id)).collect(),
        nodes: nodes.iter().map(node).collect::<Result<_>>()?,
    })
}

pub fn block_from(block: &ExtendedBlockProto, cluster: u64) -> Result<Block> {
    let ours = pool_id(cluster);
    if block.pool != ours {
        bail!(WrongCluster, "this cluster's block pool is {ours}, not {:?}", block.pool);
    }
    Ok(Block { id: block.id, gen_stamp: block.gen_stamp, length: block.length() })
}

pub fn node(node: &DataNodeInfo) -> Result<wire::DatanodeInfoProto> {
    // Schedulers match this against their own hosts' names.
    let host = node.address.rsplit_once(':').map_or(&*node.address, |(host, _)| host);
    let endpoint = DatanodeIdProto {
        host: host.trim_matches(['[', ']']).to_owned(),
        rpc_port: node.rpc_port,
        http_port: node.http_port,
        ..transfer::DatanodeInfoProto::new(node)?.endpoint
    };
    let rack = Some(rack_path(&node.rack));
    Ok(wire::DatanodeInfoProto { endpoint, rack, ..wire::DatanodeInfoProto::default() })
}

pub fn node_id_from(endpoint: &DatanodeIdProto) -> Result<u64> {
    u64::from_str_radix(&endpoint.uuid, 16)
        .map_err(|_| error!(InvalidArgument, "{:?} is not the id of a data node", endpoint.uuid))
}

pub fn node_ids_from(targets: &[transfer::DatanodeInfoProto]) -> Result<Vec<u64>> {
    targets.iter().map(|target| node_id_from(&target.endpoint)).collect()
}

pub fn runs_at(node: &DataNodeInfo, ip: IpAddr) -> bool {
    node.transfer_address.parse().is_ok_and(|address: SocketAddr| address.ip() == ip)
}
