//! Storage policies. Every file has the one that HDFS calls `HOT`.

use basalt_client::Access;
use serde_json::{Value, json};

use super::exception::Outcome;
use super::{Call, done, reply};
use crate::reports::HOT;

impl Call<'_> {
    pub async fn storage_policy(&self) -> Outcome {
        self.files.check_access(&self.path, Access::READ).await?;
        reply(json!({ "BlockStoragePolicy": hot() }))
    }

    /// Any other policy was refused when the call was admitted.
    pub async fn set_storage_policy(&self) -> Outcome {
        self.query.required("storagepolicy")?;
        self.unset_storage_policy().await
    }

    pub async fn unset_storage_policy(&self) -> Outcome {
        done(self.files.check_access(&self.path, Access::WRITE).await)
    }
}

pub fn all() -> Outcome {
    reply(json!({ "BlockStoragePolicies": { "BlockStoragePolicy": [hot()] } }))
}

fn hot() -> Value {
    json!({
        "copyOnCreateFile": false,
        "creationFallbacks": [],
        "id": HOT.1,
        "name": HOT.0,
        "replicationFallbacks": [],
        "storageTypes": ["DISK"],
    })
}
