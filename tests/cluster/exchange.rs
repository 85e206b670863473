//! `import` and `export`.

mod parquet_types;
mod round_trips;
mod text_files;

use std::fmt::Write;
use std::fs;

use basalt_client::Mutation;
use basalt_harness::{Cluster, Output};
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::shell::with_table;

async fn import(shell: &Cluster, line: &str, input: &[u8]) -> Output {
    shell.cli_with_input(["import"].into_iter().chain(line.split(' ')), input).await
}

/// Imports into a new table, and gives its cells as `scan` prints them, with spaces for tabs.
async fn cells(shell: &Cluster, table: &str, options: &str, input: &[u8]) -> Vec<String> {
    shell.ok(&format!("table create {table} f")).await;
    import(shell, &format!("{table} - {options}"), input).await.text();
    shell.ok(&format!("scan {table}")).await.lines().map(|line| line.replace('\t', " ")).collect()
}

#[tokio::test]
async fn the_last_row_of_each_key_wins_across_many_batches() {
    let shell = with_table().await;
    let (mut text, padding) = ("id;round;padding\r\n".to_owned(), "x".repeat(2000));
    for number in 0..8000 {
        write!(text, "k{};{};{padding}\r\n", number % 200, number / 200).unwrap();
    }
    std::fs::write(shell.scratch().join("rounds.csv"), text).unwrap();
    let output = shell.cli("import t rounds.csv --key ID --repeated-keys last".split(' ')).await;
    let note = "note: skipped 7800 rows with a repeated key; line 202 repeats the key k0 of line 2";
    assert!(output.stderr.starts_with(note), "{}", output.stderr);
    assert_eq!(output.text(), "imported 200 rows into t, 7800 skipped\n");

    let rows = shell.json("scan t").await;
    assert_eq!(rows.len(), 200);
    assert!(rows.iter().all(|row| row["cells"] == json!({"f:round": "39", "f:padding": padding})));

    for line in ["scan t", "export t -", "export t - --format jsonl"] {
        let mut reading = shell.command(line.split(' ')).spawn().unwrap();
        reading.stdout.take().unwrap().read_u8().await.unwrap();
        let ended = reading.wait_with_output().await.unwrap();
        assert!(
            ended.status.success() && ended.stderr.is_empty(),
            "{line}: a closed pipe gave {ended:?}"
        );
    }
}

#[tokio::test]
async fn a_file_with_a_bad_line_writes_nothing() {
    let shell = with_table().await;
    let text = b"a,b,c\n1,x,\n2,y,007\n3,z\n4,w,v\n";
    let error = import(&shell, "t - --key a,b", text).await.error();
    let cause = "line 4 has 2 fields, but the header has 3 (nothing was written)";
    assert_eq!(error, format!("basalt: standard input: {cause}"));
    assert_eq!(shell.ok("scan t").await, "");
    import(&shell, "t - --key a,b", &text[..19]).await.text();
    let rows = [
        json!({"row": "1,x", "cells": {"f:a": "1", "f:b": "x", "f:c": ""}}),
        json!({"row": "2,y", "cells": {"f:a": "2", "f:b": "y", "f:c": "007"}}),
    ];
    assert_eq!(shell.json("scan t").await, rows);
}

#[tokio::test]
async fn skipped_rows_are_counted_and_columns_find_their_families() {
    let shell = with_table().await;
    shell.ok("table alter t --add g").await;
    let output =
        import(&shell, "t - --key k --skip-empty-keys", b"k,f:a,g:a\n1,x,y\n,lost,too\n").await;
    assert_eq!(output.stderr, "note: skipped 1 row with an empty key, first on line 3\n");
    assert_eq!(output.text(), "imported 1 row into t, 1 skipped\n");
    import(&shell, "t - --key k --family g", b"k,f:a\n1,z\n").await.text();
    assert_eq!(shell.ok("scan t").await, "1\tf:a\tx\n1\tg:a\ty\n1\tg:f:a\tz\n");
    let error = import(&shell, "t - --key k", b"k,a\n1,x\n").await.error();
    assert!(error.contains("a names none; choose one with --family"), "{error}");
}

