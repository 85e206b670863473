//! Block transfer, to a real data node. An input is a few connections, one after the other.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use basalt_datanode::{Config, DataNode, Options};
use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::node::{Cluster, Member};
use basalt_proto::transfer::*;
use basalt_proto::version::NEWEST;
use tempfile::TempDir;

use crate::protobuf::varint;
use crate::servers::{self, CLUSTER, RUNTIME};

const NEXT_CONNECTION: u8 = 0xFE;
const MOST_CONNECTIONS: usize = 4;
/// Wherever an input has this id, it gets that of a block of its own.
const BLOCK: u64 = 1 << 28;
/// Then the node is replaced, with its files.
const INPUTS_OF_A_NODE: u64 = 2000;
const DATA: &[u8] = b"the bytes of a block";

struct Node {
    role: Arc<DataNode>,
    address: SocketAddr,
    inputs: u64,
    _dir: TempDir,
}

impl Node {
    fn start() -> Self {
        let (dir, (transfer, address)) = (TempDir::new().unwrap(), servers::bind());
        let options = Options {
            authenticator: Default::default(),
            advertised: None,
            known: tokio::sync::watch::channel(Cluster::default().raised_to(NEWEST)).1,
            may_delete: tokio::sync::watch::channel(true).1,
            cluster: CLUSTER,
            me: Member { id: 1, address: "127.0.0.1:1".into() },
            dir: dir.path().into(),
            name_nodes: Vec::new(),
            transfer,
            rpc_port: 0,
            http_port: 0,
        };
        let role = RUNTIME.block_on(DataNode::start(Config::default(), options)).unwrap();
        Self { role, address, inputs: 0, _dir: dir }
    }
}

pub fn run(input: &[u8]) -> bool {
    static NODE: Mutex<Option<Node>> = Mutex::new(None);
    let mut node = NODE.lock().unwrap();
    if let Some(worn) = node.take_if(|node| node.inputs == INPUTS_OF_A_NODE) {
        RUNTIME.block_on(worn.role.stop());
    }
    let node = node.get_or_insert_with(Node::start);
    node.inputs += 1;

    let (mut input, [any, own]) = (input.to_vec(), [BLOCK, BLOCK + node.inputs].map(varint));
    for start in 0..input.len() {
        if input[start..].starts_with(&any) {
            input[start..start + own.len()].copy_from_slice(&own);
        }
    }
    let connections = input.splitn(MOST_CONNECTIONS, |&byte| byte == NEXT_CONNECTION);
    let replies: Vec<_> = connections.flat_map(|it| servers::exchange(node.address, it)).collect();
    crate::contains(&replies, DATA)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (checksum, length) = (Checksum::default(), DATA.len() as u64);
    let caller = |length| {
        let block = Some(Block { id: BLOCK as i64, gen_stamp: 1, length });
        ClientOperationHeaderProto::new(
            CLUSTER,
            &LocatedBlock { block, ..LocatedBlock::default() },
            "",
        )
    };
    let write = |stage: Stage, offset, last| {
        let (mut out, mut sums) = (Vec::new(), Vec::new());
        let write = OpWriteBlockProto {
            caller: caller(offset),
            stage: stage.into(),
            checksum: checksum.into(),
            min_length: offset,
            max_length: offset,
            new_stamp: 2,
            ..OpWriteBlockProto::default()
        };
        Op::Write.put(&write, &mut out);
        checksum.put_sums(DATA, &mut sums);
        Packet { offset, sums: &sums, data: DATA, sync: true, ..Packet::default() }
            .put(0, &mut out);
        Packet { sequence: 1, offset: offset + length, last, ..Packet::default() }.put(0, &mut out);
        out
    };
    let (mut read, mut digest) = (Vec::new(), Vec::new());
    Op::Read
        .put(&OpReadBlockProto { caller: caller(length), length, ..Default::default() }, &mut read);
    Op::Digest.put(
        &OpBlockChecksumProto { access: caller(length).access, ..Default::default() },
        &mut digest,
    );
    let stages = (0..=8).filter_map(|stage| Stage::try_from(stage).ok());
    let seconds = [read, digest].into_iter().chain(stages.map(|stage| write(stage, length, true)));
    let after = |second: Vec<u8>| {
        [true, false]
            .map(|last| [write(Stage::Create, 0, last), second.clone()].join(&NEXT_CONNECTION))
    };
    seconds.flat_map(after).collect()
}
