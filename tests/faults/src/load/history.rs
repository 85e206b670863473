//! The calls on each row or directory, and whether some order of them explains their answers.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use porcupine_rs::{CheckResult, Model, Operation};

use super::names;
use crate::clients::{Call, Client, Outcome};
use crate::record;

/// The checker's time grows steeply with these, so the load then moves on to a new subject.
const MOST_CALLS: usize = 300;
const MOST_UNKNOWN: usize = 4;
const CHECKER_TIMEOUT: Duration = Duration::from_secs(120);
const NEVER: i64 = i64::MAX;

#[derive(Default)]
pub struct Histories {
    by_subject: Mutex<BTreeMap<String, Vec<Operation<Numbers>>>>,
    generations: Mutex<BTreeMap<String, usize>>,
}

impl Histories {
    /// The subject in use among those whose names start with `stem`.
    pub fn current(&self, stem: &str) -> String {
        let mut generations = self.generations.lock();
        let generation = generations.entry(stem.to_owned()).or_default();
        if let Some(calls) = self.by_subject.lock().get(&format!("{stem}{generation}")) {
            let unknown = calls.iter().filter(|call| call.return_time == NEVER).count();
            *generation += usize::from(calls.len() >= MOST_CALLS || unknown >= MOST_UNKNOWN);
        }
        format!("{stem}{generation}")
    }

    pub fn subjects(&self) -> Vec<String> {
        self.by_subject.lock().keys().cloned().collect()
    }

    pub async fn call(&self, subject: &str, who: u32, client: &mut Client, call: Call) -> Outcome {
        let (call_time, when) = (now(), jiff::Timestamp::now());
        let outcome = client.call(&call).await;
        let return_time = match outcome {
            Outcome::Done(_) | Outcome::Clash => now(),
            Outcome::Unknown(_)
                if !matches!(call, Call::Get(_) | Call::List(_) | Call::Read(_)) =>
            {
                NEVER
            }
            _ => return outcome,
        };
        let (client_id, op, metadata) = (Some(who), (call, outcome.clone()), Some(when));
        let operation = Operation { client_id, call_time, return_time, op, metadata };
        self.by_subject.lock().entry(subject.to_owned()).or_default().push(operation);
        outcome
    }

    /// Leaves a history that fails in `evidence`, as text and as a picture.
    pub fn judge(&self, evidence: &Path) -> Result<()> {
        for (subject, calls) in self.by_subject.lock().iter_mut() {
            calls.sort_by_key(|call| call.call_time);
            let (verdict, order) =
                porcupine_rs::check_operations_info_timeout(calls, CHECKER_TIMEOUT);
            if verdict != CheckResult::Ok {
                let lines: String = calls.iter().map(|call| format!("{call:?}\n")).collect();
                std::fs::write(evidence.join("history.txt"), lines)?;
                porcupine_rs::visualize_path(&order, &evidence.join("history.html"))?;
                bail!("the history of {subject} is {verdict:?}: see history.html");
            }
            record::count("histories found linearizable");
        }
        Ok(())
    }
}

fn now() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as i64
}

/// Names with a number each: a row with its value, or a directory's files with their lengths.
#[derive(Clone, Debug)]
struct Numbers;

impl Model for Numbers {
    type State = BTreeMap<String, i64>;
    type Op = (Call, Outcome);
    type Metadata = jiff::Timestamp;

    fn init() -> Self::State {
        BTreeMap::new()
    }

    fn step(state: &Self::State, (call, outcome): &Self::Op) -> (bool, Self::State) {
        let mut next = state.clone();
        let expected = answer(&mut next, call);
        let fits = match (call, outcome) {
            (_, Outcome::Unknown(_)) => true,
            (Call::Get(_) | Call::List(_), _) => outcome.pairs() == expected.pairs(),
            _ => *outcome == expected,
        };
        (fits, next)
    }
}

/// Carries out a call as a store with one thread and no faults would.
fn answer(state: &mut BTreeMap<String, i64>, call: &Call) -> Outcome {
    let name = |path: &str| path.rsplit('/').next().unwrap_or(path).to_owned();
    let done = |words: &[String]| Outcome::Done(words.to_vec());
    match call {
        Call::Get(_) | Call::List(_) => {
            let words = state.iter().flat_map(|(name, number)| [name.clone(), number.to_string()]);
            Outcome::Done(words.collect())
        }
        Call::Put(row, number) => {
            state.insert(row.clone(), *number);
            done(&[])
        }
        Call::Delete(row) => {
            state.remove(row);
            done(&[])
        }
        Call::Swap(row, old, new) => {
            let holds = state.get(row) == old.as_ref();
            state.extend(holds.then(|| (row.clone(), *new)));
            done(&[holds.to_string()])
        }
        Call::Increment(row) => {
            done(&[state.entry(row.clone()).and_modify(|sum| *sum += 1).or_insert(1).to_string()])
        }
        Call::Read(path) => {
            state.get(&name(path)).map_or(Outcome::Clash, |&length| Outcome::read_of(length as u64))
        }
        Call::Rename(_, to) if state.contains_key(&name(to)) => Outcome::Clash,
        Call::Rename(from, to) => {
            let moved = names::staged_length(from).or_else(|| state.remove(&name(from)));
            state.extend(moved.map(|length| (name(to), length)));
            moved.map_or(Outcome::Clash, |_| done(&[]))
        }
        Call::Remove(path) => state.remove(&name(path)).map_or(Outcome::Clash, |_| done(&[])),
        _ => unreachable!("{call} is not judged by its history"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_linearizable(calls: &[(i64, i64, Call, &str)]) -> bool {
        let operation = |(call_time, return_time, call, answer): (i64, i64, Call, &str)| {
            let outcome = match return_time {
                NEVER => Outcome::Unknown(String::new()),
                _ => Outcome::Done(answer.split_whitespace().map(str::to_owned).collect()),
            };
            Operation {
                client_id: None,
                call_time,
                return_time,
                op: (call, outcome),
                metadata: None,
            }
        };
        let history: Vec<_> = calls.iter().cloned().map(operation).collect();
        porcupine_rs::check_operations::<Numbers>(&history)
    }

    #[test]
    fn a_read_may_miss_a_write_only_while_they_overlap() {
        let (put, get) = (Call::Put("r".into(), 7), Call::Get("r".into()));
        assert!(is_linearizable(&[(0, 3, put.clone(), ""), (2, 4, get.clone(), "")]));
        assert!(!is_linearizable(&[(0, 1, put, ""), (2, 4, get, "")]));
    }

    #[test]
    fn a_call_that_timed_out_counts_once_or_not_at_all() {
        for (answer, fits) in [("", true), ("r 1", true), ("r 2", false)] {
            let lost = (0, NEVER, Call::Increment("r".into()), "");
            assert_eq!(is_linearizable(&[lost, (5, 6, Call::Get("r".into()), answer)]), fits);
        }
    }
}
