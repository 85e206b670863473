//! The arguments of `basalt table grant` and `revoke`.

use basalt_client::Rights;
use clap::{Args, ValueEnum};

#[derive(Args)]
pub struct RightsArgs {
    pub table: String,
    /// A user, or @GROUP
    pub grantee: String,
    #[arg(required = true, value_delimiter = ',', ignore_case = true)]
    rights: Vec<Right>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Right {
    /// Get and scan
    Read,
    /// Put and delete
    Write,
    /// Those, and alter, maintain, drop and grant
    Admin,
    /// All three
    All,
}

impl RightsArgs {
    pub fn rights(&self) -> Rights {
        let each = self.rights.iter().map(|right| match right {
            Right::Read => Rights::READ,
            Right::Write => Rights::WRITE,
            Right::Admin => Rights::ADMIN,
            Right::All => Rights::ALL,
        });
        each.reduce(|all, right| all | right).expect("one is required")
    }
}
