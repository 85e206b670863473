//! HBase's REST interface.

mod address;
mod cluster;
mod document;
mod filter;
mod json;
mod media;
mod models;
mod protobuf;
mod reads;
mod rows;
mod scans;
mod tables;
mod writes;
mod xml;

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, HOST, LOCATION, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use basalt_client::Client;
use basalt_http::{HttpAuth, Principal, listener, replies};
use basalt_proto::rpc::STALL;
use basalt_proto::{Error, ErrorKind};
use basalt_rpc::net::{MemoryBudget, RequestMemory};
use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::timeout;

use self::address::{Query, unescape};
use crate::column::text;
use crate::scanners::Scanners;
use crate::tables::{ALL_REQUESTS_BYTES, REQUEST_BYTES};

struct Gateway {
    client: Client,
    http_auth: HttpAuth,
    scanners: Scanners<()>,
    request_budget: MemoryBudget,
}

struct Call<'a> {
    client: &'a Client,
    principal: &'a Principal,
    scanners: &'a Scanners<()>,
    head: &'a Parts,
    query: Query,
    body: Bytes,
    /// It counts the body, and what is parsed from that.
    memory: Mutex<RequestMemory>,
}

struct Failure(StatusCode, String);

type Outcome<T = Response> = Result<T, Failure>;

/// Serves until it is dropped.
pub async fn serve_rest(listener: TcpListener, http_auth: HttpAuth, client: Client) -> Infallible {
    let request_budget = MemoryBudget::new(ALL_REQUESTS_BYTES);
    let gateway =
        Arc::new(Gateway { client, http_auth, scanners: Scanners::default(), request_budget });
    let router = Router::new().fallback(handle).with_state(gateway.clone());
    tokio::select! {
        never = listener::serve_http(listener, &gateway.http_auth, router) => never,
        never = gateway.scanners.keep_expiring() => never,
    }
}

