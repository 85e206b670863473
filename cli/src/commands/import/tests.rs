//! Reading, from text to rows.

use std::io::{self, Cursor, Read};

use anyhow::Result;
use encoding_rs::{SHIFT_JIS, UTF_8, UTF_16LE, WINDOWS_1252};

use super::rules::{RuleArgs, Rules};
use super::source::Source;
use crate::commands::arguments::Spelling;
use crate::commands::text::Plain;

/// Each row as `key name=value ...`, and then the error if there is one; and the notes. The table has
/// the one family `f`.
fn import(source: Result<Source>, key: &str, arguments: RuleArgs) -> (Vec<String>, Vec<String>) {
    let (mut lines, mut rules) =
        (Vec::new(), Rules::new(arguments, "t", vec!["f".into()]).unwrap());
    let shown = |bytes: &[u8]| str::from_utf8(bytes).map_or(Plain(bytes).to_string(), String::from);
    let notes = source.and_then(|source| {
        let notes = source.read(key, &mut |row| {
            if let Some((key, cells)) = rules.apply(&row)? {
                let cells = cells
                    .iter()
                    .map(|it| format!(" {}={}", shown(&it.qualifier), shown(&it.value)));
                lines.push(shown(&key) + &cells.collect::<String>());
            }
            Ok(())
        })?;
        Ok([notes, rules.report("line")?].concat())
    });
    lines.extend(notes.as_ref().err().map(|error| format!("{error:#}")));
    (lines, notes.unwrap_or_default())
}

fn source(text: impl AsRef<[u8]>) -> Result<Source> {
    Source::text(Cursor::new(text.as_ref().to_vec()), None, UTF_8)
}

fn read_with(input: impl Read + 'static, key: &str, key_separator: Option<char>) -> Vec<String> {
    import(Source::text(input, None, UTF_8), key, RuleArgs { key_separator, ..RuleArgs::default() })
        .0
}

fn read(text: impl AsRef<[u8]>, key: &str) -> Vec<String> {
    import(source(text), key, RuleArgs::default()).0
}

fn notes(text: &str) -> Vec<String> {
    import(source(text), "id", RuleArgs::default()).1
}

#[track_caller]
fn assert_stops(text: impl AsRef<[u8]>, key: &str, rows: usize, cause: &str) {
    let lines = read(text, key);
    assert!(lines.len() == rows + 1 && lines[rows].starts_with(cause), "{lines:?}");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let saved = [
        "id,name,note\n1,Zoë,\"a,b;c\"\n2,Bo,\n",
        "id,name,note\n1,Zoë,\"a,b;c\"\n2,Bo,",
        "\u{feff}\"id\",\"name\",\"note\"\r\n\"1\",\"Zoë\",\"a,b;c\"\r\n\"2\",\"Bo\",\"\"\r\n",
        "id,name,note\r1,Zoë,\"a,b;c\"\r2,Bo,\r",
        "id;name;note\n1;Zoë;\"a,b;c\"\n2;Bo;\n",
        "id\tname\tnote\n1\tZoë\ta,b;c\n2\tBo\t\n",
        "id|name|note\n1|Zoë|a,b;c\n2|Bo|\n",
        "\u{feff}sep=:\r\nid:name:note\r\n1:Zoë:a,b;c\r\n2:Bo:\r\n",
        "\n,,\nid,name,note\n\n1,Zoë,\"a,b;c\"\n,,\n  \n2,Bo,\n\"\",\"\"\n\n",
        "\"Our\" people, 2024\n\nid,name,note\n1,Zoë,\"a,b;c\"\n2,Bo,\n",
        "ID;;\nid;name;note\n1;Zoë;\"a,b;c\"\n2;Bo;\n",
        "# columns, id, name, note\nid,name,note\n1,Zoë,\"a,b;c\"\n2,Bo,\n",
        " ID , name,note \n1,Zoë,\"a,b;c\"\n2,Bo,\n",
        "{\"id\":1,\"name\":\"Zo\\u00eb\",\"note\":\"a,b;c\"}\n{\"name\":\"Bo\",\"id\":\"2\",\"note\":\"\"}",
        "\u{feff}\r\n { \"ID\": 1, \"name\": \"Zoë\", \"note\": \"a,b;c\" }\r\n{}\r\n{\"Id\":2,\"name\":\"Bo\",\"note\":\"\"}\r\n",
        "id,f:name,f:note\n1,Zoë,\"a,b;c\"\n2,Bo,\n",
        ",id,name,note,,\n,1,Zoë,\"a,b;c\",,\n,2,Bo,\n",
    ];
    for text in saved {
        assert_eq!(read(text, "id"), ["1 name=Zoë note=a,b;c", "2 name=Bo note="], "{text:?}");
    }
}

