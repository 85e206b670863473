//! `basalt import`: one thread reads rows, and hands them to a table's writer.

mod delimited;
mod json_lines;
mod key;
mod parquet;
mod repeats;
mod rules;
mod source;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use basalt_client::{Client, Mutation};
use clap::Args;
use encoding_rs::Encoding;
use tokio::runtime::Handle;

use self::repeats::Repeats;
use self::rules::{RuleArgs, Rules};
use self::source::Source;
use super::format::Format;
use super::local::Input;
use super::output::note;
use super::text::counted;

#[derive(Args)]
pub struct ImportArgs {
    table: String,
    /// The file, or - for standard input
    file: PathBuf,
    /// The column that holds the row key, or several that make it up together
    #[arg(long, value_name = "COLUMN[,COLUMN]")]
    key: String,
    #[command(flatten)]
    rules: RuleArgs,
    /// [default: what the file's name or first bytes show]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// The file's encoding, such as windows-1252, utf-16 or shift_jis [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
}

/// One row of a file, in any format.
struct Row<'a> {
    /// Its line or, in Parquet, its position.
    number: u64,
    /// Names and values. A null is `None`.
    fields: Vec<(&'a str, Option<&'a [u8]>)>,
    /// The positions of the key's fields, in the key's order. There are none if it has no key.
    key: &'a [usize],
}

type Take<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or("no encoding has that name")
}

pub async fn run(client: &Client, arguments: ImportArgs) -> Result<()> {
    let ImportArgs { table, file, key, rules, format, encoding } = arguments;
    let table = client.table(&table);
    let families = table.schema().await?.families().iter().map(|it| it.name().into()).collect();
    let mut rules = Rules::new(rules, table.name(), families)?;
    // Text of any kind may be called .csv, so only the other endings are believed.
    let named = Format::of_name(&file).filter(|it| matches!(it, Format::Jsonl | Format::Parquet));
    let (input, format) = (Input::open(&file)?, format.or(named));
    let (name, mut writer, runtime) = (input.name.clone(), table.writer(), Handle::current());

    // Every row before the first bad one is handed over.
    let notes = tokio::task::block_in_place(|| {
        let (source, mut repeats) = (Source::open(input, format, encoding)?, Repeats::default());
        let unit = source.unit();
        let mut notes = source.read(&key, &mut |row| {
            let Some((key, cells)) = rules.apply(&row)? else { return Ok(()) };
            repeats.see(&key, row.number)?;
            let put =
                |row: Mutation, cell: rules::Cell| row.put(cell.family, cell.qualifier, cell.value);
            Ok(runtime.block_on(writer.write(cells.into_iter().fold(Mutation::new(key), put)))?)
        })?;
        notes.extend(rules.report(unit)?.into_iter().chain(repeats.report(unit)?));
        anyhow::Ok(notes)
    });
    let outcome = writer.flush().await;
    let written = counted(writer.written(), "row");
    let skipped = Some(rules.skipped()).filter(|&rows| rows > 0);
    let skipped = skipped.map(|rows| format!(", {rows} skipped")).unwrap_or_default();
    match (outcome, notes) {
        (Err(error), _) => bail!("{error} (at least {written} written)"),
        (_, Err(error)) => bail!("{name}: {error:#} ({written} written{skipped})"),
        (_, Ok(notes)) => {
            notes.iter().for_each(|text| note(text));
            Ok(writeln!(io::stdout(), "imported {written} into {}{skipped}", table.name())?)
        }
    }
}
