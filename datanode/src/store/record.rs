//! The small files that describe disks: a magic number, a version, a protobuf message and a CRC-32.

use std::io;

use basalt_proto::{Result, bail, error};
use prost::Message;

use crate::disk::{Disk, File};

const FIRST: u32 = 1;
const MAX_BYTES: usize = 1 << 20;

pub trait Record: Message + Default {
    const MAGIC: [u8; 8];
    /// The highest version that can be read.
    const NEWEST: u32 = FIRST;

    /// `None` if there is no such file.
    fn read(disk: &dyn Disk, path: &str) -> Result<Option<Self>> {
        Ok(Self::read_with_version(disk, path)?.map(|(record, _)| record))
    }

    fn read_with_version(disk: &dyn Disk, path: &str) -> Result<Option<(Self, u32)>> {
        let bytes = match disk.open(path) {
            Err(absent) if absent.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => contents(&*file?)?,
        };
        let damaged = || error!(Corrupt, "the file {path:?} is damaged");
        let (guarded, sum) = bytes.split_last_chunk().ok_or_else(damaged)?;
        let versioned = guarded.strip_prefix(&Self::MAGIC).and_then(<[u8]>::split_first_chunk);
        let intact = versioned.filter(|_| crc32fast::hash(guarded).to_be_bytes() == *sum);
        let (version, message) = intact.ok_or_else(damaged)?;
        let (version, newest) = (u32::from_be_bytes(*version), Self::NEWEST);
        if !(FIRST..=newest).contains(&version) {
            bail!(
                NewerFormat,
                "the file {path:?} has format {version}, and this version of Basalt reads {newest}"
            );
        }
        Ok(Some((Self::decode(message)?, version)))
    }

    /// Overwrites the file in place, and leaves it to be synced.
    fn write(&self, disk: &dyn Disk, path: &str) -> Result<Box<dyn File>> {
        self.write_as(FIRST, disk, path)
    }

    fn write_as(&self, version: u32, disk: &dyn Disk, path: &str) -> Result<Box<dyn File>> {
        let mut bytes = [&Self::MAGIC[..], &version.to_be_bytes(), &self.encode_to_vec()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        let file = match disk.open(path) {
            Err(absent) if absent.kind() == io::ErrorKind::NotFound => disk.create(path)?,
            file => file?,
        };
        file.write_at(&bytes, 0)?;
        file.truncate(bytes.len() as u64)?;
        Ok(file)
    }
}

fn contents(file: &dyn File) -> Result<Vec<u8>> {
    let mut bytes = vec![0; 512];
    loop {
        let length = file.read_at(&mut bytes, 0)?;
        if length < bytes.len() || length >= MAX_BYTES {
            bytes.truncate(length);
            return Ok(bytes);
        }
        bytes.resize(2 * length, 0);
    }
}
