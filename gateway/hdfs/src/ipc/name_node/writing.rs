//! A file's writer: opening, blocks, pipelines, the lease and closing.

use std::time::Duration;

use basalt_proto::ErrorKind::{Fenced, InvalidArgument, IsADirectory, NotFound};
use basalt_proto::block::{Block, LocatedBlock};
use basalt_proto::layout::path_by_id;
use basalt_proto::namenode::{
    AbandonBlock, AddBlock, Append, ChooseReplacements, Complete, Create, DataNodeHealth,
    FileBlocks, FileStatus, LocateBlocks, NewStamp, RecoverLease, RenewLease, SetOpenLength,
    UpdatePipeline,
};
use basalt_proto::transfer::ExtendedBlockProto;
use basalt_proto::{Error, Result, bail};
use basalt_rpc::security::BlockRight;

use super::cluster::check_coding;
use super::policies::check_storage_policy;
use super::tree::creation_failure;
use super::{NameNodeCall, NameNodeMethod, Terms, exclusions};
use crate::ipc::convert;
use crate::ipc::exception::{Exception, Outcome, class};
use crate::ipc::wire::{self, OpenFlag};
use crate::names::check_new_path;

/// How long `recoverLease` waits for the file to close, which spares most callers their polling.
const RECOVERY_WAIT: Duration = Duration::from_secs(4);
/// The bytes that Java's writer covers with one checksum, and puts in one packet, by default.
const CHUNK_BYTES: u64 = 512;
const PACKET_BYTES: u64 = 64 << 10;

