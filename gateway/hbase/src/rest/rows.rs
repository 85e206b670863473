//! Writes rows as JSON, a chunk at a time.

use std::io::Write;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use basalt_budget::{Portion, SMALL_BYTES, Sink, chunks};
use basalt_http::replies::streamed;
use basalt_proto::table::PackedRow;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Call, JSON, Outcome};
use crate::cursor::Cursor;
use crate::tables::Pieces;

impl Call<'_> {
    /// `portion` counts the rows, or at least keeps the reservation that does.
    pub async fn reply_rows(&self, rows: Vec<Pieces>, portion: Portion) -> Outcome {
        self.accepts_json()?;
        let reservation = portion.reservation().clone();
        let mut text = chunks(|sink| async move {
            let (mut writer, _portion) = (Writer::new(sink), portion);
            for row in rows {
                writer.row(&row).await;
            }
            writer.finish().await;
            Ok(())
        });
        let first = text.try_next().await?.unwrap_or_default();
        // Only the last chunk is short.
        Ok(json(match first.len() {
            ..=SMALL_BYTES => first.into(),
            _ => streamed(reservation, stream::iter([Ok(first)]).chain(text)),
        }))
    }

    /// Returns `None` if there is no row. A failure after the first row drops the connection,
    /// leaving the JSON incomplete.
    pub async fn stream(&self, mut cursor: Cursor, batch: usize) -> Outcome<Option<Response>> {
        self.accepts_json()?;
        let Some(first) = cursor.next(batch).await? else { return Ok(None) };
        let reservation = cursor.reservation().clone();
        let text = chunks(move |sink| async move {
            let (mut writer, mut next) = (Writer::new(sink), Some(first));
            while let Some(row) = next {
                writer.row(&row).await;
                drop(row);
                if !cursor.has_row() {
                    // The next row may be long in coming.
                    writer.sink.flush(&mut writer.out).await;
                }
                drop(cursor.take_given());
                next = cursor.next(batch).await?;
            }
            writer.finish().await;
            Ok(())
        });
        Ok(Some(json(streamed(reservation, text))))
    }
}

fn json(body: Body) -> Response {
    ([(CONTENT_TYPE, JSON)], body).into_response()
}

struct Writer {
    sink: Sink,
    out: Vec<u8>,
    has_rows: bool,
}

impl Writer {
    fn new(sink: Sink) -> Self {
        Self { sink, out: br#"{"Row":["#.into(), has_rows: false }
    }

    async fn row(&mut self, pieces: &[PackedRow]) {
        let Self { sink, out, has_rows } = self;
        out.extend(std::mem::replace(has_rows, true).then_some(b','));
        out.extend(br#"{"key":""#);
        base64(out, pieces.first().map_or(&[], |first| &first.key));
        out.extend(br#"","Cell":["#);
        let (mut column, mut has_cells) = (Vec::new(), false);
        for piece in pieces {
            for cell in piece.iter() {
                column.clear();
                for part in [cell.family, b":", cell.qualifier] {
                    column.extend_from_slice(part);
                }
                out.extend(std::mem::replace(&mut has_cells, true).then_some(b','));
                out.extend(br#"{"column":""#);
                base64(out, &column);
                write!(out, r#"","timestamp":{},"$":""#, cell.timestamp).expect("a Vec takes all");
                sink.append_with(out, cell.value, base64).await;
                out.extend(br#""}"#);
            }
        }
        out.extend(b"]}");
    }

    async fn finish(mut self) {
        self.out.extend(b"]}");
        self.sink.flush(&mut self.out).await;
    }
}

fn base64(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(STANDARD.encode(bytes).as_bytes());
}
