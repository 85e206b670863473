//! The name node role: starts its parts, and hands each call to the one that answers it.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use basalt_consensus::{Quorum, Seat};
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::namenode::{self, Create, Op, Recovery, Reply, Request, Summary};
use basalt_proto::node::Member;
use basalt_proto::rpc::{self, Empty, Header, Service};
use basalt_proto::{Error, Result, bail};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::blocks::Blocks;
use crate::config::check_layout;
use crate::data_nodes::{DataNodes, Registry};
use crate::journal::Journal;
use crate::leases::Leases;
use crate::machine::Machine;
use crate::path::Path;
use crate::queries::{self, Census};
use crate::records::Destination;
use crate::{Config, commands, duties, edits};

/// The longest name of a principal or a lease holder.
const MAX_IDENTITY_BYTES: usize = 512;

/// One member of the name node quorum.
pub struct NameNode {
    journal: Journal,
    leases: Arc<Leases>,
    blocks: Blocks,
    duties: AbortOnDropHandle<()>,
}

impl NameNode {
    /// Opens the namespace and takes a seat in the quorum, without waiting for a leader.
    pub async fn start(
        config: Config,
        seat: Seat,
        founding_data_nodes: Vec<Member>,
    ) -> Result<Arc<Self>> {
        config.check()?;
        Self::start_unchecked(config, seat, founding_data_nodes).await
    }

    async fn start_unchecked(
        config: Config,
        seat: Seat,
        founders: Vec<Member>,
    ) -> Result<Arc<Self>> {
        let data_nodes = Arc::new(DataNodes::new(Registry::new(founders, config.dead_after)));
        let leases = Arc::new(Leases::default());
        let machine = Machine {
            leases: leases.clone(),
            data_nodes: data_nodes.clone(),
            garbage_queued: Arc::default(),
        };
        let cluster = seat.cluster;
        let journal = Journal { quorum: Quorum::open("namenode", seat, machine.clone()).await? };
        let duties = tokio::spawn(duties::run(cluster, journal.clone(), machine, config.lease));
        let blocks =
            Blocks { journal: journal.clone(), data_nodes, config, started: Instant::now() };
        Ok(Arc::new(Self { journal, leases, blocks, duties: AbortOnDropHandle::new(duties) }))
    }

    /// Resolves if this member stops for good, as after a disk error.
    pub async fn failure(&self) -> Error {
        self.journal.quorum.failure().await
    }

    pub async fn stop(&self) {
        self.duties.abort();
        self.journal.quorum.stop().await;
    }

    /// Answers a call, on the leader unless it is a heartbeat. Whatever can be refused without the
    /// namespace is refused here, and never reaches the log.
    async fn answer(&self, caller: Header, request: Request, deadline: Instant) -> Result<Reply> {
        let journal = &self.journal;
        match rpc::known(request.op)? {
            Op::MakeDirectory(namenode::MakeDirectory { path, parents, .. }) => {
                journal.edit(&caller, commands::MakeDirectory { path: tidy(&path)?, parents }).await
            }
            Op::Rename(namenode::Rename { from, to, overwrite, .. }) => {
                let (from, to) = (tidy(&from)?, tidy(&to)?);
                journal.edit(&caller, commands::Rename { from, to, overwrite }).await
            }
            Op::Delete(namenode::Delete { path, recursive }) => {
                journal.edit(&caller, commands::Delete { path: tidy(&path)?, recursive }).await
            }
            Op::Create(call) => journal.edit(&caller, creation(call, &self.blocks.config)?).await,
            Op::AddBlock(call) => self.blocks.add(&caller, call, deadline).await,
            Op::AbandonBlock(namenode::AbandonBlock { file, holder, block }) => {
                let holder = checked_holder(holder)?;
                journal.edit(&caller, commands::AbandonBlock { file, holder, block }).await
            }
            Op::Complete(namenode::Complete { file, holder, last }) => {
                let holder = checked_holder(holder)?;
                journal.edit(&caller, commands::Complete { file, holder, last }).await
            }
            Op::Abandon(namenode::Abandon { file, holder }) => {
                journal
                    .edit(&caller, commands::Abandon { file, holder: checked_holder(holder)? })
                    .await
            }
            Op::Stat(call) => {
                let path = Path::parse(&call.path)?;
                let inode = journal.read(move |namespace| namespace.resolve(&path)).await?;
                Ok(Reply::of(inode.into_status()))
            }
            Op::List(namenode::List { path, after, limit }) => {
                let path = Path::parse(&path)?;
                let page =
                    journal.read(move |namespace| queries::list(namespace, &path, &after, limit));
                page.await.map(Reply::of)
            }
            Op::LocateBlocks(call) => self.blocks.locate(call, deadline).await.map(Reply::of),
            Op::Summarize(call) => {
                self.summarize(Path::parse(&call.path)?, deadline).await.map(Reply::of)
            }
            Op::RenewLease(call) => {
                // A deposed leader must not swallow the renewal.
                journal.read(|_| Ok(())).await?;
                self.leases.renew(&call.holder, Instant::now());
                Ok(Reply::of(Empty {}))
            }
            Op::RecoverLease(call) => {
                let closed =
                    self.recover_lease(&caller, Path::parse(&call.path)?, deadline).await?;
                Ok(Reply::of(Recovery { closed }))
            }
            Op::GetHealth(_) => self.blocks.health().await.map(Reply::of),
            Op::Heartbeat(_) if caller.principal != SYSTEM_PRINCIPAL => {
                bail!(PermissionDenied, "only a data node may send heartbeats")
            }
            Op::Heartbeat(beat) => {
                self.blocks.data_nodes.heartbeat(journal, beat, deadline).await.map(Reply::of)
            }
            _ => bail!(Unsupported, "the name node does not answer that call"),
        }
    }

