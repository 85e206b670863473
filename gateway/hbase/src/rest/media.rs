//! Media types: which one a reply takes, and how a body in each is read and written.

use std::cmp::Reverse;
use std::io::Read;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use basalt_rpc::net::RequestMemory;
use bytes::Bytes;
use flate2::read::MultiGzDecoder;

use super::document::{Meter, Node};
use super::models::Model;
use super::{Call, Failure, Outcome, add_to_body, json, protobuf, xml};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Xml,
    Json,
    Protobuf,
    /// One cell's bare value.
    Binary,
}

#[derive(Clone, Copy)]
pub struct Media {
    pub name: &'static str,
    pub format: Format,
}

pub const TEXT: Media = Media { name: "text/plain", format: Format::Text };
pub const XML: Media = Media { name: "text/xml", format: Format::Xml };
pub const JSON: Media = Media { name: "application/json", format: Format::Json };
pub const PROTOBUF: Media = Media { name: "application/x-protobuf", format: Format::Protobuf };
pub const PROTOBUF_IETF: Media = Media { name: "application/protobuf", format: Format::Protobuf };
pub const BINARY: Media = Media { name: "application/octet-stream", format: Format::Binary };

// A caller that accepts anything gets the first of a list, as from HBase.
pub const FOR_ROWS: &[Media] = &[XML, JSON, PROTOBUF, PROTOBUF_IETF];
pub const FOR_A_CELL: &[Media] = &[BINARY, XML, JSON, PROTOBUF, PROTOBUF_IETF];
/// For where HBase has no usable answer to such a caller: an error, or protobuf by accident.
pub const JSON_FIRST: &[Media] = &[JSON, XML, PROTOBUF, PROTOBUF_IETF];
pub const FOR_METADATA: &[Media] = &[TEXT, XML, JSON, PROTOBUF, PROTOBUF_IETF];

impl Media {
    pub fn reply(self, body: impl Into<Body>) -> Response {
        ([(CONTENT_TYPE, self.name)], body.into()).into_response()
    }

    /// `text` gives the form for people, which follows no model.
    pub fn document(self, model: &Model, node: &Node, text: impl FnOnce() -> String) -> Outcome {
        Ok(self.reply(match self.format {
            Format::Xml => xml::write(model.element, node)?,
            Format::Json => json::write(node),
            Format::Protobuf => protobuf::write(node, model.fields)?,
            Format::Text | Format::Binary => text().into(),
        }))
    }

    fn is_within(self, range: &str) -> bool {
        match range.strip_suffix('*') {
            Some("" | "*/") => true,
            Some(start) => self.name.starts_with(start),
            None => self.name == range,
        }
    }
}

/// Splits `TYPE; PARAMETERS` into the type and its weight, in thousandths.
fn weighed(item: &str) -> (String, u32) {
    let mut parts = item.split(';').map(str::trim);
    let range = parts.next().unwrap_or_default().to_ascii_lowercase();
    let weight =
        parts.find_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('=')?.parse().ok());
    (range, weight.map_or(1000, |weight: f32| (weight * 1000.0) as u32))
}

fn choose(accepted: &str, offered: &[Media]) -> Option<Media> {
    let mut ranges: Vec<_> = accepted.split(',').map(weighed).collect();
    ranges.retain(|(range, _)| !range.is_empty());
    if ranges.is_empty() {
        return offered.first().copied();
    }
    ranges.sort_by_key(|(range, weight)| {
        (Reverse(*weight), range.starts_with('*'), range.ends_with('*'))
    });
    let is_declined = |media: &Media| ranges.iter().any(|it| it.1 == 0 && it.0 == media.name);
    let offered: Vec<_> = offered.iter().filter(|media| !is_declined(media)).collect();
    let mut wanted = ranges.iter().filter(|(_, weight)| *weight > 0);
    wanted.find_map(|(range, _)| offered.iter().find(|it| it.is_within(range))).map(|it| **it)
}

fn names(media: &[Media]) -> String {
    media.iter().map(|it| it.name).collect::<Vec<_>>().join(", ")
}

