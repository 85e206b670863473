//! The web console. Its pages are made here, by templates that escape whatever they are given.

mod chart;
mod files;
mod layout;
mod overview;
mod tables;

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use basalt_client::Client;
use basalt_http::Principal;
use basalt_proto::{ErrorKind, Result, bail, error};
use maud::html;
use percent_encoding::percent_decode_str;

use self::layout::Page;

/// The Content Security Policy, which forbids outside resources and inline scripts and styles.
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

pub async fn answer(
    node: &Client,
    principal: &Principal,
    uri: &Uri,
    has_webhdfs: bool,
) -> Response {
    let asset = |kind, text: &str| respond(StatusCode::OK, kind, text.to_owned());
    let page = match uri.path() {
        "/console.css" => return asset("text/css", include_str!("console.css")),
        "/console.js" => return asset("text/javascript", include_str!("console.js")),
        "/icon.svg" => return asset("image/svg+xml", include_str!("icon.svg")),
        _ => page(node, principal, uri, has_webhdfs).await,
    };
    let (status, page) = page.map(|page| (StatusCode::OK, page)).unwrap_or_else(|failure| {
        use ErrorKind::*;
        let status = match failure.kind() {
            NotFound | NotADirectory | TableNotFound => StatusCode::NOT_FOUND,
            PermissionDenied => StatusCode::FORBIDDEN,
            InvalidArgument | InvalidPath | NameTooLong => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let body = html! { h1 { (title) } p.failure { (failure) } };
        (status, Page { section: None, title, body })
    });
    respond(
        status,
        "text/html; charset=utf-8",
        page.render(node.cluster(), principal).into_string(),
    )
}

async fn page(node: &Client, principal: &Principal, uri: &Uri, has_webhdfs: bool) -> Result<Page> {
    // To pass over it would show a proxy's user what only the proxy may see.
    for (name, _) in uri.query().unwrap_or_default().split('&').filter_map(|it| it.split_once('='))
    {
        if decode(name)?.eq_ignore_ascii_case("doas") {
            bail!(InvalidArgument, "the console does not support the parameter doas");
        }
    }
    let client = match uri.path() {
        // The overview is needed most when a node has restarted and the name nodes are down.
        "/" => node.for_caller(&principal.subject, principal.address),
        _ => principal.client(node),
    };
    let client = &client?.with_timeout(TIMEOUT)?;
    let after = uri.query().and_then(|query| query.strip_prefix("after=")).unwrap_or_default();
    let (path, after) = (decode(uri.path())?, decode(after)?);
    let path = path.trim_start_matches('/');
    match path.split_once('/').unwrap_or((path, "")) {
        ("", _) => overview::page(client).await,
        ("files", path) => files::page(client, &format!("/{path}"), &after, has_webhdfs).await,
        ("tables", "") => tables::list(client).await,
        ("tables", name) => tables::page(client, name).await,
        _ => bail!(NotFound, "the console has no page /{path}"),
    }
}

fn decode(encoded: &str) -> Result<String> {
    let text = percent_decode_str(encoded).decode_utf8().map(String::from);
    text.map_err(|_| error!(InvalidArgument, "{encoded:?} is not UTF-8"))
}

fn respond(status: StatusCode, kind: &'static str, body: String) -> Response {
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ];
    (status, headers, body).into_response()
}
