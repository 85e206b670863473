//! `basalt start`: one process, its listeners, its data directory and its roles.

mod announce;
mod directory;
mod founding;
mod listeners;
mod peers;
mod recovery;
mod roles;
mod running;
mod seat;
mod service;
mod settings;
mod stragglers;
mod supervisor;

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use basalt_consensus::Transport;
use basalt_namenode::Users;
use basalt_proto::node::{Identity, Node, QuorumKind};
use basalt_proto::rpc::{self, Router};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing_subscriber::EnvFilter;

use self::directory::DataDirectory;
use self::listeners::{Listeners, address_on, listen};
use self::peers::Peers;
pub use self::recovery::recover;
use self::running::{Launch, Running};
use self::service::NodeService;
pub use self::settings::Ports;
use self::settings::Settings;
use self::supervisor::Supervisor;

/// How long disk work that is still running may delay the exit.
const EXIT_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct StartArgs {
    /// The data directory, which is created if need be
    #[arg(long, default_value = "./basalt-data")]
    dir: PathBuf,
    /// The address to listen on, by which other nodes and clients reach this one
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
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
pub fn start(args: StartArgs) -> Result<()> {
    log_to_stderr();
    raise_open_files_limit();
    let settings = Settings::load(args.config.as_deref(), &args.set)?;
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if let Some(threads) = settings.node.threads {
        builder.worker_threads(threads.get().into());
    }
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(run(args, settings));
    runtime.shutdown_timeout(EXIT_GRACE);
    match outcome? {
        Ending::Stopped => Ok(()),
        Ending::Recovered => start_over().context("cannot start over in the recovered cluster"),
    }
}

/// Replaces this process, so that nothing from before the recovery lives on in memory.
fn start_over() -> io::Result<()> {
    tracing::warn!("the cluster was recovered from a lost majority, so this node starts over");
    Err(Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec())
}

async fn run(args: StartArgs, settings: Settings) -> Result<Ending> {
    let mut told_to_stop = Box::pin(stop_signal()?);
    let wanted = roles::Wanted::parse(&args.roles)?;
    let address = address_on(&args.host, settings.ports.grpc)?;
    let peers = Peers::new(&address, &args.join, settings.ports.grpc)?;
    let [hbase_master, _] = settings.hbase_addresses(&args.host)?;

    let grpc = listen(&address, "ports.grpc").await?;
    let listeners =
        Listeners::bind(&args.host, &settings.ports, |role| wanted.includes(role)).await?;
    let mut directory = DataDirectory::open(&args.dir)?;
    ensure!(
        !directory.record().recovering,
        "`basalt admin quorum recover` was interrupted on {}: run it again",
        args.dir.display()
    );
    let me = directory.member_at(&address);

    let (router, transport) = (Router::default(), Transport::default());
    let (roles, join) = (wanted.names(), peers.listed().to_vec());
    let hadoop_port = settings.ports.hadoop.into();
    let identity = Identity {
        member: Some(me.clone()),
        cluster: founding::stored_cluster(&directory, &me),
        roles,
        join,
        hadoop_port,
        hbase_master: listeners.hbase.master.as_ref().map(|_| hbase_master).unwrap_or_default(),
        zookeeper_port: listeners
            .hbase
            .zookeeper
            .as_ref()
            .map_or(0, |_| settings.ports.zookeeper.into()),
    };
    let users = Users::new(&settings.namenode)?;
    let (service, errands) = NodeService::new(identity, transport.clone(), users);
    let service = Arc::new(service);
    router.add::<Node>(service.clone());
    let routes = rpc::Routes::new(router.grpc_service()).add_service(transport.grpc_service());
    let server = tokio::spawn(rpc::serve(grpc, routes));

    let cluster = tokio::select! {
        cluster = founding::find_cluster(&directory, service.identity(), &peers) => cluster?,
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
    QuorumKind::ALL.into_iter().try_for_each(|quorum| directory.set_aside_unless_seated(quorum))?;
    let roles = wanted.within(&cluster, |quorum| directory.record().seat(quorum).is_some())?;
    directory.check_data_of(&roles)?;
    router.set_cluster(cluster.id);
    service.set_cluster(cluster.clone());

    let known = watch::Sender::new(cluster);
    let launch = &Launch { settings, known, host: args.host, me, roles, router, transport };
    let mut running = Running::start(launch, &directory, listeners).await?;
    let outcome = async {
        directory.note_data_of(&launch.roles)?;
        let record = directory.record().clone();
        let (directory, running) = (&mut directory, &mut running);
        let supervisor =
            Supervisor { launch, service: &service, wanted: &wanted, directory, running };
        tokio::select! {
            () = told_to_stop => Ok(Ending::Stopped),
            ended = supervisor.run(peers.listed(), errands) => ended.map(|()| Ending::Recovered),
            stranger = founding::watch_for_another_cluster(&args.dir, record, &peers) => Err(stranger),
            ended = server => Err(anyhow!("the listener on {address} stopped: {ended:?}")),
            never = announce::when_ready(launch, &args.dir) => match never {},
            never = stragglers::call_back(launch) => match never {},
        }
    };
    let outcome = outcome.await;
    // After a recovery, there is nobody to hand anything over to under the old id.
    if !matches!(outcome, Ok(Ending::Recovered)) {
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

fn log_to_stderr() {
    // openraft warns at every heartbeat that a stopped peer misses. Naming it turns it back on.
    let chosen = std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
    let filter = EnvFilter::new(format!("warn,openraft=off,h2=warn,{chosen}"));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    logger.with_ansi(io::stderr().is_terminal()).log_internal_errors(false).init();
}

fn raise_open_files_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(cause) = setrlimit(Resource::Nofile, limit) {
        tracing::warn!("cannot raise the limit on open files: {cause}");
    }
}
