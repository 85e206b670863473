//! Directories with three names, which the clients fight over. A file is known by its length.

use anyhow::{Result, ensure};
use basalt_client::FileSystem;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::HOME;
use super::history::Histories;
use crate::clients::{Call, Client};

const NAMES: [&str; 3] = ["x", "y", "z"];
/// More than a round gets through.
const DIRECTORIES: usize = 200;

fn stem() -> String {
    format!("{HOME}/names/")
}

pub async fn prepare(files: &FileSystem) -> Result<()> {
    let make = async |number| files.mkdir_all(&format!("{}{number}", stem())).await;
    futures::future::try_join_all((0..DIRECTORIES).map(make)).await?;
    Ok(())
}

pub async fn change(all: &Histories, who: u32, client: &mut Client, random: &mut StdRng) -> bool {
    let directory = all.current(&stem());
    let mut paths = NAMES.map(|name| format!("{directory}/{name}"));
    paths.shuffle(random);
    let [path, other, _] = paths;
    let call = match random.random_range(0..9) {
        0..2 => match stage(client, random).await {
            Some(staged) => Call::Rename(staged, path),
            None => return false,
        },
        2..5 => Call::Rename(path, other),
        5 => Call::Remove(path),
        6 => Call::Read(path),
        _ => Call::List(directory.clone()),
    };
    all.call(&directory, who, client, call).await.is_done()
}

/// Writes a file where no other client looks.
async fn stage(client: &mut Client, random: &mut StdRng) -> Option<String> {
    let length = random.random_range(1..100_000);
    let path = format!("{HOME}/staged/{:x}={length}", random.random::<u64>());
    for call in [Call::Create(path.clone()), Call::Write(0, length), Call::Close] {
        client.call(&call).await.is_done().then_some(())?;
    }
    Some(path)
}

pub fn staged_length(path: &str) -> Option<i64> {
    path.split_once('=')?.1.parse().ok()
}

pub async fn read_back(all: &Histories, client: &mut Client) -> Result<()> {
    for directory in all.subjects() {
        let listing = all.call(&directory, 0, client, Call::List(directory.clone())).await;
        ensure!(listing.is_done(), "cannot list {directory}: {listing:?}");
        for (name, _) in listing.pairs().into_iter().flatten() {
            let read =
                all.call(&directory, 0, client, Call::Read(format!("{directory}/{name}"))).await;
            ensure!(read.is_done(), "cannot read {directory}/{name}: {read:?}");
        }
    }
    Ok(())
}
