//! What the console, WebHDFS and HBase's REST gateway share: listening, telling who calls, and
//! keeping replies within the node's budget.

mod auth;
pub mod listener;
pub mod replies;
mod spnego;

pub use self::auth::{HttpAuth, Principal, Refusal};
