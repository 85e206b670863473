//! Thrift's values, whichever protocol carries them.

use basalt_proto::{Result, error};
use bytes::Bytes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Bool,
    Byte,
    I16,
    I32,
    I64,
    Double,
    Bytes,
    List,
    Set,
    Map,
    Struct,
}

/// Each type's number in the binary protocol, and in the compact one. There, a field that is false
/// has type 2.
const CODES: [(Type, u8, u8); 12] = [
    (Type::Bool, 2, 1),
    (Type::Bool, 2, 2),
    (Type::Byte, 3, 3),
    (Type::I16, 6, 4),
    (Type::I32, 8, 5),
    (Type::I64, 10, 6),
    (Type::Double, 4, 7),
    (Type::Bytes, 11, 8),
    (Type::List, 15, 9),
    (Type::Set, 14, 10),
    (Type::Map, 13, 11),
    (Type::Struct, 12, 12),
];

impl Type {
    fn codes(is_compact: bool) -> impl Iterator<Item = (Self, u8)> {
        CODES
            .into_iter()
            .map(move |(it, binary, compact)| (it, if is_compact { compact } else { binary }))
    }

    pub fn from_code(code: u8, is_compact: bool) -> Option<Self> {
        Self::codes(is_compact).find(|&(_, known)| known == code).map(|(it, _)| it)
    }

    pub fn code(self, is_compact: bool) -> u8 {
        Self::codes(is_compact).find(|&(it, _)| it == self).expect("every type has a code").1
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A number of any width. A boolean is 0 or 1, and a double is its bits.
    Number(Type, i64),
    Bytes(Bytes),
    List(Type, Vec<Value>),
    Map([Type; 2], Vec<[Value; 2]>),
    Struct(Fields),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(pub Vec<(i16, Value)>);

impl Value {
    pub fn r#type(&self) -> Type {
        match self {
            Self::Number(it, _) => *it,
            Self::Bytes(_) => Type::Bytes,
            Self::List(..) => Type::List,
            Self::Map(..) => Type::Map,
            Self::Struct(_) => Type::Struct,
        }
    }

    /// A struct whose fields are numbered from 1.
    pub fn record(fields: impl IntoIterator<Item = Self>) -> Self {
        Self::Struct(Fields((1..).zip(fields).collect()))
    }

    pub fn records(records: impl IntoIterator<Item = Self>) -> Self {
        Self::List(Type::Struct, records.into_iter().collect())
    }
}

macro_rules! value_from {
    ($($rust:ty => $thrift:ident),+) => {
        $(impl From<$rust> for Value {
            fn from(number: $rust) -> Self {
                Self::Number(Type::$thrift, number.into())
            }
        })+
    };
}

value_from!(bool => Bool, i8 => Byte, i16 => I16, i32 => I32, i64 => I64);

impl From<Bytes> for Value {
    fn from(bytes: Bytes) -> Self {
        Self::Bytes(bytes)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Bytes(text.into())
    }
}

/// What a field can be read as.
pub trait FromValue<'a>: Sized {
    fn from_value(value: &'a Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($rust:ty: $pattern:pat => $result:expr;)+) => {
        $(impl<'a> FromValue<'a> for $rust {
            fn from_value(value: &'a Value) -> Option<Self> {
                if let $pattern = value { $result } else { None }
            }
        })+
    };
}

from_value! {
    bool: Value::Number(Type::Bool, number) => Some(*number != 0);
    i16: Value::Number(Type::I16, number) => (*number).try_into().ok();
    i32: Value::Number(Type::I32, number) => (*number).try_into().ok();
    i64: Value::Number(Type::I64, number) => Some(*number);
    Bytes: Value::Bytes(bytes) => Some(bytes.clone());
    String: Value::Bytes(bytes) => String::from_utf8(bytes.to_vec()).ok();
    &'a Fields: Value::Struct(fields) => Some(fields);
    Vec<[Bytes; 2]>: Value::Map(_, pairs) => pairs.iter().map(|[a, b]| Some([Bytes::from_value(a)?, Bytes::from_value(b)?])).collect();
    Vec<(String, &'a Fields)>: Value::Map(_, pairs) => pairs.iter().map(|[a, b]| Some((String::from_value(a)?, FromValue::from_value(b)?))).collect();
    Vec<Bytes>: Value::List(_, items) => items.iter().map(FromValue::from_value).collect();
    Vec<&'a Fields>: Value::List(_, items) => items.iter().map(FromValue::from_value).collect();
}

impl Fields {
    pub fn optional<'a, T: FromValue<'a>>(&'a self, id: i16) -> Result<Option<T>> {
        let value = self.0.iter().find(|(given, _)| *given == id);
        let read = |(_, value): &'a (i16, Value)| {
            T::from_value(value).ok_or_else(|| {
                error!(InvalidArgument, "field {id} has the wrong type, or is not text")
            })
        };
        value.map(read).transpose()
    }

    pub fn get<'a, T: FromValue<'a>>(&'a self, id: i16) -> Result<T> {
        self.optional(id)?.ok_or_else(|| error!(InvalidArgument, "field {id} is missing"))
    }

    pub fn or_default<'a, T: FromValue<'a> + Default>(&'a self, id: i16) -> Result<T> {
        self.optional(id).map(Option::unwrap_or_default)
    }
}
