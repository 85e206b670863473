//! The calls that issue blocks ahead of their files, and give them to files.

use basalt_proto::layout::MAX_PREALLOCATED_BLOCKS;
use basalt_proto::namenode::preallocate::Like;
use basalt_proto::namenode::{AdoptBlock, Create, Preallocate, Preallocated, Reply, WriteFile};
use basalt_proto::rpc::Method;
use basalt_proto::{Result, bail, version};

use super::{NameNode, admit};
use crate::commands;
use crate::edits::Writing;
use crate::journal::Call;
use crate::placement::Demand;

impl NameNode {
    pub(super) async fn preallocate(&self, call: &Call, op: Preallocate) -> Result<Reply> {
        self.admit_preallocation()?;
        let Preallocate { holder, count, like, excluded, local_node } = op;
        let holder = admit::holder(holder)?;
        if !(1..=MAX_PREALLOCATED_BLOCKS).contains(&count) {
            bail!(InvalidArgument, "1 to {MAX_PREALLOCATED_BLOCKS} blocks are issued, not {count}");
        }
        // Only someone who may write a file gets tokens with which to fill the disks.
        let (replication, block_size) = match like {
            Some(Like::NewFile(file)) => {
                let (path, create) = (file.path.clone(), self.admit_whole_file(file)?);
                let may_create = self.journal.look(call, &path, |_, caller, walk| {
                    caller.require_outside_system(walk.path.is_system())?;
                    caller.require_to_link(&walk)
                });
                may_create.await.map(|()| (create.replication, create.block_size))?
            }
            Some(Like::OpenFile(id)) => self.layout(call, id, &holder).await?,
            None => bail!(InvalidArgument, "no file is named to preallocate blocks for"),
        };
        let any = Demand { replication, block_size, local_node, ..Demand::default() };
        let choosy = Demand { excluded: &excluded, ..any };
        let pipeline = match self.blocks.place(&choosy, call.deadline).await {
            Err(_) if !excluded.is_empty() => self.blocks.place(&any, call.deadline).await?,
            placed => placed?,
        };
        let ids = pipeline.iter().map(|node| node.id).collect();
        let reply = self.journal.edit(call, commands::Preallocate { holder, count, pipeline: ids });
        let issued = Preallocate::from_reply(reply.await?)?;
        Ok(Reply::of(Preallocated { pipeline, block_size, ..issued }))
    }

    pub(super) async fn write_file(&self, call: &Call, op: WriteFile) -> Result<Reply> {
        self.admit_preallocation()?;
        let file = op.file.unwrap_or_default();
        let (path, create) = (file.path.clone(), self.admit_whole_file(file)?);
        let fewest = self.fewest(create.replication);
        let write = commands::WriteFile { file: Some(create), block: op.block, fewest };
        self.once_closed(call, &path, || async { write.clone() }).await
    }

    pub(super) async fn adopt_block(&self, call: &Call, op: AdoptBlock) -> Result<Reply> {
        self.admit_preallocation()?;
        let AdoptBlock { file, holder, previous, block } = op;
        let holder = admit::holder(holder)?;
        let fewest = self.fewest(self.layout(call, file, &holder).await?.0);
        self.journal
            .edit(call, commands::AdoptBlock { file, holder, previous, block, fewest })
            .await
    }

    fn admit_preallocation(&self) -> Result<()> {
        version::require(self.journal.raft_group.version(), version::SECOND, "preallocating blocks")
    }

    fn admit_whole_file(&self, file: Create) -> Result<commands::Create> {
        // A rewrite is refused unless it is atomic.
        admit::create(Create { atomic: false, ..file }, &self.blocks.config, version::SECOND)
    }

    /// The replication and block size of a file that the caller is writing.
    async fn layout(&self, call: &Call, file: u64, holder: &str) -> Result<(u32, u64)> {
        let (holder, caller) = (holder.to_owned(), call.caller.clone());
        let look = self.journal.read(move |it| Writing::held(it, file, &holder, &caller));
        look.await.map(|writing| (writing.file.replication, writing.file.block_size))
    }

    fn fewest(&self, replication: u32) -> u32 {
        self.blocks.data_nodes.lock().fewest(replication) as u32
    }
}
