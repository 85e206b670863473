//! Keeps a secure node told of the credentials that the name nodes have withdrawn.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use basalt_client::Client;
use basalt_proto::namenode::{DelegationToken, GetRevocations, LookUpToken};
use basalt_proto::{ErrorKind, Result};
use basalt_rpc::security::{Authenticator, TokenStore};
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// It outlasts an election, and ends before a handshake's own time limit does.
const LOOK_UP_LIMIT: Duration = Duration::from_secs(20);

struct NameNodes(Client);

#[async_trait]
impl TokenStore for NameNodes {
    async fn look_up(&self, id: u64) -> Result<DelegationToken> {
        self.0.with_timeout(LOOK_UP_LIMIT)?.ask(LookUpToken { id }).await
    }
}

pub async fn follow(client: Client, authenticator: &Authenticator) -> Infallible {
    authenticator.attach(Arc::new(NameNodes(client.clone())));
    while authenticator.is_secure() {
        match client.ask(GetRevocations {}).await {
            Ok(revocations) => authenticator.learn(revocations),
            // A leader of the first release does not know the call, and can have revoked nothing.
            Err(cause)
                if cause.kind() == ErrorKind::Unsupported && !authenticator.is_informed() =>
            {
                authenticator.learn(Default::default())
            }
            Err(cause) => tracing::debug!("cannot learn which credentials are revoked: {cause}"),
        }
        sleep(POLL_INTERVAL).await;
    }
    std::future::pending().await
}
