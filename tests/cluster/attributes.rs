//! The SDK's calls beyond reading and writing: users, modes, ACLs, quotas, the trash and the rest.

use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use basalt_client::ErrorKind::*;
use basalt_client::{
    Access, AclEntry, ChecksumKind, CreateOptions, ErrorKind, FileSystem, MkdirOptions,
    QuotaChange, Result, XattrWrite,
};
use basalt_harness::Cluster;

const BLOCK: u64 = 4096;

/// The files as the superuser, as ann, who owns `/ann`, and as bob.
async fn start(settings: &[&str]) -> (Cluster, [FileSystem; 3]) {
    let cluster = Cluster::start_with(1, settings).await;
    let client = cluster.client().await;
    let [ann, bob] = ["ann", "bob"].map(|user| client.with_user(user).unwrap().files());
    let root = client.files();
    root.mkdir("/ann").await.unwrap();
    root.set_owner("/ann", Some("ann"), Some("staff")).await.unwrap();
    (cluster, [root, ann, bob])
}

#[track_caller]
fn kind(result: Result<impl Debug>) -> ErrorKind {
    result.unwrap_err().kind()
}

pub fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|place| (place % 251) as u8).collect()
}

async fn write_small_blocks(files: &FileSystem, path: &str, bytes: &[u8]) {
    let mut writer = files.create_with(path, CreateOptions::new().block_size(BLOCK)).await.unwrap();
    writer.write_bytes(bytes.to_vec().into()).await.unwrap();
    writer.close().await.unwrap();
}

fn entries(text: &str) -> Vec<AclEntry> {
    text.split(',').map(|entry| entry.parse().unwrap()).collect()
}

#[tokio::test]
async fn each_handle_has_the_rights_of_its_own_user() {
    let (cluster, [root, ann, bob]) = start(&[]).await;
    let private = CreateOptions::new().mode(0o666).umask(0o066);
    ann.create_with("/ann/diary", private).await.unwrap().close().await.unwrap();
    let diary = bob.stat("/ann/diary").await.unwrap();
    assert_eq!((diary.owner(), diary.group(), diary.mode()), ("ann", "staff", 0o600));
    assert_eq!(kind(bob.read("/ann/diary").await), PermissionDenied);
    assert_eq!(kind(bob.set_mode("/ann/diary", 0o644).await), PermissionDenied);
    assert_eq!(kind(ann.set_owner("/ann/diary", Some("bob"), None).await), PermissionDenied);
    assert_eq!(kind(ann.set_mode("/ann/diary", 0o4755).await), InvalidArgument);
    ann.set_mode("/ann/diary", 0o604).await.unwrap();
    bob.check_access("/ann/diary", Access::READ).await.unwrap();
    let both = Access::READ | Access::WRITE;
    assert_eq!(kind(bob.check_access("/ann/diary", both).await), PermissionDenied);

    root.mkdir_with("/shared", MkdirOptions::new().mode(0o1777)).await.unwrap();
    ann.write("/shared/hers", "x").await.unwrap();
    assert_eq!(kind(bob.remove("/shared/hers").await), PermissionDenied);

    let client = cluster.client().await;
    assert_eq!(kind(client.with_user("basalt:system")), PermissionDenied);
    for name in ["", "a/b", "a\nb"] {
        assert_eq!(kind(client.with_user(name)), InvalidArgument);
    }
}

#[tokio::test]
async fn acls_grant_mask_and_are_inherited() {
    let (_cluster, [_, ann, bob]) = start(&[]).await;
    ann.modify_acl("/ann", &entries("default:user:bob:rw-")).await.unwrap();
    ann.write("/ann/file", "x").await.unwrap();
    bob.check_access("/ann/file", Access::WRITE).await.unwrap();

    ann.set_mode("/ann/file", 0o640).await.unwrap();
    let acl = ann.acl("/ann/file").await.unwrap();
    assert_eq!(acl.entries(), entries("user::rw-,user:bob:rw-,group::r-x,mask::r--,other::---"));
    assert_eq!((acl.effective(&acl.entries()[1]), acl.status().has_acl()), (Access::READ, true));
    assert_eq!(kind(bob.append("/ann/file").await), PermissionDenied);
    assert_eq!(bob.read("/ann/file").await.unwrap(), "x");

    ann.remove_acl_entries("/ann/file", &["user:bob".parse().unwrap()]).await.unwrap();
    assert_eq!(kind(bob.read("/ann/file").await), PermissionDenied);
    let whole = entries("user::rwx,group::---,group:devs:r--,mask::r--,other::---");
    ann.set_acl("/ann/file", &whole).await.unwrap();
    assert_eq!(ann.acl("/ann/file").await.unwrap().entries(), whole);
    assert_eq!(kind(ann.set_acl("/ann/file", &whole[..1]).await), InvalidAcl);

    ann.remove_acl("/ann/file").await.unwrap();
    ann.remove_default_acl("/ann").await.unwrap();
    for path in ["/ann", "/ann/file"] {
        assert_eq!(ann.acl(path).await.unwrap().extended_entries().count(), 0);
    }
}

