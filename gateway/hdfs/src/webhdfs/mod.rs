//! WebHDFS: Hadoop's file API over HTTP. `docs/webhdfs.md` describes it.

mod attributes;
pub(crate) mod callers;
pub(crate) mod exception;
mod listing;
mod locations;
mod policies;
pub(crate) mod query;
mod snapshots;
mod totals;
mod transfer;
mod tree;

use std::time::Duration;

use crate::java::class;
use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::Method;
use axum::http::header::{CONTENT_TYPE, EXPECT};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use basalt_client::{Client, FileSystem};
use basalt_http::{HttpAuth, Principal, replies};
use basalt_rpc::net::ConnectionLimit;
use futures::StreamExt;
use serde_json::{Value, json};

use self::exception::{Exception, Outcome};
use self::query::Query;
use crate::names;
use crate::reports::HOT;

pub const PREFIX: &str = "/webhdfs/v1";
const JSON: &str = "application/json; charset=utf-8";
/// Each asks for a feature that Basalt lacks. Unknown parameters pass, as they do in HDFS: some
/// clients send their own options along.
const REFUSED_PARAMETERS: [&str; 2] = ["ecpolicy", "storagetype"];
/// HDFS's other operations.
const REFUSED_OPERATIONS: [&str; 12] = [
    "CREATESYMLINK",
    "DISABLEECPOLICY",
    "ENABLEECPOLICY",
    "GETECCODECS",
    "GETECPOLICIES",
    "GETECPOLICY",
    "GETLINKTARGET",
    "GETTRASHROOTS",
    "SATISFYSTORAGEPOLICY",
    "SETECPOLICY",
    "SETQUOTABYSTORAGETYPE",
    "UNSETECPOLICY",
];
const DISCARD_LIMIT: Duration = Duration::from_secs(30);

pub struct Gateway {
    client: Client,
    superuser: String,
    transfers: ConnectionLimit,
}

/// One request, with the files as its user sees them.
struct Call<'a> {
    head: &'a Parts,
    principal: Principal,
    /// The path as it is stored.
    path: String,
    query: Query,
    client: Client,
    files: FileSystem,
    is_superuser: bool,
    transfers: ConnectionLimit,
}

impl Gateway {
    pub fn new(client: Client, superuser: String) -> Self {
        Self { client, superuser, transfers: ConnectionLimit::new(transfer::MAX_TRANSFERS) }
    }

    pub async fn handle(&self, http_auth: &HttpAuth, head: Parts, body: Body) -> Response {
        let mut body = body.into_data_stream();
        let query = Query::parse(head.uri.query().unwrap_or_default());
        let from_url = match &query {
            Ok(query) => callers::from_url(&http_auth.authenticator, &head, query).await,
            Err(_) => None,
        };
        let response = match http_auth.admit_with(&head, from_url) {
            Ok(principal) => {
                let outcome =
                    async { self.answer(&principal, &head, query?, &mut body).await }.await;
                outcome.map_err(|failure| failure.answering(&head.method)).into_response()
            }
            Err(refusal) => refusal.mark(callers::of_token(refusal.cause.clone()).into_response()),
        };
        // Most clients read no answer until their body is sent. One that sent `Expect` sends none.
        if !body.is_end_stream() && !head.headers.contains_key(EXPECT) {
            let discard = async move { while let Some(Ok(_)) = body.next().await {} };
            tokio::spawn(tokio::time::timeout(DISCARD_LIMIT, discard));
        }
        response
    }

    async fn answer(
        &self,
        principal: &Principal,
        head: &Parts,
        query: Query,
        body: &mut BodyDataStream,
    ) -> Outcome {
        let call = &self.admit(principal, head, query).await?;
        if head.method != Method::GET {
            return self.dispatch(call, body).await;
        }
        let read = || async {
            let outcome = self.dispatch(call, &mut Body::empty().into_data_stream()).await;
            outcome.map_err(|failure| failure.answering(&head.method)).into_response()
        };
        Ok(replies::build(call.principal.reserve(), read).await?)
    }

