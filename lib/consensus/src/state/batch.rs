//! The writes of several commands, held in memory until they reach the database together.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};

use basalt_proto::Result;
use bytes::Bytes;

use crate::{Edit, View, Visitor};

/// A new value, or a deletion.
type Write = Option<Bytes>;

pub struct Batch<V> {
    base: V,
    writes: BTreeMap<Bytes, Write>,
    /// What each write since the last `keep` replaced in `writes`.
    undo: Vec<(Bytes, Option<Write>)>,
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

    pub fn finish(self) -> BTreeMap<Bytes, Write> {
        self.writes
    }

    fn write(&mut self, key: Bytes, write: Write) {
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
        let bounds = (Bound::Included(from), Bound::Excluded(to));
        let mut writes = self.writes.range::<[u8], _>(bounds).peekable();
        let mut flow = ControlFlow::Continue(());
        let mut show = |key: &[u8], value: Option<&[u8]>| {
            if let (ControlFlow::Continue(()), Some(value)) = (flow, value) {
                flow = visit(key, value)?;
            }
            Ok(flow)
        };
        self.base.scan(from, to, &mut |key, stored| {
            while let Some((earlier, write)) = writes.next_if(|(written, _)| written[..] < *key) {
                if show(earlier, write.as_deref())?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            match writes.next_if(|(written, _)| written[..] == *key) {
                Some((_, write)) => show(key, write.as_deref()),
                None => show(key, Some(stored)),
            }
        })?;
        for (key, write) in writes {
            if show(key, write.as_deref())?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl<V: View> Edit for &mut Batch<V> {
    fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.write(key.into(), Some(value.into()));
    }

    fn delete(&mut self, key: Vec<u8>) {
        self.write(key.into(), None);
    }
}

#[cfg(test)]
mod tests {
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