async fn handle(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let mut response = respond(&gateway, request).await.into_response();
    // Replies hold users' text, which browsers must not take for HTML. A GET may move a scanner on.
    for (name, value) in [(X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-cache")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn respond(gateway: &Gateway, request: Request) -> Outcome {
    let (head, body) = request.into_parts();
    let principal = &match gateway.http_auth.admit(&head) {
        Ok(principal) => principal,
        Err(refusal) => return Ok(refusal.mark(Failure::bad(&refusal.cause).into_response())),
    };
    let query = Query::parse(head.uri.query().unwrap_or_default());
    let principal = &principal.acting_as(None, do_as(&query)?.as_deref()).await?;
    let mut memory = gateway.request_budget.begin();
    let late = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time");
    let body = timeout(STALL, receive(body, &mut memory)).await.map_err(late)??;
    let body = media::decompress(&head, body, &mut memory).await?;
    let body = media::unwrap_lines(&head, body);
    let client = &principal.client(&gateway.client)?;
    let (scanners, memory) = (&gateway.scanners, memory.into());
    let call = Call { client, principal, scanners, head: &head, query, body, memory };
    let (reservation, answer) = (principal.reserve(), || call.answer().map(Outcome::into_response));
    if head.method.is_safe() && !is_of_rows(&call.path()) {
        return Ok(replies::build(reservation, answer).await?);
    }
    let response = reservation.scope(answer()).await;
    Ok(replies::hold(reservation, response))
}

/// The user on whose behalf a proxy user calls. A proxy adds this to its own caller's parameters,
/// so that caller must not get a second one in.
fn do_as(query: &Query) -> Outcome<Option<String>> {
    let mut named = query.all("doAs");
    match (named.next(), named.next()) {
        (user, None) => Ok(user.map(|user| text(user)).transpose()?),
        _ => Err(Failure::bad("the parameter \"doAs\" comes more than once")),
    }
}

fn is_of_rows(path: &[&str]) -> bool {
    path.len() > 1 && !["schema", "exists", "regions"].contains(&path[1])
}

async fn receive(body: Body, memory: &mut RequestMemory) -> Outcome<Bytes> {
    let (mut pieces, mut whole) = (body.into_data_stream(), Vec::new());
    let cut_short = |_| Failure::bad("the body was cut short");
    while let Some(piece) = pieces.try_next().await.map_err(cut_short)? {
        add_to_body(&mut whole, &piece, memory)?;
    }
    Ok(whole.into())
}

fn add_to_body(body: &mut Vec<u8>, piece: &[u8], memory: &mut RequestMemory) -> Outcome<()> {
    if body.len() + piece.len() > REQUEST_BYTES {
        return Err(Failure::too_large(format_args!("{} MiB", REQUEST_BYTES >> 20)));
    }
    memory.add(piece.len())?;
    body.extend_from_slice(piece);
    Ok(())
}

impl Call<'_> {
    fn path(&self) -> Vec<&str> {
        let path = self.head.uri.path();
        path.strip_prefix('/').unwrap_or(path).trim_end_matches('/').split('/').collect()
    }

    async fn answer(&self) -> Outcome {
        let path = self.path();
        let (method, name) = (self.head.method.as_str(), |encoded| text(&unescape(encoded)));
        match method {
            "GET" | "HEAD" => {}
            "PUT" | "POST" if is_of_rows(&path) => self.query.allow(&["check"])?,
            _ => self.query.allow(&[])?,
        }
        match (if method == "HEAD" { "GET" } else { method }, &path[..]) {
            ("GET", [""]) => self.list_tables(None).await,
            ("GET", ["version"] | ["version", "rest"]) => self.version(),
            ("GET", ["version", "cluster"]) => self.cluster_version(),
            ("GET", ["status", "cluster"]) => self.status().await,
            ("GET", ["namespaces"]) => self.list_namespaces().await,
            ("GET", ["namespaces", namespace, "tables"]) => {
                self.list_tables(Some(name(namespace)?)).await
            }
            ("GET", ["namespaces", namespace]) => self.describe_namespace(name(namespace)?).await,
            ("POST", ["namespaces", namespace]) => self.create_namespace(name(namespace)?).await,
            ("PUT", ["namespaces", namespace]) => self.alter_namespace(name(namespace)?).await,
            ("DELETE", ["namespaces", namespace]) => {
                done(self.client.drop_namespace(&name(namespace)?).await)
            }
            (_, ["namespaces", ..]) => Err(self.not_allowed()),
            (method, [table, rest @ ..]) if !rest.is_empty() => {
                self.answer_of_table(method, name(table)?, rest).await
            }
            (_, ["" | "version"]) => Err(self.not_allowed()),
            _ => Err(Failure::not_found("a path is TABLE/ROW, TABLE/schema or the like")),
        }
    }

    async fn answer_of_table(&self, method: &str, name: String, path: &[&str]) -> Outcome {
        let (table, cells) = (self.client.table(&name), path.join("/"));
        match (method, path) {
            ("GET", ["exists"]) => done(table.schema().await),
            ("GET", ["regions"]) => self.regions(name).await,
            ("GET", ["schema"]) => self.schema(table).await,
            ("PUT", ["schema"]) => self.set_schema(name, true).await,
            ("POST", ["schema"]) => self.set_schema(name, false).await,
            ("DELETE", ["schema"]) => done(self.client.drop_table(&name).await),
            ("PUT" | "POST", ["scanner"]) => self.open_scanner(table).await,
            ("GET", ["scanner", id]) => self.next_cells(id).await,
            ("DELETE", ["scanner", id]) => self.close_scanner(id),
            ("GET", ["multiget", columns @ ..]) if columns.len() < 2 => {
                self.get_many(table, columns.first()).await
            }
            (_, ["exists" | "regions" | "schema", _, ..]) => {
                Err(Failure::not_found(format_args!("a table has no {cells}")))
            }
            (_, ["exists" | "regions" | "schema" | "scanner" | "multiget", ..]) => {
                Err(self.not_allowed())
            }
            ("GET", _) if cells.ends_with('*') => {
                self.scan(table, unescape(&cells[..cells.len() - 1])).await
            }
            (_, _) if cells.ends_with('*') => Err(self.not_allowed()),
            ("GET", _) => self.get(table, &cells).await,
            ("PUT" | "POST", _) => self.write(table, &cells).await,
            ("DELETE", _) => self.delete(table, &cells).await,
            _ => Err(self.not_allowed()),
        }
    }

    fn not_allowed(&self) -> Failure {
        let Parts { method, uri, .. } = self.head;
        Failure::new(
            StatusCode::METHOD_NOT_ALLOWED,
            format_args!("Basalt does not serve {method} {}", uri.path()),
        )
    }

    fn header(&self, name: impl AsRef<str>) -> Option<&[u8]> {
        self.head.headers.get(name.as_ref()).map(|value| value.as_bytes())
    }

    /// Replies that a resource was created at this request's URL, followed by `suffix`.
    fn created(&self, suffix: impl Display) -> Outcome {
        let host = self
            .header(HOST)
            .map(|host| format!("{}://{}", self.principal.scheme, String::from_utf8_lossy(host)));
        let location = format!(
            "{}{}{suffix}",
            host.unwrap_or_default(),
            self.head.uri.path().trim_end_matches('/')
        );
        Ok((StatusCode::CREATED, [(LOCATION, location)]).into_response())
    }
}

/// The empty answer of a call that has nothing to tell.
fn done<T>(result: Result<T, Error>) -> Outcome {
    result.map(|_| ().into_response()).map_err(Into::into)
}

impl Failure {
    fn new(status: StatusCode, message: impl Display) -> Self {
        Self(status, message.to_string())
    }

    fn bad(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    fn too_large(limit: impl Display) -> Self {
        let message = format_args!("the body is over the limit of {limit}");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let status = match error.kind() {
            TableNotFound | FamilyNotFound | NamespaceNotFound => StatusCode::NOT_FOUND,
            InvalidArgument | Unsupported => StatusCode::BAD_REQUEST,
            AlreadyExists | NamespaceNotEmpty | PermissionDenied => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, self.1 + "\n").into_response()
    }
}
