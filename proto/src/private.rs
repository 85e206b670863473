//! Keeping a node's directories from the machine's other users.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::Mode;

const OTHERS: u32 = 0o077;

/// Removes all group and other permissions from `dir`. If another user owns it, as may happen with
/// a container's volume, this instead protects the entries that this user owns, and sets the umask
/// for whatever the process creates from now on.
pub fn close_to_others(dir: &Path) -> io::Result<()> {
    match close(dir) {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
            rustix::process::umask(Mode::from_raw_mode(OTHERS));
            for entry in fs::read_dir(dir)? {
                let entry = entry?;
                if entry.metadata()?.uid() == rustix::process::geteuid().as_raw() {
                    close(&entry.path())?;
                }
            }
            Ok(())
        }
        closed => closed,
    }
}

fn close(path: &Path) -> io::Result<()> {
    match path.metadata()?.mode() {
        mode if mode & OTHERS == 0 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode & !OTHERS)),
    }
}