impl NameNodeCall<'_> {
    pub async fn create(
        &self,
        call: wire::CreateRequestProto,
    ) -> Outcome<wire::FileStatusResponse> {
        check_new_path(&call.path)?;
        check_flags(call.flags)?;
        if !call.coding().is_empty() {
            check_coding(call.coding())?;
        }
        if !call.storage_policy().is_empty() {
            check_storage_policy(call.storage_policy())?;
        }
        // To the name node, 0 would mean its default.
        if call.replication == 0 || call.block_size == 0 {
            let message = format!("{}: replication and block size must be above 0", call.path);
            return Err(Exception::new(class::IO, message));
        }
        let nodes = self.recent_nodes().await?;
        let create = Create {
            parents_umask: 0,
            keeps_rights: None,
            rewrites: None,
            path: call.path,
            holder: call.holder,
            overwrite: has(call.flags, OpenFlag::Overwrite),
            must_exist: !has(call.flags, OpenFlag::Create),
            parents: call.parents,
            replication: call.replication,
            block_size: call.block_size,
            mode: Some(convert::mode_from(call.mode)),
            unmasked_mode: call.unmasked_mode.map(convert::mode_from),
            ..Create::default()
        };
        let status = self.change_once(create).await.map_err(creation_failure)?;
        Ok(wire::FileStatusResponse { status: Some(status_for_writer(status, &nodes)) })
    }

    pub async fn append(
        &self,
        call: wire::AppendRequestProto,
    ) -> Outcome<wire::AppendResponseProto> {
        check_flags(call.flags())?;
        let new_block = has(call.flags(), OpenFlag::NewBlock);
        let nodes = self.recent_nodes().await?;
        let is_misaligned = !new_block && self.is_misaligned(&call.path).await;
        let (path, holder) = (call.path, call.holder);
        let append = Append { path, holder, new_block: new_block || is_misaligned, atomic: false };
        let appending = (self.change_once(append).await)
            .map_err(|error| Exception::among(error, &[(IsADirectory, class::ALREADY_EXISTS)]))?;
        let status = appending.status.unwrap_or_default();
        // A writer that did not ask for a new block would go on writing any that it is given.
        let finished = appending.last.filter(|_| new_block).map(|block| LocatedBlock {
            block: Some(block),
            offset: status.length.saturating_sub(block.length),
            ..LocatedBlock::default()
        });
        let last = appending.reopened.or(finished);
        Ok(wire::AppendResponseProto {
            last: last.map(|last| self.located(last, BlockRight::Write)).transpose()?,
            status: Some(status_for_writer(status, &nodes)),
        })
    }

    /// Whether a client would fail to fill the file's last block. Any error is left for the append
    /// to report.
    async fn is_misaligned(&self, path: &str) -> bool {
        let at = |offset| {
            self.ask(LocateBlocks {
                path: path.into(),
                file: 0,
                offset,
                length: 1,
                metadata_only: true,
            })
        };
        let Ok(FileBlocks { status: Some(file), blocks, .. }) = at(0).await else { return false };
        if blocks.first().and_then(|first| first.block).is_none_or(|it| it.length >= file.length) {
            return false;
        }
        let last = at(file.length - 1).await.ok().and_then(|mut found| found.blocks.pop());
        last.is_some_and(|last| !java_can_fill(last.offset, file.length, file.block_size))
    }

    pub async fn add_block(
        &self,
        call: wire::AddBlockRequestProto,
    ) -> Outcome<wire::LocatedBlockResponse> {
        let file = self.file_id(call.file(), &call.path).await?;
        let nodes = self.recent_nodes().await?;
        let local = (nodes.iter().filter_map(|health| health.node.as_ref()))
            .find(|node| call.hints.is_empty() && convert::runs_at(node, self.request.peer));
        let add = AddBlock {
            file,
            holder: call.holder,
            previous: self.block_from(call.previous.as_ref())?,
            excluded: exclusions::in_force(convert::node_ids_from(&call.excluded)?, &[], &nodes)
                .await,
            local_node: local.map_or(0, |node| node.id),
        };
        self.pipeline(self.as_writer(file, &call.path, add).await?)
    }

    pub async fn abandon_block(
        &self,
        call: wire::AbandonBlockRequestProto,
    ) -> Outcome<wire::Empty> {
        let file = self.file_id(call.file(), &call.path).await?;
        let block = convert::block_from(&call.block, self.cluster())?.id;
        self.as_writer(file, &call.path, AbandonBlock { file, holder: call.holder, block }).await?;
        Ok(wire::Empty {})
    }

    pub async fn fsync(&self, call: wire::FsyncRequestProto) -> Outcome<wire::Empty> {
        let file = self.file_id(call.file(), &call.path).await?;
        let length = call.length().try_into().unwrap_or(0);
        let flushed = SetOpenLength { file, holder: call.holder, length };
        self.as_writer(file, &call.path, flushed).await?;
        Ok(wire::Empty {})
    }

    /// This never returns false: the name node trusts the writer about what its pipeline
    /// acknowledged.
    pub async fn complete(&self, call: wire::CompleteRequestProto) -> Outcome<wire::BoolResponse> {
        let file = self.file_id(call.file(), &call.path).await?;
        let last = self.block_from(call.last.as_ref())?;
        self.as_writer(file, &call.path, Complete { file, holder: call.holder, last }).await?;
        Ok(wire::BoolResponse { value: true })
    }

    pub async fn update_block_for_pipeline(
        &self,
        call: wire::UpdateBlockForPipelineRequestProto,
    ) -> Outcome<wire::LocatedBlockResponse> {
        let block = self.block_from(Some(&call.block))?;
        let stamped = self.change(NewStamp { holder: call.holder, block }).await;
        self.pipeline(stamped.map_err(writer_failure)?)
    }

    pub async fn get_additional_datanode(
        &self,
        call: wire::GetAdditionalDatanodeRequestProto,
    ) -> Outcome<wire::LocatedBlockResponse> {
        let file = self.file_id(call.file(), &call.path).await?;
        let (existing, excluded) =
            (convert::node_ids_from(&call.existing)?, convert::node_ids_from(&call.excluded)?);
        let excluded = exclusions::in_force(excluded, &existing, &self.recent_nodes().await?).await;
        let choose = ChooseReplacements {
            file,
            holder: call.holder,
            block: self.block_from(Some(&call.block))?,
            existing,
            excluded,
            count: call.count,
        };
        self.pipeline(self.as_writer(file, &call.path, choose).await?)
    }

    pub async fn update_pipeline(
        &self,
        call: wire::UpdatePipelineRequestProto,
    ) -> Outcome<wire::Empty> {
        let update = UpdatePipeline {
            holder: call.holder,
            old: self.block_from(Some(&call.old))?,
            new: self.block_from(Some(&call.new))?,
            nodes: call.nodes.iter().map(convert::node_id_from).collect::<Result<_>>()?,
        };
        self.change_once(update).await.map_err(writer_failure)?;
        Ok(wire::Empty {})
    }

    pub async fn renew_lease(&self, call: wire::RenewLeaseRequestProto) -> Outcome<wire::Empty> {
        self.ask(RenewLease { holder: call.holder, ..RenewLease::default() }).await?;
        Ok(wire::Empty {})
    }

    pub async fn recover_lease(&self, call: wire::PathRequest) -> Outcome<wire::BoolResponse> {
        let terms =
            Terms { attempt: RECOVERY_WAIT, ..Terms::change(self.protocol.sessions.begin()) };
        let recovery = self.call(terms, RecoverLease { path: call.path, no_wait: false }).await?;
        Ok(wire::BoolResponse { value: recovery.closed })
    }

    async fn file_id(&self, given: u64, path: &str) -> Result<u64> {
        if given != 0 {
            return Ok(given);
        }
        let status = self.stat_file(path).await?;
        if status.snapshot != 0 {
            bail!(ReadOnly, "{path} is in a snapshot");
        }
        Ok(status.id)
    }

    /// Changes an open file. As in HDFS, a deleted file and a lost lease give different exceptions.
    async fn as_writer<M: NameNodeMethod>(
        &self,
        file: u64,
        path: &str,
        method: M,
    ) -> Outcome<M::Reply> {
        let error = match self.change(method).await {
            Ok(reply) => return Ok(reply),
            Err(error) => error.context(path),
        };
        if error.kind() == Fenced
            && let Err(gone) = self.stat(&path_by_id(file)).await
            && gone.kind() == NotFound
        {
            return Err(Exception::new(class::NOT_FOUND, error));
        }
        Err(writer_failure(error))
    }

    fn block_from(&self, block: Option<&ExtendedBlockProto>) -> Result<Option<Block>> {
        block.map(|block| convert::block_from(block, self.cluster())).transpose()
    }

    fn pipeline(&self, block: LocatedBlock) -> Outcome<wire::LocatedBlockResponse> {
        Ok(wire::LocatedBlockResponse { block: self.located(block, BlockRight::Write)? })
    }
}

