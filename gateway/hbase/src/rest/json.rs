//! Documents in JSON.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, Serialize, Serializer};

use super::document::{BASE64, Meter, Node};
use super::{Failure, Outcome};

/// serde_json limits the nesting to 128 levels.
pub fn read<'a>(text: &'a [u8], meter: Meter) -> Outcome<Node<'a>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let (mut input, mut reader) = (serde_json::Deserializer::from_slice(text), Reader(meter, None));
    let node = (&mut reader).deserialize(&mut input).and_then(|node| input.end().map(|()| node));
    node.map_err(|cause| reader.1.unwrap_or_else(|| Failure::bad(cause)))
}

pub fn write(node: &Node) -> Vec<u8> {
    serde_json::to_vec(node).expect("every name is text")
}

/// It keeps the meter's refusal, whose status serde's errors cannot carry.
struct Reader<'m>(Meter<'m>, Option<Failure>);

impl<'a> DeserializeSeed<'a> for &mut Reader<'_> {
    type Value = Node<'a>;

    fn deserialize<D: Deserializer<'a>>(self, input: D) -> Result<Node<'a>, D::Error> {
        self.1 = self.0.count().err();
        match self.1 {
            None => input.deserialize_any(self),
            Some(_) => Err(D::Error::custom("there is no room")),
        }
    }
}

impl<'a> Visitor<'a> for &mut Reader<'_> {
    type Value = Node<'a>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Node<'a>, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Node<'a>, E> {
        Ok(Node::Flag(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Node<'a>, E> {
        Ok(Node::Integer(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Node<'a>, E> {
        Ok(number.try_into().map_or_else(|_| Node::text(number.to_string()), Node::Integer))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Node<'a>, E> {
        Ok(Node::Real(number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Node<'a>, E> {
        Ok(Node::text(text))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node<'a>, E> {
        Ok(Node::Text(Cow::Owned(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut input: A) -> Result<Node<'a>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = input.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut input: A) -> Result<Node<'a>, A::Error> {
        let mut members = Vec::new();
        while let Some(Node::Text(name)) = input.next_key_seed(Name(&mut *self))? {
            members.push((name, input.next_value_seed(&mut *self)?));
        }
        Ok(Node::Object(members))
    }
}

/// Reads a member's name, which is counted with its value.
struct Name<'r, 'm>(&'r mut Reader<'m>);

impl<'a> DeserializeSeed<'a> for Name<'_, '_> {
    type Value = Node<'a>;

    fn deserialize<D: Deserializer<'a>>(self, input: D) -> Result<Node<'a>, D::Error> {
        input.deserialize_str(self.0)
    }
}

impl Serialize for Node<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => out.serialize_unit(),
            Self::Flag(flag) => out.serialize_bool(*flag),
            Self::Integer(number) => out.serialize_i64(*number),
            Self::Real(number) => out.serialize_f64(*number),
            Self::Text(text) => out.serialize_str(text),
            Self::Bytes(bytes) => out.serialize_str(&BASE64.encode(bytes)),
            Self::List(items) => out.collect_seq(items),
            Self::Object(members) => out.collect_map(members.iter().map(|it| (&it.0, &it.1))),
        }
    }
}
