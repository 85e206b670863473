//! Reading a call, in any of Thrift's four dialects.
//!
//! Without a frame, only reading a call shows where it ends. Apache's crate does that with blocking
//! reads, which would cost a thread for each idle connection.

use std::io;

use basalt_rpc::net::RequestMemory;
use bytes::Bytes;
use futures::future::BoxFuture;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, Take};

use super::value::{Fields, Type, Value};
use crate::tables::REQUEST_BYTES;

pub const BINARY: [u8; 2] = [0x80, 1];
pub const COMPACT: u8 = 0x82;
const CALL: u8 = 1;
const MAX_DEPTH: usize = 16;
/// A value may take one byte to send, and takes forty to hold.
const MAX_VALUES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dialect {
    pub is_framed: bool,
    pub is_compact: bool,
}

pub struct Head {
    pub dialect: Dialect,
    pub method: Bytes,
    pub sequence: i32,
}

pub struct Reader<'a, R> {
    input: Take<R>,
    memory: &'a mut RequestMemory,
    is_compact: bool,
    values: usize,
}

fn malformed<T>(cause: impl ToString) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::InvalidData, cause.to_string()))
}

impl<'a, R: AsyncBufRead + Unpin + Send> Reader<'a, R> {
    pub fn new(input: R, memory: &'a mut RequestMemory) -> Self {
        Self { input: input.take(REQUEST_BYTES as u64), memory, is_compact: false, values: 0 }
    }

    /// A frame's length has its top bit clear, and both protocols start with it set.
    pub async fn head(&mut self) -> io::Result<Head> {
        let mut first = self.input.read_u8().await?;
        let is_framed = first < 0x80;
        if is_framed {
            let mut length = [first; 4];
            self.input.read_exact(&mut length[1..]).await?;
            let length = u32::from_be_bytes(length);
            if length as usize > REQUEST_BYTES {
                return malformed(format_args!("a frame of {length} bytes is over the limit"));
            }
            // A name comes next only if that length was the name's.
            if self.input.fill_buf().await?.first().is_some_and(u8::is_ascii_alphabetic) {
                return self.head_without_version(length, false).await;
            }
            self.input.set_limit(length.into());
            if self.input.fill_buf().await?.first() == Some(&0) {
                let length = self.input.read_u32().await?;
                return self.head_without_version(length, true).await;
            }
            first = self.input.read_u8().await?;
        }
        self.is_compact = first == COMPACT;
        let (sequence, method) = match [first, self.input.read_u8().await?] {
            [COMPACT, kind] if kind == CALL << 5 | 1 => {
                (self.varint().await? as i32, self.bytes().await?)
            }
            BINARY if self.input.read_u16().await? == u16::from(CALL) => {
                let method = self.bytes().await?;
                (self.input.read_i32().await?, method)
            }
            _ => return malformed("this is not a Thrift call"),
        };
        Ok(Head { dialect: Dialect { is_framed, is_compact: self.is_compact }, method, sequence })
    }

    /// Reads the binary protocol's older head, which begins with the `length` of the method's name.
    async fn head_without_version(&mut self, length: u32, is_framed: bool) -> io::Result<Head> {
        let method = self.memory.read(&mut self.input, length as usize).await?;
        if self.input.read_u8().await? != CALL {
            return malformed("this is not a Thrift call");
        }
        let dialect = Dialect { is_framed, is_compact: false };
        Ok(Head { dialect, method, sequence: self.input.read_i32().await? })
    }

    pub async fn arguments(mut self, head: &Head) -> io::Result<Fields> {
        match self.fields(0).await {
            Ok(_) if head.dialect.is_framed && self.input.limit() > 0 => {
                malformed("the frame is longer than its call")
            }
            Err(_) if self.input.limit() == 0 && !head.dialect.is_framed => self.too_long(),
            read => read,
        }
    }

    fn too_long<T>(&self) -> io::Result<T> {
        malformed(format_args!(
            "the call overruns its frame, or the limit of {} MiB",
            REQUEST_BYTES >> 20
        ))
    }

