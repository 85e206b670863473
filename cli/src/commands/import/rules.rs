//! How a file's row becomes a table's. It knows nothing of formats, or of the cluster.

use std::borrow::Cow;
use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use basalt_proto::table::{MAX_VALUE_BYTES, check_row_key};
use clap::Args;

use super::Row;
use crate::commands::arguments::Spelling;
use crate::commands::text::{Plain, counted, unescape};

#[derive(Args, Default)]
pub struct RuleArgs {
    /// What joins the parts of a key of several columns [default: ,]
    #[arg(long, value_name = "CHARACTER")]
    pub key_separator: Option<char>,
    /// The family for the cells [default: what a FAMILY:QUALIFIER name says, or the table's only one]
    #[arg(long)]
    pub family: Option<String>,
    /// Write no cell for an empty value
    #[arg(long)]
    pub skip_empty: bool,
    #[command(flatten)]
    pub spelling: Spelling,
}

pub struct Rules {
    arguments: RuleArgs,
    table: String,
    families: Vec<String>,
    rows: u64,
    keyless: Skipped,
    valueless: Skipped,
}

pub struct Cell<'a> {
    pub family: &'a str,
    pub qualifier: Cow<'a, [u8]>,
    pub value: Cow<'a, [u8]>,
}

#[derive(Default)]
struct Skipped {
    count: u64,
    first: Option<u64>,
}

impl Rules {
    pub fn new(arguments: RuleArgs, table: &str, families: Vec<String>) -> Result<Self> {
        if let Some(family) = arguments.family.as_ref().filter(|name| !families.contains(name)) {
            bail!("table {table} has no family {family} (it has {})", families.join(", "));
        }
        let (keyless, valueless) = Default::default();
        Ok(Self { arguments, table: table.into(), families, rows: 0, keyless, valueless })
    }

    /// The key and the cells, unless the row is skipped for lack of either.
    pub fn apply<'a>(&'a mut self, row: &Row<'a>) -> Result<Option<(Vec<u8>, Vec<Cell<'a>>)>> {
        self.rows += 1;
        let is_empty = |&field: &usize| row.fields[field].1.is_none_or(<[u8]>::is_empty);
        if row.key.iter().all(is_empty) {
            self.keyless.add(row.number);
            return Ok(None);
        }
        let (key, mut cells) = (self.key(row)?, Vec::with_capacity(row.fields.len()));
        let RuleArgs { family, skip_empty, spelling, .. } = &self.arguments;
        let mut is_renamed = false;
        // A key of one column is not also a cell.
        for (_, &(name, value)) in row.fields.iter().enumerate().filter(|(at, _)| row.key != [*at])
        {
            let Some(value) = value.filter(|value| !(*skip_empty && value.is_empty())) else {
                continue;
            };
            let (family, qualifier) = match family {
                Some(family) => (family.as_str(), name),
                None => column(&self.table, &self.families, name)?,
            };
            let (qualifier, value) =
                (read(*spelling, qualifier.as_bytes())?, read(*spelling, value)?);
            let length = value.len();
            ensure!(
                length <= MAX_VALUE_BYTES,
                "{name} has {length} bytes, over the limit of {MAX_VALUE_BYTES}"
            );
            is_renamed |= *qualifier != *name.as_bytes();
            cells.push(Cell { family, qualifier, value });
        }
        // As `f:a` and `a` may. Of two equal names the reader has complained.
        if is_renamed {
            let mut seen = HashSet::new();
            if let Some(twin) =
                cells.iter().find(|cell| !seen.insert((cell.family, &cell.qualifier)))
            {
                bail!("two columns mean {}:{}", twin.family, Plain(&twin.qualifier));
            }
        }
        if cells.is_empty() {
            self.valueless.add(row.number);
            return Ok(None);
        }
        Ok(Some((key, cells)))
    }

    fn key(&self, row: &Row) -> Result<Vec<u8>> {
        let (chosen, is_joined) = (self.arguments.key_separator, row.key.len() > 1);
        ensure!(chosen.is_none() || is_joined, "--key-separator needs a --key of several columns");
        let mut buffer = [0; 4];
        let separator = &*chosen.unwrap_or(',').encode_utf8(&mut buffer);
        let mut key = Vec::new();
        for (index, (name, part)) in row.key.iter().map(|&field| row.fields[field]).enumerate() {
            let part = read(self.arguments.spelling, part.unwrap_or_default())?;
            ensure!(
                !is_joined
                    || !part.windows(separator.len()).any(|bytes| bytes == separator.as_bytes()),
                "{name} has a '{separator}', which joins the key's parts; choose another with --key-separator"
            );
            key.extend_from_slice(if index > 0 { separator.as_bytes() } else { b"" });
            key.extend_from_slice(&part);
        }
        check_row_key(&key)?;
        Ok(key)
    }

    pub fn skipped(&self) -> u64 {
        self.keyless.count + self.valueless.count
    }

    /// At the file's end. It fails if no row has had a key.
    pub fn report(&self, unit: &str) -> Result<Vec<String>> {
        ensure!(self.rows == 0 || self.keyless.count < self.rows, "the key is empty in every row");
        let report = |(Skipped { count, first }, lack): (&Skipped, &str)| {
            Some(format!(
                "skipped {} with {lack}, first on {unit} {}",
                counted(*count, "row"),
                (*first)?
            ))
        };
        let kinds = [(&self.keyless, "an empty key"), (&self.valueless, "a key and no value")];
        Ok(kinds.into_iter().filter_map(report).collect())
    }
}

impl Skipped {
    fn add(&mut self, number: u64) {
        self.count += 1;
        self.first.get_or_insert(number);
    }
}

fn column<'a>(table: &str, families: &'a [String], name: &'a str) -> Result<(&'a str, &'a str)> {
    let qualified =
        name.split_once(':').filter(|(family, _)| families.iter().any(|it| it == family));
    qualified.or((families.len() == 1).then(|| (families[0].as_str(), name))).with_context(|| {
        let known = families.join(", ");
        format!("table {table} has several families ({known}) and {name} names none; choose one with --family")
    })
}

fn read(spelling: Spelling, text: &[u8]) -> Result<Cow<'_, [u8]>> {
    Ok(if spelling.escapes { unescape(text)?.into() } else { text.into() })
}
