//! The outcome of a `basalt` command.

use std::process::ExitStatus;

/// What a finished command printed, and how it ended.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert!(self.status.success(), "the command ended with {}: {}", self.status, self.stderr);
        self.stdout
    }

    /// The same, as text.
    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).expect("the output is text")
    }

    /// The one line of a command that must have failed.
    #[track_caller]
    pub fn error(self) -> String {
        assert!(self.status.code().is_some_and(|code| code != 0), "it ended with {}", self.status);
        assert_eq!(self.stderr.lines().count(), 1, "not one line: {}", self.stderr);
        self.stderr.trim_end().to_owned()
    }
}
