//! Writes rows in JSON, XML or protobuf, a chunk at a time.

use std::io::Write;

use axum::response::{IntoResponse, Response};
use basalt_budget::{Portion, SMALL_BYTES, Sink, chunks};
use basalt_http::replies::streamed;
use basalt_proto::packed::CellRef;
use basalt_proto::table::PackedRow;
use basalt_proto::{Result, bail};
use base64::Engine;
use bytes::{BufMut, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};

use super::document::BASE64;
use super::media::{BINARY, Format, Media};
use super::{Outcome, xml};
use crate::cursor::Cursor;
use crate::tables::Pieces;

/// A scan in protobuf is a series of frames, each after its length in two bytes. Java's readers take
/// that to be signed, so only a frame of one cell is longer than this.
const FRAME_BYTES: usize = i16::MAX as usize;

/// `portion` counts the rows, or at least keeps the reservation that does.
pub async fn reply(media: Media, rows: Vec<Pieces>, portion: Portion) -> Outcome {
    let reservation = portion.reservation().clone();
    let mut text = chunks(move |sink| async move {
        let (mut writer, _portion) = (Writer::new(media.format, sink), portion);
        for row in rows {
            writer.row(&row).await;
        }
        writer.finish().await;
        Ok(())
    });
    let first = text.try_next().await?.unwrap_or_default();
    // Only the last chunk is short.
    Ok(match first.len() {
        ..=SMALL_BYTES => media.reply(first),
        _ => media.reply(streamed(reservation, stream::iter([Ok(first)]).chain(text))),
    })
}

pub fn bare_value(cell: CellRef) -> Response {
    // A slice would keep the other cells in memory.
    let value = BINARY.reply(Bytes::copy_from_slice(cell.value));
    ([("x-timestamp", cell.timestamp.to_string())], value).into_response()
}

/// How a scan is laid out in one reply.
pub struct Layout {
    pub media: Media,
    /// The most cells in one result.
    pub batch: usize,
    /// The most results.
    pub limit: usize,
    /// Whether protobuf is in frames.
    pub has_frames: bool,
}

/// Returns `None` if there is no row. A failure after the first row drops the connection, leaving
/// the reply incomplete.
pub async fn stream(mut cursor: Cursor, layout: Layout) -> Outcome<Option<Response>> {
    let Layout { media, batch, mut limit, has_frames } = layout;
    let has_frames = has_frames && media.format == Format::Protobuf;
    let Some(first) = cursor.next(batch).await? else { return Ok(None) };
    if has_frames {
        cells(&first).try_for_each(|cell| check_fits_frame(key(&first), cell))?;
    }
    let reservation = cursor.reservation().clone();
    let text = chunks(move |sink| async move {
        let (mut writer, mut next) = (Writer::new(media.format, sink), Some(first));
        while let Some(row) = next {
            match has_frames {
                true => writer.frames(&row).await?,
                false => writer.row(&row).await,
            }
            drop(row);
            if !cursor.has_row() {
                // The next row may be long in coming.
                writer.sink.flush(&mut writer.out).await;
            }
            drop(cursor.take_given());
            limit = limit.saturating_sub(1);
            next = if limit > 0 { cursor.next(batch).await? } else { None };
        }
        writer.finish().await;
        Ok(())
    });
    Ok(Some(media.reply(streamed(reservation, text))))
}

fn key(pieces: &[PackedRow]) -> &[u8] {
    pieces.first().map_or(&[], |first| &first.key)
}

fn cells(pieces: &[PackedRow]) -> impl Iterator<Item = CellRef<'_>> {
    pieces.iter().flat_map(PackedRow::iter)
}

/// What JSON or XML puts around the parts of a set of rows.
struct Markup {
    start: &'static str,
    separator: &'static str,
    before_key: &'static str,
    after_key: &'static str,
    before_column: &'static str,
    before_timestamp: &'static str,
    before_value: &'static str,
    cell_end: &'static str,
    row_end: &'static str,
    end: &'static str,
}

const JSON: Markup = Markup {
    start: r#"{"Row":["#,
    separator: ",",
    before_key: r#"{"key":""#,
    after_key: r#"","Cell":["#,
    before_column: r#"{"column":""#,
    before_timestamp: r#"","timestamp":"#,
    before_value: r#","$":""#,
    cell_end: r#""}"#,
    row_end: "]}",
    end: "]}",
};

const XML: Markup = Markup {
    start: "<CellSet>",
    separator: "",
    before_key: r#"<Row key=""#,
    after_key: r#"">"#,
    before_column: r#"<Cell column=""#,
    before_timestamp: r#"" timestamp=""#,
    before_value: r#"">"#,
    cell_end: "</Cell>",
    row_end: "</Row>",
    end: "</CellSet>",
};

struct Writer {
    /// Protobuf has none.
    markup: Option<&'static Markup>,
    sink: Sink,
    out: Vec<u8>,
    has_rows: bool,
}

