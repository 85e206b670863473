//! Requests for large replies, spelled out in each protocol.

use anyhow::Result;
use basalt_proto::regionserver::Get;
use basalt_proto::rpc::{Call, Calls, Header, Method, Role};
use basalt_proto::table::Selection;
use prost::Message;
use prost::encoding::{bytes, uint32};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub fn http(target: &str) -> Vec<u8> {
    format!("GET {target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").into()
}

/// The whole of a small reply from REST.
pub async fn fetch(host: &str, target: &str) -> Result<String> {
    let (mut socket, mut reply) = (TcpStream::connect((host, 8080)).await?, String::new());
    socket.write_all(&http(target)).await?;
    socket.read_to_string(&mut reply).await?;
    Ok(reply)
}

/// A protobuf field of bytes, text or a message.
pub fn field(number: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    bytes::encode(number, &value.as_ref().to_vec(), &mut out);
    out
}

pub fn number(number: u32, value: u32) -> Vec<u8> {
    let mut out = Vec::new();
    uint32::encode(number, &value, &mut out);
    out
}

pub fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u32).to_be_bytes(), bytes.as_ref()].concat()
}

/// As Hadoop and HBase frame their messages.
fn frame(messages: &[&[Vec<u8>]]) -> Vec<u8> {
    let delimited = messages.iter().flat_map(|fields| field(1, fields.concat()).split_off(1));
    sized(delimited.collect::<Vec<_>>())
}

pub fn grpc_gets(user: &str, region: u64, row: &'static str, count: u64) -> Vec<u8> {
    let selection = Some(Selection { versions: 1, ..Selection::default() });
    let mut request = Get { row: row.into(), selection }.into_request();
    request.region = region;
    let call = |tag| Call {
        tag,
        role: Role::RegionServer.into(),
        header: Some(Header { principal: user.into(), ..Header::default() }),
        request: request.encode_to_vec().into(),
    };
    [vec![0], sized(Calls { calls: (0..count).map(call).collect() }.encode_to_vec())].concat()
}

pub fn hbase(method: &str, arguments: &[Vec<u8>]) -> Vec<u8> {
    let codec = field(3, "org.apache.hadoop.hbase.codec.KeyValueCodec");
    let greeting = sized([field(2, "ClientService"), codec].concat());
    let call = frame(&[&[number(1, 0), field(3, method), number(4, 1)], arguments]);
    [b"HBas\0\x50".into(), greeting, call].concat()
}

pub fn hadoop(user: &str, method: &str, arguments: &[Vec<u8>], count: u32) -> Vec<u8> {
    // Call ids are zigzag-encoded, and that of the context is -3.
    let header = |id| [number(1, 2), number(3, id), field(4, "")];
    let context = frame(&[&header(5), &[field(2, field(1, user))]]);
    let protocol = field(2, "org.apache.hadoop.hdfs.protocol.ClientProtocol");
    let named = [field(1, method), protocol, number(3, 1)];
    let calls = (0..count).flat_map(|id| frame(&[&header(2 * id), &named, arguments]));
    [b"hrpc\x09\0\0".into(), context, calls.collect()].concat()
}

/// In the binary protocol. Each argument is its type and its value.
pub fn thrift(method: &str, arguments: &[(u8, Vec<u8>)]) -> Vec<u8> {
    let fields =
        (1..).zip(arguments).flat_map(|(id, (of, value))| [&[*of, 0, id], &value[..]].concat());
    [b"\x80\x01\0\x01".into(), sized(method), vec![0; 4], fields.collect(), vec![0]].concat()
}
