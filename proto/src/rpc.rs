//! The envelope of calls between processes, and the trait that a server implements for them.

use std::time::Duration;

use async_trait::async_trait;

use crate::{Result, bail, error};

include!(concat!(env!("OUT_DIR"), "/basalt.rpc.rs"));

/// The largest request or reply.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// A change may be retried for this long after its first attempt.
pub const RETRY_WINDOW: Duration = Duration::from_secs(5 * 60);
/// How long servers keep a retry cache entry: the retry window, and as long again for delays.
pub const RETRY_CACHE_LIFETIME: Duration = Duration::from_secs(10 * 60);

/// How long a peer may take nothing, or send nothing, in the middle of a message.
pub const STALL: Duration = Duration::from_secs(60);

/// The calls that one role answers.
pub trait Protocol: Send + Sync + 'static {
    const ROLE: Role;
    type Request: prost::Message + Clone + Default + 'static;
    type Reply: prost::Message + Default + 'static;
}

/// One call of a protocol, paired with its reply.
pub trait Method: Send + Sized {
    type Protocol: Protocol;
    type Reply;

    fn into_request(self) -> <Self::Protocol as Protocol>::Request;
    fn from_reply(reply: <Self::Protocol as Protocol>::Reply) -> Result<Self::Reply>;
}

/// What a server implements. Over gRPC a call runs to its end even if the caller has gone, so it
/// must bound its own waits by [`Header::timeout`].
#[async_trait]
pub trait Service<P: Protocol>: Send + Sync + 'static {
    async fn serve(&self, header: Header, request: P::Request) -> Result<P::Reply>;
}

/// Makes one attempt at a typed call, on a local service or a connection.
pub async fn call<M: Method>(
    service: &(impl Service<M::Protocol> + ?Sized),
    header: Header,
    method: M,
) -> Result<M::Reply> {
    M::from_reply(service.serve(header, method.into_request()).await?)
}

/// The operation of a request, which is absent when a newer client sends one unknown here.
pub fn known<T>(op: Option<T>) -> Result<T> {
    op.ok_or_else(|| error!(Unsupported, "this version of Basalt does not know that call"))
}

impl Header {
    const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

    /// The header of a call between servers of `cluster`.
    pub fn system(cluster: u64, timeout: Duration) -> Self {
        let principal = crate::layout::SYSTEM_PRINCIPAL.to_owned();
        let newest_version = crate::version::NEWEST;
        Self { principal, cluster, newest_version, ..Self::default() }.with_timeout(timeout)
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout_ms: timeout.as_millis().clamp(1, u32::MAX.into()) as u32, ..self }
    }

    /// How long the caller will wait.
    pub fn timeout(&self) -> Duration {
        match self.timeout_ms {
            0 => Self::DEFAULT_TIMEOUT,
            ms => Duration::from_millis(ms.into()).min(RETRY_WINDOW),
        }
    }
}

impl CallId {
    /// Checks that the id is well formed and within the retry window, and returns its session.
    pub fn check(&self) -> Result<[u8; 16]> {
        if Duration::from_millis(self.age_ms.into()) > RETRY_WINDOW {
            bail!(Expired, "a change cannot be retried after {RETRY_WINDOW:?}");
        }
        self.session[..].try_into().map_err(|_| error!(InvalidArgument, "a session id is 16 bytes"))
    }
}

impl Authentication {
    /// As the audit log spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Certificate => "certificate",
            Self::Token => "token",
            Self::Kerberos => "kerberos",
            Self::DelegationToken => "delegation-token",
            Self::BlockToken => "block-token",
        }
    }
}
