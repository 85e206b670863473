//! Finds replicas on a disk, in files and in packs, by what `docs/formats` says of them.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::Node;

const DATA_IN_A_FILE: u64 = 4096;
const DATA_IN_A_PACK: usize = 256 << 10;
const SLOT_BYTES: usize = 64;

/// A replica that is open, or finalized and not known to be damaged.
#[derive(Debug)]
pub struct StoredReplica {
    pub id: i64,
    pub gen_stamp: u64,
    /// `None` while it is open.
    pub length: Option<u64>,
    /// Its own file, or its pack.
    pub path: PathBuf,
    data_at: u64,
}

impl StoredReplica {
    /// All that are on the disk whose root is `disk`.
    pub fn all_on(disk: &Path) -> Vec<Self> {
        let list = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
        let files = list(disk).flat_map(|dir| list(&dir.path())).map(|file| file.path());
        let within = |path: PathBuf| match path.extension().and_then(|kind| kind.to_str()) {
            Some("pack") => Self::in_pack(&path),
            Some("open" | "block") => Vec::from_iter(Self::in_file(path)),
            _ => Vec::new(),
        };
        files.flat_map(within).collect()
    }

    /// Its first bytes, which must lie within 256 KiB.
    pub fn read(&self, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        fs::File::open(&self.path).ok()?.read_exact_at(&mut bytes, self.data_at).ok()?;
        Some(bytes)
    }

    pub fn damage(&self, offset: u64) {
        let file = fs::File::options().write(true).open(&self.path).unwrap();
        file.write_all_at(b"rot", self.data_at + offset).unwrap();
    }

    fn in_file(path: PathBuf) -> Option<Self> {
        let mut fields = path.file_stem()?.to_str()?.split('_').map(|field| field.parse().ok());
        let (id, gen_stamp): (u64, _) = (fields.next()??, fields.next()??);
        let length = fields.next().flatten();
        Some(Self { id: id as i64, gen_stamp, length, path, data_at: DATA_IN_A_FILE })
    }

    fn in_pack(path: &Path) -> Vec<Self> {
        let mut table = vec![0; DATA_IN_A_PACK];
        let _ = fs::File::open(path).and_then(|file| file.read_at(&mut table, 0));
        let describe = |slot: &[u8]| {
            let number = |at: usize, bytes: usize| {
                slot[at..][..bytes].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
            };
            let length = match slot[29] {
                2..=4 => None,
                5 => Some(number(16, 4)),
                _ => return None,
            };
            let (id, gen_stamp) = (number(0, 8) as i64, number(8, 8));
            let data_at = DATA_IN_A_PACK as u64 + number(20, 4);
            Some(Self { id, gen_stamp, length, path: path.into(), data_at })
        };
        table.chunks(SLOT_BYTES).skip(1).filter_map(describe).collect()
    }
}

impl Node {
    /// The replicas in the node's own directory.
    pub fn replicas(&self) -> Vec<StoredReplica> {
        StoredReplica::all_on(&self.dir.join("datanode"))
    }

    /// The node's finalized replica of just this block.
    pub fn replica(&self, id: i64, gen_stamp: u64, length: u64) -> Option<StoredReplica> {
        let is_it =
            |it: &StoredReplica| (it.id, it.gen_stamp, it.length) == (id, gen_stamp, Some(length));
        self.replicas().into_iter().find(is_it)
    }
}
