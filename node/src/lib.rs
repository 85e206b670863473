//! A node, as `basalt start` runs it: its listeners, its data directory and its roles.

mod announce;
mod bootstrap;
mod clock;
mod directory;
mod listeners;
mod local_name_node;
mod logs;
mod membership;
mod monitor;
mod open_files;
mod peers;
mod rebuild;
mod recovery;
mod revocations;
mod roles;
mod running;
mod security;
mod service;
mod settings;
mod spare_inodes;
mod stale_nodes;
mod supervisor;
pub mod upgrade;
pub mod urls;
mod watermarks;

use std::io;
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use basalt_consensus::Transport;
use basalt_console::Site;
use basalt_http::HttpAuth;
use basalt_namenode::Users;
use basalt_proto::node::{Identity, Node, QuorumKind};
use basalt_proto::rights::Authorizer;
use basalt_rpc::Router;
use basalt_rpc::security::Authenticator;
use futures::future::LocalBoxFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::clock::Timekeeper;
use self::directory::DataDirectory;
use self::listeners::{Binder, address_on, resolve};
use self::monitor::Monitor;
use self::peers::Peers;
pub use self::recovery::recover;
use self::roles::Role;
use self::running::{Launch, Running};
pub use self::security::ADMIN;
use self::service::NodeService;
use self::settings::Settings;
pub use self::settings::{Ports, reference};
use self::supervisor::Supervisor;

/// How long disk work that is still running may delay the exit.
const EXIT_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct StartArgs {
    /// The data directory, which is created if need be
    #[arg(long, default_value = "./basalt-data")]
    dir: PathBuf,
    /// The name or address by which other nodes and clients reach this one
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The address to listen on, such as 0.0.0.0, if not that of --host
    #[arg(long, value_name = "IP")]
    bind: Option<IpAddr>,
    /// Serve a network without a certificate, and so let anyone on it act as anyone
    #[arg(long)]
    insecure: bool,
    /// The hosts that found the cluster, each as HOST or HOST:PORT; any other joins as a worker
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    join: Vec<String>,
    /// Run only these: namenode, datanode, master, regionserver, gateway
    #[arg(long, value_delimiter = ',')]
    roles: Vec<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting, such as ports.grpc=7421; it overrides the file
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

enum Ending {
    Stopped,
    /// The cluster has a new id, which every role must start over with.
    Recovered,
}

/// Serves until SIGTERM or Ctrl-C, or until a role fails.
pub fn start(args: StartArgs, certificate: Option<&Path>) -> Result<()> {
    let (settings, authenticator) = prepare(&args, certificate)?;
    let logs = logs::start(&settings.log, &args.dir, authenticator.is_secure());
    open_files::claim()?;
    spare_inodes::release(&args.dir);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if let Some(threads) = settings.node.threads {
        builder.worker_threads(threads.get().into());
    }
    let runtime = builder.enable_all().build()?;
    let dir = args.dir.clone();
    let outcome = runtime
        .block_on(async { run(args, settings, authenticator, Box::pin(stop_signal()?)).await });
    let outcome = outcome.map_err(|failure| spare_inodes::explain(failure, &dir));
    runtime.shutdown_timeout(EXIT_GRACE);
    logs.flush();
    match outcome? {
        Ending::Stopped => Ok(()),
        Ending::Recovered => start_over().context("cannot start over in the recovered cluster"),
    }
}

/// Serves on the caller's runtime until `stop` ends. Unlike [`start`], it leaves the process's logs,
/// signals and limits alone. The cluster's time and the budgets belong to the process, so one
/// process runs one node.
pub async fn serve(
    args: StartArgs,
    certificate: Option<&Path>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (settings, authenticator) = prepare(&args, certificate)?;
    spare_inodes::release(&args.dir);
    match run(args, settings, authenticator, Box::pin(stop)).await? {
        Ending::Stopped => Ok(()),
        Ending::Recovered => {
            Err(anyhow!("the cluster was recovered, so this process must start again"))
        }
    }
}

fn prepare(args: &StartArgs, certificate: Option<&Path>) -> Result<(Settings, Authenticator)> {
    let mut settings = Settings::load(args.config.as_deref(), &args.set)?;
    clock::resume(&args.dir);
    let authenticator = security::authenticator(
        certificate,
        &mut settings,
        &args.host,
        &roles::Wanted::parse(&args.roles)?,
    )?;
    Ok((settings, authenticator))
}

/// Replaces this process, so that nothing from before the recovery lives on in memory.
fn start_over() -> io::Result<()> {
    tracing::warn!("the cluster was recovered from a lost majority, so this node starts over");
    Err(Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec())
}

/// The future is boxed, or the crate that awaits it would compile all the servers' futures again.
#[inline(never)]
fn run<'a>(
    args: StartArgs,
    settings: Settings,
    authenticator: Authenticator,
    stop: LocalBoxFuture<'a, ()>,
) -> LocalBoxFuture<'a, Result<Ending>> {
    Box::pin(run_until(args, settings, authenticator, stop))
}

