//! What the shell does only on a terminal.

use std::fs::File;
use std::io::{Read, Write};

use basalt_harness::{Cluster, TIMEOUT};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::process::Child;
use tokio::sync::mpsc;

use crate::shell::with_table;

struct Terminal {
    program: Child,
    keyboard: File,
    screen: mpsc::Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    fn run(cluster: &Cluster, line: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        tcsetwinsize(&keyboard, Winsize { ws_row: 24, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let side = || ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let mut command = cluster.command(line.split(' '));
        command.env("TERM", "xterm").env("XDG_STATE_HOME", cluster.scratch());
        let program = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let ((sender, screen), mut output) = (mpsc::channel(16), keyboard.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes)
                && sender.blocking_send(bytes[..length].into()).is_ok()
            {}
        });
        Self { program, keyboard, screen, unread: String::new() }
    }

    async fn shows(&mut self, text: &str) {
        while !self.unread.contains(text) {
            let more = tokio::time::timeout(TIMEOUT, self.screen.recv()).await.ok().flatten();
            let more = more.unwrap_or_else(|| panic!("{text:?} is not in {:?}", self.unread));
            self.unread += &String::from_utf8_lossy(&more);
        }
        self.unread = self.unread.split_once(text).unwrap().1.into();
    }

    async fn at_prompt(&mut self, keys: &str) {
        // The editor asks for bracketed pastes each time it begins to read.
        self.shows("\x1b[?2004h").await;
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }
}

#[tokio::test]
async fn rows_are_aligned_and_copies_show_their_progress() {
    let cluster = with_table().await;
    cluster.ok("put t a f:name=1").await;
    cluster.ok("put t 日本語 f:q=2").await;
    let aligned = "ROW     COLUMN  VALUE\r\na       f:name  1\r\n日本語  f:q     2\r\n";
    Terminal::run(&cluster, "scan t").shows(aligned).await;

    std::fs::write(cluster.scratch().join("file"), vec![0; 3 << 20]).unwrap();
    let mut put = Terminal::run(&cluster, "fs put file /");
    put.shows(" of 3.00 MiB").await;
    assert!(put.program.wait().await.unwrap().success());
}

#[tokio::test]
async fn the_prompt_completes_names_and_remembers_lines() {
    let cluster = Cluster::start(1).await;
    cluster.client().await.files().write("/notes/two words", "the file's text").await.unwrap();
    cluster.ok("table create people f").await;
    let mut shell = Terminal::run(&cluster, "shell");
    shell.at_prompt("fs cat /no\ttw\t\r").await;
    shell.shows("the file's text").await;
    shell.at_prompt("get absent r\r").await;
    shell.shows("basalt: ").await;
    shell.at_prompt("\x1b[200~put people 'a\nb' f:q=~/x\nscan people --json\x1b[201~\r").await;
    shell.shows(r#"{"row":"a\nb","cells":{"f:q":"~/x"}}"#).await;
    shell.at_prompt("inc\tpe\tr f:n 700\r").await;
    shell.at_prompt("\x04").await;
    assert!(shell.program.wait().await.unwrap().success());

    let mut again = Terminal::run(&cluster, "shell");
    again.at_prompt("\x1b[A\r").await;
    again.shows("1400").await;
}
