//! The small files that describe disks: a magic number, a version, a protobuf message and a CRC-32.

use std::io;

use basalt_proto::{Result, bail, error};
use prost::Message;

use crate::disk::{Disk, File};

const VERSION: u32 = 1;
const MAX_BYTES: usize = 1 << 20;

pub trait Record: Message + Default {
    const MAGIC: [u8; 8];

    /// `None` if there is no such file.
    fn read(disk: &dyn Disk, path: &str) -> Result<Option<Self>> {
        let bytes = match disk.open(path) {
            Err(absent) if absent.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => contents(&*file?)?,
        };
        let damaged = || error!(Corrupt, "the file {path:?} is damaged");
        let (guarded, sum) = bytes.split_last_chunk().ok_or_else(damaged)?;
        let versioned = guarded.strip_prefix(&Self::MAGIC).and_then(<[u8]>::split_first_chunk);
        let intact = versioned.filter(|_| crc32fast::hash(guarded).to_be_bytes() == *sum);
        let (version, message) = intact.ok_or_else(damaged)?;
        match u32::from_be_bytes(*version) {
            VERSION => Ok(Some(Self::decode(message)?)),
            newer => bail!(
                NewerFormat,
                "the file {path:?} has format {newer}, and this version of Basalt reads {VERSION}"
            ),
        }
    }

    /// Overwrites the file in place, and leaves it to be synced.
    fn write(&self, disk: &dyn Disk, path: &str) -> Result<Box<dyn File>> {
        let mut bytes = [&Self::MAGIC[..], &VERSION.to_be_bytes(), &self.encode_to_vec()].concat();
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
