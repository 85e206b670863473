//! A disk in memory that fails when told to, and loses any part of what was not synced.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::RngExt;
use rand::rngs::StdRng;

use super::{Disk, File, Space};

const SECTOR: usize = 512;
const CAPACITY: u64 = 1 << 30;

#[derive(Clone, Default)]
pub struct FaultInjectionDisk(Arc<Mutex<State>>);

/// What goes wrong after a number of changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// One change fails.
    Error,
    /// Every change fails, as if the process had died there.
    Death,
}

#[derive(Default)]
struct State {
    /// Whether each directory's own entry is synced.
    dirs: BTreeMap<String, bool>,
    files: Vec<Inode>,
    fault: Option<(usize, Fault)>,
    syncs: usize,
    bytes_read: usize,
}

struct Inode {
    /// Every name since the last sync of its directory, the synced one first.
    names: Vec<Option<String>>,
    /// Another file has been renamed over it.
    is_replaced: bool,
    /// Every size since the last sync of the file, the synced one first.
    sizes: Vec<usize>,
    cached: Vec<u8>,
    synced: Vec<u8>,
    /// Each unsynced version of each sector.
    dirty: BTreeMap<usize, Vec<Vec<u8>>>,
}

impl Inode {
    fn name(&self) -> Option<&str> {
        self.names.last()?.as_deref()
    }

    fn resize(&mut self, size: usize) {
        self.cached.resize(size, 0);
        self.sizes.push(size);
    }

    /// Writes the chosen version of each dirty sector, if any, and settles on `size`.
    fn write_out(&mut self, size: usize, mut choose: impl FnMut(Vec<Vec<u8>>) -> Option<Vec<u8>>) {
        for (sector, versions) in std::mem::take(&mut self.dirty) {
            if let Some(bytes) = choose(versions) {
                self.synced.resize(self.synced.len().max((sector + 1) * SECTOR), 0);
                self.synced[sector * SECTOR..][..bytes.len()].copy_from_slice(&bytes);
            }
        }
        self.synced.resize(size, 0);
        self.sizes = vec![size];
    }
}

impl FaultInjectionDisk {
    pub fn plan(&self, fault: Option<(usize, Fault)>) {
        self.0.lock().fault = fault;
    }

    pub fn file_syncs(&self) -> usize {
        self.0.lock().syncs
    }

    pub fn bytes_read(&self) -> usize {
        self.0.lock().bytes_read
    }

    /// Leaves each sector, size and name as it was at any moment since its last sync.
    pub fn cut_power(&self, rng: &mut StdRng) {
        let State { dirs, files, .. } = &mut *self.0.lock();
        dirs.retain(|_, synced| *synced || rng.random());
        dirs.values_mut().for_each(|synced| *synced = true);
        let survival = [0.0, 0.5, 0.9, 0.99][rng.random_range(0..4)];
        let replaced = files.iter().enumerate().filter(|(_, file)| file.is_replaced);
        let replaced: Vec<_> =
            replaced.filter_map(|(at, it)| Some((at, it.names[0].clone()?))).collect();
        for file in files.iter_mut() {
            let mut pick = |choices: usize| match rng.random_bool(survival) {
                true => choices - 1,
                false => rng.random_range(0..choices),
            };
            let name = file.names.swap_remove(pick(file.names.len()));
            file.names =
                vec![name.filter(|name| !name.contains('/') || dirs.contains_key(parent(name)))];
            let size = file.sizes[pick(file.sizes.len())];
            file.write_out(size, |mut versions| {
                pick(versions.len() + 1).checked_sub(1).map(|version| versions.swap_remove(version))
            });
            file.cached = file.synced.clone();
        }
        // A rename over a file is atomic, so exactly one of the two has the name.
        for (at, name) in replaced {
            files[at].names = vec![None];
            let is_taken = files.iter().any(|file| file.name() == Some(&name));
            (files[at].names, files[at].is_replaced) = (vec![(!is_taken).then_some(name)], false);
        }
    }

