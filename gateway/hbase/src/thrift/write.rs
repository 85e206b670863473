//! Writing a reply, in the dialect of its call.

use bytes::BufMut;

use super::read::{BINARY, COMPACT, Head};
use super::value::{Fields, Type, Value};

#[derive(Clone, Copy)]
pub enum Kind {
    Reply = 2,
    /// A failure that the method does not declare.
    Exception = 3,
}

pub struct Writer {
    pub out: Vec<u8>,
    is_compact: bool,
}

pub fn message(head: &Head, kind: Kind, fields: &Fields) -> Vec<u8> {
    let mut writer = Writer::begin(head, kind);
    writer.fields(fields);
    if head.dialect.is_framed {
        writer.set_frame_length(writer.out.len());
    }
    writer.out
}

impl Writer {
    /// Writes all that comes before a message's fields.
    pub fn begin(head: &Head, kind: Kind) -> Self {
        let frame_length = if head.dialect.is_framed { vec![0; 4] } else { Vec::new() };
        let mut writer = Self { out: frame_length, is_compact: head.dialect.is_compact };
        if writer.is_compact {
            writer.out.extend([COMPACT, (kind as u8) << 5 | 1]);
            writer.varint((head.sequence as u32).into());
            writer.bytes(&head.method);
        } else {
            writer.out.extend(BINARY);
            writer.out.put_u16(kind as u16);
            writer.bytes(&head.method);
            writer.out.put_i32(head.sequence);
        }
        writer
    }

    /// `whole` includes the length itself.
    pub fn set_frame_length(&mut self, whole: usize) {
        self.out[..4].copy_from_slice(&(whole as u32 - 4).to_be_bytes());
    }

    fn fields(&mut self, Fields(fields): &Fields) {
        let mut last = 0;
        for (id, value) in fields {
            self.field_with(std::mem::replace(&mut last, *id), *id, value);
        }
        self.end_struct();
    }

    /// Writes a whole field, after the field `last` of its struct, or 0.
    pub fn field_with(&mut self, last: i16, id: i16, value: &Value) {
        let is_in_head = self.is_compact && value.r#type() == Type::Bool;
        let code = self.code(value.r#type()) + u8::from(is_in_head && *value == false.into());
        self.field_of_code(last, id, code);
        if !is_in_head {
            self.value(value);
        }
    }

    /// Begins a field that is not a boolean, after the field `last` of its struct, or 0.
    pub fn field(&mut self, last: i16, id: i16, of: Type) {
        self.field_of_code(last, id, self.code(of));
    }

    fn field_of_code(&mut self, last: i16, id: i16, code: u8) {
        match id - last {
            step @ 1..16 if self.is_compact => self.out.push((step as u8) << 4 | code),
            _ => {
                self.out.push(code);
                self.number(Type::I16, id.into());
            }
        }
    }

    pub fn end_struct(&mut self) {
        self.out.push(0);
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Number(of, number) => self.number(*of, *number),
            Value::Bytes(bytes) => self.bytes(bytes),
            Value::Struct(fields) => self.fields(fields),
            Value::List(of, items) => {
                self.list(*of, items.len());
                items.iter().for_each(|item| self.value(item));
            }
            Value::Map(of, pairs) => {
                self.map(*of, pairs.len());
                pairs.iter().flatten().for_each(|item| self.value(item));
            }
        }
    }

    /// Begins a list.
    pub fn list(&mut self, of: Type, items: usize) {
        let short = if self.is_compact { items.min(15) as u8 } else { 0 };
        self.out.push(short << 4 | self.code(of));
        if !self.is_compact || short == 15 {
            self.length(items);
        }
    }

    /// Begins a map.
    pub fn map(&mut self, of: [Type; 2], pairs: usize) {
        let [key, value] = of.map(|of| self.code(of));
        self.out.extend([key, value].into_iter().filter(|_| !self.is_compact));
        self.length(pairs);
        self.out.extend((self.is_compact && pairs > 0).then_some(key << 4 | value));
    }

    pub fn number(&mut self, of: Type, number: i64) {
        match of {
            Type::Bool if self.is_compact => self.out.push(2 - number as u8),
            Type::Bool | Type::Byte => self.out.push(number as u8),
            Type::I16 | Type::I32 | Type::I64 if self.is_compact => {
                self.varint((number << 1 ^ number >> 63) as u64)
            }
            Type::I16 => self.out.put_i16(number as i16),
            Type::I32 => self.out.put_i32(number as i32),
            _ => self.out.put_i64(number),
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.length(bytes.len());
        self.out.put_slice(bytes);
    }

    pub fn length(&mut self, length: usize) {
        if self.is_compact { self.varint(length as u64) } else { self.out.put_u32(length as u32) }
    }

    fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.out.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.out.push(number as u8);
    }

    fn code(&self, of: Type) -> u8 {
        of.code(self.is_compact)
    }
}
