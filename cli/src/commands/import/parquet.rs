//! Parquet. Text and bytes are stored as they are, other values as text, and nested ones as JSON.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow_schema::{ArrowError, DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;

use super::{Row, Take, key};
use crate::commands::output::progress_in_rows;

const BATCH_BYTES: i64 = 8 << 20;
const MAX_BATCH_ROWS: i64 = 1024;

/// Appends the value in a row of one column.
type Speller<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) -> Result<(), ArrowError> + 'a>;

pub fn read(file: File, key: &str, take: Take) -> Result<()> {
    let (batches, schema, rows) = open(file).context("it is not a readable Parquet file")?;
    let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let key = key::find_all(&names, key, "the file")?;
    ensure!(!names.contains(&""), "the file has a column with no name");
    let (progress, options) = (
        progress_in_rows(Some(rows)),
        EncoderOptions::default()
            .with_explicit_nulls(true)
            .with_encoder_factory(Arc::new(AsOutside)),
    );
    let (mut values, mut number) = (vec![Vec::new(); names.len()], 0);
    for batch in batches {
        let batch: RecordBatch = batch.with_context(|| format!("after row {number}"))?;
        let columns = schema.fields().iter().zip(batch.columns());
        let spellers = columns.map(|(field, array)| {
            speller(field, array, &options).with_context(|| format!("column {}", field.name()))
        });
        let mut spellers = spellers.collect::<Result<Vec<_>>>()?;
        let nulls: Vec<_> = batch.columns().iter().map(Array::logical_nulls).collect();
        for row in 0..batch.num_rows() {
            number += 1;
            let mut fields = Vec::with_capacity(names.len());
            for (column, value) in values.iter_mut().enumerate() {
                let is_there = nulls[column].as_ref().is_none_or(|nulls| nulls.is_valid(row));
                value.clear();
                if is_there {
                    spellers[column](row, value)
                        .with_context(|| format!("row {number}: {}", names[column]))?;
                }
                fields.push((names[column], is_there.then_some(&value[..])));
            }
            take(Row { number, fields, key: &key })?;
        }
        progress.set_position(number);
    }
    ensure!(number == rows, "it says that it has {rows} rows, but it has {number}");
    Ok(())
}

fn open(file: File) -> Result<(ParquetRecordBatchReader, Arc<Schema>, u64)> {
    // Parquet's own types are fewer than Arrow's, and say all that matters here.
    let found =
        ArrowReaderMetadata::load(&file, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
    let mut leaves = found.parquet_schema().columns().iter().map(|leaf| leaf.physical_type());
    let fields: Vec<_> =
        found.schema().fields().iter().map(|field| widen(field, &mut leaves)).collect();
    let (schema, metadata) = (Arc::new(Schema::new(fields)), found.metadata().clone());

    let row_bytes =
        metadata.row_groups().iter().map(|it| it.total_byte_size() / it.num_rows().max(1));
    let batch_rows = (BATCH_BYTES / row_bytes.fold(1, i64::max)).clamp(1, MAX_BATCH_ROWS);
    let rows = metadata.file_metadata().num_rows().try_into()?;
    let widened = ArrowReaderMetadata::try_new(
        metadata,
        ArrowReaderOptions::new().with_schema(schema.clone()),
    )?;
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, widened);
    Ok((reader.with_batch_size(batch_rows as usize).build()?, schema, rows))
}

/// Has Spark's INT96 timestamps read as microseconds. As nanoseconds, the year 9999 would wrap round.
fn widen(field: &FieldRef, leaves: &mut impl Iterator<Item = Type>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(widen(item, leaves)),
        DataType::Map(entry, sorted) => DataType::Map(widen(entry, leaves), *sorted),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|it| widen(it, leaves)).collect())
        }
        leaf => match leaves.next() {
            Some(Type::INT96) => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ => leaf.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn speller<'a>(
    field: &'a FieldRef,
    array: &'a dyn Array,
    options: &'a EncoderOptions,
) -> Result<Speller<'a>> {
    fn copy<'a>(bytes: impl Fn(usize) -> &'a [u8] + 'a) -> Speller<'a> {
        Box::new(move |row, out| {
            out.extend_from_slice(bytes(row));
            Ok(())
        })
    }
    Ok(match field.data_type() {
        DataType::Utf8 => copy(move |row| array.as_string::<i32>().value(row).as_bytes()),
        DataType::Binary => copy(move |row| array.as_binary::<i32>().value(row)),
        DataType::FixedSizeBinary(_) => copy(move |row| array.as_fixed_size_binary().value(row)),
        nested if nested.is_nested() => {
            let mut encoder = make_encoder(field, array, options)?;
            Box::new(move |row, out| {
                encoder.encode(row, out);
                Ok(())
            })
        }
        _ => {
            let formatter = formatter(array)?;
            Box::new(move |row, out| {
                formatter.value(row).try_to_string().map(|text| out.extend(text.bytes()))
            })
        }
    })
}

fn formatter(array: &dyn Array) -> Result<ArrayFormatter<'_>, ArrowError> {
    if matches!(array.data_type(), DataType::Interval(_)) {
        return Err(ArrowError::CastError(
            "intervals are refused, as their months would be lost".into(),
        ));
    }
    ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))
}

/// Spells nested floats and times as others are. Arrow's JSON would have null for NaN, and an error's
/// text for a time that is out of range.
#[derive(Debug)]
struct AsOutside;

struct Spelled(Vec<String>);

impl EncoderFactory for AsOutside {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let is_float = array.data_type().is_floating();
        if !is_float && !array.data_type().is_temporal() {
            return Ok(None);
        }
        let formatter = formatter(array)?;
        let json =
            |text: String| match is_float && text.ends_with(|last: char| last.is_ascii_digit()) {
                true => text,
                false => format!("\"{text}\""),
            };
        let spelled = (0..array.len()).map(|at| formatter.value(at).try_to_string().map(json));
        let spelled = Spelled(spelled.collect::<Result<_, _>>()?);
        Ok(Some(NullableEncoder::new(Box::new(spelled), array.nulls().cloned())))
    }
}

impl Encoder for Spelled {
    fn encode(&mut self, at: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0[at].as_bytes());
    }
}
