//! `basalt shell`. Each line runs as a process of its own, so it behaves, and is interrupted, exactly
//! as it would be outside.

mod completion;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use self::completion::Completion;
use crate::commands::{self, output::note};

const HISTORY_LINES: usize = 5000;
const OPERATORS: [&str; 7] = ["|", "||", "&&", ";", "<", ">", ">>"];

pub fn run(cluster: &str) -> Result<()> {
    let runtime = Runtime::new().context("cannot start threads")?;
    let client = runtime.block_on(commands::connect(cluster))?;
    if !io::stdin().is_terminal() {
        return run_script(cluster);
    }
    // While this lives, Ctrl-C ends the command and not the shell.
    let _interrupts = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
    let config = Config::builder().completion_type(CompletionType::List).history_ignore_space(true);
    let config = config.max_history_size(HISTORY_LINES)?.build();
    let mut editor = Editor::<Completion, DefaultHistory>::with_config(config)?;
    editor.set_helper(Some(Completion::new(client, runtime.handle().clone())));
    let mut history = history_file();
    // There is none at first.
    history.iter().for_each(|file| drop(editor.load_history(file)));

    writeln!(
        io::stdout(),
        "Connected to {cluster}. Tab completes, `help` lists the commands, Ctrl-D leaves."
    )?;
    loop {
        let line = match editor.readline("basalt> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line?,
        };
        editor.add_history_entry(&line)?;
        if let Some(Err(cause)) = history.as_ref().map(|file| editor.append_history(file)) {
            note(&format!("the history is not saved: {cause}"));
            history = None;
        }
        match run_line(cluster, &line, Stdio::inherit()) {
            Ok(Outcome::Exit) => return Ok(()),
            Ok(Outcome::Succeeded | Outcome::Failed) => {}
            Err(error) => crate::report(&format!("{error:#}")),
        }
    }
}

fn run_script(cluster: &str) -> Result<()> {
    for (number, line) in (1..).zip(io::stdin().lines()) {
        let outcome =
            line.map_err(Into::into).and_then(|line| run_line(cluster, &line, Stdio::null()));
        match outcome.with_context(|| format!("line {number}"))? {
            Outcome::Succeeded => {}
            Outcome::Failed => bail!("stopped at line {number}"),
            Outcome::Exit => break,
        }
    }
    Ok(())
}

enum Outcome {
    Succeeded,
    Failed,
    Exit,
}

fn run_line(cluster: &str, line: &str, input: Stdio) -> Result<Outcome> {
    let words = shlex::split(line).context("a quote is not closed")?;
    let is_bare = |word: &&String| line.split_whitespace().any(|typed| typed == *word);
    if let Some(operator) =
        words.iter().filter(|word| OPERATORS.contains(&word.as_str())).find(is_bare)
    {
        bail!("{operator} has no meaning in this shell; quote it to use it as a word");
    }
    let words = without_program(&words);
    match words.first().map(String::as_str) {
        None => return Ok(Outcome::Succeeded),
        Some("exit" | "quit") => return Ok(Outcome::Exit),
        Some(name) => ensure!(name != "shell", "this is the shell"),
    }
    let mut command = Command::new(std::env::current_exe()?);
    let status = command.args(words).env("BASALT_CLUSTER", cluster).stdin(input).status();
    Ok(if status.context("cannot run basalt")?.success() {
        Outcome::Succeeded
    } else {
        Outcome::Failed
    })
}

/// Lets examples be pasted.
fn without_program(words: &[String]) -> &[String] {
    &words[usize::from(words.first().is_some_and(|word| word == "basalt"))..]
}

fn history_file() -> Option<PathBuf> {
    let chosen =
        std::env::var_os("XDG_STATE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let directory =
        chosen.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("basalt");
    // A failure shows when the first line is saved.
    let _ = std::fs::create_dir_all(&directory);
    Some(directory.join("history"))
}
