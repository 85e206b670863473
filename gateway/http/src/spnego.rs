//! SPNEGO (RFC 4559): a Kerberos ticket in a request's header, and the cookie that then stands for
//! it.

use std::time::Duration;

use axum::http::header::{AUTHORIZATION, COOKIE, SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue};
use basalt_clock::now_ms;
use basalt_proto::{Result, bail, error};
use basalt_rpc::security::{Authenticator, PeerIdentity, Protection, Service, Subject};
use basalt_sasl::Principal;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

pub const SCHEME: &str = "Negotiate";
/// Hadoop's clients keep no other cookie, and they parse this one's fields.
const COOKIE_NAME: &str = "hadoop.auth";
const COOKIE_PURPOSE: &str = "a cookie";
/// Clients negotiate again by themselves, so this can be short.
const COOKIE_LIFETIME: Duration = Duration::from_mins(10);

/// What a request's ticket or cookie showed.
#[derive(Clone)]
pub struct Negotiated {
    pub subject: Result<Subject>,
    /// The headers for the response.
    pub answer: HeaderMap,
}

/// Refuses a credential that anyone who saw it could use, unless TLS or the operator allows it.
pub fn require_protection(authenticator: &Authenticator, peer: &PeerIdentity) -> Result<()> {
    let least = authenticator.protection();
    if !peer.is_encrypted && least > Protection::Authentication {
        bail!(PermissionDenied, "security.protection is {}, so HTTP needs TLS", least.name());
    }
    Ok(())
}

/// Returns `None` if the request has another credential, or none.
pub async fn negotiate(
    authenticator: &Authenticator,
    peer: &PeerIdentity,
    headers: &HeaderMap,
) -> Option<Negotiated> {
    authenticator.kerberos()?;
    let mut answer = HeaderMap::new();
    let subject = match headers.get(AUTHORIZATION) {
        Some(value) => {
            let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
            let token = scheme.eq_ignore_ascii_case(SCHEME).then_some(token.trim())?;
            accept(authenticator, peer, token, &mut answer).await
        }
        None if peer.has_certificate() => return None,
        None => {
            require_protection(authenticator, peer).ok()?;
            let cookies = headers.get_all(COOKIE).iter().filter_map(|it| it.to_str().ok());
            let principal = cookies
                .flat_map(|it| it.split(';'))
                .find_map(|it| read_cookie(authenticator, it))?;
            authenticator.subject_of(&principal).await
        }
    };
    Some(Negotiated { subject, answer })
}

async fn accept(
    authenticator: &Authenticator,
    peer: &PeerIdentity,
    token: &str,
    answer: &mut HeaderMap,
) -> Result<Subject> {
    let token = STANDARD
        .decode(token)
        .map_err(|_| error!(PermissionDenied, "the ticket is not in Base64"))?;
    // A ticket that came without TLS is checked all the same, so that it cannot be used again.
    let (subject, accepted) = authenticator.accept_ticket(Service::Http, token.into()).await?;
    require_protection(authenticator, peer)?;
    let expires_ms = now_ms() + accepted.lifetime.min(COOKIE_LIFETIME).as_millis() as i64;
    let principal = URL_SAFE_NO_PAD.encode(accepted.client.to_string());
    let terms = format!("u={principal}&p={principal}&t=kerberos&e={expires_ms}");
    let signature = URL_SAFE_NO_PAD.encode(authenticator.sign(COOKIE_PURPOSE, terms.as_bytes())?);
    let secure = if peer.is_encrypted { "; Secure" } else { "" };
    let cookie = format!("{COOKIE_NAME}=\"{terms}&s={signature}\"; Path=/; HttpOnly{secure}");
    let proof = (!accepted.reply.is_empty())
        .then(|| format!("{SCHEME} {}", STANDARD.encode(&accepted.reply)));
    for (name, value) in [(SET_COOKIE, Some(cookie)), (WWW_AUTHENTICATE, proof)] {
        answer.extend(value.and_then(|value| Some((name, HeaderValue::try_from(value).ok()?))));
    }
    Ok(subject)
}

/// A cookie that has expired counts as none, so that the client is asked for a ticket.
fn read_cookie(authenticator: &Authenticator, pair: &str) -> Option<Principal> {
    let value = pair.trim().strip_prefix(COOKIE_NAME)?.strip_prefix('=')?.trim_matches('"');
    let (terms, signature) = value.rsplit_once("&s=")?;
    let field = |name| terms.split('&').find_map(|it| it.strip_prefix(name));
    let is_good = authenticator.is_signed(
        COOKIE_PURPOSE,
        terms.as_bytes(),
        &URL_SAFE_NO_PAD.decode(signature).ok()?,
    ) && now_ms() < field("e=")?.parse().ok()?;
    let principal = URL_SAFE_NO_PAD.decode(field("p=").filter(|_| is_good)?).ok()?;
    Principal::parse(str::from_utf8(&principal).ok()?).ok()
}
