//! What the reader remembers about one pipe between two reads.

use std::sync::Arc;
use std::time::Instant;

use crate::event::Reason;
use crate::sys::Source;

/// Which of the reader's lists the pipe is in.
#[derive(Clone, Copy, PartialEq)]
pub enum Listing {
    /// In neither: it waits for the poller's next signal.
    Idle,
    Ready,
    Paused,
}

pub struct Pipe {
    pub source: Arc<dyn Source>,
    pub capacity: usize,
    pub listing: Listing,
    /// The writers have gone. No further event will come, so it stays ready until a read gives EOF.
    pub hung_up: bool,
    /// Since when the pipe is taken to be empty because a read came back short. That saves a system
    /// call for each event, but is wrong for packet pipes, so it is checked later.
    pub presumed_empty: Option<Instant>,
    pub listed_for_recheck: bool,
    /// A short read does not prove it empty: it is a terminal or a socket, or a recheck once found data.
    pub short_reads_lie: bool,
    /// How many more bytes may be read before pauses for a slow sink count against its countdown.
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
            listing: Listing::Idle,
            hung_up: false,
            presumed_empty: None,
            listed_for_recheck: false,
            short_reads_lie: capacity == 0,
            allowance: 0,
            overdue: None,
        }
    }

    pub fn stops_clock(&self) -> bool {
        self.listing == Listing::Paused && self.allowance > 0
    }

    /// Its time and its allowance are both used up, so it ends even if it still holds data.
    pub fn is_spent(&self) -> bool {
        self.overdue.is_some() && self.allowance == 0
    }
}
