//! The shell's filters and times.

use std::time::{SystemTime, UNIX_EPOCH};

use basalt_client::Mutation;
use basalt_harness::{Cluster, Output};

const CONSENTS: &str = "SingleColumnValueFilter('f', 'consent', =, 'binary:yes')";

async fn with_filter(shell: &Cluster, line: &str, filter: &str) -> Output {
    shell.cli(line.split(' ').chain([filter])).await
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

#[tokio::test]
async fn a_filter_sees_the_whole_row() {
    let shell = Cluster::start(1).await;
    shell.ok("table create t f g").await;
    for (row, consent, city) in
        [("ann", "yes", "Oslo"), ("bob", "no", "Rome"), ("eve", "no", "Oslo")]
    {
        shell.ok(&format!("put t {row} f:consent={consent} g:city={city} --at 1")).await;
        shell.ok(&format!("put t {row} f:mail={row}@example.org")).await;
    }
    let export = with_filter(&shell, "export t - --column f:mail --filter", CONSENTS).await.text();
    assert_eq!(Vec::from_iter(export.lines()), ["row,f:mail", "ann,ann@example.org"]);

    let mail = "QualifierFilter(=, 'binary:mail')";
    for (line, filter) in [
        ("scan t --since 1h --filter", CONSENTS.into()),
        ("scan t --reverse --column f:mail --filter", CONSENTS.into()),
        ("scan t --filter", format!("{mail} AND {CONSENTS}")),
        ("scan t --filter", format!("{CONSENTS} AND {mail}")),
        ("scan t --column f:mail --filter", format!("FirstKeyOnlyFilter() AND {CONSENTS}")),
        ("scan t --column f:mail --filter", "SKIP ValueFilter(!=, 'binary:no')".into()),
    ] {
        let found = with_filter(&shell, line, &filter).await.text();
        assert_eq!(found, "ann\tf:mail\tann@example.org\n", "{line} {filter}");
    }
    let either = format!("{CONSENTS} OR ValueFilter(=, 'binary:Rome')");
    let found = with_filter(&shell, "scan t --column g --filter", &either).await.text();
    assert_eq!(found, "ann\tg:city\tOslo\nbob\tg:city\tRome\n");
    assert_eq!(with_filter(&shell, "count t --filter", CONSENTS).await.text(), "1\n");
    assert_eq!(shell.ok("count t --start b").await, "2\n");
    let mistyped = with_filter(&shell, "scan t --filter", &CONSENTS.replace("'f'", "'F'")).await;
    assert!(mistyped.error().contains("no family F"));
}

#[tokio::test]
async fn a_filter_sees_only_the_versions_that_are_read() {
    let shell = Cluster::start(1).await;
    for line in [
        "table create t f --versions 3",
        "put t r f:state=open --at 1",
        "put t r f:state=closed --at 2",
    ] {
        shell.ok(line).await;
    }
    let is_open = "ValueFilter(=, 'binary:open')";
    assert_eq!(with_filter(&shell, "export t - --format jsonl --filter", is_open).await.text(), "");
    let refusal = with_filter(&shell, "put t r f:owner=ann --if-filter", is_open).await.error();
    assert!(refusal.contains("does not hold"));
    assert_eq!(
        with_filter(&shell, "scan t --versions 2 --filter", is_open).await.text(),
        "r\tf:state\t1\topen\n"
    );
    assert_eq!(
        with_filter(&shell, "scan t --before 2 --filter", is_open).await.text(),
        "r\tf:state\topen\n"
    );

    for (row, amount) in [("a", "9"), ("b", "10.5"), ("c", "-20"), ("d", "many"), ("e", "1e2")] {
        shell.ok(&format!("put t {row} f:amount={amount}")).await;
    }
    shell.ok("incr t n f:amount 500").await;
    let counted = with_filter(&shell, "count t --filter", "ValueFilter(>, 'number:499')").await;
    assert_eq!(counted.text(), "1\n");
    shell.ok("delete t n").await;
    let large = with_filter(&shell, "scan t --filter", "ValueFilter(>, 'number:10')").await.text();
    assert_eq!(large, "b\tf:amount\t10.5\ne\tf:amount\t1e2\n");
}

#[tokio::test]
async fn a_timestamp_in_another_unit_is_refused() {
    let shell = Cluster::start(1).await;
    shell.ok("table create t f --ttl 30d").await;
    let second = now_ms() / 1000;
    shell.fails(&format!("put t r f:q=1 --at {second}000000"), &format!("is {second}000 ")).await;
    shell.fails(&format!("put t r f:q=1 --at {second}"), "looks like seconds").await;
    shell.fails(&format!("scan t --since {second}"), "looks like seconds").await;

    shell.fails("put t r f:q=1 --at 31d", "has expired").await;
    shell.fails("put t r f:q=1 --at 2h --ttl 1h", "has expired").await;

    shell.ok("put t old f:q=1 --at 2h").await;
    shell.ok("put t new f:q=1").await;
    assert_eq!(shell.ok("scan t --since 1h").await, "new\tf:q\t1\n");
    assert_eq!(shell.ok("scan t --since 2020-01-01T00:00:00Z --before 1h").await, "old\tf:q\t1\n");
}

#[tokio::test]
async fn a_put_or_a_delete_takes_effect_over_a_cell_from_the_future() {
    let shell = Cluster::start(1).await;
    let table = shell.client().await.create_table("t", ["f"]).await.unwrap();
    let mistake = Mutation::new("r").at(now_ms() * 1000).put("f", "a", "old").put("f", "b", "old");
    table.mutate(mistake).await.unwrap();
    shell.fails("put t r f:a=new --ttl 1h", "from the future").await;
    shell.ok("put t r f:a=new f:c=new").await;
    assert_eq!(shell.ok("get t r").await, "r\tf:a\tnew\nr\tf:b\told\nr\tf:c\tnew\n");
    assert_eq!(shell.ok(&format!("get t r --before {}", now_ms() + 9000)).await, "r\tf:c\tnew\n");
    shell.ok("delete t r f:a").await;
    assert_eq!(shell.ok("get t r").await, "r\tf:b\told\nr\tf:c\tnew\n");
    shell.ok("delete t r").await;
    assert_eq!(shell.ok("scan t").await, "");
}

#[tokio::test]
async fn json_has_no_control_that_a_terminal_obeys() {
    let shell = Cluster::start(1).await;
    let (client, text) = (shell.client().await, "a\u{9b}31m\u{7f}\u{85}é");
    client.create_table("t", ["f"]).await.unwrap().put(text, "f", text, text).await.unwrap();
    client.files().write(&format!("/{text}"), "").await.unwrap();
    for line in ["scan t --json", "fs ls / --json", "export t - --format jsonl"] {
        let printed = shell.ok(line).await;
        assert!(!printed.trim_end().contains(char::is_control), "{line}: {printed:?}");
        let parsed: serde_json::Value = serde_json::from_str(&printed).unwrap();
        assert!(parsed.to_string().contains(text), "{line}: {printed}");
    }
}
