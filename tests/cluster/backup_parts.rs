//! Restoring one path or one table into a live cluster.

use basalt_client::Rights;
use basalt_harness::{Cluster, eventually};
use futures::TryStreamExt;

use crate::backup::{chunks, holding_up_a_read, secure, shelf};
use crate::holdings::{describe_files, fill};
use crate::quorum::assert_says;

async fn top_names(cluster: &Cluster) -> Vec<String> {
    let listing = cluster.client().await.files().list("/");
    listing.map_ok(|entry| entry.name().to_owned()).try_collect().await.unwrap()
}

#[tokio::test]
async fn a_path_comes_back_as_it_was_and_replaces_nothing_unless_asked() {
    let cluster = Cluster::start(1).await;
    fill(&cluster).await;
    let (client, shelf) = (cluster.client().await, shelf(&cluster));
    let (files, restore) = (client.files(), |rest: &str| format!("restore {shelf} --path {rest}"));
    let (data, deep) =
        (describe_files(&client, "/data").await, describe_files(&client, "/data/deep").await);
    cluster.ok(&format!("backup {shelf}")).await;
    cluster.ok("fs setfacl -m default:user:eve:rwx /").await;
    for (rest, cause) in [
        ("/data", "/data already exists; -f"),
        ("/data/blocks --to /data/empty", "/data/empty already exists"),
        ("/dat", "nothing at /dat"),
        ("/data --to /no/where", "/no does not exist"),
        ("data", "must start with /"),
        ("/ -f", "cannot be replaced"),
    ] {
        cluster.fails(&restore(rest), cause).await;
    }
    cluster.ok(&restore("/data/ --to /copy")).await;
    assert_eq!(describe_files(&client, "/copy").await.replace("\"/copy", "\"/data"), data);

    // Its parents come back with their permissions, and without their other entries.
    files.remove_all("/data/deep").await.unwrap();
    files.remove("/data/deep.txt").await.unwrap();
    cluster.ok(&restore("/data/deep/er/file")).await;
    assert_eq!(describe_files(&client, "/data/deep").await, deep);
    assert!(files.stat("/data/deep.txt").await.is_err());

    files.write("/copy/newer", "not in the backup").await.unwrap();
    let told = cluster.ok(&restore("/data/deep --to /copy -f")).await;
    assert_eq!(describe_files(&client, "/copy").await.replace("\"/copy", "\"/data/deep"), deep);
    let trashed = told.split_once("is at ").unwrap().1.trim_end_matches(".\n");
    assert_eq!(files.read(&format!("{trashed}/newer")).await.unwrap(), "not in the backup");

    // What cannot take the name leaves the old file there.
    files.write("/tight/file", "old").await.unwrap();
    files.set_quota("/tight", basalt_client::QuotaChange::new().names(Some(2))).await.unwrap();
    cluster.fails(&restore("/data --to /tight/file -f"), "quota").await;
    assert_eq!(files.read("/tight/file").await.unwrap(), "old");
    assert!(top_names(&cluster).await.iter().all(|name| !name.starts_with(".basalt")));
}

#[tokio::test]
async fn a_path_is_verified_first_appears_only_whole_and_can_be_restored_again_after_a_kill() {
    let cluster = Cluster::start(1).await;
    let (files, shelf) = (cluster.client().await.files(), shelf(&cluster));
    let paths = Vec::from_iter((0..60).map(|number| format!("/tree/{}/{number}", number % 5)));
    for path in &paths {
        files.write(path, "same").await.unwrap();
    }
    cluster.ok(&format!("backup {shelf}")).await;
    let intrude = async { files.write("/taken", "mine").await.unwrap() };
    let late = format!("restore {shelf} --path {} --to /taken", paths[0]);
    holding_up_a_read(&shelf, cluster.fails(&late, "already exists"), intrude).await;
    assert_eq!(files.read("/taken").await.unwrap(), "mine");

    cluster.ok(&format!("backup {shelf}")).await;
    let chunk = chunks(&shelf).into_iter().find(|it| std::fs::read(it).unwrap() == b"mine");
    std::fs::write(chunk.unwrap(), "MINE").unwrap();
    cluster.fails(&format!("restore {shelf} --path /taken -f"), "nothing has been restored").await;

    files.remove_all("/tree").await.unwrap();
    let restore = ["restore", &shelf, "--path", "/tree", "-f"];
    let mut killed = cluster.command(restore).spawn().unwrap();
    let has_begun = async || (files.summarize("/").await.unwrap().length > 4).then_some(());
    eventually("it has written something", has_begun).await;
    killed.kill().await.unwrap();
    assert!(files.summarize("/tree").await.ok().is_none_or(|tree| tree.files == 60));
    cluster.cli(restore).await.text();
    assert_eq!(files.summarize("/tree").await.unwrap().length, 60 * 4);
    assert!(top_names(&cluster).await.iter().all(|name| !name.starts_with(".basalt")));
}

#[tokio::test]
async fn a_table_comes_back_beside_the_live_one_or_in_its_place_with_a_way_back() {
    let cluster = secure().await;
    fill(&cluster).await;
    let (client, shelf) = (cluster.client().await, shelf(&cluster));
    let (table, restore) =
        (client.table("t"), |rest: &str| format!("restore {shelf} --table {rest}"));
    table.grant("alice", Rights::READ).await.unwrap();
    let then = cluster.ok("scan t").await;
    cluster.ok(&format!("backup {shelf}")).await;
    table.revoke("alice", Rights::READ).await.unwrap();
    table.delete("row05").await.unwrap();
    let (now, snapshots) = (cluster.ok("scan t").await, cluster.ok("snapshot list").await);
    for (rest, cause) in [
        ("t", "t already exists; -f"),
        ("u", "has no table u"),
        ("t --to a/b", "not a table's name"),
    ] {
        cluster.fails(&restore(rest), cause).await;
    }

    let mut killed = cluster.command(restore("t --to old:t").split(' ')).spawn().unwrap();
    let has_begun = async || {
        let is_staged = top_names(&cluster).await.iter().any(|name| name.starts_with(".basalt"));
        (is_staged || client.table("old:t").schema().await.is_ok()).then_some(())
    };
    eventually("it has begun", has_begun).await;
    killed.kill().await.unwrap();
    let again = cluster.cli(restore("t --to old:t").split(' ')).await;
    assert!(again.status.success() || again.stderr.contains("exists"), "{}", again.stderr);
    assert_eq!(cluster.ok("scan old:t").await, then);
    assert_eq!(cluster.ok("snapshot list").await, snapshots);

    let copied = cluster.cli(restore("default:t --to copy").split(' ')).await;
    assert_says(&copied.stderr, "basalt table grant copy alice read");
    let told = cluster.ok(&restore("t -f")).await;
    assert_eq!(cluster.ok("scan t").await, then);
    let alice = cluster.client_as("alice").await;
    for name in ["t", "copy"] {
        assert!(alice.table(name).get("row05").await.is_err());
        // A delete hides only what came before it, so the old cells must count as earlier.
        client.table(name).delete("row05").await.unwrap();
        assert_eq!(cluster.ok(&format!("scan {name}")).await, now);
    }
    table.put("row05", "f", "q", "lost again").await.unwrap();
    cluster.ok(told.split_once("to undo: basalt ").unwrap().1.trim_end()).await;
    assert_eq!(cluster.ok("scan t").await, now);
}
