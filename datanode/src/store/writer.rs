//! The right to add to one replica.

use std::sync::Arc;

use basalt_proto::transfer::Packet;
use basalt_proto::{Result, bail};

use super::index::Entry;
use super::names::{Name, dir_of};
use super::open::OpenReplica;
use super::{Store, about};
use crate::replica::Appender;

pub struct Writer<'a> {
    store: &'a Store,
    id: i64,
    replica: Arc<OpenReplica>,
    /// Gone after the last packet, and after any failure: a disk that has failed one sync may pass the
    /// next without having written anything.
    appender: Option<Appender>,
    length: u64,
    name_is_synced: bool,
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        store: &'a Store,
        id: i64,
        replica: Arc<OpenReplica>,
        appender: Appender,
        name_is_synced: bool,
    ) -> Self {
        let length = appender.commit().length;
        Self { store, id, replica, appender: Some(appender), length, name_is_synced }
    }

    pub fn replica(&self) -> Arc<OpenReplica> {
        self.replica.clone()
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Stores `packet` as durably as it asks. The last packet finalizes the replica.
    pub fn write(&mut self, packet: &Packet) -> Result<()> {
        self.try_write(packet).map_err(about(self.id))
    }

    fn try_write(&mut self, packet: &Packet) -> Result<()> {
        let Some(mut appender) = self.appender.take() else {
            bail!(Io, "it takes no more packets");
        };
        self.store.check_room(self.length, packet)?;
        self.replica.write(|| appender.append(packet).map(|()| appender.commit()))?;
        self.length = appender.commit().length;
        if packet.last {
            return self.finalize();
        }
        if packet.sync && !self.name_is_synced {
            self.store.disk.sync_dir(&dir_of(self.id))?;
            self.name_is_synced = true;
        }
        self.appender = Some(appender);
        Ok(())
    }

    fn finalize(&self) -> Result<()> {
        let (id, stamp) = (self.id, self.replica.stamp);
        let _turn = self.store.turn(id);
        self.replica.check_writable()?;
        let finalized = Entry::Finalized { stamp, length: self.length };
        self.store.rename(id, Name::Open { id, stamp }, finalized)
    }
}
