//! A failure as HBase RPC carries it.

use std::fmt::Display;

pub(crate) use crate::class::{self, Class};
use basalt_proto::{Error, ErrorKind};

use super::wire;

pub type Outcome<T> = Result<T, Exception>;

/// The limit on a message. A batch may get one for each action, and they quote the caller's input.
const MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Debug)]
pub struct Exception {
    pub class: Class,
    pub message: String,
}

impl Exception {
    pub fn new(class: Class, message: impl Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        Self { class, message }
    }

    pub fn refusal(message: impl Display) -> Self {
        Self::new(class::DO_NOT_RETRY, message)
    }

    pub fn unsupported(feature: impl Display) -> Self {
        Self::refusal(format_args!("Basalt does not support {feature}"))
    }

    pub fn no_such_method(method: &str) -> Self {
        match method {
            "ExecRegionServerService" | "ExecMasterService" => Self::coprocessors(),
            _ => Self::refusal(format_args!("Basalt does not serve the method {method:?}")),
        }
    }

    pub fn coprocessors() -> Self {
        Self::new(
            class::UNKNOWN_PROTOCOL,
            "Basalt does not support coprocessors, but for single calls to AggregateService, AuthenticationService and MultiRowMutationService",
        )
    }

    /// `error` under the class that `special` gives its kind, or else under its usual one.
    pub fn among(error: Error, special: &[(ErrorKind, Class)]) -> Self {
        match special.iter().find(|(kind, _)| *kind == error.kind()) {
            Some(&(_, class)) => Self::new(class, error),
            None => error.into(),
        }
    }

    pub fn is_retried(&self) -> bool {
        self.class.is_retried()
    }

    pub fn thrown(self) -> wire::ExceptionResponse {
        let do_not_retry = Some(!self.is_retried());
        wire::ExceptionResponse {
            class_name: Some(self.class.name()),
            message: Some(self.message),
            do_not_retry,
        }
    }

    /// Converts the exception to the form that it has among a batch's results. The text starts
    /// with the class, as Java's does, since a client's summary of a failed batch shows only that text.
    pub fn named(self) -> wire::NameBytesPair {
        let name = self.class.name();
        wire::NameBytesPair { value: Some(format!("{name}: {}", self.message).into()), name }
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self::new(class::of(error.kind()), error)
    }
}

impl From<prost::DecodeError> for Exception {
    fn from(cause: prost::DecodeError) -> Self {
        Self::refusal(cause)
    }
}
