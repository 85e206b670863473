//! Stops a descriptor from reading a mix of old and new bytes after another machine has overwritten
//! or truncated the file.
//!
//! The kernel shares a file's pages between descriptors, and serves reads from them unasked. But
//! it first asks for attributes that have expired, naming the descriptor. So while any descriptor
//! is outdated, the file's attributes expire at once.

use std::sync::Arc;

use basalt_client::FileStatus;
use fuser::Errno;
use fuser::asynchronous::Result;

use super::{OpenFile, Opener};

/// What has happened to a file since a descriptor was opened, last locked it, or started afresh.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freshness {
    /// The file is unchanged, or has only been appended to.
    #[default]
    Current,
    /// The file was overwritten, so only a read from offset 0 is valid.
    Overwritten,
    /// The file was truncated. A read could see a false end of file, or the first page of the new
    /// contents, so the next one fails.
    Cut,
}

impl Freshness {
    pub fn after(known: &FileStatus, told: &FileStatus) -> Self {
        let [known, told] = [known, told].map(|status| status.clone().into_record());
        match told.rewrites != known.rewrites {
            _ if told.cuts != known.cuts => Self::Cut,
            true if told.length < known.length => Self::Cut,
            true => Self::Overwritten,
            false => Self::Current,
        }
    }
}

impl Opener {
    pub fn start_afresh(&self) {
        *self.freshness.lock() = Freshness::Current;
    }

    pub(super) fn check_read(&self, offset: u64) -> Result<()> {
        let mut freshness = self.freshness.lock();
        if *freshness == Freshness::Overwritten && offset == 0 {
            *freshness = Freshness::Current;
        }
        if *freshness == Freshness::Current { Ok(()) } else { Err(Errno::ESTALE) }
    }
}

impl OpenFile {
    pub fn add_reader(&self, opener: &Opener) {
        let mut readers = self.readers.lock();
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&opener.freshness));
    }

    /// Stops tracking a descriptor that locks byte ranges, as it expects others to change the rest.
    pub fn remove_reader(&self, opener: &Opener) {
        self.readers.lock().retain(|reader| reader.as_ptr() != Arc::as_ptr(&opener.freshness));
    }

    pub fn has_outdated_readers(&self) -> bool {
        let readers = self.readers.lock();
        readers.iter().filter_map(|it| it.upgrade()).any(|it| *it.lock() != Freshness::Current)
    }

    /// Checks the descriptor before the kernel serves a read from its page cache.
    pub async fn check_cached_read(&self, opener: &Opener) -> Result<()> {
        let freshness = {
            let mut freshness = opener.freshness.lock();
            let milder = Freshness::Overwritten.min(*freshness);
            std::mem::replace(&mut *freshness, milder)
        };
        match freshness {
            Freshness::Current => {}
            // Without cached pages, the kernel sends the read here, where its offset is checked.
            Freshness::Overwritten => drop(self.cache.discard(self.id).await),
            Freshness::Cut => return Err(Errno::ESTALE),
        }
        Ok(())
    }

    pub(super) fn outdate_readers(&self, change: Freshness) {
        for reader in self.readers.lock().iter().filter_map(|reader| reader.upgrade()) {
            let mut freshness = reader.lock();
            *freshness = change.max(*freshness);
        }
    }
}
