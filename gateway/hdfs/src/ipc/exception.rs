//! A failure as Hadoop RPC carries it.

use crate::java;
pub(crate) use crate::java::class;
use basalt_proto::{Error, ErrorKind};

use super::advice;
use super::wire::Fault;

pub type Outcome<T> = Result<T, Exception>;

#[derive(Debug)]
pub struct Exception {
    pub class: &'static str,
    pub message: String,
    pub fault: Fault,
}

impl Exception {
    pub fn new(class: &'static str, message: impl ToString) -> Self {
        Self::of_rpc(Fault::Application, class, message)
    }

    pub fn of_rpc(fault: Fault, class: &'static str, message: impl ToString) -> Self {
        Self { class, message: message.to_string(), fault }
    }

    pub fn unsupported(feature: impl std::fmt::Display) -> Self {
        Self::new(class::UNSUPPORTED, format!("Basalt does not support {feature}"))
    }

    pub fn no_such_method(method: &str) -> Self {
        let message = format!("Basalt does not serve the method {method:?}");
        Self::of_rpc(Fault::NoSuchMethod, class::NO_SUCH_METHOD, message).advising_on(method)
    }

    /// Adds what to do instead of `method`, if there is anything.
    pub fn advising_on(self, method: &str) -> Self {
        match advice::instead_of(method) {
            Some(advice) => Self { message: format!("{}: {advice}", self.message), ..self },
            None => self,
        }
    }

    /// `error` under the class that `special` gives its kind, or else under its usual one.
    pub fn among(error: Error, special: &[(ErrorKind, &'static str)]) -> Self {
        match special.iter().find(|(kind, _)| *kind == error.kind()) {
            Some((_, class)) => Self::new(class, error),
            None => error.into(),
        }
    }

    /// Whether the connection must close.
    pub fn is_fatal(&self) -> bool {
        use Fault::*;
        matches!(self.fault, BadHeader | Undecodable | RpcVersion | Unauthorized)
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self::new(java::class_of(error.kind()), java::message_of(&error))
    }
}
