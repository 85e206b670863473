//! The table data model and its limits.

use bytes::Bytes;

use crate::filter::Filter;
use crate::policy::Policy;
use crate::{Result, bail, error};

include!(concat!(env!("OUT_DIR"), "/basalt.table.rs"));

/// HBase keeps this namespace for its own tables.
pub const SYSTEM_NAMESPACE: &str = "hbase";
pub const MAX_ROW_KEY_BYTES: usize = 32_767;
pub const MAX_FAMILY_NAME_BYTES: usize = 127;
pub const MAX_QUALIFIER_BYTES: usize = 64 << 10;
pub const MAX_VALUE_BYTES: usize = 10 << 20;
/// As far as a table's [`Policy`] can raise that limit. A scan's page must still hold one value.
pub const RAISED_VALUE_BYTES: usize = 16 << 20;
/// The encoded size of all changes to one row in one mutation.
pub const MAX_MUTATION_BYTES: usize = 32 << 20;
/// The limit for one mutation. Each family delete may visit every column of the row, while the
/// region's writers wait.
const MAX_FAMILY_DELETES: usize = 256;
pub const MAX_BATCH_LENGTH: usize = 100_000;
pub const DEFAULT_BLOCK_BYTES: u32 = 16 << 10;
pub const DEFAULT_NAMESPACE: &str = "default";
/// Every flush saves its region's retry cache in the catalog, so the entries must fit in one call.
pub const MAX_RETRY_ENTRY_BYTES: usize = 32 << 20;
/// The limit for one namespace, or for one table and its families.
pub const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;
/// The id of the family in which every row keeps its nonces.
pub const NONCE_FAMILY: u32 = u32::MAX;
pub const NONCE_BYTES: usize = 16;
/// This matches HBase, whose clients give up on a call after 20 minutes.
const NONCE_LIFETIME_MS: u64 = 30 * 60_000;

pub fn check_batch_length(length: usize) -> Result<()> {
    if length > MAX_BATCH_LENGTH {
        bail!(InvalidArgument, "a batch has at most {MAX_BATCH_LENGTH} mutations or gets");
    }
    Ok(())
}