/// With a replication of three or more, Java's writer fails unless it can replace a lost node. If
/// there is no spare node, it is told that the replication is two, and carries on with those left.
fn status_for_writer(status: FileStatus, nodes: &[DataNodeHealth]) -> wire::HdfsFileStatusProto {
    let has_spare = nodes.iter().filter(|node| node.alive && !node.draining).count()
        > status.replication as usize;
    let replication = if has_spare { status.replication } else { status.replication.min(2) };
    convert::status(FileStatus { replication, ..status })
}

/// Java sizes an append's first chunk and packet by the file's length, as if every earlier block
/// were full. After a short one, such as a block that a snapshot shares, it may then overrun the
/// last block, which starts at `offset`.
fn java_can_fill(offset: u64, length: u64, block_size: u64) -> bool {
    let room = block_size.saturating_sub(length.saturating_sub(offset));
    let first_packet_fits = !length.is_multiple_of(CHUNK_BYTES)
        || !length.is_multiple_of(block_size) && room >= PACKET_BYTES;
    offset.is_multiple_of(block_size) || offset.is_multiple_of(CHUNK_BYTES) && first_packet_fits
}

fn writer_failure(error: Error) -> Exception {
    Exception::among(error, &[(InvalidArgument, class::IO)])
}

fn has(flags: u32, flag: OpenFlag) -> bool {
    flags & flag as u32 != 0
}

fn check_flags(flags: u32) -> Outcome<()> {
    let mut set = (0..u32::BITS).map(|bit| flags & (1 << bit)).filter(|&flag| flag != 0);
    match set.find(|&flag| OpenFlag::try_from(flag as i32).is_err()) {
        Some(flag) => Err(Exception::unsupported(format_args!("the create flag {flag:#x}"))),
        None => Ok(()),
    }
}