    async fn summarize(&self, path: Path, deadline: Instant) -> Result<Summary> {
        let top = path.clone();
        let mut census = self.journal.read(move |namespace| Census::start(namespace, &top)).await?;
        while !census.is_done() {
            if Instant::now() >= deadline {
                bail!(TimedOut, "{path} holds too many files to count in the time allowed");
            }
            census = self.journal.read(move |namespace| census.clone().advance(namespace)).await?;
        }
        Ok(census.totals)
    }

    /// Says whether the file is closed, waiting until `deadline` for that to become so.
    async fn recover_lease(&self, caller: &Header, path: Path, deadline: Instant) -> Result<bool> {
        edits::check_may_change(&caller.principal, path.is_system())
            .map_err(|error| error.context(&path))?;
        let given = path.clone();
        let inode = self.journal.read(move |namespace| queries::file(namespace, &given, 0)).await?;
        let status = inode.into_status();
        if !status.is_open {
            return Ok(true);
        }
        let file = status.id;
        if !self.leases.is_recovering(file) {
            self.journal.edit(caller, commands::StartRecovery { file, replaces: 0 }).await?;
        }
        let mut recovering = self.leases.recovering();
        let done = async { recovering.wait_for(|files| !files.contains(&file)).await.is_ok() };
        if timeout_at(deadline, done).await != Ok(true) {
            return Ok(false);
        }
        let closed = self.journal.read_when(deadline, move |namespace| {
            Ok((!queries::file(namespace, &path, file)?.into_status().is_open).then_some(()))
        });
        Ok(closed.await?.is_some())
    }
}

#[async_trait]
impl Service<namenode::NameNode> for NameNode {
    async fn serve(&self, header: Header, request: Request) -> Result<Reply> {
        if header.principal.len() > MAX_IDENTITY_BYTES {
            bail!(InvalidArgument, "a principal may have at most {MAX_IDENTITY_BYTES} bytes");
        }
        // A held call leaves its answer time to arrive.
        let deadline = Instant::now() + header.timeout().mul_f32(0.8);
        let answer = |header, request| self.answer(header, request, deadline);
        match request.op {
            Some(Op::Heartbeat(_)) | None => answer(header, request).await,
            Some(_) => {
                self.journal.quorum.route::<namenode::NameNode, _>(header, request, answer).await
            }
        }
    }
}

fn creation(call: Create, defaults: &Config) -> Result<commands::Create> {
    let Create { path, holder, overwrite, parents, replication, block_size, atomic, .. } = call;
    let path = Path::parse(&path)?;
    let replication = if replication == 0 { defaults.replication } else { replication };
    let block_size = if block_size == 0 { defaults.block_size.as_u64() } else { block_size };
    check_layout(replication, block_size).map_err(|error| error.context(&path))?;
    let destination = Some(Destination { path: path.into(), overwrite, parents });
    Ok(commands::Create {
        destination,
        holder: checked_holder(holder)?,
        replication,
        block_size,
        atomic,
    })
}

fn tidy(path: &str) -> Result<String> {
    Path::parse(path).map(String::from)
}

fn checked_holder(holder: String) -> Result<String> {
    if holder.is_empty() || holder.len() > MAX_IDENTITY_BYTES {
        bail!(
            InvalidArgument,
            "a lease holder's name must have from 1 to {MAX_IDENTITY_BYTES} bytes"
        );
    }
    Ok(holder)
}
