//! The commands of `basalt fs` that change a file in place, or what it carries.

use basalt_harness::{Cluster, Output};

struct Shell(Cluster);

impl Shell {
    /// One node, with `/d/file` and `/d/sub/deep`.
    async fn start(settings: &[&str]) -> Self {
        let cluster = Cluster::start_with(1, settings).await;
        let files = cluster.client().await.files();
        files.write("/d/file", "12345").await.unwrap();
        files.write("/d/sub/deep", "6789").await.unwrap();
        Self(cluster)
    }

    /// The line may start with variables, as in a shell.
    async fn run(&self, line: &str) -> Output {
        let mut words = line.split(' ').peekable();
        let mut command = self.0.command(["fs"]);
        while let Some((variable, value)) = words.peek().and_then(|word| word.split_once('=')) {
            command.env(variable, value);
            words.next();
        }
        let std::process::Output { status, stdout, stderr } =
            command.args(words).output().await.unwrap();
        Output { status, stdout, stderr: String::from_utf8(stderr).unwrap() }
    }

    async fn ok(&self, line: &str) -> String {
        self.run(line).await.text()
    }

    async fn fails(&self, line: &str, cause: &str) {
        let error = self.run(line).await.error();
        assert!(error.contains(cause), "{line}: {error}");
    }

    /// These columns of each line of `ls -R /d`.
    async fn listed(&self, columns: &[usize]) -> Vec<String> {
        let chosen = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            columns.iter().map(|column| words[*column]).collect::<Vec<_>>().join(" ")
        };
        self.ok("ls -R /d").await.lines().map(chosen).collect()
    }
}

#[tokio::test]
async fn files_are_extended_cut_joined_and_summed() {
    let shell = Shell::start(&[]).await;
    for path in ["/d/file", "/d/new"] {
        shell.0.cli_with_input(["fs", "append", "-", path], b"6789").await.text();
    }
    shell.ok("truncate 5 /d/file").await;
    shell.ok("concat /d/file /d/new").await;
    assert_eq!(shell.ok("cat /d/file").await, "123456789");
    assert_eq!(shell.ok("checksum --crc /d/file").await, "COMPOSITE-CRC32C e3069283\t/d/file\n");
    assert!(shell.ok("checksum /d/file").await.starts_with("MD5-of-"));
    let described = shell.ok("stat --blocks /d/file").await;
    assert!(
        described.contains(&format!("4 bytes at 5, on {}:9866", shell.0.hosts())),
        "{described}"
    );
    assert_eq!(shell.ok("du -l /d").await, "13\t39\t2\t2\t/d\n");

    let mut writer = shell.0.client().await.files().create("/log").await.unwrap();
    writer.write_bytes("kept".into()).await.unwrap();
    writer.sync().await.unwrap();
    shell.fails("checksum /log", "being written").await;
    shell.ok("recover-lease /log").await;
    assert_eq!(shell.ok("du /log").await, "4\t/log\n");

    shell.fails("append absent /d/other", "cannot read absent").await;
    shell.fails("append - /d", "is a directory").await;
    shell.fails("truncate 1KiB /d/file", "/d/file").await;
    shell.fails("truncate much /d/file", "invalid value 'much'").await;
    shell.fails("concat /d/file /d/absent", "/d/absent").await;
}

#[tokio::test]
async fn modes_owners_times_and_replication_change_through_trees() {
    let shell = Shell::start(&[]).await;
    for line in [
        "chmod -R go=,g+rX /d",
        "chmod +t /d/sub",
        "chown -R ann:a\x1bb /d",
        "chown :staff /d/file",
        "setrep -R 2 /d/sub",
    ] {
        assert_eq!(shell.ok(line).await, "");
    }
    let listed = ["-rw-r----- 3 ann staff", r"drwxr-x--T - ann a\x1bb", r"-rw-r----- 2 ann a\x1bb"];
    assert_eq!(shell.listed(&[0, 1, 2, 3]).await, listed);

    shell.fails("HADOOP_USER_NAME=bob cat /d/file", "bob").await;
    shell
        .ok("HADOOP_USER_NAME=bob BASALT_USER=ann touch -t 2001-02-03T04:05:06Z /d/file /d/new")
        .await;
    shell.ok("touch -a -t 2011-02-03T04:05:06Z /d/file").await;
    let described = shell.ok("TZ=UTC stat /d/file").await;
    for line in ["length       5", "modified     2001-02-03 04:05:06", "accessed     2011-02-03"] {
        assert!(described.contains(line), "{described}");
    }
    assert!(shell.ok("stat /d/new").await.contains("owner        ann"));
    shell.ok("mkdir -p -m 700 /shared/private/").await;
    assert!(shell.ok("stat /shared/private").await.contains("drwx------ (700)"));
    assert!(shell.ok("stat /shared").await.contains("drwxr-xr-x (755)"));
    shell.ok("mkdir -p -m 700 /shared/private /shared/deep/down/here").await;
    assert!(shell.ok("stat /shared/deep/down").await.contains("drwxr-xr-x (755)"));

    shell.fails("chmod 4755 /d", "up to 1777").await;
    shell.fails("chown : /d", "an owner, a group or both").await;
    shell.fails("setrep 2 /d", "is a directory").await;
    shell.fails("BASALT_USER=basalt:system rm -r /.basalt", "reserved").await;
}

