//! Tables.

use basalt_proto::Result;
use futures::StreamExt;
use tokio::runtime::Runtime;

use super::Iter;
use crate::{
    Applied, BatchError, Condition, Durability, Mutation, Row, Scan, ScanPart, Schema, Select,
};

/// A blocking [`crate::Table`].
#[derive(Clone, Debug)]
pub struct Table {
    pub(super) inner: crate::Table,
    pub(super) runtime: &'static Runtime,
}

impl Table {
    /// The table's name.
    pub fn name(&self) -> &str {
        self.inner.name()
    }

    /// See [`crate::Table::with_durability`].
    pub fn with_durability(&self, durability: Durability) -> Self {
        Self { inner: self.inner.with_durability(durability), runtime: self.runtime }
    }

    waiting! { Table;
        fn get(&self, row: impl AsRef<[u8]>) -> Result<Option<Row>>;
        fn get_with(&self, row: impl AsRef<[u8]>, select: Select) -> Result<Option<Row>>;
        fn get_many(&self, rows: impl IntoIterator<Item: AsRef<[u8]>>, select: Select)
            -> Result<Vec<Option<Row>>>;
        fn put(&self, row: impl AsRef<[u8]>, family: &str, qualifier: impl AsRef<[u8]>,
            value: impl AsRef<[u8]>) -> Result<()>;
        fn increment(&self, row: impl AsRef<[u8]>, family: &str, qualifier: impl AsRef<[u8]>,
            amount: i64) -> Result<i64>;
        fn delete(&self, row: impl AsRef<[u8]>) -> Result<()>;
        fn mutate(&self, mutation: Mutation) -> Result<Applied>;
        fn check_and_mutate(&self, condition: Condition, mutation: Mutation) -> Result<bool>;
        fn batch(&self, mutations: impl IntoIterator<Item = Mutation>)
            -> Result<Vec<Applied>, BatchError>;
        fn count(&self) -> Result<u64>;
        fn plan(&self, scan: Scan) -> Result<Vec<ScanPart>>;
        fn schema(&self) -> Result<Schema>;
    }

    /// See [`crate::Table::scan`].
    pub fn scan(&self, scan: Scan) -> Iter<Row> {
        let _inside = self.runtime.enter();
        Iter { stream: self.inner.scan(scan).boxed(), runtime: self.runtime }
    }

    /// See [`crate::Table::writer`].
    pub fn writer(&self) -> TableWriter {
        let _inside = self.runtime.enter();
        TableWriter { inner: self.inner.writer(), runtime: self.runtime }
    }
}

/// A blocking [`crate::TableWriter`].
#[derive(Debug)]
#[must_use = "only `flush` tells whether the rows were written"]
pub struct TableWriter {
    inner: crate::TableWriter,
    runtime: &'static Runtime,
}

impl TableWriter {
    /// See [`crate::TableWriter::write`].
    pub fn write(&mut self, mutation: Mutation) -> Result<()> {
        self.runtime.block_on(self.inner.write(mutation))
    }

    /// See [`crate::TableWriter::flush`].
    pub fn flush(&mut self) -> Result<()> {
        self.runtime.block_on(self.inner.flush())
    }

    /// See [`crate::TableWriter::written`].
    pub fn written(&self) -> u64 {
        self.inner.written()
    }
}
