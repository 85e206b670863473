//! Snapshots of all tables at one consistent cut: if a write began after another was acknowledged,
//! they have the later only with the earlier. `docs/formats/backup.md` says why that holds.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use basalt_client::{Client, ErrorKind};
use basalt_clock::Backoff;
use basalt_proto::master::{CreateSnapshot, ExportSnapshot, ListTables, RegionImage};
use basalt_proto::regionserver::{AdvanceCut, CutStep};
use basalt_proto::table::Schema;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};

use crate::run::{Run, unless};
use crate::tables::{TABLES_AT_ONCE, Taken};
use crate::temporary::drop_table_snapshots;

/// For each attempt, how many seconds it may keep a server's writes waiting.
const PATIENCE_SECONDS: [u32; 8] = [1, 1, 1, 2, 2, 2, 4, 4];
/// The longest pause after the first attempt. It doubles after each.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// How long regions may take to finish their flushes and moves, before the cut.
const PIN_LIMIT: Duration = Duration::from_secs(30);
const KEEP_ALIVE: Duration = Duration::from_secs(1);
const CALLS_AT_ONCE: usize = 32;

/// The epochs of the regions that each server has. Those that have no server are under `""`.
type Owners = BTreeMap<String, BTreeSet<u64>>;

pub async fn take(run: &Run<'_>) -> Result<Taken> {
    let (mut unreadable, mut attempts) = (Taken::new(), 0);
    loop {
        let resting = prepare(run, &mut unreadable).await?;
        let patience_ms = PATIENCE_SECONDS[attempts] * 1000;
        let mut cut = Cut { run, id: rand::random(), patience_ms, owners: Owners::new() };
        let failure = match cut.attempt(&resting, &unreadable).await {
            Ok(taken) => return Ok(taken.into_iter().chain(unreadable).collect()),
            Err(failure) => failure,
        };
        // A server that does not hear this gives the cut up by itself.
        let _ = cut.step(CutStep::End).await;
        attempts += 1;
        if attempts == PATIENCE_SECONDS.len() {
            bail!("the tables could not be cut consistently in {attempts} attempts: {failure:#}");
        }
        drop_table_snapshots(run.client, run.names.own()).await?;
        // The chance keeps two backups from meeting each time.
        sleep((FIRST_PAUSE * (1 << (attempts - 1))).mul_f64(rand::random_range(0.5..1.0))).await;
    }
}

/// Flushes every table, so that the cut has little to flush, and adds those that fail to
/// `unreadable`. Returns what each disabled table holds.
async fn prepare(
    run: &Run<'_>,
    unreadable: &mut Taken,
) -> Result<HashMap<String, Vec<RegionImage>>> {
    let client = run.client;
    let prepare = async |name: &str| match client.table(name).flush().await {
        Err(cause) if cause.kind() == ErrorKind::TableDisabled => {
            let snapshot = client.table(name).snapshot(&run.names.next()).await?;
            let regions = regions_of(client, snapshot.name()).await?;
            client.drop_snapshot(snapshot.name()).await.map(|()| Some(regions))
        }
        flushed => flushed.map(|()| None),
    };
    let tables = stream::iter(list(client, unreadable).await?);
    let outcomes = tables.map(async |it| (prepare(&it.name).await, it.name));
    let (mut outcomes, mut resting) = (outcomes.buffer_unordered(TABLES_AT_ONCE), HashMap::new());
    while let Some((outcome, name)) = outcomes.next().await {
        match unless(ErrorKind::TableNotFound, outcome) {
            Ok(regions) => resting.extend(regions.flatten().map(|regions| (name, regions))),
            Err(cause) if run.skips_unreadable => drop(unreadable.insert(name, Err(cause))),
            Err(cause) => return Err(cause).context(format!("cannot back up table {name}")),
        }
    }
    Ok(resting)
}

struct Cut<'a> {
    run: &'a Run<'a>,
    id: u64,
    patience_ms: u32,
    owners: Owners,
}

