//! The two forms in which HDFS reports a difference between snapshots: whole, and in pages from
//! which the client builds the whole.

use basalt_budget::Reservation;
use basalt_proto::namenode::{DiffSnapshots, Difference, DifferenceKind, SnapshotDiff};
use basalt_proto::{Result, bail, error};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::Caller;

/// About the memory that it takes to report a difference, besides its paths.
const ENTRY_BYTES: usize = 256;
/// The limit on a whole report. Java refuses a reply of over 128 MiB.
const REPORT_BYTES: usize = 96 << 20;

/// The values of a cursor's index.
const AT_AN_END: i32 = -1;
const FORWARD: i32 = 0;
const REVERSED: i32 = 1;

/// The snapshots to compare. An empty name stands for the directory as it is now.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    pub directory: &'a str,
    pub from: &'a str,
    pub to: &'a str,
}

/// Where a page starts. Clients only pass it back, so it holds the name node's cursor as text, and
/// which snapshot is the earlier.
pub struct Cursor {
    pub start: String,
    pub index: i32,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { start: String::new(), index: AT_AN_END }
    }
}

/// What leads from the earlier snapshot to the later one, whichever was named first.
#[derive(Default)]
pub struct Page {
    pub modified: Vec<PageEntry>,
    pub created: Vec<PageEntry>,
    /// This has the renames too.
    pub deleted: Vec<PageEntry>,
    pub is_from_earlier: bool,
    pub next: Cursor,
}

pub struct PageEntry {
    pub path: String,
    pub target: Option<String>,
    pub file: u64,
    /// Clients report what was created or deleted only under the modified entry with this id.
    pub directory: u64,
    /// A modified entry is a directory's, or a deleted one was renamed.
    pub is_reference: bool,
}

impl Comparison<'_> {
    pub async fn page(self, caller: &impl Caller, cursor: Cursor) -> Result<Page> {
        let foreign = || error!(InvalidArgument, "the cursor is not that of an earlier page");
        let start = URL_SAFE_NO_PAD.decode(&cursor.start).map_err(|_| foreign())?;
        let found = match cursor.index {
            AT_AN_END if start.is_empty() => self.first(caller).await?,
            FORWARD | REVERSED => self.forward(caller, cursor.index == REVERSED, start).await?,
            _ => return Err(foreign()),
        };
        Reservation::current().grow(bytes_of(&found.differences)).await?;
        let mut page = Page { is_from_earlier: !found.is_reversed, ..Page::default() };
        if !found.cursor.is_empty() {
            let index = if found.is_reversed { REVERSED } else { FORWARD };
            page.next = Cursor { start: URL_SAFE_NO_PAD.encode(&found.cursor), index };
        }
        for difference in found.differences {
            let kind = difference.kind();
            let Difference { path, target, inode, is_directory, parent, .. } = difference;
            let (list, directory, is_reference) = match kind {
                DifferenceKind::Modified => (&mut page.modified, inode, is_directory),
                DifferenceKind::Created => (&mut page.created, parent, false),
                DifferenceKind::Deleted => (&mut page.deleted, parent, false),
                DifferenceKind::Renamed => (&mut page.deleted, parent, true),
            };
            let target = (kind == DifferenceKind::Renamed).then_some(target);
            list.push(PageEntry { path, target, file: inode, directory, is_reference });
        }
        Ok(page)
    }

    /// Every difference, in HDFS's order: each modified path, and after a directory its changed
    /// entries.
    pub async fn report(self, caller: &impl Caller) -> Result<Vec<Difference>> {
        let (mut all, mut bytes, mut page) = (Vec::new(), 0, self.first(caller).await?);
        loop {
            let more = bytes_of(&page.differences);
            bytes += more;
            if bytes > REPORT_BYTES {
                bail!(
                    Io,
                    "{}: over {} differences are too many for one reply: compare two snapshots in \
                     pages, or use `basalt fs snapshot diff`",
                    self.directory,
                    all.len()
                );
            }
            Reservation::current().grow(more).await?;
            all.append(&mut page.differences);
            if page.cursor.is_empty() {
                break;
            }
            page = self.forward(caller, page.is_reversed, page.cursor.into()).await?;
        }
        all.sort_by(|a, b| {
            let [(a, a_rest), (b, b_rest)] = [a, b].map(place);
            a.split('/').cmp(b.split('/')).then(a_rest.cmp(&b_rest))
        });
        if page.is_reversed {
            all.iter_mut().for_each(reverse);
        }
        Ok(all)
    }

    /// Only the name node's answer tells which snapshot is the earlier.
    async fn first(self, caller: &impl Caller) -> Result<SnapshotDiff> {
        let page = caller.read(self.request(Vec::new())).await?;
        if page.is_reversed { self.forward(caller, true, Vec::new()).await } else { Ok(page) }
    }

    /// A page of what leads from the earlier snapshot to the later one.
    async fn forward(
        self,
        caller: &impl Caller,
        is_reversed: bool,
        cursor: Vec<u8>,
    ) -> Result<SnapshotDiff> {
        let ordered =
            if is_reversed { Self { from: self.to, to: self.from, ..self } } else { self };
        let page = caller.read(ordered.request(cursor)).await?;
        if page.is_reversed {
            bail!(SnapshotConflict, "{}: a snapshot was replaced meanwhile", self.directory);
        }
        Ok(SnapshotDiff { is_reversed, ..page })
    }

    fn request(self, cursor: Vec<u8>) -> DiffSnapshots {
        let (path, from, to) = (self.directory.into(), self.from.into(), self.to.into());
        DiffSnapshots { path, from, to, cursor: cursor.into() }
    }
}

fn bytes_of(differences: &[Difference]) -> usize {
    differences.iter().map(|it| ENTRY_BYTES + it.path.len() + it.target.len()).sum()
}

/// The modified path under which a difference is reported, and its rank there.
fn place(difference: &Difference) -> (&str, (u8, &str)) {
    let (parent, name) = difference.path.rsplit_once('/').unwrap_or(("", &difference.path));
    match difference.kind() {
        DifferenceKind::Modified => (&difference.path, (0, "")),
        DifferenceKind::Created => (parent, (1, name)),
        DifferenceKind::Deleted | DifferenceKind::Renamed => (parent, (2, name)),
    }
}

fn reverse(difference: &mut Difference) {
    match difference.kind() {
        DifferenceKind::Modified => {}
        DifferenceKind::Created => difference.set_kind(DifferenceKind::Deleted),
        DifferenceKind::Deleted => difference.set_kind(DifferenceKind::Created),
        DifferenceKind::Renamed => std::mem::swap(&mut difference.path, &mut difference.target),
    }
}
