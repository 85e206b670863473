//! The master's calls.

use std::sync::Arc;

use async_trait::async_trait;
use basalt_proto::master::{
    self, Health, Namespaces, Op, Reply, Request, Snapshot, Switch, Switches,
};
use basalt_proto::rpc::{Empty, Header, Service, known};
use basalt_proto::table::{DeleteRule, Family, Schema, second_version_feature};
use basalt_proto::{Error, Result, bail, error, version};
use tokio::time::timeout;

use crate::catalog::{self, TableRecord, queries};
use crate::leader::{Leader, MOMENT};
use crate::{Master, Proposer, propose};

#[async_trait]
impl Service<master::Master> for Master {
    async fn serve(&self, header: Header, request: Request) -> Result<Reply> {
        let as_leader = |header: Header, request: Request| async move {
            // Answering early tells the caller that this member is alive, and what it waits for.
            let time_limit = header.timeout().mul_f32(0.9);
            let op = known(request.op)?;
            let discards = discarding(&op).map(str::to_owned);
            timeout(time_limit, self.answer(header, op)).await.unwrap_or_else(|_| {
                let leader = self.leader.borrow().clone();
                match leader.zip(discards).and_then(|(leader, table)| leader.saving(&table)) {
                    Some(snapshot) => Err(queries::still_saving(&snapshot)),
                    None => bail!(Unavailable, "the master is waiting for region servers"),
                }
            })
        };
        self.raft_group.route::<master::Master, _>(header, request, as_leader).await
    }
}

impl Master {
    async fn answer(&self, header: Header, mut op: Op) -> Result<Reply> {
        let raft_group = &self.raft_group;
        let leader = self.leader().await?;
        let actor = self.authorize(&header.principal, &op).await?;
        if matches!(op, Op::Register(_) | Op::Heartbeat(_)) {
            version::admit(raft_group.version(), header.newest_version)?;
        }
        if raft_group.version() < version::SECOND {
            fit_to_first_version(&mut op)?;
        }
        let undo = Some(self.undo).filter(|_| raft_group.version() >= version::SECOND);
        let undo_ms = undo.map_or(0, |undo| undo.as_millis().try_into().unwrap_or(u64::MAX));
        let caller = &Proposer { raft_group, id: header.id, actor, undo_ms };
        let commit = async |op: catalog::Op| propose::<Empty>(raft_group, op).await.map(Reply::of);
        let change = async |op: catalog::Op| caller.propose::<Empty>(op).await.map(Reply::of);
        let remove = async |op: catalog::Op| {
            let table: TableRecord = caller.propose(op).await?;
            leader.until(|topology| topology.has_removed(table.id())).await.map(done)
        };
        let alter = async |op: catalog::Op| {
            let table: TableRecord = caller.propose(op).await?;
            leader.until(|topology| topology.has_applied_schema(&table)).await?;
            Ok::<_, Error>(Reply::of(table.schema.unwrap_or_default()))
        };
        Ok(match op {
            Op::CreateTable(create) => Reply::of(caller.propose::<Schema>(create).await?),
            Op::AlterTable(change) => alter(change.into()).await?,
            Op::ChangeGrant(change) => alter(change.into()).await?,
            Op::SetEnabled(set) => {
                let table: TableRecord = caller.propose(set).await?;
                leader
                    .until(|topology| !table.is_disabled() || topology.has_disabled(table.id()))
                    .await
                    .map(done)?
            }
            Op::DropTable(drop) => remove(drop.into()).await?,
            Op::TruncateTable(truncate) => remove(truncate.into()).await?,
            Op::RestoreSnapshot(restore) => remove(restore.into()).await?,
            Op::CreateSnapshot(create) => Reply::of(caller.propose::<Snapshot>(create).await?),
            Op::CloneSnapshot(clone) => Reply::of(caller.propose::<Schema>(clone).await?),
            Op::DropSnapshot(drop) => change(drop.into()).await?,
            Op::ExportSnapshot(export) => {
                Reply::of(raft_group.read(move |state| queries::export(state, &export.name)).await?)
            }
            Op::BeginImport(begin) => Reply::of(caller.propose::<master::Import>(begin).await?),
            Op::AdoptFile(adopt) => leader.adopt(adopt).await.map(done)?,
            Op::ImportSnapshot(import) => {
                let snapshot = import.export.as_ref().and_then(|it| it.snapshot.as_ref());
                if snapshot.is_some_and(|it| it.expires_ms != 0 || it.undoes_drop) {
                    version::require(raft_group.version(), version::SECOND, "an undo snapshot")?;
                }
                change(import.into()).await?
            }
            Op::EndImport(end) => change(end.into()).await?,
            Op::CreateNamespace(create) => change(create.into()).await?,
            Op::AlterNamespace(alter) => change(alter.into()).await?,
            Op::DropNamespace(drop) => change(drop.into()).await?,
            Op::SetBalancer(set) => change(set.into()).await?,
            Op::GetSwitches(_) => Reply::of(raft_group.read(queries::root).await?.switches()),
            Op::SetSwitch(set) if Switch::try_from(set.switch).is_err() => {
                bail!(Unsupported, "unknown switch {}", set.switch)
            }
            Op::SetSwitch(set) => {
                let before = caller.propose::<Switches>(set).await?;
                // The leader's own work must have seen the switch before the caller relies on it.
                leader.until(|_| true).await.map(|()| Reply::of(before))?
            }
            Op::SetDecommission(set) => change(set.into()).await?,
            Op::TruncateRegion(truncate) => {
                let region = truncate.region;
                let table: TableRecord = caller.propose(truncate).await?;
                leader
                    .until(|topology| topology.has_truncated(table.id(), region))
                    .await
                    .map(done)?
            }
            Op::MergeRegions(merge) => leader.merge(merge).await.map(done)?,
            Op::MoveRegion(request) => leader.move_region(request).await.map(done)?,
            Op::AwaitTable(table) => leader.await_table(table.name).await.map(done)?,
            Op::DescribeNamespace(describe) => Reply::of(
                raft_group.read(move |state| queries::namespace(state, &describe.name)).await?,
            ),
            Op::ListNamespaces(_) => {
                Reply::of(Namespaces { names: raft_group.read(queries::namespaces).await? })
            }
            Op::ListSnapshots(list) => Reply::of(
                raft_group.read(move |state| queries::list_snapshots(state, &list.after)).await?,
            ),
            Op::ListTables(list) => Reply::of(
                raft_group.read(move |state| queries::list_tables(state, &list.after)).await?,
            ),
            Op::DescribeTable(describe) => {
                let table =
                    raft_group.read(move |state| queries::table(state, &describe.name)).await?;
                Reply::of(table.schema.unwrap_or_default())
            }
            Op::LocateRegions(at) => {
                Reply::of(raft_group.read(move |state| queries::locate(state, &at)).await?)
            }
            Op::OpenRegion(open) => Reply::of(
                raft_group.read(move |state| queries::region_state(state, open.claim)).await?,
            ),
            Op::GetHealth(_) => Reply::of(Health {
                leader: raft_group.leader().map_or(0, |member| member.id),
                members: raft_group.members(),
                ..leader.health().await?
            }),
            Op::Register(register) => {
                Reply::of(caller.propose::<master::Registration>(register).await?)
            }
            Op::Heartbeat(heartbeat) => Reply::of(leader.heartbeat(heartbeat).await?),
            Op::CommitFiles(files) => commit(files.into()).await?,
            Op::CommitSplit(split) => commit(split.into()).await?,
            Op::Release(release) => commit(release.into()).await?,
            Op::Retire(retire) => commit(retire.into()).await?,
        })
    }

