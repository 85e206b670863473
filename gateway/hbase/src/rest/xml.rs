//! Documents in XML. A document type is refused, so the only entities are XML's own five.

use axum::http::StatusCode;
use base64::Engine;
use quick_xml::escape::{escape, unescape};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::document::{BASE64, CONTENT, Member, Meter, Node};
use super::{Failure, Outcome};

pub const DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?>"#;
const MAX_DEPTH: usize = 8;
const MAX_ATTRIBUTES: usize = 1000;

/// An element whose end is still to come.
struct Element {
    name: String,
    members: Vec<Member<'static>>,
    text: String,
}

/// Attributes and child elements both become members.
pub fn read(bytes: &[u8], root: &str, mut meter: Meter) -> Outcome<Node<'static>> {
    let text = str::from_utf8(bytes).map_err(|_| Failure::bad("XML must be in UTF-8"))?;
    let mut reader = Reader::from_str(text.trim_start_matches('\u{feff}'));
    reader.config_mut().expand_empty_elements = true;
    let (mut open, mut whole) = (Vec::<Element>::new(), None);
    loop {
        let text = match reader.read_event().map_err(Failure::bad)? {
            Event::Start(start) => {
                let element = Element::begin(&start, &mut meter)?;
                if open.is_empty() && (element.name != root || whole.is_some()) {
                    return Err(Failure::bad(format_args!("expected one element {root}")));
                }
                if open.len() == MAX_DEPTH {
                    return Err(Failure::bad(format_args!("elements nest over {MAX_DEPTH} deep")));
                }
                open.push(element);
                continue;
            }
            Event::End(_) => {
                let ended = open.pop().map(Element::end);
                match open.last_mut() {
                    Some(parent) => parent.members.extend(ended),
                    None => whole = ended.map(|(_, node)| node),
                }
                continue;
            }
            Event::Text(text) => text.xml10_content(),
            Event::CData(text) => text.xml10_content(),
            Event::GeneralRef(name) => {
                unescape(&format!("&{};", &*name)).map_err(Failure::bad)?.into_owned().into()
            }
            Event::DocType(_) => return Err(Failure::bad("Basalt does not support a DOCTYPE")),
            Event::Eof => return whole.ok_or_else(|| Failure::bad("the XML ends too soon")),
            _ => continue,
        };
        match open.last_mut() {
            Some(element) => element.text += &text,
            None if text.trim_ascii().is_empty() => {}
            None => return Err(Failure::bad(format_args!("there is text outside {root}"))),
        }
    }
}

impl Element {
    fn begin(start: &BytesStart, meter: &mut Meter) -> Outcome<Self> {
        // One is for the element, and one for its text.
        meter.count().and_then(|()| meter.count())?;
        let mut members = Vec::new();
        for (place, attribute) in start.attributes().enumerate() {
            if place == MAX_ATTRIBUTES {
                return Err(Failure::too_large(format_args!("{MAX_ATTRIBUTES} attributes a tag")));
            }
            meter.count()?;
            let attribute = attribute.map_err(Failure::bad)?;
            let name = attribute.key.to_string();
            if attribute.key.as_namespace_binding().is_none() && !name.starts_with("xsi:") {
                let value = attribute.normalized_value(XmlVersion::Implicit1_0);
                members.push((name.into(), Node::text(value.map_err(Failure::bad)?.into_owned())));
            }
        }
        Ok(Self { name: start.local_name().to_string(), members, text: String::new() })
    }

    fn end(mut self) -> Member<'static> {
        self.members.push((CONTENT.into(), Node::text(self.text)));
        (self.name.into(), Node::Object(self.members))
    }
}

pub fn write(root: &str, node: &Node) -> Outcome<Vec<u8>> {
    let mut out = DECLARATION.to_owned();
    element(&mut out, root, node)?;
    Ok(out.into())
}

/// A plain member becomes an attribute, and each item of a list an element.
fn element(out: &mut String, name: &str, node: &Node) -> Outcome<()> {
    let members = match node {
        Node::List(items) => return items.iter().try_for_each(|item| element(out, name, item)),
        Node::Object(members) => members,
        plain => {
            *out += &format!("<{name}>{}</{name}>", spelled(plain)?);
            return Ok(());
        }
    };
    let (children, attributes): (Vec<_>, Vec<_>) =
        members.iter().partition(|(_, value)| matches!(value, Node::List(_) | Node::Object(_)));
    *out += &format!("<{name}");
    for (name, value) in attributes {
        check_name(name)?;
        *out += &format!(r#" {name}="{}""#, spelled(value)?);
    }
    if children.iter().all(|(_, child)| matches!(child, Node::List(none) if none.is_empty())) {
        *out += "/>";
        return Ok(());
    }
    out.push('>');
    children.into_iter().try_for_each(|(name, child)| element(out, name, child))?;
    *out += &format!("</{name}>");
    Ok(())
}

/// A setting's name is its user's, and XML has no way to escape a name.
fn check_name(name: &str) -> Outcome<()> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    if !is_plain || name == "xmlns" {
        let message = format!("XML cannot spell the name {name:?}: ask for JSON or protobuf");
        return Err(Failure(StatusCode::NOT_ACCEPTABLE, message));
    }
    Ok(())
}

fn spelled(plain: &Node) -> Outcome<String> {
    if let Node::Bytes(bytes) = plain {
        return Ok(BASE64.encode(bytes));
    }
    let mut text = String::new();
    for letter in escape(plain.read::<String>("a value")?).chars() {
        match letter {
            '\t' | '\n' | '\r' => text += &format!("&#{};", letter as u8),
            // XML cannot hold these, even as references. A region's name may have them.
            ..' ' | '\u{fffe}' | '\u{ffff}' => text.push(char::REPLACEMENT_CHARACTER),
            _ => text.push(letter),
        }
    }
    Ok(text)
}
