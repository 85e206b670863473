//! The ids that make a retried change take effect once.

use std::time::Duration;

use basalt_proto::rpc::CallId;
use bytes::Bytes;
use parking_lot::Mutex;

/// Idle sessions. There are only ever as many as there were changes under way at once, and servers
/// keep one retry cache entry for each.
#[derive(Default)]
pub struct Sessions(Mutex<Vec<(Bytes, u64)>>);

/// A session, held by one change at a time.
pub struct Session<'a> {
    id: Bytes,
    serial: u64,
    bucket: u64,
    home: Option<&'a Sessions>,
}

impl Sessions {
    pub fn begin(&self) -> Session<'_> {
        let new = || (Bytes::copy_from_slice(&rand::random::<[u8; 16]>()), 0);
        let (id, last_serial) = self.0.lock().pop().unwrap_or_else(new);
        Session { id, serial: last_serial + 1, bucket: 0, home: Some(self) }
    }
}

impl Session<'_> {
    /// Makes a single-use session for a change that has an id of its own.
    pub fn single(id: [u8; 16]) -> Self {
        Self { id: Bytes::copy_from_slice(&id), serial: 1, bucket: 0, home: None }
    }

    /// Makes a single-use session that shares a bucket of the retry cache with a few dozen others,
    /// which should be of about the same time.
    pub fn in_bucket(id: [u8; 16], bucket: u64) -> Self {
        Self { id: Bytes::copy_from_slice(&id), serial: 1, bucket, home: None }
    }

    /// Returns the id for one attempt at the change. `age` is the time since the first attempt.
    pub fn call_id(&self, age: Duration) -> CallId {
        let age_ms = age.as_millis().try_into().unwrap_or(u32::MAX);
        CallId { session: self.id.clone(), serial: self.serial, age_ms, bucket: self.bucket }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if let Some(home) = self.home {
            home.0.lock().push((std::mem::take(&mut self.id), self.serial));
        }
    }
}
