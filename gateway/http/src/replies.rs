//! HTTP responses within the node's budget.

use axum::body::{Body, HttpBody, to_bytes};
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use basalt_budget::{Reservation, SMALL_BYTES, chunks};
use basalt_proto::Result;
use bytes::Bytes;
use futures::{Stream, StreamExt};

/// Answers a request that is safe to repeat, once there is room for its body.
pub async fn build<F: Future<Output = Response>>(
    reservation: Reservation,
    answer: impl Fn() -> F,
) -> Result<Response> {
    // A body that is streamed has reserved for itself.
    let size = |response: &Response| whole_bytes(response).unwrap_or_else(|| reservation.bytes());
    let response = reservation.build(answer, size).await?;
    Ok(hold(reservation, response))
}

/// Counts a body that has been built whole, until it is sent.
pub fn hold(reservation: Reservation, mut response: Response) -> Response {
    let Some(bytes) = whole_bytes(&response).filter(|&bytes| bytes > SMALL_BYTES) else {
        return response;
    };
    reservation.settle(bytes);
    response.headers_mut().insert(CONTENT_LENGTH, bytes.into());
    response.map(|body| {
        let copies = chunks(move |sink| async move {
            let whole = to_bytes(body, bytes).await.map_err(std::io::Error::other)?;
            let mut buffer = Vec::new();
            sink.append(&mut buffer, &whole).await;
            sink.flush(&mut buffer).await;
            Ok(())
        });
        streamed(reservation, copies)
    })
}

/// A body that is cut short if its reader falls behind. `reservation` lasts as long as `chunks`.
pub fn streamed(
    reservation: Reservation,
    chunks: impl Stream<Item = Result<Bytes>> + Send + 'static,
) -> Body {
    let recipient = reservation.recipient();
    Body::from_stream(recipient.watch(chunks.inspect(move |_| {
        let _held_to_the_end = &reservation;
    })))
}

fn whole_bytes(response: &Response) -> Option<usize> {
    response.body().size_hint().exact().map(|bytes| bytes as usize)
}
