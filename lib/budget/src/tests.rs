use std::cell::Cell;
use std::pin::pin;

use basalt_proto::ErrorKind;
use futures::future::join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, poll};

use super::*;

const MIB: usize = 1 << 20;

fn pool() -> &'static Pool {
    Box::leak(Box::new(Pool::new(200 * MIB)))
}

fn reserve(pool: &'static Pool, user: &str) -> Reservation {
    Recipient::default().reserve(pool, Owner::of(user, ()), None)
}

async fn holding(pool: &'static Pool, user: &str, mebibytes: usize) -> Reservation {
    let reservation = reserve(pool, user);
    reservation.grow(mebibytes * MIB).await.unwrap();
    reservation
}

#[tokio::test]
async fn replies_that_each_outgrow_the_pool_finish_one_at_a_time() {
    let (pool, total, peak) = (pool(), &Cell::new(0), &Cell::new(0));
    let build = async |user| {
        let reservation = reserve(pool, user);
        for _ in 0..30 {
            reservation.grow(10 * MIB).await.unwrap();
            total.set(total.get() + 10);
            peak.set(peak.get().max(total.get()));
            tokio::task::yield_now().await;
        }
        total.set(total.get() - 300);
    };
    join_all(["ann", "bob", "cy"].repeat(20).into_iter().map(build)).await;
    assert!((300..=500).contains(&peak.get()) && pool.is_idle(), "{peak:?}");
}

#[tokio::test]
async fn one_user_leaves_room_for_another_and_for_smaller_replies() {
    let pool = pool();
    let (_share, _overdraft) = (holding(pool, "ann", 100).await, holding(pool, "ann", 100).await);
    assert!(poll!(pin!(holding(pool, "ann", 3))).is_pending());
    assert!(reserve(pool, "ann").try_grow(MEDIUM_BYTES));
    let _rest = holding(pool, "bob", 100).await;
    assert!(!reserve(pool, "cy").try_grow(3 * MIB));
    let beyond = reserve(pool, "cy");
    beyond.charge(100 * MIB);
    assert!(!reserve(pool, "di").try_grow(SMALL_BYTES + 1));
    assert!(reserve(pool, "ann").try_grow(SMALL_BYTES));
}

#[tokio::test]
async fn whoever_holds_least_goes_first_and_one_that_gives_up_holds_nothing() {
    let pool = pool();
    let mut held =
        join_all(["ann", "ann", "bob", "bob", "bob"].map(|it| holding(pool, it, 50))).await;
    let (ann, cy) = (reserve(pool, "ann"), reserve(pool, "cy"));
    let (mut earlier, mut later) = (Box::pin(ann.grow(40 * MIB)), Box::pin(cy.grow(40 * MIB)));
    assert!(poll!(&mut earlier).is_pending() && poll!(&mut later).is_pending());
    held.remove(0);
    assert_eq!([ann.bytes(), cy.bytes()], [0, 40 * MIB]);
    drop((earlier, later, held));
    assert!(pool.is_idle());
}

#[tokio::test]
async fn a_wait_ends_with_its_patience() {
    let pool = pool();
    let _held = (holding(pool, "ann", 100).await, holding(pool, "ann", 100).await);
    let hasty = Recipient::default().reserve(pool, Owner::of("ann", ()), Some(Duration::ZERO));
    assert_eq!(hasty.grow(3 * MIB).await.unwrap_err().kind(), ErrorKind::Busy);
}

#[tokio::test]
async fn a_read_with_no_room_lets_go_and_runs_again() {
    let (pool, runs) = (pool(), &Cell::new(0));
    let held = (holding(pool, "ann", 100).await, holding(pool, "ann", 100).await);
    let read = || async {
        runs.set(runs.get() + 1);
        meter::count_block(10 * MIB).and_then(|()| meter::count_row(10 * MIB))
    };
    let reservation = reserve(pool, "ann");
    let mut reading = pin!(reservation.scope(meter::run(Default::default(), read, |()| 10 * MIB)));
    assert!(poll!(&mut reading).is_pending());
    assert_eq!((runs.get(), reservation.bytes()), (1, 0));
    drop(held);
    assert_eq!((reading.await, runs.get(), reservation.bytes()), (Ok(Some(())), 2, 10 * MIB));
    let terms = meter::Terms { limit: Some(MIB), ..Default::default() };
    assert_eq!(meter::run(terms, read, |()| 0).await, Ok(None));
}

#[tokio::test]
async fn a_reply_that_is_not_read_gives_way_to_one_that_waits() {
    let pool = pool();
    let body = |reservation: Reservation| {
        reservation.recipient().watch(chunks(|sink| async move {
            let (_held, mut buffer) = (reservation, Vec::new());
            sink.append(&mut buffer, &vec![7; MIB]).await;
            sink.flush(&mut buffer).await;
            Ok(())
        }))
    };
    let innocent = body(holding(pool, "bob", 50).await);
    let mut stalled = [holding(pool, "ann", 100).await, holding(pool, "ann", 100).await].map(body);
    holding(pool, "ann", 100).await;
    let cut = stalled.iter_mut().filter_map(|body| body.next().now_or_never()??.err());
    assert!(cut.count() > 0);
    assert_eq!(innocent.try_collect::<Vec<_>>().await.unwrap().concat(), vec![7; MIB]);
}
