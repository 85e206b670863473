//! Nothing becomes more open than it was, and a user without a right learns no row key and no name.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use basalt_client::{ErrorKind, FileSystem};
use basalt_harness::Cluster;
use basalt_proto::regionserver::ListRegions;
use basalt_rpc::security::Dialer;

use crate::disks::disks_setting;
use crate::http::request;

fn local_mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().permissions().mode() & 0o7777
}

fn set_local_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// The owner, the group and all of the ACL.
async fn rights(files: &FileSystem, path: &str) -> String {
    let acl = files.acl(path).await.unwrap();
    let entries = Vec::from_iter(acl.entries().iter().map(ToString::to_string)).join(",");
    format!("{}:{} {entries}", acl.status().owner(), acl.status().group())
}

#[tokio::test]
async fn a_node_closes_its_directories_to_other_users() {
    let mut cluster = Cluster::plan(1, &[]);
    let (data, disk) = (cluster.nodes[0].dir.clone(), cluster.scratch().join("disk"));
    let made = cluster.scratch().join("made");
    for dir in [&data, &disk] {
        fs::create_dir(dir).unwrap();
        set_local_mode(dir, 0o755);
    }
    cluster.nodes[0].args.push(disks_setting(&[&disk, &made]));
    cluster.start_all().await;
    assert_eq!([&data, &disk, &made].map(local_mode), [0o700; 3]);
}

#[tokio::test]
async fn nobody_can_replace_a_file_through_the_parents_that_were_made_for_it() {
    let cluster = Cluster::start(1).await;
    cluster.ok("fs mkdir -m 1777 /tmp").await;
    let client = cluster.client().await;
    let [ann, bob] = ["ann", "bob"].map(|user| client.with_user(user).unwrap().files());
    ann.write("/tmp/sdk/job/result", "hers").await.unwrap();
    let create = "PUT /webhdfs/v1/tmp/web/job/result?op=CREATE&data=true&user.name=ann";
    request(&Dialer::default(), &format!("{}:9870", cluster.hosts()), create, &[], "hers")
        .await
        .has(201, "");
    for (top, mode) in [("/tmp/sdk", 0o755), ("/tmp/web", 0o1777)] {
        for path in [format!("{top}/job/result"), format!("{top}/job")] {
            let moved = bob.rename(&path, "/tmp/taken").await;
            assert_eq!(moved.map_err(|it| it.kind()), Err(ErrorKind::PermissionDenied), "{path}");
        }
        assert_eq!(ann.stat(top).await.unwrap().mode(), mode);
    }
}

#[tokio::test]
async fn a_copy_is_no_more_open_than_its_source() {
    let shell = Cluster::start(1).await;
    let (files, local) = (shell.client().await.files(), |name| shell.scratch().join(name));
    let mode = async |path| files.stat(path).await.unwrap().mode();
    fs::create_dir(local("private")).unwrap();
    for (name, mode) in [("secret", 0o600), ("team", 0o640), ("private/inner", 0o644)] {
        fs::write(local(name), name).unwrap();
        set_local_mode(local(name), mode);
    }
    set_local_mode(local("private"), 0o700);
    for line in [
        "put secret team /",
        "put -r private /",
        "cp /secret /copy",
        "get /secret out",
        "get -r /private tree",
    ] {
        shell.ok(&format!("fs {line}")).await;
    }
    assert_eq!([mode("/secret").await, mode("/copy").await, local_mode(local("out"))], [0o600; 3]);
    assert_eq!([mode("/private").await, local_mode(local("tree"))], [0o700; 2]);

    shell.ok("fs append secret /appended").await;
    let mut redirected = shell.command(["fs", "put", "-", "/redirected"]);
    let put = redirected.stdin(fs::File::open(local("secret")).unwrap()).status().await;
    assert!(put.unwrap().success());
    assert_eq!([mode("/appended").await, mode("/redirected").await], [0o600; 2]);

    // A group's rights hold only for that group.
    assert_eq!(mode("/team").await, 0o600);
    for line in ["chmod 640 /team", "cp /team /alike", "chown :staff /team", "cp /team /unlike"] {
        shell.ok(&format!("fs {line}")).await;
    }
    assert_eq!([mode("/alike").await, mode("/unlike").await], [0o640, 0o600]);

    shell.ok("admin fsimage save image").await;
    assert_eq!(local_mode(local("image")), 0o600);
}

