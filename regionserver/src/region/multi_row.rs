//! Atomic changes to several rows of one region.

use std::collections::HashSet;
use std::time::Duration;

use basalt_clock::now_ms;
use basalt_lsm::Prepared;
use basalt_proto::regionserver::{MutateRows, Processed, RowCondition};
use basalt_proto::table::{
    Durability, MAX_MUTATION_BYTES, Mutation, RAISED_VALUE_BYTES, check_batch_length,
    check_row_key, check_size,
};
use basalt_proto::{ErrorKind, Result, bail, error};

use super::Region;
use super::write::entry;

impl Region {
    /// Like [`mutate`](Self::mutate), but either all of the mutations take effect or none does.
    pub async fn mutate_rows(&self, request: &MutateRows, timeout: Duration) -> Result<Processed> {
        self.check_rows(request)?;
        let durability = self.durability(request.durability)?;
        match self.wait_for_room(None, timeout).await {
            Err(full)
                if full.kind() == ErrorKind::NoSpace
                    && self.has_seen(&request.mutations).await? => {}
            room => room?,
        }
        let is_applied = self.write_rows(request, durability).await?;
        // These two kinds would tell the caller that nothing was written.
        self.await_durable(durability).await.map_err(|cause| match cause.kind() {
            ErrorKind::WrongRegion | ErrorKind::Busy => error!(Unavailable, "{cause}"),
            _ => cause,
        })?;
        Ok(Processed { is_applied })
    }

    fn check_rows(&self, request: &MutateRows) -> Result<()> {
        let MutateRows { mutations, conditions, .. } = request;
        check_batch_length(mutations.len() + conditions.len())?;
        check_size(
            "set of atomic changes",
            prost::Message::encoded_len(request),
            MAX_MUTATION_BYTES,
        )?;
        let mut seen = HashSet::new();
        for mutation in mutations {
            mutation.check_within(RAISED_VALUE_BYTES)?;
            if mutation.condition.is_some() || !seen.insert(&mutation.row) {
                bail!(
                    InvalidArgument,
                    "atomic changes have one unconditional mutation for each row"
                );
            }
        }
        rows(request).try_for_each(check_row_key)?;
        // A caller that has found none of its rows here has an outdated route, and tries again.
        let outside = rows(request).find(|row| !self.range.contains(row));
        match outside.zip(rows(request).find(|row| self.range.contains(row))) {
            Some((outside, inside)) => bail!(
                InvalidArgument,
                "rows {} and {} are in different regions, so they cannot change atomically",
                inside.escape_ascii(),
                outside.escape_ascii()
            ),
            None => outside.map_or(Ok(()), |row| self.check_holds(row)),
        }
    }

    async fn write_rows(&self, request: &MutateRows, durability: Durability) -> Result<bool> {
        let MutateRows { mutations, conditions, .. } = request;
        let _rows = self.rows.lock(rows(request)).await;
        if self.has_seen(mutations).await? {
            return Ok(true);
        }
        let may_expire = self.store.has_expiring() || mutations.iter().any(Mutation::has_ttl);
        let (snapshot, read_ms) = (self.store.snapshot(), self.now_ms());
        for RowCondition { row, condition } in conditions {
            let condition = condition.clone().unwrap_or_default();
            if snapshot.test(row, &condition, read_ms).await?.is_none() {
                // A server that has lost the region must not judge by what it still holds.
                return self.host.log.hold_lease().await.map(|()| false);
            }
        }
        let (mut prepared, mut held_bytes) = (Vec::with_capacity(mutations.len()), 0);
        for mutation in mutations {
            held_bytes +=
                prepared.push_mut(snapshot.prepare(mutation, may_expire, read_ms).await?).bytes();
            check_size("set of atomic changes", held_bytes, MAX_MUTATION_BYTES)?;
        }
        self.sequence_rows(mutations, prepared, durability).map(|()| true)
    }

    fn sequence_rows(
        &self,
        mutations: &[Mutation],
        prepared: Vec<Prepared>,
        durability: Durability,
    ) -> Result<()> {
        let mut sequencer = self.sequencer.lock();
        self.check_open()?;
        let clock_ms = self.clock.stamp(now_ms());
        let mut entries = Vec::with_capacity(mutations.len());
        for ((index, mutation), prepared) in (0..).zip(mutations).zip(prepared) {
            let resolve = |stamps: &mut _| self.resolve(prepared, mutation, stamps);
            let (writes, _) = sequencer.row_clocks.with(&mutation.row, clock_ms, resolve)?;
            entries.push(entry(index, mutation, Ok((writes, Default::default())), clock_ms));
        }
        self.log(&mut sequencer, None, entries, clock_ms, durability)
    }
}

/// The rows that are changed or tested.
fn rows(request: &MutateRows) -> impl Iterator<Item = &[u8]> {
    let changed = request.mutations.iter().map(|mutation| &*mutation.row);
    changed.chain(request.conditions.iter().map(|condition| &*condition.row))
}
