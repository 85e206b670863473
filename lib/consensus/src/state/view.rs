//! The part of the state that a role's state machine sees.

use basalt_proto::Result;
use bytes::Bytes;

use super::batch::Batch;
use super::layer::Key;
use crate::{Edit, View, Visitor};

pub const MACHINE_PREFIX: u8 = b'm';

/// The keys of the role's state machine, shown without the prefix that sets them apart.
pub struct MachineKeys<V>(pub V);

fn prefixed(key: &[u8]) -> Key {
    let mut prefixed = Key::with_capacity(1 + key.len());
    prefixed.push(MACHINE_PREFIX);
    prefixed.extend_from_slice(key);
    prefixed
}

impl<V: View> View for MachineKeys<V> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.0.get(&prefixed(key))
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        let to = if to.is_empty() { Key::from_slice(&[MACHINE_PREFIX + 1]) } else { prefixed(to) };
        self.0.scan(&prefixed(from), &to, &mut |key, value| visit(&key[1..], value))
    }
}

impl<V: View> Edit for MachineKeys<&mut Batch<V>> {
    fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.0.write(prefixed(&key), Some(value));
    }

    fn delete(&mut self, key: Vec<u8>) {
        self.0.write(prefixed(&key), None);
    }
}
