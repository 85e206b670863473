//! File names, which say all that a start needs to know about a finalized replica.

use basalt_proto::block::Block;

/// The directory of a disk's packs.
pub const PACKS: &str = "packs";

const SHARDS: i64 = 64;
/// Neighbouring ids share a directory, so a small node has few.
const RUN: i64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    Open {
        id: i64,
        gen_stamp: u64,
    },
    Finalized(Block),
    /// A finalized replica that is corrupt.
    Damaged(Block),
    Fence {
        id: i64,
        gen_stamp: u64,
    },
    Copy {
        id: i64,
        number: u64,
    },
}

impl Name {
    pub fn parse(dir: &str, file: &str) -> Option<Self> {
        let (stem, kind) = file.split_once('.')?;
        let mut fields = stem.split('_');
        let (id, gen_stamp) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let mut block = || Some(Block { id, gen_stamp, length: fields.next()?.parse().ok()? });
        let name = match kind {
            "open" => Self::Open { id, gen_stamp },
            "fence" => Self::Fence { id, gen_stamp },
            "copy" => Self::Copy { id, number: gen_stamp },
            "damaged" => Self::Damaged(block()?),
            _ => Self::Finalized(block()?),
        };
        (name.path() == format!("{dir}/{file}")).then_some(name)
    }

    pub fn path(self) -> String {
        match self {
            Self::Open { id, gen_stamp } => format!("{}/{id}_{gen_stamp}.open", dir_of(id)),
            Self::Fence { id, gen_stamp } => format!("{}/{id}_{gen_stamp}.fence", dir_of(id)),
            Self::Copy { id, number } => format!("{}/{id}_{number}.copy", dir_of(id)),
            Self::Finalized(Block { id, gen_stamp, length }) => {
                format!("{}/{id}_{gen_stamp}_{length}.block", dir_of(id))
            }
            Self::Damaged(Block { id, gen_stamp, length }) => {
                format!("{}/{id}_{gen_stamp}_{length}.damaged", dir_of(id))
            }
        }
    }
}

pub fn dir_of(id: i64) -> String {
    format!("{:02x}", (id / RUN).rem_euclid(SHARDS))
}

pub fn is_dir(name: &str) -> bool {
    (0..SHARDS).any(|shard| dir_of(shard * RUN) == name)
}

pub fn pack_path(name: u64) -> String {
    format!("{PACKS}/{name:016x}.pack")
}

pub fn parse_pack(file: &str) -> Option<u64> {
    let name = u64::from_str_radix(file.strip_suffix(".pack")?, 16).ok()?;
    (pack_path(name) == format!("{PACKS}/{file}")).then_some(name)
}
