//! Revocation, the storage of delegation tokens, and proxy users. What needs a KDC is tested with
//! other people's clients.

use basalt_client::{Client, Credentials, ErrorKind, Result};
use basalt_harness::{Cluster, eventually};
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::namenode::{DelegationToken, IssueToken, LookUpToken};
use basalt_proto::rpc::{self, Authentication, Header, Login, Method};
use basalt_rpc::Connection;
use basalt_rpc::security::Dialer;

use crate::http::{get, request};

/// Calls as a node's gateway does for `user`, whom it says came with a Kerberos ticket.
async fn as_gateway<M: Method + Clone>(
    cluster: &Cluster,
    user: &str,
    method: M,
) -> Result<M::Reply> {
    let node = Credentials::from_file(cluster.authority().node("gateway")).unwrap();
    let login = Login { authentication: Authentication::Kerberos.into(), ..Login::default() };
    let header = Header { principal: user.into(), login: Some(login), ..Header::default() };
    let (dialer, mut nodes) = (Dialer::new(Some(node)), cluster.nodes.iter().cycle());
    let attempt = async || {
        let connection = Connection::new(&dialer, &format!("{}:7420", nodes.next()?.host));
        let outcome = rpc::call(&connection, header.clone(), method.clone()).await;
        Some(outcome).filter(|it| !it.as_ref().is_err_and(|cause| cause.is_transient()))
    };
    eventually("a name node answers", attempt).await
}

pub async fn issue_token(cluster: &Cluster, owner: &str) -> DelegationToken {
    as_gateway(cluster, owner, IssueToken::default()).await.unwrap()
}

pub async fn look_up_token(cluster: &Cluster, id: u64) -> Result<DelegationToken> {
    as_gateway(cluster, SYSTEM_PRINCIPAL, LookUpToken { id }).await
}

fn serial_of(cluster: &Cluster, what: &str) -> String {
    let issued = cluster.authority().user("admin").with_file_name("../issued.txt");
    let issued = std::fs::read_to_string(issued).unwrap();
    issued.split(&format!("{what}: serial ")).nth(1).unwrap()[..16].to_owned()
}

async fn is_revoked(client: &Client) -> Option<()> {
    client.files().stat("/").await.err()?.to_string().contains("has been revoked").then_some(())
}

#[tokio::test]
async fn a_revoked_credential_stops_working_on_open_connections_and_stays_revoked() {
    let mut cluster = Cluster::plan(3, &[]).secured();
    cluster.start_all().await;
    let token = Credentials::from_token(&cluster.authority().run("--token bob")).unwrap();
    let bob = Client::builder().credentials(token).connect(&cluster.hosts()).await.unwrap();
    let (alice, carol) = (cluster.client_as("alice").await, cluster.client_as("carol").await);
    let mut serials = ["user alice", "token bob"].map(|what| serial_of(&cluster, what));
    for (client, serial) in [&alice, &bob].into_iter().zip(&serials) {
        client.files().stat("/").await.unwrap();
        cluster.ok(&format!("admin revoke {serial}")).await;
        eventually("the credential is refused", async || is_revoked(client).await).await;
    }
    let dialer = Dialer::new(Some(cluster.authority().credentials("alice")));
    for node in &cluster.nodes {
        let page =
            async || request(&dialer, &format!("{}:9870", node.host), "GET /", &[], "").await;
        eventually("each node refuses it", async || (page().await.status == 401).then_some(()))
            .await;
    }
    let node = serial_of(&cluster, &format!("node {}", cluster.nodes[0].host));
    cluster.fails(&format!("admin revoke {node}"), "make a new authority").await;
    cluster
        .fails(&format!("admin revoke {}", serial_of(&cluster, "user admin")), "this very call")
        .await;
    cluster.fails("admin revoke 2", "--delegation-token").await;
    let listed = carol.ask(basalt_proto::namenode::GetRevocations {}).await;
    assert_eq!(listed.unwrap_err().kind(), ErrorKind::PermissionDenied);

    // A node that cannot yet know the list serves no user's data.
    cluster.ok("backup backups").await;
    cluster.kill_all();
    cluster.nodes[0].start();
    cluster.nodes[0].says("Waiting").await;
    let rest = format!("{}:8080", cluster.nodes[0].host);
    request(&dialer, &rest, "GET /", &[], "")
        .await
        .has(503, "has not heard from a leading name node");
    cluster.kill_all();
    cluster.start_all().await;
    assert!(is_revoked(&alice).await.is_some() && carol.files().stat("/").await.is_ok());

    let mut restored = Cluster::plan(1, &[]).secured();
    restored.start_all().await;
    restored.ok(&format!("restore {}", cluster.scratch().join("backups").display())).await;
    serials.sort();
    assert_eq!(Vec::from_iter(restored.ok("admin revoke").await.lines()), serials);

    cluster.ok(&format!("admin revoke --undo {}", serial_of(&cluster, "user alice"))).await;
    eventually("it is accepted again", async || alice.files().stat("/").await.ok()).await;
}

