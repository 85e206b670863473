//! Stored bytes as typed values.

use std::str::FromStr;
use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BinaryArray, Float64Array, Int32Array, Int64Array, StringArray,
};
use arrow_schema::DataType;

/// How a key or a value is stored. Binary numbers are big-endian, as HBase's `Bytes` writes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// Any bytes.
    Binary,
    /// UTF-8.
    Text,
    /// 4 bytes.
    Int32,
    /// 8 bytes, as a counter is.
    Int64,
    /// 8 bytes of IEEE 754.
    Float64,
    /// Decimal digits, as `basalt import` stores them. An empty value is null.
    Int64Text,
    /// Text such as `2.5` or `1e5`. An empty value is null.
    Float64Text,
}

impl Encoding {
    pub(crate) fn data_type(self) -> DataType {
        match self {
            Self::Binary => DataType::Binary,
            Self::Text => DataType::Utf8,
            Self::Int32 => DataType::Int32,
            Self::Int64 | Self::Int64Text => DataType::Int64,
            Self::Float64 | Self::Float64Text => DataType::Float64,
        }
    }

    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::Binary => "bytes",
            Self::Text => "UTF-8 text",
            Self::Int32 => "4 bytes long",
            Self::Int64 | Self::Float64 => "8 bytes long",
            Self::Int64Text => "a whole number of up to 64 bits",
            Self::Float64Text => "a number",
        }
    }

    /// Fails with the position of the first value that is not in this encoding.
    pub(crate) fn decode<'a>(
        self,
        values: impl Iterator<Item = Option<&'a [u8]>>,
    ) -> Result<ArrayRef, usize> {
        let is_text_number = matches!(self, Self::Int64Text | Self::Float64Text);
        let values =
            values.map(|value| value.filter(|bytes| !(is_text_number && bytes.is_empty())));
        match self {
            Self::Binary => array::<BinaryArray, _>(values, Some),
            Self::Text => array::<StringArray, _>(values, |bytes| str::from_utf8(bytes).ok()),
            Self::Int32 => array::<Int32Array, _>(values, |it| sized(it).map(i32::from_be_bytes)),
            Self::Int64 => array::<Int64Array, _>(values, |it| sized(it).map(i64::from_be_bytes)),
            Self::Float64 => {
                array::<Float64Array, _>(values, |it| sized(it).map(f64::from_be_bytes))
            }
            Self::Int64Text => array::<Int64Array, _>(values, parsed::<i64>),
            Self::Float64Text => array::<Float64Array, _>(values, parsed::<f64>),
        }
    }
}

fn array<'a, A: Array + FromIterator<Option<T>> + 'static, T>(
    values: impl Iterator<Item = Option<&'a [u8]>>,
    decode: impl Fn(&'a [u8]) -> Option<T>,
) -> Result<ArrayRef, usize> {
    let decoded =
        (0..).zip(values).map(|(at, value)| value.map(|it| decode(it).ok_or(at)).transpose());
    // Some of Arrow's arrays can only be collected from an iterator of known length.
    let decoded = decoded.collect::<Result<Vec<_>, usize>>()?;
    Ok(Arc::new(A::from_iter(decoded)))
}

fn sized<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    bytes.try_into().ok()
}

fn parsed<T: FromStr>(bytes: &[u8]) -> Option<T> {
    str::from_utf8(bytes).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(encoding: Encoding, good: &[Option<&[u8]>], wanted: impl Array, bad: &[u8]) {
        let array = encoding.decode(good.iter().copied()).unwrap();
        assert_eq!((array.data_type(), &*array), (&encoding.data_type(), &wanted as &dyn Array));
        assert_eq!(encoding.decode(good.iter().copied().chain([Some(bad)])), Err(good.len()));
    }

    #[test]
    fn values_are_decoded_or_refused() {
        check(Encoding::Text, &[Some(b""), None], StringArray::from(vec![Some(""), None]), b"\xff");
        check(Encoding::Int32, &[Some(&[0xff; 4])], Int32Array::from(vec![-1]), b"");
        check(
            Encoding::Int64,
            &[Some(&[0, 0, 0, 0, 0, 0, 1, 0])],
            Int64Array::from(vec![256]),
            b"1",
        );
        check(
            Encoding::Float64,
            &[Some(&2.5_f64.to_be_bytes())],
            Float64Array::from(vec![2.5]),
            b"1",
        );
        let whole = Int64Array::from(vec![Some(-7), None]);
        check(Encoding::Int64Text, &[Some(b" -007"), Some(b"")], whole, b"1.5");
        check(Encoding::Float64Text, &[Some(b"1e5")], Float64Array::from(vec![1e5]), b"1,5");
    }
}