#[tokio::test]
async fn times_replication_and_extended_attributes_survive_a_restart() {
    let (mut cluster, [_, ann, _]) = start(&[]).await;
    let (path, then) = ("/ann/file", SystemTime::UNIX_EPOCH + Duration::from_millis(1234));
    ann.write(path, "x").await.unwrap();
    let accessed = ann.stat(path).await.unwrap().accessed();
    ann.set_times(path, Some(then), None).await.unwrap();
    let too_early = then - Duration::from_secs(2);
    assert_eq!(kind(ann.set_times(path, None, Some(too_early)).await), InvalidArgument);
    ann.set_replication(path, 2).await.unwrap();
    assert_eq!(kind(ann.set_replication("/ann", 2).await), IsADirectory);
    assert_eq!(
        kind(ann.set_xattr(path, "user.a", "1", XattrWrite::Replace).await),
        NoSuchAttribute
    );
    for name in ["user.a", "user.b"] {
        ann.set_xattr(path, name, "1", XattrWrite::Create).await.unwrap();
    }
    assert_eq!(kind(ann.set_xattr(path, "user.a", "2", XattrWrite::Create).await), AlreadyExists);
    ann.set_xattr(path, "user.a", &b"\xff"[..], XattrWrite::Replace).await.unwrap();
    ann.remove_xattr(path, "user.b").await.unwrap();

    cluster.nodes[0].restart().await;
    let status = ann.stat(path).await.unwrap();
    assert_eq!((status.modified(), status.accessed(), status.replication()), (then, accessed, 2));
    assert_eq!(ann.xattr_names(path).await.unwrap(), ["user.a"]);
    assert_eq!(ann.xattrs(path).await.unwrap()["user.a"], b"\xff"[..]);
    assert_eq!(kind(ann.xattr(path, "user.b").await), NoSuchAttribute);
}

#[tokio::test]
async fn quotas_are_set_apart_and_enforced() {
    let (_cluster, [root, ann, _]) = start(&[]).await;
    let tight = QuotaChange::new().names(Some(2)).space(Some(100));
    assert_eq!(kind(ann.set_quota("/ann", tight).await), PermissionDenied);
    root.set_quota("/ann", tight).await.unwrap();
    assert_eq!(kind(ann.write("/ann/file", "x").await), SpaceQuotaExceeded);
    root.set_quota("/ann", QuotaChange::new().space(None)).await.unwrap();
    ann.write("/ann/file", "x").await.unwrap();
    assert_eq!(kind(ann.mkdir("/ann/more").await), NameQuotaExceeded);
    let tree = ann.summarize("/ann").await.unwrap();
    assert_eq!((tree.name_quota, tree.space_quota, tree.replicated_length), (Some(2), None, 3));
}

