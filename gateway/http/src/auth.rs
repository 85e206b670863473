//! Authenticates HTTP requests, and refuses cross-site ones.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, USER_AGENT, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use basalt_budget::{Owner, Reservation};
use basalt_client::Client;
use basalt_proto::layout::ANONYMOUS;
use basalt_proto::{Error, Result, bail};
use basalt_rpc::net::{Holder, Occupant};
use basalt_rpc::security::{Authenticator, PeerIdentity, Subject, audit_refusal};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::spnego::{self, Negotiated};

/// This challenge makes a browser ask for a password, which is a token.
const PASSWORD_CHALLENGE: &str = r#"Basic realm="Basalt: any name, and a token as the password""#;

#[derive(Clone)]
pub struct HttpAuth {
    pub authenticator: Authenticator,
    /// The names by which this node may be asked for, besides its addresses and `localhost`.
    pub hosts: Arc<[String]>,
}

/// The caller of a request that has been admitted.
pub struct Principal {
    pub subject: Subject,
    pub address: IpAddr,
    pub scheme: &'static str,
    pub authenticator: Authenticator,
}

pub struct Refusal {
    /// The ways in which the caller is invited to authenticate. If there are none, it is forbidden.
    challenges: Vec<&'static str>,
    pub cause: Error,
}

impl HttpAuth {
    pub fn admit(&self, head: &Parts) -> Result<Principal, Refusal> {
        self.admit_with(head, None)
    }

    /// Like [`admit`](Self::admit), but `from_url` is what a credential in the URL showed, and it
    /// comes before any other.
    pub fn admit_with(
        &self,
        head: &Parts,
        from_url: Option<Result<Subject>>,
    ) -> Result<Principal, Refusal> {
        let (peer, authenticator) = (head.extensions.get::<PeerIdentity>(), &self.authenticator);
        let peer = peer.expect("the listener names the visitor");
        let refuse = |challenges: Vec<_>, cause| {
            // Every client of SPNEGO first asks without a ticket.
            if !challenges.contains(&spnego::SCHEME)
                || peer.has_certificate()
                || head.headers.contains_key(AUTHORIZATION)
            {
                audit_refusal(peer.address, &cause);
            }
            Refusal { challenges, cause }
        };
        self.check_site(head, peer).map_err(|cause| refuse(Vec::new(), cause))?;
        let challenges = || self.challenges(head, peer);
        let subject = match (from_url, head.extensions.get::<Negotiated>()) {
            (Some(subject), _) => spnego::require_protection(authenticator, peer)
                .and(subject)
                .map_err(|cause| refuse(Vec::new(), cause))?,
            // A browser whose ticket is refused may still have a token.
            (None, Some(negotiated)) => negotiated.subject.clone().map_err(|cause| {
                refuse(
                    challenges().into_iter().filter(|it| *it == PASSWORD_CHALLENGE).collect(),
                    cause,
                )
            })?,
            (None, None) => authenticator
                .identify(peer, token(head).as_deref())
                .and_then(|subject| subject.map_or_else(|| Subject::unproven(ANONYMOUS), Ok))
                .map_err(|cause| refuse(challenges(), cause))?,
        };
        if let Some(occupant) =
            head.extensions.get::<Occupant>().filter(|_| authenticator.is_secure())
        {
            occupant.belongs_to(&subject.user);
        }
        let scheme = if peer.is_encrypted { "https" } else { "http" };
        Ok(Principal {
            subject,
            address: peer.address,
            scheme,
            authenticator: authenticator.clone(),
        })
    }

