//! Keeps a client's lease alive on the files that it is writing. The lease on a file that it has
//! lost track of, as after a create that timed out, is left to expire.

use std::time::Duration;

use basalt_proto::namenode::RenewLease;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::Client;

const RENEW_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Lease(Mutex<Held>);

#[derive(Default)]
struct Held {
    /// An id appears twice if a file is reopened before its former writer has gone.
    files: Vec<u64>,
    /// How many holders have been named.
    holders: u64,
    /// The renewal task, which runs while there are files.
    renewer: Option<AbortOnDropHandle<()>>,
}

/// Has one file's lease renewed until it is dropped.
pub(super) struct Renewal {
    client: Client,
    file: u64,
}

impl Lease {
    /// A lease holder's name for one writer, so that a writer which has lost its file cannot be
    /// mistaken for the next. The name node renews all such names under the client's own.
    pub(super) fn new_holder(client: &Client) -> String {
        let mut held = client.shared.lease.0.lock();
        held.holders += 1;
        format!("{}/{}", client.name(), held.holders)
    }

    pub(super) fn hold(client: &Client, file: u64) -> Renewal {
        let mut held = client.shared.lease.0.lock();
        held.files.push(file);
        if held.renewer.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
            held.renewer = Some(AbortOnDropHandle::new(tokio::spawn(renew(client.clone()))));
        }
        Renewal { client: client.clone(), file }
    }

    fn files(&self) -> Vec<u64> {
        self.0.lock().files.clone()
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        let mut held = self.client.shared.lease.0.lock();
        if let Some(place) = held.files.iter().position(|file| *file == self.file) {
            held.files.swap_remove(place);
        }
        if held.files.is_empty() {
            held.renewer = None;
        }
    }
}

async fn renew(client: Client) {
    // The lease serves every handle on the client, so it ignores this one's timeout.
    let client = client.with_timeout(RENEW_EVERY).unwrap_or(client);
    let mut due = tokio::time::Instant::now();
    loop {
        tokio::time::sleep_until(due + RENEW_EVERY).await;
        due = tokio::time::Instant::now();
        let (holder, files) = (client.name().to_owned(), client.shared.lease.files());
        // An empty list would renew the leases of all the client's files.
        if !files.is_empty()
            && let Err(failure) = client.ask(RenewLease { holder, files }).await
        {
            tracing::warn!("cannot renew the lease on open files: {failure}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_files_that_have_a_writer_are_renewed() {
        let client = crate::client::system_client(&Default::default(), 0);
        let lease = &client.shared.lease;
        let [first, other, again] = [7, 8, 7].map(|file| Lease::hold(&client, file));
        drop((first, other));
        assert_eq!(lease.files(), [7]);
        drop(again);
        assert!(lease.files().is_empty() && lease.0.lock().renewer.is_none());
    }
}
