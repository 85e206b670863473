//! Owners, modes, times, replication, ACLs and extended attributes.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::java::class;
use basalt_client::ErrorKind::*;
use basalt_client::internal::XattrEncoding;
use basalt_client::{AclEntry, Error, XattrWrite};
use serde_json::{Value, json};

use super::exception::{Exception, Outcome};
use super::query::missing;
use super::{Call, boolean, done, reply};

pub const STICKY: u32 = 0o1000;

impl Call<'_> {
    pub async fn set_replication(&self) -> Outcome {
        let replication = match self.query.parsed("replication")? {
            Some(replication) => replication,
            None => self.files.defaults().await?.replication,
        };
        match self.files.set_replication(&self.path, replication).await {
            Ok(()) => boolean(true),
            Err(error) if matches!(error.kind(), NotFound | IsADirectory) => boolean(false),
            Err(error) => Err(Exception::among(&[(InvalidArgument, class::IO)])(error)),
        }
    }

    pub async fn set_owner(&self) -> Outcome {
        match (self.query.text("owner")?, self.query.text("group")?) {
            (None, None) => Err(missing("owner or group")),
            (owner, group) => done(self.files.set_owner(&self.path, owner, group).await),
        }
    }

    pub async fn set_permission(&self) -> Outcome {
        let mode = self.query.octal("permission")?.unwrap_or(0o755);
        done(self.files.set_mode(&self.path, mode).await)
    }

    pub async fn set_times(&self) -> Outcome {
        let (modified, accessed) = (self.time("modificationtime")?, self.time("accesstime")?);
        done(self.files.set_times(&self.path, modified, accessed).await)
    }

    fn time(&self, name: &str) -> Outcome<Option<SystemTime>> {
        // Only -1, which leaves the time as it is, can be negative by now.
        let ms = self.query.parsed(name)?.and_then(|ms: i64| ms.try_into().ok());
        Ok(ms.map(|ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms)))
    }

    pub async fn check_access(&self) -> Outcome {
        let access = self.query.parsed("fsaction")?.ok_or_else(|| missing("fsaction"))?;
        done(self.files.check_access(&self.path, access).await)
    }

    pub async fn acl_status(&self) -> Outcome {
        let acl = self.files.acl(&self.path).await?;
        reply(json!({ "AclStatus": {
            "entries": Value::from_iter(acl.extended_entries().map(AclEntry::to_string)),
            "group": acl.status().group(),
            "owner": acl.status().owner(),
            "permission": format!("{:o}", acl.status().mode()),
            "stickyBit": acl.status().mode() & STICKY != 0,
        }}))
    }

    pub fn acl_spec(&self) -> Outcome<Vec<AclEntry>> {
        self.acl_items(str::parse)
    }

    /// Java sends permissions with an entry to remove, if its caller happened to give any.
    pub async fn remove_acl_entries(&self) -> Outcome {
        let key =
            |item: &str| item.parse().or_else(|_| item.parse().map(|entry: AclEntry| entry.key));
        let keys = self.acl_items(key)?;
        done(self.files.remove_acl_entries(&self.path, &keys).await)
    }

    fn acl_items<T>(&self, parse: impl Fn(&str) -> Result<T, Error>) -> Outcome<Vec<T>> {
        let items = self.query.required("aclspec")?.split(',').map(parse).collect::<Result<_, _>>();
        items
            .map_err(|cause| Exception::parameter("aclspec", format_args!("is malformed: {cause}")))
    }

    pub async fn xattrs(&self) -> Outcome {
        let encoding: XattrEncoding = self.query.parsed("encoding")?.unwrap_or_default();
        let mut found = BTreeMap::new();
        for name in self.query.all("xattr.name").map(xattr_name) {
            let value = self.files.xattr(&self.path, &name).await?;
            found.insert(name, value);
        }
        if found.is_empty() {
            found = self.files.xattrs(&self.path).await?;
        }
        let xattrs = found.iter().map(|(name, value)| {
            json!({ "name": name, "value": (!value.is_empty()).then(|| encoding.encode(value)) })
        });
        reply(json!({ "XAttrs": Value::from_iter(xattrs) }))
    }

    /// The array is sent inside a string.
    pub async fn xattr_names(&self) -> Outcome {
        let names = Value::from(self.files.xattr_names(&self.path).await?);
        reply(json!({ "XAttrNames": names.to_string() }))
    }

    pub async fn set_xattr(&self) -> Outcome {
        let name = &xattr_name(self.query.required("xattr.name")?);
        let value = XattrEncoding::decode(self.query.text("xattr.value")?.unwrap_or_default())
            .map_err(|cause| Exception::new(class::IO, cause))?;
        let write = match self.query.keywords("flag", ["CREATE", "REPLACE"])? {
            Some([true, false]) => XattrWrite::Create,
            Some([false, true]) => XattrWrite::Replace,
            _ => XattrWrite::CreateOrReplace,
        };
        let failure = Exception::among(&[(AlreadyExists, class::IO), (NoSuchAttribute, class::IO)]);
        done(self.files.set_xattr(&self.path, name, value, write).await.map_err(failure))
    }

    pub async fn remove_xattr(&self) -> Outcome {
        let name = xattr_name(self.query.required("xattr.name")?);
        let removed = self.files.remove_xattr(&self.path, &name).await;
        done(removed.map_err(Exception::among(&[(NoSuchAttribute, class::IO)])))
    }
}

/// HDFS takes the namespace in any case.
fn xattr_name(given: &str) -> String {
    let (namespace, rest) = given.split_at(given.find('.').unwrap_or(0));
    namespace.to_ascii_lowercase() + rest
}
