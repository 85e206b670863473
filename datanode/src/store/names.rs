//! File names, which say all that a start needs to know about a finalized replica.

use basalt_proto::block::Block;

const SHARDS: i64 = 64;
/// Neighbouring ids share a directory, so a small node has few.
const RUN: i64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    Open { id: i64, stamp: u64 },
    Finalized(Block),
    Damaged(Block),
    Fence { id: i64, stamp: u64 },
    Copy { id: i64, number: u64 },
}

impl Name {
    pub fn parse(dir: &str, file: &str) -> Option<Self> {
        let (stem, kind) = file.split_once('.')?;
        let mut fields = stem.split('_');
        let (id, stamp) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let mut block = || Some(Block { id, stamp, length: fields.next()?.parse().ok()? });
        let name = match kind {
            "open" => Self::Open { id, stamp },
            "fence" => Self::Fence { id, stamp },
            "copy" => Self::Copy { id, number: stamp },
            "damaged" => Self::Damaged(block()?),
            _ => Self::Finalized(block()?),
        };
        (name.path() == format!("{dir}/{file}")).then_some(name)
    }

    pub fn path(self) -> String {
        match self {
            Self::Open { id, stamp } => format!("{}/{id}_{stamp}.open", dir_of(id)),
            Self::Fence { id, stamp } => format!("{}/{id}_{stamp}.fence", dir_of(id)),
            Self::Copy { id, number } => format!("{}/{id}_{number}.copy", dir_of(id)),
            Self::Finalized(Block { id, stamp, length }) => {
                format!("{}/{id}_{stamp}_{length}.block", dir_of(id))
            }
            Self::Damaged(Block { id, stamp, length }) => {
                format!("{}/{id}_{stamp}_{length}.damaged", dir_of(id))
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
