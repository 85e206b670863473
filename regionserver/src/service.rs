//! The region server's calls.

use std::sync::atomic::Ordering;

use async_trait::async_trait;
use basalt_budget::meter::{self, Terms};
use basalt_proto::regionserver::{self, CutProgress, Op, Regions, Reply, Request, TooLarge, Value};
use basalt_proto::rights::{ADMIN, ANY, READ, WRITE, require};
use basalt_proto::rpc::{Empty, Header, Service, known};
use basalt_proto::table::{Change, ChangeKind, Mutation};
use basalt_proto::{Result, bail, error};
use futures::TryFutureExt;
use prost::Message;

use crate::RegionServer;

#[async_trait]
impl Service<regionserver::RegionServer> for RegionServer {
    async fn serve(&self, header: Header, request: Request) -> Result<Reply> {
        // Every step is safe to cancel, because work that must finish runs as a task of its own.
        let timeout = header.timeout();
        let answer = tokio::time::timeout(timeout, self.answer(header, request)).await;
        answer.unwrap_or_else(|_| bail!(TimedOut, "the region server took over {timeout:.1?}"))
    }
}

impl RegionServer {
    async fn answer(&self, header: Header, request: Request) -> Result<Reply> {
        let server = self.current.read().clone();
        let server =
            server.ok_or_else(|| error!(WrongRegion, "the region server has no regions"))?;
        let served = || {
            server.host.calls.fetch_add(1, Ordering::Relaxed);
            server.hosted(request.region)?.region()
        };
        let op = known(request.op)?;
        if self.authorizer.enforces
            && let Some(rights) = rights_for(&op)
        {
            let schema = server.hosted(request.region)?.region()?.schema.clone();
            self.authorizer.require(&header.principal, rights, &schema).await?;
        }
        let limit = Some(request.room as usize).filter(|&room| room > 0);
        let terms = Terms { limit, ..Terms::default() };
        match op {
            Op::Get(get) => {
                let region = served()?;
                return metered(terms, || region.get(&get)).await;
            }
            Op::GetMany(gets) => {
                let region = served()?;
                return metered(terms, || region.get_many(&gets)).await;
            }
            Op::Mutate(mutate) => {
                let region = served()?;
                let _room = server.host.requests.admit(&mutate.mutations)?;
                let time_limit = header.timeout() / 2;
                return region.mutate(header.id.as_ref(), &mutate, time_limit).await.map(Reply::of);
            }
            Op::MutateRows(mutate) => {
                let region = served()?;
                let _room = server.host.requests.admit(&mutate.mutations)?;
                return region.mutate_rows(&mutate, header.timeout() / 2).await.map(Reply::of);
            }
            Op::Scan(scan) => {
                let region = served()?;
                let terms = Terms { limit, ..server.scanners.terms(scan.scanner) };
                let read = || server.scanners.next_page(&region, &scan, header.timeout());
                return metered(terms, read).await;
            }
            Op::ListRegions(_) => {
                let groups = self.authorizer.groups_if_bound(&header.principal).await?;
                let mut regions = server.regions();
                regions.retain(|region| {
                    let may_see = |groups| require(&header.principal, groups, ANY, &region.schema);
                    groups.as_deref().is_none_or(|groups| may_see(groups).is_ok())
                });
                let regions = regions.iter().map(|region| region.report()).collect();
                let calls = server.host.calls.load(Ordering::Relaxed);
                return Ok(Reply::of(Regions { regions, calls }));
            }
            Op::AdvanceCut(advance) => {
                self.authorizer.require_superuser(&header.principal, "back up tables").await?;
                let is_done = server.cuts.advance(&server, &advance).await?;
                return Ok(Reply::of(CutProgress { is_done }));
            }
            Op::CloseScanner(close) => server.scanners.close(close.scanner),
            // With nothing to commit, only the lease shows that no successor has unflushed writes.
            Op::Flush(_) => {
                server.host.room.await_flush(served()?.flush()).await?;
                server.host.log.hold_lease().await?
            }
            Op::Compact(compact) => {
                let region = served()?;
                if !compact.keeps_tombstones {
                    region.request_purge();
                }
                match compact.in_background {
                    true => region.compact_fully_soon(),
                    false => {
                        region.compact_fully().and_then(|()| server.host.log.hold_lease()).await?
                    }
                }
            }
            Op::Split(split) => server.hosted(request.region)?.split(split.row).await?,
        }
        Ok(Reply::of(Empty {}))
    }
}

/// Runs a read within the node's budget for replies.
async fn metered<T: Into<Value>, F: Future<Output = Result<T>>>(
    terms: Terms,
    read: impl Fn() -> F,
) -> Result<Reply> {
    let reply = meter::run(terms, || read().map_ok(Reply::of), Reply::encoded_len).await?;
    Ok(reply.unwrap_or_else(|| Reply::of(TooLarge {})))
}

fn rights_for(op: &Op) -> Option<u32> {
    let reveals = |mutation: &Mutation| {
        let builds =
            |change: &Change| matches!(change.kind(), ChangeKind::Increment | ChangeKind::Append);
        mutation.condition.is_some() || mutation.changes.iter().any(builds)
    };
    match op {
        Op::Get(_) | Op::GetMany(_) | Op::Scan(_) => Some(READ),
        Op::Mutate(mutate) if mutate.mutations.iter().any(reveals) => Some(READ | WRITE),
        Op::MutateRows(all) if !all.conditions.is_empty() || all.mutations.iter().any(reveals) => {
            Some(READ | WRITE)
        }
        Op::Mutate(_) | Op::MutateRows(_) => Some(WRITE),
        Op::Flush(_) | Op::Compact(_) | Op::Split(_) => Some(ADMIN),
        // A list has only the caller's own tables, and a scanner's id is known only to its user.
        Op::ListRegions(_) | Op::CloseScanner(_) => None,
        // No grant is enough for this, which needs a superuser.
        Op::AdvanceCut(_) => None,
    }
}
