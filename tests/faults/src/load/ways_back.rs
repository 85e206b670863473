//! Changes that are taken back: a table's discarded cells, and an append that is given up.

use basalt_client::{Alteration, Client, CreateOptions, ErrorKind, Result, Scan, TableOptions};
use futures::TryStreamExt;
use rand::RngExt;
use rand::rngs::StdRng;

use super::HOME;

const ROWS: [&str; 3] = ["a", "n", "z"];
const BLOCK_BYTES: usize = 4096;

/// A call that fails ends the turn, and leaves what it made for the audit to clear away.
pub async fn take_turn(client: &Client, random: &mut StdRng) -> bool {
    let name = format!("scratch-{:016x}", random.random::<u64>());
    let outcome = match random.random() {
        true => discard_and_restore(client, &name, random.random_range(0..3)).await,
        false => append_and_abandon(client, &name, random.random_range(1..3 * BLOCK_BYTES)).await,
    };
    let is_bug = |kind| matches!(kind, ErrorKind::Internal | ErrorKind::Corrupt);
    assert!(!outcome.as_ref().is_err_and(|it| is_bug(it.kind())), "{name}: {outcome:?}");
    outcome.is_ok()
}

/// The undo snapshot must have every row that was acknowledged, whichever servers die meanwhile.
async fn discard_and_restore(client: &Client, name: &str, way: u8) -> Result<()> {
    let table =
        client.create_table_with(name, ["f", "g"], TableOptions::new().split_at(["m"])).await?;
    for row in ROWS {
        table.put(row, "g", "q", name).await?;
    }
    let undoable = client.naming_undo(name);
    match way {
        0 => undoable.drop_table(name).await?,
        1 => undoable.table(name).truncate().await?,
        _ => drop(undoable.table(name).alter(Alteration::new().drop_family("g")).await?),
    }
    if let Err(failure) = client.without_undo().restore_snapshot(name).await {
        if failure.kind() == ErrorKind::SnapshotNotFound {
            let status = client.status().await?;
            let may_be_evicted = status.undo_evictions.is_some() || status.masters.leader.is_none();
            assert!(may_be_evicted, "{name} has no undo snapshot");
        }
        return Err(failure);
    }
    let rows: Vec<_> = table.scan(Scan::all()).try_collect().await?;
    let kept = rows.iter().filter(|row| row.value("g", "q") == Some(name.as_bytes()));
    assert_eq!(kept.count(), ROWS.len(), "{name} came back as {rows:?}");
    client.drop_snapshot(name).await?;
    client.without_undo().drop_table(name).await
}

async fn append_and_abandon(client: &Client, name: &str, length: usize) -> Result<()> {
    let (files, path) = (client.files(), &format!("{HOME}/{name}"));
    let layout = CreateOptions::new().atomic(true).block_size(BLOCK_BYTES as u64);
    let mut writer = files.create_with(path, layout).await?;
    writer.write_bytes(name.to_owned().into()).await?;
    writer.close().await?;

    let mut writer = files.append_atomically(path).await?;
    // Whether or not these reach the disks, they must not show.
    let _ = writer.write_bytes(vec![b'x'; length].into()).await;
    let _ = writer.sync().await;
    assert_eq!(files.read(path).await?, name, "{path} shows an append that is not closed");
    writer.abandon().await;
    files.recover_lease(path).await?;
    assert_eq!(files.read(path).await?, name, "{path} has kept an append that was given up");
    files.remove(path).await
}
