//! One HTTP request, plain or over TLS.

use axum::body::{Body, to_bytes};
use basalt_rpc::security::Dialer;
use hyper::client::conn::http1;
use hyper::{HeaderMap, Request};
use hyper_util::rt::TokioIo;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub fn has(&self, status: u16, words: &str) -> &Self {
        assert!(
            self.status == status && self.text.contains(words),
            "not {status} {words:?}: {self:?}"
        );
        self
    }
}

/// `line` is a method and a target.
pub async fn request(
    dialer: &Dialer,
    address: &str,
    line: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Answer {
    let (method, target) = line.split_once(' ').unwrap();
    let mut request = Request::builder().method(method).uri(target);
    let host = headers.iter().all(|(name, _)| *name != "Host").then_some(("Host", address));
    for (name, value) in headers.iter().copied().chain(host) {
        request = request.header(name, value);
    }
    let socket = dialer.connect(address).await.unwrap();
    let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await.unwrap();
    tokio::spawn(connection);
    let response = sender.send_request(request.body(Body::from(body.to_owned())).unwrap()).await;
    let (head, body) = response.unwrap().into_parts();
    let text =
        String::from_utf8_lossy(&to_bytes(Body::new(body), usize::MAX).await.unwrap()).into();
    Answer { status: head.status.as_u16(), headers: head.headers, text }
}

/// From the HTTP port of a node that is not secure.
pub async fn get(host: &str, target: &str) -> Answer {
    request(&Dialer::default(), &format!("{host}:9870"), &format!("GET {target}"), &[], "").await
}
