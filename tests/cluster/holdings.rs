//! A cluster that holds some of everything, and a full account of what a cluster holds.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use basalt_client::{
    Alteration, Client, CreateOptions, DeleteRule, Family, Mutation, QuotaChange, Scan, Select,
    Table, TableOptions, XattrWrite,
};
use basalt_harness::Cluster;
use basalt_proto::master::TruncateRegion;
use futures::TryStreamExt;

use crate::attributes::pattern;

/// With this, the undo snapshot that `fill` leaves is described too.
pub const LASTING_UNDO: &str = "master.undo=1000y";
const FAR: Duration = Duration::from_hours(24 * 365);

/// Nothing in it expires.
pub async fn fill(cluster: &Cluster) {
    let client = cluster.client().await;
    let files = client.files();
    let layout = CreateOptions::new().block_size(1024).replication(2);
    let mut writer = files.create_with("/data/blocks", layout).await.unwrap();
    writer.write_bytes(pattern(5000).into()).await.unwrap();
    writer.close().await.unwrap();
    files.truncate("/data/blocks", 4000).await.unwrap();
    // The last two sort differently as paths and as names.
    for path in ["/data/empty", "/data/ünï cödé\n", "/data/deep/er/file", "/data/deep.txt"] {
        files.write(path, if path.ends_with("empty") { "" } else { path }).await.unwrap();
    }
    files.symlink("deep/er", "/data/link").await.unwrap();
    files.mkdir("/bare").await.unwrap();
    for path in ["/data", "/data/blocks"] {
        files.set_xattr(path, "user.kind", &b"\0\xff"[..], XattrWrite::Create).await.unwrap();
        files.set_owner(path, Some("alice"), Some("analysts")).await.unwrap();
    }
    files
        .set_quota("/data", QuotaChange::new().names(Some(50)).space(Some(1 << 40)))
        .await
        .unwrap();
    for line in [
        "fs setfacl -m user:bob:rwx,default:group:staff:r-x /data/deep",
        "fs setfacl -m user:bob:rw-,mask::r-- /data/blocks",
        "fs chmod 1777 /bare",
        "namespace create app",
        "table create app:off f",
        "put app:off r f:q=resting",
        "table disable app:off",
    ] {
        cluster.ok(line).await;
    }

    let families = [Family::new("f").with_max_versions(3), Family::new("g")];
    let table = client
        .create_table_with("t", families, TableOptions::new().split_at(["row10"]))
        .await
        .unwrap();
    for round in 0..4 {
        let put = |row| {
            Mutation::new(format!("row{row:02}")).put("f", "q", format!("{round}")).put(
                "g",
                [0, 255],
                "x",
            )
        };
        table.batch((0..30).map(put)).await.unwrap();
        table.flush().await.unwrap();
    }
    table.snapshot("before").await.unwrap();
    table.split_at("row20").await.unwrap();
    // What this pushes out stays out when the limit is raised again.
    let fewer = Alteration::new().change_family(Family::new("f").with_max_versions(2));
    table.alter(fewer).await.unwrap();
    cluster.ok("table alter t --change f --versions 5").await;
    table.delete("row03").await.unwrap();
    table.increment("counter", "g", "n", 41).await.unwrap();

    // Only their tombstones' rule hides the later puts.
    let family = Family::new("个人 data").with_delete_rule(DeleteRule::Timestamp);
    let replayed = client.create_table("replayed", [family.clone()]).await.unwrap();
    replayed.mutate(Mutation::new("a").at(200).delete_row()).await.unwrap();
    replayed.mutate(Mutation::new("b").at(100).delete_family_version(family.name())).await.unwrap();
    replayed.flush().await.unwrap();
    let late = |row| Mutation::new(row).at(100).put(family.name(), "q", "late");
    replayed.batch(["a", "b", "c"].map(late)).await.unwrap();

    let options = TableOptions::new().split_at(["m"]);
    let trimmed = client.create_table_with("trimmed", ["f"], options).await.unwrap();
    trimmed.batch(["a", "z"].map(|row| Mutation::new(row).put("f", "q", row))).await.unwrap();
    trimmed.compact().await.unwrap();
    let region = trimmed.locations().await.unwrap().regions[0].region;
    client.change(TruncateRegion { table: "trimmed".into(), region }).await.unwrap();
}

