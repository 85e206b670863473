//! Keeps a client's lease alive while it has files open.

use std::sync::{Arc, Weak};
use std::time::Duration;

use basalt_proto::namenode::RenewLease;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::Client;

const RENEW_EVERY: Duration = Duration::from_secs(10);

/// The task that renews the lease. Each open file holds it, and it ends with the last of them.
pub(super) type Renewal = Arc<AbortOnDropHandle<()>>;

#[derive(Default)]
pub(crate) struct Lease(Mutex<Weak<AbortOnDropHandle<()>>>);

impl Lease {
    pub(super) fn hold(client: &Client) -> Renewal {
        let mut current = client.shared.lease.0.lock();
        current.upgrade().filter(|renewal| !renewal.is_finished()).unwrap_or_else(|| {
            let renewal = Arc::new(AbortOnDropHandle::new(tokio::spawn(renew(client.clone()))));
            *current = Arc::downgrade(&renewal);
            renewal
        })
    }
}

async fn renew(client: Client) {
    // The lease serves every handle on the client, so it ignores this one's timeout.
    let client = client.with_timeout(RENEW_EVERY).unwrap_or(client);
    let mut due = tokio::time::Instant::now();
    loop {
        tokio::time::sleep_until(due + RENEW_EVERY).await;
        due = tokio::time::Instant::now();
        if let Err(failure) = client
            .ask(RenewLease { holder: client.holder().to_owned(), ..Default::default() })
            .await
        {
            tracing::warn!("cannot renew the lease on open files: {failure}");
        }
    }
}
