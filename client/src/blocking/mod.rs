//! The SDK for programs that are not async. Each call blocks on the async call of the same name.
//!
//! ```
//! use std::io::{BufRead, Write};
//!
//! use basalt_client::Scan;
//! use basalt_client::blocking::Client;
//!
//! # basalt_harness::blocking_example(|hosts| {
//! let client = Client::connect(hosts)?;
//!
//! let mut writer = client.files().create("/rocks.txt")?;
//! writeln!(writer, "basalt\nmarble")?;
//! writer.close()?;
//!
//! let rocks = client.create_table("rocks", ["f"])?;
//! for line in client.files().open("/rocks.txt")?.lines() {
//!     rocks.put(line?, "f", "seen", "yes")?;
//! }
//! let rows = rocks.scan(Scan::all().prefix("m")).collect::<Result<Vec<_>, _>>()?;
//! assert_eq!(rows[0].key(), b"marble");
//!
//! // Whatever has no blocking form of its own:
//! client.run(async |client| client.table("rocks").compact().await)?;
//! # Ok(()) });
//! ```
//!
//! All clients share one set of threads, which starts with the first client.
//!
//! # Panics
//! Any call panics if it is made from async code.

/// Methods that wait for those of the same name on `self.inner`.
macro_rules! waiting {
    ($inner:ident; $(fn $name:ident(&$self:ident $(, $argument:ident: $type:ty)*) -> $result:ty;)+) => {
        $(
            #[doc = concat!("See [`crate::", stringify!($inner), "::", stringify!($name), "`].")]
            pub fn $name(&$self $(, $argument: $type)*) -> $result {
                $self.runtime.block_on($self.inner.$name($($argument),*))
            }
        )+
    };
}

mod files;
mod table;

use std::fmt;
use std::sync::LazyLock;

use basalt_proto::{Error, Result};
pub use files::{FileReader, FileSystem, FileWriter};
use futures::StreamExt;
use futures::stream::BoxStream;
pub use table::{Table, TableWriter};
use tokio::runtime::Runtime;

use crate::{ClientBuilder, Family, Schema, Status, TableOptions};

static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
    Runtime::new().map_err(|cause| Error::from(cause).context("cannot start threads"))
});

/// A blocking [`crate::Client`].
#[derive(Clone, Debug)]
pub struct Client {
    inner: crate::Client,
    runtime: &'static Runtime,
}

impl Client {
    /// Connects with default settings. See [`ClientBuilder::connect`].
    pub fn connect(hosts: &str) -> Result<Self> {
        Self::connect_with(hosts, ClientBuilder::default())
    }

    /// Connects with these settings.
    pub fn connect_with(hosts: &str, settings: ClientBuilder) -> Result<Self> {
        let runtime = RUNTIME.as_ref().map_err(Error::clone)?;
        Ok(Self { inner: runtime.block_on(settings.connect(hosts))?, runtime })
    }

    /// Runs async code on this connection, and waits for it.
    pub fn run<T>(&self, work: impl AsyncFnOnce(&crate::Client) -> T) -> T {
        self.runtime.block_on(work(&self.inner))
    }

    /// The cluster's files.
    pub fn files(&self) -> FileSystem {
        FileSystem { inner: self.inner.files(), runtime: self.runtime }
    }

    /// See [`crate::Client::table`].
    pub fn table(&self, name: &str) -> Table {
        Table { inner: self.inner.table(name), runtime: self.runtime }
    }

    /// See [`crate::Client::create_table`].
    pub fn create_table(
        &self,
        name: &str,
        families: impl IntoIterator<Item: Into<Family>>,
    ) -> Result<Table> {
        self.create_table_with(name, families, TableOptions::new())
    }

    /// See [`crate::Client::create_table_with`].
    pub fn create_table_with(
        &self,
        name: &str,
        families: impl IntoIterator<Item: Into<Family>>,
        options: TableOptions,
    ) -> Result<Table> {
        let inner = self.runtime.block_on(self.inner.create_table_with(name, families, options))?;
        Ok(Table { inner, runtime: self.runtime })
    }

    waiting! { Client;
        fn drop_table(&self, name: &str) -> Result<()>;
        fn list_tables(&self) -> Result<Vec<Schema>>;
        fn status(&self) -> Result<Status>;
    }
}

/// The rows of a scan, or the entries of a directory.
#[must_use = "an iterator does nothing unless it is consumed"]
pub struct Iter<T> {
    stream: BoxStream<'static, Result<T>>,
    runtime: &'static Runtime,
}

impl<T> Iterator for Iter<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        self.runtime.block_on(self.stream.next())
    }
}

impl<T> fmt::Debug for Iter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}
