//! Documents in protobuf. A message's fields bear the names that they have in JSON.

use bytes::{BufMut, Bytes};
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

use super::document::{Meter, Node};
use super::{Failure, Outcome};

/// Each field's number, name and type. No message contains itself, which bounds the nesting.
pub type Fields = &'static [(u32, &'static str, Type)];

#[derive(Clone, Copy)]
pub enum Type {
    Flag,
    Integer,
    Real,
    Text,
    Binary,
    Message(Fields),
}

pub fn read(mut input: Bytes, fields: Fields, meter: &mut Meter) -> Outcome<Node<'static>> {
    let mut members = Vec::new();
    while !input.is_empty() {
        meter.count()?;
        let (number, wire_type) = decode_key(&mut input).map_err(Failure::bad)?;
        let known =
            fields.iter().find(|field| field.0 == number && field.2.wire_type() == wire_type);
        let &(_, name, of) = known.ok_or_else(|| {
            Failure::bad(format_args!(
                "Basalt does not support field {number} of type {wire_type:?}"
            ))
        })?;
        let value = match of {
            Type::Flag => Node::Flag(varint(&mut input)? != 0),
            Type::Integer => Node::Integer(varint(&mut input)? as i64),
            Type::Real => return Err(Failure::bad(format_args!("a request cannot set {name}"))),
            Type::Text => {
                Node::text(String::from_utf8(delimited(&mut input)?.into()).map_err(Failure::bad)?)
            }
            Type::Binary => Node::Bytes(delimited(&mut input)?),
            Type::Message(inner) => read(delimited(&mut input)?, inner, meter)?,
        };
        members.push((name.into(), value));
    }
    Ok(Node::Object(members))
}

fn varint(input: &mut Bytes) -> Outcome<u64> {
    decode_varint(input).map_err(Failure::bad)
}

fn delimited(input: &mut Bytes) -> Outcome<Bytes> {
    match varint(input)? {
        length if length <= input.len() as u64 => Ok(input.split_to(length as usize)),
        _ => Err(Failure::bad("a field is longer than its message")),
    }
}

/// Members for which there is no field are left out.
pub fn write(node: &Node, fields: Fields) -> Outcome<Vec<u8>> {
    let mut out = Vec::new();
    for &(number, name, of) in fields {
        for value in node.children(name) {
            encode_key(number, of.wire_type(), &mut out);
            let mut delimit = |bytes: &[u8]| {
                encode_varint(bytes.len() as u64, &mut out);
                out.put_slice(bytes);
            };
            match of {
                Type::Flag => out.push(value.read::<bool>(name)?.into()),
                Type::Integer => encode_varint(value.read::<i64>(name)? as u64, &mut out),
                Type::Real => out.put_f64_le(value.read(name)?),
                Type::Text => delimit(value.read::<String>(name)?.as_bytes()),
                Type::Binary => delimit(&value.read::<Bytes>(name)?),
                Type::Message(inner) => delimit(&write(value, inner)?),
            }
        }
    }
    Ok(out)
}

impl Type {
    fn wire_type(self) -> WireType {
        match self {
            Self::Flag | Self::Integer => WireType::Varint,
            Self::Real => WireType::SixtyFourBit,
            Self::Text | Self::Binary | Self::Message(_) => WireType::LengthDelimited,
        }
    }
}
