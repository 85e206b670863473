//! One call: its arguments and cells, and its reply with the cells that go back.

use std::sync::Arc;
use std::time::Duration;

use basalt_budget::{CHUNK_BYTES, OTHER_PORTS, Owner, Recipient, Reservation};
use basalt_client::Client;
use basalt_proto::rpc::RETRY_WINDOW;
use basalt_proto::table::PackedRow;
use basalt_proto::{Result, bail};
use basalt_rpc::multiplex::{self, Reply};
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;

use super::exception::{Exception, Outcome, class};
use super::peer::Peer;
use super::wire::{CellBlockMeta, RequestHeader, ResponseHeader, RowResult};
use super::{cells, decode};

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
    /// A client that acts as the connection's user.
    pub client: Arc<Client>,
    pub method: String,
    pub cells: Bytes,
    pub reservation: Reservation,
    id: u32,
    peer: Peer,
    arguments: Bytes,
    deadline: Instant,
    /// The reply's cell block, if the client reads those.
    block: Option<Mutex<Block>>,
}

/// The start of a reply's cell block, and the rows whose cells follow.
#[derive(Default)]
pub struct Block {
    encoded: Vec<u8>,
    rest: Vec<PackedRow>,
}

impl Request {
    pub fn parse(
        mut frame: Bytes,
        client: Arc<Client>,
        peer: Peer,
        recipient: &Recipient,
        owner: Owner,
    ) -> Result<Self, String> {
        let header: RequestHeader = multiplex::take_message(&mut frame)?;
        let announced = header.cell_block.unwrap_or_default().length();
        let arguments = match header.has_arguments() {
            // Python's hbase-driver overstates the arguments' length. HBase reads to the frame's
            // end.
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
            peer,
            block: peer.reads_cell_block(header.method_name()).then(Mutex::default),
            method: header.method_name.unwrap_or_default(),
            cells: frame,
            arguments,
            deadline: Instant::now() + timeout,
            reservation: recipient.reserve(&OTHER_PORTS, owner, Some(timeout * 3 / 4)),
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

    /// Reserves memory for the copy that a client without cell blocks is sent. The rows themselves
    /// are counted as they are read.
    pub async fn reserve_for_copy(&self, weight: usize) -> Result<()> {
        if self.has_cell_block() { Ok(()) } else { self.reservation.grow(weight).await }
    }

    pub fn has_cell_block(&self) -> bool {
        self.block.is_some()
    }

    /// Call it for each of a reply's results in their order, which is that of the cell block.
    pub fn result(&self, row: PackedRow) -> RowResult {
        let Some(block) = &self.block else {
            return RowResult { cells: cells::inline(row.unpack()), ..RowResult::default() };
        };
        let (cell_count, weight) = (Some(row.count as i32), cells::row_weight(&row));
        let Block { encoded, rest } = &mut *block.lock();
        if rest.is_empty() && encoded.len() + weight <= CHUNK_BYTES {
            encoded.reserve(weight);
            cells::encode(&row, encoded);
        } else {
            rest.push(row);
        }
        RowResult { cell_count, ..RowResult::default() }
    }

    pub fn reply(self, outcome: Outcome<Vec<u8>>) -> Reply {
        let outcome = outcome.map_err(|exception| self.peer.adapt(exception));
        let block = self.block.map(Mutex::into_inner).unwrap_or_default();
        let rows = block.rest.iter().map(|row| row.key.len() + row.cells.len());
        let cells = block.encoded.len() + rows.sum::<usize>();
        self.reservation.settle(outcome.as_ref().map_or(0, |result| result.len() + cells));
        Reply { reservation: self.reservation, ..reply(self.id, outcome, block) }
    }
}

/// `outcome` is the result, with its length before it.
pub fn reply(id: u32, outcome: Outcome<Vec<u8>>, mut block: Block) -> Reply {
    let mut header = ResponseHeader { call_id: Some(id), ..ResponseHeader::default() };
    let result = outcome.unwrap_or_else(|exception| {
        (header.exception, block) = (Some(exception.thrown()), Block::default());
        Vec::new()
    });
    let Block { encoded, rest } = block;
    let cells = encoded.len() + rest.iter().map(cells::row_weight).sum::<usize>();
    header.cell_block = (cells > 0).then_some(CellBlockMeta { length: Some(cells as u32) });
    let header = header.encode_length_delimited_to_vec();
    let length = ((header.len() + result.len() + cells) as u32).to_be_bytes();
    let (bytes, tail) = match encoded.is_empty() {
        true => ([&length[..], &header].concat(), result),
        false => ([&length[..], &header, &result].concat(), encoded),
    };
    let rest = (!rest.is_empty()).then(|| cells::stream(rest).boxed());
    Reply { bytes, tail, rest, ..Reply::default() }
}
