//! Authenticates HTTP requests, and refuses cross-site ones.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use basalt_budget::{Owner, Reservation};
use basalt_client::Client;
use basalt_proto::layout::ANONYMOUS;
use basalt_proto::{Error, Result, bail};
use basalt_rpc::net::{Holder, Occupant};
use basalt_rpc::security::{Authenticator, PeerIdentity, audit_refusal};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// This challenge makes a browser ask for a password, which is a token.
const CHALLENGE: &str = r#"Basic realm="Basalt: any name, and a token as the password""#;

#[derive(Clone)]
pub struct HttpAuth {
    pub authenticator: Authenticator,
    /// The names by which this node may be asked for, besides its addresses and `localhost`.
    pub hosts: Arc<[String]>,
}

/// The caller of a request that has been admitted.
pub struct Principal {
    /// The authenticated user, which is absent unless the cluster is secure.
    pub user: Option<Arc<str>>,
    pub address: IpAddr,
    pub scheme: &'static str,
}

pub struct Refusal {
    status: StatusCode,
    pub cause: Error,
}

impl HttpAuth {
    pub fn admit(&self, head: &Parts) -> Result<Principal, Refusal> {
        let peer_identity =
            head.extensions.get::<PeerIdentity>().expect("the listener names the visitor");
        let refuse = |status, cause| {
            audit_refusal(peer_identity.address, &cause);
            Refusal { status, cause }
        };
        self.check_site(head).map_err(|cause| refuse(StatusCode::FORBIDDEN, cause))?;
        // No browser may be asked for a password that it would send in the clear.
        let (scheme, status) = match peer_identity.is_encrypted {
            true => ("https", StatusCode::UNAUTHORIZED),
            false => ("http", StatusCode::FORBIDDEN),
        };
        let subject = self.authenticator.identify(peer_identity, token(head).as_deref());
        let subject = subject.map_err(|cause| refuse(status, cause))?;
        if let Some((subject, occupant)) = subject.as_ref().zip(head.extensions.get::<Occupant>()) {
            occupant.belongs_to(&subject.user);
        }
        Ok(Principal { user: subject.map(|it| it.user), address: peer_identity.address, scheme })
    }

    /// A browser lets any page that its user visits send requests here, with the user's credentials.
    fn check_site(&self, head: &Parts) -> Result<()> {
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
        match host.filter(|host| !self.authenticator.is_secure() && !self.is_own(host)) {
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
        self.user.as_deref().unwrap_or(ANONYMOUS)
    }

    /// Whom the work counts against, if it is done in the name of `user`.
    pub fn holder(&self, user: &str) -> Holder {
        match user {
            ANONYMOUS => Holder::new(&self.address.to_string(), ()),
            user => Holder::new(user, self.address),
        }
    }

    pub fn reserve(&self) -> Reservation {
        Reservation::alone(Owner::of(self.name(), self.address))
    }

    pub fn client(&self, node: &Client) -> Result<Client> {
        node.for_caller(self.name(), self.address)
    }
}

impl Refusal {
    /// Adds the refusal's status and challenge to `response`, which holds its message.
    pub fn mark(&self, mut response: Response) -> Response {
        *response.status_mut() = self.status;
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(CHALLENGE));
        }
        response
    }
}
