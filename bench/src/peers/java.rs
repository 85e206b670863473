//! Java programs: the peers' servers, and the client that drives every side.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use basalt_workload::{Figures, LANES, Level, Sizes, Workload};

use super::kdc::{Env, Kdc};

const OPENED: [&str; 7] = [
    "java.io",
    "java.nio",
    "sun.nio.ch",
    "java.lang",
    "java.lang.reflect",
    "jdk.internal.ref",
    "jdk.internal.misc",
];
const OPTIONS: [&str; 4] = [
    "-Xmx1g",
    // On a few cores this collector costs the least CPU.
    "-XX:+UseParallelGC",
    // The compilers' threads stay, so their time can be told apart.
    "-XX:-UseDynamicNumberOfCompilerThreads",
    // As in HBase's own scripts.
    "-Dorg.apache.hbase.thirdparty.io.netty.tryReflectionSetAccessible=true",
];
const LOGGING: &str = "log4j.rootLogger=WARN,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.target=System.err
log4j.appender.out.layout=org.apache.log4j.TTCCLayout
";

/// A directory of site files, and the jars. The programs' logs go there too.
pub struct Site {
    pub dir: PathBuf,
    jars: String,
    env: Env,
}

impl Site {
    pub fn new(dir: PathBuf, kdc: Option<&Kdc>) -> Result<Self> {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/java-classes.sh");
        let output = Command::new(script).arg("bench").stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "cannot fetch HDFS and HBase");
        fs::create_dir_all(&dir)?;
        fs::write(dir.join("log4j.properties"), LOGGING)?;
        let env = kdc.map(Kdc::env).unwrap_or_default();
        Ok(Self { dir, jars: String::from_utf8(output.stdout)?.trim().to_owned(), env })
    }

    /// `${name}` in a value is that of `-Dname` among a program's options.
    pub fn write(&self, file: &str, settings: &[(&str, &str)]) -> Result<()> {
        let property = |(name, value): &(&str, &str)| {
            format!("<property><name>{name}</name><value>{value}</value></property>\n")
        };
        let properties: String = settings.iter().map(property).collect();
        Ok(fs::write(
            self.dir.join(file),
            format!("<configuration>\n{properties}</configuration>\n"),
        )?)
    }

    /// `words` are the JVM's options, the class and its arguments.
    pub fn launch(&self, name: &str, words: &[&str]) -> Result<Jvm> {
        let (log, mut command) = (self.dir.join(format!("{name}.log")), Command::new("java"));
        command
            .args(OPTIONS)
            .args(OPENED.map(|it| format!("--add-opens=java.base/{it}=ALL-UNNAMED")));
        command.arg("-cp").arg(format!("{}:{}", self.dir.display(), self.jars)).args(words);
        command
            .envs(self.env.iter().cloned())
            .current_dir(&self.dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&log)?);
        Ok(Jvm { child: basalt_harness::spawn(command), log })
    }
}

/// Dropping it kills it.
pub struct Jvm {
    child: Child,
    log: PathBuf,
}

impl Jvm {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn finish(mut self) -> Result<()> {
        ensure!(self.child.wait()?.success(), "{}", fs::read_to_string(&self.log)?);
        Ok(())
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// `bench/java/Main.java`.
pub struct JavaClient(Jvm);

impl JavaClient {
    pub fn start(site: &Site, Sizes { file_mib, files, rows }: Sizes) -> Result<Self> {
        let sizes = [LANES as u64, file_mib, files, rows].map(|it| it.to_string());
        let words: Vec<_> = ["Main"].into_iter().chain(sizes.iter().map(String::as_str)).collect();
        let mut client = Self(site.launch("client", &words)?);
        client.listen()?;
        Ok(client)
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    pub fn ask(&mut self, order: &str) -> Result<String> {
        writeln!(self.0.child.stdin.as_mut().expect("it is piped"), "{order}")?;
        self.listen().with_context(|| format!("the Java client cannot do {order:?}"))
    }

    pub fn prepare(&mut self, workload: Workload) -> Result<()> {
        self.ask(&format!("{} prepare {workload}", subject(workload))).map(drop)
    }

    pub fn run(&mut self, workload: Workload, level: Level, time: Duration) -> Result<Figures> {
        let answer = self.ask(&format!(
            "{} run {workload} {level} {}",
            subject(workload),
            time.as_millis()
        ))?;
        let numbers: Vec<u64> =
            answer.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        let [operations, took, p50, p99] = numbers[..] else {
            bail!("the Java client says {answer}")
        };
        let [took, p50, p99] = [took, p50, p99].map(Duration::from_nanos);
        Ok(Figures { operations, took, p50, p99 })
    }

    fn listen(&mut self) -> Result<String> {
        // It says only one line at a time, so a buffer holds nothing further.
        let (mut output, mut line) =
            (BufReader::new(self.0.child.stdout.as_mut().expect("it is piped")), String::new());
        tokio::task::block_in_place(|| output.read_line(&mut line))?;
        ensure!(!line.is_empty(), "it has ended: {}", fs::read_to_string(&self.0.log)?);
        ensure!(!line.starts_with("failed"), "it {line}");
        Ok(line)
    }
}

fn subject(workload: Workload) -> &'static str {
    if workload.is_of_files() { "files" } else { "tables" }
}
