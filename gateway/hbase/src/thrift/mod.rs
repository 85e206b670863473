//! HBase's two Thrift interfaces, on one port. A connection's calls are answered one at a time.

mod connection;
mod read;
mod reads;
mod rows;
mod sasl;
mod second;
mod tables;
mod value;
mod write;
mod writes;

use std::sync::Arc;

use basalt_client::Client;
use basalt_proto::{Error, Result};
use bytes::Bytes;

pub use self::connection::serve_thrift;
use self::read::Head;
use self::rows::{Rows, Shape};
use self::second::Second;
use self::value::{Fields, FromValue, Value};
use self::write::Kind;
use crate::class;
use crate::scanners::Scanners;
use crate::semantics::{cluster_id, ttl_of};

const UNKNOWN_METHOD: i32 = 1;

/// Answers the calls of one user.
struct Gateway {
    client: Client,
    scanners: Arc<Scanners<Shape>>,
}

/// The exceptions that methods declare, as `IOError` 1, `IllegalArgument` 2 and `AlreadyExists` 3.
/// The second interface has the first two, under the same numbers.
enum Failure {
    Io(Error),
    Illegal(String),
    Exists(Error),
    UnknownMethod,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Io(error)
    }
}

/// `None` from a method that returns nothing.
type Outcome<T = Option<Value>> = Result<T, Failure>;

enum Answer {
    Value(Option<Value>),
    Rows(Rows),
}

impl Gateway {
    /// `is_second` tells the interface of the connection's latest call that only one of them has.
    async fn answer(&self, method: &[u8], args: &Fields, is_second: &mut bool) -> Outcome<Answer> {
        let method = str::from_utf8(method).unwrap_or_default();
        let value = match method {
            "getThriftServerType" => Value::from(if *is_second { 2 } else { 1 }),
            "getClusterId" => cluster_id(self.client.cluster()).into(),
            _ => {
                if !second::has_call(method, args) {
                    match self.answer_first(method, args).await {
                        Err(Failure::UnknownMethod) => {}
                        outcome => {
                            *is_second = false;
                            return outcome;
                        }
                    }
                }
                *is_second = true;
                return Box::pin(Second(self).answer(method, args)).await;
            }
        };
        Ok(Answer::Value(Some(value)))
    }

    /// A family of methods takes the same arguments in the same order, each leaving some out.
    async fn answer_first(&self, method: &str, args: &Fields) -> Outcome<Answer> {
        let call = &mut Arguments { fields: args, last: 0, has_timestamp: method.ends_with("Ts") };
        let rows = match method.strip_suffix("Ts").unwrap_or(method) {
            "get" if !call.has_timestamp => self.get_versions(call, false).await,
            "getVer" => self.get_versions(call, true).await,
            "getRow" => self.get_rows(call, false, false).await,
            "getRowWithColumns" => self.get_rows(call, false, true).await,
            "getRows" => self.get_rows(call, true, false).await,
            "getRowsWithColumns" => self.get_rows(call, true, true).await,
            "scannerGet" if !call.has_timestamp => self.next_rows(call.next()?, 1, false).await,
            "scannerGetList" if !call.has_timestamp => {
                self.next_rows(call.next()?, call.next()?, false).await
            }
            "append" if !call.has_timestamp => self.append(call.next()?).await,
            other => return self.answer_without_rows(other, call).await.map(Answer::Value),
        };
        rows.map(Answer::Rows)
    }

    async fn answer_without_rows(&self, method: &str, call: &mut Arguments<'_>) -> Outcome {
        let args = call.fields;
        match method {
            "scannerOpen" => self.open_between(call, false),
            "scannerOpenWithStop" => self.open_between(call, true),
            "mutateRow" => self.mutate_row(call).await,
            "mutateRows" => self.mutate_rows(call).await,
            "deleteAll" => self.delete(call, true).await,
            "deleteAllRow" => self.delete(call, false).await,
            _ if call.has_timestamp => Err(Failure::UnknownMethod),

            "scannerOpenWithPrefix" => self.open_at_prefix(call),
            "scannerOpenWithScan" => self.open_scan(call),
            "scannerClose" => self.close(call.next()?),
            "atomicIncrement" => self.increment(args).await.map(|counter| Some(counter.into())),
            "increment" => self.increment(call.next()?).await.map(|_| None),
            "incrementRows" => self.increment_all(call.next()?).await,
            "checkAndPut" => self.check_and_put(args).await,

            "getTableNames" => self.table_names().await,
            "getTableNamesWithIsTableEnabled" => self.table_states().await,
            "createTable" => self.create_table(call.next()?, call.next()?).await,
            "deleteTable" => self.delete_table(call.next()?).await,
            "enableTable" => self.set_enabled(call.next()?, true).await,
            "disableTable" => self.set_enabled(call.next()?, false).await,
            "isTableEnabled" => self.is_in_state(call.next()?, true).await,
            "isTableAvailable" => self.is_available(call.next()?, Vec::new()).await,
            "compact" => self.compact(call.next()?, false).await,
            "majorCompact" => self.compact(call.next()?, true).await,
            "getColumnDescriptors" => self.families(call.next()?).await,
            "getTableRegions" => self.regions(call.next()?).await,
            "getRegionInfo" => self.region_of(call.next()?).await,
            _ => Err(Failure::UnknownMethod),
        }
    }
}

/// A call's arguments, taken in order.
struct Arguments<'a> {
    fields: &'a Fields,
    last: i16,
    has_timestamp: bool,
}

impl<'a> Arguments<'a> {
    fn next<T: FromValue<'a>>(&mut self) -> Result<T> {
        self.last += 1;
        self.fields.get(self.last)
    }

    fn next_or_default<T: FromValue<'a> + Default>(&mut self) -> Result<T> {
        self.last += 1;
        self.fields.or_default(self.last)
    }

    fn timestamp(&mut self) -> Result<Option<i64>> {
        self.has_timestamp.then(|| self.next()).transpose()
    }

    /// Reads the attributes, which come last. Returns the TTL of what is written, or 0.
    fn attributes(&mut self) -> Result<u64> {
        ttl_among(self.next_or_default()?)
    }
}

/// Checks the attributes of a read or a write. Returns the TTL of what is written, or 0.
fn ttl_among(attributes: Vec<[Bytes; 2]>) -> Result<u64> {
    attributes.iter().try_fold(0, |ttl, [name, value]| Ok(ttl_of(name, value)?.unwrap_or(ttl)))
}

fn reply(head: &Head, outcome: Outcome) -> Vec<u8> {
    let field = match outcome {
        Ok(value) => value.map(|value| (0, value)),
        // Programs look in the message for the class that HBase's gateway would have caught.
        Err(Failure::Io(error)) => {
            let message = format!("{}: {error}", class::of(error.kind()).name());
            Some((1, Value::record([message.into(), error.is_transient().into()])))
        }
        Err(Failure::Illegal(message)) => Some((2, Value::record([message.into()]))),
        Err(Failure::Exists(error)) => Some((3, Value::record([error.to_string().into()]))),
        Err(Failure::UnknownMethod) => {
            let message =
                format!("Basalt does not serve the method {}", head.method.escape_ascii());
            return exception(head, UNKNOWN_METHOD, message);
        }
    };
    write::message(head, Kind::Reply, &Fields(field.into_iter().collect()))
}

fn exception(head: &Head, code: i32, message: String) -> Vec<u8> {
    write::message(head, Kind::Exception, &Fields(vec![(1, message.into()), (2, code.into())]))
}