pub async fn describe(client: &Client) -> String {
    format!("{}{}", describe_files(client, "/").await, describe_tables(client).await)
}

pub async fn describe_files(client: &Client, top: &str) -> String {
    let (files, mut text, mut pending) = (client.files(), String::new(), vec![top.to_owned()]);
    while let Some(path) = pending.pop() {
        let (acl, totals) =
            (files.acl(&path).await.unwrap(), files.summarize(&path).await.unwrap());
        let (it, entries) = (acl.status(), acl.entries().iter().map(ToString::to_string));
        // The root is whoever's the superuser is.
        let owner = if path == "/" { "" } else { it.owner() };
        let times = [it.modified(), it.accessed()]
            .map(|time| time.duration_since(std::time::UNIX_EPOCH).unwrap().as_millis());
        let facts = (
            it.mode(),
            it.replication(),
            it.block_size(),
            it.link_target(),
            totals.name_quota,
            totals.space_quota,
        );
        let xattrs = files.xattrs(&path).await.unwrap();
        write!(
            text,
            "{path:?} {owner}:{} {times:?} {facts:?} {} {xattrs:?}",
            it.group(),
            Vec::from_iter(entries).join(",")
        )
        .unwrap();
        if it.is_file() {
            let bytes = files.read(&path).await.unwrap();
            let sum = bytes
                .iter()
                .fold(0_u64, |sum, &byte| sum.wrapping_mul(257).wrapping_add(byte.into()));
            write!(text, " {} {sum:x}", bytes.len()).unwrap();
        } else if it.is_dir() {
            pending.extend(
                files
                    .list(&path)
                    .map_ok(|it| it.path().to_owned())
                    .try_collect::<Vec<_>>()
                    .await
                    .unwrap(),
            );
        }
        text.push('\n');
    }
    text
}

pub async fn describe_tables(client: &Client) -> String {
    let mut text = format!("{:?}\n", client.list_namespaces().await.unwrap());
    for schema in client.list_tables().await.unwrap() {
        let table = client.table(schema.name());
        let families =
            schema.families().into_iter().map(|it| (it.name().to_owned(), it.max_versions()));
        let starts = table
            .regions()
            .await
            .unwrap()
            .into_iter()
            .map(|it| it.start().escape_ascii().to_string());
        let grants = schema.grants().into_iter().map(|it| format!("{}={}", it.grantee, it.rights));
        let facts = (
            schema.is_enabled(),
            Vec::from_iter(families),
            Vec::from_iter(starts),
            Vec::from_iter(grants),
        );
        writeln!(text, "table {} {facts:?}", schema.name()).unwrap();
        table.enable().await.unwrap();
        text += &rows(&table).await;
        if !schema.is_enabled() {
            table.disable().await.unwrap();
        }
    }
    // Those that this test's own changes leave are no part of what is compared.
    let mut snapshots = client.list_snapshots().await.unwrap();
    snapshots.retain(|snapshot| snapshot.expires().is_none_or(|it| it > SystemTime::now() + FAR));
    for snapshot in snapshots {
        let taken = snapshot.taken().duration_since(std::time::UNIX_EPOCH).unwrap().as_millis();
        writeln!(text, "snapshot {} of {} at {taken}", snapshot.name(), snapshot.schema().name())
            .unwrap();
        text += &rows(&client.clone_snapshot(snapshot.name(), "peek").await.unwrap()).await;
        client.without_undo().drop_table("peek").await.unwrap();
    }
    text
}

async fn rows(table: &Table) -> String {
    let rows = table.scan(Scan::all().select(Select::all().versions(100))).map_ok(|row| {
        let cells = row.cells().map(|it| {
            format!(
                " {}:{}@{}={}",
                it.family(),
                it.qualifier().escape_ascii(),
                it.timestamp(),
                it.value().escape_ascii()
            )
        });
        format!("  {}{}\n", row.key().escape_ascii(), cells.collect::<String>())
    });
    rows.try_collect().await.unwrap()
}
