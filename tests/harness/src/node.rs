//! One `basalt start` process, through all its restarts.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::{Output, binary, eventually, process};

/// Changes to the public fields take effect at the next start.
pub struct Node {
    pub host: String,
    pub dir: PathBuf,
    /// The value of `--join`, which is left out if this is empty.
    pub join: String,
    /// Further arguments, such as `--roles` and `--set`.
    pub args: Vec<String>,
    /// The network namespace to run in, if not this process's.
    pub network: Option<String>,
    /// Its certificate, in secure mode.
    pub cert: Option<PathBuf>,
    pub binary: PathBuf,
    pub env: Vec<(&'static str, OsString)>,
    /// Its limit on open files, if not this process's.
    pub open_files: Option<u64>,
    logs: PathBuf,
    runs: usize,
    child: Option<Child>,
}

impl Node {
    pub(crate) fn new(root: &Path, host: String, join: String, args: Vec<String>) -> Self {
        let logs = root.join(&host);
        fs::create_dir(&logs).expect("the cluster's directory is writable");
        let (dir, env) = (logs.join("data"), Vec::new());
        Self {
            dir,
            host,
            join,
            args,
            network: None,
            cert: None,
            binary: binary(),
            env,
            open_files: None,
            logs,
            runs: 0,
            child: None,
        }
    }

    /// Launches the process, and does not wait for it to serve.
    pub fn start(&mut self) {
        assert!(!self.is_running(), "{} is running already", self.host);
        self.runs += 1;
        let log = |stream| File::create(self.log(self.runs, stream)).expect("a log can be made");
        let mut command = match &self.network {
            Some(network) => process::in_network(network, &self.binary),
            None => Command::new(&self.binary),
        };
        self.open_files.inspect(|&limit| process::limit_open_files(&mut command, limit));
        command.envs(self.env.iter().cloned());
        command.args(["start", "--host", &self.host, "--dir"]).arg(&self.dir).args(&self.args);
        match &self.cert {
            Some(file) => command.arg("--cert").arg(file),
            None => command.args(self.network.as_ref().map(|_| "--insecure")),
        };
        if !self.join.is_empty() {
            command.args(["--join", &self.join]);
        }
        command.stdin(Stdio::null()).stdout(log("stdout")).stderr(log("stderr"));
        self.child = Some(process::spawn(command));
    }

    /// Waits until the process says that its cluster serves.
    pub async fn serving(&mut self) {
        self.says("Basalt is serving").await;
    }

    /// Waits for `words` on the standard output of this run.
    pub async fn says(&mut self, words: &str) {
        eventually(&format!("{} says {words:?}", self.host), async || {
            let alive = self.is_running();
            let said = self.stdout().contains(words);
            assert!(said || alive, "{} exited: {}", self.host, self.stderr());
            said.then_some(())
        })
        .await;
    }

    /// SIGKILL, if it is running.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// SIGTERM, after which it must exit with 0.
    pub async fn terminate(&mut self) {
        self.signal(Signal::TERM);
        self.exit().await.bytes();
    }

    /// SIGKILL, then a start that waits until the cluster serves.
    pub async fn restart(&mut self) {
        self.kill();
        self.start();
        self.serving().await;
    }

    /// SIGKILL, and the loss of the data directory.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(&self.dir).expect("the data directory can be removed");
    }

    /// Copies the data directory of a node that is not running, for [`put_back`](Self::put_back).
    pub fn take_image(&mut self) {
        assert!(!self.is_running(), "{} is running", self.host);
        let copied =
            Command::new("cp").arg("-a").arg(&self.dir).arg(self.logs.join("image")).status();
        assert!(copied.is_ok_and(|status| status.success()), "the data directory can be copied");
    }

    /// SIGKILL, and the image's `part` in the place of the data directory's. An empty one is all of it.
    pub fn put_back(&mut self, part: &str) {
        self.kill();
        let (image, place) = (self.logs.join("image").join(part), self.dir.join(part));
        fs::remove_dir_all(&place)
            .and_then(|()| fs::rename(image, place))
            .expect("there is an image");
    }

    pub fn signal(&self, signal: Signal) {
        let child = self.child.as_ref().expect("the node is running");
        kill_process(Pid::from_child(child), signal).expect("a child can be signalled");
    }

    /// Waits for the process to end.
    pub async fn exit(&mut self) -> Output {
        let child = self.child.as_mut().expect("the node was started");
        let ended = async || child.try_wait().expect("a child can be waited for");
        let status = eventually(&format!("{} exits", self.host), ended).await;
        self.child = None;
        Output { status, stdout: self.stdout().into_bytes(), stderr: self.stderr() }
    }

    /// Starts a process that must refuse to run, and gives its one line.
    pub async fn refusal(&mut self) -> String {
        self.start();
        self.exit().await.error()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the node is running").id()
    }

    /// A figure from the kernel's status of the process, such as `VmRSS`, in MiB.
    pub fn memory(&self, figure: &str) -> u64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("it has a status");
        let line = status.lines().find(|line| line.starts_with(figure));
        let kibibytes = line.and_then(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok());
        kibibytes.expect("the status has the figure") >> 10
    }

    /// How many of its threads have a name that starts so.
    pub fn threads(&self, name: &str) -> usize {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).expect("it has threads");
        let names = threads.flatten().flat_map(|it| fs::read_to_string(it.path().join("comm")));
        names.filter(|it| it.starts_with(name)).count()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).expect("it has descriptors").count()
    }

    /// What the latest run has printed.
    pub fn stdout(&self) -> String {
        self.read_log(self.runs, "stdout")
    }

    /// What the latest run has logged.
    pub fn stderr(&self) -> String {
        self.read_log(self.runs, "stderr")
    }

    fn log(&self, run: usize, stream: &str) -> PathBuf {
        self.logs.join(format!("{run}.{stream}"))
    }

    fn read_log(&self, run: usize, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.log(run, stream)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            for run in 1..=self.runs {
                let (stdout, stderr) = (self.read_log(run, "stdout"), self.read_log(run, "stderr"));
                eprintln!("---- {}, run {run} ----\n{stdout}{stderr}", self.host);
            }
        }
    }
}
