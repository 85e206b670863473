//! The HTTP port: probes, metrics, the console, WebHDFS, and HDFS's pages for operators.

mod pages;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use basalt_client::Client;
use basalt_hdfs::{fsck, jmx, webhdfs};
use basalt_http::{HttpAuth, Principal, listener, replies};
use basalt_rpc::net::ConnectionLimit;
use tokio::net::TcpListener;
use tokio::time::timeout;

/// The limit on concurrent page views and metric scrapes, each of which queries other nodes.
const VIEWS_AT_ONCE: usize = 64;
/// Bounds a page view, which holds one of those slots even while it waits for memory.
const VIEW_TIMEOUT: Duration = Duration::from_secs(60);
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The readiness and metrics that a node reports about itself.
#[async_trait]
pub trait HealthProbe: Send + Sync {
    async fn is_ready(&self) -> bool;
    /// Returns the metrics in Prometheus's text format.
    async fn metrics(&self) -> String;
    /// Whether it leads the name nodes.
    fn is_active(&self) -> bool;
    async fn hdfs_roles(&self) -> jmx::Roles;
}

/// What a node serves once it has joined its cluster.
pub struct Site {
    client: Client,
    webhdfs: Option<webhdfs::Gateway>,
}

impl Site {
    pub fn new(client: Client, superuser: String, has_webhdfs: bool) -> Self {
        let webhdfs = has_webhdfs.then(|| webhdfs::Gateway::new(client.clone(), superuser));
        Self { client, webhdfs }
    }
}

struct Port {
    http_auth: HttpAuth,
    probe: Arc<dyn HealthProbe>,
    site: Arc<OnceLock<Site>>,
    views: ConnectionLimit,
}

/// Serves until it is dropped. Until there is a `site`, that is only the probes and the metrics.
pub async fn serve_site(
    listener: TcpListener,
    http_auth: HttpAuth,
    probe: Arc<dyn HealthProbe>,
    site: Arc<OnceLock<Site>>,
) -> Infallible {
    let port = Port {
        http_auth: http_auth.clone(),
        probe,
        site,
        views: ConnectionLimit::new(VIEWS_AT_ONCE),
    };
    listener::serve_http(
        listener,
        &http_auth,
        Router::new().fallback(handle).with_state(Arc::new(port)),
    )
    .await
}

async fn handle(State(port): State<Arc<Port>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let (path, site) = (head.uri.path(), port.site.get());
    if path.starts_with("/webhdfs/")
        && let Some(gateway) = site.and_then(|site| site.webhdfs.as_ref())
    {
        return gateway.handle(&port.http_auth, head, body).await;
    }
    match path {
        "/healthz" => return plain(StatusCode::OK, "alive"),
        "/readyz" if port.probe.is_ready().await => return plain(StatusCode::OK, "ready"),
        "/readyz" => return plain(StatusCode::SERVICE_UNAVAILABLE, "not ready"),
        "/isActive" if port.probe.is_active() => return plain(StatusCode::OK, "I am Active!"),
        "/isActive" => return plain(StatusCode::METHOD_NOT_ALLOWED, "I am not Active!"),
        _ => {}
    }
    let principal = match port.http_auth.admit(&head) {
        Ok(principal) => principal,
        Err(refusal) => {
            return refusal.mark(plain(StatusCode::FORBIDDEN, &refusal.cause.to_string()));
        }
    };
    let Some(place) = port.views.take(principal.holder()) else {
        return plain(StatusCode::SERVICE_UNAVAILABLE, "too many pages are being made");
    };
    // A check takes as long as its tree is large, so it is streamed, and has no time limit.
    if let Some(site) = site.filter(|_| path == fsck::PATH && head.method.is_safe()) {
        return fsck::answer(&site.client, &principal, &head.uri, place).await;
    }
    let built = timeout(
        VIEW_TIMEOUT,
        replies::build(principal.reserve(), || view(&port, &principal, &head)),
    );
    match built.await {
        Ok(Ok(response)) => response,
        Ok(Err(busy)) => plain(StatusCode::SERVICE_UNAVAILABLE, &busy.to_string()),
        Err(_) => plain(StatusCode::SERVICE_UNAVAILABLE, "the page could not be made in time"),
    }
}

async fn view(port: &Port, principal: &Principal, head: &Parts) -> Response {
    let path = head.uri.path();
    match port.site.get() {
        _ if path == "/metrics" => {
            ([(CONTENT_TYPE, METRICS)], port.probe.metrics().await).into_response()
        }
        None => plain(StatusCode::SERVICE_UNAVAILABLE, "the node has not joined its cluster yet"),
        Some(_) if path.starts_with("/webhdfs/") => {
            plain(StatusCode::NOT_FOUND, "WebHDFS is served by nodes that have the gateway role")
        }
        Some(_) if !head.method.is_safe() => {
            plain(StatusCode::METHOD_NOT_ALLOWED, "the console changes nothing")
        }
        Some(site) if path == jmx::PATH => {
            jmx::answer(&site.client, &port.probe.hdfs_roles().await, &head.uri).await
        }
        Some(site) => {
            pages::answer(&site.client, principal, &head.uri, site.webhdfs.is_some()).await
        }
    }
}

fn plain(status: StatusCode, text: &str) -> Response {
    (status, [(X_CONTENT_TYPE_OPTIONS, "nosniff")], format!("{text}\n")).into_response()
}