    /// Waits briefly for the `Leader`, which a newly elected member takes a moment to start.
    async fn leader(&self) -> Result<Arc<Leader>> {
        let mut leader = self.leader.subscribe();
        let ready = timeout(MOMENT, leader.wait_for(Option::is_some)).await;
        let leader = ready.ok().and_then(|leader| leader.ok()?.clone());
        leader.ok_or_else(|| error!(Unavailable, "the master has not opened the catalog yet"))
    }
}

/// Refuses a change that only the second version can keep. Until then, a family that names no
/// delete rule gets the ordered one.
fn fit_to_first_version(op: &mut Op) -> Result<()> {
    let (mut families, attributes): (Vec<_>, _) = match op {
        Op::CreateTable(create) => (create.families.iter_mut().collect(), &create.attributes),
        Op::AlterTable(alter) => {
            (alter.add.iter_mut().chain(&mut alter.change).collect(), &alter.attributes)
        }
        Op::ImportSnapshot(import) => {
            let snapshot = import.export.as_mut().and_then(|it| it.snapshot.as_mut());
            let Some(schema) = snapshot.and_then(|it| it.schema.as_mut()) else { return Ok(()) };
            if schema.families.iter().any(Family::may_have_timestamp_tombstones) {
                version::require(version::FIRST, version::SECOND, "the timestamp delete rule")?;
            }
            (schema.families.iter_mut().collect(), &schema.attributes)
        }
        Op::CommitFiles(commit) => {
            commit.major_compacted_ms = 0;
            return Ok(());
        }
        Op::SetSwitch(_) | Op::SetDecommission(_) | Op::TruncateRegion(_) => {
            return version::require(version::FIRST, version::SECOND, op.name());
        }
        _ => return Ok(()),
    };
    if let Some(feature) = second_version_feature(families.iter().map(|it| &**it), attributes) {
        version::require(version::FIRST, version::SECOND, feature)?;
    }
    families.iter_mut().for_each(|family| family.set_delete_rule(DeleteRule::Unspecified));
    Ok(())
}

/// The table whose cells the call may discard.
fn discarding(op: &Op) -> Option<&str> {
    match op {
        Op::AlterTable(alter) => Some(&alter.name),
        Op::DropTable(drop) => Some(&drop.name),
        Op::TruncateTable(truncate) => Some(&truncate.name),
        Op::TruncateRegion(truncate) => Some(&truncate.table),
        Op::RestoreSnapshot(restore) => Some(&restore.table),
        _ => None,
    }
}

fn done((): ()) -> Reply {
    Reply::of(Empty {})
}
