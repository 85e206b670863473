//! The operations that are one request and one response.

use std::time::Duration;

use basalt_proto::block::{DataNodeInfo, LocatedBlock};
use basalt_proto::transfer::*;
use basalt_proto::{Result, error};
use prost::Message;

use super::link::{Link, within};
use crate::Client;

/// A digest needs only the stored checksums, so a node that takes longer has stalled.
const DIGEST_PATIENCE: Duration = Duration::from_secs(10);

/// The digest of a finished block, as `node` has it.
pub(crate) async fn digest(
    client: &Client,
    located: &LocatedBlock,
    node: &DataNodeInfo,
    kind: DigestKind,
) -> Result<Digest> {
    let mut access = Caller::new(client.shared.cluster, located, client.holder()).access;
    access.block.length = located.block.map(|block| block.length);
    let options = Some(DigestOptions { kind: Some(kind.into()), stripe_bytes: None });
    let patience = DIGEST_PATIENCE.min(client.timeout() / 3);
    let response = ask(node, Op::Digest, &DigestBlock { access, options }, patience).await?;
    response.digest.ok_or_else(|| error!(Unavailable, "the reply has no checksum"))
}

/// Has `source` copy its replica of an open block to `target`.
pub(crate) async fn transfer(
    client: &Client,
    located: &LocatedBlock,
    source: &DataNodeInfo,
    target: &DataNodeInfo,
) -> Result<()> {
    let caller = Caller::new(client.shared.cluster, located, client.holder());
    let transfer = TransferBlock { caller, targets: vec![Target::new(target)?] };
    ask(source, Op::Transfer, &transfer, client.timeout()).await.map(drop)
}

async fn ask(
    node: &DataNodeInfo,
    op: Op,
    message: &impl Message,
    patience: Duration,
) -> Result<Response> {
    let mut request = Vec::new();
    op.put(message, &mut request);
    let asked = within(patience, async {
        let response: Response =
            Link::connect(&node.transfer_address).await?.ask(&request, 0).await?;
        response.check().map(|()| response)
    });
    asked.await.map_err(|cause| cause.context(format_args!("data node {}", node.transfer_address)))
}
