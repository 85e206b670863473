//! Parquet's types, and its old writers.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use parquet::arrow::ArrowWriter;
use parquet::basic::{LogicalType, Repetition};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::Type;

use super::cells;
use crate::shell::with_table;

fn from_arrow(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn schema(fields: &str) -> Type {
    parse_message_type(&format!("message rows {{ {fields} }}")).unwrap()
}

/// Each leaf is required, and has these values, as they are stored.
fn from_bytes(schema: Type, leaves: &[&[&[u8]]]) -> Vec<u8> {
    let mut writer = SerializedFileWriter::new(Vec::new(), schema.into(), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for values in leaves {
        let mut column = group.next_column().unwrap().unwrap();
        for &bytes in *values {
            let word = |at: usize| u32::from_le_bytes(bytes.as_chunks().0[at]);
            let written = match column.untyped() {
                ColumnWriter::Int32ColumnWriter(it) => {
                    it.write_batch(&[word(0) as i32], None, None)
                }
                ColumnWriter::Int96ColumnWriter(it) => {
                    it.write_batch(&[Int96::from(vec![word(0), word(1), word(2)])], None, None)
                }
                ColumnWriter::ByteArrayColumnWriter(it) => {
                    it.write_batch(&[ByteArray::from(bytes)], None, None)
                }
                ColumnWriter::FixedLenByteArrayColumnWriter(it) => {
                    it.write_batch(&[FixedLenByteArray::from(bytes.to_vec())], None, None)
                }
                _ => panic!("no test has a leaf of this type"),
            };
            written.unwrap();
        }
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.into_inner().unwrap()
}

fn words(words: [u32; 3]) -> Vec<u8> {
    words.map(u32::to_le_bytes).concat()
}

#[tokio::test]
async fn a_footer_that_counts_no_rows_hides_none() {
    let shell = with_table().await;
    let numbers = || Arc::new(Int32Array::from(vec![1, 2, 3]));
    let mut file = from_arrow(vec![("id", numbers()), ("v", numbers())]);
    // In Thrift, the count of 3 and then the list of one row group.
    let at = file.windows(4).rposition(|bytes| bytes == b"\x16\x06\x19\x1c").unwrap();
    file[at + 1] = 0;
    assert_eq!(cells(&shell, "old", "--key id", &file).await, ["1 f:v 1", "2 f:v 2", "3 f:v 3"]);
}

#[tokio::test]
async fn int96_keeps_its_nanoseconds_and_its_range() {
    let shell = with_table().await;
    let times =
        [[0, 0, 2_440_588], [1, 0, 2_440_588], [2, 0, 2_440_588], [1, 0, 5_373_484]].map(words);
    let times = times.each_ref().map(Vec::as_slice);
    let schema = schema("required int96 at; required binary v;");
    let file = from_bytes(schema, &[&times, &[b"a", b"b", b"c", b"d"]]);
    let wanted = [
        "1970-01-01T00:00:00 f:v a",
        "1970-01-01T00:00:00.000000001 f:v b",
        "1970-01-01T00:00:00.000000002 f:v c",
        "9999-12-31T00:00:00.000000001 f:v d",
    ];
    assert_eq!(cells(&shell, "times", "--key at", &file).await, wanted);
}

#[tokio::test]
async fn types_that_only_arrows_schema_tells_keep_their_units() {
    let shell = with_table().await;
    let durations = [Some([Some(90_000)])];
    let columns: [(&str, ArrayRef, &str); 8] = [
        ("a", Arc::new(DurationSecondArray::from(vec![90])), "PT90S"),
        ("b", Arc::new(DurationMicrosecondArray::from(vec![90_000_000])), "PT90S"),
        ("c", Arc::new(DurationNanosecondArray::from(vec![-90_000_000_001])), "-PT90.000000001S"),
        (
            "d",
            Arc::new(ListArray::from_iter_primitive::<types::DurationMillisecondType, _, _>(
                durations,
            )),
            r#"["PT90S"]"#,
        ),
        (
            "e",
            Arc::new(TimestampSecondArray::from(vec![90]).with_timezone_utc()),
            "1970-01-01T00:01:30Z",
        ),
        ("f", Arc::new(Time32SecondArray::from(vec![90])), "00:01:30"),
        ("g", Arc::new(Date64Array::from(vec![86_400_000])), "1970-01-02"),
        ("h", Arc::new(DictionaryArray::<Int32Type>::from_iter(["x"])), "x"),
    ];
    let mut arrays = Vec::from_iter(columns.iter().map(|(name, array, _)| (*name, array.clone())));
    arrays.push(("id", Arc::new(UInt64Array::from(vec![u64::MAX]))));
    let wanted = columns.map(|(name, _, text)| format!("{} f:{name} {text}", u64::MAX));
    assert_eq!(cells(&shell, "units", "--key id", &from_arrow(arrays)).await, wanted);
}

#[tokio::test]
async fn parquets_own_logical_types_keep_their_meaning() {
    let shell = with_table().await;
    let plain = schema(
        "required fixed_len_byte_array(16) id (UUID);
        required fixed_len_byte_array(12) a (INTERVAL);
        required int32 b (TIME(MILLIS,true));
        required binary c (DECIMAL(40,2));
        required group d { required binary kind (ENUM); required binary raw; }",
    );
    let variant = |name, fields: &str| {
        let parts = schema(&format!("required binary metadata; {fields}")).get_fields().to_vec();
        let group = Type::group_type_builder(name).with_repetition(Repetition::REQUIRED);
        let group = group.with_logical_type(Some(LogicalType::variant(None))).with_fields(parts);
        Arc::new(group.build().unwrap())
    };
    let shredded = "required binary value;
        required group typed_value { required group a { required int32 typed_value (DATE); } }";
    let variants = [variant("e", "required binary value;"), variant("f", shredded)];
    let all =
        Type::group_type_builder("rows").with_fields([plain.get_fields(), &variants].concat());
    let (names, object) = (b"\x01\x01\x00\x01n", b"\x02\x01\x00\x00\x02\x0c\x07");
    let leaves: [&[&[u8]]; 11] = [
        &[b"\x00\x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\xdd\xee\xff"],
        &[&words([14, 2, 3004])],
        &[&1500_u32.to_le_bytes()],
        &[b"\xff\x6a"],
        &[b"red"],
        &[b"\x00\xff"],
        &[names],
        &[object],
        &[names],
        &[object],
        &[&1_u32.to_le_bytes()],
    ];
    let wanted = [
        "a P14M2DT3.004S",
        "b 00:00:01.500Z",
        "c -1.50",
        r#"d {"kind":"red","raw":"00ff"}"#,
        r#"e {"n":7}"#,
        r#"f {"a":"1970-01-02","n":7}"#,
    ];
    let wanted = wanted.map(|cell| format!("00112233-4455-6677-8899-aabbccddeeff f:{cell}"));
    let file = from_bytes(all.build().unwrap(), &leaves);
    assert_eq!(cells(&shell, "types", "--key id", &file).await, wanted);
}
