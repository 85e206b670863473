//! The calls that move a file's bytes, or its checksum, in two steps.
//!
//! In HDFS the first step finds a data node. Here it changes nothing, reports what it can already
//! tell is wrong, and points back to this gateway.

use std::io::SeekFrom;

use crate::java::class;
use axum::body::{Body, BodyDataStream};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, LOCATION, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::response::IntoResponse;
use basalt_budget::{Reservation, chunks};
use basalt_client::ErrorKind::{InvalidArgument, IsADirectory};
use basalt_client::{ChecksumKind, CreateOptions, Error, FileReader, FileWriter};
use basalt_http::replies::streamed;
use basalt_proto::text::Hex;
use basalt_proto::{Result, bail, error};
use basalt_rpc::net::ConnectionPermit;
use bytes::Bytes;
use futures::TryStreamExt;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncSeekExt};

use super::attributes::STICKY;
use super::callers::PASS;
use super::exception::{Exception, Outcome};
use super::query::Query;
use super::{Call, PREFIX, done, given_path, reply};
use crate::names;

/// The limit on concurrent transfers, each of which has buffers of a few MiB.
pub const MAX_TRANSFERS: usize = 256;
/// The budget that all uploads share for unflushed bytes. A writer by itself may hold 12 MiB.
const UNFLUSHED_BYTES: usize = 256 << 20;
/// Marks the second step, as it does for Hadoop's HttpFS.
const SECOND_STEP: &str = "data";
const PIECE_BYTES: usize = 512 << 10;
/// A download holds one packet of its file, and a chunk of that.
const DOWNLOAD_BYTES: usize = 768 << 10;
/// This much of an append is received before any is written, so that a small append that breaks off
/// leaves the data nodes nothing to truncate.
const WHOLE_APPEND_BYTES: usize = 4 << 20;
/// HDFS's other flags for a new file.
const REFUSED_FLAGS: [&str; 7] = [
    "APPEND",
    "IGNORE_CLIENT_LOCALITY",
    "LAZY_PERSIST",
    "NEW_BLOCK",
    "NO_LOCAL_RACK",
    "NO_LOCAL_WRITE",
    "SHOULD_REPLICATE",
];

