//! Connections to data nodes, kept between operations.

use basalt_proto::transfer::{ClientReadStatusProto, Status, put_message};
use basalt_proto::{ErrorKind, Result};
use basalt_rpc::security::Socket;
use prost::Message;

use super::link::Link;
use crate::Client;

#[derive(Default)]
pub(crate) struct Pool(basalt_rpc::net::Pool<Idle>);

struct Idle {
    socket: Socket,
    /// It has just served a read whose outcome is yet to be sent.
    owes_status: bool,
}

impl Link {
    /// Starts an operation as [`Self::ask`] does, on a kept connection if one is still open.
    pub async fn start<M: Message + Default>(
        client: &Client,
        address: &str,
        request: &[u8],
        expected: usize,
    ) -> Result<(Self, M)> {
        if let Some(Idle { socket, owes_status }) = client.shared.block_pool.0.take(address) {
            // The last read's outcome travels with this request, which saves a write and a wake-up.
            let (mut link, mut bytes) = (Self::over(socket), Vec::new());
            if owes_status {
                let status = ClientReadStatusProto { status: Status::ChecksumOk.into() };
                bytes.reserve(status.encoded_len() + 1 + request.len());
                put_message(&status, &mut bytes);
                bytes.extend_from_slice(request);
            }
            match link.ask(if owes_status { &bytes } else { request }, expected).await {
                Err(closed) if closed.kind() == ErrorKind::Unavailable => {}
                answered => return answered.map(|response| (link, response)),
            }
        }
        let mut link = Self::connect(client, address).await?;
        let response = link.ask(request, expected).await?;
        Ok((link, response))
    }

    /// Keeps the connection once a read has ended.
    pub fn keep_after_read(self, client: &Client, address: String) {
        self.keep(client, address, true);
    }

    /// Keeps the connection once a block's last packet is acknowledged, if its node has agreed to.
    pub fn keep_after_write(self, client: &Client, address: &str) {
        if self.stays_open {
            self.keep(client, address.to_owned(), false);
        }
    }

    fn keep(self, client: &Client, address: String, owes_status: bool) {
        if self.inbox.is_empty() {
            client.shared.block_pool.0.put(address, Idle { socket: self.socket, owes_status });
        }
    }
}