impl Call<'_> {
    /// The type that the caller likes best among those `offered`.
    pub fn negotiate(&self, offered: &[Media]) -> Outcome<Media> {
        let headers = self.head.headers.get_all(ACCEPT).into_iter();
        let accepted = headers.map(|it| String::from_utf8_lossy(it.as_bytes()));
        let accepted = accepted.collect::<Vec<_>>().join(",");
        choose(&accepted, offered).ok_or_else(|| {
            let message = format!("this is served as {}, and not as {accepted}", names(offered));
            Failure(StatusCode::NOT_ACCEPTABLE, message)
        })
    }

    /// The body's format, which must be one of `known`. One without a type is a bare value.
    pub fn body_format(&self, known: &[Media]) -> Outcome<Format> {
        let mut name = content_type(self.head);
        if name.is_empty() {
            name = BINARY.name.to_owned();
        }
        known.iter().find(|media| media.name == name).map(|media| media.format).ok_or_else(|| {
            let message = format!("the body's Content-Type must be one of {}", names(known));
            Failure(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
        })
    }

    pub fn read_body(&self, model: &Model) -> Outcome<Node<'_>> {
        let memory = &mut *self.memory.lock();
        let mut meter = Meter::new(memory);
        match self.body_format(FOR_ROWS)? {
            Format::Xml => xml::read(&self.body, model.element, meter),
            Format::Protobuf => protobuf::read(self.body.clone(), model.fields, &mut meter),
            _ => json::read(&self.body, meter),
        }
    }
}

/// HBase takes line breaks within a JSON string of Base64, which is where `base64` puts them. Outside
/// a string they mean the same as spaces.
pub fn unwrap_lines(head: &Parts, body: Bytes) -> Bytes {
    if content_type(head) != JSON.name || !body.contains(&b'\n') {
        return body;
    }
    let mut text = Vec::from(body);
    text.iter_mut().filter(|byte| matches!(**byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    text.into()
}

fn content_type(head: &Parts) -> String {
    let given = head.headers.get(CONTENT_TYPE).map(|it| String::from_utf8_lossy(it.as_bytes()));
    weighed(&given.unwrap_or_default()).0
}

/// Undoes a body's `Content-Encoding`, within the same limits as for one that is sent plain.
pub async fn decompress(head: &Parts, body: Bytes, memory: &mut RequestMemory) -> Outcome<Bytes> {
    let encoding = head.headers.get(CONTENT_ENCODING).map(|it| it.as_bytes().to_ascii_lowercase());
    match encoding.as_deref() {
        _ if body.is_empty() => return Ok(body),
        // Some clients name their character set here.
        None | Some(b"" | b"identity" | b"utf-8") => return Ok(body),
        Some(b"gzip" | b"x-gzip") => {}
        Some(other) => {
            let message = format!("Basalt does not support the encoding {}", other.escape_ascii());
            return Err(Failure(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }
    }
    let (mut input, mut whole) = (MultiGzDecoder::new(&body[..]), Vec::new());
    let mut piece = vec![0; 64 << 10];
    while let length @ 1.. = input.read(&mut piece).map_err(Failure::bad)? {
        add_to_body(&mut whole, &piece[..length], memory)?;
        tokio::task::consume_budget().await;
    }
    Ok(whole.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weight_decides_and_then_precision_and_then_order() {
        for (accepted, chosen) in [
            ("", Some(BINARY)),
            ("text/html, *; q=.2", Some(BINARY)),
            ("*/*, text/*", Some(XML)),
            ("application/json, text/xml", Some(JSON)),
            ("text/xml;q=0.5, APPLICATION/JSON; charset=utf-8", Some(JSON)),
            ("application/octet-stream;q=0, */*", Some(XML)),
            ("application/xml", None),
        ] {
            let name = |media: Option<Media>| media.map(|it| it.name);
            assert_eq!(name(choose(accepted, FOR_A_CELL)), name(chosen), "{accepted}");
        }
    }
}