/// The least key after `key`.
pub fn just_after(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

/// A table's namespace, and its name within that.
pub fn split_table_name(name: &str) -> (&str, &str) {
    name.split_once(':').unwrap_or((DEFAULT_NAMESPACE, name))
}

/// A name for an undo snapshot of `table`. The `tag` distinguishes it from the table's others.
pub fn undo_name(table: &str, tag: impl std::fmt::Display) -> String {
    format!("undo-{:.200}-{tag}", table.replace(':', "."))
}

pub fn check_row_key(row: &[u8]) -> Result<()> {
    match row.len() {
        0 => bail!(InvalidArgument, "a row key cannot be empty"),
        1..=MAX_ROW_KEY_BYTES => Ok(()),
        length => bail!(
            InvalidArgument,
            "a row key of {length} bytes is over the limit of {MAX_ROW_KEY_BYTES}"
        ),
    }
}

impl Schema {
    /// The families that may have store files, including the hidden family of nonces.
    pub fn stored_families(&self) -> impl Iterator<Item = Family> {
        self.families.iter().cloned().chain([Family::of_nonces()])
    }

    pub fn family(&self, name: &[u8]) -> Result<&Family> {
        self.families.iter().find(|family| family.name.as_bytes() == name).ok_or_else(|| {
            let known: Vec<_> = self.families.iter().map(|family| family.name.as_str()).collect();
            let (table, name, known) = (&self.name, name.escape_ascii(), known.join(", "));
            error!(FamilyNotFound, "table {table} has no family {name} (it has {known})")
        })
    }
}

impl Family {
    /// The hidden family that holds nonces. It is in no schema, so no read or delete reaches it.
    /// Stored as cells, nonces need no memory of their own and move with their rows.
    pub fn of_nonces() -> Self {
        Self { id: NONCE_FAMILY, max_versions: 1, ttl_ms: NONCE_LIFETIME_MS, ..Self::default() }
    }

    /// Timestamps before this have outlived the family's TTL.
    pub fn expired_before(&self, now_ms: i64) -> i64 {
        match self.ttl_ms {
            0 => i64::MIN,
            ttl => now_ms.saturating_sub_unsigned(ttl),
        }
    }

    /// Whether the family may lose cells by taking the settings of `new`.
    pub fn keeps_more_than(&self, new: &Self) -> bool {
        let has_shorter_ttl = new.ttl_ms != 0 && (self.ttl_ms == 0 || new.ttl_ms < self.ttl_ms);
        new.max_versions < self.max_versions
            || has_shorter_ttl
            || self.keep_deleted != 0
                && ![self.keep_deleted, KeepDeleted::Yes.into()].contains(&new.keep_deleted)
            || new.ttl_ms != 0 && new.min_versions < self.min_versions
    }

    /// The family's limits at `now_ms`, for the cells written up to `last_epoch`.
    pub fn era(&self, last_epoch: u64, now_ms: i64) -> Era {
        let Self { max_versions, min_versions, .. } = *self;
        Era { last_epoch, max_versions, min_versions, expired_before: self.expired_before(now_ms) }
    }

    /// Takes the settings of `new`. What its limits have removed so far stays removed.
    pub fn change_to(&mut self, new: Self, last_epoch: u64, now_ms: i64) {
        let limits = |family: &Self| (family.max_versions, family.min_versions, family.ttl_ms);
        let mut eras = std::mem::take(&mut self.eras);
        if limits(self) != limits(&new) {
            eras.push(self.era(last_epoch, now_ms));
        }
        let delete_rule = match (self.delete_rule(), new.delete_rule()) {
            (_, DeleteRule::Timestamp) | (DeleteRule::Timestamp, DeleteRule::Ordered) => {
                new.delete_rule
            }
            _ => self.delete_rule,
        };
        // A client that names no rule may not know that deleted cells can be kept.
        let is_unnamed = new.delete_rule() == DeleteRule::Unspecified && new.keep_deleted == 0;
        let keep_deleted = if is_unnamed { self.keep_deleted } else { new.keep_deleted };
        *self = Self { id: self.id, eras, delete_rule, keep_deleted, ..new };
    }

    /// The family that a request for a new one makes.
    pub fn created(self, id: u32) -> Self {
        let delete_rule = match self.delete_rule() {
            DeleteRule::Timestamp | DeleteRule::TimestampIfNew => DeleteRule::Timestamp,
            DeleteRule::Ordered | DeleteRule::Unspecified => DeleteRule::Unspecified,
        };
        Self { id, eras: Vec::new(), delete_rule: delete_rule.into(), ..self }
    }

    #[inline]
    pub fn has_timestamp_rule(&self) -> bool {
        self.delete_rule == DeleteRule::Timestamp as i32
    }

    /// Whether the family has the timestamp rule, or has ever had it.
    #[inline]
    pub fn may_have_timestamp_tombstones(&self) -> bool {
        self.delete_rule != DeleteRule::Unspecified as i32
    }
}

impl Durability {
    pub fn known(code: i32) -> Result<Self> {
        code.try_into().map_err(|_| error!(Unsupported, "unknown durability {code}"))
    }

    pub fn or(self, other: Self) -> Self {
        if self == Self::Default { other } else { self }
    }
}

impl Outcome {
    /// Whether it says more than that the mutation took effect.
    pub fn has_result(&self) -> bool {
        self.skipped
            || self.failure.is_some()
            || !self.counters.is_empty()
            || !self.lengths.is_empty()
            || !self.cells.is_empty()
    }
}

impl TimeRange {
    pub fn contains(&self, timestamp: i64) -> bool {
        self.start <= timestamp && self.end.is_none_or(|end| timestamp < end)
    }

    fn check(&self) -> Result<()> {
        if self.start < 0 || self.end.is_some_and(|end| end < self.start) {
            bail!(InvalidArgument, "a time range cannot be negative, or end before it starts");
        }
        Ok(())
    }
}

impl KeyRange {
    pub fn of_row(row: &Bytes) -> Self {
        Self { start: row.clone(), end: just_after(row) }
    }

    pub fn of_prefix(prefix: &Bytes) -> Self {
        let end = match prefix.iter().rposition(|&byte| byte != u8::MAX) {
            Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat().into(),
            None => Bytes::new(),
        };
        Self { start: prefix.clone(), end }
    }

    /// Whether it holds the keys just before `end`, or the very last if that is empty.
    pub fn reaches(&self, end: &[u8]) -> bool {
        match end {
            [] => self.end.is_empty(),
            _ => self.start < end && (self.end.is_empty() || end <= self.end),
        }
    }

    pub fn contains(&self, row: &[u8]) -> bool {
        self.start <= row && !self.ends_by(row)
    }

    /// Whether `row` and every row after it lie beyond the range.
    pub fn ends_by(&self, row: &[u8]) -> bool {
        !self.end.is_empty() && self.end <= row
    }

    pub fn is_empty(&self) -> bool {
        self.ends_by(&self.start)
    }

    pub fn intersect(&self, other: &Self) -> Self {
        let end = if self.end.is_empty() || other.ends_by(&self.end) { other } else { self };
        Self { start: (&self.start).max(&other.start).clone(), end: end.end.clone() }
    }

    /// The rows before `row`, and the rest. `None` unless `row` lies strictly inside.
    pub fn split_at(&self, row: &Bytes) -> Option<[Self; 2]> {
        (self.contains(row) && *row != self.start).then(|| {
            let lower = Self { start: self.start.clone(), end: row.clone() };
            [lower, Self { start: row.clone(), end: self.end.clone() }]
        })
    }
}

impl FileRef {
    pub fn file_id(&self) -> FileId {
        self.id.unwrap_or_default()
    }

    /// This reference narrowed to `range`, or `None` if nothing is left.
    pub fn narrowed(&self, range: &KeyRange) -> Option<Self> {
        let range = self.range.as_ref().map_or_else(|| range.clone(), |own| own.intersect(range));
        (!range.is_empty()).then(|| Self { range: Some(range), ..self.clone() })
    }
}

impl Mutation {
    pub fn has_ttl(&self) -> bool {
        self.changes.iter().any(|change| change.ttl_ms != 0)
    }

    /// Checks everything that does not depend on the table, and the usual limit on values.
    pub fn check(&self) -> Result<()> {
        self.check_within(MAX_VALUE_BYTES)
    }

    pub fn check_within(&self, value_bytes: usize) -> Result<()> {
        check_row_key(&self.row)?;
        if self.changes.is_empty() {
            bail!(InvalidArgument, "the mutation of row {} is empty", self.row.escape_ascii());
        }
        if ![0, NONCE_BYTES].contains(&self.nonce.len()) {
            bail!(InvalidArgument, "a nonce is {NONCE_BYTES} bytes");
        }
        self.changes.iter().try_for_each(|change| change.check(value_bytes))?;
        let condition = self.condition.as_ref().and_then(|condition| condition.selection.as_ref());
        condition.map_or(Ok(()), Selection::check)?;
        let count = |kind| self.changes.iter().filter(|change| change.kind() == kind).count();
        // Each row delete writes a tombstone in every family, however small the request is.
        if count(ChangeKind::DeleteRow) > 1 {
            bail!(InvalidArgument, "a mutation can delete its row only once");
        }
        if count(ChangeKind::DeleteFamily) + count(ChangeKind::DeleteFamilyVersion)
            > MAX_FAMILY_DELETES
        {
            bail!(
                InvalidArgument,
                "a mutation has at most {MAX_FAMILY_DELETES} deletes of a family"
            );
        }
        check_size("mutation", prost::Message::encoded_len(self), MAX_MUTATION_BYTES)
    }
}

impl Selection {
    /// Checks everything that does not depend on the table.
    pub fn check(&self) -> Result<()> {
        let mut ranges = self.time_range.iter().chain(self.family_time_ranges.values());
        ranges.try_for_each(TimeRange::check)?;
        if self.filters_whole_row && (self.family_offset != 0 || self.family_limit.is_some()) {
            bail!(Unsupported, "a filter of whole rows cannot go with a limit for each family");
        }
        self.filter.as_ref().map_or(Ok(()), Filter::check)
    }
}

impl Change {
    fn check(&self, value_bytes: usize) -> Result<()> {
        check_size("family name", self.family.len(), MAX_FAMILY_NAME_BYTES)?;
        check_size("qualifier", self.qualifier.len(), MAX_QUALIFIER_BYTES)?;
        check_size("value", self.value.len(), value_bytes)?;
        self.builds_on.as_deref().map_or(Ok(()), TimeRange::check)?;
        match (ChangeKind::try_from(self.kind), self.timestamp) {
            (Err(_), _) => bail!(Unsupported, "unknown kind of change {}", self.kind),
            (_, Some(time @ ..0)) => bail!(InvalidArgument, "timestamp {time} is negative"),
            (Ok(ChangeKind::DeleteFamilyVersion), None) => {
                bail!(InvalidArgument, "deleting one version of a family needs its timestamp")
            }
            (Ok(kind), _) if self.ttl_ms != 0 && kind.is_delete() => {
                bail!(InvalidArgument, "a delete cannot have a TTL")
            }
            (Ok(ChangeKind::Increment), _) if self.value.len() != 8 => {
                bail!(InvalidArgument, "the amount of an increment must be 8 bytes")
            }
            _ => Ok(()),
        }
    }
}

impl ChangeKind {
    pub fn is_delete(self) -> bool {
        self != Self::Put && !self.builds_on_value()
    }

    pub fn builds_on_value(self) -> bool {
        matches!(self, Self::Increment | Self::Append)
    }
}

/// Names the first thing in a requested schema that needs cluster version 2.
pub fn second_version_feature<'a>(
    families: impl IntoIterator<Item = &'a Family>,
    attributes: &[Attribute],
) -> Option<&'static str> {
    let of_family = |family: &Family| {
        (family.has_timestamp_rule().then_some("the timestamp delete rule"))
            .or((family.keep_deleted != 0).then_some("KEEP_DELETED_CELLS"))
            .or((!is_plain_name(&family.name) && check_family_name(&family.name).is_ok())
                .then_some("such a family name"))
    };
    families
        .into_iter()
        .find_map(of_family)
        .or_else(|| Policy::of(attributes).second_version_feature())
}

