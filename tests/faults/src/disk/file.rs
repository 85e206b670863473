//! A file that knows which of its bytes a power cut could take.

use std::collections::BTreeMap;
use std::ops::Range;

use rand::RngExt;
use rand::rngs::StdRng;

use super::Loss;

/// A disk writes this much or nothing.
const SECTOR: usize = 512;

#[derive(Default)]
pub struct File {
    bytes: Vec<u8>,
    synced_length: usize,
    /// The sectors that differ on the disk, by number.
    unsynced: BTreeMap<usize, Sector>,
}

struct Sector {
    on_disk: [u8; SECTOR],
    /// After a failed sync, Linux keeps the new bytes in its cache and never writes them.
    is_given_up: bool,
}

impl File {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.touch(offset..end);
        self.bytes.resize(end.max(self.bytes.len()), 0);
        self.bytes[offset..end].copy_from_slice(bytes);
    }

    pub fn resize(&mut self, length: usize) {
        self.touch(length..self.bytes.len());
        self.bytes.resize(length, 0);
    }

    pub fn sync(&mut self) {
        self.unsynced.retain(|_, sector| sector.is_given_up);
        self.synced_length = self.bytes.len();
    }

    pub fn fail_to_sync(&mut self) {
        self.unsynced.values_mut().for_each(|sector| sector.is_given_up = true);
    }

    /// Flips a bit of a byte that is not padding, if there is one.
    pub fn flip_a_bit(&mut self, random: &mut StdRng) {
        let start = random.random_range(0..=self.bytes.len());
        if let Some(byte) = self.bytes[..start].iter_mut().rfind(|byte| **byte != 0) {
            *byte ^= 1 << random.random_range(0..8);
        }
    }

    /// Cuts it within what is not padding, as often as not at the end of a sector.
    pub fn cut(&mut self, random: &mut StdRng) {
        let used = self.bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0);
        let length = random.random_range(0..=used);
        self.resize(if random.random() { length } else { length / SECTOR * SECTOR });
        self.sync();
    }

    pub fn lose_power(&mut self, loss: Loss, random: &mut StdRng) {
        let (old, new) = (self.synced_length, self.bytes.len());
        let length = match loss.spares(random) {
            true if loss == Loss::Torn && old < new && random.random() => {
                (random.random_range(old..new) / SECTOR * SECTOR).max(old)
            }
            true => new,
            false => old,
        };
        self.bytes.resize(length, 0);
        for (number, sector) in std::mem::take(&mut self.unsynced) {
            if sector.is_given_up || !loss.spares(random) {
                let place = self.place_of(number);
                self.bytes[place.clone()].copy_from_slice(&sector.on_disk[..place.len()]);
            }
        }
        self.synced_length = length;
    }

    fn touch(&mut self, range: Range<usize>) {
        for number in range.start / SECTOR..range.end.div_ceil(SECTOR) {
            let (place, mut on_disk) = (self.place_of(number), [0; SECTOR]);
            on_disk[..place.len()].copy_from_slice(&self.bytes[place]);
            let new = Sector { on_disk, is_given_up: false };
            self.unsynced.entry(number).or_insert(new).is_given_up = false;
        }
    }

    fn place_of(&self, sector: usize) -> Range<usize> {
        let edge = |sector: usize| (sector * SECTOR).min(self.bytes.len());
        edge(sector)..edge(sector + 1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::SeedableRng;

    use super::*;

    fn overwritten_and_extended() -> File {
        let mut file = File::default();
        file.write(0, &[1; SECTOR]);
        file.sync();
        file.write(0, &[2; 2 * SECTOR]);
        file
    }

    #[test]
    fn a_tear_leaves_each_sector_old_or_new() {
        let outcomes = (0..200).map(|seed| {
            let mut file = overwritten_and_extended();
            file.lose_power(Loss::Torn, &mut StdRng::seed_from_u64(seed));
            let sectors = file.bytes().chunks(SECTOR);
            assert!(sectors.clone().all(|sector| sector == [sector[0]; SECTOR]));
            sectors.map(|sector| sector[0]).collect::<Vec<_>>()
        });
        let possible = [&[1][..], &[2], &[1, 0], &[1, 2], &[2, 0], &[2, 2]].map(Vec::from);
        assert_eq!(outcomes.collect::<BTreeSet<_>>(), possible.into());
    }

    #[test]
    fn a_second_sync_does_not_make_up_for_a_failed_one() {
        let mut file = overwritten_and_extended();
        file.fail_to_sync();
        file.sync();
        assert_eq!(file.bytes(), [2; 2 * SECTOR]);
        file.lose_power(Loss::Nothing, &mut StdRng::seed_from_u64(0));
        assert_eq!(file.bytes(), [[1; SECTOR], [0; SECTOR]].concat());
    }
}
