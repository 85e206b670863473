//! Who a request is made for: delegation tokens, proxy users, and the pass in a redirect.

use axum::http::request::Parts;
use basalt_clock::now_ms;
use basalt_http::Principal;
use basalt_proto::namenode::{CancelToken, IssueToken, RenewToken, TokenKind};
use basalt_proto::rpc::{Authentication, Login};
use basalt_proto::{Error, ErrorKind, Result};
use basalt_rpc::security::{Authenticator, Subject, check_user};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::Message;
use serde_json::json;

use super::exception::{Exception, Outcome};
use super::query::Query;
use super::transfer::is_second_step;
use super::{Call, done, given_path, reply};
use crate::delegation;
use crate::java::{self, class};

/// The parameter by which a transfer's second step needs no ticket, as it needs none in HDFS.
pub const PASS: &str = "pass";
const PASS_PURPOSE: &str = "a redirect";

/// Lets its holder do one operation on one path, for as long as a block token lasts.
#[derive(Clone, PartialEq, Message)]
struct Pass {
    #[prost(string, tag = "1")]
    user: String,
    #[prost(message, required, tag = "2")]
    login: Login,
    #[prost(int64, tag = "3")]
    expires_ms: i64,
    /// It covers the other fields, the operation and the path.
    #[prost(bytes = "vec", tag = "4")]
    signature: Vec<u8>,
}

impl Pass {
    fn terms(&self, op: &str, head: &Parts) -> Outcome<Vec<u8>> {
        let unsigned =
            Self { signature: Vec::new(), ..self.clone() }.encode_length_delimited_to_vec();
        let op = op.to_ascii_uppercase().encode_length_delimited_to_vec();
        Ok([&unsigned[..], &op, given_path(head)?.as_bytes()].concat())
    }
}

/// Whom a credential in the URL names, if there is one.
pub async fn from_url(
    authenticator: &Authenticator,
    head: &Parts,
    query: &Query,
) -> Option<Result<Subject>> {
    authenticator.kerberos()?;
    let Some(text) = query.all("delegation").next() else {
        return holder_of_pass(authenticator, head, query).map(Ok);
    };
    let holder = async {
        Subject::of_delegation(
            &delegation::verify(authenticator, &delegation::from_text(text)?).await?,
        )
    };
    Some(holder.await)
}

/// A pass that is no good counts as none, so that the client is asked for a ticket.
fn holder_of_pass(authenticator: &Authenticator, head: &Parts, query: &Query) -> Option<Subject> {
    let pass = Pass::decode(&*URL_SAFE_NO_PAD.decode(query.all(PASS).next()?).ok()?).ok()?;
    let is_for = |op| {
        let terms = pass.terms(op, head);
        terms.is_ok_and(|terms| authenticator.is_signed(PASS_PURPOSE, &terms, &pass.signature))
    };
    let op = query.required("op").ok()?;
    // fsspec fills a new file by appending at the address that it was given to create it.
    let is_good = is_second_step(query)
        && now_ms() < pass.expires_ms
        && (is_for(op) || op.eq_ignore_ascii_case("APPEND") && is_for("CREATE"));
    let mut holder = Subject::unproven(&pass.user).ok().filter(|_| is_good)?;
    holder.login = pass.login;
    Some(holder)
}

/// The caller as the user whom `doas`, or else `named`, asks for.
pub async fn acting(
    principal: &Principal,
    named: Option<&str>,
    query: &Query,
) -> Outcome<Principal> {
    named.filter(|name| !name.contains('@')).map(check_user).transpose()?;
    let acting = principal.acting_as(named, query.text("doas")?).await;
    acting.map_err(Exception::among(&[(ErrorKind::PermissionDenied, class::AUTHORIZATION)]))
}

impl Call<'_> {
    /// The pass for this request's second step, if its caller came with a ticket.
    pub fn pass(&self) -> Outcome<Option<String>> {
        let Principal { subject, authenticator, .. } = &self.principal;
        let has_ticket = subject.authentication() == Authentication::Kerberos;
        let Some(policy) = authenticator.policy().filter(|_| has_ticket) else { return Ok(None) };
        let mut pass = Pass {
            user: subject.user.to_string(),
            login: Login {
                authentication: Authentication::BlockToken.into(),
                ..subject.login.clone()
            },
            expires_ms: now_ms() + policy.block_token_lifetime.as_millis() as i64,
            signature: Vec::new(),
        };
        pass.signature = authenticator
            .sign(PASS_PURPOSE, &pass.terms(self.query.required("op")?, self.head)?)?;
        Ok(Some(URL_SAFE_NO_PAD.encode(pass.encode_to_vec())))
    }

    pub async fn issue_token(&self) -> Outcome {
        let Principal { subject, authenticator, scheme, .. } = &self.principal;
        if delegation::is_left_without(subject.authentication()) {
            return reply(json!({ "Token": null }));
        }
        let renewer = self.query.text("renewer")?.unwrap_or(&subject.user);
        let renewer = authenticator.user_named(renewer).await?.to_string();
        let usual_kind =
            if *scheme == "https" { "SWEBHDFS delegation" } else { "WEBHDFS delegation" };
        let (kind, host) = (self.query.text("kind")?.unwrap_or(usual_kind), self.host()?);
        let service = self.query.text("service")?.unwrap_or(host.as_str());
        let token =
            self.client.change(IssueToken { kind: TokenKind::Files.into(), renewer }).await?;
        let text = delegation::to_text(&delegation::for_client(token, kind, service));
        reply(json!({ "Token": { "urlString": text } }))
    }

    pub async fn renew_token(&self) -> Outcome {
        let renewed = self.client.change(RenewToken { id: self.token_id().await? }).await;
        reply(json!({ "long": renewed.map_err(of_token)?.expires_ms }))
    }

    pub async fn cancel_token(&self) -> Outcome {
        let cancelled = self.client.change(CancelToken { id: self.token_id().await? }).await;
        done(cancelled.map(drop).map_err(of_token))
    }

    async fn token_id(&self) -> Outcome<u64> {
        let authenticator = &self.principal.authenticator;
        if authenticator.kerberos().is_none() {
            return Err(Exception::unsupported("delegation tokens without Kerberos"));
        }
        let sent = delegation::from_text(self.query.required("token")?).map_err(of_token)?;
        Ok(delegation::verify(authenticator, &sent).await.map_err(of_token)?.id)
    }
}

pub fn of_token(error: Error) -> Exception {
    Exception::new(java::class_of_token(error.kind()), error)
}