    fn challenges(&self, head: &Parts, peer: &PeerIdentity) -> Vec<&'static str> {
        let negotiates = self.authenticator.kerberos().is_some()
            && spnego::require_protection(&self.authenticator, peer).is_ok();
        // Some clients of SPNEGO read only the first challenge, and others only the last.
        let agent = head.headers.get(USER_AGENT);
        let is_browser = agent.is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"));
        // No browser may be asked for a password that it would send in the clear.
        let takes_password = peer.is_encrypted && (is_browser || !negotiates);
        let all = [(negotiates, spnego::SCHEME), (takes_password, PASSWORD_CHALLENGE)];
        all.into_iter()
            .filter_map(|(is_offered, challenge)| is_offered.then_some(challenge))
            .collect()
    }

    /// A browser lets any page that its user visits send requests here, with the user's credentials.
    fn check_site(&self, head: &Parts, peer: &PeerIdentity) -> Result<()> {
        let text = |name| head.headers.get(name).map(|it| it.to_str().unwrap_or_default());
        let host = text(HOST.as_str());
        let site =
            text(ORIGIN.as_str()).map(|origin| origin.split_once("://").unwrap_or_default().1);
        let is_link = head.method.is_safe() && text("sec-fetch-dest") == Some("document");
        if site.is_some_and(|site| Some(site) != host)
            || matches!(text("sec-fetch-site"), Some("cross-site" | "same-site")) && !is_link
        {
            bail!(PermissionDenied, "pages of other sites may not use this node");
        }
        // This stops DNS rebinding. With TLS, the browser's certificate check already does.
        let serves_plain = !self.authenticator.is_secure()
            || spnego::require_protection(&self.authenticator, peer).is_ok();
        match host.filter(|host| !peer.is_encrypted && serves_plain && !self.is_own(host)) {
            Some(host) => bail!(
                PermissionDenied,
                "this node is not known as {host:?}: use its address, or add the name to node.http_hosts"
            ),
            None => Ok(()),
        }
    }

    fn is_own(&self, host: &str) -> bool {
        host.parse().is_ok_and(|host: Authority| {
            let name = host.host().trim_matches(['[', ']']).trim_end_matches('.');
            let mut own = self.hosts.iter().map(String::as_str).chain(["localhost"]);
            name.parse::<IpAddr>().is_ok() || own.any(|own| own.eq_ignore_ascii_case(name))
        })
    }
}

fn token(head: &Parts) -> Option<String> {
    let (scheme, value) = head.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return Some(value.trim().to_owned());
    }
    let pair = String::from_utf8(STANDARD.decode(value.trim()).ok()?).ok()?;
    Some(pair.rsplit_once(':')?.1.trim().to_owned())
}

impl Principal {
    pub fn name(&self) -> &str {
        &self.subject.user
    }

    /// The caller as the user `doas`, or else as the user `named`, if it may act as that. A cluster
    /// that is not secure takes `named` for the caller itself.
    pub async fn acting_as(&self, named: Option<&str>, doas: Option<&str>) -> Result<Self> {
        let Self { authenticator, address, scheme, .. } = self;
        let mut subject = match named {
            Some(named) if !authenticator.is_secure() => Subject::unproven(named)?,
            _ => self.subject.clone(),
        };
        if let Some(user) = doas.or(named) {
            let acting = async {
                authenticator
                    .act_as(&subject, &authenticator.user_named(user).await?, *address)
                    .await
            };
            subject = acting.await.inspect_err(|refusal| audit_refusal(address, refusal))?;
        }
        Ok(Self { subject, address: *address, scheme, authenticator: authenticator.clone() })
    }

    /// Whom the work counts against.
    pub fn holder(&self) -> Holder {
        match self.name() {
            ANONYMOUS => Holder::new(&self.address.to_string(), ()),
            user => Holder::new(user, self.address),
        }
    }

    pub fn reserve(&self) -> Reservation {
        Reservation::alone(Owner::of(self.name(), self.address))
    }

    pub fn client(&self, node: &Client) -> Result<Client> {
        self.authenticator.require_informed(self.subject.authentication())?;
        node.for_caller(&self.subject, self.address)
    }
}

impl Refusal {
    /// Adds the refusal's status and challenge to `response`, which holds its message.
    pub fn mark(&self, mut response: Response) -> Response {
        *response.status_mut() = StatusCode::FORBIDDEN;
        for challenge in &self.challenges {
            *response.status_mut() = StatusCode::UNAUTHORIZED;
            response.headers_mut().append(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
        }
        response
    }
}
