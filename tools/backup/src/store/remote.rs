//! Reaching another Basalt or an S3 bucket, and wording its errors.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use basalt_client::{Client, FileSystem, MkdirOptions};
use basalt_object_store::BasaltStore;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore};

/// The variables whose values no message may show. A server may quote them in an error.
const CREDENTIALS: [&str; 3] = ["AWS_SESSION_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"];
/// Many chunks share the link at once, so the library's 30 seconds would fail on a slow one.
const REQUEST_TIMEOUT: &str = "5m";

#[derive(Clone)]
pub struct Remote {
    pub objects: Arc<dyn ObjectStore>,
    name: String,
    /// The files and the directory, if it is in a Basalt.
    directory: Option<(FileSystem, String)>,
    secrets: Vec<(&'static str, String)>,
}

impl Remote {
    pub fn in_basalt(client: &Client, path: &str, name: &str) -> Self {
        Self {
            objects: Arc::new(BasaltStore::new(client.files(), path)),
            name: name.trim_end_matches('/').into(),
            directory: Some((client.files(), path.into())),
            secrets: Vec::new(),
        }
    }

    pub fn in_s3(place: &str) -> Result<Self> {
        let place = place.trim_end_matches('/');
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let is_plain = |it: char| it.is_ascii_alphanumeric() || ".-_".contains(it);
        // The address is not quoted, in case it has a key in it.
        ensure!(
            !bucket.is_empty() && bucket.chars().all(is_plain),
            "an S3 address is s3://BUCKET/PREFIX, and its credentials come from the environment"
        );
        let (prefix, secrets) = (Path::parse(prefix)?, credentials()?);

        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
        // The library panics on a region that cannot go into a header.
        let region = builder.get_config_value(&Key::Region).unwrap_or_default();
        ensure!(region.chars().all(is_plain), "AWS_REGION must be a name like us-east-1");
        let endpoint =
            [Key::S3Endpoint, Key::Endpoint].iter().find_map(|it| builder.get_config_value(it));
        if let Some(endpoint) = endpoint {
            let url = reqwest::Url::parse(&endpoint).ok().filter(|url| {
                matches!(url.scheme(), "http" | "https")
                    && url.authority().find('@').is_none()
                    && endpoint.chars().all(|it| it.is_ascii_graphic())
            });
            let url = url.context("AWS_ENDPOINT_URL must be like https://HOST[:PORT]")?;
            builder = builder.with_allow_http(url.scheme() == "http");
        }
        if std::env::var_os("AWS_TIMEOUT").is_none() {
            builder = builder.with_config(Key::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT);
        }
        // It fails only if a provider is there already.
        #[allow(deprecated, reason = "the other provider takes minutes to compile")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let name = format!("s3://{place}");
        let bucket = builder.build().map_err(|cause| anyhow!("cannot use {name}: {cause}"))?;
        Ok(Self {
            objects: Arc::new(PrefixStore::new(bucket, prefix)),
            name,
            directory: None,
            secrets,
        })
    }

    pub fn name(&self, key: &str) -> String {
        if key.is_empty() { self.name.clone() } else { format!("{}/{key}", self.name) }
    }

    /// Words a failure as plain text. It must not pass for an error of the cluster being backed up.
    pub fn failure(&self, verb: &str, key: &str, cause: impl Into<anyhow::Error>) -> anyhow::Error {
        let cause = cause.into();
        // The library's own text stops short of such causes as an unknown certificate.
        let (mut text, root) = (cause.to_string(), cause.root_cause().to_string());
        if !text.contains(&root) {
            text = format!("{text}: {root}");
        }
        for (name, value) in &self.secrets {
            text = text.replace(value, &format!("${name}"));
        }
        anyhow!("cannot {verb} {}: {text}", self.name(key))
    }

    /// Makes a directory that only its owner can read. In S3, that is up to the bucket's policy.
    pub async fn make_private(&self, key: &str) -> Result<()> {
        let Some((files, path)) = &self.directory else { return Ok(()) };
        let private = MkdirOptions::new().parents(true).mode(0o700);
        let made = files.mkdir_with(&format!("{path}/{key}"), private).await;
        made.map_err(|cause| self.failure("write", key, cause))
    }
}

/// Requires a key. Without one, the library would look for a metadata service on the network.
fn credentials() -> Result<Vec<(&'static str, String)>> {
    let mut found = Vec::new();
    for name in CREDENTIALS {
        let value = std::env::var(name).unwrap_or_default();
        ensure!(
            !value.is_empty() || name == "AWS_SESSION_TOKEN",
            "an S3 address needs {name} to be set"
        );
        ensure!(
            value.chars().all(|it| it.is_ascii_graphic()),
            "{name} has a character that no key has"
        );
        found.extend((!value.is_empty()).then_some((name, value)));
    }
    Ok(found)
}
