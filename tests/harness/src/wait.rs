use std::time::Duration;

/// Long enough for a debug build on a busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls until `probe` finds something, and panics with `what` once [`TIMEOUT`] runs out.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let found = tokio::time::timeout(TIMEOUT, async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    });
    found.await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}
