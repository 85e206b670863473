//! What a role implements, and what it sees of the replicated state.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use basalt_proto::Result;
use bytes::Bytes;

/// Exceeds the ids of any kind that a lost majority can have issued: a million a second for 12
/// days.
pub const ID_GAP: u64 = 1 << 40;

/// A callback that receives each key and value of a scan, and says whether to go on.
pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>> + 'a;

/// The state at one moment.
pub trait View {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;

    /// Visits the keys in `from..to` in order, until `visit` breaks. An empty `to` is no limit.
    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()>;
}

/// The state as one command changes it. Reads see its own writes.
pub trait Edit: View {
    fn put(&mut self, key: Vec<u8>, value: Vec<u8>);
    fn delete(&mut self, key: Vec<u8>);
}

/// A Raft group's state machine, which every member runs on the same commands in the same order.
pub trait StateMachine: Send + 'static {
    /// Must be deterministic. `now_ms` is the leader's time, which may go back as well as forward.
    ///
    /// An error of kind `Io`, `Corrupt`, `NewerFormat`, `NoSpace` or `Internal` stops the member.
    /// Any other is a refusal: the command's writes are discarded and the proposer gets it.
    fn apply(&mut self, state: &mut dyn Edit, now_ms: i64, command: &[u8]) -> Result<Bytes>;

    /// Runs before the first command of each term, from cluster version 2 on. Members that were put
    /// back from older copies may have forgotten what earlier terms handed out.
    fn open_term(&mut self, _state: &mut dyn Edit, _now_ms: i64) -> Result<()> {
        Ok(())
    }

    /// Runs, like a command, at the end of the survivor's log after a majority was lost. The lost
    /// members may have committed more, so whatever they could have issued must not be issued
    /// again, and whatever they could have stored must not be deleted until `spare_until_ms`.
    fn after_loss(&mut self, _state: &mut dyn Edit, _spare_until_ms: i64) -> Result<()> {
        Ok(())
    }

    /// Rebuilds what is kept in memory, on opening and after a snapshot replaces the state.
    fn restore(&mut self, _state: &dyn View) -> Result<()> {
        Ok(())
    }
}

/// A state that is neither stored nor replicated, for testing a [`StateMachine`] by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemoryState(BTreeMap<Vec<u8>, Bytes>);

impl View for MemoryState {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.0.get(key).cloned())
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        for (key, value) in self.0.range(from.to_vec()..) {
            if (!to.is_empty() && key[..] >= *to) || visit(key, value)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Edit for MemoryState {
    fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.0.insert(key, value.into());
    }

    fn delete(&mut self, key: Vec<u8>) {
        self.0.remove(&key);
    }
}
