//! Scans of Basalt's tables as Arrow batches. A table has no types and no fixed columns, so a
//! [`Layout`] names those to read and says how their bytes are encoded.
//!
//! ```
//! use arrow_array::{Int64Array, RecordBatch, cast::AsArray};
//! use basalt_arrow::{Encoding, Layout};
//! use basalt_client::Scan;
//! use futures::TryStreamExt;
//!
//! # basalt_harness::example(async |client| {
//! let pages = client.create_table("pages", ["stats"]).await?;
//! pages.increment("/home", "stats", "views", 3).await?;
//! pages.put("/new", "stats", "title", "New").await?;
//!
//! let layout = Layout::new()
//!     .key("page", Encoding::Text)
//!     .column("views", "stats", "views", Encoding::Int64);
//! let rows = pages.scan(Scan::all().select(layout.select(&pages.schema().await?)?));
//! let batches: Vec<RecordBatch> = layout.batches(rows, 8192).try_collect().await.unwrap();
//! assert_eq!(batches[0]["views"].as_primitive(), &Int64Array::from(vec![Some(3), None]));
//! # Ok(()) });
//! ```

#![warn(missing_docs)]

mod encoding;

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, Field, SchemaRef};
use basalt_client::{Compare, Filter, Operator, Row, Rows, Schema, Select};
use futures::{Stream, StreamExt, TryStreamExt, stream};

pub use self::encoding::Encoding;

/// A batch ends with the row that takes it past this.
const BATCH_BYTES: usize = 8 << 20;

/// The fields of a batch, and where in a row each comes from.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Layout {
    fields: Vec<Source>,
}

#[derive(Clone, Debug)]
struct Source {
    name: String,
    /// A family and a qualifier, or none for the row's key.
    column: Option<(String, Vec<u8>)>,
    encoding: Encoding,
}

impl Layout {
    /// No fields.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a field for the row's key.
    pub fn key(mut self, name: &str, encoding: Encoding) -> Self {
        self.fields.push(Source { name: name.into(), column: None, encoding });
        self
    }

    /// Adds a field for the newest value of a column. It is null in a row that lacks the column.
    pub fn column(
        mut self,
        name: &str,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        encoding: Encoding,
    ) -> Self {
        let column = Some((family.into(), qualifier.as_ref().into()));
        self.fields.push(Source { name: name.into(), column, encoding });
        self
    }

    /// The schema of its batches.
    pub fn schema(&self) -> SchemaRef {
        let field = |Source { name, column, encoding }: &Source| {
            Field::new(name, encoding.data_type(), column.is_some())
        };
        Arc::new(arrow_schema::Schema::new(self.fields.iter().map(field).collect::<Vec<_>>()))
    }

    /// The encoding of the field called `name`, if that field is the row's key.
    pub fn key_encoding(&self, name: &str) -> Option<Encoding> {
        let field = self.fields.iter().find(|field| field.name == name)?;
        field.column.is_none().then_some(field.encoding)
    }

    /// Only the fields at these positions, in this order.
    pub fn project(&self, positions: &[usize]) -> Result<Self, ArrowError> {
        let field = |&position: &usize| {
            let missing = || ArrowError::SchemaError(format!("there is no field {position}"));
            self.fields.get(position).cloned().ok_or_else(missing)
        };
        Ok(Self { fields: positions.iter().map(field).collect::<Result<_, _>>()? })
    }

    /// What a scan must select: these columns, and the first cell of each row, so that the rows are
    /// the same whichever columns are read. It fails if `table` lacks one of the families.
    pub fn select(&self, table: &Schema) -> basalt_client::Result<Select> {
        let equal = |bytes: &[u8]| Compare::bytes(Operator::Equal, bytes);
        let mut wanted = vec![Filter::first_key_only()];
        for (family, qualifier) in self.fields.iter().flat_map(|field| &field.column) {
            drop(table.family(family)?);
            wanted.push(
                Filter::family(equal(family.as_bytes())).and(Filter::qualifier(equal(qualifier))),
            );
        }
        Ok(Select::all().filter(Filter::any(wanted)))
    }

    /// Turns whole rows into batches of up to `max_rows`, and of about 8 MiB at most. A value that is
    /// not in its field's encoding is an error, which names its row and ends the stream.
    pub fn batches(
        &self,
        rows: Rows,
        max_rows: usize,
    ) -> impl Stream<Item = Result<RecordBatch, ArrowError>> + Send + Unpin + 'static + use<> {
        let start = (self.clone(), self.schema(), rows);
        let batches = stream::try_unfold(start, move |(layout, schema, mut rows)| async move {
            let gathered = gather(&mut rows, max_rows.max(1)).await;
            let gathered = gathered.map_err(|error| ArrowError::ExternalError(error.into()))?;
            if gathered.is_empty() {
                return Ok(None);
            }
            let arrays = layout.fields.iter().map(|field| field.array(&gathered));
            let arrays = arrays.collect::<Result<_, _>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(gathered.len()));
            let batch = RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?;
            Ok(Some((batch, (layout, schema, rows))))
        });
        batches.fuse().boxed()
    }
}

impl Source {
    fn array(&self, rows: &[Row]) -> Result<arrow_array::ArrayRef, ArrowError> {
        let values = rows.iter().map(|row| match &self.column {
            Some((family, qualifier)) => row.value(family, qualifier),
            None => Some(row.key()),
        });
        self.encoding.decode(values).map_err(|position| {
            let (name, key) = (&self.name, rows[position].key().escape_ascii());
            ArrowError::CastError(format!("{name} of row {key} is not {}", self.encoding.meaning()))
        })
    }
}

async fn gather(rows: &mut Rows, max_rows: usize) -> basalt_client::Result<Vec<Row>> {
    let (mut gathered, mut bytes) = (Vec::new(), 0);
    while gathered.len() < max_rows
        && bytes < BATCH_BYTES
        && let Some(row) = rows.try_next().await?
    {
        bytes += row.key().len() + row.cells().map(|cell| cell.value().len()).sum::<usize>();
        gathered.push(row);
    }
    Ok(gathered)
}
