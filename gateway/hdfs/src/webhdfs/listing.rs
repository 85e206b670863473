//! Statuses, alone and by the directory.

use std::borrow::Cow;
use std::time::SystemTime;

use crate::java::class;
use basalt_budget::{Reservation, chunks};
use basalt_client::{Error, ErrorKind, FileStatus, FileSystem, Listing};
use basalt_http::replies::streamed;
use serde::Serialize;
use serde_json::json;

use super::exception::{Exception, Outcome};
use super::{Call, json_response, reply};
use crate::names;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status<'a> {
    access_time: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    acl_bit: bool,
    block_size: u64,
    children_num: u64,
    file_id: u64,
    group: &'a str,
    length: u64,
    modification_time: u64,
    owner: &'a str,
    path_suffix: Cow<'a, str>,
    permission: String,
    replication: u32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    snapshot_enabled: bool,
    storage_policy: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    symlink: Option<Cow<'a, str>>,
    r#type: &'static str,
}

impl<'a> Status<'a> {
    pub fn new(status: &'a FileStatus, path_suffix: &'a str) -> Self {
        let ms = |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
        };
        Self {
            access_time: ms(status.accessed()),
            acl_bit: status.has_acl(),
            block_size: status.block_size(),
            children_num: status.entries(),
            file_id: status.id(),
            group: status.group(),
            length: status.len(),
            modification_time: ms(status.modified()),
            owner: status.owner(),
            path_suffix: names::shown(path_suffix),
            permission: format!("{:o}", status.mode()),
            replication: status.replication(),
            snapshot_enabled: status.is_snapshottable(),
            storage_policy: 0,
            symlink: status.link_target().map(names::shown_target),
            r#type: match status.link_target() {
                Some(_) => "SYMLINK",
                None if status.is_dir() => "DIRECTORY",
                None => "FILE",
            },
        }
    }
}

impl Call<'_> {
    pub async fn status(&self) -> Outcome {
        let status = self.files.stat(&self.path).await.map_err(|it| self.lookup_failure(it))?;
        reply(json!({ "FileStatus": Status::new(&status, "") }))
    }

    /// HDFS tells only a superuser that a path under a file is absent.
    pub fn lookup_failure(&self, error: Error) -> Exception {
        match error.kind() {
            ErrorKind::NotADirectory if self.is_superuser => {
                Exception::new(class::NOT_FOUND, error)
            }
            _ => error.into(),
        }
    }

    /// Streams a listing a page at a time. A failure after the first page drops the connection,
    /// leaving the JSON incomplete.
    pub async fn list(&self) -> Outcome {
        let (files, path) = (self.files.clone(), self.path.clone());
        let reservation = Reservation::current();
        let (mut text, mut next) = page_text(&files, &path, "", &reservation).await?;
        if next.is_none() {
            return Ok(json_response(text));
        }
        let counted = reservation.clone();
        let pages = chunks(|sink| async move {
            loop {
                let mut buffer = Vec::new();
                sink.append(&mut buffer, &std::mem::take(&mut text)).await;
                sink.flush(&mut buffer).await;
                let Some(after) = next else { return Ok(()) };
                counted.settle(0);
                (text, next) = page_text(&files, &path, &after, &counted).await?;
            }
        });
        Ok(json_response(streamed(reservation, pages)))
    }

    pub async fn list_batch(&self) -> Outcome {
        let after = self.query.text("startafter")?.unwrap_or_default();
        let page = match self.files.list_page(&self.path, &names::stored(after)).await {
            // HDFS lists a file wherever the listing is to start.
            Err(error) if error.kind() == ErrorKind::NotADirectory => {
                self.files.list_page(&self.path, "").await?
            }
            page => page?,
        };
        let partial = json!({ "FileStatuses": { "FileStatus": Vec::from_iter(statuses(&page)) } });
        // Clients only compare it with 0.
        let remaining = u8::from(page.more);
        reply(
            json!({ "DirectoryListing": { "partialListing": partial, "remainingEntries": remaining } }),
        )
    }
}

fn statuses(page: &Listing) -> impl Iterator<Item = Status<'_>> {
    // Java lists whatever is not a file, and would list a link's own entry without end.
    let entries = page.entries.iter().filter(|entry| !page.is_file || entry.is_file());
    entries.map(|entry| Status::new(entry, if page.is_file { "" } else { entry.name() }))
}

/// One page's part of a whole listing, and the name that the next page comes after.
async fn page_text(
    files: &FileSystem,
    path: &str,
    after: &str,
    reservation: &Reservation,
) -> Result<(Vec<u8>, Option<String>), Error> {
    let read = || async {
        let page = files.list_page(path, after).await?;
        let before = match after {
            "" => r#"{"FileStatuses":{"FileStatus":["#,
            // Entries may have been deleted since the last page said that there were more.
            _ if page.entries.is_empty() => "",
            _ => ",",
        };
        Ok::<_, Error>((to_json(before, &page)?, page.resume_after().map(String::from)))
    };
    reservation.build(read, |page| page.as_ref().map_or(0, |(text, _)| text.len())).await?
}

fn to_json(before: &str, page: &Listing) -> Result<Vec<u8>, Error> {
    let mut text = Vec::from(before);
    for (place, status) in statuses(page).enumerate() {
        text.extend((place > 0).then_some(b','));
        serde_json::to_writer(&mut text, &status).map_err(std::io::Error::from)?;
    }
    if !page.more {
        text.extend(b"]}}");
    }
    Ok(text)
}
