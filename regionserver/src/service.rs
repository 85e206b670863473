//! The region server's calls.

use std::sync::atomic::Ordering;

use async_trait::async_trait;
use basalt_proto::regionserver::{self, Op, Reply, Request};
use basalt_proto::rpc::{Empty, Header, Service, known};
use basalt_proto::{Result, bail, error};
use futures::TryFutureExt;

use crate::RegionServer;

#[async_trait]
impl Service<regionserver::RegionServer> for RegionServer {
    async fn serve(&self, header: Header, request: Request) -> Result<Reply> {
        // Every step is safe to abandon: what must be seen through runs as a task of its own.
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
        let tenure = server.tenure(request.region)?;
        let region = tenure.region()?;
        server.host.calls.fetch_add(1, Ordering::Relaxed);
        match known(request.op)? {
            Op::Get(get) => return region.get(get).await.map(Reply::of),
            Op::GetMany(gets) => return region.get_many(gets).await.map(Reply::of),
            Op::Mutate(mutate) => {
                let _room = server.host.requests.admit(&mutate)?;
                let patience = header.timeout() / 2;
                return region.mutate(header.id.as_ref(), &mutate, patience).await.map(Reply::of);
            }
            Op::Scan(scan) => return server.scanners.next_page(&region, scan).await.map(Reply::of),
            Op::CloseScanner(close) => server.scanners.close(close.scanner),
            // With nothing to commit, only the lease shows that no successor has unflushed writes.
            Op::Flush(_) => region.flush().and_then(|()| server.host.log.hold_lease()).await?,
            Op::Compact(_) => {
                region.compact_fully().and_then(|()| server.host.log.hold_lease()).await?
            }
            Op::Split(split) => tenure.split(split.row).await?,
        }
        Ok(Reply::of(Empty {}))
    }
}
