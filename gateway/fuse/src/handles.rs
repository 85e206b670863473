//! What the kernel has open, by number.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fuser::{Errno, FileHandle};
use parking_lot::Mutex;

pub struct Handles<T> {
    open: Mutex<HashMap<u64, Arc<T>>>,
    next: AtomicU64,
}

impl<T> Handles<T> {
    pub fn new() -> Self {
        Self { open: Mutex::default(), next: AtomicU64::new(1) }
    }

    pub fn add(&self, value: T) -> FileHandle {
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        self.open.lock().insert(number, Arc::new(value));
        FileHandle(number)
    }

    pub fn get(&self, handle: FileHandle) -> Result<Arc<T>, Errno> {
        self.open.lock().get(&handle.0).cloned().ok_or(Errno::EBADF)
    }

    pub fn matching(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        self.open.lock().values().filter(|value| is_wanted(value)).cloned().collect()
    }

    pub fn remove(&self, handle: FileHandle) -> Result<Arc<T>, Errno> {
        self.open.lock().remove(&handle.0).ok_or(Errno::EBADF)
    }
}
