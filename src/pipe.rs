//! Where one descriptor stands with the reader: its turn, and its time left once its rank has exited.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::state::Reason;
use crate::sys::Source;

#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    /// In neither of the reader's lists.
    Idle,
    Ready,
    PausedSince(Instant),
}

pub struct Ending {
    pub reason: Reason,
    began: Instant,
    deadline: Instant,
    /// Until this many more bytes are read, a slow sink cannot make the stream miss any.
    allowance: u64,
}

pub struct Pipe {
    pub source: Arc<dyn Source>,
    pub turn: Turn,
    /// The writers have gone. No further event will come, so only a read of zero ends the turn.
    pub hung_up: bool,
    /// Since when the pipe is taken to be empty because a read came back short. That saves a system
    /// call for each event, but is wrong for terminals and packet pipes, so it is checked later.
    pub presumed_empty: Option<Instant>,
    /// That check has found data once.
    pub short_reads_lie: bool,
    pub ending: Option<Ending>,
}

impl Pipe {
    pub fn new(source: Arc<dyn Source>) -> Self {
        let turn = Turn::Idle;
        Self { source, turn, hung_up: false, presumed_empty: None, short_reads_lie: false, ending: None }
    }

    pub fn begin_ending(&mut self, reason: Reason, delay: Duration, allowance: u64) {
        let (began, allowance) = (Instant::now(), allowance + self.source.waiting());
        self.ending = Some(Ending { reason, began, deadline: began + delay, allowance });
    }

    /// When the reader must look at this pipe even without an event.
    pub fn deadline(&self) -> Option<Instant> {
        let ending = self.ending.as_ref()?;
        let clock_stands = matches!(self.turn, Turn::PausedSince(_)) && ending.allowance > 0;
        (!clock_stands).then_some(ending.deadline)
    }

    /// The stream is to end as soon as the pipe is found empty.
    pub fn is_overdue(&self, now: Instant) -> bool {
        self.deadline().is_some_and(|deadline| now >= deadline)
    }

    /// The stream is to end now, whatever is in the pipe.
    pub fn is_spent(&self, now: Instant) -> bool {
        self.is_overdue(now) && self.ending.as_ref().is_some_and(|ending| ending.allowance == 0)
    }

    pub fn count_read(&mut self, size: usize) {
        if let Some(ending) = &mut self.ending {
            ending.allowance = ending.allowance.saturating_sub(size as u64);
        }
    }

    pub fn resume(&mut self, now: Instant) {
        if let (Turn::PausedSince(since), Some(ending)) = (self.turn, &mut self.ending)
            && ending.allowance > 0
        {
            ending.deadline += now.saturating_duration_since(since.max(ending.began));
        }
        self.turn = Turn::Ready;
    }
}
