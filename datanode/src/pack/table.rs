//! Reads all of a pack's slots, and finds what a crash has left of a pack.

use basalt_proto::block::Block;
use basalt_proto::{Error, ErrorKind, Result};

use super::format::{DATA_AT, Extent, Header, SLOT_BYTES, Slot, State};
use crate::disk::File;

const PAGE_BYTES: usize = 4096;

pub struct Table {
    /// The slots that have been used, in order. A damaged one is `None`.
    slots: Vec<Option<Slot>>,
    synced: Extent,
    pub is_closed: bool,
}

impl Table {
    pub fn read(file: &dyn File) -> Result<Self> {
        let bytes = read_around_faults(file)?;
        let (header, cells) = bytes.split_at(SLOT_BYTES);
        let header = Header::decode(header)?;
        let Header { mut synced, is_closed } = header.unwrap_or_default();
        let cells = cells.as_chunks::<SLOT_BYTES>().0;
        let is_blank = |cell: &[u8; SLOT_BYTES]| *cell == [0; SLOT_BYTES];
        let cells = if is_closed { &cells[..synced.slots.into()] } else { cells };
        let written = cells.iter().rposition(|cell| !is_blank(cell)).map_or(0, |last| last + 1);
        let decode = |cell: &[u8; SLOT_BYTES]| {
            let (slot, before) = Slot::decode(cell)?;
            synced = synced.max(before);
            Some(slot)
        };
        let mut slots: Vec<_> = cells[..written].iter().map(decode).collect();
        slots.resize(written.max(synced.slots.into()), None);
        // A blank slot that was never synced is a torn write, and not damage.
        for (slot, cell) in slots.iter_mut().zip(cells).skip(synced.slots.into()) {
            if is_blank(cell) {
                *slot = Some(Slot::bare(State::Free, Block::default()));
            }
        }
        // The header is durable before any record is written, so these records have lost their slots.
        if header.is_none() && slots.is_empty() && !matches!(file.read_at(&mut [0], DATA_AT), Ok(0))
        {
            slots.push(None);
        }
        Ok(Self { slots, synced, is_closed })
    }

    /// The intact slots, with their numbers.
    pub fn slots(&self) -> impl Iterator<Item = (u16, Slot)> {
        (0..).zip(&self.slots).filter_map(|(number, slot)| Some((number, (*slot)?)))
    }

    pub fn damaged_slots(&self) -> usize {
        self.slots.iter().filter(|slot| slot.is_none()).count()
    }

    /// Empties the replicas whose records are torn. Only what a crash could have torn is read.
    pub fn drop_torn(&mut self, file: &dyn File) -> Result<()> {
        let synced = self.synced;
        for slot in self.slots.iter_mut().flatten().filter(|slot| is_unsynced(slot, synced)) {
            match slot.contents(file).and_then(|contents| contents.verify()) {
                Err(torn) if torn.kind() == ErrorKind::Corrupt => {
                    let was_promised = slot.state != State::Flushed;
                    let state = if was_promised { State::Doubtful } else { State::Flushed };
                    *slot = Slot { state, block: Block { length: 0, ..slot.block }, ..*slot };
                }
                // The record may be whole, so it stays, and its replica counts as corrupt.
                Err(unread) if unread.kind() == ErrorKind::Io => {
                    if slot.state == State::Finalized {
                        slot.state = State::Damaged;
                    }
                }
                verified => verified?,
            }
        }
        Ok(())
    }

    /// Makes the pack durable as this table describes it, and closes it. What is not known to be
    /// synced is written again, because a failed sync leaves pages that no later sync will write.
    pub fn settle(&self, file: &dyn File) -> Result<()> {
        let mut whole = Extent { slots: self.slots.len() as u16, ..self.synced };
        for (number, slot) in self.slots() {
            if is_unsynced(&slot, self.synced) {
                match slot.contents(file) {
                    Err(unread) if unread.kind() == ErrorKind::Io => {}
                    contents => slot.write_record(file, &contents?)?,
                }
            }
            slot.write(file, number, self.synced)?;
            whole.bytes = whole.bytes.max(slot.end());
        }
        file.sync()?;
        // A pack whose header cannot be written is only settled again at the next start.
        let header = Header { synced: whole, is_closed: true };
        if let Err(failure) = header.write(file) {
            tracing::warn!("cannot close a pack: {failure}");
        }
        Ok(())
    }
}

fn is_unsynced(slot: &Slot, synced: Extent) -> bool {
    !matches!(slot.state, State::Free | State::Damaged) && slot.end() > synced.bytes
}

/// The header and the slots. A page that cannot be read comes back as damage to its slots alone.
fn read_around_faults(file: &dyn File) -> Result<Vec<u8>> {
    let mut bytes = vec![0; DATA_AT as usize];
    if file.read_at(&mut bytes, 0).is_err() {
        for (position, page) in (0..).step_by(PAGE_BYTES).zip(bytes.chunks_mut(PAGE_BYTES)) {
            match file.read_at(page, position).map_err(Error::from) {
                Err(fault) if fault.kind() == ErrorKind::Io => page.fill(u8::MAX),
                read => drop(read?),
            }
        }
    }
    Ok(bytes)
}
