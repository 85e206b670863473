//! Statuses, listings and counts.

use std::time::Duration;

use basalt_proto::ErrorKind::{NameTooLong, NotADirectory, NotFound};
use basalt_proto::namenode::{FileStatus, List, Summarize, Summary};
use basalt_proto::{Result, bail, error};
use bytes::Bytes;
use futures::{StreamExt, stream};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::locations::Purpose;
use super::{NameNodeCall, Terms};
use crate::ipc::exception::{Exception, Outcome};
use crate::ipc::{convert, wire};

/// A page of a listing ends once it holds this many blocks.
const BLOCKS_PER_PAGE: usize = 1000;
/// How many of a listing's files are located at once.
const LOCATE_AHEAD: usize = 32;
/// The field number of `DirectoryListingProto.entries`, and the room to start with for each.
const ENTRIES_FIELD: u32 = 1;
const ENTRY_BYTES: usize = 128;
/// Counting a large tree is slow by nature. Java waits two minutes.
const COUNT_LIMIT: Duration = Duration::from_secs(110);

impl NameNodeCall<'_> {
    pub async fn get_file_info(
        &self,
        call: wire::PathRequest,
    ) -> Outcome<wire::FileStatusResponse> {
        Ok(wire::FileStatusResponse { status: self.find(&call.path).await?.map(convert::status) })
    }

    /// No call follows a link, so this is the same as `get_file_info`.
    pub async fn get_file_link_info(
        &self,
        call: wire::PathRequest,
    ) -> Outcome<wire::FileStatusResponse> {
        self.get_file_info(call).await
    }

    pub async fn get_located_file_info(
        &self,
        call: wire::GetLocatedFileInfoRequestProto,
    ) -> Outcome<wire::FileStatusResponse> {
        let purpose = if call.to_read() { Purpose::Read } else { Purpose::Describe };
        let status = match self.find(call.path()).await? {
            Some(found) => self.with_blocks(call.path(), found, purpose).await?,
            None => None,
        };
        Ok(wire::FileStatusResponse { status })
    }

    /// HDFS tells only a superuser that a path under a file is absent.
    async fn find(&self, path: &str) -> Result<Option<FileStatus>> {
        let is_superuser = *self.request.caller.user == self.protocol.options.superuser;
        match self.stat(path).await {
            Err(error) if error.kind() == NotADirectory && is_superuser => Ok(None),
            found => if_present(found),
        }
    }

    pub async fn get_listing(
        &self,
        call: wire::GetListingRequestProto,
    ) -> Outcome<wire::GetListingResponseProto> {
        let wire::GetListingRequestProto { path, after, with_blocks } = call;
        let mut after = String::from_utf8(after.into())
            .map_err(|_| error!(InvalidArgument, "a listing must resume after a name in UTF-8"))?;
        if after.starts_with('/') {
            return Err(Exception::unsupported("resuming a listing after a path"));
        }
        loop {
            let list = List { path: path.clone(), after, ..List::default() };
            let Some(mut page) = if_present(self.ask(list).await)? else {
                return Ok(wire::GetListingResponseProto { listing: None });
            };
            if page.is_file {
                // Java lists whatever is not a file, and would list a link's own entry without end.
                page.entries.retain(|entry| entry.link.is_empty());
            }
            after = page.entries.last().map(|last| last.name.clone()).unwrap_or_default();
            let (is_file, path) = (page.is_file, &path);
            let take_name = move |entry: &mut FileStatus| match is_file {
                true => Bytes::new(),
                false => std::mem::take(&mut entry.name).into(),
            };
            if !with_blocks {
                let describe = |mut entry| wire::HdfsFileStatusProto {
                    name: take_name(&mut entry),
                    ..convert::status(entry)
                };
                let listing =
                    encode_listing(page.entries.into_iter().map(describe), page.more.into());
                return Ok(wire::GetListingResponseProto { listing: Some(listing) });
            }
            let mut left = page.entries.len();
            let mut described = stream::iter(page.entries)
                .map(|mut entry| async move {
                    let name = take_name(&mut entry);
                    let status = self.with_blocks(path, entry, Purpose::Describe).await?;
                    Result::<_>::Ok(status.map(|rest| wire::HdfsFileStatusProto { name, ..rest }))
                })
                .buffered(LOCATE_AHEAD);

            let (mut entries, mut blocks) = (Vec::with_capacity(left), 0);
            while blocks < BLOCKS_PER_PAGE
                && let Some(status) = described.next().await
            {
                left -= 1;
                if let Some(status) = status? {
                    blocks += status.blocks.as_ref().map_or(0, |found| found.blocks.len());
                    entries.push(status);
                }
            }
            // Clients resume after a page's last name, so only the last page may be empty.
            if !entries.is_empty() || !page.more {
                let remaining = left as u32 + u32::from(page.more);
                return Ok(wire::GetListingResponseProto {
                    listing: Some(encode_listing(entries.into_iter(), remaining)),
                });
            }
        }
    }

    pub async fn get_preferred_block_size(
        &self,
        call: wire::PathRequest,
    ) -> Outcome<wire::LengthResponse> {
        Ok(wire::LengthResponse { bytes: self.stat_file(&call.path).await?.block_size })
    }

    pub async fn is_file_closed(&self, call: wire::PathRequest) -> Outcome<wire::BoolResponse> {
        Ok(wire::BoolResponse { value: !self.stat_file(&call.path).await?.is_open })
    }

    pub(super) async fn stat_file(&self, path: &str) -> Result<FileStatus> {
        let status = self.stat(path).await?;
        if status.is_directory {
            bail!(IsADirectory, "{path} is a directory");
        }
        Ok(status)
    }

    pub async fn get_content_summary(
        &self,
        call: wire::PathRequest,
    ) -> Outcome<wire::GetContentSummaryResponseProto> {
        let totals = self.summarize(call.path).await?;
        let summary = wire::ContentSummaryProto {
            length: totals.length + totals.snapshot_length,
            files: totals.files,
            directories: totals.directories,
            name_quota: quota(totals.name_quota),
            space: totals.replicated_length + totals.snapshot_space,
            space_quota: quota(totals.space_quota),
            snapshot_length: Some(totals.snapshot_length),
            snapshot_space: Some(totals.snapshot_space),
            coding: (totals.directories == 0).then(|| "Replicated".to_owned()),
        };
        Ok(wire::GetContentSummaryResponseProto { summary })
    }

    pub async fn get_quota_usage(
        &self,
        call: wire::PathRequest,
    ) -> Outcome<wire::GetQuotaUsageResponseProto> {
        let totals = self.summarize(call.path).await?;
        let usage = wire::QuotaUsageProto {
            names: totals.files + totals.directories,
            name_quota: quota(totals.name_quota),
            space: totals.replicated_length + totals.snapshot_space,
            space_quota: quota(totals.space_quota),
        };
        Ok(wire::GetQuotaUsageResponseProto { usage })
    }

    async fn summarize(&self, path: String) -> Result<Summary> {
        let terms = Terms { attempt: COUNT_LIMIT, total: COUNT_LIMIT, ..Terms::read() };
        self.call(terms, Summarize { path }).await
    }
}

/// Encodes each entry as it comes. prost would need them all first, and measure each three times.
fn encode_listing(
    entries: impl ExactSizeIterator<Item = wire::HdfsFileStatusProto>,
    remaining: u32,
) -> Bytes {
    let mut listing = Vec::with_capacity(entries.len() * ENTRY_BYTES);
    let mut encoded = Vec::with_capacity(ENTRY_BYTES);
    for entry in entries {
        encoded.clear();
        entry.encode_raw(&mut encoded);
        encode_key(ENTRIES_FIELD, WireType::LengthDelimited, &mut listing);
        encode_varint(encoded.len() as u64, &mut listing);
        listing.extend_from_slice(&encoded);
    }
    wire::DirectoryListingProto { entries: Vec::new(), remaining }.encode_raw(&mut listing);
    listing.into()
}

/// Maps a missing path to `None`. A name that is too long cannot exist, so it counts as missing.
pub(super) fn if_present<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if matches!(error.kind(), NotFound | NameTooLong) => Ok(None),
        found => found.map(Some),
    }
}

fn quota(limit: Option<u64>) -> i64 {
    limit.map_or(-1, |limit| limit.try_into().unwrap_or(i64::MAX))
}