impl Call<'_> {
    pub async fn open(&self) -> Outcome {
        let offset = self.query.parsed("offset")?.unwrap_or(0);
        let wanted = self.query.parsed("length")?.unwrap_or(u64::MAX);
        let reader = self.files.open(&self.path).await.map_err(|it| self.lookup_failure(it))?;
        let Some(rest) = reader.len().checked_sub(offset) else {
            let message = format!("{} ends at {}, before offset {offset}", self.path, reader.len());
            return Err(Exception::new(class::EOF, message));
        };
        if self.is_first_step()? {
            return self.redirect();
        }
        let length = wanted.min(rest);
        let kind =
            [(CONTENT_TYPE, "application/octet-stream"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
        // The stated length is what shows a client that a download broke off.
        let body = download(reader, offset, length, self.take_place()).await?;
        Ok((kind, [(CONTENT_LENGTH, length)], body).into_response())
    }

    pub async fn create(&self, body: &mut BodyDataStream) -> Outcome {
        names::check_new_path(&given_path(self.head)?)?;
        let options = self.create_options().await?;
        if self.is_first_step()? {
            return self.redirect();
        }
        let scheme = if self.principal.scheme == "https" { "swebhdfs" } else { "webhdfs" };
        let location =
            format!("{scheme}://{}{}", self.host()?, &self.encoded_path()[PREFIX.len()..]);
        let _place = self.take_place()?;
        let stored =
            async { self.upload(body, self.files.create_with(&self.path, options).await?).await };
        stored.await.map_err(|error| match error.kind() {
            InvalidArgument => Exception::new(class::IO, error),
            _ => Exception::of_creation(error),
        })?;
        Ok((StatusCode::CREATED, [(LOCATION, location)]).into_response())
    }

    pub async fn append(&self, body: &mut BodyDataStream) -> Outcome {
        if self.is_first_step()? {
            self.check_file(class::ALREADY_EXISTS).await?;
            return self.redirect();
        }
        let _place = self.take_place()?;
        let on_a_directory = Exception::among(&[(IsADirectory, class::ALREADY_EXISTS)]);
        let mut writer = self.files.append_atomically(&self.path).await.map_err(on_a_directory)?;
        let mut start = Vec::new();
        while start.len() <= WHOLE_APPEND_BYTES
            && let Some(piece) = self.receive(body).await?
        {
            start.extend_from_slice(&piece);
        }
        writer.write_bytes(start.into()).await?;
        done(self.upload(body, writer).await)
    }

    pub async fn checksum(&self) -> Outcome {
        if self.is_first_step()? {
            self.check_file(class::NOT_FOUND).await?;
            return self.redirect();
        }
        let checksum = self.files.checksum(&self.path, ChecksumKind::Md5).await?;
        let (algorithm, length) = (checksum.algorithm(), checksum.bytes().len());
        // HDFS sends the whole of its buffer, and scripts compare the text between clusters.
        let bytes = format!("{:0<64}", Hex(checksum.bytes()).to_string());
        reply(
            json!({ "FileChecksum": { "algorithm": algorithm, "bytes": bytes, "length": length } }),
        )
    }

    fn take_place(&self) -> Result<ConnectionPermit> {
        let full = || {
            error!(
                Busy,
                "this gateway is at its limit of {MAX_TRANSFERS} transfers, or at one user's share of them"
            )
        };
        self.transfers.take(self.principal.holder()).ok_or_else(full)
    }

    /// A failure drops the writer, which abandons the file.
    async fn upload(&self, body: &mut BodyDataStream, mut writer: FileWriter) -> Result<()> {
        let mut unflushed = 0;
        while let Some(piece) = self.receive(body).await? {
            unflushed += piece.len();
            writer.write_bytes(piece).await?;
            if unflushed * self.transfers.taken() > UNFLUSHED_BYTES {
                writer.flush().await?;
                unflushed = 0;
            }
        }
        writer.close().await
    }

    /// Receives the next piece. A body may pause, as when a log is being streamed.
    async fn receive(&self, body: &mut BodyDataStream) -> Result<Option<Bytes>> {
        let piece = self.transfers.bear_with(body.try_next()).await;
        let piece =
            piece.map_err(|_| error!(Io, "the upload paused, and others need its place"))?;
        piece.map_err(|cause| error!(Io, "the upload broke off: {cause}"))
    }

    async fn create_options(&self) -> Outcome<CreateOptions> {
        let mut words = self.query.text("createflag")?.unwrap_or_default().split(',');
        let is_refused = |word: &&str| REFUSED_FLAGS.contains(&&*word.trim().to_ascii_uppercase());
        if let Some(flag) = words.find(is_refused) {
            return Err(Exception::unsupported(format_args!("createflag={flag}")));
        }
        // Every block is synced, whether or not that is asked for.
        let flags = self.query.keywords("createflag", ["CREATE", "OVERWRITE", "SYNC_BLOCK"])?;
        let [may_create, may_overwrite, _] = flags.unwrap_or([true, false, false]);
        if !may_create {
            self.files.stat(&self.path).await.map_err(Exception::of_creation)?;
        }
        let (mode, umask) = self.mode_and_umask(0o644)?;
        // HDFS drops a new file's sticky bit.
        let mut options =
            (CreateOptions::new().atomic(true).mode(mode & !STICKY).umask(umask & !STICKY))
                .overwrite(self.query.flag("overwrite")? == Some(true) || may_overwrite)
                .parents(self.query.flag("createparent")?.unwrap_or(true));
        if let Some(replication) = self.query.parsed("replication")? {
            options = options.replication(replication);
        }
        if let Some(bytes) = self.query.parsed("blocksize")? {
            options = options.block_size(bytes);
        }
        Ok(options)
    }

    async fn check_file(&self, if_directory: &'static str) -> Outcome<()> {
        match self.files.stat(&self.path).await.map_err(|it| self.lookup_failure(it))?.is_dir() {
            true => Err(Exception::new(if_directory, format!("Path is not a file: {}", self.path))),
            false => Ok(()),
        }
    }

    fn is_first_step(&self) -> Outcome<bool> {
        Ok(self.query.flag(SECOND_STEP)? != Some(true))
    }

    fn redirect(&self) -> Outcome {
        let pass = self.pass()?;
        let is_kept = |pair: &&str| {
            let name = pair.split('=').next().unwrap_or_default().to_ascii_lowercase();
            // A pass names the user.
            let is_replaced = pass.is_some() && ["doas", "user.name"].contains(&&*name);
            !is_replaced && !["noredirect", SECOND_STEP, PASS].contains(&&*name)
        };
        let pairs = self.head.uri.query().unwrap_or_default().split('&').filter(is_kept);
        let mut query: String =
            pairs.flat_map(|pair| utf8_percent_encode(pair, CONTROLS).chain(["&"])).collect();
        query.extend(pass.map(|pass| format!("{PASS}={pass}&")));
        let location = format!(
            "{}://{}{}?{query}{SECOND_STEP}=true",
            self.principal.scheme,
            self.host()?,
            self.encoded_path()
        );
        match self.query.flag("noredirect")? {
            Some(true) => reply(json!({ "Location": location })),
            _ => Ok((StatusCode::TEMPORARY_REDIRECT, [(LOCATION, location)]).into_response()),
        }
    }

    /// Returns the path as the client spelled it, so that it is never decoded twice.
    fn encoded_path(&self) -> String {
        utf8_percent_encode(self.head.uri.path(), CONTROLS).to_string()
    }

    /// The name by which the client reached this gateway, which works through tunnels too.
    pub fn host(&self) -> Outcome<Authority> {
        let host = self.head.headers.get(HOST).and_then(|host| host.as_bytes().try_into().ok());
        host.ok_or_else(|| Exception::new(class::ILLEGAL_ARGUMENT, "a valid Host header is needed"))
    }
}

/// Whether the request moves a file's bytes or its checksum, after a redirect.
pub fn is_second_step(query: &Query) -> bool {
    let op = query.text("op").ok().flatten().unwrap_or_default().to_ascii_uppercase();
    ["OPEN", "CREATE", "APPEND", "GETFILECHECKSUM"].contains(&&*op)
        && matches!(query.flag(SECOND_STEP), Ok(Some(true)))
}

/// The first bytes are fetched here, while a failure can still be explained.
async fn download(
    mut reader: FileReader,
    offset: u64,
    length: u64,
    place: Result<ConnectionPermit>,
) -> Result<Body, Error> {
    let reservation = Reservation::current();
    if length <= PIECE_BYTES as u64 {
        reservation.grow(length as usize).await?;
        return Ok(reader.read_at(offset, length as usize).await?.into());
    }
    let place = place?;
    reservation.grow(DOWNLOAD_BYTES).await?;
    reader.seek(SeekFrom::Start(offset)).await?;
    reader.fill_buf().await?;
    let pieces = chunks(move |sink| async move {
        let (_place, mut left, mut buffer) = (place, length, Vec::new());
        while left > 0 {
            let packet = reader.read_bytes().await?;
            let wanted @ 1.. = left.min(packet.len() as u64) else {
                bail!(Io, "the file ended {left} bytes too soon");
            };
            sink.append(&mut buffer, &packet[..wanted as usize]).await;
            left -= wanted;
        }
        sink.flush(&mut buffer).await;
        Ok(())
    });
    let pieces = pieces.inspect_err(|cause| tracing::warn!("a download broke off: {cause}"));
    Ok(streamed(reservation, pieces))
}