#[tokio::test]
async fn acls_and_extended_attributes_are_set_and_shown() {
    let shell = Shell::start(&[]).await;
    shell.ok("chown -R ann:staff /d").await;
    shell.ok("setfacl -R -m user:bob:rwx,mask::r-x,default:user:bob:r-- /d").await;
    let shown = "# file: /d/file\n# owner: ann\n# group: staff\n\
        user::rw-\nuser:bob:rwx\t#effective:r-x\ngroup::r--\nmask::r-x\nother::r--\n\n";
    assert_eq!(shell.ok("getfacl /d/file").await, shown);
    assert_eq!(shell.ok("getfacl -R /d").await.matches("default:user:bob:r--").count(), 2);
    for line in [
        "-R -k /d",
        "-x user:bob /d/sub",
        "-b /d/file",
        "--set user::r--,group::---,other::--- /d/sub/deep",
    ] {
        shell.ok(&format!("setfacl {line}")).await;
    }
    assert_eq!(shell.listed(&[0]).await, ["-rw-r--r--", "drwxr-xr-x+", "-r--------"]);
    assert!(!shell.ok("getfacl /d/sub").await.contains("bob"));
    shell.fails("setfacl -m user:bob /d", "rights such as").await;
    shell.fails("setfacl -b -k /d", "cannot be used with").await;
    shell.fails("setfacl -m default:user:bob:r-- /d/file", "default").await;

    for line in ["-n user.a -v x\x1by", "-n user.b -v 0xff00", "-n user.c", "-x user.c"] {
        shell.ok(&format!("setfattr {line} /d")).await;
    }
    assert_eq!(shell.ok("getfattr /d").await, "user.a=\"x\\x1by\"\nuser.b=0s/wA=\n");
    assert_eq!(shell.ok("getfattr -n user.b -e hex /d").await, "user.b=0xff00\n");
    shell.fails("getfattr -n user.c /d", "user.c").await;
}

#[tokio::test]
async fn quotas_and_room_are_set_and_shown() {
    let shell = Shell::start(&[]).await;
    shell.ok("quota --names 4 --space 1GiB /d").await;
    shell.fails("mkdir /d/more", "quota").await;
    shell.ok("quota --names none /d").await;
    assert_eq!(shell.ok("quota /d").await, "names\t4\tnone\nspace\t27\t1073741824\n");

    let capacity = shell.0.client().await.files().space().await.unwrap().capacity.to_string();
    let room = shell.ok("df --bytes").await;
    let rows: Vec<Vec<_>> =
        room.lines().skip(1).map(|row| row.split_whitespace().take(2).collect()).collect();
    assert_eq!(rows, [[&*format!("{}:7420", shell.0.hosts()), &capacity], ["total", &capacity]]);
}

#[tokio::test]
async fn rm_deletes_for_good_only_when_told_or_from_the_trash() {
    let shell = Shell::start(&[]).await;
    let current = shell.0.client().await.files().trash_root() + "/Current";
    shell.fails("rm /d/sub", "not empty").await;
    assert_eq!(shell.ok("rm -r /d/sub").await, format!("moved to {current}/d/sub\n"));
    assert_eq!(shell.ok(&format!("cat {current}/d/sub/deep")).await, "6789");
    assert_eq!(shell.ok(&format!("rm -r {current}/d/sub")).await, "");

    shell.ok("chown -R ann /d").await;
    shell.ok("mkdir /user/ann").await;
    shell.ok("quota --names 1 /user/ann").await;
    shell.fails("BASALT_USER=ann rm /d/file", "--skip-trash").await;
    assert_eq!(shell.ok("BASALT_USER=ann rm --skip-trash /d/file").await, "");
    assert_eq!(shell.ok(&format!("du /d {current}")).await, format!("0\t/d\n0\t{current}\n"));
}
