//! Extended attributes, and HDFS's ways of writing their values as text.

use std::collections::BTreeMap;
use std::str::FromStr;

use basalt_proto::namenode::{GetXattrs, RemoveXattr, SetXattr, Xattr};
use basalt_proto::text::Hex;
use basalt_proto::{Error, Result, bail, error};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;

use super::FileSystem;

/// Whether an attribute that is being set may exist already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XattrWrite {
    /// The attribute must not exist.
    Create,
    /// The attribute must exist.
    Replace,
    /// The attribute may or may not exist.
    CreateOrReplace,
}

impl FileSystem {
    /// The value of one extended attribute. A name starts with its namespace, as in `user.colour`.
    pub async fn xattr(&self, path: &str, name: &str) -> Result<Bytes> {
        let found = self.get_xattrs(path, vec![name.into()], false).await?.pop();
        let found =
            found.ok_or_else(|| error!(NoSuchAttribute, "{path} has no attribute {name:?}"));
        Ok(found?.value)
    }

    /// All the extended attributes that the client's user may see.
    pub async fn xattrs(&self, path: &str) -> Result<BTreeMap<String, Bytes>> {
        let found = self.get_xattrs(path, Vec::new(), false).await?;
        Ok(found.into_iter().map(|Xattr { name, value }| (name, value)).collect())
    }

    /// The names of the extended attributes, without their values.
    pub async fn xattr_names(&self, path: &str) -> Result<Vec<String>> {
        let found = self.get_xattrs(path, Vec::new(), true).await?;
        Ok(found.into_iter().map(|xattr| xattr.name).collect())
    }

    /// Sets an extended attribute.
    pub async fn set_xattr(
        &self,
        path: &str,
        name: &str,
        value: impl Into<Bytes>,
        write: XattrWrite,
    ) -> Result<()> {
        let set = SetXattr {
            path: path.into(),
            xattr: Some(Xattr { name: name.into(), value: value.into() }),
            may_create: write != XattrWrite::Replace,
            may_replace: write != XattrWrite::Create,
        };
        self.client.change(set).await.map(drop)
    }

    /// Removes an extended attribute, which must exist.
    pub async fn remove_xattr(&self, path: &str, name: &str) -> Result<()> {
        self.client.change(RemoveXattr { path: path.into(), name: name.into() }).await.map(drop)
    }

    async fn get_xattrs(
        &self,
        path: &str,
        names: Vec<String>,
        names_only: bool,
    ) -> Result<Vec<Xattr>> {
        Ok(self.client.ask(GetXattrs { path: path.into(), names, names_only }).await?.xattrs)
    }
}

/// A way to write an attribute's value as text. It parses from `text`, `hex` or `base64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum XattrEncoding {
    /// In double quotes. A value that is not UTF-8 is written in base 64 instead.
    #[default]
    Text,
    /// In hexadecimal, after `0x`.
    Hex,
    /// In base 64, after `0s`.
    Base64,
}

impl XattrEncoding {
    /// `value` as text.
    pub fn encode(self, value: &[u8]) -> String {
        match (self, str::from_utf8(value)) {
            (Self::Text, Ok(text)) => format!("\"{text}\""),
            (Self::Hex, _) => format!("0x{}", Hex(value)),
            _ => format!("0s{}", BASE64.encode(value)),
        }
    }

    /// The value that `text` spells in any of the encodings, or else the text itself.
    pub fn decode(text: &str) -> Result<Vec<u8>> {
        let decoded = match text.split_at_checked(2) {
            Some(("0x" | "0X", digits)) => digits.as_bytes().chunks(2).map(hex_byte).collect(),
            Some(("0s" | "0S", digits)) => BASE64.decode(digits).ok(),
            _ => {
                let quoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
                Some(quoted.unwrap_or(text).into())
            }
        };
        decoded.ok_or_else(|| {
            error!(InvalidArgument, "a value after 0x must be hexadecimal, and after 0s base 64")
        })
    }
}

fn hex_byte(digits: &[u8]) -> Option<u8> {
    let digit = |place: usize| char::from(*digits.get(place)?).to_digit(16);
    Some((digit(0)? * 16 + digit(1)?) as u8)
}

impl FromStr for XattrEncoding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "hex" => Ok(Self::Hex),
            "base64" => Ok(Self::Base64),
            _ => bail!(InvalidArgument, "{name:?} is not text, hex or base64"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::XattrEncoding::{self, *};

    #[test]
    fn every_value_survives_every_encoding() {
        for value in [&b""[..], b"0x12", b"\"", "é".as_bytes(), b"\xff\0"] {
            for encoding in [Text, Hex, Base64] {
                assert_eq!(XattrEncoding::decode(&encoding.encode(value)).unwrap(), value);
            }
        }
        assert_eq!(
            [Text, Hex, Base64].map(|way| way.encode(b"hi")),
            ["\"hi\"", "0x6869", "0saGk="]
        );
        assert_eq!(XattrEncoding::decode("aé").unwrap(), "aé".as_bytes());
        for malformed in ["0x1", "0x+1", "0xé", "0s!"] {
            assert!(XattrEncoding::decode(malformed).is_err(), "{malformed}");
        }
    }
}
