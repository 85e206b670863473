//! Emptying the trash, whose layout is HDFS's.
//!
//! Clients move what they delete into `/user/NAME/.Trash/Current`. From time to time the leader
//! renames that for the present moment, and deletes the directories so named that are old enough.

use std::time::Duration;

use basalt_proto::layout::RESTORE_DIR;
use basalt_proto::time::now_ms;
use basalt_proto::{ErrorKind, Result};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::commands::{Caller, Delete, Rename};
use crate::journal::Journal;
use crate::path::Path;

const HOMES: &str = "/user";
const CURRENT: &str = "Current";
/// In the local time zone, as Hadoop's `fs -expunge` writes and reads it.
const CHECKPOINT: &str = "%y%m%d%H%M%S";
const LONGEST_PAUSE: Duration = Duration::from_hours(1);
const NAMES_PER_READ: usize = 200;

/// Whether what is put at `path` will be deleted, with nobody's rights being checked.
pub fn holds(path: &Path) -> bool {
    path.names().next() == HOMES.strip_prefix('/') && path.names().nth(2) == Some(".Trash")
}

/// Keeps what is in the trash for at least `keep`, and for at most two pauses more.
pub async fn run(journal: &Journal, keep: Duration) {
    while !keep.is_zero() {
        tokio::time::sleep((keep / 4).min(LONGEST_PAUSE)).await;
        let Ok(now) = Timestamp::from_millisecond(now_ms()) else { continue };
        if let Err(cause) = sweep(journal, keep, now).await {
            tracing::warn!("cannot empty the trash: {cause}");
        }
    }
}

pub async fn sweep(journal: &Journal, keep: Duration, now: Timestamp) -> Result<()> {
    // A restore comes back to the directories that it has made.
    if !names_after(journal, RESTORE_DIR, String::new()).await?.is_empty() {
        return Ok(());
    }
    let zone = TimeZone::system();
    let sweep_home = async |user: String| {
        let trash = format!("{HOMES}/{user}/.Trash");
        let tidy = async |name: String| {
            let path = format!("{trash}/{name}");
            if name == CURRENT {
                let to = format!("{trash}/{}", zone.to_datetime(now).strftime(CHECKPOINT));
                journal.edit_as_leader(Rename { from: path, to, ..Rename::default() }).await
            } else if age(&name, &zone, now).is_some_and(|age| age >= keep) {
                journal.edit_as_leader(Delete { path, recursive: true, ..Delete::default() }).await
            } else {
                Ok(())
            }
        };
        let mut after = String::new();
        while let names = names_after(journal, &trash, after).await?
            && let Some(last) = names.last()
        {
            after = last.clone();
            for name in names {
                tidy(name).await?;
            }
        }
        Result::<()>::Ok(())
    };
    let mut after = String::new();
    while let users = names_after(journal, HOMES, after).await?
        && let Some(last) = users.last()
    {
        after = last.clone();
        for user in users {
            if let Err(cause) = sweep_home(user.clone()).await {
                tracing::warn!("cannot empty the trash of {user:?}: {cause}");
            }
        }
    }
    Ok(())
}

/// A page of a directory's names; none if there is no such directory.
async fn names_after(journal: &Journal, path: &str, after: String) -> Result<Vec<String>> {
    let path = Path::parse(path)?;
    let names = journal.read(move |namespace| {
        let directory = namespace.walk(&path, &Caller::system())?.into_existing()?;
        let children = namespace.children_after(directory.id, &after, NAMES_PER_READ)?;
        Ok(children.into_iter().map(|child| child.name).collect())
    });
    match names.await {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        names => names,
    }
}

/// The least that the checkpoint of this name can be old. Hadoop adds `-N` to a name that is taken.
fn age(name: &str, zone: &TimeZone, now: Timestamp) -> Option<Duration> {
    let time = name.split('-').next().filter(|time| time.len() == CHECKPOINT.len())?;
    let made =
        zone.to_ambiguous_timestamp(DateTime::strptime(CHECKPOINT, time).ok()?).later().ok()?;
    now.duration_since(made).try_into().ok()
}
