//! `basalt import`: one thread reads rows, and several lanes write them.

mod header;
mod records;
mod repeats;
mod rows;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use basalt_client::{Client, Mutation, Schema};
use clap::Args;

use self::repeats::Repeats;
use self::rows::Rows;
use self::writer::Batcher;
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

    let (batcher, lanes) = writer::start(&table);
    let read = move || feed(Rows::open(input, &key, key_separator)?, &family, batcher);
    let notes = tokio::task::spawn_blocking(read).await?;
    let (written, outcome) = lanes.finish().await?;
    let written = counted(written, "row");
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
fn feed(mut rows: Rows<impl Read>, family: &str, mut batcher: Batcher) -> Result<Vec<String>> {
    let mut repeats: Repeats = Repeats::default();
    while let Some(row) = rows.next()? {
        repeats.see(row.key, row.line);
        let (mut mutation, mut bytes) = (Mutation::new(row.key), row.key.len());
        for (column, value) in row.cells() {
            bytes += writer::CELL_BYTES + family.len() + column.len() + value.len();
            mutation = mutation.put(family, column, value);
        }
        if batcher.push(mutation, bytes).is_break() {
            break;
        }
    }
    Ok(rows.into_notes().into_iter().chain(repeats.report()).collect())
}
