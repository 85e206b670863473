//! Calls through the SDK.

use basalt_client::{
    Client, Condition, CreateOptions, ErrorKind, FileSystem, FileWriter, Mutation, Result, Row,
    Scan, Table,
};
use futures::TryStreamExt;

use super::{BLOCK_BYTES, Call, Outcome, TABLE, describe, pattern};

pub struct Sdk {
    pub client: Client,
    table: Table,
    files: FileSystem,
    writer: Option<Box<FileWriter>>,
}

impl Sdk {
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            table: client.table(TABLE),
            files: client.files(),
            writer: None,
        }
    }

    pub async fn call(&mut self, call: &Call) -> Outcome {
        use ErrorKind::*;
        match self.answer(call).await {
            Ok(words) => Outcome::Done(words),
            Err(cause) => match cause.kind() {
                TimedOut | Expired => Outcome::Unknown(cause.to_string()),
                NotFound | AlreadyExists => Outcome::Clash,
                Internal => panic!("{call} met a bug: {cause}"),
                kind => Outcome::Refused(format!("{kind:?}: {cause}")),
            },
        }
    }

    async fn answer(&mut self, call: &Call) -> Result<Vec<String>> {
        let Self { table, files, writer, .. } = self;
        const OPEN: &str = "the load has a file open";
        match call {
            Call::Get(row) => return Ok(table.get(row).await?.iter().flat_map(words).collect()),
            Call::Scan(prefix) => {
                let rows: Vec<_> = table.scan(Scan::all().prefix(prefix)).try_collect().await?;
                return Ok(rows.iter().flat_map(words).collect());
            }
            Call::Put(row, number) => drop(table.mutate(put(row, *number)).await?),
            Call::Delete(row) => table.delete(row).await?,
            Call::Swap(row, old, new) => {
                let condition = match old {
                    Some(old) => Condition::equals("a", "v", padded(*old)),
                    None => !Condition::exists("a", "v"),
                };
                let swapped = table.check_and_mutate(condition, put(row, *new)).await?;
                return Ok(vec![swapped.to_string()]);
            }
            Call::Increment(row) => {
                return Ok(vec![table.increment(row, "a", "n", 1).await?.to_string()]);
            }

            Call::Create(path) => {
                let options = CreateOptions::new().block_size(BLOCK_BYTES);
                *writer = Some(files.create_with(path, options).await?.into());
            }
            Call::Append(path) => *writer = Some(files.append(path).await?.into()),
            &Call::Write(from, length) => {
                writer.as_mut().expect(OPEN).write_bytes(pattern(from, length).into()).await?;
            }
            Call::Sync => writer.as_mut().expect(OPEN).sync().await?,
            Call::Close => writer.take().expect(OPEN).close().await?,
            Call::Recover(path) => files.recover_lease(path).await?,
            Call::Read(path) => return Ok(describe(&files.read(path).await?)),
            Call::Rename(from, to) => files.rename(from, to).await?,
            Call::Remove(path) => files.remove(path).await?,
            Call::List(path) => {
                let entries: Vec<_> = files.list(path).try_collect().await?;
                let words = entries.iter().map(|it| [it.name().to_owned(), it.len().to_string()]);
                return Ok(words.flatten().collect());
            }
        }
        Ok(Vec::new())
    }
}

fn padded(number: i64) -> String {
    format!("{number:0>300}")
}

fn put(row: &str, number: i64) -> Mutation {
    Mutation::new(row).put("a", "v", padded(number)).put("b", "v", padded(number))
}

fn words(row: &Row) -> [String; 2] {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let number = match (row.counter("a", "n"), row.value("a", "v"), row.value("b", "v")) {
        (Some(count), None, None) => count.to_string(),
        (None, Some(first), Some(second)) if first == second => text(first),
        _ => "torn".to_owned(),
    };
    [text(row.key()), number]
}