/// Whether `name` has only the characters that a table's name may have.
pub fn is_plain_name(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        && !name.starts_with(['-', '.'])
}

/// The rule is HBase's.
pub fn check_family_name(name: &str) -> Result<()> {
    if !(1..=MAX_FAMILY_NAME_BYTES).contains(&name.len()) {
        let length = name.len();
        bail!(
            InvalidArgument,
            "a family name has 1 to {MAX_FAMILY_NAME_BYTES} bytes, not {length}"
        );
    }
    if name.starts_with('.') || name.contains(|c: char| c.is_control() || r":/\".contains(c)) {
        bail!(
            InvalidArgument,
            r"{name:?} is not a family name: it cannot start with . or have :, /, \ or a control character"
        );
    }
    Ok(())
}

pub fn check_attributes<'a>(attributes: impl Iterator<Item = &'a Attribute>) -> Result<()> {
    let bytes = attributes.map(|attribute| prost::Message::encoded_len(attribute) + 2).sum();
    check_size("set of attributes", bytes, MAX_ATTRIBUTE_BYTES)
}

pub fn check_size(what: &str, size: usize, limit: usize) -> Result<()> {
    if size > limit {
        bail!(InvalidArgument, "a {what} of {size} bytes is over the limit of {limit}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(start: &'static str, end: &'static str) -> KeyRange {
        KeyRange { start: start.into(), end: end.into() }
    }

    #[test]
    fn an_empty_end_is_unbounded() {
        assert!(range("b", "").contains(b"zzz"));
        assert_eq!(range("b", "").intersect(&range("", "d")), range("b", "d"));
        assert_eq!(range("", "d").intersect(&range("b", "")), range("b", "d"));
        assert_eq!(range("a", "c").intersect(&range("b", "d")), range("b", "c"));
        assert_eq!(range("a", "").intersect(&range("b", "")), range("b", ""));
        assert!(range("a", "b").intersect(&range("b", "")).is_empty());
    }

    #[test]
    fn a_prefix_ends_past_its_last_byte_that_can_grow() {
        let end = |prefix: &'static [u8]| KeyRange::of_prefix(&prefix.into()).end;
        assert_eq!([end(b"ab"), end(b"a\xff\xff"), end(b"\xff"), end(b"")], ["ac", "b", "", ""]);
    }

    #[test]
    fn a_mutation_cannot_cost_far_more_than_its_size() {
        let check =
            |changes| Mutation { row: "r".into(), changes, ..Mutation::default() }.check().is_ok();
        let put = |length| Change { family: vec![b'f'; length].into(), ..Change::default() };
        let delete = Change { kind: ChangeKind::DeleteRow.into(), ..Change::default() };
        assert!(check(vec![put(127), delete.clone()]));
        assert!(!check(vec![put(128)]));
        assert!(!check(vec![delete.clone(), delete]));
        let of_family = Change { kind: ChangeKind::DeleteFamily.into(), ..put(1) };
        assert_eq!([256, 257].map(|count| check(vec![of_family.clone(); count])), [true, false]);
    }

    #[test]
    fn a_split_leaves_no_empty_half() {
        let whole = range("b", "d");
        assert_eq!(whole.split_at(&"c".into()), Some([range("b", "c"), range("c", "d")]));
        for edge in ["", "a", "b", "d"] {
            assert_eq!(whole.split_at(&edge.into()), None);
        }
    }
}
