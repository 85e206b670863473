//! Finding a cluster.

use std::time::Duration;

use basalt_clock::Backoff;
use basalt_proto::node::{Cluster, Identify, Member};
use basalt_proto::rpc::{self, Header};
use basalt_proto::{Result, error};
use basalt_rpc::Connection;
use basalt_rpc::security::{ASKS_FOR_A_TICKET, Credentials, Dialer, check_user};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::client::{Client, DEFAULT_TIMEOUT, check_timeout};
use crate::members;

const DEFAULT_PORT: u16 = 7420;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const NO_CREDENTIAL: &str =
    "the cluster needs a Kerberos ticket from kinit, a certificate or a token";

/// Settings for a [`Client`].
#[derive(Clone, Debug)]
pub struct ClientBuilder {
    user: Option<String>,
    credentials: Option<Credentials>,
    timeout: Duration,
    connect_timeout: Duration,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            user: None,
            credentials: None,
            timeout: DEFAULT_TIMEOUT,
            connect_timeout: DEFAULT_CONNECT_TIMEOUT,
        }
    }
}

impl ClientBuilder {
    /// Sets the credentials that a secure cluster needs. All connections are then encrypted, and
    /// the client acts as the user whom the credentials name.
    ///
    /// ```no_run
    /// # async fn example() -> basalt_client::Result<()> {
    /// use basalt_client::{Client, Credentials};
    ///
    /// let credentials = Credentials::from_file("alice.pem")?;
    /// let client = Client::builder().credentials(credentials).connect("a,b,c").await?;
    /// # Ok(()) }
    /// ```
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self { credentials: Some(credentials), ..self }
    }

    /// Sets the user to act as. The default is the credentials' user, or else this process's. A
    /// secure cluster lets only its superuser and its proxy users act as another user. Any other
    /// cluster trusts the name.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// How long a call may take, retries included: a minute unless set, and at most five.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long [`connect`](Self::connect) keeps trying: two seconds unless set.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// Connects through any of `hosts`, a comma-separated list of `HOST` or `HOST:PORT`. One live
    /// node of any role is enough: it names the others, and the client follows their changes.
    ///
    /// A client that has no credentials uses this process's Kerberos ticket if the cluster asks for
    /// one.
    pub async fn connect(self, hosts: &str) -> Result<Client> {
        match self.connect_with(self.credentials.clone(), hosts).await {
            Err(refusal)
                if self.credentials.is_none()
                    && refusal.to_string().contains(ASKS_FOR_A_TICKET) =>
            {
                let ticket = basalt_rpc::blocking(Credentials::from_kerberos).await;
                let ticket = ticket.map_err(|cause| cause.context(NO_CREDENTIAL))?;
                self.connect_with(Some(ticket), hosts).await
            }
            outcome => outcome,
        }
    }

    async fn connect_with(&self, credentials: Option<Credentials>, hosts: &str) -> Result<Client> {
        let (timeout, dialer) = (check_timeout(self.timeout)?, Dialer::new(credentials));
        let seed = |host: &str| {
            Ok(Connection::new(&dialer, &basalt_rpc::with_port(host.trim(), DEFAULT_PORT)?))
        };
        let seeds = hosts.split(',').map(seed).collect::<Result<Vec<_>>>()?;
        let chosen = self.user.as_deref().map(check_user).transpose()?;
        let cluster =
            discover_any(&seeds, self.connect_timeout).await.map_err(|cause| {
                match cause.is_transient() {
                    true => error!(Unavailable, "no Basalt cluster answers at {hosts}: {cause}"),
                    false => cause,
                }
            })?;
        let user = match (chosen, dialer.user()) {
            (Some(user), _) => user,
            (None, Some(proven)) => check_user(proven)?,
            (None, None) => check_user(
                &whoami::username()
                    .map_err(|cause| error!(Io, "cannot tell which user this is: {cause}"))?,
            )?,
        };
        let (updates, cluster) = watch::channel(cluster);
        let seeds = seeds.iter().map(|seed| seed.address().to_owned()).collect();
        tokio::spawn(members::follow(updates, seeds, dialer.clone()));
        Ok(Client::new(cluster, user, &Member::default(), dialer, timeout))
    }
}

/// Asks all the seeds, and returns the first success. If all fail, a refusal is reported in
/// preference to a transient error.
async fn discover_any(seeds: &[Connection], time_limit: Duration) -> Result<Cluster> {
    let mut attempts: FuturesUnordered<_> =
        seeds.iter().map(|it| discover(it, time_limit)).collect();
    let mut failure = error!(Unavailable, "no host is named");
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok(cluster) => return Ok(cluster),
            Err(cause) if failure.is_transient() => failure = cause,
            Err(_) => {}
        }
    }
    Err(failure)
}

async fn discover(seed: &Connection, time_limit: Duration) -> Result<Cluster> {
    let started = Instant::now();
    let mut backoff = Backoff::default();
    loop {
        let header = Header::default().with_timeout(DEFAULT_CONNECT_TIMEOUT);
        let failure = match rpc::call(seed, header, Identify {}).await.map(|node| node.cluster) {
            Ok(Some(cluster)) => return Ok(cluster),
            Ok(None) => error!(Unavailable, "{} is waiting for its peers", seed.address()),
            Err(failure) => failure,
        };
        if started.elapsed() >= time_limit || !failure.is_transient() {
            return Err(failure);
        }
        backoff.pause().await;
    }
}
