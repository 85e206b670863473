//! Batches. Regions work side by side, and each takes its actions in order.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use basalt_proto::table::MAX_BATCH_LENGTH;
use bytes::Bytes;
use futures::future::join_all;
use prost::Message;
use tokio::sync::Notify;

use super::exception::{Exception, Outcome, class};
use super::mutation::Write;
use super::rows::Answer;
use super::{RowsCall, cells, wire};

/// About as many puts as the limit on a call's fields lets through.
const MAX_ACTIONS: usize = 250_000;
/// Once a reply has this much, the client is told to send the rest again.
const REPLY_BYTES: usize = 32 << 20;
/// Writes are sent to their region in batches of up to this size, which share a sync.
const WRITE_BYTES: usize = 1 << 20;
/// The least that an append counts for, since its result may be far larger than the append.
const APPEND_BYTES: usize = WRITE_BYTES / 16;
const CONCURRENT_GETS: usize = 8;

enum Step {
    Read(Box<wire::Get>),
    Write(Write),
    Refused(Exception),
}

/// How full the reply is.
#[derive(Default)]
struct Fill {
    bytes: AtomicUsize,
    is_full: Notify,
}

impl Fill {
    fn check(&self) -> Outcome<()> {
        if self.bytes.load(Relaxed) > REPLY_BYTES { Err(full()) } else { Ok(()) }
    }

    fn add(&self, bytes: usize) {
        if self.bytes.fetch_add(bytes, Relaxed) + bytes > REPLY_BYTES {
            self.is_full.notify_waiters();
        }
    }

    /// Runs a read. Concurrent reads are cancelled as soon as one of them fills the reply.
    async fn read(&self, read: impl Future<Output = Outcome<Answer>>) -> Outcome<Answer> {
        let filled = self.is_full.notified();
        self.check()?;
        tokio::select! {
            biased;
            answer = read => self.check().and(answer).inspect(|it| self.add(it.weight())),
            () = filled => Err(full()),
        }
    }
}

fn full() -> Exception {
    Exception::new(class::RESULT_TOO_LARGE, "the reply is full")
}

/// What the reply needs to know of one set of actions.
struct Shape {
    queue: usize,
    indexes: Vec<u32>,
    is_atomic: bool,
    is_conditional: bool,
}

