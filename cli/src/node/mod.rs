//! `basalt start`: one process, its listeners, its data directory and its roles.

mod announce;
mod directory;
mod founding;
mod listeners;
mod peers;
mod roles;
mod running;
mod settings;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use basalt_consensus::Transport;
use basalt_proto::node::{Identity, Node};
use basalt_proto::rpc::{self, Router};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tonic::transport::server::TcpIncoming;
use tracing_subscriber::EnvFilter;

use self::directory::DataDirectory;
use self::listeners::{Listeners, address_on, listen};
use self::peers::{Introduction, Peers};
use self::running::{Launch, Running};
pub use self::settings::Ports;
use self::settings::Settings;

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

/// Serves until SIGTERM or Ctrl-C, or until a role fails.
pub fn start(args: StartArgs) -> Result<()> {
    log_to_stderr();
    raise_open_files_limit();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(run(args));
    runtime.shutdown_timeout(EXIT_GRACE);
    outcome
}

async fn run(args: StartArgs) -> Result<()> {
    let mut told_to_stop = Box::pin(stop_signal()?);
    let settings = Settings::load(args.config.as_deref(), &args.set)?;
    let wanted = roles::Wanted::parse(&args.roles)?;
    let address = address_on(&args.host, settings.ports.grpc)?;
    let peers = Peers::new(&address, &args.join, settings.ports.grpc)?;

    let grpc = listen(&address, "ports.grpc").await?;
    let listeners =
        Listeners::bind(&args.host, &settings.ports, |role| wanted.includes(role)).await?;
    let mut directory = DataDirectory::open(&args.dir)?;
    let me = directory.member_at(&address);

    let (router, transport) = (Router::default(), Transport::default());
    let (roles, join) = (wanted.names(), peers.listed().to_vec());
    let hadoop_port = settings.ports.hadoop.into();
    let identity = Identity {
        member: Some(me.clone()),
        cluster: directory.cluster(),
        roles,
        join,
        hadoop_port,
    };
    let introduction = Arc::new(Introduction::new(identity));
    router.add::<Node>(introduction.clone());
    let server = rpc::server()
        .add_service(router.grpc_service())
        .add_service(transport.grpc_service())
        .serve_with_incoming(TcpIncoming::from(grpc).with_nodelay(Some(true)));
    let server = tokio::spawn(server);

    let cluster = tokio::select! {
        cluster = founding::find_cluster(&directory, introduction.identity(), &peers) => cluster?,
        () = &mut told_to_stop => return Ok(()),
    };
    let roles = wanted.within(&cluster, &me)?;
    directory.check_data_of(&roles)?;
    directory.enter(&cluster, &me, peers.is_alone())?;
    router.set_cluster(cluster.id);
    introduction.set_cluster(cluster.clone());

    let launch = Launch { settings, cluster, me, roles, router, transport };
    let running = Running::start(&launch, &directory, listeners).await?;
    let outcome = async {
        directory.note_data_of(&launch.roles)?;
        tokio::select! {
            () = told_to_stop => Ok(()),
            failure = running.failure() => Err(failure.into()),
            stranger = founding::watch_for_another_cluster(&directory, &peers) => Err(stranger),
            ended = server => Err(anyhow!("the listener on {address} stopped: {ended:?}")),
            never = announce::when_ready(&launch, &args.dir) => match never {},
        }
    };
    let outcome = outcome.await;
    running.stop().await;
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
