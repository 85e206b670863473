//! Copies of the Raft members' watermarks, in the data directory and on each of the node's disks.
//! They reveal a member's directory that has been restored from an older copy without the rest.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use basalt_datanode::DataNode;
use basalt_proto::node::QuorumKind;
use futures::future::OptionFuture;

use super::running::Launch;

const INTERVAL: Duration = Duration::from_millis(500);

pub fn copies(launch: &Launch, dir: &Path, quorum: QuorumKind) -> Vec<PathBuf> {
    let disks = launch.settings.datanode.disks.iter().map(PathBuf::as_path);
    disks.chain([dir]).map(|place| file_in(place, quorum)).collect()
}

pub async fn keep_copying(launch: &Launch, dir: &Path) -> Infallible {
    loop {
        tokio::time::sleep(INTERVAL).await;
        copy(launch, dir).await;
    }
}

/// Writes the copies, skipping any disk that is unmounted or has failed.
pub async fn copy(launch: &Launch, dir: &Path) {
    let disks = OptionFuture::from(launch.monitor.data_node().map(DataNode::working_disks));
    let disks = disks.await.unwrap_or_default();
    for quorum in QuorumKind::ALL {
        let Some(member) = launch.transport.quorum(quorum.name()) else { continue };
        for place in [dir].into_iter().chain(disks.iter().map(PathBuf::as_path)) {
            if let Err(cause) = member.copy_watermark(file_in(place, quorum)).await {
                tracing::debug!("cannot copy a watermark to {}: {cause}", place.display());
            }
        }
    }
}

fn file_in(place: &Path, quorum: QuorumKind) -> PathBuf {
    place.join(quorum.name()).with_extension("synced")
}
