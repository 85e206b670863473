//! A body as a tree of named values, which JSON, XML and protobuf each spell in their own way.

use std::borrow::Cow;

use basalt_rpc::net::RequestMemory;
use base64::Engine;
use base64::alphabet::{self, Alphabet};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;

use super::{Failure, Outcome};
use crate::schema::Settings;

/// The name of an element's own text, beside its attributes.
pub const CONTENT: &str = "$";
/// A value may take two bytes to send, and takes over fifty to hold.
const MAX_VALUES: usize = 3_000_000;
pub const BASE64: GeneralPurpose = lenient(&alphabet::STANDARD);
pub const BASE64_URL: GeneralPurpose = lenient(&alphabet::URL_SAFE);

/// Like Java's decoders, it needs no padding and ignores spare bits.
const fn lenient(alphabet: &Alphabet) -> GeneralPurpose {
    let config = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(alphabet, config)
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Node<'a> {
    Null,
    Flag(bool),
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
    /// JSON and XML spell these in Base64.
    Bytes(Bytes),
    List(Vec<Node<'a>>),
    /// In XML and protobuf, a name repeats where JSON has a list.
    Object(Vec<Member<'a>>),
}

pub(super) type Member<'a> = (Cow<'a, str>, Node<'a>);

/// Counts the values that a parser makes against the request's memory.
pub struct Meter<'m> {
    memory: &'m mut RequestMemory,
    values: usize,
}

impl<'m> Meter<'m> {
    pub fn new(memory: &'m mut RequestMemory) -> Self {
        Self { memory, values: 0 }
    }

    pub fn count(&mut self) -> Outcome<()> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(Failure::too_large(format_args!("{MAX_VALUES} values")));
        }
        Ok(self.memory.add(size_of::<Member>())?)
    }
}

impl<'a> Node<'a> {
    pub fn object(members: impl IntoIterator<Item = (impl Into<Cow<'a, str>>, Self)>) -> Self {
        Self::Object(members.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().collect())
    }

    /// An object's members, without the blank text of an empty element.
    pub fn members(&self) -> Outcome<impl Iterator<Item = (&str, &Self)>> {
        let Self::Object(members) = self else { return Err(Failure::bad("expected an object")) };
        let is_blank = |value: &Self| matches!(value, Self::Text(it) if it.trim_ascii().is_empty());
        let members = members.iter().map(|(name, value)| (&**name, value));
        Ok(members.filter(move |&(name, value)| name != CONTENT || !is_blank(value)))
    }

    /// Refuses anything but an object with some of these members.
    pub fn allow(&self, known: &[&str]) -> Outcome<()> {
        match self.members()?.find(|(name, _)| !known.contains(name)) {
            Some((name, _)) => {
                Err(Failure::bad(format_args!("Basalt does not support the field {name:?} here")))
            }
            None => Ok(()),
        }
    }

    fn named(&self, name: &str) -> impl DoubleEndedIterator<Item = &Self> {
        let members = if let Self::Object(members) = self { &members[..] } else { &[] };
        members.iter().filter(move |(given, _)| given == name).map(|(_, value)| value)
    }

    /// The last member of this name, unless it is null.
    pub fn child(&self, name: &str) -> Option<&Self> {
        self.named(name).next_back().filter(|value| **value != Self::Null)
    }

    /// The items of a list, however the format spells it.
    pub fn children(&self, name: &str) -> Vec<&Self> {
        match self.child(name) {
            None => Vec::new(),
            Some(Self::List(items)) => items.iter().collect(),
            Some(_) => self.named(name).collect(),
        }
    }

    pub fn get<T: FromNode>(&self, name: &str) -> Outcome<Option<T>> {
        self.child(name).map(|value| value.read(name)).transpose()
    }

    pub fn or_default<T: FromNode + Default>(&self, name: &str) -> Outcome<T> {
        self.get(name).map(Option::unwrap_or_default)
    }

    pub fn required<T: FromNode>(&self, name: &str) -> Outcome<T> {
        self.get(name)?.ok_or_else(|| Failure::bad(format_args!("the field {name:?} is missing")))
    }

    pub fn all<T: FromNode>(&self, name: &str) -> Outcome<Vec<T>> {
        self.children(name).into_iter().map(|value| value.read(name)).collect()
    }

    /// Reads a plain value, or an element that has only text. A failure calls it `name`.
    pub fn read<T: FromNode>(&self, name: &str) -> Outcome<T> {
        let plain = match self {
            Self::Object(members) if members.len() == 1 && members[0].0 == CONTENT => &members[0].1,
            plain => plain,
        };
        T::from_node(plain)
            .ok_or_else(|| Failure::bad(format_args!("the field {name:?} must be {}", T::KIND)))
    }

    /// Spells settings as a list of objects, each with a name and a value.
    pub fn pairs(settings: Settings, pair: impl Fn([Self; 2]) -> Self) -> Self {
        Self::list(settings.into_iter().map(|(name, value)| pair([name, value].map(Self::text))))
    }

    /// Reads a list of objects, each with a setting's name under `key`, and its `value`.
    pub fn read_pairs(&self, list: &str, key: &str) -> Outcome<Settings> {
        let read = |pair: &Self| {
            pair.allow(&[key, "value"])?;
            Ok((pair.required(key)?, pair.required("value")?))
        };
        self.children(list).into_iter().map(read).collect()
    }

    /// Reads each member but `others` as a setting.
    pub fn read_settings(&self, others: &[&str]) -> Outcome<Settings> {
        let settings = self.members()?.filter(|(name, _)| !others.contains(name));
        settings.map(|(name, value)| Ok((name.to_owned(), value.read(name)?))).collect()
    }
}

/// What a value can be read as. HBase converts between text, numbers and flags, and clients rely on
/// that.
pub(super) trait FromNode: Sized {
    const KIND: &str;