#[tokio::test]
async fn the_certificate_of_a_node_that_is_gone_can_be_revoked() {
    let mut cluster = Cluster::plan(1, &[]).secured();
    cluster.start_all().await;
    let file = cluster.authority().node("retired");
    let builder = Client::builder().credentials(Credentials::from_file(file).unwrap());
    let connect = async || builder.clone().user("admin").connect(&cluster.hosts()).await;
    connect().await.unwrap().files().stat("/").await.unwrap();
    cluster.ok(&format!("admin revoke {}", serial_of(&cluster, "node retired"))).await;
    let refusal = eventually("it is refused", async || connect().await.err()).await;
    assert!(refusal.to_string().contains("has been revoked"), "{refusal}");
}

#[tokio::test]
async fn delegation_tokens_and_their_cancellation_outlast_each_leader() {
    let mut cluster = Cluster::plan(3, &[]).secured();
    cluster.start_all().await;
    let (admin, mut kept, mut cancelled) = (cluster.client().await, Vec::new(), Vec::new());
    for _ in 0..2 {
        kept.push(issue_token(&cluster, "alice").await);
        let id = *cancelled.push_mut(issue_token(&cluster, "alice").await.id);
        cluster.ok(&format!("admin revoke --delegation-token {id}")).await;
        let leader = admin.status().await.unwrap().name_nodes.leader.unwrap();
        let leader = cluster.position(&leader).unwrap();
        cluster.nodes[leader].kill();
        for token in &kept {
            assert_eq!(look_up_token(&cluster, token.id).await.as_ref(), Ok(token));
        }
        for &id in &cancelled {
            assert_eq!(look_up_token(&cluster, id).await.unwrap_err().kind(), ErrorKind::Expired);
        }
        cluster.start_all().await;
    }
    assert_ne!(kept[0].password, kept[1].password);
    cluster.ok("admin quorum check").await;

    // A user cannot claim a ticket, nor read a token's password.
    let dialer = Dialer::new(Some(cluster.authority().credentials("admin")));
    let node = Connection::new(&dialer, &format!("{}:7420", cluster.nodes[0].host));
    let login = Login { authentication: Authentication::Kerberos.into(), ..Login::default() };
    let header = Header { login: Some(login), ..Header::default() };
    let issued = rpc::call(&node, header.clone(), IssueToken::default()).await;
    assert!(issued.unwrap_err().to_string().contains("authentication is certificate"));
    let found = rpc::call(&node, header, LookUpToken { id: kept[0].id }).await;
    assert_eq!(found.unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[tokio::test]
async fn proxy_users_act_by_user_by_group_and_by_host_with_or_without_secure_mode() {
    let settings = [
        "security.proxy_users.hive.users=alice",
        "security.proxy_users.hive.groups=daemon",
        "security.proxy_users.hive.hosts=192.0.2.1,localhost",
        "security.proxy_users.far.away.users=*",
        "security.proxy_users.far.away.hosts=192.0.2.0/24",
    ];
    let (mut secure, mut open) =
        (Cluster::plan(1, &settings).secured(), Cluster::plan(1, &settings));
    tokio::join!(secure.start_all(), open.start_all());
    for (proxy, user, refusal) in [
        ("hive", "alice", None),
        ("hive", "daemon", None),
        ("hive", "bob", Some("not among its users or groups")),
        ("far.away", "alice", Some("not among its hosts")),
        ("alice", "hive", Some("does not list")),
    ] {
        let files = secure.client_as(proxy).await.with_user(user).unwrap().files();
        let target = format!("/webhdfs/v1/?op=GETHOMEDIRECTORY&user.name={proxy}&doas={user}");
        let (by_sdk, by_http) = (files.stat("/").await, get(&open.hosts(), &target).await);
        match refusal {
            None => assert!(by_sdk.is_ok() && by_http.text.contains(&format!("/user/{user}"))),
            Some(words) => {
                assert!(by_sdk.unwrap_err().to_string().contains(words));
                by_http.has(403, words);
            }
        }
    }
    let files = secure.client_as("hive").await.with_user("alice").unwrap().files();
    files.remove("/absent").await.unwrap_err();
    let log = secure.nodes[0].dir.join("logs/audit.jsonl");
    let line = eventually("the call is audited", async || {
        let log = std::fs::read_to_string(&log).ok()?;
        serde_json::from_str::<serde_json::Value>(log.lines().find(|it| it.contains("/absent"))?)
            .ok()
    });
    let (line, serial) = (line.await, serial_of(&secure, "user hive"));
    let logged = ["user", "real_user", "auth", "credential"].map(|key| line[key].as_str());
    assert_eq!(logged, ["alice", "hive", "certificate", &serial].map(Some));
}
