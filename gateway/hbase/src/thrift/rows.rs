//! Writes a reply of rows, a chunk at a time.

use basalt_budget::{Portion, Sink, chunks};
use basalt_proto::Result;
use basalt_proto::packed::CellRef;
use basalt_proto::table::PackedRow;
use bytes::{BufMut, Bytes};
use futures::Stream;

use super::read::Head;
use super::value::Type;
use super::write::{Kind, Writer};
use crate::tables::Pieces;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// A list of `TCell`.
    Cells,
    /// A list of `TRowResult`, each with a map of its cells.
    Maps,
    /// The same, with a list of `TColumn` in the map's place.
    Lists,
    /// The second interface's list of `TResult`. A row without pieces is an empty result.
    Results,
    /// One such result.
    Result,
}

/// HBase's number for a cell that is not a tombstone.
const PUT: i8 = 4;

pub struct Rows {
    pub rows: Vec<Pieces>,
    /// Whether more cells follow each of the first rows. The others are whole.
    pub partial: Vec<bool>,
    pub shape: Shape,
    /// The share of the budget that counts the rows, or at least keeps the reservation that does.
    pub portion: Portion,
}

impl Rows {
    pub fn new(rows: Vec<Pieces>, shape: Shape, portion: Portion) -> Self {
        Self { rows, partial: Vec::new(), shape, portion }
    }

    pub fn reply(self, head: &Head) -> impl Stream<Item = Result<Bytes>> {
        chunks(move |sink| async move {
            let begin = |sink| Encoder { writer: Writer::begin(head, Kind::Reply), sink, bytes: 0 };
            let mut encoder = begin(Some(&sink));
            if head.dialect.is_framed {
                let mut measure = begin(None);
                measure.all(&self).await;
                encoder.writer.set_frame_length(measure.bytes + measure.writer.out.len());
            }
            encoder.all(&self).await;
            sink.flush(&mut encoder.writer.out).await;
            Ok(())
        })
    }
}

struct Encoder<'a> {
    writer: Writer,
    /// Without a sink, the writer only adds up `bytes`.
    sink: Option<&'a Sink>,
    bytes: usize,
}

impl Encoder<'_> {
    async fn all(&mut self, Rows { rows, partial, shape, .. }: &Rows) {
        let cells = |row: &Pieces| row.iter().map(|piece| piece.count as usize).sum::<usize>();
        if *shape == Shape::Result {
            self.writer.field(0, 0, Type::Struct);
        } else {
            self.writer.field(0, 0, Type::List);
            let items =
                if *shape == Shape::Cells { rows.iter().map(cells).sum() } else { rows.len() };
            self.writer.list(Type::Struct, items);
        }
        for (place, row) in rows.iter().enumerate() {
            match shape {
                Shape::Results | Shape::Result => {
                    self.result(row, cells(row), partial.get(place) == Some(&true)).await
                }
                _ => self.row(row, cells(row), *shape).await,
            }
        }
        self.writer.end_struct();
    }

    async fn result(&mut self, pieces: &[PackedRow], cells: usize, is_partial: bool) {
        if let Some(first) = pieces.first() {
            self.writer.field(0, 1, Type::Bytes);
            self.writer.bytes(&first.key);
        }
        self.writer.field(i16::from(!pieces.is_empty()), 2, Type::List);
        self.writer.list(Type::Struct, cells);
        for piece in pieces {
            for cell in piece.iter() {
                for (id, part) in [(1, cell.family), (2, cell.qualifier)] {
                    self.writer.field(id - 1, id, Type::Bytes);
                    self.writer.bytes(part);
                }
                self.value_and_timestamp(3, cell).await;
                self.writer.field_with(4, 6, &PUT.into());
                self.writer.end_struct();
            }
        }
        let is_stale = false;
        self.writer.field_with(2, 3, &is_stale.into());
        self.writer.field_with(3, 4, &is_partial.into());
        self.writer.end_struct();
    }

    async fn row(&mut self, pieces: &[PackedRow], cells: usize, shape: Shape) {
        let writer = &mut self.writer;
        if shape != Shape::Cells {
            writer.field(0, 1, Type::Bytes);
            writer.bytes(pieces.first().map_or(&[], |first| &first.key));
        }
        match shape {
            Shape::Maps => {
                writer.field(1, 2, Type::Map);
                writer.map([Type::Bytes, Type::Struct], cells);
            }
            Shape::Lists => {
                writer.field(1, 3, Type::List);
                writer.list(Type::Struct, cells);
            }
            _ => {}
        }
        for piece in pieces {
            for cell in piece.iter() {
                match shape {
                    Shape::Maps => self.column(cell),
                    Shape::Lists => {
                        self.writer.field(0, 1, Type::Bytes);
                        self.column(cell);
                        self.writer.field(1, 2, Type::Struct);
                    }
                    _ => {}
                }
                self.value_and_timestamp(1, cell).await;
                self.writer.end_struct();
                if shape == Shape::Lists {
                    self.writer.end_struct();
                }
            }
        }
        if shape != Shape::Cells {
            self.writer.end_struct();
        }
    }

    fn column(&mut self, CellRef { family, qualifier, .. }: CellRef) {
        self.writer.length(family.len() + 1 + qualifier.len());
        [family, b":", qualifier].into_iter().for_each(|part| self.writer.out.put_slice(part));
    }

    /// Writes them as the field `id` and the next.
    async fn value_and_timestamp(
        &mut self,
        id: i16,
        CellRef { value, timestamp, .. }: CellRef<'_>,
    ) {
        let writer = &mut self.writer;
        writer.field(id - 1, id, Type::Bytes);
        writer.length(value.len());
        match self.sink {
            Some(sink) => sink.append(&mut writer.out, value).await,
            None => self.bytes += writer.out.drain(..).len() + value.len(),
        }
        writer.field(id, id + 1, Type::I64);
        writer.number(Type::I64, timestamp);
    }
}

