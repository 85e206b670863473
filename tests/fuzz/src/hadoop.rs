//! Hadoop RPC. An input is a whole connection, or a method's name on a line and then its arguments.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use basalt_hdfs::ipc::{LocalMember, OpenFile, Options, serve_name_node};
use basalt_proto::Result;

use crate::protobuf::*;
use crate::servers::{self, CLUSTER, StandIn};
use crate::{framed, split_line};

const PREAMBLE: &[u8] = b"hrpc\x09\0\0";
const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
/// As zigzag numbers.
const CONTEXT_CALL: u64 = 5;
const FIRST_CALL: u64 = 0;

static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let options = Options {
        cluster: CLUSTER,
        node: 1,
        superuser: "root".into(),
        authenticator: Default::default(),
    };
    servers::start(|listener| {
        serve_name_node(listener, Arc::new(StandIn), Arc::new(StandIn), options)
    })
});

#[async_trait]
impl LocalMember for StandIn {
    fn is_active(&self) -> bool {
        true
    }

    async fn groups(&self, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn require_superuser(&self, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    async fn open_files(&self, _: &str, _: u64, _: bool) -> Result<Vec<OpenFile>> {
        Ok(Vec::new())
    }

    async fn unreadable_blocks(&self, _: &str, _: i64) -> Result<Vec<(i64, String)>> {
        Ok(Vec::new())
    }
}

pub fn run(input: &[u8]) -> bool {
    if input.starts_with(b"hrpc") {
        return servers::is_understood(*SERVER, input);
    }
    let (method, arguments) = split_line(input);
    servers::is_understood(*SERVER, &connection(method, arguments))
}

fn connection(method: &[u8], arguments: &[u8]) -> Vec<u8> {
    let frame = |call, messages: &[&[u8]]| {
        let header = [number(1, 2), number(3, call), bytes(4, [7; 16])].concat();
        framed(
            &[&header[..]].iter().chain(messages).flat_map(|it| delimited(it)).collect::<Vec<_>>(),
        )
    };
    let context = frame(CONTEXT_CALL, &[&message(2, &[bytes(1, "user")])]);
    let named = [bytes(1, method), bytes(2, PROTOCOL), number(3, 1)].concat();
    [PREAMBLE, &context, &frame(FIRST_CALL, &[&named, arguments])].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let block = |field| message(field, &[bytes(1, "BP-1"), number(2, 1), number(3, 1)]);
    let shapes = [
        vec![bytes(1, "/a"), bytes(2, "/b")],
        vec![bytes(1, "/a"), number(2, 1), number(3, 1)],
        vec![bytes(1, "/a"), message(2, &[number(1, 1)]), bytes(3, "holder"), number(4, 1)],
        vec![bytes(1, "/a"), bytes(2, "holder"), block(3)],
        vec![block(1), bytes(2, "holder")],
    ];
    let mut seeds = vec![connection(b"getFileInfo", &bytes(1, "/a"))];
    for method in methods(include_str!("../../../gateway/hdfs/protos/hadoop_files.proto")) {
        seeds.extend(
            shapes.iter().map(|shape| [method.as_bytes(), b"\n", &shape.concat()].concat()),
        );
    }
    seeds
}
