//! Decoding with a bound on memory: a field may take two bytes to send, and hundreds to hold.

use bytes::{Buf, Bytes};
use prost::Message;

use super::exception::{Exception, Outcome};

const MAX_FIELDS: usize = 2_000_000;
/// A field takes one step for its tag, and one for its number or length.
const STEPS_PER_FIELD: usize = 2;
/// This near the end, prost reads a varint bytewise and relies on the buffer not shrinking.
const VARINT_BYTES: usize = 10;

pub fn bounded<M: Message + Default>(bytes: Bytes) -> Outcome<M> {
    let mut input = Metered { bytes, steps_left: MAX_FIELDS * STEPS_PER_FIELD };
    let decoded = M::decode(&mut input);
    if input.steps_left == 0 {
        return Err(Exception::refusal(format_args!("a call has at most {MAX_FIELDS} fields")));
    }
    Ok(decoded?)
}

/// A buffer that ends early once its steps are spent.
struct Metered {
    bytes: Bytes,
    steps_left: usize,
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.steps_left = self.steps_left.saturating_sub(1);
        if self.steps_left == 0 && self.bytes.len() > VARINT_BYTES {
            self.bytes.clear();
        }
    }

    fn copy_to_bytes(&mut self, length: usize) -> Bytes {
        self.bytes.split_to(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ipc::wire::Column;

    #[test]
    fn a_message_of_too_many_fields_is_refused_and_never_cut_short() {
        let decode = |qualifiers| bounded::<Column>(b"\x12\0".repeat(qualifiers).into());
        assert_eq!(decode(MAX_FIELDS - 1).unwrap().qualifiers.len(), MAX_FIELDS - 1);
        for extra in [1, 1000] {
            assert!(decode(MAX_FIELDS + extra).unwrap_err().message.contains("fields"));
        }
    }
}