#[test]
fn values_stay_as_typed() {
    let text = "id,v\n007, 1.50 \n#2,NA\n 3,\"say \"\"hi\"\"\r\nbye\"\n4,5'11\"\nid,x\n";
    let rows = ["007 v= 1.50 ", "#2 v=NA", " 3 v=say \"hi\"\r\nbye", "4 v=5'11\"", "id v=x"];
    assert_eq!(read(text, "id"), rows);
    assert_eq!(read("#,Name\n1,name\n", "Name"), ["name #=1"]);
}

#[test]
fn skipped_titles_and_kept_spaces_are_pointed_out() {
    assert!(notes("sep=;\n\nid;v\n").is_empty());
    assert_eq!(notes("Title\n\nid,v\n"), ["skipped 1 line above the header"]);
    assert!(notes("id, a, b\n")[0].starts_with("spaces follow the header's separators"));
}

#[test]
fn a_key_of_several_columns_is_joined_and_its_parts_are_kept() {
    assert_eq!(read("a;b;c\n1;2;3\n;2;\n", "B, a"), ["2,1 a=1 b=2 c=3", "2, a= b=2 c="]);
    assert_eq!(read("a,b\n1,2\n", "a,b"), ["1,2 a=1 b=2"]);
    assert_eq!(read("\"a,b\",c\n1,2\n", "a,b"), ["1 c=2"]);

    let text = "a;b\n1,5;2\n";
    assert_stops(text, "a,b", 0, "line 2: a has a ',', which joins");
    assert_eq!(read_with(text.as_bytes(), "a,b", Some('/')), ["1,5/2 a=1,5 b=2"]);
    assert!(read_with(text.as_bytes(), "a", Some('/'))[0].contains("--key-separator needs"));
}

#[test]
fn a_bad_row_stops_it_with_its_line() {
    let long_key = "k".repeat(40_000) + ",x";
    let rows = [
        ("2", "line 5 has 1 field, but the header has 2"),
        ("2,x,", "line 5 has 3 fields, but the header has 2"),
        ("2,\"x", "line 5: the quote that opens field 2 is not closed"),
        ("2,\"x\n3,\"y\"", "line 5: the quote that opens field 2 is not closed"),
        ("\"2\"x,y", "line 5: the quote that opens field 1 is not closed"),
        ("\"", "line 5: the quote that opens field 1 is not closed"),
        ("\u{feff}id,v", "line 5 repeats the header"),
        (&long_key, "line 5: a row key of 40000 bytes is over the limit"),
    ];
    for (row, cause) in rows {
        for ending in ["\n", "\r\n", "\r"] {
            let text = format!("id,v\n1,\"two\nlines\"\n\n{row}\n").replace('\n', ending);
            assert_stops(text, "id", 1, cause);
        }
    }
    assert_stops(",id,v\n0,1,2\n", "id", 0, "line 2 has a value in column 1, which has no name");
}

