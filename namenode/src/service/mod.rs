//! The name node role: starts its parts, and hands each call to the one that answers it.

mod admit;
mod credentials;
mod events;
mod images;
mod inventory;
mod listings;
mod locks;
mod nodes;
mod preallocation;
mod reads;
mod snapshots;
mod takeover;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;

use async_trait::async_trait;
use basalt_consensus::{MemberOptions, RaftGroup};
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::namenode::{self, Defaults, Op, Recovery, Reply, Request};
use basalt_proto::node::Member;
use basalt_proto::rpc::{self, Empty, Header, Service};
use basalt_proto::{Error, ErrorKind, Result, bail, version};
use basalt_rpc::Connections;
use basalt_rpc::security::{Authenticator, BlockRight};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

pub use self::inventory::Writer;
use crate::access::{Purpose, Users};
use crate::blocks::Blocks;
use crate::data_nodes::{DataNodes, Registry, refuse_if_older};
use crate::journal::{Call, Journal};
use crate::leases::Leases;
use crate::locks::Locks;
use crate::machine::Machine;
use crate::open_lengths::OpenLengths;
use crate::repair::Repairer;
use crate::{Config, commands, duties, queries, trash};

/// One member of the name nodes' Raft group.
pub struct NameNode {
    journal: Journal,
    leases: Arc<Leases>,
    locks: Arc<Locks>,
    users: Users,
    authenticator: Authenticator,
    images: images::Images,
    listings: listings::Listings,
    blocks: Blocks,
    repairer: Arc<Repairer>,
    evictions: Arc<trash::Evictions>,
    open_lengths: OpenLengths,
    checks: Arc<Semaphore>,
    duties: AbortOnDropHandle<()>,
}

impl NameNode {
    /// Opens the namespace and starts this member of the Raft group, without waiting for a leader.
    pub async fn start(
        config: Config,
        options: MemberOptions,
        initial_data_nodes: Vec<Member>,
    ) -> Result<Arc<Self>> {
        config.check()?;
        Self::start_unchecked(config, options, initial_data_nodes).await
    }

    async fn start_unchecked(
        config: Config,
        options: MemberOptions,
        initial_members: Vec<Member>,
    ) -> Result<Arc<Self>> {
        let users = Users::new(&config)?;
        let authenticator = options.transport.authenticator().clone();
        let (connections, registry) = (
            Connections::new(&authenticator.dialer()),
            Registry::new(initial_members, config.dead_after),
        );
        let data_nodes = Arc::new(DataNodes::new(options.cluster, connections, registry));
        let leases = Arc::new(Leases::default());
        let locks = Arc::new(Locks::default());
        let machine = Machine {
            locks: locks.clone(),
            leases: leases.clone(),
            data_nodes: data_nodes.clone(),
            garbage_queued: Arc::default(),
        };
        let journal =
            Journal { raft_group: RaftGroup::open("namenode", options, machine.clone()).await? };
        let repairer = Arc::new(Repairer::new(
            journal.clone(),
            data_nodes.clone(),
            leases.clone(),
            config.clone(),
        ));
        let evictions = Arc::new(trash::Evictions::default());
        let open_lengths = OpenLengths {
            journal: journal.clone(),
            data_nodes: data_nodes.clone(),
            authenticator: authenticator.clone(),
        };
        let duties = duties::run(
            journal.clone(),
            machine,
            repairer.clone(),
            evictions.clone(),
            open_lengths.clone(),
            config.clone(),
        );
        let duties = AbortOnDropHandle::new(tokio::spawn(duties));
        let checks = Arc::new(Semaphore::new(nodes::CHECKS_AT_ONCE));
        let blocks =
            Blocks { journal: journal.clone(), data_nodes, config, started: Instant::now() };
        let images = images::Images::default();
        Ok(Arc::new(Self {
            journal,
            leases,
            locks,
            users,
            authenticator,
            images,
            listings: Default::default(),
            blocks,
            repairer,
            evictions,
            open_lengths,
            checks,
            duties,
        }))
    }

    /// Resolves if this member stops for good, as after a disk error.
    pub async fn failure(&self) -> Error {
        self.journal.raft_group.failure().await
    }

    pub async fn stop(&self) {
        self.duties.abort();
        self.journal.raft_group.stop().await;
    }

