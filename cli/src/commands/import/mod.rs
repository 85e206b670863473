//! `basalt import`: one thread reads rows, and hands them to a table's writer.

mod header;
mod records;
mod repeats;
mod rows;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use basalt_client::{Client, Mutation, Schema, TableWriter};
use clap::Args;
use tokio::runtime::Handle;

use self::repeats::Repeats;
use self::rows::Rows;
use super::text::{counted, one_line};

#[derive(Args)]
pub struct ImportArgs {
    table: String,
    /// UTF-8 text with a header row; - is standard input
    file: PathBuf,
    /// The column that holds the row key, or several that make it up together
    #[arg(long, value_name = "COLUMN[,COLUMN]")]
    key: String,
    /// What joins the parts of a key of several columns [default: ,]
    #[arg(long, value_name = "CHARACTER")]
    key_separator: Option<char>,
    /// The family for the cells [default: the table's only one]
    #[arg(long)]
    family: Option<String>,
}

pub async fn run(client: &Client, arguments: ImportArgs) -> Result<()> {
    let ImportArgs { table, file, key, key_separator, family } = arguments;
    let table = client.table(&table);
    let family = choose_family(&table.schema().await?, family)?;
    let (name, input): (_, Box<dyn Read + Send>) = if file.as_os_str() == "-" {
        ("standard input".to_owned(), Box::new(io::stdin()))
    } else {
        let name = file.display().to_string();
        let input = File::open(&file).with_context(|| format!("cannot open {name}"))?;
        (name, Box::new(input))
    };

    let mut writer = table.writer();
    let read = || feed(Rows::open(input, &key, key_separator)?, &family, &mut writer);
    let notes = tokio::task::block_in_place(read);
    let outcome = writer.flush().await;
    let written = counted(writer.written(), "row");
    match (outcome, notes) {
        (Err(error), _) => bail!("{error} (at least {written} written)"),
        (_, Err(error)) => bail!("{name}: {error:#} ({written} written)"),
        (_, Ok(notes)) => {
            for note in notes {
                let _ = writeln!(io::stderr(), "note: {}", one_line(&note));
            }
            Ok(writeln!(io::stdout(), "imported {written} into {}", table.name())?)
        }
    }
}

fn choose_family(schema: &Schema, chosen: Option<String>) -> Result<String> {
    let families = schema.families();
    let names: Vec<_> = families.iter().map(|family| family.name()).collect();
    let (table, known) = (schema.name(), names.join(", "));
    match (chosen, &names[..]) {
        (Some(name), _) if names.contains(&name.as_str()) => Ok(name),
        (Some(name), _) => bail!("table {table} has no family {name} (it has {known})"),
        (None, &[only]) => Ok(only.to_owned()),
        (None, _) => {
            bail!("table {table} has several families ({known}); choose one with --family")
        }
    }
}

/// Hands over every row before the first bad one. Returns what the user should know of them.
fn feed(mut rows: Rows<impl Read>, family: &str, writer: &mut TableWriter) -> Result<Vec<String>> {
    let (mut repeats, runtime) = (<Repeats>::default(), Handle::current());
    while let Some(row) = rows.next()? {
        repeats.see(row.key, row.line);
        let put = |mutation: Mutation, (column, value)| mutation.put(family, column, value);
        let written = runtime.block_on(writer.write(row.cells().fold(Mutation::new(row.key), put)));
        written.with_context(|| format!("line {}", row.line))?;
    }
    Ok(rows.into_notes().into_iter().chain(repeats.report()).collect())
}
