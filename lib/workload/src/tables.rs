//! Workloads on tables.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use basalt_client::{
    Client, Compression, Durability, ErrorKind, Family, Scan, Table, TableOptions,
};
use futures::{StreamExt, TryStreamExt};

use crate::meter::{Meter, each};
use crate::ycsb::{self, FAMILY};
use crate::{Level, Workload};

const BATCH_ROWS: u64 = 100;
const SCAN_ROWS: u64 = 100;

pub struct Tables {
    client: Client,
    /// It has `rows` rows from the start.
    full: Table,
    /// For loads and counters.
    spare: Table,
    rows: u64,
}

impl Tables {
    pub fn new(client: &Client, name: &str, rows: u64) -> Self {
        let (full, spare) = (client.table(name), client.table(&format!("{name}_spare")));
        Self { client: client.clone(), full, spare, rows }
    }

    pub async fn prepare(&self, workload: Workload) -> Result<()> {
        if matches!(workload, Workload::Load | Workload::Counter) {
            self.create(&self.spare).await?;
        } else if self.create(&self.full).await? {
            let fill = async |batch: u64| {
                let rows = batch * BATCH_ROWS..self.rows.min((batch + 1) * BATCH_ROWS);
                Ok(self.full.batch(rows.map(ycsb::insert)).await.map(drop)?)
            };
            each(self.rows.div_ceil(BATCH_ROWS), fill).await?;
            self.full.compact().await?;
        }
        Ok(())
    }

    /// Whether it is new.
    async fn create(&self, table: &Table) -> Result<bool> {
        let family = Family::new(FAMILY).with_compression(Compression::None);
        let options = TableOptions::new().split_at(ycsb::edges());
        match self.client.create_table_with(table.name(), [family], options).await {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(false),
            created => Ok(created.map(|_| true)?),
        }
    }

    pub async fn run(&self, workload: Workload, level: Level, meter: &Meter) -> Result<()> {
        let durability = if level == Level::Sync { Durability::Sync } else { Durability::Flush };
        let [full, spare] = [&self.full, &self.spare].map(|it| it.with_durability(durability));
        match workload {
            Workload::Load => {
                let first = u64::from(rand::random::<u32>()) << 32;
                let insert =
                    async |row| Ok(spare.mutate(ycsb::insert(first + row)).await.map(drop)?);
                meter.repeat(u64::MAX, insert).await
            }
            Workload::Counter => {
                let add =
                    async |_| Ok(spare.increment("hot", FAMILY, "count", 1).await.map(drop)?);
                meter.repeat(u64::MAX, add).await
            }
            Workload::Scan => self.scan(meter).await,
            _ => {
                let mix = Mix { table: full, inserting: RefCell::new([self.rows].into()) };
                meter.repeat(u64::MAX, async |_| mix.step(workload).await).await
            }
        }
    }

    async fn scan(&self, meter: &Meter) -> Result<()> {
        while meter.has_time() {
            let mut rows = self.full.scan(Scan::all());
            for first in (0..self.rows).step_by(SCAN_ROWS as usize) {
                let wanted = SCAN_ROWS.min(self.rows - first) as usize;
                let some: Vec<_> = meter.time(rows.by_ref().take(wanted).try_collect()).await?;
                ensure!(some.len() == wanted, "the scan ended early");
            }
        }
        Ok(())
    }

    pub async fn clean(&self) -> Result<()> {
        for table in [&self.full, &self.spare] {
            match self.client.without_undo().drop_table(table.name()).await {
                Err(cause) if cause.kind() == ErrorKind::TableNotFound => {}
                dropped => dropped?,
            }
        }
        Ok(())
    }
}

/// One run of a YCSB workload.
struct Mix {
    table: Table,
    /// The rows that are being inserted, and the next. All before the first of them exist.
    inserting: RefCell<BTreeSet<u64>>,
}

impl Mix {
    async fn step(&self, workload: Workload) -> Result<()> {
        let rows = *self.inserting.borrow().first().expect("the next row is there");
        let row =
            if workload == Workload::YcsbD { ycsb::recent(rows) } else { ycsb::popular(rows) };
        match (workload, rand::random_range(0..100)) {
            (Workload::YcsbA, ..50) | (Workload::YcsbB, ..5) => self.update(row).await,
            (Workload::YcsbD | Workload::YcsbE, ..5) => self.insert().await,
            (Workload::YcsbE, _) => self.scan(row).await,
            (Workload::YcsbF, ..50) => {
                self.get(row).await?;
                self.update(row).await
            }
            _ => self.get(row).await,
        }
    }

    async fn get(&self, row: u64) -> Result<()> {
        ensure!(self.table.get(ycsb::key(row)).await?.is_some(), "row {row} is missing");
        Ok(())
    }

    async fn scan(&self, row: u64) -> Result<()> {
        let scan = Scan::all().start(ycsb::key(row)).limit(rand::random_range(1..=SCAN_ROWS));
        let rows: Vec<_> = self.table.scan(scan).try_collect().await?;
        ensure!(!rows.is_empty(), "row {row} is missing");
        Ok(())
    }

    async fn update(&self, row: u64) -> Result<()> {
        Ok(self.table.mutate(ycsb::update(row)).await.map(drop)?)
    }

    async fn insert(&self) -> Result<()> {
        let row = *self.inserting.borrow().last().expect("the next row is there");
        self.inserting.borrow_mut().insert(row + 1);
        self.table.mutate(ycsb::insert(row)).await?;
        self.inserting.borrow_mut().remove(&row);
        Ok(())
    }
}
