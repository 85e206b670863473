//! Sets up the pipeline of a block that an append has reopened.

use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock};
use basalt_proto::namenode::{ChooseReplacements, GetHealth, NewStamp, UpdatePipeline};
use basalt_proto::{Error, ErrorKind, Result, error};

use super::streamer::fewest_nodes;
use crate::Client;
use crate::block::{self, Pipeline};
use crate::calls::Retry;

pub(super) struct Reopened<'a> {
    pub client: &'a Client,
    pub file: u64,
    pub replication: u32,
    /// With its holders, and the stamp and length with which it was finished.
    pub located: LocatedBlock,
}

impl Reopened<'_> {
    /// The block gets a new stamp, so a holder that is left out has a stale replica. The name node
    /// hears of that before any byte is sent.
    pub async fn pipeline(&self) -> Result<Pipeline> {
        let mut retry = Retry::new(self.client);
        let (pipeline, members) = loop {
            match self.set_up().await {
                Ok(ready) => break ready,
                Err(failure) => retry.after(failure).await?,
            }
        };
        let update = UpdatePipeline {
            holder: self.holder(),
            old: self.located.block,
            new: Some(pipeline.block()),
            nodes: members.iter().map(|node| node.id).collect(),
        };
        self.client.change(update).await?;
        Ok(pipeline)
    }

    /// Starts with all holders, and drops each that fails.
    async fn set_up(&self) -> Result<(Pipeline, Vec<DataNodeInfo>)> {
        let (mut members, mut excluded) = (self.located.clone(), Vec::new());
        let mut failure = error!(Unavailable, "no data node has reported the last block");
        while !members.nodes.is_empty() {
            if members.nodes.len() == 1 && self.needs_two_nodes().await? {
                let recruit = self.recruit(&members, &mut excluded, failure).await?;
                members.nodes.push(recruit);
            }
            let fresh = NewStamp { holder: self.holder(), block: members.block };
            let fresh = self.client.change(fresh).await?;
            let Block { stamp, .. } = fresh.block.unwrap_or_default();
            members.token = fresh.token;
            let fault = match Pipeline::append(self.client, &members, stamp).await {
                Ok(pipeline) => return Ok((pipeline, members.nodes)),
                Err(fault) if fault.cause.kind() == ErrorKind::Fenced => return Err(fault.into()),
                Err(fault) => fault,
            };
            members.nodes.retain(|node| node.id != fault.node);
            excluded.push(fault.node);
            failure = fault.cause;
        }
        Err(failure)
    }

    async fn needs_two_nodes(&self) -> Result<bool> {
        if self.replication == 1 {
            return Ok(false);
        }
        let enrolled = self.client.ask(GetHealth {}).await?.data_nodes.len();
        Ok(fewest_nodes(enrolled, self.replication) > 1)
    }

    /// A node that has been given a copy by the only member.
    async fn recruit(
        &self,
        members: &LocatedBlock,
        excluded: &mut Vec<u64>,
        mut failure: Error,
    ) -> Result<DataNodeInfo> {
        let source = &members.nodes[0];
        loop {
            let choose = ChooseReplacements {
                file: self.file,
                holder: self.holder(),
                block: members.block,
                existing: vec![source.id],
                excluded: excluded.clone(),
                count: 1,
            };
            let mut chosen = self.client.ask(choose).await?.nodes.into_iter();
            let Some(node) = chosen.find(|node| node.id != source.id) else {
                return Err(match excluded.is_empty() {
                    true => error!(Unavailable, "no second data node can take the last block"),
                    false => failure.context("no second data node can take the last block"),
                });
            };
            match block::transfer(self.client, members, source, &node).await {
                // If it has one from an earlier attempt, setting it up shows whether that is whole.
                Err(cause) if cause.kind() != ErrorKind::AlreadyExists => failure = cause,
                _ => return Ok(node),
            }
            excluded.push(node.id);
        }
    }

    fn holder(&self) -> String {
        self.client.holder().to_owned()
    }
}
