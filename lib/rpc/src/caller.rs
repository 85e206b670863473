//! Who is at the other end of a gRPC stream, and which identity they may claim.

use std::sync::{Arc, Once};

use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::rpc::{Header, Role};
use basalt_proto::{Result, bail};
use bytes::Bytes;
use hyper::Request;
use hyper::header::AUTHORIZATION;

use super::basalt_server;
use crate::net::Occupant;
use crate::security::{Authenticator, PeerIdentity, Subject, audit_refusal};

#[derive(Clone)]
pub struct Caller {
    authenticator: Authenticator,
    /// The authenticated caller, which is absent unless the cluster is secure.
    subject: Option<Subject>,
    origin: Bytes,
    occupant: Occupant,
    /// Whether the stream has been noted as a user's, and whether as a node's.
    noted: Arc<[Once; 2]>,
}

/// Whether the request is for the service that carries calls. Any other request is Raft's.
pub fn is_for_calls<B>(request: &Request<B>) -> bool {
    request.uri().path().split('/').nth(1) == Some(basalt_server::SERVICE_NAME)
}

impl Caller {
    pub fn admit<B>(
        authenticator: &Authenticator,
        peer_identity: &PeerIdentity,
        occupant: &Occupant,
        request: &Request<B>,
    ) -> Result<Self> {
        let admit = || {
            let token = request.headers().get(AUTHORIZATION).and_then(|it| it.to_str().ok());
            let subject = authenticator
                .identify(peer_identity, token.and_then(|it| it.strip_prefix("Bearer ")))?;
            if !is_for_calls(request) && subject.as_ref().is_some_and(|it| !it.is_node()) {
                bail!(PermissionDenied, "only a node may take part in a quorum");
            }
            let (origin, occupant) = (peer_identity.address.to_string().into(), occupant.clone());
            let noted = Arc::new([Once::new(), Once::new()]);
            let caller =
                Self { authenticator: authenticator.clone(), subject, origin, occupant, noted };
            match &caller.subject {
                Some(subject) => caller.note(&subject.user, subject.is_node()),
                None => caller.note("", !is_for_calls(request)),
            }
            Ok(caller)
        };
        // A client with a ticket first comes with nothing, to learn whether it needs one.
        let is_asked_for_a_ticket =
            authenticator.kerberos().is_some() && !peer_identity.is_encrypted;
        admit().inspect_err(|refusal| {
            if !is_asked_for_a_ticket {
                audit_refusal(peer_identity.address, refusal);
            }
        })
    }

    /// Counts the connection as that of its first user, until it shows that it is a node's.
    fn note(&self, user: &str, is_node: bool) {
        let [as_user, as_node] = &*self.noted;
        if is_node {
            as_node.call_once(|| self.occupant.belongs_to_a_node());
        } else if !user.is_empty() && !as_node.is_completed() {
            as_user.call_once(|| self.occupant.belongs_to(user));
        }
    }

    /// Leaves in `header` only what can be trusted. A node's headers are trusted in full.
    pub async fn vouch_for(&self, header: &mut Header, role: Role) -> Result<()> {
        if self.subject.is_none() {
            self.note(&header.principal, header.forwarded || header.principal == SYSTEM_PRINCIPAL);
        }
        let user = self.subject.as_ref().filter(|subject| !subject.is_node());
        if user.is_some() || header.origin.is_empty() {
            header.origin = self.origin.clone();
        }
        let Some(user) = user else { return Ok(()) };
        let Self { authenticator, occupant: Occupant { address, .. }, .. } = self;
        // Forwarded calls are not audited, so a user may not mark a call as forwarded.
        header.forwarded = false;
        if header.principal.is_empty() {
            header.principal = user.user.to_string();
        }
        // An operator must be able to ask a node how it is while the name nodes are down.
        if role != Role::Node {
            authenticator.require_informed(user.authentication())?;
        }
        let acting = match authenticator.check_current(user) {
            Ok(()) => authenticator.act_as(user, &header.principal, *address).await,
            Err(refusal) => Err(refusal),
        };
        header.login = Some(acting.inspect_err(|refusal| audit_refusal(address, refusal))?.login);
        Ok(())
    }
}
