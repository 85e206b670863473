//! Frames: a big-endian length, then messages that each have a varint length of their own.

use basalt_rpc::multiplex::{self, Reply};
use bytes::{BufMut, Bytes};
use prost::Message;

use crate::ipc::exception::{Exception, Outcome, class};
use crate::ipc::wire::{Fault, RpcRequestHeaderProto, RpcResponseHeaderProto, Verdict};

pub const MAGIC: &[u8; 4] = b"hrpc";
pub const VERSION: u8 = 9;

pub fn reply(request: &RpcRequestHeaderProto, outcome: Outcome<Vec<u8>>) -> Reply {
    let mut header = RpcResponseHeaderProto {
        call: request.call as u32,
        version: Some(VERSION.into()),
        client: Some(request.client.clone()),
        attempt: request.attempt,
        ..RpcResponseHeaderProto::default()
    };
    let result = outcome.unwrap_or_else(|exception| {
        header.set_verdict(if exception.is_fatal() { Verdict::Fatal } else { Verdict::Error });
        header.set_fault(exception.fault);
        header.exception_class = Some(exception.class.to_owned());
        header.message = Some(exception.message);
        Vec::new()
    });
    let is_last = header.verdict() == Verdict::Fatal;
    let header_length = header.encoded_len();
    let header_bytes = prost::length_delimiter_len(header_length) + header_length;
    let mut bytes = Vec::with_capacity(size_of::<u32>() + header_bytes);
    bytes.put_u32((header_bytes + result.len()) as u32);
    prost::encoding::encode_varint(header_length as u64, &mut bytes);
    header.encode_raw(&mut bytes);
    Reply { bytes, tail: result, is_last, ..Reply::default() }
}

/// Builds the reply for a browser or a WebHDFS client that has connected to this port.
pub fn reply_to_http() -> Reply {
    let line = "This is Basalt's Hadoop RPC port, for hdfs:// addresses. \
                    WebHDFS is on its HTTP port, 9870 by default.\n";
    let head = "HTTP/1.1 404 Not Found\r\nContent-Type: text/plain\r\nConnection: close";
    let page = format!("{head}\r\nContent-Length: {}\r\n\r\n{line}", line.len());
    Reply { bytes: page.into(), is_last: true, ..Reply::default() }
}

/// Takes the next message off the front of a frame.
pub fn take_message<M: Message + Default>(frame: &mut Bytes, what: &str) -> Outcome<M> {
    multiplex::take_message(frame).map_err(|cause| {
        Exception::of_rpc(Fault::Undecodable, class::RPC_SERVER, format!("bad {what}: {cause}"))
    })
}

pub fn bad_header(message: impl ToString) -> Exception {
    Exception::of_rpc(Fault::BadHeader, class::RPC_SERVER, message)
}
