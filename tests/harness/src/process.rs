//! Child processes that cannot outlive this one.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::sync::mpsc::{self, SyncSender};

use rustix::process::{
    Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit,
};

/// `BASALT_BIN`, or the `basalt` that was built with the same profile as the running program.
pub fn binary() -> PathBuf {
    if let Some(chosen) = std::env::var_os("BASALT_BIN") {
        return chosen.into();
    }
    // A doctest runs from a temporary directory, and a copy of a program from anywhere.
    let this = std::env::current_exe().expect("the running program has a path");
    let places =
        this.ancestors().skip(1).take(2).chain(Path::new(env!("OUT_DIR")).ancestors().nth(3));
    let mut nearby = places.map(|dir| dir.join("basalt"));
    nearby.find(|path| path.is_file()).expect("run `cargo build -p basalt`, or set BASALT_BIN")
}

/// A command that runs in a network namespace which `ip netns add` has made.
pub fn in_network(namespace: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/run/netns/{namespace}")).arg(program);
    command
}

/// Lets this process open as many files as it may.
pub fn raise_open_files_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).expect("the limit can rise");
}

/// As `ulimit -n` before the command.
#[allow(unsafe_code, reason = "the limit must be set before the program runs")]
pub fn limit_open_files(command: &mut Command, limit: u64) {
    let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
}

type Order = (Command, SyncSender<io::Result<Child>>);

/// The kernel signals a child when the thread that made it ends, so one lasting thread makes all.
static PARENT: LazyLock<SyncSender<Order>> = LazyLock::new(|| {
    let (orders, queue) = mpsc::sync_channel::<Order>(0);
    std::thread::spawn(move || {
        for (mut command, child) in queue {
            let _ = child.send(command.spawn());
        }
    });
    orders
});

#[allow(unsafe_code, reason = "a child's death signal can only be set from inside it")]
pub fn spawn(mut command: Command) -> Child {
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let (sender, child) = mpsc::sync_channel(1);
    PARENT.send((command, sender)).expect("the parent thread never ends");
    child.recv().expect("the parent thread answers").expect("the program can be run")
}
