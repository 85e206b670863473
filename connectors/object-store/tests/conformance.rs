//! `object_store`'s own tests, and what is particular to a store of files.

use basalt_harness::Cluster;
use basalt_object_store::BasaltStore;
use futures::TryStreamExt;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, integration};

#[tokio::test]
async fn the_conformance_tests_pass() {
    let cluster = Cluster::start(1).await;
    let files = cluster.client().await.files();
    let store = |root| BasaltStore::new(files.clone(), root);
    integration::put_get_delete_list(&store("/")).await;
    integration::put_get_attributes(&store("/attributes")).await;
    integration::get_opts(&store("/get")).await;
    integration::put_opts(&store("/put"), false).await;
    integration::stream_get(&store("/stream")).await;
    integration::list_uses_directories_correctly(&store("/directories")).await;
    integration::list_with_delimiter(&store("/delimiter")).await;
    integration::list_with_offset_exclusivity(&store("/offset")).await;
    integration::rename_and_copy(&store("/rename")).await;
    integration::copy_if_not_exists(&store("/copy")).await;
    integration::copy_rename_nonexistent_object(&store("/absent")).await;
    integration::multipart_race_condition(&store("/race"), true).await;
    integration::multipart_out_of_order(&store("/order")).await;
    let missing = integration::get_nonexistent_object(&store("/missing"), None).await;
    assert!(matches!(missing, Err(Error::NotFound { .. })), "{missing:?}");
}

#[tokio::test]
async fn directories_and_links_are_not_objects() {
    let cluster = Cluster::start(1).await;
    let files = cluster.client().await.files();
    files.write("/lake/dir/file", "kept").await.unwrap();
    files.symlink("dir/file", "/lake/link").await.unwrap();
    let store = BasaltStore::new(files.clone(), "/lake/");
    for location in ["dir".into(), "link".into(), "dir/file/below".into()] {
        let outcomes = [
            store.get(&location).await.map(drop),
            store.head(&location).await.map(drop),
            store.rename(&location, &"other".into()).await,
            store.copy(&location, &"other".into()).await,
        ];
        let is_missing = |outcome: &_| matches!(outcome, Err(Error::NotFound { .. }));
        assert!(outcomes.iter().all(is_missing), "{location}: {outcomes:?}");
    }
    assert!(matches!(store.delete(&"dir".into()).await, Err(Error::NotFound { .. })));
    assert!(store.put(&"dir".into(), "new".into()).await.is_err());
    let listed = store.list(None).map_ok(|object| object.location.to_string());
    assert_eq!(listed.try_collect::<Vec<_>>().await.unwrap(), ["dir/file"]);
}

#[tokio::test]
async fn of_creators_that_race_exactly_one_wins() {
    let cluster = Cluster::start(1).await;
    let store = BasaltStore::new(cluster.client().await.files(), "/");
    let commit = "log/0001".into();
    let create = |n: u8| store.put_opts(&commit, vec![n].into(), PutMode::Create.into());
    let outcomes = futures::future::join_all((0..16).map(create)).await;
    let lost = |outcome: &_| matches!(outcome, Err(Error::AlreadyExists { .. }));
    assert_eq!(outcomes.iter().filter(|outcome| lost(outcome)).count(), 15, "{outcomes:?}");
    let (winner, put) = (0..).zip(outcomes).find(|(_, outcome)| outcome.is_ok()).unwrap();
    let object = store.get(&commit).await.unwrap();
    assert_eq!(object.meta.e_tag, put.unwrap().e_tag);
    assert_eq!(object.bytes().await.unwrap(), vec![winner]);
}

#[tokio::test]
async fn a_copy_of_a_private_file_is_private() {
    let cluster = Cluster::start(1).await;
    let files = cluster.client().await.files();
    files.write("/secret", "text").await.unwrap();
    files.set_mode("/secret", 0o640).await.unwrap();
    BasaltStore::new(files.clone(), "/").copy(&"secret".into(), &"copy".into()).await.unwrap();
    assert_eq!(files.stat("/copy").await.unwrap().mode(), 0o600);
}
