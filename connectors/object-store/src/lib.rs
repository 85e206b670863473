//! A directory of Basalt's files as an [`ObjectStore`], for DataFusion, Parquet readers, Delta Lake
//! and the like.
//!
//! ```
//! use basalt_object_store::BasaltStore;
//! use object_store::ObjectStoreExt;
//!
//! # basalt_harness::example(async |client| {
//! let store = BasaltStore::new(client.files(), "/lake");
//! store.put(&"notes/hello.txt".into(), "hello".into()).await.unwrap();
//! assert_eq!(client.files().read("/lake/notes/hello.txt").await?, "hello");
//! # Ok(()) });
//! ```

#![warn(missing_docs)]

mod errors;
mod listing;
mod upload;

use std::fmt;
use std::ops::Range;

use async_trait::async_trait;
use basalt_client::{CreateOptions, FileReader, FileStatus, FileSystem, RenameOptions as Rename};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    Attributes, CopyMode, CopyOptions, GetOptions, GetRange, GetResult, GetResultPayload,
    ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMode, PutMultipartOptions, PutOptions,
    PutPayload, PutResult, RenameOptions, RenameTargetMode, Result,
};

use self::errors::{AtPath, generic, not_an_object, not_implemented};
use self::upload::Upload;

const JOINED_BYTES: usize = 64 << 10;
const DELETES_AT_ONCE: usize = 64;

/// Each file under a directory is an object. Puts, copies and renames are atomic and durable.
///
/// An object cannot also be a prefix of others, and a prefix outlives its last object. Attributes,
/// versions and [`PutMode::Update`] are refused. Tags are ignored, as the trait asks.
#[derive(Clone)]
pub struct BasaltStore {
    files: FileSystem,
    /// With no slash at its end.
    root: String,
}

impl BasaltStore {
    /// The objects under `root`, which is made when the first is put.
    pub fn new(files: FileSystem, root: &str) -> Self {
        Self { files, root: root.trim_end_matches('/').to_owned() }
    }

    fn path(&self, location: &Path) -> String {
        format!("{}/{location}", self.root)
    }

    async fn stat(&self, location: &Path) -> Result<FileStatus> {
        let status = self.files.stat(&self.path(location)).await.at(location)?;
        if status.is_file() { Ok(status) } else { Err(not_an_object(location)) }
    }

    async fn open(&self, location: &Path) -> Result<FileReader> {
        match self.files.open(&self.path(location)).await {
            Ok(reader) => Ok(reader),
            Err(error) => self.stat(location).await.and(Err(error).at(location)),
        }
    }

    async fn upload(
        &self,
        to: &Path,
        options: CreateOptions,
        attributes: &Attributes,
    ) -> Result<Upload> {
        if !attributes.is_empty() {
            return Err(not_implemented("putting an object with attributes"));
        }
        let writer =
            self.files.create_with(&self.path(to), options.atomic(true)).await.making(to)?;
        Ok(Upload::new(writer, to.clone()))
    }
}

#[async_trait]
impl ObjectStore for BasaltStore {
    async fn put_opts(
        &self,
        to: &Path,
        data: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let overwrite = match options.mode {
            PutMode::Overwrite => true,
            PutMode::Create => false,
            PutMode::Update(_) => return Err(not_implemented("`PutMode::Update`")),
        };
        let create = CreateOptions::new().overwrite(overwrite);
        // Joining the pieces of a large payload would copy it.
        if data.content_length() <= JOINED_BYTES && options.attributes.is_empty() {
            let status = self.files.write_with(&self.path(to), data, create).await.making(to)?;
            return Ok(upload::result_of(&status));
        }
        let mut upload = self.upload(to, create, &options.attributes).await?;
        upload.put_part(data).await?;
        upload.complete().await
    }

    async fn put_multipart_opts(
        &self,
        to: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(
            self.upload(to, CreateOptions::new().overwrite(true), &options.attributes).await?,
        ))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        if options.version.is_some() {
            return Err(not_implemented("getting a version"));
        }
        let reader = if options.head { None } else { Some(self.open(location).await?) };
        let status = match &reader {
            Some(reader) => reader.status(),
            None => self.stat(location).await?,
        };
        let meta = describe(location.clone(), &status);
        options.check_preconditions(&meta)?;
        let range = options.range.map_or(Ok(0..meta.size), |range| range.as_range(meta.size));
        let (range, location) = (range.map_err(generic)?, location.clone());
        let pieces = stream::iter(reader.map(|reader| reader.stream(range.clone()))).flatten();
        Ok(GetResult {
            payload: GetResultPayload::Stream(pieces.map(move |read| read.at(&location)).boxed()),
            meta,
            range,
            attributes: Attributes::new(),
            extensions: Default::default(),
        })
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let reader = self.open(location).await?;
        let within = |range: &Range<u64>| GetRange::from(range.clone()).as_range(reader.len());
        let ranges: Result<Vec<_>, _> = ranges.iter().map(within).collect();
        reader.read_ranges(&ranges.map_err(generic)?).await.at(location)
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let deletions = locations.map(move |location| {
            let store = store.clone();
            async move {
                let location = location?;
                store.files.remove(&store.path(&location)).await.at(&location).map(|()| location)
            }
        });
        deletions.buffered(DELETES_AT_ONCE).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects_under(prefix.cloned().unwrap_or_default())
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let (mut common_prefixes, mut objects) = (Vec::new(), Vec::new());
        let mut entries = self.entries(prefix.cloned().unwrap_or_default());
        while let Some((location, status)) = entries.try_next().await? {
            match status.is_dir() {
                true => common_prefixes.push(location),
                false => objects.push(describe(location, &status)),
            }
        }
        Ok(ListResult { common_prefixes, objects, extensions: Default::default() })
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let reader = self.open(from).await?;
        let (source, mut pieces) = (reader.status(), reader.stream(0..u64::MAX));
        let mut create = CreateOptions::new().overwrite(options.mode == CopyMode::Overwrite);
        // The copy may have another group, and would have none of the source's ACL.
        if source.mode() & 0o044 != 0o044 || source.has_acl() {
            create = create.mode(0o600);
        }
        let mut upload = self.upload(to, create, &Attributes::new()).await?;
        while let Some(piece) = pieces.try_next().await.at(from)? {
            upload.put_part(piece.into()).await?;
        }
        upload.complete().await.map(drop)
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.stat(from).await?;
        let overwrite = options.target_mode == RenameTargetMode::Overwrite;
        if from == to && overwrite {
            return Ok(());
        }
        self.files.mkdir_all(&self.path(&to.parent().unwrap_or_default())).await.making(to)?;
        let rename = Rename::new().overwrite(overwrite);
        self.files.rename_with(&self.path(from), &self.path(to), rename).await.making(to)
    }
}

fn describe(location: Path, status: &FileStatus) -> ObjectMeta {
    let (size, e_tag) = (status.len(), Some(e_tag(status)));
    ObjectMeta {
        location,
        last_modified: listing::modified(status).into(),
        size,
        e_tag,
        version: None,
    }
}

fn e_tag(status: &FileStatus) -> String {
    format!("{:x}-{:x}-{:x}", status.id(), status.version(), status.len())
}

impl fmt::Display for BasaltStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BasaltStore({}/)", self.root)
    }
}

impl fmt::Debug for BasaltStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
