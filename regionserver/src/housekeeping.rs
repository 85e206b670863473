//! Keeps memstores within their memory, and the WAL within its size.

use std::time::Duration;

use crate::incarnation::Incarnation;
use crate::region::Unflushed;
use crate::wal::Position;

const INTERVAL: Duration = Duration::from_millis(250);
/// The pause between rounds. Under memory pressure, every write asks for a round.
const PAUSE: Duration = Duration::from_millis(5);
/// How long a write that skipped the WAL may stay unflushed.
const UNLOGGED_LIMIT: Duration = Duration::from_secs(60);

pub async fn run(server: &Incarnation) -> ! {
    let host = &server.host;
    loop {
        let _ = tokio::time::timeout(INTERVAL, host.memory.pressure.notified()).await;
        // This is read first, so every record before it has already been counted by its region.
        let durable = host.log.acknowledged();
        let regions = server.regions();
        let unflushed = regions.iter().filter_map(|region| region.unflushed_from());
        host.log.trim(unflushed.fold(durable, Position::min));

        let memstores: Vec<_> =
            regions.iter().map(|region| region.active().unwrap_or_default()).collect();
        let stale_before = durable.saturating_sub(host.config.log_size.as_u64());
        // On nearly full disks, a flush frees WAL files and shows how much space memstores take.
        let is_roomy = host.room.admits_write(host.memory.used()) == Ok(true);
        let unflushed_limit = if is_roomy { host.memory.comfortable() } else { 0 };
        for chosen in choose_flushes(&memstores, unflushed_limit, stale_before) {
            regions[chosen].request_flush();
        }
        for (region, memstore) in regions.into_iter().zip(memstores) {
            if memstore.unlogged_since.is_some_and(|since| since.elapsed() > UNLOGGED_LIMIT) {
                region.request_flush();
            }
        }
        server.scanners.expire();
        tokio::time::sleep(PAUSE).await;
    }
}

/// Chooses the memstores that pin old WAL files, then the largest until the rest fit in `room`.
fn choose_flushes(memstores: &[Unflushed], room: u64, stale_before: Position) -> Vec<usize> {
    let candidates = (0..memstores.len()).filter(|&index| !memstores[index].flush_wanted);
    let is_stale = |&index: &usize| memstores[index].from.is_some_and(|from| from < stale_before);
    let (mut chosen, mut rest): (Vec<_>, Vec<_>) = candidates.partition(is_stale);

    rest.sort_by_key(|&index| memstores[index].bytes);
    let mut bytes: u64 = rest.iter().map(|&index| memstores[index].bytes).sum();
    while bytes > room
        && let Some(largest) = rest.pop()
    {
        bytes -= memstores[largest].bytes;
        chosen.push(largest);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memstore(bytes: u64, from: Position) -> Unflushed {
        Unflushed { bytes, from: Some(from), ..Unflushed::default() }
    }

    #[test]
    fn the_stale_go_first_and_then_the_largest() {
        let memstores = [memstore(1, 10), memstore(50, 200), memstore(70, 300), memstore(20, 400)];
        assert_eq!(choose_flushes(&memstores, 200, 0), [0; 0]);
        assert_eq!(choose_flushes(&memstores, 200, 100), [0]);
        assert_eq!(choose_flushes(&memstores, 100, 100), [0, 2]);
        assert_eq!(choose_flushes(&memstores, 60, 0), [2, 1]);
    }

    #[test]
    fn a_flush_under_way_counts_as_room() {
        let memstores = [Unflushed { flush_wanted: true, ..memstore(90, 0) }, memstore(50, 0)];
        assert_eq!(choose_flushes(&memstores, 60, 0), [0; 0]);
    }
}
