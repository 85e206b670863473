//! The one gRPC method. Its answers are framed here, since tonic would copy each whole into a buffer
//! that then keeps its size for as long as the stream lasts.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::pin::{Pin, pin};
use std::task::{self, Context, Poll};

use basalt_budget::{CHUNK_BYTES, Recipient, Reservation, Sink, chunks};
use basalt_proto::rpc::{Answer, Answers, Calls};
use basalt_proto::{Result, error};
use bytes::{BufMut, Bytes};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use hyper::body::Frame;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Request, Response};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, message};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;

use super::caller::Caller;
use super::{MAX_FRAME_BYTES, Router, basalt_server, batches};

const QUEUED_ANSWERS: usize = 256;
/// The protobuf field numbers of `Answers.answers` and `Answer.reply`.
const ANSWERS_FIELD: u32 = 1;
const REPLY_FIELD: u32 = 2;

pub(crate) type Unsent = (Answer, Reservation);

impl NamedService for Router {
    const NAME: &str = basalt_server::SERVICE_NAME;
}

impl tower::Service<Request<Body>> for Router {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        ready(Ok(self.exchange(request).unwrap_or_else(Status::into_http)))
    }
}

impl Router {
    fn exchange(&self, request: Request<Body>) -> Result<Response<Body>, Status> {
        if !request.uri().path().ends_with("/Exchange") {
            return Err(Status::unimplemented("the only method is Exchange"));
        }
        let caller = request.extensions().get::<Caller>().cloned();
        let caller = caller.ok_or_else(|| Status::internal("the listener admitted nobody"))?;
        let decoder = ProstCodec::<Answers, Calls>::raw_decoder(Default::default());
        let calls =
            Streaming::new_request(decoder, request.into_body(), None, Some(MAX_FRAME_BYTES));
        let ((answers, queue), recipient) = (mpsc::channel(QUEUED_ANSWERS), Recipient::default());
        let reading = tokio::spawn(self.clone().run(caller, recipient.clone(), calls, answers));
        let messages = recipient.watch(chunks(|sink| send_all(sink, queue, reading)));
        let mut response = Response::new(Body::new(Frames(Some(messages.boxed()))));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        Ok(response)
    }
}

async fn send_all(
    sink: Sink,
    queue: mpsc::Receiver<Unsent>,
    reading: JoinHandle<Result<(), Status>>,
) -> Result<()> {
    // The caller must hear at once that its further calls go unread.
    let failure = reading.into_stream().filter_map(async |read| read.ok()?.err().map(Err));
    let batches = batches(queue, |(answer, _)| answer.encoded_len()).map(Ok);
    let mut batches = pin!(stream::select(batches, failure));
    while let Some(batch) = batches.next().await {
        send(&sink, batch.map_err(|failure| error!(Unavailable, "{}", failure.message()))?).await;
    }
    Ok(())
}

/// Sends one `Answers`, uncompressed.
async fn send(sink: &Sink, batch: Vec<Unsent>) {
    let lengths = batch.iter().map(|(answer, _)| message::encoded_len(ANSWERS_FIELD, answer));
    let length: usize = lengths.sum();
    let mut buffer = Vec::with_capacity(5 + length.min(2 * CHUNK_BYTES));
    buffer.put_u8(0);
    buffer.put_u32(length as u32);
    let announce = |field, length: usize, buffer: &mut Vec<u8>| {
        encode_key(field, WireType::LengthDelimited, buffer);
        encode_varint(length as u64, buffer);
    };
    for (mut answer, _reservation) in batch {
        announce(ANSWERS_FIELD, answer.encoded_len(), &mut buffer);
        let reply = std::mem::take(&mut answer.reply);
        answer.encode_raw(&mut buffer);
        if !reply.is_empty() {
            announce(REPLY_FIELD, reply.len(), &mut buffer);
        }
        sink.append(&mut buffer, &reply).await;
    }
    sink.flush(&mut buffer).await;
}

/// A response body: the messages, and then the trailers that say how the stream ended.
struct Frames(Option<BoxStream<'static, Result<Bytes>>>);

impl hyper::body::Body for Frames {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(messages) = &mut self.0 else { return Poll::Ready(None) };
        let status = match task::ready!(messages.poll_next_unpin(context)) {
            Some(Ok(data)) => return Poll::Ready(Some(Ok(Frame::data(data)))),
            Some(Err(cause)) => Status::unavailable(cause.to_string()),
            None => Status::ok(""),
        };
        self.0 = None;
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }
}