#[tokio::test]
async fn a_file_that_is_cut_joined_and_extended_has_the_right_bytes_and_checksum() {
    let (_cluster, [files, ..]) = start(&[]).await;
    let bytes = pattern(5 * BLOCK as usize);
    write_small_blocks(&files, "/whole", &bytes).await;
    write_small_blocks(&files, "/a", &bytes[..10_000]).await;
    write_small_blocks(&files, "/b", &bytes[5000..9000]).await;
    assert_eq!(kind(files.truncate("/a", 10_001).await), InvalidArgument);
    for length in [2 * BLOCK, 5000] {
        files.truncate("/a", length).await.unwrap();
        let status = files.stat("/a").await.unwrap();
        assert_eq!((status.len(), status.is_open()), (length, false));
    }
    files.concat("/a", ["/b"]).await.unwrap();
    assert_eq!(kind(files.stat("/b").await), NotFound);
    let mut writer = files.append("/a").await.unwrap();
    assert_eq!(kind(files.append("/a").await), FileBusy);
    writer.write_bytes(bytes[9000..].to_vec().into()).await.unwrap();
    writer.close().await.unwrap();

    assert!(files.read("/a").await.unwrap() == bytes);
    let sum = async |path, kind| files.checksum(path, kind).await.unwrap();
    assert_eq!(
        sum("/a", ChecksumKind::CompositeCrc).await,
        sum("/whole", ChecksumKind::CompositeCrc).await
    );
    assert_ne!(sum("/a", ChecksumKind::Md5).await, sum("/whole", ChecksumKind::Md5).await);
}

#[tokio::test]
async fn blocks_are_located_across_pages_and_room_is_reported() {
    let (cluster, [files, ..]) = start(&[]).await;
    let mut writer =
        files.create_with("/file", CreateOptions::new().block_size(BLOCK)).await.unwrap();
    writer.write_bytes(pattern(260 * BLOCK as usize + 1).into()).await.unwrap();
    writer.flush().await.unwrap();
    let all = files.block_locations("/file", 0..u64::MAX).await.unwrap();
    let found = all.iter().map(|block| (block.offset, block.is_open));
    assert!(found.eq((0..=260).map(|place| (place * BLOCK, place == 260))));
    assert_eq!(all[0].holders[0].address.to_string(), format!("{}:9866", cluster.hosts()));
    assert_eq!(files.block_locations("/file", BLOCK..2 * BLOCK + 1).await.unwrap(), all[1..3]);
    assert_eq!(files.block_locations("/file", 7..7).await.unwrap(), []);
    writer.close().await.unwrap();
    assert_eq!(files.block_locations("/file", 260 * BLOCK + 1..u64::MAX).await.unwrap(), []);

    let (space, nodes) = (files.space().await.unwrap(), files.data_nodes().await.unwrap());
    assert!(nodes.len() == 1 && nodes[0].alive && nodes[0].last_heard.is_some());
    assert!(space.capacity == nodes[0].capacity && space.capacity > space.available);
    let defaults = files.defaults().await.unwrap();
    assert_eq!(
        (defaults.block_size, defaults.replication, defaults.trash),
        (64 << 20, 3, Some(Duration::from_hours(24)))
    );
}

#[tokio::test]
async fn with_the_trash_off_nothing_is_moved_to_it() {
    let (_cluster, [files, ..]) = start(&["namenode.trash=0s"]).await;
    assert_eq!(files.move_to_trash("/ann").await, Ok(None));
}

#[tokio::test]
async fn the_trash_keeps_everything_whatever_names_clash() {
    let (_cluster, [root, ann, bob]) = start(&[]).await;
    root.write("/first", "").await.unwrap();
    root.move_to_trash("/first").await.unwrap().unwrap();
    let mode = async |path: &str| root.stat(path).await.unwrap().mode();
    assert_eq!([mode("/user").await, mode(&root.trash_root()).await], [0o755, 0o700]);
    root.mkdir("/user/ann").await.unwrap();
    root.set_owner("/user/ann", Some("ann"), None).await.unwrap();

    let long = format!("/ann/{}", "é".repeat(127));
    let mut kept = Vec::new();
    for path in ["/ann/x", "/ann/x", "/ann/x", &long, &long, "/ann/x/y/z"] {
        ann.write(path, kept.len().to_string()).await.unwrap();
        kept.push(ann.move_to_trash(path).await.unwrap().unwrap());
        assert_eq!(kind(ann.stat(path).await), NotFound);
    }
    assert_eq!(kept[0], "/user/ann/.Trash/Current/ann/x");
    for (number, place) in kept.iter().enumerate() {
        assert_eq!(ann.read(place).await.unwrap(), number.to_string());
    }
    assert_eq!(ann.move_to_trash(&kept[0]).await, Ok(None));
    assert_eq!(kind(ann.move_to_trash("/user/ann").await), InvalidArgument);
    assert_eq!(kind(ann.move_to_trash("/ann/absent").await), NotFound);
    assert_eq!(kind(bob.move_to_trash("/ann/x").await), PermissionDenied);
}