impl Writer {
    fn new(format: Format, sink: Sink) -> Self {
        let (markup, declaration) = match format {
            Format::Json => (Some(&JSON), ""),
            Format::Xml => (Some(&XML), xml::DECLARATION),
            _ => (None, ""),
        };
        let out = [declaration, markup.map_or("", |it| it.start)].concat().into();
        Self { markup, sink, out, has_rows: false }
    }

    async fn row(&mut self, pieces: &[PackedRow]) {
        match self.markup {
            Some(markup) => self.marked_up(markup, pieces).await,
            None => {
                let cell_bytes = cells(pieces).map(|cell| field_length(cell_length(cell))).sum();
                self.begin_message(key(pieces), cell_bytes);
                for piece in pieces {
                    for cell in piece.iter() {
                        self.cell_message(cell).await;
                    }
                }
            }
        }
    }

    async fn marked_up(&mut self, markup: &Markup, pieces: &[PackedRow]) {
        let Self { sink, out, has_rows, .. } = self;
        let separator = |after_one| if after_one { markup.separator } else { "" };
        out.extend(separator(std::mem::replace(has_rows, true)).as_bytes());
        out.extend(markup.before_key.as_bytes());
        base64(out, key(pieces));
        out.extend(markup.after_key.as_bytes());
        let (mut column, mut has_cells) = (Vec::new(), false);
        for piece in pieces {
            for cell in piece.iter() {
                column.clear();
                put_column(&mut column, cell);
                out.extend(separator(std::mem::replace(&mut has_cells, true)).as_bytes());
                out.extend(markup.before_column.as_bytes());
                base64(out, &column);
                write!(out, "{}{}{}", markup.before_timestamp, cell.timestamp, markup.before_value)
                    .expect("a Vec takes all");
                sink.append_with(out, cell.value, base64).await;
                out.extend(markup.cell_end.as_bytes());
            }
        }
        out.extend(markup.row_end.as_bytes());
    }

    /// Writes a row in one frame or, if it is too long for that, in several.
    async fn frames(&mut self, pieces: &[PackedRow]) -> Result<()> {
        let (key, mut frame, mut cell_bytes) = (key(pieces), Vec::new(), 0);
        for piece in pieces {
            for cell in piece.iter() {
                let more = field_length(cell_length(cell));
                if !frame.is_empty() && set_length(key, cell_bytes + more) > FRAME_BYTES {
                    self.frame(key, &mut frame, std::mem::take(&mut cell_bytes)).await;
                }
                check_fits_frame(key, cell)?;
                frame.push(cell);
                cell_bytes += more;
            }
        }
        self.frame(key, &mut frame, cell_bytes).await;
        Ok(())
    }

    async fn frame(&mut self, key: &[u8], cells: &mut Vec<CellRef<'_>>, cell_bytes: usize) {
        self.out.put_u16(set_length(key, cell_bytes) as u16);
        self.begin_message(key, cell_bytes);
        for cell in std::mem::take(cells) {
            self.cell_message(cell).await;
        }
    }

    /// Begins a row of a `CellSet`, whose cells will take `cell_bytes`.
    fn begin_message(&mut self, key: &[u8], cell_bytes: usize) {
        begin_field(&mut self.out, 1, field_length(key.len()) + cell_bytes);
        begin_field(&mut self.out, 1, key.len());
        self.out.put_slice(key);
    }

    async fn cell_message(&mut self, cell: CellRef<'_>) {
        let out = &mut self.out;
        begin_field(out, 2, cell_length(cell));
        begin_field(out, 2, column_length(cell));
        put_column(out, cell);
        encode_key(3, WireType::Varint, out);
        encode_varint(cell.timestamp as u64, out);
        begin_field(out, 4, cell.value.len());
        self.sink.append(out, cell.value).await;
    }

    async fn finish(mut self) {
        self.out.extend(self.markup.map_or("", |it| it.end).as_bytes());
        self.sink.flush(&mut self.out).await;
    }
}

fn base64(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(BASE64.encode(bytes).as_bytes());
}

pub fn put_column(out: &mut Vec<u8>, cell: CellRef) {
    [cell.family, b":", cell.qualifier].into_iter().for_each(|part| out.put_slice(part));
}

fn begin_field(out: &mut Vec<u8>, number: u32, length: usize) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

fn field_length(content: usize) -> usize {
    1 + encoded_len_varint(content as u64) + content
}

fn column_length(cell: CellRef) -> usize {
    cell.family.len() + 1 + cell.qualifier.len()
}

fn cell_length(cell: CellRef) -> usize {
    let timestamp = 1 + encoded_len_varint(cell.timestamp as u64);
    field_length(column_length(cell)) + timestamp + field_length(cell.value.len())
}

/// The length of a `CellSet` of one row.
fn set_length(key: &[u8], cell_bytes: usize) -> usize {
    field_length(field_length(key.len()) + cell_bytes)
}

/// HBase lets the length overflow, which garbles the rest of its reply.
fn check_fits_frame(key: &[u8], cell: CellRef) -> Result<()> {
    if set_length(key, field_length(cell_length(cell))) > u16::MAX.into() {
        let row = key.escape_ascii();
        bail!(InvalidArgument, "row {row} has a cell of over 64 KiB: open a scanner for it");
    }
    Ok(())
}
