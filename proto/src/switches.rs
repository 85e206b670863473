//! The cluster's switches, by name.

use crate::master::{Switch, Switches};
use crate::{Result, bail};

impl Switch {
    pub const ALL: [Self; 7] = [
        Self::Splits,
        Self::Merges,
        Self::Normalizer,
        Self::CatalogJanitor,
        Self::Cleaner,
        Self::SnapshotCleanup,
        Self::RpcThrottle,
    ];

    /// How the shell spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Splits => "splits",
            Self::Merges => "merges",
            Self::Normalizer => "normalizer",
            Self::CatalogJanitor => "catalog-janitor",
            Self::Cleaner => "cleaner",
            Self::SnapshotCleanup => "snapshot-cleanup",
            Self::RpcThrottle => "rpc-throttle",
        }
    }

    fn bit(self) -> u32 {
        1 << self as u32
    }
}

impl Switches {
    pub fn is_on(self, switch: Switch) -> bool {
        self.off & switch.bit() == 0
    }

    #[must_use]
    pub fn with(self, switch: Switch, is_on: bool) -> Self {
        Self { off: if is_on { self.off & !switch.bit() } else { self.off | switch.bit() } }
    }

    /// Refuses work whose switch is off.
    pub fn require(self, switch: Switch) -> Result<()> {
        if !self.is_on(switch) {
            let name = switch.name();
            bail!(InvalidArgument, "{name} are switched off: see `basalt admin switch {name} on`");
        }
        Ok(())
    }

    /// In HBase, the files of a region that was split or merged pass through both of these.
    pub fn deletes_files(self) -> bool {
        self.is_on(Switch::CatalogJanitor) && self.is_on(Switch::Cleaner)
    }
}