#[tokio::test]
async fn a_table_comes_back_the_same_through_every_format() {
    let shell = with_table().await;
    let table = shell.client().await.table("t");
    let awkward = ["007", "1e5", "=1+1", "-5", " a,b;\t\"c\"\r\n", r"\x41", "Zoë", "null"];
    for (number, value) in awkward.into_iter().enumerate() {
        let row = Mutation::new(format!("{value}{number}")).put("f", "v", value);
        table
            .mutate(row.put("f", "row", "x").put("f", "f:v", "y").put("f", "", "z"))
            .await
            .unwrap();
    }
    table.put("sparse", "f", "other", "only").await.unwrap();

    let mut copies = 0;
    let mut check = async |file: &str, export: &str, import: &str| {
        copies += 1;
        shell.ok(format!("export t {file} -f {export}").trim_end()).await;
        shell.ok(&format!("table create copy{copies} f")).await;
        shell.ok(format!("import copy{copies} {file} --key row {import}").trim_end()).await;
        assert_eq!(
            shell.ok(&format!("scan copy{copies}")).await,
            shell.ok("scan t").await,
            "{file} {export}"
        );
    };
    check("t.csv", "--raw", "--skip-empty").await;
    check("t.TSV", "--raw", "--skip-empty --quotes double").await;
    table.put("sparse", "f", "empty", "").await.unwrap();
    check("t.jsonl", "", "").await;
    check("t.parquet", "", "").await;

    table.put(b"\xff\0", "f", "v", b"\x80\\").await.unwrap();
    check("t.parquet", "--raw", "").await;
    shell.fails("export t new.csv", r"a row's key: \xff\x00 is not UTF-8 text; --escapes").await;
    assert!(!shell.scratch().join("new.csv").exists());
    table.put("sparse", "f", b"\xfe", "binary").await.unwrap();
    check("t.jsonl", "-e", "-e").await;
    check("t.csv", "-e", "-e").await;

    let parquet = shell.cli("export t - --format parquet -e".split(' ')).await.bytes();
    assert_eq!(
        import(&shell, "t - --key row -e", &parquet).await.text(),
        "imported 10 rows into t\n"
    );
    let cut = import(&shell, "t - --key row", &parquet[..parquet.len() - 1]).await.error();
    assert!(cut.contains("not a readable Parquet file"), "{cut}");
}

#[tokio::test]
async fn an_export_is_safe_in_a_spreadsheet_and_spares_existing_files() {
    let shell = with_table().await;
    shell.ok("put t @a f:=sum=x f:n=-5 f:v==1+1").await;
    shell.ok("put t b f:+q=1").await;
    let output = shell.cli("export t - --key id".split(' ')).await;
    assert!(output.stderr.starts_with("note: put ' in 3 fields"), "{}", output.stderr);
    assert_eq!(output.text(), "\"id\",f:,'+q,n,v\n'@a,sum=x,,-5,'=1+1\nb,,1,,\n");
    assert_eq!(
        shell.ok("export t - --raw --column f:v --column f:n").await,
        "row,v,n\n@a,=1+1,-5\n"
    );
    assert_eq!(
        shell.ok("export t - --format jsonl --start b").await,
        "{\"row\":\"b\",\"+q\":\"1\"}\n"
    );

    assert_eq!(shell.ok("export t - --column f:n").await, "\"row\",n\n'@a,-5\n");
    assert_eq!(shell.ok("export t - --start c").await, "row\n");
    shell.ok("put t c f:n=5").await;
    assert_eq!(shell.ok("export t - --start c").await, "row,n\nc,5\n");

    assert_eq!(shell.ok("export t out.csv --limit 0").await, "exported 0 rows to out.csv\n");
    shell.fails("export t out.csv", "already exists").await;
    shell.fails("export absent out.csv -f", "absent").await;
    let log = fs::File::options().append(true).open(shell.scratch().join("out.csv")).unwrap();
    let mut appending = shell.command("export t /dev/stdout -f --limit 0 --key more".split(' '));
    assert!(appending.stdout(log).status().await.unwrap().success());
    shell.fails("export t out.xlsx", "choose a --format").await;
    assert_eq!(fs::read_to_string(shell.scratch().join("out.csv")).unwrap(), "row\nmore\n");
}