impl Cut<'_> {
    async fn attempt(
        &mut self,
        resting: &HashMap<String, Vec<RegionImage>>,
        unreadable: &Taken,
    ) -> Result<Taken> {
        let client = self.run.client;
        let pinned = timeout(PIN_LIMIT, self.pin(unreadable)).await;
        let tables = pinned.context("regions were moving or flushing all the time")??;

        self.step(CutStep::Hold).await?;
        // A table that is made after this gets its first write after every server's hold began.
        ensure!(list(client, unreadable).await? == tables, "a table was made, changed or dropped");
        self.step(CutStep::Freeze).await?;

        let flushed = async {
            while !self.step(CutStep::Wait).await? {}
            anyhow::Ok(())
        };
        timeout(client.timeout(), flushed)
            .await
            .context("the regions' flushes took too long")??;
        let taken = tokio::select! {
            taken = self.snapshot(&tables, resting) => taken?,
            cause = self.keep_alive() => return Err(cause),
        };
        ensure!(self.step(CutStep::End).await?, "a region server gave the cut up");
        Ok(taken)
    }

    /// Pins every region of every table, and returns the tables.
    async fn pin(&mut self, unreadable: &Taken) -> Result<Vec<Schema>> {
        let mut backoff = Backoff::default();
        loop {
            let tables = list(self.run.client, unreadable).await?;
            let mut owners = locate(self.run.client, &tables).await?;
            let are_owned = owners.remove("").is_none();
            // A server that has lost its regions still has a cut to end.
            self.owners.values_mut().for_each(BTreeSet::clear);
            self.owners.extend(owners);
            if self.step(CutStep::Pin).await? && are_owned {
                return Ok(tables);
            }
            backoff.pause().await;
        }
    }

    async fn snapshot(
        &self,
        tables: &[Schema],
        resting: &HashMap<String, Vec<RegionImage>>,
    ) -> Result<Taken> {
        let client = self.run.client;
        let take = async |schema: &Schema| {
            let (name, table) = (self.run.names.next(), schema.name.clone());
            let is_flushed = !schema.disabled;
            let create = CreateSnapshot { name: name.clone(), table: table.clone(), is_flushed };
            let taken = client.change(create).await?.schema;
            // No server pins a disabled table, so it must be found as it was before the cut.
            let is_same = taken.as_ref() == Some(schema)
                && (is_flushed || resting.get(&table) == Some(&regions_of(client, &name).await?));
            ensure!(is_same, "table {table} was changed");
            Ok((table, Ok(name)))
        };
        let takes = stream::iter(tables).map(take).buffer_unordered(CALLS_AT_ONCE);
        let taken = takes.try_collect().await?;
        // A server does not know at once that it has been fenced, and only the catalog can tell.
        let pinned = self.owners.iter().filter(|(_, epochs)| !epochs.is_empty());
        ensure!(pinned.eq(&locate(client, tables).await?), "a region changed hands");
        Ok(taken)
    }

    /// Returns only if the cut has failed.
    async fn keep_alive(&self) -> anyhow::Error {
        loop {
            sleep(KEEP_ALIVE).await;
            if let Err(cause) = self.step(CutStep::Wait).await {
                return cause;
            }
        }
    }

    /// Takes a step on every server, and returns whether all have done it. No call is repeated.
    async fn step(&self, step: CutStep) -> Result<bool> {
        let ask = async |(server, epochs): (&String, &BTreeSet<u64>)| {
            let (epochs, patience_ms) = (epochs.iter().copied().collect(), self.patience_ms);
            let advance = AdvanceCut { cut: self.id, step: step.into(), epochs, patience_ms };
            let progress = self.run.client.ask_at(server, advance).await;
            progress.with_context(|| format!("at {server}"))
        };
        let answers = join_all(self.owners.iter().map(ask)).await;
        answers.into_iter().try_fold(true, |all, answer| Ok(answer?.is_done && all))
    }
}

async fn list(client: &Client, unreadable: &Taken) -> Result<Vec<Schema>> {
    let mut tables = Vec::<Schema>::new();
    loop {
        let after = tables.last().map(|last| last.name.clone()).unwrap_or_default();
        let page = client.ask(ListTables { after }).await?;
        tables.extend(page.tables);
        if !page.more {
            tables.retain(|table| !unreadable.contains_key(&table.name));
            return Ok(tables);
        }
    }
}

async fn locate(client: &Client, tables: &[Schema]) -> Result<Owners> {
    let enabled = stream::iter(tables.iter().filter(|table| !table.disabled));
    let found = enabled.map(async |table| client.table(&table.name).locations().await);
    let (mut found, mut owners) = (found.buffer_unordered(CALLS_AT_ONCE), Owners::new());
    while let Some(table) = found.try_next().await? {
        for region in table.regions {
            owners.entry(region.server).or_default().insert(region.epoch);
        }
    }
    Ok(owners)
}

async fn regions_of(client: &Client, snapshot: &str) -> basalt_client::Result<Vec<RegionImage>> {
    Ok(client.ask(ExportSnapshot { name: snapshot.into() }).await?.regions)
}