    async fn dispatch(&self, call: &Call<'_>, body: &mut BodyDataStream) -> Outcome {
        let op = call.query.text("op")?.unwrap_or_default().to_ascii_uppercase();
        match (call.head.method.as_str(), op.as_str()) {
            ("GET", "OPEN") => call.open().await,
            ("PUT", "CREATE") => call.create(body).await,
            ("POST", "APPEND") => call.append(body).await,
            ("GET", "GETFILECHECKSUM") => call.checksum().await,

            ("GET", "GETFILESTATUS" | "GETFILELINKSTATUS") => call.status().await,
            ("GET", "LISTSTATUS") => call.list().await,
            ("GET", "LISTSTATUS_BATCH") => call.list_batch().await,
            ("GET", "GETFILEBLOCKLOCATIONS") => call.block_locations().await,
            ("GET", "GET_BLOCK_LOCATIONS") => call.located_blocks(self.client.cluster()).await,

            ("PUT", "MKDIRS") => call.mkdirs().await,
            ("PUT", "RENAME") => call.rename().await,
            ("DELETE", "DELETE") => call.delete().await,
            ("POST", "TRUNCATE") => call.truncate().await,
            ("POST", "CONCAT") => call.concat().await,

            ("PUT", "SETREPLICATION") => call.set_replication().await,
            ("PUT", "SETOWNER") => call.set_owner().await,
            ("PUT", "SETPERMISSION") => call.set_permission().await,
            ("PUT", "SETTIMES") => call.set_times().await,
            ("GET", "CHECKACCESS") => call.check_access().await,
            ("GET", "GETACLSTATUS") => call.acl_status().await,
            ("PUT", "SETACL") => done(call.files.set_acl(&call.path, &call.acl_spec()?).await),
            ("PUT", "MODIFYACLENTRIES") => {
                done(call.files.modify_acl(&call.path, &call.acl_spec()?).await)
            }
            ("PUT", "REMOVEACLENTRIES") => call.remove_acl_entries().await,
            ("PUT", "REMOVEDEFAULTACL") => done(call.files.remove_default_acl(&call.path).await),
            ("PUT", "REMOVEACL") => done(call.files.remove_acl(&call.path).await),
            ("GET", "GETXATTRS") => call.xattrs().await,
            ("GET", "LISTXATTRS") => call.xattr_names().await,
            ("PUT", "SETXATTR") => call.set_xattr().await,
            ("PUT", "REMOVEXATTR") => call.remove_xattr().await,

            ("PUT", "ALLOWSNAPSHOT") => call.allow_snapshots(true).await,
            ("PUT", "DISALLOWSNAPSHOT") => call.allow_snapshots(false).await,
            ("PUT", "CREATESNAPSHOT") => call.create_snapshot().await,
            ("PUT", "RENAMESNAPSHOT") => call.rename_snapshot().await,
            ("DELETE", "DELETESNAPSHOT") => call.delete_snapshot().await,
            ("GET", "GETSNAPSHOTTABLEDIRECTORYLIST") => call.snapshot_roots().await,
            ("GET", "GETSNAPSHOTLIST") => call.snapshots().await,
            ("GET", "GETSNAPSHOTDIFF") => call.snapshot_diff().await,
            ("GET", "GETSNAPSHOTDIFFLISTING") => call.snapshot_diff_page().await,

            ("GET", "GETALLSTORAGEPOLICY") => policies::all(),
            ("GET", "GETSTORAGEPOLICY") => call.storage_policy().await,
            ("PUT", "SETSTORAGEPOLICY") => call.set_storage_policy().await,
            ("POST", "UNSETSTORAGEPOLICY") => call.unset_storage_policy().await,

            ("GET", "GETCONTENTSUMMARY") => call.content_summary().await,
            ("GET", "GETQUOTAUSAGE") => call.quota_usage().await,
            ("PUT", "SETQUOTA") => call.set_quota().await,
            ("GET", "GETSTATUS") => call.space().await,
            ("GET", "GETSERVERDEFAULTS") => call.server_defaults().await,
            ("GET", "GETHOMEDIRECTORY") => {
                reply(json!({ "Path": names::shown(&call.files.home()) }))
            }
            ("GET", "GETTRASHROOT") => {
                reply(json!({ "Path": names::shown(&call.files.trash_root()) }))
            }
            ("GET", "GETDELEGATIONTOKEN") => call.issue_token().await,
            ("PUT", "RENEWDELEGATIONTOKEN") => call.renew_token().await,
            ("PUT", "CANCELDELEGATIONTOKEN") => call.cancel_token().await,
            (_, "") => Err(Exception::new(class::UNSUPPORTED, "the parameter op is missing")),
            (_, op) if REFUSED_OPERATIONS.contains(&op) => {
                Err(Exception::unsupported(format_args!("op={op}")))
            }
            (method, op) => {
                Err(Exception::parameter("op", format_args!("cannot be {op} in a {method}")))
            }
        }
    }

    async fn admit<'a>(
        &self,
        principal: &Principal,
        head: &'a Parts,
        query: Query,
    ) -> Outcome<Call<'a>> {
        let path = names::stored(&given_path(head)?).into_owned();
        query.check_values()?;
        if query.text("delegation")?.is_some() && principal.authenticator.kerberos().is_none() {
            return Err(Exception::unsupported("the parameter delegation without Kerberos"));
        }
        for name in REFUSED_PARAMETERS {
            if query.text(name)?.is_some() {
                return Err(Exception::unsupported(format_args!("the parameter {name}")));
            }
        }
        if let Some(policy) = query.text("storagepolicy")?
            && !policy.eq_ignore_ascii_case(HOT.0)
        {
            return Err(Exception::unsupported(format_args!("storagepolicy={policy}")));
        }
        let principal = callers::acting(principal, query.text("user.name")?, &query).await?;
        let client = principal.client(&self.client)?;
        Ok(Call {
            head,
            path,
            query,
            files: client.files(),
            client,
            is_superuser: principal.name() == self.superuser,
            principal,
            transfers: self.transfers.clone(),
        })
    }
}

/// The path as the client names it.
fn given_path(head: &Parts) -> Outcome<String> {
    match head.uri.path().strip_prefix(PREFIX) {
        Some("") => Ok("/".to_owned()),
        Some(path) if path.starts_with('/') => query::decode(path),
        _ => Err(Exception::new(class::NOT_FOUND, format!("only {PREFIX} is served"))),
    }
}

fn json_response(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, JSON)], body.into()).into_response()
}

fn reply(value: Value) -> Outcome {
    Ok(json_response(value.to_string()))
}

fn boolean(value: bool) -> Outcome {
    reply(json!({ "boolean": value }))
}

/// The empty answer of a call that has nothing to tell.
fn done(result: Result<(), impl Into<Exception>>) -> Outcome {
    result.map(IntoResponse::into_response).map_err(Into::into)
}
