//! Rows that all the clients fight over: registers and counters.

use anyhow::{Result, ensure};
use rand::RngExt;
use rand::rngs::StdRng;

use super::history::Histories;
use super::slot;
use crate::clients::{Call, Client};

pub async fn change(rows: &Histories, who: u32, client: &mut Client, random: &mut StdRng) -> bool {
    let (row, number) = (choose(rows, random), random.random_range(0..i64::MAX));
    let call = match random.random_range(0..8) {
        _ if row.contains("counter") => Call::Increment(row.clone()),
        0 => Call::Delete(row.clone()),
        1..4 => Call::Put(row.clone(), number),
        _ => match rows.call(&row, who, client, Call::Get(row.clone())).await.pairs() {
            Some(found) => Call::Swap(row.clone(), found.first().map(|it| it.1), number),
            None => return false,
        },
    };
    rows.call(&row, who, client, call).await.is_done()
}

pub async fn read(rows: &Histories, who: u32, client: &mut Client, random: &mut StdRng) -> bool {
    let row = choose(rows, random);
    rows.call(&row, who, client, Call::Get(row.clone())).await.is_done()
}

pub async fn read_back(rows: &Histories, client: &mut Client) -> Result<()> {
    for row in rows.subjects() {
        let outcome = rows.call(&row, 0, client, Call::Get(row.clone())).await;
        ensure!(outcome.is_done(), "cannot read {row}: {outcome:?}");
    }
    Ok(())
}

fn choose(rows: &Histories, random: &mut StdRng) -> String {
    let kind = if random.random() { "0-counter" } else { "9-register" };
    rows.current(&format!("{}{kind}-", slot(random)))
}
