//! The time that a rank's pipes have left once it has exited.
//!
//! Both pipes share one clock. While a slow sink holds a descendant up on one pipe, that descendant
//! cannot close the other, so time must stand still for both.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::event::Reason;
use crate::stream::pipe::Pipe;

pub struct Countdown {
    pub pipes: Vec<u32>,
    pub reason: Reason,
    left: Duration,
    /// `None` while the clock stands.
    running_since: Option<Instant>,
}

impl Countdown {
    pub fn new(pipes: Vec<u32>, reason: Reason, left: Duration) -> Self {
        Self { pipes, reason, left, running_since: None }
    }

    pub fn has_run_out(&mut self, now: Instant) -> bool {
        if let Some(since) = self.running_since.take() {
            self.left = self.left.saturating_sub(now.saturating_duration_since(since));
        }
        self.left.is_zero()
    }

    /// Starts the clock again unless a pipe stops it, and says when it will run out.
    pub fn restart(&mut self, pipes: &FxHashMap<u32, Pipe>, now: Instant) -> Option<Instant> {
        self.pipes.retain(|id| pipes.contains_key(id));
        let stands = !self.left.is_zero() && self.pipes.iter().any(|id| pipes[id].stops_clock());
        self.running_since = (!stands && !self.pipes.is_empty()).then_some(now);
        self.running_since.map(|since| since + self.left)
    }
}