#[test]
fn a_bad_header_is_named() {
    assert_stops("\n\n", "id", 0, "it is empty");
    assert_stops("Title\na;b\n1;2\n", "id", 0, r#"there is no column id; line 2 has "a", "b""#);
    assert_stops("a,b\n1,2\n", "a,c", 0, "there is no column c;");
    assert_stops("a,b\n1,2\n", "a,A", 0, "--key names A twice");
    assert_stops("a,b\n1,2\n", "a,", 0, "--key has an empty column name");
    assert_stops("id,v, v\n", "id", 0, "line 1 names two columns v");
    assert_stops("ID,Id,v\n", "id", 0, "--key id could mean ID or Id");
    assert_stops("id\n1\n", "id", 0, "line 1 has no column but the key");
    assert_stops("a,b\n1,x\n2,id\n3,y\n", "id", 0, "line 1 looks like the header, but only line 3");
}

#[test]
fn text_that_is_not_utf8_is_refused_with_its_line() {
    assert_stops(b"id,v\n1,a\n2,\"b\ncaf\xe9\"\n", "id", 1, "line 4 is not UTF-8");
    assert_stops(b"id,caf\xe9\n1,a\n", "id", 0, "line 1 is not UTF-8");
    let utf16: Vec<_> = "\u{feff}id,v\n1,a\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_stops(&utf16, "id", 0, "line 1 is not UTF-8");
    assert_stops(&utf16[2..], "id", 0, "line 1 is not UTF-8");
}

#[test]
fn sizes_are_bounded() {
    let field = b"id,v\n1,".chain(io::repeat(b'x').take((10 << 20) + 1));
    assert_eq!(
        read_with(field, "id", None),
        ["line 2: v has 10485761 bytes, over the limit of 10485760"]
    );
    let endless = b"id,v\n\n1,\"".chain(io::repeat(b'x'));
    assert!(read_with(endless, "id", None)[0].starts_with("line 3 starts a row of over 30 MiB"));
}

#[test]
fn rows_are_whole_across_buffers() {
    let row = |number: usize| format!("{number},\"é{}\"\r\n", "x".repeat(number % 200));
    let text = "id,v\r\n".to_owned() + &(0..12_000).map(row).collect::<String>() + "bad";
    let lines = read(text, "id");
    assert!((0..12_000).all(|n| lines[n] == format!("{n} v=é{}", "x".repeat(n % 200))));
    assert!(lines[12_000].starts_with("line 12002 has 1 field"));
}

#[test]
fn rows_with_no_key_or_no_value_are_counted() {
    let text = "id,v\n1,a\n ,b\n2,c\n,d\n";
    assert_eq!(read(text, "id"), ["1 v=a", "2 v=c"]);
    assert_eq!(notes(text), ["skipped 2 rows with an empty key, first on line 3"]);
    let objects =
        [r#"{"v":1}"#, r#"{"id":null,"v":1}"#, r#"{"id":1,"v":null}"#, r#"{"id":2,"v":2}"#];
    let skipped = [
        "2 rows with an empty key, first on line 1",
        "1 row with a key and no value, first on line 3",
    ];
    assert_eq!(notes(&objects.join("\n")), skipped.map(|rows| format!("skipped {rows}")));
    assert_stops("id,v\n,a\n", "id", 0, "the key is empty in every row");
    let sparse = RuleArgs { skip_empty: true, ..RuleArgs::default() };
    assert_eq!(import(source("id,a,b\n1,,x\n"), "id", sparse).0, ["1 b=x"]);
}

#[test]
fn json_values_stay_as_typed() {
    let object = r#"{"id":1e5,"a":1.10,"b":123456789012345678901234567890,"c":[1, {"d": -0}],"e":true,"n":null}"#;
    assert_eq!(
        read(object, "id"),
        [r#"1e5 a=1.10 b=123456789012345678901234567890 c=[1, {"d": -0}] e=true"#]
    );
    let deep = format!(r#"{{"id":1,"v":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(read(deep, "id")[0].len(), 200_004);
}

#[test]
fn a_bad_json_line_stops_it() {
    for (line, cause) in [
        (r#"{"id":2,"v":007}"#, "line 3 is not a JSON object: invalid number"),
        (r#"{"id":2,"v":"x"#, "line 3 is not a JSON object: EOF"),
        (r#"{"id":2,"v":"\ud800"}"#, "line 3 is not a JSON object"),
        (r#"{"id":2,"v":1}{"id":3,"v":1}"#, "line 3 is not a JSON object: trailing characters"),
        (r#"{"id":2,"v":1,"v":2}"#, "line 3 names two columns v"),
        (r#"{"id":2,"v":1,"f:v":2}"#, "line 3: two columns mean f:v"),
        (
            r#"{"id":"é","v":NaN}"#,
            r#"line 3 is not a JSON object: expected value; it stops at "NaN}""#,
        ),
        (r#"{"id":2,"a:b":1,"f:a:b":2}"#, "line 3: two columns mean f:a:b"),
        ("7", "line 3 is not a JSON object"),
    ] {
        assert_stops(format!("{{\"id\":1,\"v\":1}}\n\n{line}\n"), "id", 1, cause);
    }
    assert_stops(r#"{"a":1,"v":1}"#, "id", 0, r#"there is no column id; line 1 has "a", "v""#);
    assert_stops(r#"{"a":1,"v":1}"#, "a,b", 0, "there is no column b; line 1 has");
    assert!(read("[\n {\"id\": 1}\n]", "id")[0].ends_with("use `jq -c '.[]'`"));
    let endless = br#"{"id":""#.chain(io::repeat(b'x'));
    assert_eq!(read_with(endless, "id", None), ["line 1 has over 30 MiB"]);
}

#[test]
fn a_named_encoding_is_decoded_and_must_fit() {
    let read = |bytes: &[u8], encoding| {
        import(Source::text(Cursor::new(bytes.to_vec()), None, encoding), "id", RuleArgs::default())
            .0
    };
    assert_eq!(read(b"id,v\n1,caf\xe9 \x80\n", WINDOWS_1252), ["1 v=café €"]);
    let text = "\u{feff}id\tv\r\n1\tcafé\r\n".encode_utf16();
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(read(&Vec::from_iter(text.clone().flat_map(order)), UTF_16LE), ["1 v=café"]);
    }
    assert_eq!(
        read(b"id,v\n1,\x93\xfa\n2,\x93\n", SHIFT_JIS),
        ["1 v=日", "line 3 is not Shift_JIS text"]
    );
}

#[test]
fn escapes_are_read_only_when_asked_for() {
    let text = r"id,\xfe".to_owned() + "\n" + r"\xff,a\\b";
    assert_eq!(read(&text, "id"), [r"\xff \xfe=a\\b"]);
    let escapes = || RuleArgs { spelling: Spelling { escapes: true }, ..RuleArgs::default() };
    assert_eq!(import(source("id,\\x71\n\\x41,a\\\\b"), "id", escapes()).0, [r"A q=a\b"]);
    assert!(
        import(source("id,v\n1,C:\\temp"), "id", escapes()).0[0]
            .starts_with(r"line 2: a \ in C:\temp")
    );
}
