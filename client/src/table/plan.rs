//! Dividing a scan among workers.

use basalt_proto::Result;

use super::{Region, Scan, Table};

/// The part of a scan that lay in one region. From [`Table::plan`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScanPart {
    /// The scan of this part. It stays correct if the region splits, merges or moves.
    pub scan: Scan,
    /// The region as it was, whose [host](Region::host) is the best place to run the scan.
    pub region: Region,
}

impl Table {
    /// Divides `scan` at the edges of regions. The parts come in the scan's order, and can run at
    /// once. A limit, and a filter that counts rows or ends the scan, applies to each part
    /// separately.
    ///
    /// ```
    /// # use basalt_client::{Scan, TableOptions};
    /// # use futures::TryStreamExt;
    /// # basalt_harness::example(async |client| {
    /// let options = TableOptions::new().split_at(["h", "p"]);
    /// let words = client.create_table_with("words", ["f"], options).await?;
    /// for word in ["ash", "kiln", "lava", "tuff"] {
    ///     words.put(word, "f", "q", "").await?;
    /// }
    /// let mut counts = Vec::new();
    /// for part in words.plan(Scan::all().start("l")).await? {
    ///     println!("best run on {:?}", part.region.host());
    ///     counts.push(words.scan(part.scan).try_collect::<Vec<_>>().await?.len());
    /// }
    /// assert_eq!(counts, [1, 1]);
    /// # Ok(()) });
    /// ```
    pub async fn plan(&self, scan: Scan) -> Result<Vec<ScanPart>> {
        let part = |region: Region| {
            let scan = scan.clone().start(region.start()).stop(region.end());
            (!scan.is_empty()).then_some(ScanPart { scan, region })
        };
        let mut parts: Vec<_> = self.regions().await?.into_iter().filter_map(part).collect();
        if scan.is_reversed() {
            parts.reverse();
        }
        Ok(parts)
    }
}