    /// Answers a call, on the leader unless it is a heartbeat or a read that a follower serves.
    async fn answer(&self, header: Header, request: Request, deadline: Instant) -> Result<Reply> {
        let mut caller = self.users.identify(header.principal).await?;
        caller.overrides_modes = header.overrides_modes;
        caller.lock_session = self.admit_fence(header.lock_session)?;
        let call = &Call { id: header.id, caller, deadline };
        let Self { journal, blocks, .. } = self;
        let (config, login) = (&blocks.config, || header.login.unwrap_or_default());
        match rpc::known(request.op)? {
            Op::Stat(op) => self.stat(call, &op.path).await.map(Reply::of),
            Op::List(op) => self.listings.page(journal, call, op).await.map(Reply::of),
            Op::LocateBlocks(op) => blocks.locate(call, op).await.map(Reply::of),
            Op::Summarize(op) => {
                let top = self.subtree_check(call, &op.path, Purpose::Count).await?;
                Ok(Reply::of(queries::summary(&top)))
            }
            Op::GetAcl(op) => self.acl(call, &op.path).await.map(Reply::of),
            Op::GetXattrs(op) => self.xattrs(call, op).await.map(Reply::of),
            Op::CheckAccess(op) => self.check_access(call, op).await.map(Reply::of),

            Op::MakeDirectory(op) => {
                let make = admit::make_directory(op, journal.raft_group.version())?;
                if make.parents && !config.trash.is_zero() {
                    trash::provide(journal, call, &self.users.superuser, &make.path).await?;
                }
                journal.edit(call, make).await
            }
            Op::MakeLink(op) => journal.edit(call, admit::make_link(op)?).await,
            Op::Rename(op) => {
                let rename = admit::rename(op)?;
                let op = |surveyed| commands::Rename { surveyed, ..rename.clone() };
                self.edit_tree(call, &rename.from, op).await
            }
            Op::Delete(op) => {
                let delete = admit::delete(op)?;
                let op = |surveyed| commands::Delete { surveyed, ..delete.clone() };
                self.edit_tree(call, &delete.path, op).await
            }
            Op::Concat(op) => journal.edit(call, admit::concat(op)?).await,
            Op::SetAttributes(op) => journal.edit(call, admit::set_attributes(op)?).await,
            Op::SetQuota(op) => journal.edit(call, admit::set_quota(op)?).await,
            Op::ChangeAcl(op) => journal.edit(call, admit::change_acl(op)?).await,
            Op::SetXattr(op) => journal.edit(call, admit::set_xattr(op, &call.caller)?).await,
            Op::RemoveXattr(op) => journal.edit(call, admit::remove_xattr(op, &call.caller)?).await,

            Op::Create(op) => self.create(call, op).await,
            Op::CopyFile(op) => {
                journal.edit(call, admit::copy(op, config, journal.raft_group.version())?).await
            }
            Op::Append(op) => self.append(call, op).await,
            Op::Truncate(op) => self.truncate(call, op).await,
            Op::AddBlock(op) => blocks.add(call, op).await,
            Op::Preallocate(op) => self.preallocate(call, op).await,
            Op::WriteFile(op) => self.write_file(call, op).await,
            Op::AdoptBlock(op) => self.adopt_block(call, op).await,
            Op::AbandonBlock(namenode::AbandonBlock { file, holder, block }) => {
                let holder = admit::holder(holder)?;
                journal.edit(call, commands::AbandonBlock { file, holder, block }).await
            }
            Op::SetOpenLength(namenode::SetOpenLength { file, holder, length }) => {
                let holder = admit::holder(holder)?;
                journal.edit(call, commands::SetOpenLength { file, holder, length, block: 0 }).await
            }
            Op::NewStamp(namenode::NewStamp { holder, block }) => {
                let (holder, block) = (admit::holder(holder)?, block.unwrap_or_default().id);
                journal.edit(call, commands::NewStamp { holder, block }).await
            }
            Op::ChooseReplacements(op) => blocks.choose_replacements(call, op).await.map(Reply::of),
            Op::UpdatePipeline(op) => blocks.update_pipeline(call, op).await,
            Op::Complete(namenode::Complete { file, holder, last }) => {
                let holder = admit::holder(holder)?;
                journal.edit(call, commands::Complete { file, holder, last }).await
            }
            Op::Abandon(namenode::Abandon { file, holder }) => {
                journal.edit(call, commands::Abandon { file, holder: admit::holder(holder)? }).await
            }
            Op::RenewLease(op) => {
                // A deposed leader must not swallow the renewal.
                journal.read(|_| Ok(())).await?;
                self.leases.renew(&op.holder, &op.files, Instant::now());
                Ok(Reply::of(Empty {}))
            }
            Op::RecoverLease(op) => {
                Ok(Reply::of(Recovery { closed: self.recover_lease(call, op).await? }))
            }
            Op::Reserve(op) => self.reserve(call, op).await,

            Op::OpenLockSession(op) => self.open_lock_session(call, op).await,
            Op::RenewLockSession(op) => self.renew_locks(call, op.session).await.map(Reply::of),
            Op::CloseLockSession(op) => self.close_lock_session(call, op).await,
            Op::SetLocks(op) => self.set_locks(call, op).await,
            Op::TestLocks(op) => self.test_locks(call, op).await.map(Reply::of),

            Op::IssueToken(op) => self.issue_token(call, login(), op).await,
            Op::LookUpToken(op) => self.look_up_token(call, op.id).await,
            Op::RenewToken(op) => self.renew_token(call, login(), op.id).await,
            Op::CancelToken(op) => self.cancel_token(call, op.id).await,
            Op::Revoke(op) => self.revoke(call, login(), op).await,
            Op::GetRevocations(_) => self.revocations(call).await.map(Reply::of),

            Op::AllowSnapshots(op) => self.edit_snapshots(call, op).await,
            Op::CreateSnapshot(op) => self.create_snapshot(call, op).await,
            Op::RenameSnapshot(op) => self.edit_snapshots(call, op).await,
            Op::DropSnapshot(op) => self.edit_snapshots(call, op).await,
            Op::ScheduleSnapshots(op) => self.edit_snapshots(call, op).await,
            Op::UnscheduleSnapshots(op) => self.edit_snapshots(call, op).await,
            Op::ListSnapshots(op) => self.snapshots(call, op).await.map(Reply::of),
            Op::ListSnapshotRoots(op) => self.snapshot_roots(call, op).await.map(Reply::of),
            Op::DiffSnapshots(op) => self.diff(call, op).await.map(Reply::of),
            Op::GetEvents(op) => self.events(call, op).await.map(Reply::of),

            Op::GetDefaults(_) => Ok(Reply::of(Defaults {
                block_size: config.block_size.as_u64(),
                replication: config.replication,
                trash_minutes: config.trash.as_secs() / 60,
            })),
            Op::Suspect(op) => self.suspect(op).await.map(Reply::of),
            Op::Drain(op) => self.drain(call, op).await,
            Op::ReadImage(op) => self.read_image(call, op).await.map(Reply::of),
            Op::GetHealth(_) => self.health(call).await.map(Reply::of),
            Op::OfferUndo(_) if call.caller.name != SYSTEM_PRINCIPAL => {
                bail!(PermissionDenied, "only the master has undo snapshots to offer")
            }
            Op::OfferUndo(offer) => {
                // Only the leader evicts.
                journal.read(|_| Ok(())).await?;
                Ok(Reply::of(self.evictions.weigh(offer)))
            }
            Op::Heartbeat(_) if call.caller.name != SYSTEM_PRINCIPAL => {
                bail!(PermissionDenied, "only a data node may send heartbeats")
            }
            Op::Heartbeat(beat) => {
                version::admit(journal.raft_group.version(), header.newest_version)?;
                // After startup, status reports an older namespace, and the node keeps serving.
                if blocks.started.elapsed() < config.dead_after {
                    refuse_if_older(journal, &beat).await?;
                }
                blocks.data_nodes.heartbeat(journal, beat, deadline).await.map(Reply::of)
            }
        }
    }

