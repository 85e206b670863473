//! Rights, as tools on the mount see and copy them.

use basalt_client::AclEntry;

use super::*;

fn entries(text: &str) -> Vec<AclEntry> {
    text.split(',').map(|entry| entry.parse().unwrap()).collect()
}

#[tokio::test]
async fn a_copy_or_an_edited_file_has_the_group_and_the_acl_of_its_source() {
    let cluster = Cluster::start(1).await;
    let (mount, files) = (Mount::start(&cluster, LONG_CACHE), cluster.client().await.files());
    let acl =
        entries("user::rw-,user:a stranger:rw-,group::---,group:barred:---,mask::rw-,other::r--");
    for path in ["/d/edited", "/d/plain"] {
        files.write(path, "old\n").await.unwrap();
    }
    run(&mount, "ls -l $1/d");
    files.set_acl("/d/edited", &acl).await.unwrap();
    files.set_owner("/d/edited", Some("its owner"), Some("its group")).await.unwrap();
    let inherited =
        entries("default:user::rwx,default:user:eve:rwx,default:group::r-x,default:other::---");
    files.set_acl("/d", &inherited).await.unwrap();

    let another = Mount::start(&cluster, &["--root", "/d"]);
    run(&mount, "cd $1/d; sed -i s/old/new/ edited plain; cp -p edited copied; cp -a . ../tree");
    for path in ["/d/edited", "/d/copied", "/tree/edited"] {
        let found = files.acl(path).await.unwrap();
        assert_eq!(found.entries(), acl, "{path}");
        assert_eq!([found.status().owner(), found.status().group()], ["its owner", "its group"]);
    }
    assert!(!files.stat("/d/plain").await.unwrap().has_acl());
    let [source, copy] = [files.acl("/d").await.unwrap(), files.acl("/tree").await.unwrap()];
    assert_eq!(source.entries(), copy.entries());

    // A move to another file system is a copy.
    run(&another, &format!("ls -l $1; mv {} $1/moved", mount.path("tree/edited").display()));
    assert_eq!(files.acl("/d/moved").await.unwrap().entries(), acl);
    rustix::fs::removexattr(mount.path("d/copied"), "system.posix_acl_access").unwrap();
    assert_eq!(run(&mount, "stat -c %a $1/d/copied"), "604\n");
}

#[tokio::test]
async fn not_even_a_superuser_may_execute_a_file_that_nobody_may() {
    let cluster = Cluster::start(1).await;
    let mount = Mount::start(&cluster, &[]);
    let script = "cd $1; touch plain program; chmod 601 program; mkdir -m 600 closed
        for name in *; do test ! -x $name || echo $name; done";
    assert_eq!(run(&mount, script), "closed\nprogram\n");
}
