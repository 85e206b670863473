//! The right to add to one replica.

use std::sync::Arc;

use basalt_proto::block::Block;
use basalt_proto::transfer::{Checksum, Packet};
use basalt_proto::{Result, bail};

use super::index::Entry;
use super::names::{Name, dir_of};
use super::open::OpenReplica;
use super::packed::Packed;
use super::{Owner, Store, Volume, about};
use crate::replica::Appender;

/// Where a writer's packets go.
pub(super) enum Sink {
    File(Box<Appender>),
    /// The replica is in a pack, and its writer sends this kind of checksum.
    Pack(Checksum),
}

pub struct Writer<'a> {
    store: &'a Store,
    id: i64,
    owner: Owner,
    volume: Arc<Volume>,
    replica: Arc<OpenReplica>,
    /// `None` after the last packet, and after any failure: a disk that has failed one sync may
    /// pass the next without having written anything.
    sink: Option<Sink>,
    length: u64,
    name_is_synced: bool,
    /// The replica was finalized under this same generation stamp, and has had no packet since.
    is_untouched: bool,
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        store: &'a Store,
        id: i64,
        volume: Arc<Volume>,
        replica: Arc<OpenReplica>,
        sink: Sink,
        owner: Owner,
    ) -> Self {
        Self {
            length: replica.describe().1,
            sink: Some(sink),
            name_is_synced: false,
            is_untouched: false,
            store,
            id,
            owner,
            volume,
            replica,
        }
    }

    /// Says that the replica was `former` until it was durably renamed for this writer.
    pub(super) fn succeeding(mut self, former: &Entry) -> Self {
        self.name_is_synced = true;
        self.is_untouched = former.open().is_none() && former.gen_stamp() == self.replica.gen_stamp;
        self
    }

    pub fn replica(&self) -> Arc<OpenReplica> {
        self.replica.clone()
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Stores `packet` as durably as it asks. The last packet finalizes the replica.
    pub fn write(&mut self, packet: &Packet) -> Result<()> {
        self.try_write(packet).map_err(about(self.id)).inspect_err(|cause| self.volume.doubt(cause))
    }

    /// Whether closing the replica's file would take a sync.
    pub fn has_unsynced_file(&self) -> bool {
        matches!(&self.sink, Some(Sink::File(appender)) if !appender.is_synced())
    }

    /// Syncs the file and closes it, until the next packet.
    pub fn close_file(&mut self) -> Result<()> {
        let file = self.sink.take_if(|sink| matches!(sink, Sink::File(_)));
        let Some(Sink::File(mut appender)) = file else { return Ok(()) };
        let synced = self.replica.write(|| appender.sync().map(|()| appender.commit()));
        // A writer that has been barred hears of that with its next packet.
        if self.replica.has_writer() {
            synced.map_err(about(self.id)).inspect_err(|cause| self.volume.doubt(cause))?;
        }
        appender.close();
        self.sink = Some(Sink::File(appender));
        Ok(())
    }

    /// Undoes an append that kept the generation stamp and wrote nothing. Its client may close the
    /// file as it was, and then no recovery would finalize the replica.
    pub fn give_back(&self) {
        if self.is_untouched && self.replica.has_writer() {
            if let Err(failure) = self.finalize() {
                tracing::warn!("cannot finalize block {} again: {failure}", self.id);
            }
            self.replica.stop_writer();
        }
    }

    fn try_write(&mut self, packet: &Packet) -> Result<()> {
        let mut appender = match self.sink.take() {
            None => bail!(Io, "it takes no more packets"),
            Some(Sink::File(appender)) => appender,
            Some(Sink::Pack(checksum)) => {
                match self.store.write_packed(self.id, &self.replica, checksum, packet)? {
                    Packed::Outgrown(appender) => appender,
                    Packed::Stored => {
                        self.length = self.replica.describe().1;
                        self.sink = (!packet.last).then_some(Sink::Pack(checksum));
                        return Ok(());
                    }
                }
            }
        };
        self.store.check_room_for(packet, self.length, &self.volume, self.owner)?;
        self.is_untouched = false;
        self.replica.write(|| {
            // Whoever renames the file has stopped its writer first.
            let name = Name::Open { id: self.id, gen_stamp: self.replica.gen_stamp };
            appender.reopen(|| self.volume.disk.open(&name.path()))?;
            appender.append(packet).map(|()| appender.commit())
        })?;
        self.length = appender.commit().length;
        if packet.last {
            return self.finalize();
        }
        if packet.sync && !self.name_is_synced {
            self.volume.disk.sync_dir(&dir_of(self.id))?;
            self.name_is_synced = true;
        }
        self.sink = Some(Sink::File(appender));
        Ok(())
    }

    fn finalize(&self) -> Result<()> {
        let (id, gen_stamp) = (self.id, self.replica.gen_stamp);
        let _turn = self.store.turn(id);
        self.replica.check_writable()?;
        let finalized =
            Entry::finalized(&self.volume, Block { id, gen_stamp, length: self.length });
        self.store.rename(id, Name::Open { id, gen_stamp }, finalized)
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        self.give_back();
        self.replica.lose_writer();
    }
}
