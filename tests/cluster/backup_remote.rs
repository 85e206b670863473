//! Backups in another Basalt. `tests/interop/test_s3_backups.py` covers S3.

use std::time::{Duration, SystemTime};

use basalt_backup::{Access, Address, Options, Repository};
use basalt_client::FileSystem;
use basalt_harness::{Cluster, eventually};
use futures::TryStreamExt;
use tokio_util::sync::CancellationToken;

use crate::attributes::pattern;
use crate::backup::secure;
use crate::holdings::{describe, fill};
use crate::quorum::assert_says;

async fn paths(files: &FileSystem, directory: &str) -> Vec<String> {
    files.list(directory).map_ok(|it| it.path().to_owned()).try_collect().await.unwrap()
}

#[tokio::test]
async fn another_cluster_keeps_lists_checks_prunes_and_gives_back_backups() {
    let (source, vault, target) = tokio::join!(Cluster::start(1), secure(), Cluster::start(1));
    fill(&source).await;
    let (client, kept) = (source.client().await, vault.client().await.files());
    let (files, url) = (client.files(), format!("basalt://{}/offsite", vault.hosts()));
    let place = format!("{url} --backup-cert {}", vault.authority().user("admin").display());
    source.fails(&format!("backup {url}"), "cannot reach basalt://").await;
    source
        .fails(&format!("backup basalt://{}/self", source.hosts()), "is in the cluster that")
        .await;
    source.fails(&format!("backup {place} --list"), "holds no backups").await;
    kept.write("/occupied/file", "").await.unwrap();
    source.fails(&format!("backup {}", place.replace("offsite", "occupied")), "is not empty").await;

    files.write("/large", pattern(5 << 20)).await.unwrap();
    source.ok("table compact t").await;
    source.ok(&format!("backup {place}")).await;
    assert_eq!(kept.stat("/offsite/chunks").await.unwrap().mode(), 0o700);
    files.rename("/large", "/renamed").await.unwrap();
    files.write("/new", "precious").await.unwrap();
    assert!(source.ok(&format!("backup {place}")).await.ends_with("It added 8 B.\n"));
    assert_eq!(source.ok(&format!("backup {place} --list")).await.lines().count(), 2);
    source.ok(&format!("restore {place} --number 1 --path /large")).await;
    assert!(files.read("/large").await.unwrap() == pattern(5 << 20));

    for path in ["/large", "/renamed"] {
        files.remove(path).await.unwrap();
    }
    source.ok(&format!("backup {place} --quick --keep 1")).await;
    assert!(kept.summarize("/offsite").await.unwrap().length < 1 << 20);
    assert!(source.ok(&format!("backup {place} --check")).await.ends_with("Verified 1 backup.\n"));
    target.fails(&format!("restore {place} --number 2"), "has no backup 2").await;

    for directory in paths(&kept, "/offsite/chunks").await {
        for chunk in paths(&kept, &directory).await {
            if kept.read(&chunk).await.unwrap() == "precious" {
                kept.write(&chunk, "Precious").await.unwrap();
            }
        }
    }
    source.fails(&format!("backup {place} --check"), "in /new: basalt://").await;
    source.ok(&format!("backup {place}")).await;
    target.ok(&format!("restore {place} --number 3")).await;
    assert_eq!(describe(&target.client().await).await, describe(&client).await);
    assert_eq!(paths(&kept, "/offsite/locks").await, [""; 0]);

    // A copy of either kind of place opens as the other.
    target.ok("backup local").await;
    vault.ok(&format!("fs put -r {}/local /copy", target.scratch().display())).await;
    target.ok(&format!("backup {} --check", place.replace("offsite", "copy"))).await;
    vault.ok("fs get -r /offsite copy").await;
    assert!(vault.ok("backup copy --check").await.ends_with("Verified 2 backups.\n"));
}

#[tokio::test]
async fn a_run_whose_lock_has_lapsed_can_harm_no_other() {
    let (source, vault) = tokio::join!(Cluster::start(1), Cluster::start(1));
    let (client, other) = (source.client().await, vault.client().await);
    let (files, kept) = (client.files(), other.files());
    let name = format!("basalt://{}/offsite", vault.hosts());
    let back_up = format!("backup {name} --keep 1");
    files.write("/file", "first").await.unwrap();
    source.ok(&back_up).await;

    let address =
        Address::Basalt { client: other.into(), path: "/offsite".into(), name: name.clone() };
    let reader = Repository::open(&address, Access::Read).await.unwrap();
    source.ok(&format!("backup {name} --list")).await;
    source.fails(&back_up, "is in use").await;
    reader.close().await;

    let paused = Repository::open(&address, Access::Add).await.unwrap();
    source.fails(&format!("restore {name} --path /file -f"), "is in use").await;
    // Its lock is made old, as if it had been frozen. A renewal may undo that.
    let overtake = async || {
        for lock in paths(&kept, "/offsite/locks").await {
            let long_ago = SystemTime::now() - Duration::from_hours(1);
            kept.set_times(&lock, Some(long_ago), None).await.unwrap();
        }
        let ended = source.cli(back_up.split(' ')).await;
        assert!(ended.status.success() || ended.stderr.contains("is in use"), "{}", ended.stderr);
        ended.status.success()
    };
    for contents in ["second", "third"] {
        files.write("/file", contents).await.unwrap();
        eventually("another run gets in", async || overtake().await.then_some(())).await;
    }

    // Its number has been taken and freed again, and the chunks that it knew of are gone.
    let options = Options { is_quick: true, skips_unreadable: false };
    let made = basalt_backup::back_up(&client, &paused, options, &CancellationToken::new()).await;
    assert_says(&made.unwrap_err().to_string(), "another run has added a backup");
    // This stands for a chunk of a run that is under way while this one prunes.
    let pending = format!("/offsite/chunks/00/{}-4", "0".repeat(64));
    kept.write(&pending, "").await.unwrap();
    paused.prune(client.cluster(), 1).await.unwrap();
    paused.close().await;
    kept.stat(&pending).await.unwrap();
    assert!(source.ok(&format!("backup {name} --check")).await.ends_with("Verified 1 backup.\n"));
    source.ok(&format!("restore {name} --path /file --to /back")).await;
    assert_eq!(files.read("/back").await.unwrap(), "third");
}