async fn run_until(
    args: StartArgs,
    settings: Settings,
    authenticator: Authenticator,
    mut told_to_stop: LocalBoxFuture<'_, ()>,
) -> Result<Ending> {
    tokio::spawn(basalt_clock::watch_for_pauses());
    let wanted = roles::Wanted::parse(&args.roles)?;
    let address = address_on(&args.host, settings.ports.grpc)?;
    let peers = Peers::new(&address, &args.join, settings.ports.grpc, &authenticator.dialer())?;
    let [hbase_master, _] = settings.hbase_addresses(&args.host)?;

    let advertised = resolve(&address).await?;
    let binder = Binder {
        address: args.bind.unwrap_or(advertised),
        is_secure: authenticator.is_secure(),
        has_kerberos: authenticator.kerberos().is_some(),
    };
    security::check_exposure(binder.address, &authenticator, args.insecure)?;
    let grpc = binder.listen(settings.ports.grpc, "grpc").await?;
    let listeners = binder.for_roles(&settings, |role| wanted.includes(role)).await?;
    let http = binder.listen(settings.ports.http, "http").await?;
    let mut directory = DataDirectory::open(&args.dir)?;
    ensure!(
        !directory.record().recovering,
        "`basalt admin quorum recover` was interrupted on {}: run it again",
        args.dir.display()
    );
    let me = directory.member_at(&address);

    let (router, transport) = (Router::default(), Transport::new(authenticator.clone()));
    let openings = security::openings(&settings.security, binder.address, &authenticator);
    let monitor = Monitor::start(transport.clone(), settings.log.slow_call, openings)?;
    let (roles, join) = (wanted.names(), peers.listed().to_vec());
    let has_hadoop = binder.opens_to(&settings.security.hadoop_networks);
    let hadoop_port = if has_hadoop { settings.ports.hadoop.into() } else { 0 };
    let identity = Identity {
        member: Some(me.clone()),
        newest_version: basalt_proto::version::NEWEST,
        cluster: bootstrap::stored_cluster(&directory, &me),
        roles,
        join,
        hadoop_port,
        hbase_master: listeners.hbase.master.as_ref().map(|_| hbase_master).unwrap_or_default(),
        zookeeper_port: listeners
            .hbase
            .zookeeper
            .as_ref()
            .map_or(0, |_| settings.ports.zookeeper.into()),
        kerberos: security::kerberos_settings(&settings.security, &authenticator),
        hbase_needs_login: binder.is_secure && settings.security.hbase_networks.is_empty(),
    };
    let authorizer = Authorizer {
        accounts: Arc::new(Users::new(&settings.namenode)?),
        enforces: authenticator.is_secure(),
    };
    let (service, supervisor_requests) =
        NodeService::new(identity, transport.clone(), authorizer.clone(), monitor.clone());
    let service = Arc::new(service);
    router.add(monitor.watch::<Node>(service.clone()));
    let routes =
        basalt_rpc::Routes::new(router.grpc_service()).add_service(transport.grpc_service());
    let server = tokio::spawn(basalt_rpc::serve(grpc, routes, authenticator.clone()));

    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = settings.node.http_hosts.iter().cloned().chain([args.host.clone(), machine]);
    let (http_auth, site) =
        (HttpAuth { authenticator, hosts: hosts.collect() }, Arc::new(OnceLock::new()));
    let web = basalt_console::serve_site(http, http_auth.clone(), monitor.clone(), site.clone());
    let web = AbortOnDropHandle::new(tokio::spawn(web));

    let cluster = tokio::select! {
        cluster = bootstrap::find_cluster(&directory, service.identity(), &peers) => cluster?,
        () = &mut told_to_stop => return Ok(Ending::Stopped),
    };
    directory.update(|record| {
        if record.cluster.is_none() {
            (record.founded_alone, record.first_join) = (peers.is_alone(), peers.listed().to_vec());
            record.cluster = Some(cluster.clone());
            record.address = address.clone();
        }
    })?;
    supervisor::settle(&mut directory, &cluster, &address, &wanted)?;
    QuorumKind::ALL.into_iter().try_for_each(|quorum| directory.set_aside_unless_member(quorum))?;
    let roles =
        wanted.within(&cluster, |quorum| directory.record().membership(quorum).is_some())?;
    directory.check_data_of(&roles)?;
    router.set_cluster(cluster.id);
    service.set_cluster(cluster.clone());
    let (dialer, time_limit) = (http_auth.authenticator.dialer(), settings.node.clock_patience);
    let timekeeper = tokio::select! {
        keeper = Timekeeper::start(&args.dir, (&address, &cluster), &dialer, time_limit) => keeper,
        () = &mut told_to_stop => return Ok(Ending::Stopped),
    };

    let known = watch::Sender::new(cluster);
    let launch = &Launch {
        settings,
        known,
        may_delete: watch::Sender::new(false),
        host: args.host,
        advertised,
        binder,
        http_auth,
        me,
        roles,
        router,
        transport,
        authorizer,
        monitor,
    };
    let mut running = Running::start(launch, &directory, listeners).await?;
    let outcome = async {
        let (superuser, has_gateway) =
            (launch.settings.namenode.superuser()?, launch.roles.contains(&Role::Gateway));
        site.get_or_init(|| Site::new(launch.client(), superuser, has_gateway));
        directory.note_data_of(&launch.roles)?;
        let record = directory.record().clone();
        let (directory, running) = (&mut directory, &mut running);
        let supervisor =
            Supervisor { launch, service: &service, wanted: &wanted, directory, running };
        tokio::select! {
            () = told_to_stop => Ok(Ending::Stopped),
            ended = supervisor.run(peers.listed(), supervisor_requests) => ended.map(|()| Ending::Recovered),
            stranger = bootstrap::watch_for_another_cluster(&args.dir, record, &peers) => Err(stranger),
            ended = server => Err(anyhow!("the listener on {address} stopped: {ended:?}")),
            never = announce::when_ready(launch, &args.dir) => match never {},
            never = spare_inodes::keep_stocked(&args.dir) => match never {},
            never = timekeeper.run(launch) => match never {},
            never = upgrade::raise_when_possible(launch, &service.rising) => match never {},
            never = watermarks::keep_copying(launch, &args.dir) => match never {},
            never = launch.allow_deletions_once_backed() => match never {},
            never = revocations::follow(launch.client(), &launch.http_auth.authenticator) => match never {},
            never = stale_nodes::call_back(launch) => match never {},
        }
    };
    let outcome = outcome.await;
    drop(web);
    // After a recovery, there is nobody to hand anything over to under the old id.
    if !matches!(outcome, Ok(Ending::Recovered)) {
        let _ = tokio::time::timeout(EXIT_GRACE, watermarks::copy(launch, &args.dir)).await;
        running.stop().await;
    }
    outcome
}

/// The signals are caught from this call on, not from when the future is first polled.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