    async fn fields(&mut self, depth: usize) -> io::Result<Fields> {
        let (mut fields, mut id) = (Vec::new(), 0i16);
        loop {
            let byte = self.input.read_u8().await?;
            let (step, code) = if self.is_compact { (byte >> 4, byte & 15) } else { (0, byte) };
            if byte == 0 {
                return Ok(Fields(fields));
            }
            id = if step == 0 {
                self.number(Type::I16).await? as i16
            } else {
                id.wrapping_add(step.into())
            };
            self.count(1)?;
            fields.push((
                id,
                match self.r#type(code)? {
                    Type::Bool if self.is_compact => (code == 1).into(),
                    other => self.value(other, depth).await?,
                },
            ));
        }
    }

    async fn value(&mut self, of: Type, depth: usize) -> io::Result<Value> {
        self.memory.add(size_of::<Value>())?;
        match of {
            Type::Bytes => self.bytes().await.map(Value::Bytes),
            Type::List | Type::Set | Type::Map | Type::Struct => {
                self.container(of, depth + 1).await
            }
            _ => Ok(Value::Number(of, self.number(of).await?)),
        }
    }

    fn container(&mut self, of: Type, depth: usize) -> BoxFuture<'_, io::Result<Value>> {
        Box::pin(async move {
            match of {
                _ if depth > MAX_DEPTH => {
                    malformed(format_args!("values nest more than {MAX_DEPTH} deep"))
                }
                Type::Struct => self.fields(depth).await.map(Value::Struct),
                Type::Map => self.map(depth).await,
                _ => self.list(depth).await,
            }
        })
    }

    async fn list(&mut self, depth: usize) -> io::Result<Value> {
        let (length, of) = match self.input.read_u8().await? {
            code if !self.is_compact => (self.length().await?, self.r#type(code)?),
            both if both >> 4 == 15 => (self.length().await?, self.r#type(both & 15)?),
            both => ((both >> 4).into(), self.r#type(both & 15)?),
        };
        let mut items = Vec::new();
        for _ in 0..self.count(length)? {
            items.push(self.value(of, depth).await?);
        }
        Ok(Value::List(of, items))
    }

    async fn map(&mut self, depth: usize) -> io::Result<Value> {
        let (codes, length) = match self.is_compact {
            false => (self.input.read_u16().await?.to_be_bytes(), self.length().await?),
            true => match self.length().await? {
                0 => return Ok(Value::Map([Type::Bytes; 2], Vec::new())),
                length => (self.input.read_u8().await.map(|both| [both >> 4, both & 15])?, length),
            },
        };
        let ([key, value], mut pairs) =
            ([self.r#type(codes[0])?, self.r#type(codes[1])?], Vec::new());
        for _ in 0..self.count(length.saturating_mul(2))? / 2 {
            pairs.push([self.value(key, depth).await?, self.value(value, depth).await?]);
        }
        Ok(Value::Map([key, value], pairs))
    }

    async fn bytes(&mut self) -> io::Result<Bytes> {
        let length = self.length().await?;
        if length as u64 > self.input.limit() {
            return self.too_long();
        }
        self.memory.read(&mut self.input, length).await
    }

    async fn number(&mut self, of: Type) -> io::Result<i64> {
        Ok(match of {
            Type::Bool => (self.input.read_u8().await? == 1).into(),
            Type::Byte => self.input.read_i8().await?.into(),
            Type::Double => self.input.read_i64().await?,
            _ if self.is_compact => {
                self.varint().await.map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))?
            }
            Type::I16 => self.input.read_i16().await?.into(),
            Type::I32 => self.input.read_i32().await?.into(),
            _ => self.input.read_i64().await?,
        })
    }

    async fn length(&mut self) -> io::Result<usize> {
        Ok(if self.is_compact {
            self.varint().await? as usize
        } else {
            self.input.read_u32().await? as usize
        })
    }

    async fn varint(&mut self) -> io::Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.input.read_u8().await?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        malformed("a number is too long")
    }

    fn r#type(&self, code: u8) -> io::Result<Type> {
        Type::from_code(code, self.is_compact)
            .map_or_else(|| malformed(format_args!("unknown type {code}")), Ok)
    }

    fn count(&mut self, values: usize) -> io::Result<usize> {
        self.values = self.values.saturating_add(values);
        match self.values {
            ..=MAX_VALUES => Ok(values),
            _ => malformed(format_args!("the call has over {MAX_VALUES} values")),
        }
    }
}
