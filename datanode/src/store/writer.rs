//! The right to add to one replica.

use std::sync::Arc;

use basalt_proto::block::Block;
use basalt_proto::transfer::Packet;
use basalt_proto::{Result, bail};

use super::names::{Name, dir_of};
use super::open::OpenReplica;
use super::{Store, about};
use crate::replica::Appender;

/// How often the disk's free space is looked at again.
const SPACE_CHECK_BYTES: u64 = 8 << 20;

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
    ) -> Self {
        Self { store, id, replica, appender: Some(appender), length: 0, name_is_synced: false }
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
        if self.length % SPACE_CHECK_BYTES + packet.data.len() as u64 >= SPACE_CHECK_BYTES {
            self.store.check_space()?;
        }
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
        self.store.finalize(Name::Open { id, stamp }, Block { id, stamp, length: self.length })
    }
}
