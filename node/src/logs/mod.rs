//! Where events go: to standard error, to the slow-call log, or to the audit log.

mod file;

use std::io::{self, IsTerminal};
use std::path::Path;

use basalt_rpc::security::AUDIT;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};

pub use self::file::DROPPED_LINES;
use self::file::LogFile;
use super::settings::{Log, LogFormat};

/// The target of the events that make the slow-call log.
pub const SLOW: &str = "slow";

pub struct Logs(Vec<LogFile>);

impl Logs {
    pub fn flush(&self) {
        self.0.iter().for_each(LogFile::flush);
    }
}

pub fn start(settings: &Log, data: &Path, is_secure: bool) -> Logs {
    // openraft is off since it warns at each heartbeat that a stopped peer misses. Naming it in
    // `RUST_LOG` turns it back on.
    let (level, chosen) =
        (settings.level, std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default());
    let filter =
        EnvFilter::new(format!("{level:?},openraft=off,h2=warn,{AUDIT}=off,{SLOW}=off,{chosen}"));
    let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match settings.format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let (mut layers, mut files) = (vec![lines.with_filter(filter).boxed()], Vec::new());

    let dir = settings.dir.clone().unwrap_or_else(|| data.join("logs"));
    for target in settings.audit.unwrap_or(is_secure).then_some(AUDIT).into_iter().chain([SLOW]) {
        let file = LogFile::start(dir.join(format!("{target}.jsonl")), settings.file_size.as_u64());
        let file = files.push_mut(file).clone();
        let layer = fmt::layer().json().flatten_event(true).with_level(false).with_target(false);
        let layer = layer.with_writer(move || file.clone());
        layers.push(layer.with_filter(Targets::new().with_target(target, Level::INFO)).boxed());
    }
    tracing_subscriber::registry().with(layers).init();
    Logs(files)
}