    fn from_node(node: &Node) -> Option<Self>;
}

impl FromNode for String {
    const KIND: &str = "text";

    fn from_node(node: &Node) -> Option<Self> {
        match node {
            Node::Text(text) => Some(text.to_string()),
            Node::Flag(flag) => Some(flag.to_string()),
            Node::Integer(number) => Some(number.to_string()),
            Node::Real(number) => Some(format!("{number:?}")),
            _ => None,
        }
    }
}

impl FromNode for i64 {
    const KIND: &str = "a whole number of 64 bits";

    fn from_node(node: &Node) -> Option<Self> {
        match node {
            Node::Integer(number) => Some(*number),
            Node::Real(number) if number.abs() <= i64::MAX as f64 => Some(*number as i64),
            Node::Text(text) => text.trim_ascii().parse().ok(),
            _ => None,
        }
    }
}

impl FromNode for u32 {
    const KIND: &str = "a count";

    fn from_node(node: &Node) -> Option<Self> {
        i64::from_node(node)?.try_into().ok()
    }
}

impl FromNode for f64 {
    const KIND: &str = "a number";

    fn from_node(node: &Node) -> Option<Self> {
        String::from_node(node)?.trim_ascii().parse().ok()
    }
}

impl FromNode for bool {
    const KIND: &str = "true or false";

    fn from_node(node: &Node) -> Option<Self> {
        match String::from_node(node)?.trim_ascii().to_ascii_lowercase().as_str() {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        }
    }
}

impl FromNode for Bytes {
    const KIND: &str = "Base64";

    fn from_node(node: &Node) -> Option<Self> {
        match node {
            Node::Bytes(bytes) => Some(bytes.clone()),
            // Many encoders break their lines.
            Node::Text(text) => {
                let unbroken = |_| BASE64.decode(text.replace(['\n', '\r', '\t', ' '], ""));
                BASE64.decode(&**text).or_else(unbroken).ok().map(Into::into)
            }
            // Java's bytes are signed, and most other languages' are not.
            Node::List(items) => {
                let byte = |item: &Node| match item {
                    Node::Integer(byte @ -128..=255) => Some(*byte as u8),
                    _ => None,
                };
                items.iter().map(byte).collect()
            }
            _ => None,
        }
    }
}
