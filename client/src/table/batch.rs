//! Sending mutations to their regions.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use basalt_proto::regionserver::Mutate;
use basalt_proto::{Error, ErrorKind, Result, error, table};
use prost::Message;

use super::locate::{Route, Target};
use super::{Mutation, Table, Wire};
use crate::calls::Retry;

/// A region's share of a batch goes in requests of about this size.
const REQUEST_BYTES: usize = 1 << 20;

/// The result of a mutation that was not refused.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Applied {
    counters: Vec<i64>,
    lengths: Vec<u32>,
    skipped: bool,
}

impl Applied {
    /// The new value of each counter that the mutation incremented, in order.
    pub fn counters(&self) -> &[i64] {
        &self.counters
    }

    /// The new length of each value that the mutation appended to, in order.
    pub fn lengths(&self) -> &[u32] {
        &self.lengths
    }

    /// Whether its [condition](Mutation::when) did not hold, so that it changed nothing.
    pub fn is_skipped(&self) -> bool {
        self.skipped
    }
}

/// Some mutations of a batch failed. It converts into the first of their errors.
#[derive(Clone, Debug)]
pub struct BatchError {
    first: Error,
    results: Vec<Result<Applied>>,
}

impl BatchError {
    /// What became of each mutation, in the order given. One that failed with
    /// [`TimedOut`](crate::ErrorKind::TimedOut) may or may not have taken effect.
    pub fn results(&self) -> &[Result<Applied>] {
        &self.results
    }
}

impl fmt::Display for BatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failed = self.results.iter().filter(|result| result.is_err()).count();
        write!(f, "{failed} of {} mutations failed: {}", self.results.len(), self.first)
    }
}

impl std::error::Error for BatchError {}

impl From<BatchError> for Error {
    fn from(error: BatchError) -> Self {
        error.first
    }
}

/// A mutation and its place in the batch.
type Item<'a> = (u32, &'a table::Mutation);
type Results = Vec<(u32, Result<Applied>)>;

impl Table {
    /// Applies up to 100,000 mutations, to all their regions at once. Each is atomic but the batch is
    /// not. Mutations of one row take effect in the order given.
    pub async fn batch(
        &self,
        mutations: impl IntoIterator<Item = Mutation>,
    ) -> Result<Vec<Applied>, BatchError> {
        let check = |mutation: Mutation| {
            (mutation.check_for(&self.client).map(|()| Applied::default()), mutation.into_wire())
        };
        let (mut results, mutations): (Vec<_>, Vec<_>) = mutations.into_iter().map(check).unzip();
        if let Err(too_long) = table::check_batch_length(mutations.len()) {
            results.fill(Err(too_long));
        }
        let mut pending: Vec<Item> = (0..).zip(&mutations).collect();
        pending.retain(|&(index, _)| results[index as usize].is_ok());

        let mut retry = Retry::once_only(&self.client);
        let mut in_doubt = HashSet::new();
        while !pending.is_empty() {
            for (index, result) in self.round(&pending, &retry, &mut in_doubt).await {
                results[index as usize] = result;
            }
            let transient = |index: u32| {
                results[index as usize].as_ref().err().filter(|failure| failure.is_transient())
            };
            pending.retain(|&(index, _)| transient(index).is_some());
            if let Some(failure) = pending.first().and_then(|&(index, _)| transient(index))
                && let Err(gave_up) = retry.after(failure.clone()).await
            {
                pending
                    .drain(..)
                    .for_each(|(index, _)| results[index as usize] = Err(gave_up.clone()));
            }
        }
        for index in in_doubt {
            // Only a region's retry cache can tell whether the write took effect, and a disabled
            // table has no region to ask.
            if let Err(refusal) = &mut results[index as usize]
                && refusal.kind() == ErrorKind::TableDisabled
            {
                *refusal = error!(TimedOut, "a write may or may not have taken effect: {refusal}");
            }
        }
        match results.iter().find_map(|result| result.as_ref().err()) {
            Some(first) => Err(BatchError { first: first.clone(), results }),
            None => Ok(results.into_iter().flatten().collect()),
        }
    }

    /// Makes one attempt at every pending mutation, and notes those that may have taken effect
    /// without an answer.
    async fn round(
        &self,
        pending: &[Item<'_>],
        retry: &Retry<'_>,
        in_doubt: &mut HashSet<u32>,
    ) -> Results {
        let mut shares: Vec<(Arc<Route>, Vec<Item>)> = Vec::new();
        let mut results = Results::with_capacity(pending.len());
        for (position, &item) in pending.iter().enumerate() {
            let row = &item.1.row;
            // Use the first route that fits, not the freshest, so that one row's mutations never
            // take two routes.
            if let Some((_, share)) = shares.iter_mut().find(|(route, _)| route.range.contains(row))
            {
                share.push(item);
                continue;
            }
            match self.route(Target::Row(row), retry).await {
                Ok(route) => shares.push((route, vec![item])),
                Err(failure) => {
                    results.extend(all_failed(&pending[position..], &failure));
                    break;
                }
            }
        }
        let sends = shares.iter().map(|(route, share)| self.send(route, share, retry));
        for (sent, unanswered) in futures::future::join_all(sends).await {
            results.extend(sent);
            in_doubt.extend(unanswered.iter().map(|&(index, _)| index));
        }
        results
    }

    /// Sends a region its share, in order, and stops at the first request that fails. Also gives
    /// the mutations of that request, if they may have taken effect.
    async fn send<'a>(
        &self,
        route: &Arc<Route>,
        mut share: &'a [Item<'a>],
        retry: &Retry<'_>,
    ) -> (Results, &'a [Item<'a>]) {
        let mut results = Results::with_capacity(share.len());
        while !share.is_empty() {
            let (items, rest) = share.split_at(request_length(share));
            let (indexes, mutations) =
                items.iter().map(|&(index, mutation)| (index, mutation.clone())).unzip();
            let reply = match self
                .attempt(
                    route,
                    retry.header(),
                    Mutate { mutations, indexes, durability: self.durability.into() },
                )
                .await
            {
                Ok(reply) => reply,
                Err(failure) => {
                    results.extend(all_failed(share, &failure));
                    let is_refusal =
                        matches!(failure.kind(), ErrorKind::WrongRegion | ErrorKind::Busy);
                    return (results, if is_refusal { &[] } else { items });
                }
            };
            let mut outcomes = reply.outcomes.into_iter().peekable();
            results.extend(items.iter().map(|&(index, _)| {
                let table::Outcome { counters, lengths, skipped, failure, .. } =
                    outcomes.next_if(|outcome| outcome.index == index).unwrap_or_default();
                let applied = Applied { counters, lengths, skipped };
                (index, failure.map_or(Ok(applied), |failure| Err(failure.into())))
            }));
            share = rest;
        }
        (results, &[])
    }
}

fn all_failed(items: &[Item], failure: &Error) -> impl Iterator<Item = (u32, Result<Applied>)> {
    items.iter().map(|&(index, _)| (index, Err(failure.clone())))
}

/// How many of `share` go in the next request: at least one.
fn request_length(share: &[Item]) -> usize {
    let mut bytes = 0;
    let fits = |(_, mutation): &&Item| {
        let room = bytes < REQUEST_BYTES;
        bytes += mutation.encoded_len();
        room
    };
    share.iter().take_while(fits).count()
}
