//! Counts and quotas of a tree, and the facts of the whole file system.

use crate::java::class;
use basalt_client::{ErrorKind, QuotaChange, Summary};
use basalt_proto::transfer::Algorithm;
use serde_json::{Value, json};

use super::exception::{Exception, Outcome};
use super::{Call, done, reply};
use crate::reports::HOT;

const NO_QUOTA: i64 = -1;
const SAME_QUOTA: i64 = i64::MAX;

impl Call<'_> {
    pub async fn content_summary(&self) -> Outcome {
        let summary = self.files.summarize(&self.path).await?;
        let counts = [
            ("directoryCount", summary.directories),
            ("fileCount", summary.files),
            ("length", summary.length + summary.snapshot_length),
            ("snapshotDirectoryCount", 0),
            ("snapshotFileCount", 0),
            ("snapshotLength", summary.snapshot_length),
            ("snapshotSpaceConsumed", summary.snapshot_space),
        ];
        let mut content = usage(&summary, &counts);
        content["ecPolicy"] = if summary.directories == 0 { "Replicated" } else { "" }.into();
        reply(json!({ "ContentSummary": content }))
    }

    pub async fn quota_usage(&self) -> Outcome {
        let summary = self.files.summarize(&self.path).await?;
        let names = ("fileAndDirectoryCount", summary.files + summary.directories);
        reply(json!({ "QuotaUsage": usage(&summary, &[names]) }))
    }

    pub async fn set_quota(&self) -> Outcome {
        let mut change = QuotaChange::new();
        if let Some(limit) = self.quota("namespacequota")? {
            change = change.names(limit);
        }
        if let Some(limit) = self.quota("storagespacequota")? {
            change = change.space(limit);
        }
        match self.files.set_quota(&self.path, change).await {
            Err(error)
                if error.kind() == ErrorKind::NotADirectory
                    && self.files.stat(&self.path).await.is_ok() =>
            {
                Err(Exception::new(class::NOT_DIRECTORY, error))
            }
            set => done(set),
        }
    }

    fn quota(&self, name: &str) -> Outcome<Option<Option<u64>>> {
        match self.query.parsed(name)?.unwrap_or(SAME_QUOTA) {
            SAME_QUOTA => Ok(None),
            limit @ NO_QUOTA.. => Ok(Some(limit.try_into().ok())),
            _ => Err(Exception::parameter(name, "cannot be below -1")),
        }
    }

    pub async fn space(&self) -> Outcome {
        let space = self.files.space().await?;
        let (capacity, used, remaining) = (space.capacity, space.used, space.available);
        reply(json!({ "FsStatus": { "capacity": capacity, "remaining": remaining, "used": used } }))
    }

    pub async fn server_defaults(&self) -> Outcome {
        let defaults = self.files.defaults().await?;
        reply(json!({ "FsServerDefaults": {
            "blockSize": defaults.block_size,
            "bytesPerChecksum": 512,
            "checksumType": Algorithm::Crc32c as i32,
            "defaultStoragePolicyId": HOT.1,
            "encryptDataTransfer": false,
            "fileBufferSize": 4096,
            "keyProviderUri": "",
            "replication": defaults.replication,
            "trashInterval": defaults.trash.map_or(0, |kept| kept.as_secs() / 60),
            "writePacketSize": 64 << 10,
        }}))
    }
}

fn usage(summary: &Summary, counts: &[(&str, u64)]) -> Value {
    let quota = |limit: Option<u64>| limit.map_or(json!(NO_QUOTA), Value::from);
    let mut usage = json!({
        "quota": quota(summary.name_quota),
        "spaceConsumed": summary.replicated_length + summary.snapshot_space,
        "spaceQuota": quota(summary.space_quota),
        "typeQuota": {},
    });
    counts.iter().for_each(|&(name, count)| usage[name] = count.into());
    usage
}
