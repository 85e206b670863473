//! Sets up a chain of data nodes to take a block.

use std::ops::RangeInclusive;

use basalt_proto::block::{DataNodeInfo, LocatedBlock};
use basalt_proto::transfer::*;
use basalt_proto::{Error, ErrorKind, Result, error};

use super::link::{Link, within};
use super::probe;
use crate::Client;

/// Why a pipeline failed, and at which node.
pub(crate) struct Fault {
    pub node: Box<DataNodeInfo>,
    pub cause: Error,
}

impl Fault {
    pub fn at(node: &DataNodeInfo, cause: Error) -> Self {
        let cause = cause.context(format_args!("data node {}", node.transfer_address));
        Self { node: Box::new(node.clone()), cause }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.cause
    }
}

/// A chain of one or more nodes that are ready for packets, and the connection to the first.
pub(crate) struct Chain {
    pub(super) link: Link,
    /// The block, with the generation stamp that its replicas now have.
    pub located: LocatedBlock,
}

impl Chain {
    /// Creates the block's replicas.
    pub async fn create(client: &Client, located: LocatedBlock) -> Result<Self, Fault> {
        let gen_stamp = located.block.unwrap_or_default().gen_stamp;
        Self::resume(client, located, Stage::Create, gen_stamp, 0..=0).await
    }

    /// Opens replicas that have one of `lengths`, and gives them `gen_stamp`.
    pub async fn resume(
        client: &Client,
        located: LocatedBlock,
        stage: Stage,
        gen_stamp: u64,
        lengths: RangeInclusive<u64>,
    ) -> Result<Self, Fault> {
        Self::set_up(client, located, stage, gen_stamp, lengths, None).await
    }

    /// Durably writes a small block with one request.
    pub async fn write_whole(
        client: &Client,
        located: LocatedBlock,
        data: &[u8],
    ) -> Result<(), Fault> {
        let (gen_stamp, mut sums) = (located.block.unwrap_or_default().gen_stamp, Vec::new());
        Checksum::default().put_sums(data, &mut sums);
        let only = Packet { last: true, sync: true, sums: &sums, data, ..Packet::default() };
        let Self { mut link, located: LocatedBlock { nodes, .. } } =
            Self::set_up(client, located, Stage::Create, gen_stamp, 0..=0, Some(only)).await?;
        let time_limit = ack_timeout(nodes.len()).min(client.timeout());
        let ack = within(time_limit, link.inbox.message(&mut link.socket, 0));
        let ack: PipelineAckProto = unless_silent(client, &nodes, ack).await?;
        let checked = ack.check(only.sequence, nodes.len());
        checked.map_err(|(place, cause)| Fault::at(&nodes[place], cause))?;
        link.keep_after_write(client, &nodes[0].transfer_address);
        Ok(())
    }

    /// Sends the request, and a `first` packet without waiting for the answer.
    async fn set_up(
        client: &Client,
        mut located: LocatedBlock,
        stage: Stage,
        gen_stamp: u64,
        lengths: RangeInclusive<u64>,
        first: Option<Packet<'_>>,
    ) -> Result<Self, Fault> {
        let nodes = &located.nodes;
        let target = |node| DatanodeInfoProto::new(node).map_err(|cause| Fault::at(node, cause));
        let write = OpWriteBlockProto {
            caller: client.caller(&located),
            targets: nodes[1..].iter().map(target).collect::<Result<_, _>>()?,
            stage: stage.into(),
            pipeline_size: nodes.len() as u32,
            min_length: *lengths.start(),
            max_length: *lengths.end(),
            new_stamp: gen_stamp,
            checksum: Checksum::default().into(),
            keep_open: Some(true),
        };
        let mut request = Vec::new();
        Op::Write.put(&write, &mut request);
        first.iter().for_each(|packet| packet.put(0, &mut request));

        let time_limit = match stage {
            // The answer may come with the packet's ack.
            _ if first.is_some() => ack_timeout,
            Stage::Create => setup_timeout,
            _ => resume_timeout,
        };
        let setup = Link::start(client, &nodes[0].transfer_address, &request, 0);
        let setup = within(time_limit(nodes.len()).min(client.timeout()), setup);
        let (mut link, response): (_, BlockOpResponseProto) =
            unless_silent(client, nodes, setup).await?;
        if let Err(mut cause) = response.check() {
            if stage == Stage::Create && cause.kind() == ErrorKind::AlreadyExists {
                // A kept connection broke after it had carried this request, which was then repeated.
                cause = error!(Unavailable, "{cause}");
            }
            let blamed =
                write.targets.iter().position(|target| target.name() == response.bad_node());
            return Err(Fault::at(&nodes[blamed.map_or(0, |target| target + 1)], cause));
        }
        located.block.get_or_insert_default().gen_stamp = gen_stamp;
        link.stays_open = response.stays_open();
        Ok(Self { link, located })
    }
}

/// Awaits something from the first of `nodes`, unless one of them stops answering.
async fn unless_silent<T>(
    client: &Client,
    nodes: &[DataNodeInfo],
    answer: impl Future<Output = Result<T>>,
) -> Result<T, Fault> {
    tokio::select! {
        biased;
        answer = answer => answer.map_err(|cause| Fault::at(&nodes[0], cause)),
        fault = probe::watch(client, nodes) => Err(fault),
    }
}
