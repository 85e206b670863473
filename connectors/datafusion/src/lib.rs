//! Basalt's tables in DataFusion. `examples/join.rs` joins one with a Parquet file.

#![warn(missing_docs)]

mod keys;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
pub use basalt_arrow::{Encoding, Layout};
use basalt_client::{Scan, Schema, Table};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};

use self::keys::Keys;

/// A table that DataFusion can read. Conditions on the key, the choice of columns and limits are
/// applied by the region servers, and regions are read in parallel.
///
/// Each row is read at one instant, but not all at the same one; for that, clone a snapshot.
pub struct BasaltTable {
    table: Table,
    families: Schema,
    layout: Layout,
}

impl BasaltTable {
    /// Fails if there is no such table, or if it lacks a family that `layout` names.
    pub async fn open(table: Table, layout: Layout) -> basalt_client::Result<Self> {
        let families = table.schema().await?;
        drop(layout.select(&families)?);
        Ok(Self { table, families, layout })
    }

    /// One scan for each region that may hold some of `keys`.
    async fn scans(
        &self,
        layout: &Layout,
        keys: &Keys,
        limit: u64,
    ) -> basalt_client::Result<Vec<Scan>> {
        let select = layout.select(&self.families)?;
        let parts = self.table.plan(Scan::all().limit(limit)).await?.into_iter();
        let scans = parts.filter_map(|part| {
            let region = Keys::between(part.region.start(), part.region.end());
            keys.and(&region).narrow(part.scan, select.clone())
        });
        Ok(scans.collect())
    }
}

#[async_trait]
impl TableProvider for BasaltTable {
    fn schema(&self) -> SchemaRef {
        self.layout.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match Keys::passing(filter, &self.layout) {
            Some(_) => TableProviderFilterPushDown::Exact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let keys = filters.iter().try_fold(Keys::all(), |keys, filter| {
            let refusal =
                || DataFusionError::Plan(format!("{filter} is not a condition on the key"));
            Keys::passing(filter, &self.layout).map(|more| keys.and(&more)).ok_or_else(refusal)
        })?;
        let layout =
            projection.map_or(Ok(self.layout.clone()), |some| self.layout.project(some))?;
        let scans = self.scans(&layout, &keys, limit.map_or(u64::MAX, |rows| rows as u64)).await;
        let scans = scans.map_err(|error| DataFusionError::External(error.into()))?;

        let (schema, count) =
            (layout.schema(), scans.len().clamp(1, state.config().target_partitions().max(1)));
        let partition = |first| -> Arc<dyn PartitionStream> {
            let scans = scans.iter().skip(first).step_by(count).cloned().collect();
            let (table, layout, schema) = (self.table.clone(), layout.clone(), schema.clone());
            Arc::new(Partition { table, layout, schema, scans })
        };
        let partitions = (0..count).map(partition).collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, limit)?))
    }
}

impl fmt::Debug for BasaltTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BasaltTable({})", self.table.name())
    }
}

/// The scans that one worker runs in turn.
struct Partition {
    table: Table,
    layout: Layout,
    schema: SchemaRef,
    scans: Vec<Scan>,
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (table, layout) = (self.table.clone(), self.layout.clone());
        let rows = context.session_config().batch_size();
        let batches = stream::iter(self.scans.clone())
            .flat_map(move |scan| layout.batches(table.scan(scan), rows));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.err_into()))
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.scans).finish()
    }
}