#[tokio::test]
async fn a_copy_keeps_an_acl_or_does_without_what_that_gave() {
    let shell = Cluster::start(1).await;
    let files = shell.client().await.files();
    files.write("/source", "text").await.unwrap();
    for line in [
        "chown :staff /source",
        "setfacl --set user::rw-,user:ann:rw-,user:bob:---,group::---,other::r-- /source",
        "mkdir /team",
        "setfacl -m default:user:eve:rwx /team",
        "cp -p /source /kept",
        "cp -p /source /team/kept",
        "cp /source /plain",
        "get -p /source out",
    ] {
        shell.ok(&format!("fs {line}")).await;
    }
    for path in ["/kept", "/team/kept"] {
        assert_eq!(rights(&files, path).await, rights(&files, "/source").await);
    }
    assert_eq!(files.stat("/plain").await.unwrap().mode(), 0o600);
    assert_eq!(local_mode(shell.scratch().join("out")), 0o600);

    shell.ok("fs setfacl -m user:ann:rw-,group::rw-,mask::r-- /plain").await;
    shell.ok("fs setfacl -b /plain").await;
    assert_eq!(
        files.stat("/plain").await.unwrap().mode(),
        0o640,
        "the mask denied the group a write"
    );
}

#[tokio::test]
async fn a_file_that_replaces_another_is_no_more_open_than_either() {
    let shell = Cluster::start(1).await;
    let (files, local) = (shell.client().await.files(), |name| shell.scratch().join(name));
    for (name, mode) in [("public", 0o644), ("secret", 0o600), ("old", 0o640)] {
        fs::write(local(name), name).unwrap();
        set_local_mode(local(name), mode);
    }
    for line in ["put public /file", "put public /public", "chown ann:staff /file"] {
        shell.ok(&format!("fs {line}")).await;
    }
    shell.ok("fs setfacl --set user::rw-,user:bob:r--,group::---,other::--- /file").await;
    let before = rights(&files, "/file").await;
    for line in ["fs put -f public /file", "fs cp -f /public /file", "fs put -f - /file"] {
        shell.ok(line).await;
        assert_eq!(rights(&files, "/file").await, before, "{line}");
    }
    files.write("/file", "again").await.unwrap();
    assert_eq!(rights(&files, "/file").await, before);

    shell.ok("fs get -f /public old").await;
    assert_eq!(local_mode(local("old")), 0o640);
    shell.ok("fs put -f secret /public").await;
    shell.ok("fs get -f /public public").await;
    assert_eq!(
        [files.stat("/public").await.unwrap().mode(), local_mode(local("public"))],
        [0o600; 2]
    );

    // Neither secret bytes nor a name in a shared directory pass to the old file's owner.
    shell.ok("fs put -f secret /file").await;
    shell.ok("fs mkdir -m 1777 /tmp").await;
    files.write("/tmp/planted", "").await.unwrap();
    shell.ok("fs chown eve /tmp/planted").await;
    shell.ok("fs chmod 666 /tmp/planted").await;
    files.write("/tmp/planted", "text").await.unwrap();
    let me = files.stat("/").await.unwrap().owner().to_owned();
    for (path, mode) in [("/file", 0o600), ("/tmp/planted", 0o644)] {
        let status = files.stat(path).await.unwrap();
        assert_eq!((status.owner(), status.mode()), (&*me, mode));
    }
}

#[tokio::test]
async fn a_user_without_a_right_learns_no_row_key() {
    let mut cluster = Cluster::plan(1, &[]).secured();
    cluster.start_all().await;
    cluster.ok("table create t f --split-at patient01541").await;
    let (bob, host) = (cluster.client_as("bob").await, cluster.hosts());
    let dialer = Dialer::new(Some(cluster.authority().credentials("bob")));
    let seen = async || {
        let mut seen = vec![
            format!("{:?}", bob.table("t").regions().await),
            format!("{:?}", bob.ask_at(&format!("{host}:7420"), ListRegions {}).await),
        ];
        for (port, line) in [(9870, "GET /tables/t"), (8080, "GET /t/regions")] {
            seen.push(request(&dialer, &format!("{host}:{port}"), line, &[], "").await.text);
        }
        seen.iter().map(|text| text.contains("patient01541")).collect::<Vec<_>>()
    };
    assert_eq!(seen().await, [false; 4]);
    cluster.ok("table grant t bob read").await;
    bob.table("t").get("z").await.unwrap();
    assert_eq!(seen().await, [true; 4]);
    cluster.ok("export t out.csv").await;
    assert_eq!(local_mode(cluster.scratch().join("out.csv")), 0o600);
}

#[tokio::test]
async fn a_closed_directory_gives_one_answer_whatever_is_in_it() {
    let cluster = Cluster::start(1).await;
    cluster.client().await.files().write("/closed/dir/file", "").await.unwrap();
    cluster.ok("fs chmod 700 /closed").await;
    for command in ["cat", "stat", "checksum", "tail", "rm", "recover-lease", "truncate 0", "du"] {
        let mut errors = Vec::new();
        for name in ["dir", "dir/file", "dir/file/under", "missing"] {
            let line = format!("fs {command} /closed/{name}");
            let output = cluster.command(line.split(' ')).env("BASALT_USER", "bob").output().await;
            errors.push(String::from_utf8(output.unwrap().stderr).unwrap());
        }
        errors.dedup();
        assert!(matches!(&errors[..], [only] if only.contains("permission denied")), "{errors:?}");
    }
}