    /// Locks the state for a change, or fails if a fault is due.
    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        match &mut state.fault {
            Some((0, _)) => {
                state.fault.take_if(|(_, fault)| *fault == Fault::Error);
                return Err(io::Error::other("the disk failed"));
            }
            Some((countdown, _)) => *countdown -= 1,
            None => {}
        }
        Ok(state)
    }

    fn set_name(&self, path: &str, name: Option<&str>) -> io::Result<()> {
        let mut state = self.change()?;
        let inode = state.find(path)?;
        if let Some(replaced) =
            name.and_then(|name| state.find(name).ok()).filter(|at| *at != inode)
        {
            state.files[replaced].names.push(None);
            state.files[replaced].is_replaced = true;
        }
        state.files[inode].names.push(name.map(str::to_owned));
        Ok(())
    }
}

impl State {
    fn find(&self, path: &str) -> io::Result<usize> {
        let found = self.files.iter().position(|file| file.name() == Some(path));
        found.ok_or(io::ErrorKind::NotFound.into())
    }
}

fn parent(path: &str) -> &str {
    path.split_once('/').map_or("", |(dir, _)| dir)
}

impl Disk for FaultInjectionDisk {
    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let state = self.0.lock();
        let paths =
            state.dirs.keys().map(String::as_str).chain(state.files.iter().filter_map(Inode::name));
        let inside = paths.filter(|path| parent(path) == dir);
        Ok(inside.map(|path| path[dir.len()..].trim_start_matches('/').to_owned()).collect())
    }

    fn make_dir(&self, dir: &str) -> io::Result<()> {
        if !dir.is_empty() {
            self.change()?.dirs.entry(dir.to_owned()).or_default();
        }
        Ok(())
    }

    fn make_private(&self) -> io::Result<()> {
        Ok(())
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        let mut state = self.change()?;
        state.dirs.values_mut().for_each(|synced| *synced |= dir.is_empty());
        for file in &mut state.files {
            if file.names.iter().flatten().any(|name| parent(name) == dir) {
                file.names.drain(..file.names.len() - 1);
            }
        }
        Ok(())
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        let mut state = self.change()?;
        if state.find(path).is_ok() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let (names, sizes) = (vec![None, Some(path.to_owned())], vec![0]);
        state.files.push(Inode {
            names,
            is_replaced: false,
            sizes,
            cached: vec![],
            synced: vec![],
            dirty: BTreeMap::new(),
        });
        Ok(Box::new(Handle { disk: self.clone(), inode: state.files.len() - 1 }))
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Handle { disk: self.clone(), inode: self.0.lock().find(path)? }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.set_name(from, Some(to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.set_name(path, None)
    }

    fn space(&self) -> io::Result<Space> {
        let state = self.0.lock();
        let named = state.files.iter().filter(|file| file.name().is_some());
        let used: usize = named.map(|file| file.cached.len()).sum();
        Ok(Space {
            capacity: CAPACITY,
            free: CAPACITY - used as u64,
            inodes: 0,
            free_inodes: 0,
            device: Arc::as_ptr(&self.0).addr() as u64,
        })
    }
}

struct Handle {
    disk: FaultInjectionDisk,
    inode: usize,
}

impl File for Handle {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let mut state = self.disk.0.lock();
        state.bytes_read += buffer.len();
        let rest = state.files[self.inode].cached.get(position as usize..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        buffer[length..].fill(0);
        Ok(length)
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let file = &mut self.disk.change()?.files[self.inode];
        let (start, end) = (position as usize, position as usize + bytes.len());
        file.resize(file.cached.len().max(end));
        file.cached[start..end].copy_from_slice(bytes);
        for sector in start / SECTOR..end.div_ceil(SECTOR) {
            let version =
                &file.cached[sector * SECTOR..file.cached.len().min((sector + 1) * SECTOR)];
            file.dirty.entry(sector).or_default().push(version.to_vec());
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.change()?.files[self.inode].resize(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let outcome = self.disk.change().map(drop);
        let state = &mut *self.disk.0.lock();
        let file = &mut state.files[self.inode];
        if outcome.is_ok() {
            state.syncs += 1;
            file.write_out(file.cached.len(), |mut versions| versions.pop());
        } else if state.fault.is_none() {
            // As Linux does, it forgets that the pages were dirty.
            file.dirty.clear();
        }
        outcome
    }

    fn bypass_cache(&mut self) {}

    /// Does nothing, since a power cut may already find any unsynced sector written.
    fn start_writeback(&self, _: Range<u64>) {}

    fn send(&self, range: Range<u64>, mut socket: &TcpStream) -> io::Result<()> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_at(&mut bytes, range.start)?;
        socket.write_all(&bytes)
    }
}