impl RowsCall<'_> {
    pub async fn multi(&self, mut request: wire::MultiRequest) -> Outcome<wire::MultiResponse> {
        let actions: usize = request.regions.iter().map(|set| set.actions.len().max(1)).sum();
        if actions > MAX_ACTIONS {
            return Err(Exception::refusal(format_args!(
                "a batch has at most {MAX_ACTIONS} actions"
            )));
        }
        if let (Some(first), Some(condition)) = (request.regions.first_mut(), request.condition) {
            first.condition = Some(condition);
        }
        // All cells are consumed first, so no failed action can misalign the cell block.
        let (mut block, mut places) = (self.request.cells.clone(), HashMap::new());
        let (mut queues, mut shapes) = (Vec::new(), Vec::new());
        for set in request.regions {
            let queue = *places.entry(set.region.value.clone()).or_insert_with(|| {
                queues.push((set.region.clone(), Vec::new()));
                queues.len() - 1
            });
            let indexes =
                (0..).zip(&set.actions).map(|(place, action)| action.index.unwrap_or(place));
            let is_conditional = set.condition.is_some();
            let is_atomic = set.atomic() || is_conditional;
            shapes.push(Shape { queue, indexes: indexes.collect(), is_atomic, is_conditional });
            queues[queue].1.extend(steps(set, is_atomic, &mut block, request.nonce_group)?);
        }

        let fill = Fill::default();
        let mut outcomes = join_all(
            queues.into_iter().map(|(region, steps)| self.take_steps(region, steps, &fill)),
        )
        .await;
        let regions: Vec<_> =
            shapes.iter().map(|shape| self.report(shape, &mut outcomes[shape.queue])).collect();
        // Clients before 2.4 read this for each atomic set that did not fail. They send a conditional
        // set alone.
        let processed = regions.iter().find_map(|region| region.processed);
        Ok(wire::MultiResponse { processed, regions })
    }

    /// Returns an outcome for each step. It runs none after a step that the client will retry, or
    /// they would be out of order.
    async fn take_steps(
        &self,
        region: wire::RegionSpecifier,
        steps: Vec<Step>,
        fill: &Fill,
    ) -> VecDeque<Outcome<Answer>> {
        let (count, mut outcomes) = (steps.len(), VecDeque::new());
        let mut steps = VecDeque::from(steps);
        let work = async {
            let region = self.region(&region).await?;
            while !steps.is_empty() {
                fill.check()?;
                let run = self.take_run(region, &mut steps, fill).await?;
                let mut failures = run.iter().filter_map(|outcome| outcome.as_ref().err());
                let retried = failures.find(|failure| failure.is_retried()).cloned();
                outcomes.extend(run);
                retried.map_or(Ok(()), Err)?;
            }
            Outcome::Ok(())
        };
        if let Err(failure) = work.await {
            outcomes.resize_with(count, || Err(failure.clone()));
        }
        outcomes
    }

    /// Runs as many steps as can be batched together, and at least one.
    async fn take_run(
        &self,
        region: Option<u64>,
        steps: &mut VecDeque<Step>,
        fill: &Fill,
    ) -> Outcome<Vec<Outcome<Answer>>> {
        let (mut gets, mut writes, mut bytes) = (Vec::new(), Vec::<Write>::new(), 0);
        while let Some(step) = steps.pop_front() {
            match step {
                Step::Refused(refusal) if gets.is_empty() && writes.is_empty() => {
                    return Ok(vec![Err(refusal)]);
                }
                Step::Read(get) if writes.is_empty() && gets.len() < CONCURRENT_GETS => {
                    gets.push(get)
                }
                Step::Write(write)
                    if gets.is_empty()
                        && bytes < WRITE_BYTES
                        && writes.len() < MAX_BATCH_LENGTH
                        && writes
                            .first()
                            .is_none_or(|first| first.durability == write.durability) =>
                {
                    bytes += weight(&write);
                    writes.push(write);
                }
                other => {
                    steps.push_front(other);
                    break;
                }
            }
        }
        if gets.is_empty() {
            let run = self.write(region, writes).await?;
            fill.add(run.iter().flatten().map(Answer::weight).sum());
            return Ok(run);
        }
        Ok(join_all(gets.into_iter().map(|get| fill.read(self.read(region, *get)))).await)
    }

    fn report(
        &self,
        shape: &Shape,
        outcomes: &mut VecDeque<Outcome<Answer>>,
    ) -> wire::RegionActionResult {
        let mut next = || outcomes.pop_front().expect("each step has an outcome");
        let action = |index: u32, outcome: Outcome<Answer>| {
            let (result, exception) = match outcome {
                Ok(answer) => (Some(self.result(answer)), None),
                Err(failure) => (None, Some(failure.named())),
            };
            wire::ResultOrException { index: Some(index), result, exception }
        };
        if !shape.is_atomic {
            let actions = shape.indexes.iter().map(|&index| action(index, next())).collect();
            return wire::RegionActionResult { actions, ..Default::default() };
        }
        let answer = match next() {
            Ok(answer) => answer,
            Err(failure) => {
                return wire::RegionActionResult {
                    exception: Some(failure.named()),
                    ..Default::default()
                };
            }
        };
        // The first action carries the cells of all.
        let processed = Some(!matches!(answer, Answer::Skipped));
        let answers = std::iter::once(answer).chain(std::iter::repeat_with(|| Answer::Skipped));
        let actions = shape.indexes.iter().zip(answers).map(|(&index, answer)| {
            // Clients before 2.4 look at `processed` only for an action that has no result.
            match shape.is_conditional && answer.weight() == 0 {
                true => wire::ResultOrException { index: Some(index), ..Default::default() },
                false => action(index, Ok(answer)),
            }
        });
        wire::RegionActionResult { actions: actions.collect(), exception: None, processed }
    }
}

/// One step for each action, or one for all if they are atomic.
fn steps(
    set: wire::RegionAction,
    is_atomic: bool,
    block: &mut Bytes,
    nonce_group: Option<u64>,
) -> Outcome<Vec<Step>> {
    let mut steps = Vec::with_capacity(set.actions.len());
    for action in set.actions {
        steps.push(match (action.mutation, action.get) {
            (Some(mutation), _) => {
                let cells = cells::take(block, mutation.cell_count())?;
                Write::new(mutation, cells, nonce_group).map_or_else(Step::Refused, Step::Write)
            }
            (None, Some(get)) => Step::Read(get.into()),
            (None, None) => Step::Refused(Exception::coprocessors()),
        });
    }
    let finish = |write: Outcome<Write>, condition| {
        write.and_then(|write| write.finish(condition)).map_or_else(Step::Refused, Step::Write)
    };
    if !is_atomic {
        let check =
            |step| if let Step::Write(write) = step { finish(Ok(write), None) } else { step };
        return Ok(steps.into_iter().map(check).collect());
    }
    let writes = steps.into_iter().map(|step| match step {
        Step::Write(write) => Ok(write),
        Step::Read(_) => Err(Exception::refusal("a get cannot be among atomic actions")),
        Step::Refused(refusal) => Err(refusal),
    });
    let whole = writes.reduce(|all, next| all?.and(next?));
    let whole =
        whole.unwrap_or_else(|| Err(Exception::refusal("there are no actions to make atomic")));
    Ok(vec![finish(whole, set.condition)])
}

fn weight(write: &Write) -> usize {
    write.mutation.encoded_len().max(if write.appends() { APPEND_BYTES } else { 0 })
}
