//! Rights to tables. They are part of the schema, so regions learn of them as of any other change.

use basalt_proto::master::{ChangeGrant, Intent};
use basalt_proto::rights::{ALL, GROUP_MARK};
use basalt_proto::security::check_user;
use basalt_proto::table::Grant;
use basalt_proto::{Result, bail};

use super::{Change, TableRecord, queries};

const MAX_GRANTS: usize = 256;

impl Change<'_> {
    pub(super) fn change_grant(&mut self, change: ChangeGrant) -> Result<TableRecord> {
        let ChangeGrant { table, grantee, rights, revokes } = change;
        check_user(grantee.strip_prefix(GROUP_MARK).unwrap_or(&grantee))?;
        if !(1..=ALL).contains(&rights) {
            bail!(InvalidArgument, "{rights} is not a sum of read 1, write 2 and admin 4");
        }
        let mut table = queries::table(self.state, &table)?;
        let grants = &mut table.schema.get_or_insert_default().grants;
        let held = grants.extract_if(.., |it| it.grantee == grantee).next().map_or(0, |it| it.rights);
        let rights = if revokes { held & !rights } else { held | rights };
        if rights != 0 {
            grants.insert(grants.partition_point(|it| it.grantee < grantee), Grant { grantee, rights });
        }
        if grants.len() > MAX_GRANTS {
            bail!(InvalidArgument, "a table has at most {MAX_GRANTS} grantees: grant to a group");
        }
        if rights == held {
            return Ok(table);
        }
        table.altered_at_epoch = self.root.last_epoch;
        self.recall_regions(table, Intent::HandOver)
    }
}
