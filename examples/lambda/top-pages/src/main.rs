//! Merges the batch view with the live one, and prints pages by their views: `top-pages HOSTS`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use basalt_client::Scan;
use basalt_client::blocking::Client;

#[derive(Default)]
struct Views {
    batch: i64,
    /// The first hour that the batch layer has not counted.
    until: i64,
    live: i64,
}

fn main() -> Result<()> {
    let client = Client::connect(&std::env::args().nth(1).context("usage: top-pages HOSTS")?)?;
    let mut pages = BTreeMap::<String, Views>::new();

    for row in client.table("batch_views").scan(Scan::all()) {
        let row = row?;
        let views = pages.entry(str::from_utf8(row.key())?.into()).or_default();
        views.batch = row.counter("total", "views").context("a row lacks its total")?;
        views.until = row.counter("total", "until").context("a row lacks its hour")?;
    }
    for row in client.table("live_views").scan(Scan::all()) {
        let row = row?;
        let views = pages.entry(str::from_utf8(row.key())?.into()).or_default();
        for cell in row.cells() {
            if str::from_utf8(cell.qualifier())?.parse::<i64>()? >= views.until {
                views.live += i64::from_be_bytes(cell.value().try_into()?);
            }
        }
    }

    let mut pages = Vec::from_iter(pages);
    pages.sort_by_key(|(_, views)| Reverse(views.batch + views.live));
    for (page, Views { batch, live, .. }) in pages {
        println!("{page}\t{}\t{batch}\t{live}", batch + live);
    }
    Ok(())
}
