//! What Tab offers: commands, options, and the cluster's tables, snapshots and paths.

use std::time::Duration;

use basalt_client::Client;
use clap::{Arg, Command, ValueHint};
use futures::{StreamExt, TryStreamExt};
use rustyline::completion::{
    Completer, FilenameCompleter, Pair, Quote, escape, extract_word, unescape,
};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};
use tokio::runtime::Handle;

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ENTRIES: usize = 10_000;

pub struct Completion {
    client: Client,
    runtime: Handle,
    commands: Command,
}

/// What may stand at the cursor.
#[derive(Debug, PartialEq)]
enum Wanted {
    Words(Vec<String>),
    Table,
    Snapshot,
    /// A snapshot of this directory.
    SnapshotOf(String),
    Path,
    LocalPath,
}

impl Completion {
    pub fn new(client: Client, runtime: Handle) -> Self {
        let mut commands = crate::command();
        commands.build();
        Self { client, runtime, commands }
    }

    async fn ask(&self, wanted: Wanted, word: &str) -> basalt_client::Result<Vec<String>> {
        Ok(match wanted {
            Wanted::Words(words) => words,
            Wanted::Table => {
                self.client.list_tables().await?.iter().map(|it| it.name().into()).collect()
            }
            Wanted::Snapshot => {
                self.client.list_snapshots().await?.iter().map(|it| it.name().into()).collect()
            }
            Wanted::SnapshotOf(directory) => {
                let snapshots = self.client.files().snapshots(&directory).await?;
                snapshots.into_iter().map(|it| it.name).collect()
            }
            Wanted::Path | Wanted::LocalPath => {
                let directory = word.rfind('/').map_or("/", |slash| &word[..=slash]);
                let entries = self.client.files().list(directory).map_ok(|entry| {
                    format!("{}{}", entry.path(), if entry.is_dir() { "/" } else { "" })
                });
                let entries = entries.try_filter(|path| std::future::ready(path.starts_with(word)));
                entries.take(MAX_ENTRIES).try_collect().await?
            }
        })
    }
}

impl Completer for Completion {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (start, word) = extract_word(line, cursor, Some('\\'), |character| character == ' ');
        let word = unescape(word, Some('\\'));
        let before = shlex::split(&line[..start]).unwrap_or_default();
        let wanted = wanted(&self.commands, super::without_program(&before), &word);
        if wanted == Wanted::LocalPath {
            return FilenameCompleter::new().complete_path(line, cursor);
        }
        let asked = self
            .runtime
            .block_on(async { tokio::time::timeout(TIMEOUT, self.ask(wanted, &word)).await });
        // Other users choose these names, so their control characters must not reach the terminal.
        let fits = |name: &String| name.starts_with(&*word) && !name.contains(char::is_control);
        let offer = |name: String| {
            let end = if name.ends_with('/') { "" } else { " " };
            let typed = escape(name.clone(), Some('\\'), |it| " \\'\"".contains(it), Quote::None);
            Pair { display: name, replacement: typed + end }
        };
        Ok((start, asked.into_iter().flatten().flatten().filter(fits).map(offer).collect()))
    }
}

fn wanted(mut command: &Command, before: &[String], word: &str) -> Wanted {
    let (mut positionals, mut awaiting_value) = (Vec::new(), None::<&Arg>);
    for typed in before {
        if awaiting_value.take().is_some() {
            continue;
        }
        if typed.starts_with('-') && typed != "-" {
            let is_it = |option: &&Arg| {
                option.get_long().is_some_and(|long| typed.strip_prefix("--") == Some(long))
                    || option.get_short().is_some_and(|short| *typed == format!("-{short}"))
            };
            awaiting_value =
                command.get_arguments().find(is_it).filter(|it| it.get_action().takes_values());
        } else if let Some(inner) = command.find_subcommand(typed) {
            command = inner;
        } else {
            positionals.push(typed);
        }
    }
    if awaiting_value.is_none() && word.starts_with('-') {
        let options = command.get_arguments().filter_map(Arg::get_long);
        return Wanted::Words(options.map(|long| format!("--{long}")).collect());
    }
    if awaiting_value.is_none() && command.has_subcommands() {
        return Wanted::Words(command.get_subcommands().map(|it| it.get_name().into()).collect());
    }
    let positional =
        || command.get_positionals().nth(positionals.len()).or(command.get_positionals().last());
    let Some(argument) = awaiting_value.or_else(positional) else {
        return Wanted::Words(Vec::new());
    };
    match argument.get_id().as_str() {
        "table" => Wanted::Table,
        "snapshot" => Wanted::Snapshot,
        "taken" | "also_taken" if !positionals.is_empty() => {
            Wanted::SnapshotOf(positionals[0].clone())
        }
        "path" | "paths" | "to" | "target" | "sources" | "root" => Wanted::Path,
        _ if argument.get_value_hint() == ValueHint::AnyPath => Wanted::LocalPath,
        _ => Wanted::Words(
            argument.get_possible_values().iter().map(|it| it.get_name().into()).collect(),
        ),
    }
}

impl Helper for Completion {}
impl Highlighter for Completion {}
impl Validator for Completion {}
impl Hinter for Completion {
    type Hint = String;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_place_on_a_line_wants_its_own_kind_of_word() {
        let mut commands = crate::command();
        commands.build();
        let at_end = |line: &str| {
            let (before, word) = line.rsplit_once(' ').unwrap_or(("", line));
            wanted(&commands, &shlex::split(before).unwrap(), word)
        };
        let offers = |line, word: &str| matches!(at_end(line), Wanted::Words(all) if all.contains(&word.into()));
        assert!(
            offers("", "scan") && offers("table ", "regions") && offers("scan t --", "--limit")
        );
        assert!(offers("put t r --durability ", "flush"));
        assert_eq!(at_end("scan --limit 5 --json pe"), Wanted::Table);
        assert_eq!(at_end("fs put -j 4 "), Wanted::LocalPath);
        assert_eq!(at_end("fs put a /d"), Wanted::Path);
        assert_eq!(at_end("fs rm /a /b /"), Wanted::Path);
        assert_eq!(at_end("snapshot clone "), Wanted::Snapshot);
        assert_eq!(at_end("fs snapshot diff /"), Wanted::Path);
        assert_eq!(at_end("fs snapshot diff --json /d a "), Wanted::SnapshotOf("/d".into()));
    }
}
