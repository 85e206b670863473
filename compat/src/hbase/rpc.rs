//! One call: its arguments and cells, and its reply with the cells that go back.

use std::sync::Arc;
use std::time::Duration;

use basalt_client::Client;
use basalt_proto::rpc::RETRY_WINDOW;
use basalt_proto::table::PackedRow;
use basalt_proto::{Result, bail};
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::exception::{Exception, Outcome, class};
use super::wire::{CellBlock, ReplyHeader, RequestHeader, RowResult};
use super::{cells, decode};
use crate::net::{self, Reply};

/// The id of a reply to the connection as a whole.
pub const NO_CALL: u32 = u32::MAX;

/// Each connection is to one of these.
#[derive(Clone, Copy)]
pub enum ServiceName {
    Rows,
    Regions,
    Master,
    Registry,
}

impl ServiceName {
    pub fn parse(name: &str) -> Outcome<Self> {
        Ok(match name {
            "ClientService" => Self::Rows,
            "AdminService" => Self::Regions,
            "MasterService" => Self::Master,
            "ClientMetaService" => Self::Registry,
            _ => {
                return Err(Exception::new(
                    class::FATAL,
                    format_args!("Basalt does not serve {name:?}"),
                ));
            }
        })
    }
}

pub struct Request {
    /// It acts as the connection's user.
    pub client: Arc<Client>,
    pub method: String,
    pub cells: Bytes,
    id: u32,
    arguments: Bytes,
    deadline: Instant,
    /// The reply's cell block, if the client reads those.
    block: Option<Mutex<Vec<u8>>>,
    unsent: Arc<Semaphore>,
    held: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Request {
    pub fn parse(
        mut frame: Bytes,
        client: Arc<Client>,
        has_codec: bool,
        unsent: Arc<Semaphore>,
    ) -> Result<Self, String> {
        let header: RequestHeader = net::take_message(&mut frame)?;
        let announced = header.cell_block.unwrap_or_default().length();
        let arguments = match header.has_arguments() {
            // Python's hbase-driver overstates their length. HBase reads to the frame's end.
            true => prost::decode_length_delimiter(&mut frame)
                .map(|length| frame.split_to(length.min(frame.len())))
                .map_err(|cause| cause.to_string())?,
            false => Bytes::new(),
        };
        if frame.len() != announced as usize {
            return Err(format!("a cell block of {announced} bytes has {}", frame.len()));
        }
        let timeout = match header.timeout_ms() {
            0 => RETRY_WINDOW,
            ms => Duration::from_millis(ms.into()).mul_f32(0.95).min(RETRY_WINDOW),
        };
        Ok(Self {
            client,
            id: header.call_id(),
            method: header.method_name.unwrap_or_default(),
            cells: frame,
            arguments,
            deadline: Instant::now() + timeout,
            block: has_codec.then(Mutex::default),
            unsent,
            held: Mutex::default(),
        })
    }

    pub fn arguments<M: Message + Default>(&self) -> Outcome<M> {
        decode::bounded(self.arguments.clone())
    }

    pub fn time_left(&self) -> Result<Duration> {
        match self.deadline.saturating_duration_since(Instant::now()) {
            Duration::ZERO => bail!(TimedOut, "the call took longer than its caller waits"),
            left => Ok(left),
        }
    }

    /// Counts `bytes` of the reply until that is written.
    pub fn hold(&self, bytes: usize) -> Outcome<()> {
        let busy = |_| Exception::new(class::TOO_BUSY, "too many replies are waiting to be read");
        let more = self.unsent.clone().try_acquire_many_owned(bytes as u32).map_err(busy)?;
        self.block.iter().for_each(|block| block.lock().reserve(bytes));
        match &mut *self.held.lock() {
            Some(held) => held.merge(more),
            none => *none = Some(more),
        }
        Ok(())
    }

    pub fn has_cell_block(&self) -> bool {
        self.block.is_some()
    }

    /// Call it for each of a reply's results in their order, which is that of the cell block.
    pub fn result(&self, row: PackedRow) -> RowResult {
        let Some(block) = &self.block else {
            return RowResult { cells: cells::inline(row.unpack()), ..RowResult::default() };
        };
        cells::encode(&row, &mut block.lock());
        RowResult { cell_count: Some(row.count as i32), ..RowResult::default() }
    }

    pub fn reply(self, outcome: Outcome<Vec<u8>>) -> Reply {
        let block = self.block.map(Mutex::into_inner).unwrap_or_default();
        Reply { room: self.held.into_inner(), ..reply(self.id, outcome, block) }
    }
}

/// `outcome` is the result, with its length before it.
pub fn reply(id: u32, outcome: Outcome<Vec<u8>>, mut block: Vec<u8>) -> Reply {
    let mut header = ReplyHeader { call_id: Some(id), ..ReplyHeader::default() };
    let result = outcome.unwrap_or_else(|exception| {
        (header.exception, block) = (Some(exception.thrown()), Vec::new());
        Vec::new()
    });
    header.cell_block =
        (!block.is_empty()).then_some(CellBlock { length: Some(block.len() as u32) });
    let header = header.encode_length_delimited_to_vec();
    let length = (header.len() + result.len() + block.len()) as u32;
    Reply {
        bytes: [&length.to_be_bytes()[..], &header, &result].concat(),
        tail: block,
        ..Reply::default()
    }
}
