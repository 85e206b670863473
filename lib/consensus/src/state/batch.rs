//! The writes of several commands, held in memory until they take effect together.

use std::collections::BTreeMap;

use basalt_proto::Result;
use bytes::Bytes;

use super::layer::{Key, Write, range, scan_through};
use crate::{Edit, View, Visitor};

pub struct Batch<V> {
    base: V,
    writes: BTreeMap<Key, Write>,
    /// What each write since the last `keep` replaced in `writes`.
    undo: Vec<(Key, Option<Write>)>,
}

impl<V> Batch<V> {
    pub fn over(base: V) -> Self {
        Self { base, writes: BTreeMap::new(), undo: Vec::new() }
    }

    /// Puts the writes so far beyond the reach of `discard`.
    pub fn keep(&mut self) {
        self.undo.clear();
    }

    pub fn discard(&mut self) {
        while let Some((key, replaced)) = self.undo.pop() {
            match replaced {
                Some(write) => self.writes.insert(key, write),
                None => self.writes.remove(&key),
            };
        }
    }

    pub fn finish(self) -> BTreeMap<Key, Write> {
        self.writes
    }

    pub fn write(&mut self, key: Key, value: Option<Vec<u8>>) {
        // The value may be kept for long, and only its length is counted.
        let write = value.map(|value| value.into_boxed_slice().into());
        let replaced = self.writes.insert(key.clone(), write);
        self.undo.push((key, replaced));
    }
}

impl<V: View> View for &mut Batch<V> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        match self.writes.get(key) {
            Some(write) => Ok(write.clone()),
            None => self.base.get(key),
        }
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        if from >= to {
            return Ok(());
        }
        scan_through(range(&self.writes, from, to), |visit| self.base.scan(from, to, visit), visit)
    }
}

impl<V: View> Edit for &mut Batch<V> {
    fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.write(Key::from_slice(&key), Some(value));
    }

    fn delete(&mut self, key: Vec<u8>) {
        self.write(Key::from_slice(&key), None);
    }
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::MemoryState;

    fn first_rows(view: &dyn View, from: u8, to: u8, limit: usize) -> Vec<(u8, u8)> {
        let mut rows = Vec::new();
        view.scan(&[from], &[to], &mut |key, value| {
            rows.push((key[0], value[0]));
            Ok(if rows.len() == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })
        .unwrap();
        rows
    }

    #[test]
    fn a_batch_reads_like_a_map_given_the_same_writes() {
        for seed in 0..50 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut model = MemoryState::default();
            for _ in 0..10 {
                model.put(vec![random.random_range(0..20)], vec![0]);
            }
            let mut batch = &mut Batch::over(model.clone());
            let mut kept = model.clone();
            for step in 1..100 {
                let key = random.random_range(0..20);
                match random.random_range(0..8) {
                    0 => {
                        batch.keep();
                        kept = model.clone();
                    }
                    1 => {
                        batch.discard();
                        model = kept.clone();
                    }
                    2..5 => {
                        batch.put(vec![key], vec![step]);
                        model.put(vec![key], vec![step]);
                    }
                    _ => {
                        batch.delete(vec![key]);
                        model.delete(vec![key]);
                    }
                }
                let (to, limit) = (random.random_range(0..22), random.random_range(1..12));
                assert_eq!(batch.get(&[key]), model.get(&[key]), "seed {seed}");
                let rows = first_rows(&batch, key, to, limit);
                assert_eq!(rows, first_rows(&model, key, to, limit), "seed {seed}");
            }
        }
    }
}