#[cfg(test)]
mod tests {
    use basalt_proto::table::{Cell, Row};
    use futures::TryStreamExt;

    use super::super::read::Dialect;
    use super::super::value::{Fields, Value};
    use super::super::write::message;
    use super::*;

    fn cell(number: usize) -> Cell {
        let (value, timestamp) = (vec![7; number * 5000].into(), number as i64 - 1);
        Cell { family: "f".into(), qualifier: "q".into(), timestamp, value, ..Cell::default() }
    }

    fn as_value(shape: Shape) -> Value {
        let cells =
            (0..20).map(cell).map(|it| Value::record([it.value.into(), it.timestamp.into()]));
        let columns = cells.clone().map(|cell| [Bytes::from("f:q").into(), cell]);
        let columns = match shape {
            Shape::Cells => return Value::records(cells),
            Shape::Maps => (2, Value::Map([Type::Bytes, Type::Struct], columns.collect())),
            Shape::Lists => (3, Value::records(columns.map(Value::record))),
            Shape::Results => return Value::records([as_value(Shape::Result)]),
            Shape::Result => {
                let column = |it: Cell| {
                    let values = [
                        it.family.into(),
                        it.qualifier.into(),
                        it.value.into(),
                        it.timestamp.into(),
                        PUT.into(),
                    ];
                    Value::Struct(Fields([1, 2, 3, 4, 6].into_iter().zip(values).collect()))
                };
                let columns = Value::records((0..20).map(cell).map(column));
                return Value::record([
                    Bytes::from("r").into(),
                    columns,
                    false.into(),
                    false.into(),
                ]);
            }
        };
        Value::records([Value::Struct(Fields(vec![(1, Bytes::from("r").into()), columns]))])
    }

    #[tokio::test]
    async fn streamed_rows_are_what_their_value_would_be_in_every_dialect() {
        let piece = |numbers: std::ops::Range<usize>| {
            Row { key: "r".into(), cells: numbers.map(cell).collect() }.pack()
        };
        for (is_framed, is_compact) in [(false, false), (false, true), (true, false), (true, true)]
        {
            let dialect = Dialect { is_framed, is_compact };
            let head = Head { dialect, method: "get".into(), sequence: 9 };
            for shape in [Shape::Cells, Shape::Maps, Shape::Lists, Shape::Results, Shape::Result] {
                let rows = vec![vec![piece(0..3), piece(3..20)]];
                let reply = Rows::new(rows, shape, Portion::default()).reply(&head);
                let chunks: Vec<_> = reply.try_collect().await.unwrap();
                let whole = message(&head, Kind::Reply, &Fields(vec![(0, as_value(shape))]));
                assert!(chunks.len() > 1 && chunks.concat() == whole, "{dialect:?}");
            }
        }
    }
}
