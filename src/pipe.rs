//! Where one descriptor stands with the reader.

use std::sync::Arc;
use std::time::Instant;

use crate::state::Reason;
use crate::sys::Source;

#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    /// In neither of the reader's lists.
    Idle,
    Ready,
    Paused,
}

pub struct Pipe {
    pub source: Arc<dyn Source>,
    pub capacity: usize,
    pub turn: Turn,
    /// The writers have gone. No further event will come, so only a read of zero ends the turn.
    pub hung_up: bool,
    /// Since when the pipe is taken to be empty because a read came back short. That saves a system
    /// call for each event, but is wrong for packet pipes, so it is checked later.
    pub presumed_empty: Option<Instant>,
    pub listed_for_recheck: bool,
    /// It is no plain pipe, or that check has found data once.
    pub short_reads_lie: bool,
    /// In a countdown: until this many more bytes are read, a slow sink cannot make it miss any.
    pub allowance: u64,
    /// Its countdown has run out, so it ends as soon as it is found empty.
    pub overdue: Option<Reason>,
}

impl Pipe {
    pub fn new(source: Arc<dyn Source>) -> Self {
        let capacity = source.capacity();
        Self {
            source,
            capacity,
            turn: Turn::Idle,
            hung_up: false,
            presumed_empty: None,
            listed_for_recheck: false,
            short_reads_lie: capacity == 0,
            allowance: 0,
            overdue: None,
        }
    }

    pub fn stops_clock(&self) -> bool {
        self.turn == Turn::Paused && self.allowance > 0
    }

    /// It is to end now, whatever is in it.
    pub fn is_spent(&self) -> bool {
        self.overdue.is_some() && self.allowance == 0
    }
}