    /// Makes an edit that needs permission to delete a tree. If the tree is too large for the edit
    /// to check, the leader checks it first.
    async fn edit_tree<E: Into<commands::command::Op>>(
        &self,
        call: &Call,
        path: &str,
        edit: impl Fn(u64) -> E,
    ) -> Result<Reply> {
        match self.journal.edit(call, edit(0)).await {
            Err(error) if error.kind() == ErrorKind::Busy && !call.caller.is_superuser => {
                let surveyed = self.subtree_check(call, path, Purpose::Delete).await;
                // The edit reports the missing path, unless it is a retry that has an answer.
                let surveyed = match surveyed {
                    Err(error) if error.kind() == ErrorKind::NotFound => 0,
                    surveyed => surveyed?.id,
                };
                self.journal.edit(call, edit(surveyed)).await
            }
            outcome => outcome,
        }
    }
}

#[async_trait]
impl Service<namenode::NameNode> for NameNode {
    async fn serve(&self, header: Header, request: Request) -> Result<Reply> {
        admit::identity("a principal", &header.principal)?;
        // Stop holding the call early enough for its answer to arrive in time.
        let deadline = Instant::now() + header.timeout().mul_f32(0.8);
        let answer = |header: Header, request: Request| async move {
            let right = match &request.op {
                Some(Op::LocateBlocks(op)) => (!op.metadata_only).then_some(BlockRight::Read),
                _ => Some(BlockRight::to_write_as(&header.principal)),
            };
            let mut reply = self.answer(header, request, deadline).await?;
            right
                .into_iter()
                .for_each(|right| tokens::grant(&self.authenticator, right, &mut reply));
            Ok(reply)
        };
        let raft_group = &self.journal.raft_group;
        match request.op {
            Some(Op::Heartbeat(_)) | None => answer(header, request).await,
            // These depend on nothing that only the leader knows, unlike the locations of blocks.
            Some(
                Op::Stat(_)
                | Op::List(_)
                | Op::Summarize(_)
                | Op::GetAcl(_)
                | Op::GetXattrs(_)
                | Op::CheckAccess(_),
            ) => raft_group.route_read::<namenode::NameNode, _>(header, request, answer).await,
            Some(_) => raft_group.route::<namenode::NameNode, _>(header, request, answer).await,
        }
    }
}
