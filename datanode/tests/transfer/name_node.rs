//! A name node with one file, which places every block on all nodes that are not excluded.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use basalt_proto::block::{Block, DataNodeInfo, LocatedBlock, Replica};
use basalt_proto::namenode::*;
use basalt_proto::rpc::{self, Empty, Header, Service};
use basalt_proto::{Result, bail};
use parking_lot::Mutex;

/// Small, so that readers have to page.
const PAGE_BLOCKS: usize = 2;

#[derive(Default)]
pub struct MockNameNode(pub Mutex<State>);

#[derive(Default)]
pub struct State {
    pub nodes: BTreeMap<u64, DataNodeInfo>,
    /// Transfer addresses that are given out in place of these nodes' own.
    pub detours: HashMap<u64, String>,
    pub blocks: Vec<LocatedBlock>,
    pub reported: HashMap<u64, BTreeMap<i64, Replica>>,
    pub orders: HashMap<u64, DataNodeCommands>,
    /// How many full block reports were asked for because of a gap in a node's heartbeats.
    pub gaps: usize,
    sequences: HashMap<u64, (u64, u64)>,
    pub abandoned_blocks: usize,
    pub abandoned: bool,
    pub suspects: Vec<Suspect>,
    pub lookups: usize,
    /// The file is deleted once it has been looked up this often.
    pub last_lookup: Option<usize>,
    status: FileStatus,
    last_id: i64,
}

impl State {
    fn finish(&mut self, block: Option<Block>) {
        if let Some(open) = self.blocks.last_mut().filter(|last| last.open) {
            let block = block.expect("the open block is finished");
            assert!(block.length > 0 && block.id == open.block.unwrap().id);
            (open.block, open.open) = (Some(block), false);
            self.status.length += block.length;
        }
    }

    fn detoured(&self, node: &DataNodeInfo) -> DataNodeInfo {
        let address = self.detours.get(&node.id).unwrap_or(&node.transfer_address);
        DataNodeInfo { transfer_address: address.clone(), ..node.clone() }
    }

    fn hear(&mut self, heartbeat: Heartbeat) -> DataNodeCommands {
        let node = heartbeat.node.unwrap();
        let id = node.id;
        self.nodes.insert(id, node);
        let held = self.reported.entry(id).or_default();
        held.retain(|id, _| !heartbeat.report_starts && !heartbeat.removed.contains(id));
        held.extend(heartbeat.replicas.iter().map(|replica| (replica.block.unwrap().id, *replica)));
        let last = self.sequences.insert(id, (heartbeat.run, heartbeat.number));
        let follows =
            last.is_some_and(|last| last.0 == heartbeat.run && last.1 + 1 >= heartbeat.number);
        let is_gap = !follows && !heartbeat.report_starts;
        self.gaps += usize::from(is_gap);
        let orders = self.orders.remove(&id).unwrap_or_default();
        DataNodeCommands { send_full_report: orders.send_full_report || is_gap, ..orders }
    }
}

#[async_trait]
impl Service<NameNode> for MockNameNode {
    async fn serve(&self, _: Header, request: Request) -> Result<Reply> {
        let state = &mut *self.0.lock();
        Ok(match rpc::known(request.op)? {
            Op::Heartbeat(heartbeat) => Reply::of(state.hear(heartbeat)),
            Op::Create(Create { block_size, .. }) => {
                state.blocks.clear();
                state.status =
                    FileStatus { id: 1, block_size, replication: 3, ..FileStatus::default() };
                Reply::of(state.status.clone())
            }
            Op::AddBlock(add) => {
                state.finish(add.previous);
                state.last_id += 1;
                let nodes = state.nodes.values().filter(|node| !add.excluded.contains(&node.id));
                let located = LocatedBlock {
                    block: Some(Block { id: state.last_id, gen_stamp: 1, length: 0 }),
                    offset: state.status.length,
                    nodes: nodes.map(|node| state.detoured(node)).collect(),
                    open: true,
                    ..LocatedBlock::default()
                };
                state.blocks.push(located.clone());
                Reply::of(located)
            }
            Op::AbandonBlock(_) => {
                assert!(state.blocks.pop().unwrap().open);
                state.abandoned_blocks += 1;
                Reply::of(Empty {})
            }
            Op::Complete(complete) => {
                state.finish(complete.last);
                Reply::of(state.status.clone())
            }
            Op::Abandon(_) => {
                state.abandoned = true;
                Reply::of(Empty {})
            }
            Op::LocateBlocks(locate) => {
                if state.last_lookup == Some(state.lookups) {
                    bail!(NotFound, "the file has been deleted");
                }
                state.lookups += 1;
                let wanted = |located: &&LocatedBlock| {
                    !located.open && located.offset + located.block.unwrap().length > locate.offset
                };
                Reply::of(FileBlocks {
                    status: Some(state.status.clone()),
                    blocks: state.blocks.iter().filter(wanted).take(PAGE_BLOCKS).cloned().collect(),
                    open_block: state.blocks.last().filter(|last| last.open).cloned(),
                })
            }
            Op::GetHealth(_) => {
                let alive = |node| DataNodeHealth {
                    node: Some(node),
                    alive: true,
                    usage: None,
                    ..Default::default()
                };
                let data_nodes = state.nodes.values().cloned().map(alive).collect();
                Reply::of(Health { data_nodes, ..Health::default() })
            }
            Op::Suspect(suspect) => {
                state.suspects.push(suspect);
                Reply::of(Empty {})
            }
            Op::RenewLease(_) => Reply::of(Empty {}),
            other => bail!(Unsupported, "the mock does not take {other:?}"),
        })
    }
}
