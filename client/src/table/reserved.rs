//! Reads that a gateway makes within its node's budget for replies.
//!
//! The gateway reserves memory first, and tells the region server how much that is.

use std::sync::Arc;

use basalt_budget::{MEDIUM_BYTES, Portion, Reservation, SMALL_BYTES};
use basalt_proto::regionserver::{RegionServer, Reply, Request, Value};
use basalt_proto::rpc::{MAX_MESSAGE_BYTES, Method};
use basalt_proto::{Result, bail};
use prost::Message;

use super::Table;
use super::locate::{Route, Target};
use crate::calls::Retry;

/// How much is reserved for a reply.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Room {
    /// As much as is free without waiting, up to a medium reply.
    Free,
    /// Enough for a page of a scan that ends with the largest cell.
    Page,
    /// Enough for any reply.
    Most,
}

const PAGE_BYTES: usize = 13 << 20;

pub(super) struct Answered<R> {
    pub route: Arc<Route>,
    pub reply: R,
    /// The part of the reservation that counts the reply.
    pub portion: Portion,
    /// The size of reservation that proved to be enough.
    pub room: Room,
}

impl Table {
    /// Tries each of `rooms` until the reply fits.
    pub(super) async fn read_reserved<M: Method<Protocol = RegionServer, Reply: Message>>(
        &self,
        reservation: &Reservation,
        rooms: &[Room],
        target: Target<'_>,
        method: impl Fn(&Route) -> M,
    ) -> Result<Answered<M::Reply>> {
        for &room in rooms {
            let (mut portion, mut _turn) = (reservation.portion(), None);
            let limit = match room {
                _ if !reservation.is_counted() => 0,
                Room::Free if portion.try_grow(MEDIUM_BYTES) => MEDIUM_BYTES,
                Room::Free => SMALL_BYTES,
                Room::Page => portion.grow(PAGE_BYTES).await.map(|()| PAGE_BYTES)?,
                Room::Most => {
                    _turn = reservation.large_read_turn().await;
                    portion.grow(MAX_MESSAGE_BYTES).await.map(|()| 0)?
                }
            };
            let within = |route: &Route| Within(method(route), limit as u32);
            let (route, reply) = self.call(Retry::new(&self.client), target, within).await?;
            let Some(reply) = reply else { continue };
            let bytes = if reservation.is_counted() { reply.encoded_len() } else { 0 };
            if portion.bytes() == 0 && bytes > 0 {
                portion.grow(bytes).await?;
            }
            portion.resize(bytes);
            return Ok(Answered { route, reply, portion, room });
        }
        bail!(Internal, "a region server found a reply too large, although it had no limit")
    }
}

/// A read, and the size limit of its reply. A server that does not know the limit's field ignores
/// it.
struct Within<M>(M, u32);

impl<M: Method<Protocol = RegionServer>> Method for Within<M> {
    type Protocol = RegionServer;
    type Reply = Option<M::Reply>;

    fn into_request(self) -> Request {
        Request { room: self.1, ..self.0.into_request() }
    }

    fn from_reply(reply: Reply) -> Result<Self::Reply> {
        match reply.value {
            Some(Value::TooLarge(_)) => Ok(None),
            _ => M::from_reply(reply).map(Some),
        }
    }
}
